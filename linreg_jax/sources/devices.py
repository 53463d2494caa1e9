"""Work that leaves a device for the CPU: small steps, and the few jobs that need NumPy."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows, in_numpy
from linreg_jax.core.compiling import bounded_jit
from linreg_jax.core.forks import refuse_forked_jax
from linreg_jax.core.passes import sharded_by_rows
from linreg_jax.core.sparse import dense, values_in_a_row

_BLOCK_VALUES = 1 << 21


@functools.cache
def _cpu() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return None


@contextlib.contextmanager
def host_precision() -> Iterator[None]:
    """Run JAX in float64 on the CPU. A GPU is slower at small steps, and a TPU lacks float64."""
    refuse_forked_jax()
    # Even within the user's jit these steps are taken at once, since their inputs are known.
    with (
        jax.core.eval_context(),
        jax.enable_x64(True),
        jax.default_device(_cpu()),
        jax.set_mesh(None),
    ):
        yield


def host_blocks(chunk: Rows) -> Iterator[tuple[int, Rows]]:
    """Give this process's rows of a chunk in NumPy, a block at a time, each with its position."""
    size = _BLOCK_VALUES // (values_in_a_row(chunk.x) + chunk.y.shape[1]) + 1
    for start, shard in shards(chunk):
        for first in range(0, len(shard.x), size):
            yield start + first, to_host(shard, slice(first, first + size))


def present_blocks(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Give this process's rows that have weight, in order and in NumPy. No block is empty."""
    blocks = (block.present() for chunk in chunks for _, block in host_blocks(chunk))
    return (block for block in blocks if len(block.x))


def shards(chunk: Rows) -> Iterator[tuple[int, Rows]]:
    """Give the whole rows that each of this process's devices holds, and their position."""
    if in_numpy(chunk.x):
        yield 0, chunk
        return
    with jax.enable_x64(True):
        chunk = sharded_by_rows(chunk)
    for x, y, *weights in zip(*(a.addressable_shards for a in chunk if a is not None), strict=True):
        if x.replica_id == 0:
            yield x.index[0].start or 0, Rows(*(shard.data for shard in (x, y, *weights)))


def host_shards(array: AnyArray) -> Iterator[tuple[int, np.ndarray]]:
    """Give this process's parts of a vector in NumPy, each with its position."""
    if isinstance(array, np.ndarray):
        return iter([(0, array)])
    return ((s.index[0].start or 0, np.asarray(s.data)) for s in array.addressable_shards)


def to_host(shard: Rows, index: AnyArray) -> Rows:
    if in_numpy(shard.x):
        return shard.take(index)
    with jax.enable_x64(True), jax.set_mesh(None):
        taken = shard.take(index) if isinstance(index, slice) else _gathered(shard, index)
        return taken.apply(np.asarray)


_gathered = bounded_jit(Rows.take)  # eagerly, each array's gather would compile six programs


def masked(chunk: Rows, mask: np.ndarray) -> Rows:
    """Give the rows outside a mask the weight 0, which unlike taking rows moves none."""
    with jax.enable_x64(True):
        return chunk._replace(weights=mask if chunk.weights is None else chunk.weights * mask)


def local_rows(x: AnyArray, count: int) -> np.ndarray:
    """Give about so many rows of x, spread over the first shard that this process holds."""
    for _, shard in shards(Rows(x, x)):
        return dense(to_host(shard, slice(None, None, len(shard.x) // count + 1)).x)
    return np.empty((0, x.shape[1]))
