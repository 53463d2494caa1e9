"""Follow a model along one of the data's columns, with every feature that is made from it."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from linreg_jax.core.sparse import dense, is_sparse
from linreg_jax.data.messages import listed, quoted
from linreg_jax.data.terms import Term
from linreg_jax.fitting.models.model import Model
from linreg_jax.fitting.models.prediction import Interval
from linreg_jax.fitting.models.sample import Sample

_QUANTILES = np.linspace(0.02, 0.98, 25)
_MAX_VALUES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Axis:
    """Something that can change while the rest of a row stays as it is."""

    name: str
    values: np.ndarray
    """In each row of the sample. A category has the numbers of its levels."""
    moved: np.ndarray
    features: Callable[[np.ndarray], np.ndarray]
    """Gives the features in `moved` at some values, with a row for each value."""
    position: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Gives where some values are drawn."""
    levels: tuple[str, ...] = ()
    is_date: bool = False


class Curves:
    def __init__(self, model: Model, sample: Sample) -> None:
        self._model, self._sample, self._schema = model, sample, model.design.schema
        self._users = users_of_columns(model)
        spans = itertools.starmap(range, itertools.pairwise(self._schema.starts))
        self._spans = dict(zip(self._schema.terms, spans, strict=True))
        self._columns = dict(sample.columns)
        for term, span in self._spans.items():
            if category := self._schema.category(term.feature):
                numbers = np.arange(category.has_baseline, len(category.levels))
                self._columns[category.name] = sample.x[:, span.start : span.stop] @ numbers
        self._means = {name: self._mean(name) for name in self._columns if name in self._users}
        self._held = sample.x.mean(axis=0)

        self.axes: dict[str, Axis] = {}
        in_bulk: list[range] = []
        for term, span in self._spans.items():
            column = self._schema.by_name[term.feature.columns[0]]
            if column.kind == "matrix" or (column.sparse and self._moves_as_one(term)):
                in_bulk.append(span)
                continue
            self._hold(term)
            if self._moves_as_one(term):
                self.axes[term.feature.name] = self._feature(span.start)
            else:
                names = (name for name in term.feature.columns if name not in self.axes)
                self.axes |= {name: self._column(name) for name in names}
        if in_bulk:  # of these, which may be millions, only the strongest is a candidate
            places = np.concatenate([np.arange(span.start, span.stop) for span in in_bulk])
            effects = deviations(model, sample)[places, None] * abs(model._theta[1 + places])
            strongest = map(self._feature, np.unique(places[effects.argmax(axis=0)]))
            self.axes |= {axis.name: axis for axis in strongest}

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self._schema.names)}

    def predict(
        self, axis: Axis, values: np.ndarray, interval: Interval | None = None
    ) -> np.ndarray:
        """Predict as a `Predictor` does, at these values of the axis and all else at its mean.

        A term that the fit left out follows the others.
        """
        predictor = dataclasses.replace(self._model.predictor(interval), relations=None)
        distinct, places = np.unique(values, return_inverse=True)
        others = self._held.copy()
        others[axis.moved] = 0
        is_linear = interval is None and self._model.design.basis.terms.degree == 1

        def at(values: np.ndarray) -> np.ndarray:
            moved = axis.features(values)
            if is_linear:  # which spares a wide model a row of all its columns for each value
                return (base + moved @ self._model._theta[1 + axis.moved])[None]
            return predictor.all(self._rows(others, axis.moved, moved), None)

        base = predictor.all(self._rows(others, axis.moved[:0], np.empty((1, 0))), None)[0]
        size = _MAX_VALUES // (len(axis.moved) + np.count_nonzero(others) * (not is_linear) + 1) + 1
        parts = [at(distinct[start : start + size]) for start in range(0, len(distinct), size)]
        return np.concatenate(parts, axis=1)[:, places]

    def _rows(self, others: np.ndarray, places: np.ndarray, moved: np.ndarray) -> Any:
        """Repeat the other features beside each row of the moved ones, sparse if the data is."""
        if not is_sparse(self._sample.x):
            rows = np.tile(others, (len(moved), 1))
            rows[:, places] = moved
            return rows
        from scipy import sparse

        row, column = np.nonzero(moved)
        own = sparse.csr_array(
            (moved[row, column], (row, places[column])), (len(moved), len(others))
        )
        return own + sparse.csr_array(others[None])[np.zeros(len(moved), int)]

    def axis(self, name: str) -> Axis:
        """Find the axis for a column, a feature or a level's indicator."""
        if name in self.axes:
            return self.axes[name]
        if name in self._means or (name in self._users and name not in self._places):
            return self._column(name)
        if name not in self._places:
            raise ValueError(f"There is no feature {name!r}. Choose from {listed([*self.axes])}.")
        axes = [axis for axis in self.axes.values() if self._places[name] in axis.moved]
        if not axes:
            return self._feature(self._places[name])
        if len(axes) > 1:
            raise ValueError(
                f"{quoted(name)} cannot move without other features. "
                f"Choose one of its columns: {listed([axis.name for axis in axes])}."
            )
        (axis,), j = axes, axes[0].moved.tolist().index(self._places[name])
        if axis.levels:
            return axis
        return dataclasses.replace(
            axis, name=name, position=lambda values: axis.features(values)[:, j], is_date=False
        )

    def strongest(self, target: int) -> Axis:
        """Find the axis that moves the predictions most, and prefer one that is not a category."""
        model = self._model
        slopes = model._theta[1:, target]

        def effect(axis: Axis) -> float:
            values = np.sort(axis.values)[(_QUANTILES * len(axis.values)).astype(int)]
            if model.design.basis.terms.degree == 1 and len(axis.moved) * len(values) < _MAX_VALUES:
                moves = axis.features(values) @ slopes[axis.moved]
            else:
                moves = self.predict(axis, values)[0, :, target]
            return moves.std() if np.isfinite(moves).all() else 0.0

        return max(
            [a for a in self.axes.values() if not a.levels] or self.axes.values(), key=effect
        )

    def _moves_as_one(self, term: Term) -> bool:
        """Tell whether a feature is an axis itself, as a*b is if no other holds a or b."""
        names = term.feature.columns
        is_alone = all(len(self._users[name]) == 1 for name in names)
        is_of_one_known_column = len(names) == 1 and names[0] in self._means
        return is_alone and not is_of_one_known_column and not term.categories

    def _levels(self, name: str) -> tuple[str, ...]:
        return self._schema.by_name[name].labels

    def _mean(self, name: str) -> np.ndarray:
        """Give a column's mean, or each level's share, as one row."""
        values, levels = self._columns[name], len(self._levels(name))
        if levels:
            return np.bincount(values.astype(int), minlength=levels)[None] / len(values)
        return values.mean(keepdims=True)

    def _hold(self, term: Term) -> None:
        """Take a feature at its columns' means, unless that is out of its range, as 1/x may be."""
        if not term.feature.is_column and all(n in self._means for n in term.feature.columns):
            span = slice(self._spans[term].start, self._spans[term].stop)
            seen, (values,) = self._sample.x[:, span], _evaluated(term, self._means)
            if not np.isnan(values).any():
                low, high = (-np.inf, np.inf) if term.categories else (seen.min(), seen.max())
                self._held[span] = np.clip(values, low, high)

    def _feature(self, place: int) -> Axis:
        moved = np.array([place])
        [name] = self._model.design.names_of(moved)
        return Axis(name, dense(self._sample.x[:, moved])[:, 0], moved, lambda v: v[:, None])

    def _column(self, name: str) -> Axis:
        users, levels = self._users[name], self._levels(name)
        if lacking := [n for user in users for n in user.feature.columns if n not in self._means]:
            raise ValueError(
                f"This curve needs the column {quoted(lacking[0])}. Pass the table, not an array."
            )

        def features(values: np.ndarray) -> np.ndarray:
            own = values[:, None] == np.arange(len(levels)) if levels else values
            return np.hstack([_evaluated(user, self._means | {name: own}) for user in users])

        moved = np.concatenate(
            [np.arange(self._spans[u].start, self._spans[u].stop) for u in users]
        )
        is_date = self._schema.by_name[name].kind == "date"
        return Axis(name, self._columns[name], moved, features, levels=levels, is_date=is_date)


