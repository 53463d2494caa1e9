"""How coarsely numbers were rounded before we saw them, as their own digits show."""

import numpy as np

from linreg_jax.core.arrays import SINGLE_EPS

_FIFTEEN_DIGITS = 1e-14
_SEVEN_DIGITS = 1e-6


def evident_rounding(x: np.ndarray) -> np.ndarray:
    """Give each column's relative rounding: that of float32, or of its count of decimal digits.

    Whole numbers, and values of fewer than seven digits, are taken to be exact.

    >>> evident_rounding(np.array([[2015, 0.123456789, np.float32(0.1)]])).tolist()
    [1e-14, 1e-08, 1.1920928955078125e-07]
    """
    with np.errstate(all="ignore"):
        x = abs(x.astype(np.float64))
        x = np.where((x > 1e-200) & (x < 1e200), x, 1)
        digits = np.rint(x * 10.0 ** (14 - np.floor(np.log10(x)))).astype(np.int64)
        shared = np.gcd.reduce(digits, axis=0, initial=0)
        zeros = (shared % 10 ** np.arange(1, 15)[:, None] == 0).sum(axis=0)
        decimal, is_single = _FIFTEEN_DIGITS * 10.0**zeros, (x == np.float32(x)).all(axis=0)
    is_whole = (x == np.floor(x)).all(axis=0) & ~(is_single & (x > 2**24).any(axis=0))
    is_exact = is_whole | (decimal > 2 * _SEVEN_DIGITS)
    return np.where(is_exact, _FIFTEEN_DIGITS, np.where(is_single, SINGLE_EPS, decimal))
