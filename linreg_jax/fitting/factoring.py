"""Turn condensed data into a factor that can be trusted, with more passes only if needed."""

from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import EPS, AnyArray, Rows, product
from linreg_jax.core.moments import Moments
from linreg_jax.core.passes import Sums
from linreg_jax.core.redundancy import explains, robust_dof
from linreg_jax.data.messages import quoted
from linreg_jax.fitting.bases import pass_for
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.first_pass import Condensed
from linreg_jax.fitting.penalties import ColumnPenalties
from linreg_jax.solvers import redundancy
from linreg_jax.solvers.factor import MAX_ERROR, Factor, solve_triangle
from linreg_jax.solvers.redundancy import Pruned, Recipes, Rounding
from linreg_jax.solvers.relations import Relations
from linreg_jax.solvers.reorthogonalisation import reorthogonalised
from linreg_jax.solvers.sandwich import leverages
from linreg_jax.sources.source import GivenMoments, Source

_MAX_ERROR_IN_ONE_PASS = 1e-7
_MAX_EXTRA_PASSES = 3
_MAX_RESIDUAL_ERROR = 1e-8
_MAX_RESIDUAL_ERROR_IN_ONE_PASS = 1e-4


class Factored(NamedTuple):
    factor: Factor
    rounding: Rounding
    recipes: Recipes
    error: float = 0.0
    """The relative error that one pass may have left, where no second was possible."""
    residual_known: bool = True

    @property
    def left_out(self) -> np.ndarray:
        out = np.ones(len(self.rounding.sd), bool)
        out[self.factor.columns] = False
        return np.flatnonzero(out)

    @property
    def relations(self) -> Relations | None:
        """What the constant and redundant columns obeyed, which new rows may not."""
        if not len(left_out := self.left_out):
            return None
        sd, constant = self.rounding.sd, left_out[self.rounding.barely_varies[left_out]].tolist()
        alone = {j: (np.eye(1, len(sd), j)[0], sd[j]) for j in constant}
        return redundancy.relations(self.rounding, alone | self.recipes)


def first_factor(
    condensed: Condensed, intercept: bool, penalised: bool, eps: float, count: int | None = None
) -> tuple[Factor, Rounding]:
    """Factor the first `count` of the design's columns, less the constant ones."""
    design, data = condensed
    count = design.basis.terms.count if count is None else count
    if isinstance(data, Rows):
        factor = Factor.from_rows(data, intercept)
        mean, sd = factor.x_mean, factor.sd
    else:
        mean, sd = condensed.x_mean, np.sqrt(np.maximum(data.covariance.diagonal(), 0))
        mean, sd = (mean, sd) if intercept else (0 * mean, np.hypot(mean, sd))
    rounding = Rounding.of(design.basis, mean[:count], sd[:count], design.input_eps, eps)
    ranks = design.schema.ranks if design.ranks is None else design.ranks
    columns, is_wide = rounding.varying(not penalised, ranks), condensed.size <= count
    if isinstance(data, Moments):
        factor = Factor.from_moments(data, intercept, columns, is_wide)
    elif is_wide:
        factor = factor.keeping(np.isin(factor.columns, columns))
    else:
        factor = factor.triangular(columns)
    if penalised or is_wide:
        factor = redundancy.without_jitter(factor, rounding, condensed.size)
    return factor, rounding


def trusted_factor(
    condensed: Condensed,
    source: Source,
    intercept: bool,
    penalties: ColumnPenalties | None,
    residual: bool,
) -> Factored:
    """Factor the moments. Where they square away too many digits, pass over the rows again.

    Only if the `residual` variance is wanted does a nearly exact fit need such a pass.
    """
    eps, n = source.working_eps, condensed.design.basis.terms.count
    is_free = np.ones(n, bool) if penalties is None else penalties.is_free
    factor, rounding = first_factor(condensed, intercept, not is_free.all(), eps)
    if factor.is_wide:
        return Factored(factor, rounding, {})

    recipes: Recipes = {}
    if condensed.moments is not None and is_free.any() and eps * factor.inflation > MAX_ERROR:
        counts = is_free & _are_counts(rounding, source.is_sparse)
        factor, recipes = _without_nested(factor, rounding, counts, condensed.moments, intercept)
    ridges = penalties.standardised(factor.columns, factor.sd).l2 if penalties else 0.0
    l2 = float(np.min(ridges, initial=np.inf))
    error, residual_error = moment_errors(factor, l2, eps)
    if error > MAX_ERROR and condensed.moments is not None and not is_free.all():
        # A penalty keeps nested counts, and another pass would only find them nested again.
        counts = _are_counts(rounding, source.is_sparse)
        others = _without_nested(factor, rounding, counts, condensed.moments, intercept)[0]
        error, residual_error = moment_errors(others, l2, eps)
    residual_error *= residual
    is_precise = error <= MAX_ERROR and residual_error <= _MAX_RESIDUAL_ERROR
    factored = Factored(factor, rounding, recipes)
    if not is_precise and not source.rereadable:
        require_one_pass_enough(factor, error, source, condensed.design)
        known = residual_error <= _MAX_RESIDUAL_ERROR_IN_ONE_PASS
        factored, is_precise = factored._replace(error=error, residual_known=known), True

    for _ in range(_MAX_EXTRA_PASSES):
        if not is_precise:
            design = pass_for(condensed.design.basis)
            factor, inflation = reorthogonalised(factor, source.fold, design, intercept, eps)
        if is_free.all():
            factor, more, _ = _pruned(factor, rounding, condensed, source, intercept)
            recipes.update(more)
        elif (free := is_free[factor.columns]).any():  # a penalty shares out the other columns
            more = _pruned(factor.keeping(free), rounding, condensed, source, intercept).recipes
            factor = factor.keeping(~np.isin(factor.columns, list(more)))
            recipes.update(more)
        attainable = max(MAX_ERROR, 4 * eps * len(factor.columns))
        if is_precise or min(eps * inflation, moment_errors(factor, l2, eps)[0]) <= attainable:
            break
    return factored._replace(factor=factor)


