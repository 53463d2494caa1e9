"""The last digits: find the gradient in two-float arithmetic, and solve for the correction."""

import dataclasses
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.features import Basis
from linreg_jax.core.twofloat import Sliced, TwoFloat, power_of_two
from linreg_jax.solvers.factor import Factor, solve_triangle
from linreg_jax.solvers.problem import Point, Problem
from linreg_jax.sources import hosts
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


def can_read(source: Source) -> bool:
    """Two-float arithmetic runs in NumPy, in one process."""
    return source.device is None and not hosts.is_distributed() and source.rereadable


def as_they_are(point: Point, problem: Problem, basis: Basis) -> Coefficients:
    factor = problem.factor
    intercept = factor.y_mean + point.bias - factor.x_mean @ point.slopes
    intercept = intercept if problem.intercept else np.zeros_like(intercept)
    theta = _spread(np.concatenate([intercept[None], point.slopes]), factor, basis)
    return Coefficients(
        theta, basis.to_plain(theta), factor.mean_square(point.slopes) + point.bias**2
    )


def refined(
    point: Point, problem: Problem, basis: Basis, source: Source, solve: Callable[[Problem], Point]
) -> Coefficients:
    factor = problem.factor
    units = power_of_two(factor.sd)[:, None]
    # θ for the columns [1, (x − mean) / units] and for y − mean, so that all are of one size.
    theta = TwoFloat.of(
        np.concatenate([point.bias[None] * problem.intercept, point.slopes * units])
    )
    for _ in range(_MAX_ROUNDS):
        pull, mean_square = _residual_moments(theta, factor, basis, source, units)
        target = solve_triangle(factor.root, pull[1:] * units, transposed=True)
        leftover = dataclasses.replace(
            factor, target=target, residual_variance=np.zeros_like(factor.residual_variance)
        )
        bias = pull[:1] * problem.intercept
        correction = np.concatenate([bias, solve(Problem(leftover)).slopes * units])
        theta += TwoFloat.of(correction)
        if (
            abs(correction) <= _NEGLIGIBLE * np.maximum(abs(theta.high).max(axis=0), factor.y_sd)
        ).all():
            break
    mean_square = np.maximum(mean_square - bias[0] ** 2 - (target**2).sum(axis=0), 0)

    at_zero = np.concatenate([[1], -factor.x_mean / units[:, 0]])[None]
    intercept = Sliced(TwoFloat.of(at_zero)).times(theta) + TwoFloat.of(factor.y_mean[None])
    theta = TwoFloat.concatenate([intercept, theta[1:].scaled(1 / units)])
    theta = TwoFloat(_spread(theta.high, factor, basis), _spread(theta.low, factor, basis))
    plain = theta.high
    if basis.terms.degree > 1:
        plain = basis.to_plain(theta.fractions(), Fraction).astype(np.float64)
    return Coefficients(theta.high, plain, mean_square)


def _spread(theta: np.ndarray, factor: Factor, basis: Basis) -> np.ndarray:
    """Give the columns that were left out the coefficient 0."""
    full = np.zeros((basis.terms.count + 1, theta.shape[1]))
    full[0], full[1 + factor.columns] = theta[0], theta[1:]
    return full


def _residual_moments(
    theta: TwoFloat, factor: Factor, basis: Basis, source: Source, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean of residual × column, which is −∇J, and of the squared residual."""
    pull, squares, weight = None, np.zeros_like(factor.residual_variance), 0.0
    for x, y, weights in _blocks(source):
        ones = TwoFloat.of(np.ones((1, len(x))))
        columns = Sliced(TwoFloat.concatenate([ones, _centred(x, factor, basis).scaled(1 / units)]))
        residuals = TwoFloat.sum(y, -factor.y_mean) + -columns.times(theta, transposed=True)
        weighted = residuals if weights is None else residuals * TwoFloat.of(weights[:, None])
        pull = columns.times(weighted) if pull is None else pull + columns.times(weighted)
        squares += (weighted.high * residuals.high).sum(axis=0)
        weight += len(x) if weights is None else weights.sum()
    assert pull is not None
    return pull.high / weight, squares / weight


def _centred(x: np.ndarray, factor: Factor, basis: Basis) -> TwoFloat:
    """Give the factor's columns less their means, a row for each, with no rounding."""
    if basis.terms.degree == 1:
        return TwoFloat.sum(x.T[factor.columns], -factor.x_mean[:, None])
    features = TwoFloat.sum(x.T, -basis.centre[:, None]).scaled(1 / basis.scale[:, None])
    terms = basis.terms.expand(features, TwoFloat.concatenate)
    return terms[factor.columns] + TwoFloat.of(-factor.x_mean[:, None])


def _blocks(source: Source) -> Iterator[Rows]:
    blocks = (
        block.present() for chunk in source.checked_chunks() for block in chunk.blocks(_BLOCK_ROWS)
    )
    return (block for block in blocks if len(block.x))
