"""Fold a mergeable sum over the blocks of one array of rows, wherever that array lives."""

import dataclasses
import functools
import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial

from linreg_jax.core import threads
from linreg_jax.core.arrays import AnyArray, Rows, blank_absent
from linreg_jax.core.features import Basis
from linreg_jax.core.moments import Moments, block_moments, merge, merge_stacked
from linreg_jax.core.sparse import Split, origin_for, values_in_a_row

type Transform = Callable[[Rows], Rows]
type Sums = Any
"""What merges: `Moments`, arrays, which add, lists, which join, and dicts of these."""

jax.tree_util.register_dataclass(Basis)  # so that a pass on a device can take powers

_BLOCK_VALUES = 1 << 18
_MIN_BLOCK_ROWS = 4096
_MAX_SLABS = 32
_MAX_UNMERGED_VALUES = 1 << 20
_MAX_STACKED_VALUES = 1 << 24


def _moments(block: Rows) -> Moments:
    if not isinstance(x := block.x, Split):
        return block_moments(block)
    of_y, weights = block_moments(block._replace(x=block.y[:, :0])), block.weights_or_ones
    origin = origin_for(weights @ x / of_y.weight, weights @ x.squared() / of_y.weight)
    dx, dy = x - origin, block.y - of_y.origin
    return dataclasses.replace(
        of_y,
        origin=np.append(origin, of_y.origin),
        sums=np.append(weights @ dx, of_y.sums),
        products=np.hstack([dx.gram(block.weights), ((weights * dy.T) @ dx).T]),
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Pass:
    """What to compute from each block. To run on a device, its functions must be pytrees."""

    transforms: tuple[Transform, ...] = ()
    columns: int = dataclasses.field(default=0, metadata={"static": True})
    """How many features the transforms give, if that is more than they take."""
    reduce: Callable[[Rows], Sums] = dataclasses.field(default=Partial(_moments))
    blocks: int = dataclasses.field(default=1, metadata={"static": True})
    """How many blocks the host takes at a time, which is worth more if each call is dear."""
    sparse: bool = dataclasses.field(default=True, metadata={"static": True})
    """Whether `reduce` takes a `Split`. If not, or after a transform, each block is made dense."""

    def __call__(self, block: Rows) -> Sums:
        block = block if self.keeps_sparse(block) else block.dense()
        for transform in self.transforms:
            block = transform(block)
        return self.reduce(block)

    def then(self, transform: Transform) -> "Pass":
        return dataclasses.replace(self, transforms=(*self.transforms, transform))

    def into(self, reduce: Callable[[Rows], Sums], blocks: int = 1, sparse: bool = False) -> "Pass":
        return Pass(self.transforms, self.columns, reduce, blocks, sparse)

    def keeps_sparse(self, rows: Rows) -> bool:
        return self.sparse and not self.transforms and isinstance(rows.x, Split)

    def width(self, rows: Rows) -> int:
        return max(self.columns, rows.x.shape[1]) + rows.y.shape[1]

    @property
    def is_traceable(self) -> bool:
        return not any(map(callable, jax.tree.leaves(self)))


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


def merged(parts: Sequence[Sums]) -> Sums:
    """Merge sums. None stands for no rows, and so does a key that a dict lacks."""
    parts = [part for part in parts if part is not None]
    if len(parts) < 2:
        return parts[0] if parts else None
    match parts[0]:
        case Moments():
            return merge(parts)
        case dict():
            keys = dict.fromkeys(key for part in parts for key in part)
            return {key: merged([part.get(key) for part in parts]) for key in keys}
        case list():
            return [item for part in parts for item in part]
    return functools.reduce(operator.add, parts)


def accumulate(parts: Iterable[Sums]) -> Sums:
    """Merge a stream of sums in bounded memory."""
    waiting: list[Sums] = []
    size = 0
    for part in parts:
        waiting.append(part)
        if not size and len(waiting) > 1:
            size = max(4096, sum(np.size(leaf) for leaf in jax.tree.leaves(part)))
        if len(waiting) * size > _MAX_UNMERGED_VALUES:
            waiting = [merged(waiting)]
    return merged(waiting)


def host_sums(rows: Rows, job: Pass) -> Sums:
    """Reduce NumPy rows in float64 on every core. Only one block a thread is ever copied."""
    width, size = job.width(rows), block_rows(job.width(rows))
    if job.keeps_sparse(rows):  # a block is worth as many values as its sums may hold
        size = max(_BLOCK_VALUES, width**2) // (values_in_a_row(rows.x) + rows.y.shape[1]) + 1
    return block_sums(rows.take, len(rows.x), width, size, job)


def block_sums(block_at: Callable[[slice], Rows], m: int, width: int, size: int, job: Pass) -> Sums:
    """Reduce m rows in blocks of this size. Each thread asks for its blocks as it needs them."""
    workers = 1 if width > threads.MAX_THREADED_COLUMNS else min(threads.cores(), -(-m // size))
    size, abandoned = size * job.blocks, threading.Event()

    def reduce(block: Rows) -> Sums:
        present = block.present()
        return job(present if len(present.x) else _blank(block))

    def share(worker: int) -> Sums:
        first, last = m * worker // workers, m * (worker + 1) // workers
        spans = (slice(start, min(start + size, last)) for start in range(first, last, size))
        with np.errstate(all="ignore"):
            return accumulate(reduce(block_at(span)) for span in spans if not abandoned.is_set())

    if workers == 1:
        return share(0)
    with np.errstate(all="ignore"):
        return merged(threads.in_parallel(share, range(workers), on_failure=abandoned.set))


def _blank(like: Rows) -> Rows:
    """Give one row of weight 0, so that a block of absent rows still has sums."""
    return Rows(np.zeros((1, like.x.shape[1])), np.zeros((1, like.y.shape[1])), np.zeros(1))


def stacked_sums(rows: Rows, job: Pass, dtype: Any) -> Sums:
    """Reduce JAX rows to a stack of sums, which is still to be merged.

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

    def reduce(block: Rows) -> Sums:
        return job(blank_absent(block.astype(dtype)))

    def slab(start: jax.Array) -> Sums:
        def cut(array: jax.Array) -> jax.Array:
            part = jax.lax.dynamic_slice_in_dim(array, start, per_slab * size)
            return part.reshape(per_slab, size, *array.shape[1:])

        stack = jax.vmap(reduce)(rows.apply(cut))
        return stack if apart else _stack_of_one(_merged_stack(stack))

    stack = jax.lax.map(slab, jnp.arange(slabs) * per_slab * size)
    stack = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), stack)
    if (done := slabs * per_slab * size) < m:
        rest = _stack_of_one(reduce(rows.take(slice(done, None))))
        stack = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), stack, rest)
    return stack


def _stack_of_one(sums: Sums) -> Sums:
    return jax.tree.map(lambda leaf: leaf[None], sums)


def _merged_stack(stack: Sums) -> Sums:
    if isinstance(stack, dict):
        return {key: _merged_stack(value) for key, value in stack.items()}
    return merge_stacked(stack) if isinstance(stack, Moments) else stack.sum(axis=0)


def block_dtype(device: Any) -> Any:
    """Choose the precision of a device's blocks. TPUs have no float64."""
    return np.float32 if device.platform == "tpu" else np.float64


def device_sums(rows: Rows, job: Pass) -> Sums:
    """Reduce each device's rows in place, and merge their sums on the host in float64.

    Where the array spans several processes, these are the sums of this process's rows.
    """
    dtype = block_dtype(next(iter(rows.x.sharding.device_set)))
    with jax.enable_x64(dtype == np.float64):
        job = jax.tree.map(
            lambda a: np.asarray(a, dtype) if np.result_type(a).kind == "f" else a, job
        )
        rows = rows.apply(lambda a: a.astype(dtype) if isinstance(a, np.ndarray) else a)
        rows = sharded_by_rows(rows)
        with jax.set_mesh(None):
            stack = device_pass(rows, job, dtype, rows.x.sharding)

    def local(leaf: jax.Array) -> np.ndarray:
        shards = [shard.data for shard in leaf.addressable_shards if shard.replica_id == 0]
        return np.concatenate([np.empty((0, *leaf.shape[1:])), *shards])

    jax.copy_to_host_async(stack)
    with np.errstate(all="ignore"):
        return _merged_stack(jax.tree.map(local, stack))


def sharded_by_rows(rows: Rows) -> Rows:
    """Keep the rows split as those of x are, but give each device whole rows."""
    with jax.set_mesh(None):
        return jax.device_put(rows, _row_sharding(rows.x))


def _row_sharding(x: jax.Array) -> NamedSharding:
    if isinstance(x.sharding, NamedSharding):
        mesh, spec = x.sharding.mesh, x.sharding.spec
        axes = spec[0] if len(spec) else None
        return NamedSharding(Mesh(mesh.devices, mesh.axis_names), PartitionSpec(axes))
    devices = sorted(x.sharding.device_set, key=operator.attrgetter("id"))
    return NamedSharding(Mesh(np.array(devices), "rows"), PartitionSpec("rows"))


@functools.partial(jax.jit, static_argnames=["dtype", "sharding"])
def device_pass(rows: Rows, job: Pass, dtype: Any, sharding: NamedSharding) -> Sums:
    def shard(rows: Rows, job: Pass) -> Sums:
        stack = stacked_sums(rows, job, dtype)
        return stack if dtype == np.float32 else _stack_of_one(_merged_stack(stack))

    specs = (sharding.spec, PartitionSpec())
    return jax.shard_map(shard, mesh=sharding.mesh, in_specs=specs, out_specs=sharding.spec)(
        rows, job
    )
