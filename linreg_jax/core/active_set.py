"""The slopes under l1 and bounds, by Newton steps on a set of them that changes as it goes.

A slope is at a corner if it is at a bound, or at 0 under l1. Between corners J is a quadratic. So
step to its minimum, hold the slopes that meet a corner on the way, and at the minimum let go those
whose gradient pulls them off theirs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from linreg_jax.core.arrays import AnyArray, product, varies
from linreg_jax.core.centred import Centred
from linreg_jax.core.implicit import Map, any_in_batch, refined, root_of
from linreg_jax.core.penalty import Penalty
from linreg_jax.core.tall import qr_reduced
from linreg_jax.core.wide import beyond_span, damped_span

_DAMPING = 16
"""This many eps of each column's variance keep dependent columns apart. Later steps undo it."""
_SETTLED = 4
"""The search ends once no gradient is more than this many times its rounding."""
_OPTIMAL = 64
_FINEST = 1e-4
_MAX_STRETCH = 1e4
"""Damping shortens a step along a flat direction, and so it is stretched to the minimum of J."""
_CORNERS_PASSED = np.array([0, 1, 2, 3, 5, 8, 12, 20, 32, 64, 128, 512, 4096])
"""A step is tried as far as each of these corners on its way."""


def constrained_slopes(rows: Centred, penalty: Penalty) -> tuple[Array, Array]:
    """Find the slopes, and tell whether those of every target meet the optimality conditions."""
    (m, n), k, fixed = rows.x.shape, rows.y.shape[1], stop_gradient(rows)
    a, b = jnp.sqrt(fixed.shares) * fixed.x, jnp.sqrt(fixed.shares) * fixed.y
    a *= varies(fixed.x_mean, jnp.linalg.norm(a, axis=0)).astype(a.dtype)[None]
    a, b = qr_reduced(a, b) if m > n else (a, b)

    def of_target(target: tuple[Array, Array, Penalty]) -> tuple[Array, Array]:
        place, b, penalty = target
        own, problem = rows.of_target(place), _Problem(a, b, stop_gradient(penalty))
        slopes = problem.search()
        free, held = problem.penalty.is_free(slopes), jnp.zeros_like(slopes)
        for bound in penalty.bounds or ():
            held = jnp.where(slopes == bound, bound, held)
        tilt = 0 if penalty.l1 is None else penalty.l1 * jnp.sign(slopes)

        def gradient(unknowns: Array, one: AnyArray) -> Array:
            of_rows = own.gradient(jnp.where(free, unknowns, one * held)[:, None], one)[:, 0]
            return jnp.where(free, of_rows + penalty.l2 * unknowns + one * tilt, unknowns)

        inverse = refined(problem.inverse_hessian(free), rounds=2)
        unknowns = root_of(gradient, jnp.where(free, slopes, 0), inverse)
        return jnp.where(free, unknowns, held), problem.is_optimal(slopes)

    by_target = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (n, k)).T, penalty)
    slopes, converged = jax.lax.map(of_target, (jnp.arange(k), b.T, by_target))
    return slopes.T, converged.all()


class _Search(NamedTuple):
    steps: Array
    slopes: Array
    errors: Array
    """a·slopes − b, updated by each step. Found afresh, its rounding would drown a small l1."""
    leaving: Array
    """The slopes at corners that the next step may move."""
    stalls: Array
    """How many whole steps in a row have left the corners as they were."""


