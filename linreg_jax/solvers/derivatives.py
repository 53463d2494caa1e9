"""A loss's derivatives by each prediction, from `jax.grad`.

BLAS does the products with x, and only this is compiled. It sees pieces of fixed sizes, so no count
of rows or columns compiles anything.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core.arrays import AnyArray, require_shape
from linreg_jax.core.compiling import MAX_PROGRAMS
from linreg_jax.core.losses import Loss
from linreg_jax.sources.devices import host_precision

_PIECES = 512, 8192


class Terms(NamedTuple):
    """Each row's part in J and in its derivatives, before its weight."""

    loss: AnyArray
    slope: AnyArray
    curvature: AnyArray
    secant: AnyArray
    """Slope over residual: the curvature of a parabola with its minimum at the target. It is
    there where the loss is straight, as Huber's is for outliers."""


def terms(loss: Loss, predictions: AnyArray, y: AnyArray) -> Terms:
    """Differentiate the loss at vectors of predictions and targets, in NumPy or in JAX."""
    if not isinstance(predictions, np.ndarray):
        return Terms(*_stacked_terms(loss, jnp.stack([predictions, y])))
    pieces, (leaves, structure) = [], jax.tree.flatten(loss)
    leaves = list(map(np.asarray, leaves))
    with host_precision():
        program = _compiled(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))
        for start in range(0, len(y), _PIECES[-1]):
            count = min(len(y) - start, _PIECES[-1])
            piece = np.empty((2, next(size for size in _PIECES if size >= count)))
            piece[:, :count] = predictions[start : start + count], y[start : start + count]
            piece[:, count:] = piece[:, :1]
            pieces.append(np.asarray(program(leaves, piece))[:, :count])
    return Terms(*(pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)))


def _stacked_terms(loss: Loss, piece: jax.Array) -> jax.Array:
    predictions, y = piece
    require_shape(losses := loss(predictions, y), y.shape, "loss must give one value for each row.")
    slopes = jax.grad(lambda predictions: loss(predictions, y).sum())
    slope, curvature = jax.jvp(slopes, (predictions,), (jnp.ones_like(y),))
    secant = jnp.where((loss(y, y) == 0) & (predictions != y), slope / (predictions - y), 0)
    curvature = jnp.fmax(curvature, 0)
    return jnp.stack([losses, slope, curvature, jnp.fmax(secant, curvature)])


@functools.lru_cache(MAX_PROGRAMS)
def _compiled(structure: Any, leaves: tuple[Any, ...]) -> Callable[..., Any]:
    program = jax.jit(lambda leaves, piece: _stacked_terms(structure.unflatten(leaves), piece))
    for size in _PIECES:
        program([np.ones(*leaf) for leaf in leaves], np.zeros((2, size)))
    return program
