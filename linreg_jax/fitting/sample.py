"""Draw some of the data's rows, with their predictions, for a plot."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.data.expressions import Expression
from linreg_jax.data.options import Reading
from linreg_jax.data.schema import Schema, columns_of
from linreg_jax.fitting.prediction import Predictor
from linreg_jax.sources import hosts
from linreg_jax.sources.opening import Data, open_like, table_parts
from linreg_jax.sources.source import joined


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
    """Keep the rows that draw the lowest random keys, in one pass and bounded memory."""
    fitted = predictor.design.schema
    schema = fitted if table_parts(x) is None else _with_plain_columns(fitted)
    source = open_like(schema, x, y, {"reading": reading}, weights_may_lack=True)
    none = Rows(np.empty((0, len(schema.names))), np.empty((0, len(schema.targets))), np.empty(0))

    def lowest(parts: Iterable[Rows]) -> Rows:
        kept = none
        for part in parts:
            both = joined([kept, part])
            kept = both.take(_lowest(both.weights, rows))
        return kept

    shares = hosts.gather(lambda: lowest(_keyed(source.chunks(), rows)))
    kept = lowest(Rows(*share) for share in shares[: 1 if source.is_global else None])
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


def _keyed(chunks: Iterable[Rows], count: int) -> Iterator[Rows]:
    """Give each chunk's rows of the lowest random keys, with those keys in place of weights."""
    random = np.random.default_rng(0)
    for chunk in chunks:
        keys = random.random(len(chunk.x))
        present = np.arange(len(keys)) if chunk.weights is None else np.flatnonzero(chunk.weights)
        best = present[_lowest(keys[present], count)]
        yield Rows(np.asarray(chunk.x[best]), np.asarray(chunk.y[best]), keys[best])


def _lowest(keys: Any, count: int) -> np.ndarray:
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.sort(np.argpartition(keys, count)[:count])
