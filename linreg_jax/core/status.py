"""How a run of descent ended, and the measurements that tell."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from linreg_jax.core.arrays import AnyArray, Rows, centre, mean, namespace, product, varies
from linreg_jax.core.cost import predict
from linreg_jax.core.loop import Objective, State
from linreg_jax.core.losses import MEDIAN_OF_NORMAL_SIZE

_DAMPING = 256
"""Curvature below this many eps cannot be told from collinearity."""


class Status(enum.IntEnum):
    """How a run ended. Arrays of these compare directly: `run.status == Status.CONVERGED`."""

    CONVERGED = 0
    """Predictions are within √eps · sd(y) of the optimum's."""
    UNFINISHED = 1
    """α is too small, or the steps too few."""
    OSCILLATING = 2
    """Not converged: steps keep reversing, or θ only wanders around the optimum."""
    DIVERGED = 3
    """α is too large, or something is not finite."""


def status_of(
    state: State,
    *,
    cost: AnyArray,
    ceiling: AnyArray,
    distance: AnyArray,
    average_distance: AnyArray,
    tolerance: AnyArray,
    unstable: AnyArray | None = None,
) -> AnyArray:
    """Tell how a run ended, from NumPy or JAX values.

    `cost` is J at the end, and `distance` and `average_distance` are those of `state.theta` and
    `state.average` from the optimum. `unstable` says whether α is beyond the limit of stability.
    Where no limit is known, a run has diverged if J ends above `ceiling`.
    """
    xp = namespace(distance)
    converged = (distance <= tolerance).all()
    unstable = (cost > ceiling) & ~converged if unstable is None else unstable
    diverged = unstable | ~xp.isfinite(cost) | ~xp.isfinite(state.theta).all()
    # While J falls the average lags behind θ. Once only noise is left, it is the nearer by far.
    wandering = average_distance.max() < 0.7 * distance.max()
    oscillating = state.reversing | wandering
    unconverged = xp.where(oscillating, int(Status.OSCILLATING), int(Status.UNFINISHED))
    stable = xp.where(converged, int(Status.CONVERGED), unconverged)
    return xp.where(diverged, int(Status.DIVERGED), stable)


def tolerance(y_mean: AnyArray, y_sd: AnyArray) -> AnyArray:
    """Give the distance from the optimum's predictions that counts as converged."""
    limits = np.finfo(y_sd.dtype)
    return float(limits.eps) ** 0.5 * y_sd + 16 * limits.eps * abs(y_mean) + limits.tiny**0.4


class Bowl(NamedTuple):
    """The shape of J under squared error, whose Hessian is H = 1/m · XᵀX + l2."""

    x_mean: Array
    """X is centred here, because an offset would hide a column's variation from H."""
    damping: Array
    """The root of a diagonal D: l2, and a floor for rounding."""
    span: Array
    """An orthonormal basis of [(X/√m/√D)ᵀ; I]. It applies H⁻¹ at the cost of the rows."""
    curvature: Array
    """H's largest eigenvalue. Plain descent is stable while α times this is at most 2."""
    blur: Array
    """The distance, in deviations of y, that the rounding of x's offsets can hide from ∇J."""
    y_centre: Array
    y_spread: Array
    y_varies: Array

    @property
    def tolerance(self) -> Array:
        """The allowance for y's rounding must not swallow its variation."""
        most = jnp.where(self.y_varies, self.y_spread / 100, jnp.inf)
        return jnp.minimum(tolerance(self.y_centre, self.y_spread), most)

    def distance(self, objective: Objective, theta: Array, gradient: Array) -> Array:
        """Give √(gᵀH⁻¹g) for each target: how far the predictions are from the optimum's.

        Unlike the fall of J in one step, this does not depend on α or on the units of x.
        """
        if not objective.penalty.is_smooth:
            gradient = gradient.at[1:].set(
                objective.penalty.least_subgradient(theta[1:], gradient[1:])
            )
        centred = gradient.at[1:].add(-self.x_mean[:, None] * gradient[:1])
        scaled = centred / self.damping[:, None]
        within = product(self.span, product(self.span[: len(theta)].T, scaled))
        seen = jnp.linalg.norm(within.at[: len(theta)].add(-scaled), axis=0)
        return jnp.maximum(seen, self.blur * self.y_spread)


