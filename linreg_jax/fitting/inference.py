"""The covariance of the coefficients, classical or robust to heteroskedasticity."""

import dataclasses

import jax
import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows, namespace
from linreg_jax.core.features import Basis
from linreg_jax.fitting.design import pass_for
from linreg_jax.fitting.first_pass import Condensed
from linreg_jax.solvers.factor import Factor
from linreg_jax.sources.source import Source

ROBUST = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
"""The power of 1 − leverage by which each kind divides a squared residual."""


@dataclasses.dataclass(frozen=True)
class Uncertainty:
    """For target t the covariance of θ, in the design's basis, is scale[t]² · root · rootᵀ."""

    kind: str
    roots: np.ndarray
    """Shape (1, n + 1, r), shared by all targets, or (k, n + 1, r) for robust errors."""
    scale: np.ndarray
    f: np.ndarray
    """The statistic for the test that all slopes are 0."""

    def stderr(self, basis: Basis) -> np.ndarray:
        roots = [basis.to_plain(root) for root in self.roots]
        sizes = np.array([np.hypot.reduce(root, axis=1, initial=0) for root in roots]).T
        return np.where(sizes > 0, sizes * self.scale, np.nan)

    def of_mean(self, x: np.ndarray) -> np.ndarray:
        """Give the standard error of the predicted mean, for rows of the design."""
        sizes = [np.linalg.norm(root[0] + x @ root[1:], axis=1) for root in self.roots]
        return np.array(sizes).T * self.scale


def classical(
    factor: Factor, basis: Basis, intercept: bool, rows: int, residual_sd: np.ndarray
) -> Uncertainty:
    scale = residual_sd / rows**0.5
    with np.errstate(all="ignore"):
        f = ((factor.target / scale) ** 2).sum(axis=0) / np.float64(len(factor.columns))
    return Uncertainty("classical", _from_white(factor, basis, intercept)[None], scale, f)


def robust(
    kind: str, factor: Factor, intercept: bool, condensed: Condensed, source: Source
) -> Uncertainty:
    """Build the sandwich from the moments of the rows' scores, in one more pass for each target."""
    if not source.rereadable:
        raise ValueError(
            "Robust errors need a second pass, and this data can be read only once. "
            "Pass a function that returns the batches afresh."
        )
    basis, rows, weight = condensed.design.basis, condensed.size, condensed.weight
    n, bread = len(factor.columns), _from_white(factor, basis, intercept)
    correction = rows / (rows - n - intercept) if kind == "HC1" else 1
    roots, f = [], []
    for target in range(len(factor.rest)):
        scores = _Scores(np.array([target]), np.array(1 / weight), intercept, ROBUST[kind])
        moments = source.reread(pass_for(basis).then(factor.whitener()).then(scores))
        mean = moments.mean[: n + 1]
        meat = correction * moments.weight * (moments.covariance[:, :-1] + np.outer(mean, mean))
        values, vectors = np.linalg.eigh(meat)
        roots.append(bread @ (vectors * np.sqrt(np.maximum(values, 0))))
        slopes = factor.target[:, target]
        f.append(
            slopes @ np.linalg.pinv(meat[1:, 1:], hermitian=True) @ slopes / n if n else np.nan
        )
    return Uncertainty(kind, np.array(roots), np.ones(len(f)), np.array(f))


def _from_white(factor: Factor, basis: Basis, intercept: bool) -> np.ndarray:
    """Give the matrix that turns coefficients of [1, whitened x] into θ."""
    matrix = np.zeros((basis.terms.count + 1, len(factor.columns) + 1))
    matrix[0, 0], matrix[0, 1:] = intercept, -factor.x_mean @ factor.inverse
    matrix[1 + factor.columns, 1:] = factor.inverse
    return matrix


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Scores:
    """Maps whitened rows and their residuals to each row's pull on the coefficients."""

    target: AnyArray
    share_per_weight: AnyArray
    intercept: bool = dataclasses.field(metadata={"static": True})
    power: int = dataclasses.field(metadata={"static": True})

    def __call__(self, rows: Rows) -> Rows:
        xp, residuals = namespace(rows.x), rows.y[:, self.target]
        share = self.share_per_weight * (1 if rows.weights is None else rows.weights[:, None])
        design = xp.concatenate([xp.full_like(residuals, self.intercept), rows.x], axis=1)
        free = 1 - share * (design**2).sum(axis=1, keepdims=True)
        # A row with the leverage 1 fits itself, so its residual says nothing.
        pull = share * residuals / xp.where(free > 1e-10, free, 1) ** (self.power / 2)
        return Rows(design * pull, residuals)
