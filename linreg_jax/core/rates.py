"""Which learning rates a sweep tries, and which of them is the best. For NumPy and JAX alike."""

from linreg_jax.core.arrays import AnyArray, namespace

LADDER = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)


def ladder(limit: AnyArray) -> AnyArray:
    """Give the ladder, moved by powers of ten if the largest stable α is below it or far above."""
    xp = namespace(limit)
    is_outside = (limit < LADDER[0]) | ((limit > 10 * LADDER[-1]) & xp.isfinite(limit))
    shift = xp.where(is_outside, 10 ** xp.ceil(xp.log10(limit)), 1)
    return xp.asarray(LADDER, limit.dtype) * shift


def best_run(diverged: AnyArray, arrivals: AnyArray, costs: AnyArray) -> AnyArray:
    """Choose the run that arrived soonest, or else the stable one that ended with the lowest J.

    A run that never arrived has the arrival −1. Near the optimum, rounding would decide J.
    """
    xp = namespace(costs)
    arrived = (arrivals >= 0) & ~diverged
    soonest = xp.argmin(xp.where(arrived, arrivals, arrivals.max() + 1))
    return xp.where(arrived.any(), soonest, xp.argmin(xp.where(diverged, xp.inf, costs)))
