"""The work of `fit` and `cross-validate`."""

from typing import Any

import linreg_jax as lj
from linreg_jax.cli import console
from linreg_jax.data.formats.files import rereadable
from linreg_jax.data.notes import printable
from linreg_jax.data.output import replacing
from linreg_jax.fitting.models.estimates import check_level
from linreg_jax.fitting.models.saving import loss_to_json
from linreg_jax.sources import hosts


def with_pipes_kept(files: list[str]) -> list[Any]:
    """Copy each pipe now: a report reads it again, and srun gives all processes the same one."""
    return hosts.together(lambda: list(map(rereadable, files)))


def fit(
    files: list[str],
    y: Any,
    keywords: dict[str, Any],
    level: float,
    save: str | None,
    report: str | None,
    table: str | None,
    as_json: bool,
) -> None:
    check_level(level)
    with console.working() as cautions:
        data = with_pipes_kept(files)
        model = lj.fit(data, y, **keywords)
        if report:
            from linreg_jax.report import page

            sample = model.sample(data, reading=keywords["reading"])
            if console.speaks:
                html = page(model, sample)
                with replacing(report) as file:
                    file.write(html.encode())
        if save:
            model.save(save)
        _write_table(model, level, table)
    console.note(dict.fromkeys([*map(printable, model.notes), *cautions]))
    if as_json:
        console.show_json(_described(model, level))
    else:
        console.show(model.summary(level))


def _write_table(fitted: Any, level: float, path: str | None) -> None:
    if path and console.speaks:
        from linreg_jax.cli import tables

        tables.write(fitted.table(level), path)


def _described(model: lj.Model, level: float) -> dict[str, Any]:
    def by_name(values: Any) -> dict[str, Any] | None:
        return None if values is None else dict(zip(model.names, values, strict=True))

    history = model.history
    figures = (
        "rows",
        "dof",
        "r2",
        "adjusted_r2",
        "within_r2",
        "residual_sd",
        "f",
        "f_p",
        "aic",
        "bic",
    )
    return {
        "targets": model.targets,
        "coefficients": by_name(model.theta),
        **{name: by_name(getattr(model, name)) for name in ("stderr", "t", "p")},
        "confidence_intervals": by_name(model.confidence_intervals(level)),
        **{name: getattr(model, name) for name in (*figures, "why_no_uncertainty")},
        "errors": model.uncertainty and model.uncertainty.kind,
        "loss": loss_to_json(model.loss),
        "descent": history
        and {
            "status": history.status.name.lower(),
            **{
                name: getattr(history, name)
                for name in ("method", "alpha", "steps", "whitened_at", "distance")
            },
            "cost": history.costs[-1],
        },
        "device": model.device,
        "notes": model.notes,
    }


def fit_groups(
    files: list[str],
    y: Any,
    by: str,
    keywords: dict[str, Any],
    level: float,
    table: str | None,
    as_json: bool,
) -> None:
    check_level(level)
    with console.working() as cautions:
        models = lj.fit_groups(with_pipes_kept(files), y, by=by, **keywords)
        _write_table(models, level, table)
    console.note(dict.fromkeys([*map(printable, models.notes), *cautions]))
    if as_json:
        (name, labels), *others = models.table(level).items()
        console.show_json(
            {name: labels.astype(str) if labels.dtype.kind in "mM" else labels, **dict(others)}
        )
    else:
        console.show(models.summary())


def cross_validate(
    files: list[str], y: Any, keywords: dict[str, Any], picture: str | None, as_json: bool
) -> None:
    with console.working() as cautions:
        result = lj.cross_validate(with_pipes_kept(files), y, **keywords)
    console.note(cautions)
    if as_json:
        scores = zip(result.candidates, result.mean, result.stderr, strict=True)
        candidates = [c | {"error": error, "stderr": stderr} for c, error, stderr in scores]
        console.show_json({"best": result.best, "candidates": candidates})
    else:
        console.show(result.summary())
    if picture and console.speaks:
        from linreg_jax import plot
        from linreg_jax.report.figures import save

        save(lambda axes: plot.path(result, axes), picture, (7.5, 6), panels=2)
