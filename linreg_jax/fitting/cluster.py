"""Agreement between the processes of `jax.distributed`. With one process it costs nothing.

Whatever may fail in one process runs inside a gather, so that all of them raise together and none
is left waiting.
"""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from linreg_jax.core.moments import Moments, merge

_FINE, _FAILED = b"+", b"!"


def is_distributed() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


def gather(function: Callable[[], Any]) -> list[Any]:
    """Give every process the result, which is plain JSON, from each process."""
    if not is_distributed():
        return [function()]
    return [json.loads(part) for part in _gather_bytes(lambda: json.dumps(function()).encode())]


def share_of(paths: Sequence[Any]) -> Sequence[Any]:
    """Deal out the paths if all processes name the same ones. Otherwise each keeps its own."""
    if not is_distributed():
        return paths
    lists = gather(lambda: list(map(str, paths)))
    same = all(theirs == lists[0] for theirs in lists)
    return paths[jax.process_index() :: jax.process_count()] if same else paths


def merged(
    function: Callable[[], Sequence[Moments | None]], may_be_copies: bool
) -> list[Moments | None]:
    """Merge each process's list of moments entry by entry. None stands for no rows.

    Data in memory `may_be_copies`. If it is the same in all processes, it counts once.
    """
    if not is_distributed():
        return list(function())
    packets = _gather_bytes(lambda: _pack(function()))
    if may_be_copies and len(set(packets)) == 1:
        packets = packets[:1]
    entries = (
        [part for part in entry if part] for entry in zip(*map(_unpack, packets), strict=True)
    )
    return [merge(parts) if parts else None for parts in entries]


def _pack(parts: Sequence[Moments | None]) -> bytes:
    fields = [{} if part is None else dataclasses.asdict(part) for part in parts]
    arrays = [{k: np.asarray(v, "<f8") for k, v in f.items() if v is not None} for f in fields]
    shapes = json.dumps([{key: array.shape for key, array in part.items()} for part in arrays])
    return b"".join([shapes.encode(), b"\n", *(a.tobytes() for p in arrays for a in p.values())])


def _unpack(packet: bytes) -> list[Moments | None]:
    shapes, _, body = packet.partition(b"\n")
    values, parts = np.frombuffer(body, "<f8"), []
    for part in json.loads(shapes):
        arrays = {}
        for key, shape in part.items():
            array, values = np.split(values, [np.prod(shape, dtype=int)])
            arrays[key] = array.reshape(shape)
        parts.append(Moments(**arrays) if arrays else None)
    return parts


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
