"""When a column carries nothing of its own: one rule for `fit` and `solve`, in NumPy and JAX.

A column goes if what the others leave of it is no more than the rounding of our arithmetic. If it
is no more than the rounding of the input, the column is doubtful, and goes unless it explains a
target.
"""

import statistics

import numpy as np

from linreg_jax.core.arrays import SINGLE_EPS, AnyArray, namespace

DOUBTFUL = 1e-7
"""The share of a deviation that rounding may explain, even where the digits no longer show it."""
_CLIFF = 1e-4
"""Rounding leaves a sudden fall. Truly ill-conditioned columns, such as powers, fall by steps."""
_BY_CHANCE = 1e-4
"""How often mere rounding may pass for an effect."""
_FIFTEEN_DIGITS = 1e-14
SIX_DIGITS = 1e-5
"""The coarsest rounding that is looked for, which is that of C's %g."""


def evident_rounding(x: AnyArray) -> AnyArray:
    """Give each column's relative rounding: that of float32, or of its count of decimal digits.

    Whole numbers, and values of fewer than six digits, are taken to be exact.

    >>> evident_rounding(np.array([[2015, 0.123456789, np.float32(0.1)]])).tolist()
    [1e-14, 1e-08, 1.1920928955078125e-07]
    """
    xp = namespace(x)
    with np.errstate(all="ignore"):
        x = abs(x.astype(float))
        x = xp.where(xp.isfinite(x) & (x > 1e-200), x, 1)
        is_single, decimal = np.True_, _FIFTEEN_DIGITS
        if x.dtype == np.float64:  # JAX may have no such type
            is_single = (x.view(np.int64) % 2**29 == 0).all(axis=0)  # the bits that float32 lacks
            digits = xp.rint(x * 10.0 ** (14 - xp.floor(xp.log10(x)))).astype(np.int64)
            digits = np.gcd.reduce(digits, keepdims=True) if xp is np else digits
            ends_in_zeros = digits[None] % 10 ** np.arange(1, 15)[:, None, None] == 0
            decimal *= 10.0 ** ends_in_zeros.all(axis=1).sum(axis=0, dtype=float)
    is_whole = (x == xp.floor(x)).all(axis=0) & ~(is_single & (x > 2**24).any(axis=0))
    is_exact = is_whole | (decimal > 2 * SIX_DIGITS)
    return xp.where(is_exact, _FIFTEEN_DIGITS, xp.where(is_single, SINGLE_EPS, decimal))


def rounding_noise(
    mean: AnyArray, sd: AnyArray, input_eps: AnyArray, working_eps: float
) -> AnyArray:
    """Estimate how far rounding moves each column: that of the input, and that of our own QR."""
    own = min(16 * working_eps, 2 * working_eps + 1e-14)
    return input_eps * namespace(sd).hypot(mean, sd) + own * sd


def doubt(size: AnyArray, sd: AnyArray, input_eps: AnyArray, share: AnyArray) -> AnyArray:
    """Give how far each column may be off: by its rounding, or else by a share of its deviation."""
    return namespace(sd).maximum(input_eps * size, share * sd)


def share_after(share: AnyArray, residual: AnyArray, recipe: AnyArray, sd: AnyArray) -> AnyArray:
    """Lower the share that is in doubt, once a column with so small a residual has stayed."""
    xp = namespace(recipe)
    return xp.minimum(share, _CLIFF * residual / xp.linalg.norm(recipe * sd))


def is_redundant(residual: AnyArray, recipe: AnyArray, noise: AnyArray) -> AnyArray:
    """Tell whether a residual, Σ recipeⱼ·xⱼ, is no more than the rounding of those columns.

    No fixed threshold on the residual tells a tenth power from a true copy. This rule does.
    """
    return residual <= namespace(recipe).linalg.norm(recipe * noise)


def effect_error(variance: AnyArray, dof: AnyArray, y_size: AnyArray, eps: float) -> AnyArray:
    """Give the standard error of a standardised column's effect, which rounding keeps above 0."""
    xp = namespace(variance)
    return xp.sqrt(variance / xp.maximum(dof, 1)) + 4 * eps * y_size


def robust_dof(fourth_powers: AnyArray, dof: AnyArray) -> AnyArray:
    """Count the rows on which a robust error rests, from Σu⁴ of a column u of length 1."""
    return namespace(fourth_powers).minimum(dof, 1 / fourth_powers)


def explains(effect: AnyArray, error: AnyArray, dof: AnyArray) -> AnyArray:
    """Tell whether an effect on any of the targets is too large for its standard error.

    JAX has no quantile of Student's t. Wallace's approximation is close, and errs on the high side.
    """
    xp = namespace(effect)
    z, v = statistics.NormalDist().inv_cdf(_BY_CHANCE / 2 / effect.size), xp.maximum(dof, 1.0)
    t = xp.sqrt(v * xp.expm1((z * (8 * v + 3) / (8 * v + 1)) ** 2 / v))
    return (dof > 0) & (abs(effect) > t * error).any()
