"""Set up the process for one command."""

import atexit
import gc
import os
import sys

from linreg_jax.cli import console


class _WithoutPandas:
    """pyarrow loads pandas wherever it is installed, though no command needs it."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The command line runs without pandas.", name=name)


def trim_start_up() -> None:
    """Loading libraries is most of a small fit, and collecting their garbage much of the rest."""
    sys.meta_path.insert(0, _WithoutPandas())
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def join_cluster() -> None:
    """Join the other processes, if the environment names a coordinator."""
    if "JAX_COORDINATOR_ADDRESS" not in os.environ:
        return
    import jax

    # The collectives print to file descriptor 1, where only results belong.
    sys.stdout = open(os.dup(1), "w", errors="backslashreplace")  # noqa: SIM115
    os.dup2(2, 1)
    count, number = (os.environ.get(name) for name in ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
    if count is None or number is None:  # JAX finds both under Slurm, Open MPI and on TPU pods
        jax.distributed.initialize()
    else:
        jax.distributed.initialize(
            num_processes=int(count), process_id=int(number), cluster_detection_method="deactivate"
        )
    console.speaks = jax.process_index() == 0
