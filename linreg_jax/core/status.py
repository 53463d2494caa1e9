"""How a run of descent ended."""

import enum

import numpy as np

from linreg_jax.core.arrays import AnyArray, namespace
from linreg_jax.core.loop import State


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