def moment_errors(factor: Factor, l2: float, eps: float) -> tuple[float, float]:
    """Estimate the relative errors that moments leave in the coefficients and in the residual.

    A ridge bounds the first, with no inverse to form. The residual is a difference of variances,
    which rounding swamps in a nearly exact fit.
    """
    error = eps * len(factor.columns) / l2 if l2 else np.inf
    error = error if error <= MAX_ERROR else min(error, eps * factor.inflation)
    varies = factor.y_sd > 0
    share = float(np.min(factor.residual_variance[varies] / factor.y_sd[varies] ** 2, initial=1))
    return error, min(max(error / 100, eps) / max(share, 1e-300), 1e100)


def require_one_pass_enough(factor: Factor, error: float, source: Source, design: Design) -> None:
    if error <= max(_MAX_ERROR_IN_ONE_PASS, 400 * source.working_eps * len(factor.columns)):
        return
    weakest = factor.columns[np.argmin(abs(factor.root.diagonal()) / factor.sd)]
    raise ValueError(
        f"{quoted(design.names[1 + weakest])} is so nearly a combination of other columns that "
        "the fit needs a second pass, which moments and data that can be read only once do not "
        f"allow. Leave that column out, or raise l2. {for_more_digits(source)}"
    )


def for_more_digits(source: Source) -> str:
    if not isinstance(source, GivenMoments):
        return "For a second pass, give a function that returns the batches afresh."
    wider = ", or take their moments in float64" * (source.working_eps > EPS)
    return f"For more digits, fit the rows themselves{wider}."


def _are_counts(rounding: Rounding, is_sparse: bool) -> np.ndarray:
    """Mark the indicators of several categories, and the columns of sparse x that are as exact."""
    mean, variance = rounding.mean, rounding.sd**2
    counts = is_sparse & ((mean**2 <= variance) | np.isclose(variance, mean - mean**2, 1e-9, 0))
    for start, stop in rounding.terms.categories if len(rounding.terms.categories) > 1 else ():
        counts[start:stop] = True
    return counts


def _without_nested(
    factor: Factor, rounding: Rounding, counts: np.ndarray, moments: Moments, intercept: bool
) -> tuple[Factor, Recipes]:
    """Drop the counts that other counts explain. They are exact, so moments can tell."""
    if not counts.any():
        return factor, {}
    levels = factor.keeping(counts[factor.columns])
    recipes = redundancy.without_redundant(levels, rounding.as_moments_resolve(), dof=0).recipes
    kept = factor.columns[~np.isin(factor.columns, rounding.multiples(list(recipes)))]
    return Factor.from_moments(moments, intercept, kept) if recipes else factor, recipes


def _pruned(
    factor: Factor, rounding: Rounding, condensed: Condensed, source: Source, intercept: bool
) -> Pruned:
    """Drop the redundant columns, and put those that stay in doubt to a robust test.

    Large values are rounded most and are often the noisiest, which fools the classical test.
    """
    dof = condensed.size - len(factor.columns) - intercept - source.absorbed_dof
    pruned = redundancy.without_redundant(factor, rounding, dof)
    if not pruned.doubtful or not source.rereadable:
        return pruned
    kept = pruned.factor
    places = np.flatnonzero(np.isin(kept.columns, pruned.doubtful))
    variances = Partial(_robust_variances, kept.inverse[places].T, intercept, condensed.weight)
    job = pass_for(condensed.design.basis).then(kept.whitener()).into(variances)
    sums, effects = source.fold(job), solve_triangle(kept.root, kept.target)[places]
    dofs = robust_dof(sums["fourth powers"] / (kept.inverse[places] ** 2).sum(axis=1) ** 2, dof)
    passed = list(map(explains, effects, np.sqrt(sums["variances"]), dofs))
    refuted = frozenset(kept.columns[places][~np.array(passed)].tolist())
    return redundancy.without_redundant(factor, rounding, dof, refuted) if refuted else pruned


def _robust_variances(rows: AnyArray, intercept: bool, weight: float, white: Rows) -> Sums:
    """Sum the HC3 variances of the coefficients whose rows of the inverse root are given."""
    shares, leverage = leverages(white, intercept, weight)
    scores = (shares / (1 + 1e-10 - leverage))[:, None] * white.y
    squares = product(white.x, rows) ** 2
    return {
        "variances": product(squares.T, scores**2),
        "fourth powers": product(shares**2, squares**2),
    }