class _Problem(NamedTuple):
    """½·‖a·slopes − b‖² and a penalty, for one target."""

    a: Array
    b: Array
    penalty: Penalty

    @property
    def curvatures(self) -> Array:
        return jnp.sum(self.a**2, axis=0) + self.penalty.l2

    def gradient(self, slopes: Array, errors: Array) -> Array:
        """Give the least subgradient."""
        smooth = product(errors, self.a) + self.penalty.l2 * slopes
        return self.penalty.least_subgradient(slopes, smooth)

    def excess(self, slopes: Array, errors: Array, share: float = _FINEST) -> Array:
        """Give how far each slope is from its optimality condition, in units of rounding.

        That is the rounding of the errors, and a share of that of the terms in them.
        """
        limits, sizes = jnp.finfo(slopes.dtype), jnp.sqrt(self.curvatures)
        terms = jnp.linalg.norm(self.b) + jnp.linalg.norm(sizes * slopes)
        scale = jnp.sqrt(jnp.sum(errors**2) + jnp.sum(self.penalty.l2 * slopes**2)) + share * terms
        return jnp.abs(self.gradient(slopes, errors)) / (limits.eps * sizes * scale + limits.tiny)

    def is_optimal(self, slopes: Array) -> Array:
        errors = product(self.a, slopes) - self.b
        return self.excess(slopes, errors, share=1).max(initial=0) <= _OPTIMAL

    def inverse_hessian(self, free: Array) -> Map:
        """Invert the damped Hessian of the free slopes, and leave the others as they are."""
        damping = self.penalty.l2 + _DAMPING * jnp.finfo(self.a.dtype).eps * self.curvatures
        damping = jnp.where(free & (damping > 0), damping, 1)
        span, roots = _span(jnp.where(free[None], self.a, 0), damping, free), jnp.sqrt(damping)

        def inverse(vector: Array) -> Array:
            # What is left is tiny, so a second projection must remove the rounding of the first.
            left = beyond_span(span, beyond_span(span, jnp.where(free, vector, 0) / roots))
            return jnp.where(free, left[: len(free)] / roots, vector)

        return inverse

    def search(self) -> Array:
        start = self.penalty.clipped(0 * self.curvatures)

        def goes_on(state: _Search) -> Array:
            # One more step after the conditions hold gives ill-conditioned slopes their digits.
            excess = self.excess(state.slopes, state.errors).max(initial=0)
            unsettled = (excess > _SETTLED) | ((excess > 0) & (state.stalls == 0))
            return unsettled & (state.stalls < 100) & (state.steps < _most_steps(self.a))

        count = jnp.zeros_like(start, jnp.int32, shape=())
        errors = product(self.a, start) - self.b
        first = _Search(count, start, errors, self.most_violated(start, errors), count)
        return jax.lax.while_loop(goes_on, self.step, first).slopes

    def most_violated(self, slopes: Array, errors: Array) -> Array:
        """Choose slopes to leave their corners. Wide rows can determine only so many."""
        (m, n), is_free = self.a.shape, self.penalty.is_free(slopes)
        excess = jnp.where(is_free, 0, self.excess(slopes, errors))
        if m >= n:
            return excess > _SETTLED
        free = jnp.sum(is_free)
        room = jnp.maximum(free, 8)
        room = jnp.where(self.penalty.l2.any(), room, jnp.clip((m - free) // 2, 1, room))
        return (excess > _SETTLED) & (jnp.argsort(jnp.argsort(-excess)) < room)

    def step(self, state: _Search) -> _Search:
        slopes, gradient = state.slopes, self.gradient(state.slopes, state.errors)
        low, high, _ = self.penalty.face(slopes, -gradient)
        free = self.penalty.is_free(slopes) | state.leaving
        direction = -self.inverse_hessian(free)(jnp.where(free, gradient, 0))
        bend = jnp.sum(product(self.a, direction) ** 2) + product(direction**2, self.penalty.l2)
        direction *= jnp.clip(jnp.nan_to_num(-product(direction, gradient) / bend), 1, _MAX_STRETCH)
        edge = jnp.where(direction > 0, high, low)
        reach = jnp.where(direction == 0, jnp.inf, (edge - slopes) / direction)

        # The first length meets no corner, so it cannot raise J. Longer ones hold several at once.
        ahead = jnp.sort(jnp.where(reach > 0, reach, jnp.inf))
        ahead = ahead[_CORNERS_PASSED[len(ahead) > _CORNERS_PASSED]]
        lengths = jnp.minimum(jnp.append(jnp.append(reach.min(), ahead), 1), 1)[:, None]
        moves = jnp.minimum(lengths, reach[None]) * direction[None]
        effects = product(moves, self.a.T)
        squares = jnp.sum(effects**2, axis=1) + product(moves**2, self.penalty.l2)
        changes = product(moves, gradient) + squares / 2
        best = jnp.argmin(changes.at[0].min(0))
        after = jnp.where(lengths[best] < reach, jnp.clip(slopes + moves[best], low, high), edge)
        errors, is_whole = state.errors + effects[best], reach.min() >= 1

        still_leaving = state.leaving & (reach > 0) & (lengths[best, 0] == 0)
        leaving = jnp.where(is_whole, self.most_violated(after, errors), still_leaving)
        stalls = jnp.where(is_whole & ~state.leaving.any(), state.stalls + 1, 0)
        return _Search(state.steps + 1, after, errors, leaving, stalls)


def _most_steps(a: Array) -> int:
    return 200 + 50 * min(a.shape)


def _span(a: Array, damping: Array, free: Array) -> Array:
    """Give `damped_span`, from just the free columns if they are few, as a wide lasso's are."""
    m, n = a.shape
    if n <= 4 * m:
        return damped_span(a, damping)

    def of_free() -> Array:
        chosen = jnp.argsort(~free)[: 2 * m]
        span = damped_span(a[:, chosen], damping[chosen])
        return jnp.zeros((n + m, m), a.dtype).at[jnp.append(chosen, n + jnp.arange(m))].set(span)

    return jax.lax.cond(any_in_batch(free.sum() > 2 * m), lambda: damped_span(a, damping), of_free)
