"""Standard errors under Huber's loss and a quantile's, or the reason why there are none."""

import statistics
from typing import Any

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import AnyArray, namespace
from linreg_jax.core.losses import Huber
from linreg_jax.fitting import cautions, dependence, inference
from linreg_jax.fitting.inference import Uncertainty
from linreg_jax.fitting.job import Job
from linreg_jax.solvers.any_loss import Minimum
from linreg_jax.solvers.huber import least_delta
from linreg_jax.solvers.near_rows import tie_size
from linreg_jax.solvers.row_problem import RowProblem
from linreg_jax.solvers.sandwich import Fitted


def huber(job: Job, minima: list[Minimum], white: inference.WhitenedFit) -> Uncertainty | str:
    """Give Huber's own errors, as RLM's H1, or under weights or `robust` a sandwich."""
    rows, scales, sums = job.condensed.size, [], []
    needs_sandwich = job.settings.robust or job.settings.rows_are_dependent
    needs_sandwich = needs_sandwich or minima[0].problem.sample.weights is not None
    for (theta, *_), problem, point in minima:
        loss = problem.loss
        assert point is not None
        if min(loss.delta, point.slope_size) <= 2 * least_delta(problem, theta):
            return "over half of the rows are fitted exactly, which leaves no scale for the noise"
        if point.curvature * rows <= rows - job.dof + 0.5:
            return "too few residuals are within δ to show the curvature"
        inflation = 1 + (1 - job.dof / rows) * (1 / point.curvature - 1)
        scales.append(inflation * point.slope_size / point.curvature / job.dof**0.5)
        if needs_sandwich:
            weigh = Partial(_huber_parts, loss, point.curvature, point.slope_size**2)
            sums.append(problem.products(problem.whitener(theta), weigh))
    return (
        _sandwich(job, minima, white, sums) if needs_sandwich else white.classical(np.array(scales))
    )


def _sandwich(
    job: Job, minima: list[Minimum], white: inference.WhitenedFit, sums: list[Any]
) -> Uncertainty:
    job.notes.cautions += cautions.about_leverage(sums)
    if not job.settings.rows_are_dependent:
        return white.sandwich("sandwich", sums)
    scores = [
        dependence.scores(job, problem.whitener(theta), target, Partial(_slope, problem, theta))
        for target, ((theta, *_), problem, _) in enumerate(minima)
    ]
    return dependence.errors(job, white, sums, scores)


def _slope(problem: RowProblem, theta: np.ndarray, rows: Fitted) -> np.ndarray:
    residuals = rows.prediction - rows.y
    if isinstance(problem.loss, Huber):
        return problem.loss.slope(residuals)
    return (residuals >= -tie_size(problem, theta)) - problem.loss.tau


def _huber_parts(loss: Huber, curvature: float, square: float, rows: Fitted) -> dict[str, AnyArray]:
    """The more a row fits itself the less it shows, so the means of all rows stand in for that."""
    slope = loss.slope(residuals := rows.prediction - rows.y)
    return {
        "bread": rows.share
        * (abs(1 - rows.leverage) * (slope == residuals) + rows.leverage * curvature),
        "meat": rows.share**2 * (slope**2 + rows.leverage * square),
    }


def quantile(job: Job, minima: list[Minimum], white: inference.WhitenedFit) -> Uncertainty | str:
    """Give Powell's sandwich, whose bread is the density of the residuals near 0."""
    rows, sums = job.condensed.size, []
    for (theta, *_), problem, _ in minima:
        tau = problem.loss.tau
        share, ties = _kernel_share(tau, rows), tie_size(problem, theta)
        sizes = abs(problem.residuals(theta))
        width = problem.sample.typical(sizes, ties, share)
        pooled = np.average(_kernel(sizes, ties, width), weights=problem.sample.weights)
        weigh = Partial(_quantile_parts, ties, width, share, pooled, rows / job.dof)
        weigh = (
            Partial(_with_squared_shares, weigh) if problem.sample.weights is not None else weigh
        )
        sums.append(parts := problem.products(problem.whitener(theta), weigh))
        parts["meat"] = tau * (1 - tau) * parts.get("meat", np.eye(len(parts["bread"])) / rows)
        if not pooled or sums[-1]["ties"] > rows - job.dof + 2 * (rows * tau * (1 - tau)) ** 0.5:
            return "too many rows tie at the quantile, or too few lie near it, to show its density"
    return _sandwich(job, minima, white, sums)


def _kernel_share(tau: float, rows: int) -> float:
    """Give the share of rows that the kernel spans, from Bofinger's bandwidth."""
    normal = statistics.NormalDist()
    z = normal.inv_cdf(tau)
    bandwidth = (4.5 * normal.pdf(z) ** 4 / (2 * z**2 + 1) ** 2 / rows) ** (1 / 5)
    return min(3 * bandwidth, 1.5 * min(tau, 1 - tau))


def _kernel(sizes: AnyArray, ties: float, width: float) -> AnyArray:
    """Epanechnikov's, without the rows that the plane was made to pass through."""
    within = namespace(sizes).minimum(sizes / (width + 1e-300), 1)
    return (sizes > ties) * 0.75 * (1 - within**2) / (width + 1e-300)


def _quantile_parts(
    ties: float, width: float, share: float, pooled: float, factor: float, rows: Fitted
) -> dict[str, AnyArray]:
    sizes = abs(rows.y - rows.prediction)
    # A rare level has too few rows near the plane for a density of its own.
    borrowed = namespace(sizes).maximum(1 - 1.05 * share / (2 * rows.leverage + share), 0)
    density = (1 - borrowed) * _kernel(sizes, ties, width) + borrowed * pooled
    return {
        "bread": rows.share * density * factor,
        "ties": (sizes <= ties) & (rows.share > 0),
    }


def _with_squared_shares(parts: Partial, rows: Fitted) -> dict[str, AnyArray]:
    return parts(rows) | {"meat": rows.share**2}
