"""What products alone tell of a symmetric matrix H, whose columns of unknowns are the targets."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_LANCZOS_STEPS = 64
_MIN_CONJUGATE_STEPS = 16
_MAX_CONJUGATE_STEPS = 2000


def largest_eigenvalue(times: Callable[[Array], Array], diagonal: Array) -> Array:
    """Estimate it from below, by Lanczos's method. The diagonal keeps squares from overflowing."""
    unit = jnp.where(diagonal.max() > 0, diagonal.max(), 1)

    def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        before, unscaled = state
        length = jnp.linalg.norm(unscaled)
        vector = unscaled / jnp.where(length > 0, length, 1)
        image = times(vector) / unit - length * before
        along = jnp.sum(image * vector)
        return (vector, image - along * vector), jnp.stack([along, length])

    # Steps of the golden angle, so that no pattern in the columns is orthogonal to the start.
    start = 0.5 + jnp.cos(2.39996 * jnp.arange(diagonal.size, dtype=diagonal.dtype))
    start = start.reshape(diagonal.shape) + 0 * diagonal
    along, across = jax.lax.scan(step, (0 * start, start), length=_LANCZOS_STEPS)[1].T
    tridiagonal = jnp.diag(along) + jnp.diag(across[1:], 1) + jnp.diag(across[1:], -1)
    return unit * jnp.linalg.eigvalsh(tridiagonal)[-1]


class _Conjugate(NamedTuple):
    steps: Array
    residual: Array
    direction: Array
    square: Array
    """What the steps so far have found of gᵀH⁻¹g."""


def inverse_norm(
    times: Callable[[Array], Array], gradient: Array, diagonal: Array, floor: Array, limit: Array
) -> Array:
    """Estimate √(gᵀH⁻¹g) by conjugate gradients, until it is certain on which side of `limit`.

    Each step raises a lower bound. Since H − diag(floor) is positive semi-definite, the residual
    gives an upper one, and that is the answer if the steps run out first.
    """

    def size(residual: Array, by: Array) -> Array:
        return jnp.sum(residual**2 / by, axis=0)

    def at_most(state: _Conjugate) -> Array:
        return state.square + size(state.residual, floor)

    def in_doubt(state: _Conjugate) -> Array:
        return (state.square <= limit**2) & (at_most(state) > limit**2)

    def goes_on(state: _Conjugate) -> Array:
        most = jnp.where(in_doubt(state).any(), _MAX_CONJUGATE_STEPS, _MIN_CONJUGATE_STEPS)
        return state.steps < most

    def step(state: _Conjugate) -> _Conjugate:
        image, before = times(state.direction), size(state.residual, diagonal)
        length = _ratio(before, jnp.sum(state.direction * image, axis=0))
        residual = state.residual - length[None] * image
        turn = _ratio(size(residual, diagonal), before)
        direction = residual / diagonal + turn[None] * state.direction
        return _Conjugate(state.steps + 1, residual, direction, state.square + length * before)

    start = _Conjugate(jnp.array(0), gradient, gradient / diagonal, 0 * size(gradient, diagonal))
    last = jax.lax.while_loop(goes_on, step, start)
    return jnp.sqrt(jnp.where(in_doubt(last), at_most(last), last.square))


def _ratio(a: Array, b: Array) -> Array:
    return jnp.where(b > 0, a / b, 0)
