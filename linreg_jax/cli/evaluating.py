"""The work of `evaluate`."""

import linreg_jax as lj
from linreg_jax.cli import console
from linreg_jax.data.messages import counted
from linreg_jax.fitting.models.summary import Section, TextTable, number


def evaluate(saved: str, files: list[str], reading: lj.Reading, as_json: bool) -> None:
    model = lj.load(saved)
    with console.working() as cautions:
        scores = model.evaluate(files, reading=reading)
    console.note(cautions)
    if as_json:
        return console.show_json({"targets": model.targets, **scores})
    figures = zip(*(scores[name].reshape(-1) for name in ("rmse", "mae", "r2")), strict=True)
    rows = [
        [t, *(number(v, 6) for v in own)] for t, own in zip(model.targets, figures, strict=True)
    ]
    title = f"Scored on {counted(scores['rows'], 'row')}"
    console.show(TextTable.of([Section(title, [["target", "RMSE", "MAE", "R²"], *rows], [])]))