def measure_bowl(rows: Rows, objective: Objective, varying: AnyArray | None = None) -> Bowl:
    """Measure J's bowl on rows that are few: equivalent ones, or the real ones of wide data.

    `varying` tells which columns of [x, y] varied before they were rounded to these rows.
    """
    (m, n), dtype, l2 = rows.x.shape, rows.x.dtype, objective.penalty.l2[:, 0]
    eps = jnp.finfo(dtype).eps
    shares = jnp.ones(m, dtype) if rows.weights is None else rows.weights
    roots = jnp.sqrt(shares / jnp.sum(shares))[:, None]
    deviations, x_mean = centre(rows.x, rows.weights)
    design, centred = (jnp.insert(x, 0, 1, axis=1) * roots for x in (rows.x, deviations))
    penalty = jnp.insert(jnp.broadcast_to(l2, (n,)), 0, 0)
    variances = jnp.sum(centred**2, axis=0)
    y_deviations, y_mean = centre(rows.y, rows.weights)
    y_sd = jnp.sqrt(mean(y_deviations**2, rows.weights))
    if varying is None:
        varying = varies(jnp.append(x_mean, y_mean), jnp.append(jnp.sqrt(variances[1:]), y_sd))
    rounding = jnp.insert(jnp.where(varying[:n], 1, _DAMPING).astype(dtype) * x_mean**2, 0, 0)
    damping = jnp.sqrt(penalty + eps * (_DAMPING * variances + rounding))
    damping = jnp.where(damping > 0, damping, 1)
    span, _ = jnp.linalg.qr(
        jnp.concatenate([centred.T / damping[:, None], jnp.eye(m, dtype=dtype)])
    )
    hidden = jnp.fmin(eps * jnp.abs(x_mean) / jnp.sqrt(variances + penalty)[1:], 1)
    blur = jnp.max(hidden, where=varying[:n], initial=0)
    if n > m:  # rotating n features into m changes no curvature
        design = jnp.concatenate(
            [design[:, :1], jnp.linalg.qr(design[:, 1:].T, mode="r").T], axis=1
        )
        penalty = jnp.full(m + 1, jnp.max(l2)).at[0].set(0)
    curvature = jnp.linalg.eigvalsh(product(design.T, design) + jnp.diag(penalty))[-1]
    bowl = Bowl(x_mean, damping, span, curvature, blur, y_mean, y_sd, varying[n:])
    if objective.loss is None:
        return bowl
    # The outliers that another loss is there to ignore must not widen its tolerance.
    _, y, weights = objective.rows.take(slice(None, None, len(objective.rows.x) // 1024 + 1))
    y = y if weights is None else jnp.where(weights[:, None] != 0, y, jnp.nan)
    median = jnp.nanmedian(y, axis=0)
    spread = jnp.nanmedian(jnp.abs(y - median[None]), axis=0) / MEDIAN_OF_NORMAL_SIZE
    usable = (spread > 0) & (spread < y_sd)
    return bowl._replace(
        y_centre=jnp.where(usable, median, y_mean), y_spread=jnp.where(usable, spread, y_sd)
    )


def stiffness(objective: Objective, theta: Array) -> Array:
    """Give the loss's mean second derivative, by which its bowl is flatter than squared error's."""
    loss, rows = objective.loss, objective.rows
    if loss is None:
        return jnp.ones((), theta.dtype)
    theta = theta if objective.unit is None else objective.unit * theta
    predictions = predict(theta, rows.x)
    slopes = jax.grad(lambda predictions: jnp.sum(loss(predictions, rows.y)))
    _, second = jax.jvp(slopes, (predictions,), (jnp.ones_like(predictions),))
    return jnp.maximum(jnp.min(mean(second, rows.weights)), 0)
