"""The commands' signatures and help, and how the program ends."""

import io
import shlex
import sys
from collections import Counter
from importlib import resources
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from linreg_jax import __version__
from linreg_jax.cli import console, options, runtime
from linreg_jax.cli.options import ColumnOptions, ReadingOptions, SolverOptions, with_groups
from linreg_jax.data.messages import for_command_line


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second value for an option that takes one. It would replace the first."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(given).items():
            if count > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                is_list = "A,B" in (parameter.metavar or "")
                advice = "Put commas between its values." if is_list else "It takes one value."
                raise ValueError(f"{parameter.opts[0]} is given {count} times. {advice}")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Linear regression by gradient descent, with no tuning.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        console.show(f"linreg-jax {__version__}")
        raise typer.Exit


def _finish(*_: object, **__: object) -> None:
    runtime.wait_for_all()


@app.callback(result_callback=_finish)
def _common(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    context.with_resource(for_command_line())


@app.command()
def demo() -> None:
    """Fit a bundled table of synthetic houses."""
    with resources.as_file(resources.files(__package__) / "synthetic_houses.csv") as table:
        features = ["size", "bedrooms", "floors", "age", "frontage*depth"]
        arguments = [
            str(table),
            "--target",
            "price",
            *(w for f in features for w in ("--feature", f)),
        ]
        console.show("These houses are synthetic. This command does the same, on any table:\n")
        console.show(f"    linreg-jax fit {shlex.join(arguments)}\n")
        app(["fit", *arguments])


@app.command(cls=_Command)
@with_groups
def fit(
    files: options.Files,
    *,
    columns: ColumnOptions,
    degree: options.Degree = 1,
    intercept: options.Intercept = True,
    l1: options.L1 = 0.0,
    l2: options.L2 = 0.0,
    robust: Annotated[
        bool, Option("--robust", help="Allow unequal variances (HC3 errors).")
    ] = False,
    cluster: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Cluster the errors by this column, or by two."),
    ] = None,
    lags: Annotated[
        int | None,
        Option(metavar="N", help="Allow for correlation over N rows (Newey-West errors)."),
    ] = None,
    by: Annotated[str | None, Option(metavar="COL", help="Fit each group of rows.")] = None,
    level: options.Level = 0.95,
    save: Annotated[str | None, Option(metavar="MODEL", help="Save the model as JSON.")] = None,
    report: Annotated[str | None, Option(metavar="HTML", help="Write a page with plots.")] = None,
    table: Annotated[str | None, Option(metavar="CSV", help="Write the coefficients here.")] = None,
    json: options.Json = False,
    solver: SolverOptions,
    reading: ReadingOptions,
) -> None:
    """Fit a model to a table, and print its coefficients."""
    runtime.start_jax()
    console.check_outputs([save, report, table], files)
    _check_csv_name(table)
    from linreg_jax.cli import fitting

    keywords = columns.keywords(reading) | {"degree": degree, "intercept": intercept}
    keywords |= {"l1": l1, "l2": l2, "solver": solver.solver()}
    keywords |= {"robust": robust, "cluster": cluster, "lags": lags}
    if by is None:
        fitting.fit(files, columns.y, keywords, level, save, report, table, json)
    elif save or report:
        raise ValueError("--save and --report take one model, and --by fits many. Use --table.")
    else:
        fitting.fit_groups(files, columns.y, by, keywords, level, table, json)


@app.command(cls=_Command)
@with_groups
def sweep(
    files: options.Files,
    *,
    columns: ColumnOptions,
    alphas: Annotated[
        str | None, Option(metavar="A,B,...", help="By default 0.0001, 0.0003, ..., 1.")
    ] = None,
    steps: Annotated[int, Option(min=1, max=10_000_000, help="Steps for each rate.")] = 1000,
    scaling: options.Scaling = options.ScalingName.standard,
    degree: options.Degree = 1,
    optimizer: options.Optimizer = None,
    epsilon: Annotated[float | None, Option(help="Stop once J falls by less than this.")] = None,
    plot: Annotated[str | None, Option(metavar="PNG", help="Draw J against the step.")] = None,
    json: options.Json = False,
    reading: ReadingOptions,
) -> None:
    """Try many learning rates at once, and show how each fares."""
    runtime.start_jax()
    console.check_outputs([plot], files)
    from linreg_jax.cli import sweeping

    data = columns.keywords(reading) | {"scaling": scaling.value, "degree": degree}
    descent = {"alphas": options.numbers("--alphas", alphas), "steps": steps, "epsilon": epsilon}
    descent |= {"optimizer": optimizer.function()} if optimizer else {}
    sweeping.sweep(files, columns.y, data, descent, plot, json)


