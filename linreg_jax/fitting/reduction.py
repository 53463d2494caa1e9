"""Turn a summary into a factor that can be trusted, with more passes only where it needs them."""

import dataclasses
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.core.moments import Moments
from linreg_jax.data.messages import quoted
from linreg_jax.fitting.design import Design, pass_for
from linreg_jax.fitting.factor import MAX_ERROR, Factor
from linreg_jax.fitting.first_pass import Summary
from linreg_jax.fitting.redundancy import Rounding, independent_part, without_redundant
from linreg_jax.fitting.source import EPS, Source

_MAX_ERROR_IN_ONE_PASS = 1e-7
_MAX_EXTRA_PASSES = 3


class Reduced(NamedTuple):
    factor: Factor
    constant: np.ndarray
    """Marks the design's constant columns."""
    error: float = 0.0
    """The relative error that one pass may have left, where no second was possible."""
    residual_known: bool = True


def first_factor(
    summary: Summary, intercept: bool, penalised: bool, working_eps: float, count: int | None = None
) -> tuple[Factor, Rounding]:
    """Factor the first `count` of the design's columns, less the constant ones."""
    design, data = summary
    if isinstance(data, Rows):
        factor = Factor.from_rows(data, intercept)
        mean, sd = factor.x_mean, factor.sd
    else:
        mean, sd = summary.x_mean, np.sqrt(np.maximum(data.covariance.diagonal(), 0))
        mean, sd = (mean, sd) if intercept else (0 * mean, np.hypot(mean, sd))
    rounding = Rounding.of(design.basis, mean[:count], sd[:count], design.input_eps, working_eps)
    columns = rounding.varying(with_multiples=not penalised)
    if isinstance(data, Moments):
        return Factor.from_moments(data, intercept, columns), rounding
    factor = factor if len(columns) == len(factor.columns) else factor.select(columns)
    if not penalised:
        return independent_part(factor, rounding, summary.size - intercept), rounding
    return (factor.triangular() if len(columns) <= summary.size else factor), rounding


def reduce(
    summary: Summary, source: Source | None, intercept: bool, l1: float, l2: float, refined: bool
) -> Reduced:
    """Factor the moments. Where they square away too many digits, pass over the rows again.

    A fit that will be `refined` gets its residual from that, and needs no pass for it here.
    """
    eps, penalised = EPS if source is None else source.working_eps, l1 > 0 or l2 > 0
    factor, rounding = first_factor(summary, intercept, penalised, eps)
    if summary.moments is None:
        return Reduced(factor, rounding.constant)

    def error(factor: Factor) -> float:
        bound = len(factor.columns) / l2 if l2 else np.inf
        return eps * (bound if eps * bound <= MAX_ERROR else min(bound, factor.inflation))

    # The residual is a difference of variances, which rounding swamps when the fit is nearly exact.
    share = float(np.min(factor.rest / np.maximum(factor.y_sd**2, 1e-300) + (factor.y_sd == 0)))
    residual_error = (
        0 if penalised or refined else max(error(factor) / 100, eps) / max(share, 1e-300)
    )
    remaining = error(factor)
    if remaining > MAX_ERROR or residual_error > 1e-8:
        if source is None or not source.rereadable:
            if remaining > max(_MAX_ERROR_IN_ONE_PASS, 1e3 * eps):
                raise ValueError(_needs_second_pass(factor, summary.design))
            factor = factor if penalised else without_redundant(factor, rounding)
            return Reduced(factor, rounding.constant, remaining, residual_error < 1e-4)
        for _ in range(_MAX_EXTRA_PASSES):
            factor, inflation = _sharpened(factor, source, summary.design, intercept)
            factor = factor if penalised else without_redundant(factor, rounding)
            if eps * min(inflation, error(factor) / eps) <= max(
                MAX_ERROR, 4 * eps * len(factor.sd)
            ):
                break
    elif not penalised:
        factor = without_redundant(factor, rounding)
    return Reduced(factor, rounding.constant)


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
        "the fit needs a second pass, and this data can be read only once. Pass a function that "
        "returns the batches afresh, leave that column out, or set l2."
    )
