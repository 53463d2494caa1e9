"""Files and frames as a source."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.data.options import Reading, Request, as_names
from linreg_jax.data.schema import Schema
from linreg_jax.data.table import Table
from linreg_jax.data.typed import Frame
from linreg_jax.fitting import cluster
from linreg_jax.fitting.notes import Notes
from linreg_jax.fitting.source import EPS, SINGLE_EPS, Source


class Tables(Source):
    def __init__(
        self,
        sources: Sequence[Any],
        y: Any,
        weights: Any,
        columns: Request,
        reading: Reading,
        schema: Schema | None,
    ) -> None:
        self.may_be_copies = not any(isinstance(s, str | os.PathLike) for s in sources)
        sources = sources if self.may_be_copies and sources else cluster.share_of(sources)
        self.may_be_copies &= bool(sources)
        self.one_target = np.ndim(y) == 0 or (np.ndim(y) == 1 and not _are_names(y))
        if not _are_names(y) or not (weights is None or isinstance(weights, str)):
            sources, y, weights = _with_arrays_as_columns(sources, y, weights)
        request = Request(as_names(y), columns.features, weights, columns.categorical, columns.drop)
        self._table = Table(sources, request, reading, cluster.gather, schema)
        self.schema = self._table.plan.schema
        self.chooses_features = not columns.features

    def chunks(self) -> Iterator[Rows]:
        return (Rows(*chunk) for chunk in self._table.chunks())

    def settle(self) -> bool:
        stood = self._table.settle()
        self.schema = self._table.plan.schema
        self.input_eps = SINGLE_EPS if self._table.single_precision else EPS
        return stood

    def notes(self) -> Notes:
        return Notes(list(self._table.plan.decisions), list(self._table.plan.cautions))


def _are_names(y: Any) -> bool:
    several = isinstance(y, list | tuple) and len(y) > 0 and all(isinstance(n, str) for n in y)
    return several or isinstance(y, str | int)


def _with_arrays_as_columns(sources: Sequence[Any], y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Allow fit(frame, series), as scikit-learn has it."""
    if len(sources) != 1 or isinstance(sources[0], str | os.PathLike):
        raise ValueError("With files, give the target and the weights by their columns' names.")
    for other in y, weights:
        _check_alignment(sources[0], other)
    frame = Frame(sources[0])
    if hasattr(y, "columns"):
        y = [frame.append(str(name), y[name]) for name in y.columns]
    elif not _are_names(y) and np.ndim(y) == 2:
        y = [frame.append(f"y{j + 1}", column) for j, column in enumerate(np.asarray(y).T)]
    elif not _are_names(y):
        name = str(getattr(y, "name", None) or "y")
        if hasattr(y, "name") and name in frame.names:
            raise ValueError(f'The table holds the target too. Pass its name, "{name}", as y.')
        y = frame.append(name, y)
    if weights is not None and not isinstance(weights, str):
        weights = frame.append("weights", weights)
    return [frame], y, weights


def _check_alignment(frame: Any, other: Any) -> None:
    """Refuse the same pandas labels in another order, where position and label disagree."""
    if not (hasattr(frame, "iloc") and hasattr(other, "iloc")) or frame.index.equals(other.index):
        return
    if len(frame) == len(other) and other.index.isin(frame.index).all():
        raise ValueError("x and y have their index in different orders. Use y.loc[x.index].")
