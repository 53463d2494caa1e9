"""The options that commands share, in groups."""

import dataclasses
import enum
import functools
import glob
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from linreg_jax.data.options import Reading


def _expanded(names: list[str]) -> list[str]:
    """Expand patterns such as data/*.csv, which Windows' shells and srun leave as they are."""

    def matches(name: str) -> list[str]:
        path = os.path.expanduser(name)
        return [] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))

    return [file for name in names for file in matches(name) or [name]]


Files = Annotated[
    list[str],
    Argument(
        metavar="FILE...",
        help="CSV, TSV, text, Parquet, xlsx, xls or a folder of Parquet; - for standard input.",
        callback=_expanded,
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Degree = Annotated[int, Option(help="Fit all products of up to so many features.")]
L1 = Annotated[float, Option(help="The lasso penalty, on standardised coefficients.")]
L2 = Annotated[float, Option(help="The ridge penalty, on standardised coefficients.")]
Level = Annotated[float, Option(help="The level of intervals.")]
Intercept = Annotated[bool, Option(help="Whether there is an intercept.")]


class ScalingName(enum.StrEnum):
    standard = enum.auto()
    range = enum.auto()
    mean = enum.auto()
    whiten = enum.auto()
    none = enum.auto()


class OptimizerName(enum.StrEnum):
    sgd = enum.auto()
    momentum = enum.auto()
    adam = enum.auto()
    rmsprop = enum.auto()
    lbfgs = enum.auto()

    def function(self) -> Any:
        import optax

        if self is OptimizerName.momentum:
            return functools.partial(optax.sgd, momentum=0.9)
        return getattr(optax, self.value)


class IntervalName(enum.StrEnum):
    prediction = enum.auto()
    confidence = enum.auto()


Scaling = Annotated[ScalingName, Option(help="How descent scales the features.")]
Optimizer = Annotated[OptimizerName | None, Option(help="An optimiser in place of plain descent.")]


@dataclasses.dataclass
class ColumnOptions:
    target: Annotated[
        list[str],
        Option(metavar="COL", help="The column or expression to predict. Repeat it for several."),
    ]
    feature: Annotated[
        list[str] | None,
        Option(
            metavar="EXPR",
            help="A column, or an expression such as age*town or age>40. Repeat it for several. "
            "By default all other columns are used.",
        ),
    ] = None
    drop: Annotated[list[str] | None, Option(metavar="COL", help="Leave this column out.")] = None
    categorical: Annotated[
        list[str] | None, Option(metavar="COL", help="Read this column's numbers as levels.")
    ] = None
    baseline: Annotated[
        list[str] | None,
        Option(metavar="COL=LEVEL", help="Measure a category's other levels against this one."),
    ] = None
    absorb: Annotated[
        list[str] | None,
        Option(
            metavar="COL", help="Fit an effect for each of this column's levels, and list none."
        ),
    ] = None
    weights: Annotated[str | None, Option(metavar="EXPR", help="Weigh the rows by this.")] = None

    @property
    def y(self) -> str | list[str]:
        return self.target[0] if len(self.target) == 1 else self.target

    def keywords(self, reading: "ReadingOptions") -> dict[str, Any]:
        shared = {key: getattr(self, key) for key in ("drop", "categorical", "absorb", "weights")}
        if unpaired := [text for text in self.baseline or () if "=" not in text]:
            raise ValueError(
                f"--baseline is {unpaired[0]!r}. It takes COL=LEVEL, as in region=west."
            )
        shared["baseline"] = dict(text.split("=", 1) for text in self.baseline or ()) or None
        return {"features": self.feature, "reading": reading.reading(), **shared}


@dataclasses.dataclass
class ReadingOptions:
    na: Annotated[list[str] | None, Option(metavar="TEXT", help="Also read this as missing.")] = (
        None
    )
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as utf-8 or cp1252.")] = None
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None
    dates: Annotated[str | None, Option(metavar="dmy|mdy", help="The order in 01/02/2024.")] = None
    header: Annotated[bool | None, Option(help="Whether the table starts with names.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")] = None
    spellings: Annotated[
        str | None, Option(metavar="merge|keep", help="Whether ab and AB are one level.")
    ] = None
    missing: Annotated[
        str | None, Option(metavar="drop|keep", help="Whether to fit rows that lack a feature.")
    ] = None

    def reading(self) -> Reading:
        return Reading(**vars(self))


@dataclasses.dataclass
class SolverOptions:
    exact: Annotated[bool, Option("--exact", help="Solve directly, with no descent.")] = False
    alpha: Annotated[
        float | None, Option(help="The learning rate. By default a sweep chooses.")
    ] = None
    steps: Annotated[int | None, Option(help="Take just so many steps.")] = None
    scaling: Scaling = ScalingName.standard
    epsilon: Annotated[float | None, Option(help="Stop once J falls by less than this.")] = None
    optimizer: Optimizer = None
    batch_size: Annotated[int | None, Option(help="Descend on mini-batches of this size.")] = None
    seed: Annotated[int, Option(help="Fixes the order of the mini-batches.")] = 0
    huber: Annotated[
        str | None,
        Option(
            metavar="DELTA|auto",
            help="Use Huber's loss, in which residuals beyond DELTA count less. With auto, DELTA "
            "is 1.345 robust deviations of the residuals.",
        ),
    ] = None
    quantile: Annotated[
        float | None, Option(metavar="T", help="Fit this quantile, such as 0.9, not the mean.")
    ] = None

    def loss(self) -> Any:
        from linreg_jax.core.losses import Huber, Quantile

        if self.huber is None:
            return None if self.quantile is None else Quantile(self.quantile)
        if self.quantile is not None:
            raise ValueError("--huber and --quantile are two losses. Choose one.")
        try:
            return Huber(None if self.huber == "auto" else float(self.huber))
        except ValueError:
            raise ValueError(
                f"--huber is {self.huber!r}. It takes auto, or a number above 0."
            ) from None

    def solver(self) -> Any:
        from linreg_jax.solvers.options import Descent, Exact

        if self.exact:
            if self != SolverOptions(exact=True):
                raise ValueError("--exact does not descend, so it takes none of descent's options.")
            return Exact()
        return Descent(
            alpha=self.alpha,
            steps=self.steps,
            scaling=self.scaling.value,  # type: ignore[arg-type]
            optimizer=self.optimizer.function() if self.optimizer else None,
            batch_size=self.batch_size,
            loss=self.loss(),
            epsilon=self.epsilon,
            seed=self.seed,
        )


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter, and pass the command the whole."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(kind := parameter.annotation, type) and dataclasses.is_dataclass(kind):
            groups[name] = kind
            flat += inspect.signature(kind).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        for name, kind in groups.items():
            values[name] = kind(*(values.pop(field.name) for field in dataclasses.fields(kind)))
        command(**values)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    flattened.__signature__ = signature  # type: ignore[attr-defined]
    flattened.__annotations__ = {p.name: p.annotation for p in flat}
    return flattened


def numbers(option: str, text: str | None, kind: Callable[[str], Any] = float) -> list[Any] | None:
    """Read a list such as 0.01,0.03."""
    try:
        return None if text is None else [kind(item) for item in text.split(",")]
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise ValueError(
            f"{option} is {text!r}. It takes {what} with commas between them."
        ) from None
