"""The way into a pure function, from any process and any mesh of devices."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec

from linreg_jax.core.forks import refuse_forked_jax


def pure[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a pure function whose results every device holds whole."""
    return _entered(function, by_row=False)


def pure_by_row[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Mark a pure function whose result has a row for each row of x, and is split as x is."""
    return _entered(function, by_row=True)


def _entered(function: Callable[..., Any], by_row: bool) -> Callable[..., Any]:
    """On explicit axes JAX wants the layout of every sum spelt out. Leave that to the compiler."""

    @functools.wraps(function)
    def enter(*args: Any, **keywords: Any) -> Any:
        refuse_forked_jax()
        leaves, structure = jax.tree.flatten((args, keywords), is_leaf=_is_long_list)
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        meshes = [jax.sharding.get_abstract_mesh(), *(_layout(a).mesh for a in arrays.values())]
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return function(*args, **keywords)

        def call(arrays: dict[int, jax.Array]) -> Any:
            given = [arrays.get(i, leaf) for i, leaf in enumerate(leaves)]
            args, keywords = jax.tree.unflatten(structure, given)
            return _beside(function(*args, **keywords), arrays)

        x = inspect.signature(function).bind(*args, **keywords).arguments["x"] if by_row else None
        rows = _layout(x).spec[:1] if isinstance(x, jax.Array) else ()
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.sharding.auto_axes(
                call, axes=mesh.explicit_axes, out_sharding=PartitionSpec(*rows)
            )(arrays)

    return enter


@functools.partial(jax.jit, keep_unused=True)
def _beside(result: Any, _arrays: Any) -> Any:
    """Put a result on the devices of the arrays. One that came by way of the host is on none."""
    return result


def _layout(array: jax.Array) -> Any:
    return jax.typeof(array).sharding


def _is_long_list(value: Any) -> bool:
    """Spot data in a list, which would be slow to search for arrays."""
    return isinstance(value, list) and len(value) > 64