def deviations(model: Model, sample: Sample) -> np.ndarray:
    """Give the standard deviation of each of the model's terms.

    A sample would miss a rare level, so moments are asked first.
    """
    x, terms = sample.x[:, : model.design.schema.width], model.design.basis.terms
    if terms.degree > 1:
        return terms.expand(dense(x).T, np.concatenate).std(axis=1)
    if model.moments is not None:
        return np.sqrt(np.maximum(model.moments.covariance.diagonal(), 0))
    if not is_sparse(x):
        return x.std(axis=0)
    return np.sqrt(np.maximum((x * x).mean(axis=0) - x.mean(axis=0) ** 2, 0))


def has_other_columns(model: Model) -> bool:
    """Tell whether anything is held fixed along a curve."""
    schema = model.design.schema
    columns = [schema.by_name[name] for name in users_of_columns(model)]
    is_one_feature = schema.width == 1 and not schema.categories
    return bool(schema.absorbed) or not (is_one_feature or sum(c.size for c in columns) == 1)


def users_of_columns(model: Model) -> dict[str, list[Term]]:
    """Give, for each column, the terms that are made from it."""
    users = defaultdict(list)
    for term in model.design.schema.terms:
        for name in term.feature.columns:
            users[name].append(term)
    return dict(users)


def _evaluated(term: Term, columns: dict[str, Any]) -> np.ndarray:
    """Give a term's columns of x. A category is given as each level's share in each row."""
    with np.errstate(all="ignore"):
        values = np.reshape(term.numbers(columns), (-1, 1))
    for category in term.categories:
        values = values[:, :, None] * columns[category.name][:, None, :]
        values = values.reshape(len(values), -1)
    return np.where(np.isfinite(values), values, np.nan)[:, term.kept]
