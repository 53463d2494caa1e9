"""The covariance of the coefficients, classical or robust to heteroskedasticity."""

import dataclasses

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import AnyArray, namespace
from linreg_jax.core.features import Basis
from linreg_jax.data.messages import counted
from linreg_jax.fitting.design import pass_for
from linreg_jax.fitting.first_pass import Condensed
from linreg_jax.solvers.factor import Factor
from linreg_jax.solvers.sandwich import Fitted, Products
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
    exact: np.ndarray
    """Marks the targets whose residuals are only rounding, by which nothing can be tested."""

    def stderr(self, basis: Basis) -> np.ndarray:
        roots = [basis.to_plain(root) for root in self.roots]
        sizes = np.array([np.hypot.reduce(root, axis=1, initial=0) for root in roots]).T
        return np.where(sizes > 0, sizes * self.scale, np.nan)

    def of_mean(self, x: np.ndarray) -> np.ndarray:
        """Give the standard error of the predicted mean, for rows of the design."""
        sizes = [np.linalg.norm(root[0] + x @ root[1:], axis=1) for root in self.roots]
        return np.array(sizes).T * self.scale


def is_exact(factor: Factor, theta: np.ndarray, residual_sd: np.ndarray, eps: float) -> np.ndarray:
    """Mark the targets whose residuals are no more than the rounding of their predictions."""
    terms = np.hypot(factor.x_mean, factor.sd)[:, None] * theta[1 + factor.columns]
    size = np.hypot.reduce([factor.y_mean, factor.y_sd, np.linalg.norm(terms, axis=0)])
    return residual_sd <= eps * size


def classical(
    factor: Factor, basis: Basis, intercept: bool, scale: np.ndarray, exact: np.ndarray
) -> Uncertainty:
    """Give errors for one variance in all rows. `scale` is the standard error of their mean."""
    with np.errstate(all="ignore"):
        f = ((factor.target / scale) ** 2).sum(axis=0) / np.float64(len(factor.columns))
    return Uncertainty("classical", _from_white(factor, basis, intercept)[None], scale, f, exact)


def robust(
    kind: str,
    factor: Factor,
    intercept: bool,
    condensed: Condensed,
    source: Source,
    scale: np.ndarray,
    exact: np.ndarray,
) -> tuple[Uncertainty, list[str]]:
    """Build the sandwich in one more pass for each target. Also give any caution."""
    source.require_passes("Robust errors need")
    basis, rows, n = condensed.design.basis, condensed.size, len(factor.columns)
    correction = rows / (rows - n - intercept) if kind == "HC1" else 1.0
    least_freedom = source.working_eps**0.5 if kind == "HC3" else 1e-3
    bread, roots, f = _from_white(factor, basis, intercept), [], []
    for target, error in enumerate(scale):
        weigh = Partial(_squared_scores, ROBUST[kind], correction, least_freedom, error**2)
        products = Products(factor.whitener(), target, intercept, condensed.weight, weigh)
        sums = source.fold(pass_for(basis).into(products))
        values, vectors = np.linalg.eigh(meat := sums["meat"])
        roots.append(bread @ (vectors * np.sqrt(np.maximum(values, 0))))
        slopes = factor.target[:, target]
        f.append(
            slopes @ np.linalg.pinv(meat[1:, 1:], hermitian=True) @ slopes / n if n else np.nan
        )
    cautions = []
    if high := int(sums["high leverage"]):
        cautions.append(
            f"The leverage is ½ or more in {counted(high, 'row')}, as in a level of one or two. "
            "Robust errors that depend on such rows rest on few residuals. A row that fits itself "
            "is given the variance of the others."
        )
    return Uncertainty(kind, np.array(roots), np.ones(len(f)), np.array(f), exact), cautions


def _squared_scores(
    power: int, correction: float, least_freedom: float, pooled: float, rows: Fitted
) -> dict[str, AnyArray]:
    xp, freedom = namespace(rows.y), 1 - rows.leverage
    own = correction * (rows.share * (rows.y - rows.prediction)) ** 2
    own /= xp.maximum(freedom, least_freedom) ** power
    # The residual of a row that fits itself says nothing of its variance.
    return {"meat": xp.where(freedom > least_freedom, own, rows.share * pooled)}


def _from_white(factor: Factor, basis: Basis, intercept: bool) -> np.ndarray:
    """Give the matrix that turns coefficients of [1, whitened x] into θ."""
    matrix = np.zeros((basis.terms.count + 1, len(factor.columns) + 1))
    matrix[0, 0], matrix[0, 1:] = intercept, -factor.x_mean @ factor.inverse
    matrix[1 + factor.columns, 1:] = factor.inverse
    return matrix
