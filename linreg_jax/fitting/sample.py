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
    """The numbers and dates from which the features were made, as far as the data held them."""

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.x, self.y, self.predicted))


def draw(predictor: Predictor, x: Data, y: Any, rows: int, reading: Reading | None) -> Sample:
    fitted = predictor.design.schema
    schema = fitted if table_parts(x) is None else _with_plain_columns(fitted)
    source = open_like(schema, x, y, {"reading": reading}, weights_may_lack=True)
    kept = sample(source, rows)
    features = kept.x[:, : len(fitted.names)]
    values = dict(zip(schema.names, kept.x.T, strict=True))
    values |= dict(zip((target.name for target in schema.targets), kept.y.T, strict=True))
    plain = (e for e in (*schema.features, *schema.targets) if e.is_column and e.name in values)
    columns = {expression.columns[0]: values[expression.name] for expression in plain}
    return Sample(features, kept.y, predictor.all(features, None)[0], columns)


def _with_plain_columns(schema: Schema) -> Schema:
    """Add as features the columns that are only within expressions, as x is in log(x)."""
    plain = {e.columns[0] for e in (*schema.features, *schema.targets) if e.is_column}
    within = (name for name in columns_of(schema.features) if name not in plain)
    added = (Expression.of_column(n) for n in within if schema.by_name[n].kind != "category")
    return dataclasses.replace(schema, features=(*schema.features, *added))
