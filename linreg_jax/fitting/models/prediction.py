"""Predict from any data: tables, and arrays on the host or under a trace."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from linreg_jax.core.arrays import as_array, as_float, float_dtype
from linreg_jax.core.cost import hypothesis
from linreg_jax.core.entries import is_sparse_matrix
from linreg_jax.core.sparse import is_sparse
from linreg_jax.data.given import Data, table_parts
from linreg_jax.data.messages import quoted
from linreg_jax.data.options import Reading
from linreg_jax.fitting.models.table_prediction import TablePredictor
from linreg_jax.sources.checks import as_split, eager

type Interval = Literal["prediction", "confidence"]


class Predictions(NamedTuple):
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Predictor(TablePredictor):
    def all(self, data: Data, reading: Reading | None) -> np.ndarray:
        if hasattr(data, "iloc") and data.ndim == 1:  # a row of a frame has the columns' names
            names = [c.source for c in self.design.schema.with_roles((), None).columns]
            data = dict(data) if set(names) <= set(data.index) else data
        if table_parts(data) is None:
            return self.of_rows(self.checked(data))
        return np.concatenate([self._empty(0), *self.batches(data, reading)], axis=1)

    def traced(self, x: Any) -> Any:
        """Give the mean, of shape (rows, targets), in x's dtype, or (targets,) for a vector."""
        basis, dtype = self.design.basis, float_dtype(x)
        if self.uncertainty or self.design.schema.absorbed:
            raise ValueError("Intervals and absorbed effects need the host. Predict outside jit.")
        n = basis.terms.features
        if x.ndim < 2 and not is_sparse_matrix(x):
            if x.ndim == 0 or n > 1:  # as under vmap, where an axis of 1 would broadcast with y
                return self.traced(x.reshape(1, -1))[0]
            x = x[:, None]
        if x.shape[1:] != (n,):
            raise ValueError(f"x has the shape {x.shape}, but the model has {n} features.")
        if basis.terms.degree > 1:
            x = basis.astype(dtype).expand(as_float(x, dtype, "x"))
        return hypothesis(self._basis_theta.astype(dtype), x)

    def checked(self, data: Data) -> np.ndarray:
        if callable(data) or isinstance(data, Iterator):
            raise ValueError("predict takes one array or table. Call it on each batch of a stream.")
        x, n = eager(as_array(as_split(data), "x")), self.design.basis.terms.features
        if absorbed := self.design.schema.absorbed:
            if not (is_sparse(x) and x.shape[1] > n):
                raise ValueError(
                    f"This model needs a table, with the column {quoted(absorbed[0])}."
                )
            n += len(self._basis_theta) - 1 - self.design.basis.terms.count
        x = x if is_sparse(x) else np.asarray(x)
        if x.ndim < 2:  # one feature's values, or else one row
            x = x.reshape(-1, 1) if n == 1 else x.reshape(1, -1)
        if x.ndim != 2 or x.shape[1] != n:
            raise ValueError(f"x has the shape {np.shape(data)}, but the model has {n} features.")
        return x
