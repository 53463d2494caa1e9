"""Draw some of the data's rows, with their predictions, for a plot."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from linreg_jax.data.expressions import Expression
from linreg_jax.data.options import Reading
from linreg_jax.data.schema import Schema, columns_of
from linreg_jax.fitting.prediction import Predictor
from linreg_jax.sources.opening import Data, open_like, table_parts
from linreg_jax.sources.sampling import sample


@dataclasses.dataclass(frozen=True)
class Sample:
    """Some of the data's rows. It unpacks as their numeric features, targets and predictions."""

    x: np.ndarray
    y: np.ndarray
    predicted: np.ndarray
    columns: dict[str, np.ndarray]
    """The numbers, dates and levels' numbers in the features, as far as the data held them."""

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.x, self.y, self.predicted))


def draw(predictor: Predictor, x: Data, y: Any, rows: int, reading: Reading | None) -> Sample:
    fitted = predictor.design.schema
    schema = fitted if table_parts(x) is None else _with_plain_columns(fitted)
    source = open_like(schema, x, y, {"reading": reading}, weights_may_lack=True)
    kept = sample(source, rows)
    features = kept.x[:, : len(fitted.names)]
    places = zip(schema.features, schema.starts, strict=False)
    values = {f.columns[0]: kept.x[:, j] for f, j in places if _is_variable(f, schema)}
    targets = zip(schema.targets, kept.y.T, strict=True)
    columns = values | {target.columns[0]: y for target, y in targets if target.is_column}
    return Sample(features, kept.y, predictor.all(features, None)[0], columns)


def _with_plain_columns(schema: Schema) -> Schema:
    """Add as features the columns that are only within expressions, as x is in log(x)."""
    plain = {e.columns[0] for e in (*schema.features, *schema.targets) if e.is_column}
    added = (_as_number(name) for name in columns_of(schema.features) if name not in plain)
    return dataclasses.replace(schema, features=(*schema.features, *added))


def _as_number(name: str) -> Expression:
    """Unlike the bare column, this gives a level's number, and takes no column from a product."""
    return Expression.restore(name, f"{Expression.of_column(name).formula}+0")


def _is_variable(feature: Expression, schema: Schema) -> bool:
    if feature.is_column:
        return schema.by_name[feature.columns[0]].kind in ("number", "date")
    return feature == _as_number(feature.columns[0])
