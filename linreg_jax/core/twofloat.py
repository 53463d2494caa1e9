"""Numbers held as the sum of two float64s, for residuals that float64 would round away."""

import dataclasses
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, slots=True)
class TwoFloat:
    """Arrays whose value is high + low, good to about 30 digits."""

    high: np.ndarray
    low: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "TwoFloat":
        return cls(values, np.zeros_like(values))

    @classmethod
    def sum(cls, a: np.ndarray, b: np.ndarray) -> "TwoFloat":
        return cls(*two_sum(a, b))

    @classmethod
    def concatenate(cls, parts: Sequence["TwoFloat"]) -> "TwoFloat":
        return cls(np.concatenate([p.high for p in parts]), np.concatenate([p.low for p in parts]))

    def __getitem__(self, index: Any) -> "TwoFloat":
        return TwoFloat(self.high[index], self.low[index])

    def __add__(self, other: "TwoFloat") -> "TwoFloat":
        exact = TwoFloat.sum(self.high, other.high)
        return TwoFloat.sum(exact.high, exact.low + self.low + other.low)

    def __neg__(self) -> "TwoFloat":
        return TwoFloat(-self.high, -self.low)

    def __mul__(self, other: "TwoFloat") -> "TwoFloat":
        """Multiply entry by entry. Halves of 26 bits have exact products (Dekker)."""
        (a, a_rest), (b, b_rest) = _halves(self.high), _halves(other.high)
        high = self.high * other.high
        error = (a * b - high) + a * b_rest + a_rest * b + a_rest * b_rest
        return TwoFloat(high, error + self.high * other.low + self.low * other.high)

    def scaled(self, powers_of_two: np.ndarray) -> "TwoFloat":
        return TwoFloat(self.high * powers_of_two, self.low * powers_of_two)

    def fractions(self) -> np.ndarray:
        exact = np.frompyfunc(Fraction, 1, 1)
        return exact(self.high) + exact(self.low)


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Add two floats exactly (Knuth): give their rounded sum, and what that leaves out."""
    high = a + b
    b_part = high - a
    return high, (a - (high - b_part)) + (b - b_part)


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    stretched = values * (2**27 + 1)
    upper = stretched - (stretched - values)
    return upper, values - upper


def power_of_two(sizes: np.ndarray) -> np.ndarray:
    """Give the next power of two above each size, and 1 for 0."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


class Sliced:
    """A matrix cut into slices so coarse that BLAS multiplies them without rounding (Ozaki).

    Products are good to about 27 digits of the largest entry, so scale the rows and columns alike.
    """

    def __init__(self, matrix: TwoFloat) -> None:
        self._bits = (53 - max(matrix.high.shape).bit_length()) // 2
        self._slices = self._cut(matrix, axis=None)

    def _cut(self, matrix: TwoFloat, axis: int | None) -> tuple[np.ndarray, ...]:
        rounder = power_of_two(np.abs(matrix.high).max(axis=axis)) * 1.5 * 2.0 ** (52 - self._bits)
        first = (matrix.high + rounder) - rounder
        rest = matrix.high - first
        rounder *= 2.0**-self._bits
        second = (rest + rounder) - rounder
        return first, second, (rest - second) + matrix.low

    def times(self, other: TwoFloat, transposed: bool = False) -> TwoFloat:
        a1, a2, a3 = (a.T if transposed else a for a in self._slices)
        b1, b2, b3 = self._cut(other, axis=0)
        exact = TwoFloat.sum(a1 @ b1, a1 @ b2 + a2 @ b1)
        return TwoFloat.sum(exact.high, exact.low + a1 @ b3 + a2 @ (b2 + b3) + a3 @ other.high)
