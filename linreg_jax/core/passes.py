"""One pass over the rows, block by block, wherever they live."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from linreg_jax.core import threads
from linreg_jax.core.arrays import AnyArray, Rows, blank_absent
from linreg_jax.core.moments import Moments, block_moments, merge, merge_stacked

Transform: TypeAlias = Callable[[Rows], Rows]
"""A pytree that maps a block of rows to the block whose moments are wanted."""

_BLOCK_VALUES = 1 << 18
_MIN_BLOCK_ROWS = 4096
_MAX_SLABS = 32
_MAX_UNMERGED_VALUES = 1 << 20
_MAX_STACKED_VALUES = 1 << 24


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pass:
    """What to compute from each block: the moments of the rows that the transforms give."""

    transforms: tuple[Transform, ...] = ()
    columns: int = dataclasses.field(default=0, metadata={"static": True})
    """How many features the transforms give, if that is more than they take."""
    extremes: bool = dataclasses.field(default=False, metadata={"static": True})

    def __call__(self, block: Rows) -> Moments:
        for transform in self.transforms:
            block = transform(block)
        return block_moments(block, self.extremes)

    def then(self, transform: Transform) -> "Pass":
        return Pass((*self.transforms, transform), self.columns)

    def width(self, rows: Rows) -> int:
        return max(self.columns, rows.x.shape[1]) + rows.y.shape[1]


def block_rows(columns: int) -> int:
    """Size a block to stay in cache, yet to be tall enough for an efficient product."""
    return max(_MIN_BLOCK_ROWS, _BLOCK_VALUES // columns)


def on_host(array: AnyArray) -> bool:
    """Tell whether NumPy can read the array without a copy."""
    if isinstance(array, jax.core.Tracer):
        return False
    if not isinstance(array, jax.Array):
        return True
    devices: set[Any] = array.sharding.device_set
    return len(devices) == 1 and next(iter(devices)).platform == "cpu"


def accumulate(parts: Iterable[Moments]) -> Moments | None:
    """Merge a stream of moments in bounded memory. An empty one gives None."""
    waiting: list[Moments] = []
    for part in parts:
        waiting.append(part)
        if len(waiting) * max(part.products.size, 4096) > _MAX_UNMERGED_VALUES:
            waiting = [merge(waiting)]
    return merge(waiting) if waiting else None


def host_moments(rows: Rows, job: Pass) -> Moments:
    """Reduce NumPy rows in float64 on every core. Only one block a thread is ever copied."""
    m, width = len(rows.x), job.width(rows)
    size = block_rows(width)
    workers = 1 if width > threads.MAX_THREADED_COLUMNS else min(threads.cores(), -(-m // size))

    def reduce(block: Rows) -> Moments:
        present = block.present()
        return job(present if len(present.x) else _blank(block))

    def share(worker: int) -> Moments | None:
        mine = rows.take(slice(m * worker // workers, m * (worker + 1) // workers))
        with np.errstate(all="ignore"):
            return accumulate(map(reduce, mine.blocks(size)))

    with np.errstate(all="ignore"):
        return merge([part for part in threads.in_parallel(share, range(workers)) if part])


def _blank(like: Rows) -> Rows:
    """Give one row of weight 0, so that a block of absent rows still has moments."""
    return Rows(np.zeros((1, like.x.shape[1])), np.zeros((1, like.y.shape[1])), np.zeros(1))


def stacked_moments(rows: Rows, job: Pass, dtype: Any) -> Moments:
    """Reduce JAX rows to a stack of moments, which is still to be merged.

    A tall, thin product wants splitting, so the blocks of a slab are multiplied as one batch.
    Slabs go one after another, which bounds the memory. Float32 blocks are left apart while there
    is room, so that the caller can merge them in float64.
    """
    m, width = len(rows.x), job.width(rows)
    blocks = max(1, m // block_rows(width))
    per_slab = -(-blocks // _MAX_SLABS)
    slabs = blocks // per_slab
    size = m // (slabs * per_slab)
    apart = dtype == jnp.float32 and blocks * width**2 <= _MAX_STACKED_VALUES

    def reduce(block: Rows) -> Moments:
        return job(blank_absent(block.astype(dtype)))

    def slab(start: jax.Array) -> Moments:
        def cut(array: jax.Array) -> jax.Array:
            part = jax.lax.dynamic_slice_in_dim(array, start, per_slab * size)
            return part.reshape(per_slab, size, *array.shape[1:])

        stack = jax.vmap(reduce)(rows.apply(cut))
        return stack if apart else _stack_of_one(merge_stacked(stack))

    stack = jax.lax.map(slab, jnp.arange(slabs) * per_slab * size)
    stack = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), stack)
    if (done := slabs * per_slab * size) < m:
        rest = _stack_of_one(reduce(rows.take(slice(done, None))))
        stack = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), stack, rest)
    return stack


def _stack_of_one(moments: Moments) -> Moments:
    return jax.tree.map(lambda leaf: leaf[None], moments)


def block_dtype(device: Any) -> Any:
    """Choose the precision of a device's blocks. TPUs have no float64."""
    return np.float32 if device.platform == "tpu" else np.float64


def device_moments(rows: Rows, job: Pass) -> Moments:
    """Reduce each device's rows in place, and merge their moments on the host in float64.

    Where the array spans several processes, these are the moments of this process's rows.
    """
    dtype = block_dtype(next(iter(rows.x.sharding.device_set)))
    with jax.enable_x64(dtype == np.float64):
        job = jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, job)
        rows = rows.apply(lambda a: a.astype(dtype) if isinstance(a, np.ndarray) else a)
        sharding = _row_sharding(rows.x)
        stack = device_pass(jax.device_put(rows, sharding), job, dtype, sharding)

    def local(leaf: jax.Array) -> np.ndarray:
        shards = [shard.data for shard in leaf.addressable_shards if shard.replica_id == 0]
        return np.concatenate([np.empty((0, *leaf.shape[1:])), *shards])

    jax.copy_to_host_async(stack)
    with np.errstate(all="ignore"):
        return merge_stacked(jax.tree.map(local, stack))


def _row_sharding(x: jax.Array) -> NamedSharding:
    """Keep the rows split as they are, but give each device whole rows."""
    if isinstance(x.sharding, NamedSharding):
        mesh, spec = x.sharding.mesh, x.sharding.spec
        axes = spec[0] if len(spec) else None
        return NamedSharding(Mesh(mesh.devices, mesh.axis_names), PartitionSpec(axes))
    devices = sorted(x.sharding.device_set, key=operator.attrgetter("id"))
    return NamedSharding(Mesh(np.array(devices), "rows"), PartitionSpec("rows"))


@functools.partial(jax.jit, static_argnames=["dtype", "sharding"])
def device_pass(rows: Rows, job: Pass, dtype: Any, sharding: NamedSharding) -> Moments:
    def shard(rows: Rows, job: Pass) -> Moments:
        stack = stacked_moments(rows, job, dtype)
        return stack if dtype == np.float32 else _stack_of_one(merge_stacked(stack))

    specs = (sharding.spec, PartitionSpec())
    return jax.shard_map(shard, mesh=sharding.mesh, in_specs=specs, out_specs=sharding.spec)(
        rows, job
    )
