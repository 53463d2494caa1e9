"""Read from the environment which of how many processes this is.

JAX's own detection misses Open MPI 5, and asks cloud services where it finds no launcher.
"""

import os
import socket
from typing import NamedTuple

_ADDRESS, _BIND = "JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"
# mpirun comes before Slurm, within whose jobs it is often run.
_COUNTS = "JAX_NUM_PROCESSES", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS"
_INDICES = "JAX_PROCESS_ID", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"


class Place(NamedTuple):
    coordinator: str
    processes: int
    process: int


def from_environment() -> Place | None:
    if not os.environ.get(_ADDRESS):
        return None
    _, port = _address(_ADDRESS)
    bound = _address(_BIND) if _BIND in os.environ else ("::", port)
    count, process = _number(_COUNTS), _number(_INDICES)
    if process >= count:
        raise ValueError(
            f"This is process {process} of {count}, but they are numbered from 0. "
            f"Correct {_INDICES[0]} or {_COUNTS[0]}."
        )
    if process == 0:
        _check_free(*bound)
    return Place(os.environ[_ADDRESS], count, process)


def _address(name: str) -> tuple[str, int]:
    host, _, port = os.environ[name].rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(
            f"{name} is {os.environ[name]!r}. It takes a host and a port, as in host0:1234."
        )
    return host.strip("[]"), int(port)


def _check_free(host: str, port: int) -> None:
    """JAX may crash where it cannot listen."""
    host = "" if host == "::" else host
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            probe.bind((host, port))
    except OSError as error:
        raise ValueError(
            f"The coordinator cannot listen on port {port}: {error.strerror}. Choose a free port, "
            f"and for {_BIND} an address of this host."
        ) from error


def _number(names: tuple[str, ...]) -> int:
    name = next(filter(os.environ.get, names), None)
    if name is None:
        raise ValueError(
            f"{_ADDRESS} is set, but {names[0]} is not. Set it, start the command "
            "with mpirun or srun, or unset the address to run alone."
        )
    if not os.environ[name].isdecimal():
        raise ValueError(f"{name} is {os.environ[name]!r}. It takes a whole number.")
    return int(os.environ[name])