@app.command("cross-validate", cls=_Command)
@with_groups
def cross_validate(
    files: options.Files,
    *,
    columns: ColumnOptions,
    degree: Annotated[str | None, Option(metavar="A,B,...", help="Degrees to try.")] = None,
    l2: Annotated[
        str | None, Option(metavar="A,B,...|auto", help="Ridge penalties to try.")
    ] = None,
    l1: Annotated[
        str | None, Option(metavar="A,B,...|auto", help="Lasso penalties to try.")
    ] = None,
    folds: Annotated[int, Option(help="How many folds.")] = 5,
    shuffle: Annotated[bool, Option(help="Random folds, or runs of consecutive rows.")] = True,
    seed: Annotated[int, Option(help="Fixes the random folds.")] = 0,
    groups: Annotated[
        str | None, Option(metavar="COL", help="Keep each group in one fold.")
    ] = None,
    forward: Annotated[bool, Option("--forward", help="Train only on earlier rows.")] = False,
    per_target: Annotated[bool, Option("--per-target", help="Choose for each target.")] = False,
    plot: Annotated[str | None, Option(metavar="PNG", help="Draw the penalty's path.")] = None,
    intercept: options.Intercept = True,
    json: options.Json = False,
    reading: ReadingOptions,
) -> None:
    """Choose the degree and the penalties by their error on held-out rows."""
    runtime.start_jax()
    console.check_outputs([plot], files)
    from linreg_jax.cli import fitting

    keywords = columns.keywords(reading) | {
        "degree": options.numbers("--degree", degree, int),
        "l2": l2 if l2 == "auto" else options.numbers("--l2", l2),
        "l1": l1 if l1 == "auto" else options.numbers("--l1", l1),
    }
    keywords |= {"folds": folds, "shuffle": shuffle, "seed": seed, "intercept": intercept}
    keywords |= {"groups": groups, "forward": forward, "per_target": per_target}
    fitting.cross_validate(files, columns.y, keywords, plot, json)


@app.command(cls=_Command)
@with_groups
def predict(
    model: Annotated[str, Argument(help="A model from fit --save.")],
    files: options.Files,
    *,
    output: Annotated[str | None, Option(metavar="FILE", help="Write the CSV here.")] = None,
    interval: Annotated[
        options.IntervalName | None,
        Option(help="Add bounds for a new observation, or for the mean."),
    ] = None,
    level: options.Level = 0.95,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COL", help="Copy this column, such as an id, to the output."),
    ] = None,
    reading: ReadingOptions,
) -> None:
    """Predict each row of a table with a saved model, as CSV."""
    console.check_outputs([output], [model, *files])
    _check_csv_name(output)
    if interval:
        runtime.use_cpu_only()
    from linreg_jax.cli import predicting

    kind, kept = interval and interval.value, list(dict.fromkeys(keep or ()))
    predicting.predict(model, files, reading.reading(), kind, level, kept, output)


@app.command(cls=_Command)
@with_groups
def evaluate(
    model: Annotated[str, Argument(help="A model from fit --save.")],
    files: options.Files,
    *,
    json: options.Json = False,
    reading: ReadingOptions,
) -> None:
    """Score a saved model on a table that holds its target."""
    runtime.use_cpu_only()
    from linreg_jax.cli import evaluating

    evaluating.evaluate(model, files, reading.reading(), json)


def _check_csv_name(path: str | None) -> None:
    if path and path.lower().endswith((".xlsx", ".parquet", ".gz")):
        raise ValueError(f"This is written as plain CSV, so {path} would be misnamed.")


def main() -> None:
    """Run a command. Whatever goes wrong with the input gives one message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    runtime.unwind_on_signals()
    runtime.trim_start_up()
    status: str | int | None = 1
    try:
        # On Windows typer would expand every argument as a pattern of files, even x*v.
        app(prog_name="linreg-jax", windows_expand_args=False)
    except SystemExit as stop:
        status = stop.code
    except (ValueError, OSError, MemoryError) as error:
        console.error(str(error) or "There is not enough memory.")
    runtime.leave(status)
