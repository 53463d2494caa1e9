"""The last digits: more Newton steps, with the gradient found in two-float arithmetic."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.features import Basis
from linreg_jax.core.twofloat import Sliced, TwoFloat, power_of_two
from linreg_jax.solvers.factor import Factor, solve_triangle
from linreg_jax.sources.source import Source

SMALL_CELLS = 20_000
"""Data of up to this many cells is always refined, since that takes about a millisecond."""
ILL_CONDITIONED = 1e7
"""Larger data is refined once its variance inflation factors sum to this."""

_BLOCK_ROWS = 2048
_MAX_ROUNDS = 5
_NEGLIGIBLE = 1e-11


class Coefficients(NamedTuple):
    in_basis: np.ndarray
    """θ for the design's own columns, with which the model predicts."""
    plain: np.ndarray
    """θ for the plain powers."""
    mean_square: np.ndarray


def refined(
    bias: np.ndarray,
    slopes: np.ndarray,
    factor: Factor,
    intercept: bool,
    basis: Basis,
    source: Source,
) -> Coefficients:
    """Refine the slopes, and the `bias` by which the mean prediction exceeds the mean of y."""
    units = power_of_two(factor.sd)[:, None]
    # θ for the columns [1, (x − mean) / units] and for y − mean, so that all are of one size.
    theta = TwoFloat.of(np.concatenate([bias[None], slopes * units]))
    for _ in range(_MAX_ROUNDS):
        gradient, mean_square = _gradient(theta, factor, basis, source, units)
        white = solve_triangle(factor.root, gradient[1:] * units, transposed=True)
        step = -np.concatenate(
            [gradient[:1] * intercept, solve_triangle(factor.root, white) * units]
        )
        theta += TwoFloat.of(step)
        if (abs(step) <= _NEGLIGIBLE * np.maximum(abs(theta.high).max(axis=0), factor.y_sd)).all():
            break
    mean_square = np.maximum(mean_square - step[0] ** 2 - (white**2).sum(axis=0), 0)

    at_zero = np.concatenate([[1], -factor.x_mean / units[:, 0]])[None]
    first = Sliced(TwoFloat.of(at_zero)).times(theta) + TwoFloat.of(factor.y_mean[None])
    theta = TwoFloat.concatenate([first, theta[1:].scaled(1 / units)])
    theta = TwoFloat(
        *(factor.in_design_order(part, basis.terms.count) for part in (theta.high, theta.low))
    )
    plain = theta.high
    if basis.terms.degree > 1:
        plain = basis.to_plain(theta.fractions(), Fraction).astype(np.float64)
    return Coefficients(theta.high, plain, mean_square)


def _gradient(
    theta: TwoFloat, factor: Factor, basis: Basis, source: Source, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give ∇J and the mean squared residual."""

    def reduce(_: int, chunk: Rows) -> dict[str, object] | None:
        x, y, weights = chunk.present().dense()
        if not len(x):
            return None
        ones = TwoFloat.of(np.ones((1, len(x))))
        columns = Sliced(TwoFloat.concatenate([ones, _centred(x, factor, basis).scaled(1 / units)]))
        errors = columns.times(theta, transposed=True) + TwoFloat.sum(factor.y_mean, -y)
        weighted = errors if weights is None else errors * TwoFloat.of(weights[:, None])
        return {
            "gradient": columns.times(weighted),
            "squares": (weighted.high * errors.high).sum(axis=0),
            "weight": len(x) if weights is None else weights.sum(),
        }

    sums = source.fold_chunks(reduce, size=_BLOCK_ROWS)
    return sums["gradient"].high / sums["weight"], sums["squares"] / sums["weight"]


def _centred(x: np.ndarray, factor: Factor, basis: Basis) -> TwoFloat:
    """Give the factor's columns less their means, a row for each, with no rounding."""
    if basis.terms.degree == 1:
        return TwoFloat.sum(x.T[factor.columns], -factor.x_mean[:, None])
    features = TwoFloat.sum(x.T, -basis.centre[:, None]).scaled(1 / basis.scale[:, None])
    terms = basis.terms.expand(features, TwoFloat.concatenate)
    return terms[factor.columns] + TwoFloat.of(-factor.x_mean[:, None])
