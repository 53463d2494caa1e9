"""Draw some of the data's rows, with their predictions, for a plot."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from linreg_jax.core import threads
from linreg_jax.core.arrays import Rows
from linreg_jax.core.sparse import dense, is_sparse
from linreg_jax.data.expressions import Expression
from linreg_jax.data.given import Data, table_parts
from linreg_jax.data.schema import Schema, columns_of
from linreg_jax.fitting.models.estimates import Estimates
from linreg_jax.fitting.models.prediction import Predictor
from linreg_jax.fitting.models.residuals import AllRows, ResidualMonitor, Residuals
from linreg_jax.sources import devices
from linreg_jax.sources.dispatch import DataOptions, open_like
from linreg_jax.sources.sampling import sample
from linreg_jax.sources.views import View


@dataclasses.dataclass(frozen=True)
class Sample:
    """Some of the data's rows. It unpacks as their numeric features, targets and predictions."""

    x: Any
    """An array or, for sparse data, a SciPy matrix that ends with any absorbed indicators."""
    weights: np.ndarray
    residuals: Residuals
    columns: dict[str, np.ndarray]
    """The numbers, dates and levels' numbers in the features, as far as the data held them."""
    all_rows: AllRows

    @property
    def y(self) -> np.ndarray:
        return self.residuals.y

    @property
    def predicted(self) -> np.ndarray:
        return self.residuals.predicted

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.x, self.y, self.predicted))


def draw(
    model: Estimates, predictor: Predictor, x: Data, y: Any, rows: int, options: DataOptions
) -> Sample:
    fitted, is_table = model.design.schema, table_parts(x) is not None
    schema = _with_plain_columns(fitted) if is_table else fitted
    source = open_like(schema, x, y, options, weights_may_lack=True)
    monitor, added = ResidualMonitor(model, predictor), slice(fitted.width, schema.width)

    def monitored(chunk: Rows) -> Rows:
        for _, block in devices.host_blocks(chunk):
            monitor.add(block._replace(x=_without(block.x, added)))
        return chunk

    with threads.blas_for(model.design.basis.terms.count):
        kept = sample(View(source, monitored), rows)
    own = Rows(_without(kept.x, added), kept.y, kept.weights if monitor.saw_weights else None)
    places = zip(schema.features, schema.starts, strict=False)
    variables = {f.columns[0]: j for f, j in places if _is_variable(f, schema)}
    variables = {} if is_sparse(kept.x) and not is_table else variables
    values = dense(_indexable(kept.x)[:, list(variables.values())]).T
    columns = dict(zip(variables, values, strict=True))
    targets = zip(schema.targets, kept.y.T, strict=True)
    columns |= {target.columns[0]: y for target, y in targets if target.is_column}
    residuals = monitor.residuals(own)
    return Sample(_indexable(own.x), kept.weights_or_ones, residuals, columns, monitor.all_rows())


def _indexable(x: Any) -> Any:
    return x.tocsr() if is_sparse(x) else x


def _without(x: Any, columns: slice) -> Any:
    if columns.start == columns.stop:
        return x
    if not is_sparse(x):
        return x[:, : columns.start]
    kept = np.ones(x.shape[1], bool)
    kept[columns] = False
    return x.columns(kept)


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
        column = schema.by_name[feature.columns[0]]
        return column.kind in ("number", "date") and not column.sparse
    return feature == _as_number(feature.columns[0])
