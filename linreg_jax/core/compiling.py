"""Keep the compiled programs few: each holds memory, and a process has only so many maps."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core
import numpy as np
from jax.tree_util import Partial

MAX_PROGRAMS = 32
_SMALL_VALUES = 1 << 16


def bounded_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile as `jax.jit` does, but keep only the programs that were used last."""

    @functools.lru_cache(MAX_PROGRAMS)
    def program(structure: Any, *_shapes: Any) -> Callable[..., Any]:
        return jax.jit(lambda *leaves: function(*structure.unflatten(leaves)))  # held only here

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        return program(structure, *(getattr(leaf, "shape", ()) for leaf in leaves))(*leaves)

    return call


def quick_jit(*static: str, loops: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Give a `jax.jit` that spends little on optimising, where compiling is all that one waits for.

    That is on a CPU, outside other transformations, if the first argument's arrays are small. A
    function that `loops` is still optimised enough to run at full speed.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        @functools.cache
        def program(level: int | None) -> Any:
            options = None if level is None else _cheap_options(level)
            return jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            size = max(map(np.size, jax.tree.leaves(arguments[0])))
            if size > _SMALL_VALUES or jax.default_backend() != "cpu" or is_transformed():
                return program(None)(*arguments)
            optimises = loops and not jax.config.read("jax_disable_most_optimizations")
            return program(int(optimises))(*arguments)

        return call

    return decorate


def is_transformed() -> bool:
    """Tell whether this runs under `jit` or its kin, where even constants may become tracers."""
    now = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return now != jax.extend.core.get_opaque_trace_state()


def _cheap_options(level: int) -> dict[str, Any] | None:
    options = {"xla_backend_optimization_level": level, "xla_cpu_parallel_codegen_split_count": 1}
    return options if _knows(*options.items()) else None


@functools.cache
def _knows(*options: tuple[str, Any]) -> bool:
    """Tell whether this release of XLA has the options."""
    try:
        jax.jit(lambda: (), compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def padded_size(size: int) -> int:
    """Round a size up, by at most a quarter once it is large, so that many share a program.

    >>> [padded_size(size) for size in (1, 3, 9, 33, 1000)]
    [1, 4, 16, 40, 1024]
    """
    bits = (size - 1).bit_length()
    step = 1 << (bits if size <= 16 else bits - 3)
    return -(-size // step) * step


class _ComparablePartial(functools.partial):
    def _key(self) -> tuple[Any, ...]:
        return self.func, self.args, tuple(sorted(self.keywords.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ComparablePartial) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self.func)


def comparable(function: Any) -> Any:
    """Let equal partials of plain values share a compilation. Python compares them by identity."""
    if not isinstance(function, functools.partial):
        return function
    values = [*function.args, *function.keywords.values()]
    if not all(isinstance(value, int | float | str | None) for value in values):
        return function
    return _ComparablePartial(function.func, *function.args, **function.keywords)


@dataclasses.dataclass(frozen=True)
class _Pinned:
    function: Callable[..., Any]
    formula: tuple[str | bytes, ...]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def as_pytree(loss: Any, shape: tuple[int, ...]) -> Any:
    """Make a loss of arrays of this shape an argument that `jit` takes.

    A pytree of numbers keeps those traced. A plain function is compiled anew once a global or an
    attribute that it reads has changed.
    """
    kinds = int | float | np.generic | np.ndarray | jax.Array
    if all(isinstance(leaf, kinds) for leaf in jax.tree.leaves(loss)):
        return loss
    example = jax.ShapeDtypeStruct(shape, jax.numpy.result_type(float))
    traced = jax.make_jaxpr(lambda *arrays: loss(*arrays))(example, example)
    known = (value for value in traced.consts if not isinstance(value, jax.core.Tracer))
    constants = (np.asarray(value).tobytes() for value in known)
    return Partial(_Pinned(comparable(loss), (str(traced), *constants)))
