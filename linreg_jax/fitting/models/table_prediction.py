"""Predict tables and blocks of rows. It loads no JAX, so the command line starts sooner."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from linreg_jax.core.sparse import values_in_a_row
from linreg_jax.data.given import Data, table_parts
from linreg_jax.data.messages import counted
from linreg_jax.data.notes import Notes
from linreg_jax.data.options import Reading
from linreg_jax.data.schema import Schema
from linreg_jax.fitting.design import Design
from linreg_jax.solvers.relations import Relations

if TYPE_CHECKING:
    from linreg_jax.fitting.inference import Uncertainty

_BLOCK_VALUES = 1 << 18


@dataclasses.dataclass
class TablePredictor:
    """Gives arrays of shape (1, rows, targets), or (3, rows, targets) with an interval's bounds."""

    design: Design
    _basis_theta: np.ndarray
    relations: Relations | None
    uncertainty: "Uncertainty | None" = None
    noise: np.ndarray | float = 0.0
    quantile: float = 0.0
    _input_notes: Notes = dataclasses.field(default_factory=Notes)
    _unlike_the_fitted: int = 0

    @property
    def notes(self) -> Notes:
        """What there is to say of the rows that were predicted."""
        cautions = list(self._input_notes.cautions)
        if self._unlike_the_fitted:
            cautions.append(
                f"The data does not determine the prediction for "
                f"{counted(self._unlike_the_fitted, 'row')}, and there is no interval for it: a "
                "column that was constant or redundant in the fitted rows is not so there, or its "
                "levels belong to groups that no fitted row connects."
            )
        return Notes(self._input_notes.decisions, cautions)

    def batches(self, table: Data, reading: Reading | None = None) -> Iterator[np.ndarray]:
        """Predict a table in order, with NaN where a row lacks a value."""
        return (results for results, _ in self.batches_beside(table, reading))

    def batches_beside(
        self, table: Data, reading: Reading | None, keep: Sequence[str] = ()
    ) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """Give also the cells of the columns to `keep`, as they were written."""
        schema = self.design.schema.with_roles(targets=(), weights=None)
        for batch, kept in self.read(table, reading, schema, keep):
            results = self._empty(len(batch.complete))
            found = [self.of_rows(chunk.x) for chunk in batch.chunks()]
            results[:, batch.complete] = np.concatenate([self._empty(0), *found], axis=1)
            yield results, kept

    def read(
        self, table: Data, reading: Reading | None, schema: Schema, keep: Sequence[str] = ()
    ) -> Iterator[tuple[Any, list[Any]]]:
        from linreg_jax.data.inputs import Inputs  # pyarrow loads only for tables

        yield from (inputs := Inputs(table_parts(table) or [], schema, reading or Reading(), keep))
        self._input_notes = Notes(inputs.decisions(), inputs.cautions())

    def caution(self, text: str) -> None:
        self._input_notes.cautions.append(text)

    def about_targets(self) -> list[str]:
        """Say so where the predictions are not in a column's own units."""
        return [
            f"These are predictions of {target.name}, not of {target.columns[0]} itself."
            for target in self.design.schema.targets
            if not target.is_column and len(target.columns) == 1
        ]

    def _empty(self, rows: int) -> np.ndarray:
        return np.full((3 if self.uncertainty else 1, rows, self._basis_theta.shape[1]), np.nan)

    def of_rows(self, x: np.ndarray) -> np.ndarray:
        degree = self.design.basis.terms.degree
        size = max(
            1024,
            _BLOCK_VALUES // (len(self._basis_theta) if degree > 1 else values_in_a_row(x) + 1),
        )
        copies = self.uncertainty or degree > 1 or x.dtype != np.float64
        if len(x) <= size or not copies:
            return self._of_block(x)
        return np.concatenate(
            [self._of_block(x[i : i + size]) for i in range(0, len(x), size)], axis=1
        )

    def _of_block(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            x = self.design.expand(x.astype(np.float64, copy=False))
            mean = x @ self._basis_theta[1:]
            mean += self._basis_theta[0]
            unlike = None if self.relations is None else self.relations.broken_by(x)
            self._unlike_the_fitted += 0 if unlike is None else int(unlike.sum())
            if self.uncertainty is None:
                return mean[None]
            margin = self.quantile * np.hypot(self.uncertainty.of_mean(x), self.noise)
            if unlike is not None:
                margin[unlike] = np.nan
            return np.array([mean, mean - margin, mean + margin])
