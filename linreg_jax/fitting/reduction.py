"""Turn condensed data into a factor that can be trusted, with more passes only if needed."""

import dataclasses
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.moments import Moments
from linreg_jax.data.messages import quoted
from linreg_jax.fitting.design import Design, pass_for
from linreg_jax.fitting.first_pass import Condensed
from linreg_jax.solvers.factor import MAX_ERROR, Factor
from linreg_jax.solvers.redundancy import Rounding, independent_part, without_redundant
from linreg_jax.sources.source import Source

_MAX_ERROR_IN_ONE_PASS = 1e-7
_MAX_EXTRA_PASSES = 3
_MAX_RESIDUAL_ERROR = 1e-8
_MAX_RESIDUAL_ERROR_IN_ONE_PASS = 1e-4


class Reduced(NamedTuple):
    factor: Factor
    constant: np.ndarray
    """Marks the design's constant columns."""
    error: float = 0.0
    """The relative error that one pass may have left, where no second was possible."""
    residual_known: bool = True


def first_factor(
    condensed: Condensed,
    intercept: bool,
    penalised: bool,
    working_eps: float,
    count: int | None = None,
) -> tuple[Factor, Rounding]:
    """Factor the first `count` of the design's columns, less the constant ones."""
    design, data = condensed
    if isinstance(data, Rows):
        factor = Factor.from_rows(data, intercept)
        mean, sd = factor.x_mean, factor.sd
    else:
        mean, sd = condensed.x_mean, np.sqrt(np.maximum(data.covariance.diagonal(), 0))
        mean, sd = (mean, sd) if intercept else (0 * mean, np.hypot(mean, sd))
    rounding = Rounding.of(design.basis, mean[:count], sd[:count], design.input_eps, working_eps)
    columns = rounding.varying(with_multiples=not penalised)
    if isinstance(data, Moments):
        return Factor.from_moments(data, intercept, columns), rounding
    factor = factor if len(columns) == len(factor.columns) else factor.select(columns)
    if not penalised:
        return independent_part(factor, rounding, condensed.size - intercept), rounding
    return (factor.triangular() if len(columns) <= condensed.size else factor), rounding


def trusted_factor(
    condensed: Condensed, source: Source, intercept: bool, l1: float, l2: float, refined: bool
) -> Reduced:
    """Factor the moments. Where they square away too many digits, pass over the rows again.

    A fit that will be `refined` gets its residual from that, and needs no pass for it here.
    """
    eps, penalised = source.working_eps, l1 > 0 or l2 > 0
    factor, rounding = first_factor(condensed, intercept, penalised, eps)
    if condensed.moments is None:
        return Reduced(factor, rounding.constant)

    def pruned(factor: Factor) -> Factor:
        return factor if penalised else without_redundant(factor, rounding)

    error = _coefficient_error(factor, l2, eps)
    residual_error = 0 if penalised or refined else _residual_error(factor, error, eps)
    if error <= MAX_ERROR and residual_error <= _MAX_RESIDUAL_ERROR:
        return Reduced(pruned(factor), rounding.constant)
    attainable = 4 * eps * len(factor.columns)
    if not source.rereadable:
        if error > max(_MAX_ERROR_IN_ONE_PASS, 100 * attainable):
            raise ValueError(_needs_second_pass(factor, condensed.design))
        residual_known = residual_error <= _MAX_RESIDUAL_ERROR_IN_ONE_PASS
        return Reduced(pruned(factor), rounding.constant, error, residual_known)
    for _ in range(_MAX_EXTRA_PASSES):
        factor, inflation = _sharpened(factor, source, condensed.design, intercept)
        factor = pruned(factor)
        if min(eps * inflation, _coefficient_error(factor, l2, eps)) <= max(MAX_ERROR, attainable):
            break
    return Reduced(factor, rounding.constant)


def _coefficient_error(factor: Factor, l2: float, eps: float) -> float:
    """Estimate what moments cost the coefficients. A ridge bounds that, with no inverse to form."""
    bound = eps * len(factor.columns) / l2 if l2 else np.inf
    return bound if bound <= MAX_ERROR else min(bound, eps * factor.inflation)


def _residual_error(factor: Factor, coefficient_error: float, eps: float) -> float:
    """The residual is a difference of variances, which rounding swamps in a nearly exact fit."""
    varies = factor.y_sd > 0
    share = float(np.min(factor.rest[varies] / factor.y_sd[varies] ** 2, initial=1))
    return max(coefficient_error / 100, eps) / share if share else np.inf


def _sharpened(
    rough: Factor, source: Source, design: Design, intercept: bool
) -> tuple[Factor, float]:
    """Take the moments of the rows as `rough` whitens them, which is as accurate as their QR."""
    moments = source.reread(pass_for(design.basis).then(rough.whitener()))
    white = Factor.from_moments(moments, intercept, np.arange(len(rough.columns)))
    root, target = white.root @ rough.root, white.target + white.root @ rough.target
    return dataclasses.replace(rough, root=root, target=target, rest=white.rest), white.inflation


def _needs_second_pass(factor: Factor, design: Design) -> str:
    weakest = factor.columns[np.argmin(abs(factor.root.diagonal()) / factor.sd)]
    return (
        f"{quoted(design.names[1 + weakest])} is so nearly a combination of earlier columns that "
        "the fit needs a second pass, which moments and data that can be read only once do not "
        "allow. Leave that column out, set l2, or pass a function that returns the batches afresh."
    )
