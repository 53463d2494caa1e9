"""Tell what kind of data the user passed, and open it."""

import dataclasses
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from linreg_jax.core.moments import Moments
from linreg_jax.data.given import Data, table_parts
from linreg_jax.data.options import Reading, Request, as_names, as_pairs
from linreg_jax.data.schema import GIVEN_WEIGHTS, Schema
from linreg_jax.sources import hosts
from linreg_jax.sources.arrays import Arrays, Stream
from linreg_jax.sources.keys import Key, WithoutKeys
from linreg_jax.sources.source import GivenMoments, Source

_ELSEWHERE = (
    ({"alpha", "steps", "loss", "optimizer", "batch_size"}, "It goes in solver=Descent(...)."),
    ({field.name for field in dataclasses.fields(Reading)}, "It goes in reading=Reading(...)."),
)


class DataOptions(TypedDict, total=False):
    """The keywords that say how data becomes rows. All but `weights` need a table."""

    weights: Any
    features: Sequence[str] | None
    categorical: Sequence[str] | None
    baseline: Mapping[str, Any] | None
    absorb: Sequence[str] | None
    drop: Sequence[str] | None
    reading: Reading | None


def open_source(
    x: Data,
    y: Any,
    options: DataOptions,
    intercept: bool = True,
    schema: Schema | None = None,
    keys: Sequence[Key] = (),
) -> Source:
    """Open the data. A table's features are read by `schema`, if there is one.

    Each of the `keys` gives the rows a code, which `source.with_keys()` puts after the targets.
    """
    if unknown := options.keys() - DataOptions.__annotations__.keys():
        hints = [hint for names, hint in _ELSEWHERE if unknown & names]
        raise TypeError(" ".join([f"Unexpected keyword: {', '.join(sorted(unknown))}.", *hints]))
    if isinstance(x, Moments):
        if keys:
            raise ValueError("Moments do not hold the rows, so these cannot be grouped.")
        if y is not None or any(value is not None for value in options.values()):
            raise ValueError("Moments have their rows and columns already. Pass this to moments().")
        if not intercept and x.design.schema.categories and _all_have_baselines(x.design.schema):
            raise ValueError("These moments have a baseline level, which needs an intercept.")
        return GivenMoments(x)

    if isinstance(x, Source):
        return x
    if isinstance(x, io.IOBase):
        raise ValueError("Pass a file's path, not the open file.")

    if hasattr(options.get("absorb"), "iloc"):
        raise ValueError("absorb takes the names of columns. Add these values to the table first.")

    weights, parts = options.get("weights"), table_parts(x)
    request = Request(
        features=None if options.get("features") is None else as_names(options["features"]),
        categorical=as_names(options.get("categorical")),
        baseline=as_pairs(options.get("baseline")),
        absorb=as_names(options.get("absorb")),
        drop=as_names(options.get("drop")),
        intercept=intercept,
    )
    if isinstance(y, str) and isinstance(x, list) and not x:
        if not hosts.is_distributed():
            raise ValueError("The list of files is empty.")
        parts = []
    if parts is not None:
        from linreg_jax.sources.tables import Tables  # pyarrow loads only for tables

        if y is None:
            raise ValueError('Name the target\'s column, as in fit(table, "price").')
        reading = options.get("reading") or Reading()
        tables = Tables(parts, y, weights, request, reading, schema, keys)
        return WithoutKeys(tables, len(keys)) if keys else tables

    has_names = any(isinstance(value, str) for value in (y, weights, *keys))
    if request != Request(intercept=intercept) or has_names:
        raise ValueError("Columns have names only in a table, such as a DataFrame or a file.")
    if y is not None:
        return Arrays(x, y, weights, keys)
    if hasattr(x, "shape") or not (isinstance(x, Iterable) or callable(x)):
        raise ValueError("y is missing.")
    if weights is not None:
        raise ValueError("A stream carries its own weights, in batches of (x, y, weights).")
    if keys:
        raise ValueError("A stream's rows cannot be grouped. Pass arrays, a frame or files.")
    return Stream(x)


def _all_have_baselines(schema: Schema) -> bool:
    return all(column.has_baseline for column in schema.columns)


def open_like(
    schema: Schema, x: Data, y: Any, options: DataOptions, weights_may_lack: bool = False
) -> Source:
    """Open more data for a fitted schema, by default with the same target and weights."""
    if any(options.get(key) for key in ("features", "categorical", "baseline", "absorb", "drop")):
        raise ValueError("The features are fixed already, so they cannot be chosen here.")
    if table_parts(x) is not None:
        reading, weights = options.get("reading") or Reading(), options.get("weights")
        y = [target.formula for target in schema.targets] if y is None else y
        lacking = weights_may_lack and schema.weights and schema.weights.name == GIVEN_WEIGHTS
        if weights is None and schema.weights and not lacking:
            weights = schema.weights.formula
        options = {
            "features": [feature.formula for feature in schema.features],
            "weights": weights,
            "reading": reading.also_missing(schema.na),
        }
    source = open_source(x, y, options, schema=schema)
    shapes = [(s.width, len(s.targets)) for s in (source.schema, schema)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"(features, targets) is {shapes[0]} here, but was {shapes[1]} before.")
    return source
