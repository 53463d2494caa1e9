"""A loss's derivatives by each prediction, from `jax.grad`.

BLAS does the products with x, and only this is compiled. It sees pieces of a few fixed sizes, so no
count of rows or columns compiles anything.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core.arrays import AnyArray, require_shape
from linreg_jax.core.compiling import MAX_PROGRAMS
from linreg_jax.core.losses import Huber, Loss
from linreg_jax.sources.devices import host_precision

_PIECES = 65536, 8192, 512
_complete: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


class Derivatives(NamedTuple):
    """What each row adds to J and to its derivatives, before its weight."""

    loss: AnyArray
    slope: AnyArray
    curvature: AnyArray
    secant: AnyArray
    """The mean curvature on the way to the target, which an outlier has even under Huber's loss."""


def derivatives(loss: Loss, predictions: AnyArray, y: AnyArray) -> Derivatives:
    """Differentiate the loss at vectors of predictions and targets, in NumPy or in JAX."""
    if not isinstance(predictions, np.ndarray):
        return _derivatives(loss, predictions, y)
    leaves, structure = jax.tree.flatten(loss)
    leaves, pieces, start = list(map(np.asarray, leaves)), [], 0
    with host_precision():
        while (left := len(y) - start) > 0:
            piece = _aligned(2, next((size for size in _PIECES if size <= 4 * left), _PIECES[-1]))
            end = start + (count := min(left, piece.shape[1]))
            piece[0, :count], piece[1, :count] = predictions[start:end], y[start:end]
            piece[:, count:], start = piece[:, :1], end
            pieces.append([np.asarray(t)[:count] for t in _program(structure)(leaves, piece)])
    return Derivatives(
        *(pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True)))
    )


def huber_derivatives(loss: Huber, predictions: AnyArray, y: AnyArray) -> Derivatives:
    """Give them in closed form, as a check. They serve only where the secant is moot."""
    slope = loss.slope(residuals := predictions - y)
    inside = (slope == residuals).astype(slope.dtype)
    return Derivatives(slope * (residuals - slope / 2), slope, inside, inside)


def compile_for_all_rows(loss: Loss) -> None:
    """Compile for every size of piece now, so that no later count of rows compiles."""
    program = _program(jax.tree.structure(loss))
    if program not in _complete:
        for size in _PIECES:
            derivatives(loss, np.ones(size), np.ones(size))
        _complete.add(program)


def _derivatives(loss: Loss, predictions: jax.Array, y: jax.Array) -> Derivatives:
    require_shape(losses := loss(predictions, y), y.shape, "loss must give one value for each row.")
    slopes = jax.grad(lambda predictions: loss(predictions, y).sum())
    slope, curvature = jax.jvp(slopes, (predictions,), (jnp.ones_like(y),))
    # Where the target is no prediction, as in Poisson's loss, the way to it means nothing.
    has_secant = (loss(y, y) == 0) & (predictions != y)
    secant = jnp.where(has_secant, (slope - slopes(y)) / (predictions - y), 0)
    curvature = jnp.fmax(curvature, 0)
    return Derivatives(losses, slope, curvature, jnp.fmax(secant, curvature))


@functools.lru_cache(MAX_PROGRAMS)
def _program(structure: Any) -> Callable[..., Any]:
    return jax.jit(lambda leaves, piece: _derivatives(structure.unflatten(leaves), *piece))


def _aligned(rows: int, columns: int) -> np.ndarray:
    """Give an empty array that JAX can read where it lies."""
    buffer = np.empty(rows * columns + 8)
    return buffer[-buffer.ctypes.data % 64 // 8 :][: rows * columns].reshape(rows, columns)
