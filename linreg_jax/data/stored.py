"""A schema as the JSON of a model file, and the checks on what is read from one."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from linreg_jax.data.expressions import Expression
from linreg_jax.data.formulas import DATE_PARTS
from linreg_jax.data.schema import MISSING, USUAL_FIRST_YEAR, Column, Schema, columns_of


def numbers_to_json(values: Any) -> Any:
    """Give nested lists, with what JSON has no number for as "nan", "inf" or "-inf"."""
    array = np.asarray(values, np.float64)
    return array.tolist() if np.isfinite(array).all() else _spelled(array.tolist())


def _spelled(value: Any) -> Any:
    if isinstance(value, list):
        return [_spelled(item) for item in value]
    return value if math.isfinite(value) else str(value)


def array_from_json(values: Any, *shape: int | None) -> np.ndarray:
    array = np.array(values, np.float64)
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"an array has the shape {array.shape} in place of {shape}")
    return array


def texts_from_json(values: Any) -> tuple[str, ...]:
    if not isinstance(values, list) or set(map(type, values)) - {str}:
        raise ValueError("a list of texts holds something else")
    return tuple(values)


def schema_to_json(schema: Schema) -> dict[str, Any]:
    def expression(e: Expression) -> dict[str, str]:
        return {"name": e.name, "formula": e.formula}

    return {
        "targets": list(map(expression, schema.targets)),
        "features": list(map(expression, schema.features)),
        "weights": schema.weights and expression(schema.weights),
        "na": list(schema.na),
        "decimal_commas": schema.decimal_commas,
        "absorbed": list(schema.absorbed),
        "columns": list(map(_column_to_json, schema.columns)),
    }


def _column_to_json(column: Column) -> dict[str, Any]:
    fields = {field.name: getattr(column, field.name) for field in dataclasses.fields(column)}
    if column.kind != "matrix":
        del fields["size"]
    for rare in "sparse", "derived", "unit", "fill":
        if fields[rare] is None or fields[rare] is False:
            del fields[rare]
    if column.levels and column.labels == column.levels:
        del fields["labels"]
    elif column.levels and column.levels == _lower(column.labels):
        del fields["levels"]
    return fields | {"bounds": column.bounds and numbers_to_json(column.bounds)}


def _lower(labels: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(str.lower, labels))


def schema_from_json(body: dict[str, Any]) -> Schema:
    def expression(fields: dict[str, str]) -> Expression:
        return Expression.restore(*texts_from_json([fields["name"], fields["formula"]]))

    features, targets = (tuple(map(expression, body[key])) for key in ("features", "targets"))
    weights = None if body["weights"] is None else expression(body["weights"])
    schema = Schema(
        tuple(map(_column, body["columns"])),
        features,
        targets,
        weights,
        texts_from_json(body["na"]),
        bool(body["decimal_commas"]),
        texts_from_json(body.get("absorbed", [])),
    )
    if not set(columns_of([*features, *targets, weights])) <= schema.by_name.keys():
        raise ValueError("a formula uses a column that is not listed")
    if not set(schema.absorbed) <= {c.name for c in schema.columns if c.kind == "category"}:
        raise ValueError("an absorbed column is not listed as a category")
    return schema


def _column(fields: dict[str, Any]) -> Column:
    name, kind, order = texts_from_json(
        [fields["name"], fields["kind"], fields["date_order"] or ""]
    )
    lists = {key: texts_from_json(fields[key]) for key in ("levels", "labels") if key in fields}
    levels = lists["levels"] if "levels" in lists else _lower(lists["labels"])
    labels = lists.get("labels", levels)
    size = fields["size"] if kind == "matrix" else 1
    is_known = bool(re.fullmatch("(number|date|category|matrix) (dmy|mdy|)", f"{kind} {order}"))
    exact, first_year = fields.get("exact", False), fields.get("first_year", USUAL_FIRST_YEAR)
    are_whole = type(first_year) is type(size) is int and size > 0
    derived = texts_from_json(fields["derived"]) if "derived" in fields else None
    is_known = is_known and (
        derived is None or (len(derived) == 2 and derived[0] in (*DATE_PARTS, MISSING))
    )
    (unit,), fill = texts_from_json([fields.get("unit", "")]), fields.get("fill")
    if fill is not None:
        is_known &= fill in range(-1, len(levels)) if kind == "category" else math.isfinite(fill)
    if not (is_known and are_whole and len(levels) == len(labels)):
        raise ValueError(f"the column {name!r} is not as described")
    bounds = fields["bounds"]
    low_high = None if bounds is None else tuple(array_from_json(bounds, 2).tolist())
    return Column(
        name,
        kind,  # type: ignore[arg-type]
        levels,
        bool(fields["has_baseline"]),
        order or None,
        labels,
        low_high,  # type: ignore[arg-type]
        bool(exact),
        first_year,
        size,
        bool(fields.get("sparse", False)),
        derived,  # type: ignore[arg-type]
        unit or None,
        fill,
    )
