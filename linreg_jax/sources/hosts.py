"""Agreement between the processes of `jax.distributed`. With one process it costs nothing.

Whatever may fail in one process runs inside a gather, so that all of them raise together and none
is left waiting.
"""

import hashlib
import os
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from linreg_jax.core.moments import Moments, merge
from linreg_jax.sources.packets import pack, unpack

Result = TypeVar("Result")

_FINE, _FAILED = b"+", b"!"


def is_distributed() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def gather(function: Callable[[], Any]) -> list[Any]:
    """Give every process the result from each process. `packets` says what it may hold."""
    if not is_distributed():
        return [function()]
    return list(map(unpack, _gather_bytes(lambda: pack(function()))))


def together(function: Callable[[], Result]) -> Result:
    """Give this process's own result, but raise in all if it fails in any."""
    results: list[Result] = []
    gather(lambda: results.append(function()))
    return results[0]


def share_of(paths: Sequence[Any]) -> Sequence[Any]:
    """Deal out the files if all processes name the same ones. Otherwise each keeps its own."""
    if not is_distributed():
        return paths
    mine = together(lambda: {_identity(path): path for path in paths})
    lists = gather(lambda: list(mine))
    if all(set(theirs) == set(lists[0]) for theirs in lists):
        return [mine[key] for key in lists[0][jax.process_index() :: jax.process_count()]]
    if len(set().union(*lists)) < sum(map(len, lists)):
        raise ValueError("The processes share some files but not all. Give each all, or its own.")
    return paths


def _identity(path: Any) -> str:
    """Tell files apart by more than their names, since each host may have its own disk."""
    if path == "-" or not os.path.isfile(path):
        return f"{path} of process {jax.process_index()}"
    with open(path, "rb") as file:
        return f"{path} {os.path.getsize(path)} {zlib.crc32(file.read(1 << 16))}"


def is_copy(glimpse: Callable[[], bytes]) -> bool:
    """Tell whether all processes hold the same data in memory, and another will count it."""
    if not is_distributed():
        return False
    digests = gather(lambda: hashlib.sha256(glimpse()).hexdigest())
    return len(set(digests)) == 1 and jax.process_index() > 0


def merged(function: Callable[[], Sequence[Moments | None]]) -> list[Moments | None]:
    """Merge each process's list of moments entry by entry. None stands for no rows."""
    entries = ([part for part in entry if part] for entry in zip(*gather(function), strict=True))
    return [merge(parts) if parts else None for parts in entries]


def _gather_bytes(function: Callable[[], bytes]) -> list[bytes]:
    from jax.experimental.multihost_utils import process_allgather

    failure = None
    try:
        packet = _FINE + function()
    except Exception as error:
        failure, packet = error, _FAILED + str(error).encode(errors="replace")
    try:
        sizes = process_allgather(np.array(len(packet), np.uint32))
        padded = process_allgather(np.frombuffer(packet.ljust(sizes.max()), np.uint8))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise ConnectionError(
            f"Another process has stopped, so there is no model: {error}"
        ) from error
    if failure is not None:
        raise failure
    packets = [row[:size].tobytes() for row, size in zip(padded, sizes, strict=True)]
    for process, theirs in enumerate(packets):
        if theirs.startswith(_FAILED):
            raise ValueError(f"Process {process} failed: {theirs[1:].decode()}")
    return [theirs[1:] for theirs in packets]
