"""Put into words what a fit found out about the data and about its own result."""

import math

import numpy as np

from linreg_jax.core.arrays import EPS
from linreg_jax.core.status import Status
from linreg_jax.data.messages import counted, listed, option, quoted
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.factoring import for_more_digits
from linreg_jax.fitting.job import Job, Settings
from linreg_jax.solvers.manual import rounded_down
from linreg_jax.solvers.options import Descent
from linreg_jax.solvers.solution import History, Solution

EXACT = 1e-6
"""The share of a target's deviation below which residuals may be mere rounding."""


def why_biased(settings: Settings) -> str:
    what = "a penalty biases" if settings.penalties.bounds is None else "bounds bias"
    return f"{what} the coefficients, so the usual formulas do not hold"


def explained(names: list[str]) -> str:
    return (
        "Redundant, as the categories and other columns explain them, so not identified and "
        f"given the coefficient 0: {listed(names)}."
    )


def about_columns(job: Job) -> list[str]:
    factored, design, rows = job.factored, job.design, job.condensed.size
    intercept, penalised = job.settings.intercept, job.settings.penalised
    cautions, count = [], design.basis.terms.count
    if rows < count + intercept and not penalised:
        cautions.append(
            f"{counted(rows, 'row')} cannot determine {count + intercept:,} parameters. Of the "
            "many equally good fits, this is the shortest. Add rows, use fewer features, or set l2."
        )
    if len(left_out := factored.left_out) and job.source.absorbed_dof:
        cautions.append(explained(design.names_of(left_out)))
    elif len(left_out):
        constant = factored.rounding.barely_varies[left_out]
        constant &= penalised | (left_out < design.basis.terms.features)
        for columns, what in (
            (left_out[constant], "Constant, so"),
            (
                left_out[~constant],
                "Redundant, as other columns explain them, so not identified and",
            ),
        ):
            if len(columns):
                names = listed([design.names[1 + column] for column in columns])
                cautions.append(f"{what} given the coefficient 0: {names}.")
    if len(left_out) and job.penalties.given.bounds is not None:
        cautions[-1] += " Where bounds exclude 0, it is the nearest value that they allow."
    if factored.error > 1e-9:
        digits = round(-math.log10(factored.error))
        cautions.append(
            f"One pass leaves about {digits} correct digits. {for_more_digits(job.source)}"
        )
    return cautions


def about_leaks(job: Job, theta: np.ndarray, mean_square: np.ndarray) -> list[str]:
    """Point out a target that is only a sum of other columns, such as a total or another unit."""
    factor, design, cautions = job.factored.factor, job.design, list[str]()
    if not job.source.chooses_features or design.basis.terms.degree > 1 or job.dof <= 0:
        return []
    varies = factor.y_sd > EPS * abs(factor.y_mean)
    for target in np.flatnonzero(varies & (mean_square < (EXACT * factor.y_sd) ** 2)):
        effects = abs(theta[1 + factor.columns, target]) * factor.sd / factor.y_sd[target]
        names = listed([design.names[1 + column] for column in factor.columns[effects > 1e-5]])
        cautions.append(
            f"{quoted(design.targets[target])} is given exactly by {names}. If it was computed "
            f"from them, or they from it, leave them out with {option('drop')}."
        )
    return cautions


def about_exact_fits(exact: np.ndarray, design: Design) -> list[str]:
    names = listed([name for name, is_exact in zip(design.targets, exact, strict=True) if is_exact])
    return [f"The fit of {names} is exact, which leaves no noise for t, p or F."] if names else []


def about_leverage(sums: list[dict[str, np.ndarray]]) -> list[str]:
    rows = int(sums[0]["high leverage"]) if sums else 0
    return [
        f"The leverage is ½ or more in {counted(rows, 'row')}, as in a level of one or two. "
        "Standard errors that depend on such rows rest on few residuals. A row that fits itself "
        "is given the variance of the others."
    ] * bool(rows)


def about_descent(solution: Solution, solver: Descent) -> list[str]:
    _, history, limit = solution
    if history.converged:
        return []
    stopped = (
        f"Descent stopped {history.status.name.lower()} after {counted(history.steps, 'step')}"
    )
    gap = f"{history.distance:.2g} standard deviations of the target"
    distance = f"its predictions are {gap} from the optimum's"
    if solver.loss is not None:
        distance = f"by its gradient, {distance}"
    if not solver.is_manual:
        advice = (
            "Use more steps." if solver.steps is not None else "Treat the model as approximate."
        )
        return [f"{stopped} of {history.method}: {distance}. {advice}"]
    if solver.scaling == "none":
        advice = "Unscaled features stretch the bowl, so that no α is quick. Scale them."
    elif solver.batch_size is not None and history.status == Status.OSCILLATING:
        advice = "Mini-batches at a fixed α stay noisy: use a smaller α, or a schedule that decays."
    elif history.status == Status.OSCILLATING and solver.alpha is not None:
        advice = "Use a smaller α, or more steps."
    elif limit is not None and solver.alpha is not None and history.alpha < limit / 2:
        advice = f"Use more steps, or a larger α: it is stable up to {rounded_down(limit)}."
    else:
        advice = "Use more steps, or leave α and the steps to fit."
    return [f"{stopped} at α = {history.alpha:g}: {distance}. {advice}"]


def why_no_uncertainty(job: Job, history: History | None) -> str | None:
    if job.settings.penalised:
        return why_biased(job.settings)
    if history is not None and not history.converged:
        return "descent stopped short of the optimum"
    if job.dof <= 0 or job.factored.factor.is_wide:
        return "no residual degrees of freedom are left"
    if not job.factored.residual_known:
        return "the fit is so nearly exact that one pass cannot measure its residuals"
    return None
