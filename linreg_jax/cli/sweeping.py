"""The work of `sweep`."""

import math
from typing import Any, NamedTuple

import jax

import linreg_jax as lj
from linreg_jax.cli import console
from linreg_jax.cli.fitting import with_pipes_kept
from linreg_jax.core.arguments import checked_number
from linreg_jax.fitting.models.summary import Section, TextTable, number
from linreg_jax.solvers.manual import unit_of_steps
from linreg_jax.sources.devices import host_precision


class _Run(NamedTuple):
    alpha: float
    cost: float
    steps_to_converge: int | None
    status: str


def sweep(
    files: list[str],
    y: Any,
    data: dict[str, Any],
    descent: dict[str, Any],
    plot: str | None,
    as_json: bool,
) -> None:
    for alpha in descent["alphas"] or ():
        checked_number("Each α", alpha, may_be_zero=False)
    with console.working() as cautions:
        x_few, y_few = lj.equivalent_rows(with_pipes_kept(files), y, **data)
        unit = unit_of_steps("optimizer" not in descent, y_few.std(axis=0))
        epsilon = descent["epsilon"] and descent["epsilon"] / unit**2
        with host_precision():
            result = jax.device_get(lj.sweep(x_few, y_few / unit, **descent | {"epsilon": epsilon}))
        result = result._replace(costs=result.costs * unit**2)
        if plot and console.speaks:
            _draw(result, plot)
    console.note(cautions)

    columns = result.alphas, result.costs[:, -1], result.steps_to_converge, result.status
    runs = [
        _Run(alpha, cost, steps if steps >= 0 else None, lj.Status(status).name.lower())
        for alpha, cost, steps, status in zip(*(c.tolist() for c in columns), strict=True)
    ]
    if as_json:
        console.show_json(
            {"runs": [run._asdict() for run in runs], "best_alpha": result.best_alpha}
        )
    else:
        console.show(_table(runs, float(result.best_alpha), descent["steps"], data["scaling"]))


def _table(runs: list[_Run], best: float, steps: int, scaling: str) -> TextTable:
    rows = [["α", "final J", "steps to converge", "status"]]
    for alpha, cost, arrival, status in runs:
        shown = number(cost, 8) if math.isfinite(cost) else "∞"
        rows.append([f"{alpha:g}", shown, "–" if arrival is None else f"{arrival:,}", status])
    if math.isnan(best):
        verdict = "Every α diverged. Try smaller ones, or leave out --alphas."
    elif any(run.status == "converged" for run in runs):
        verdict = f"Best α: {best:g}."
    else:
        verdict = f"Best α: {best:g}, though none converged. Try more --steps, or --scaling whiten."
    title = f"{steps:,} steps from θ = 0, with the scaling {scaling}"
    return TextTable.of([Section(title, rows, [verdict])])


def _draw(result: lj.Sweep, path: str) -> None:
    from linreg_jax import plot
    from linreg_jax.report.figures import save

    save(lambda ax: plot.sweep(result, ax), path, (8, 4.4))
