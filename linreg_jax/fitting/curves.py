"""Follow a model along one of the data's columns, with every feature that is made from it."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from linreg_jax.data.expressions import Expression
from linreg_jax.data.messages import listed, quoted
from linreg_jax.fitting.model import Model
from linreg_jax.fitting.prediction import Interval
from linreg_jax.fitting.sample import Sample

_QUANTILES = np.linspace(0.02, 0.98, 25)


@dataclasses.dataclass(frozen=True)
class Axis:
    """Something that can change while the rest of a row stays as it is."""

    name: str
    values: np.ndarray
    """In each row of the sample. A category has the numbers of its levels."""
    moved: list[int]
    features: Callable[[np.ndarray], np.ndarray]
    """Gives the features in `moved` at some values, with a row for each value."""
    position: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Gives where some values are drawn."""
    levels: tuple[str, ...] = ()
    is_date: bool = False


class Curves:
    def __init__(self, model: Model, sample: Sample) -> None:
        self._model, self._sample, self._schema = model, sample, model.design.schema
        self._places = {name: j for j, name in enumerate(self._schema.names)}
        self._means = {name: values.mean() for name, values in sample.columns.items()}
        self._users = users_of_columns(model)
        self._held = sample.x.mean(axis=0)
        self.axes: dict[str, Axis] = {}

        spans = iter(self._schema.categories)
        for feature in self._schema.features:
            if category := self._schema.category(feature):
                self._add_category(feature.name, category.labels, *next(spans))
                continue
            self._hold(feature)
            if self._is_alone(feature) and not self._is_of_one_known_column(feature):
                self._add_feature(feature)
            else:
                self.axes |= {n: self._column(n) for n in feature.columns if n not in self.axes}

    def rows(self, axis: Axis, values: np.ndarray) -> np.ndarray:
        """Give the features at these values of the axis, with all else at its mean."""
        rows = np.tile(self._held, (len(values), 1))
        rows[:, axis.moved] = axis.features(values)
        return rows

    def predict(
        self, axis: Axis, values: np.ndarray, interval: Interval | None = None
    ) -> np.ndarray:
        """Predict as a `Predictor` does. A term that the fit left out follows the others."""
        predictor = dataclasses.replace(self._model.predictor(interval), relations=None)
        return predictor.all(self.rows(axis, values), None)

    def axis(self, name: str) -> Axis:
        """Find the axis for a column, a feature or a level's indicator."""
        if name in self.axes:
            return self.axes[name]
        if name in self._users:
            return self._column(name)
        if name not in self._places:
            raise ValueError(f"There is no feature {name!r}. Choose from {listed([*self.axes])}.")
        axes = [axis for axis in self.axes.values() if self._places[name] in axis.moved]
        if len(axes) > 1:
            raise ValueError(
                f"{quoted(name)} cannot move without other features. "
                f"Choose one of its columns: {listed([axis.name for axis in axes])}."
            )
        (axis,), j = axes, axes[0].moved.index(self._places[name])
        if axis.levels:
            return axis
        return dataclasses.replace(
            axis, name=name, position=lambda values: axis.features(values)[:, j], is_date=False
        )

    def strongest(self, target: int) -> Axis:
        """Find the axis that moves the predictions most, and prefer one that is not a category."""
        model = self._model
        slopes = model.theta.reshape(len(model.names), -1)[1:, target]

        def effect(axis: Axis) -> tuple[bool, float]:
            values = np.sort(axis.values)[(_QUANTILES * len(axis.values)).astype(int)]
            if model.design.basis.terms.degree == 1:  # spares a wide model n² operations
                moves = axis.features(values) @ slopes[axis.moved]
            else:
                moves = self.predict(axis, values)[0, :, target]
            return not axis.levels, moves.std() if np.isfinite(moves).all() else 0.0

        return max(self.axes.values(), key=effect)

    def _is_alone(self, feature: Expression) -> bool:
        return all(len(self._users[name]) == 1 for name in feature.columns)

    def _is_of_one_known_column(self, feature: Expression) -> bool:
        return len(feature.columns) == 1 and feature.columns[0] in self._means

    def _hold(self, feature: Expression) -> None:
        """Take a feature at its columns' means, unless that is out of its range, as 1/x may be."""
        if not feature.is_column and all(name in self._means for name in feature.columns):
            seen = self._sample.x[:, j := self._places[feature.name]]
            if not np.isnan(value := _evaluated(feature, self._means)):
                self._held[j] = np.clip(value, seen.min(), seen.max())

    def _add_feature(self, feature: Expression) -> None:
        j = self._places[feature.name]
        self.axes[feature.name] = Axis(
            feature.name, self._sample.x[:, j], [j], lambda v: v[:, None]
        )

    def _add_category(self, name: str, levels: tuple[str, ...], start: int, stop: int) -> None:
        numbers = np.arange(len(levels) - (stop - start), len(levels))
        self.axes[name] = Axis(
            name,
            self._sample.x[:, start:stop] @ numbers,
            list(range(start, stop)),
            lambda values: values[:, None] == numbers,
            levels=levels,
        )

    def _column(self, name: str) -> Axis:
        users = self._users[name]
        if lacking := [n for feature in users for n in feature.columns if n not in self._means]:
            raise ValueError(
                f"This curve needs the column {quoted(lacking[0])}. Pass the table, not an array."
            )

        def features(values: np.ndarray) -> np.ndarray:
            def columns(feature: Expression) -> dict[str, Any]:
                return {n: values if n == name else self._means[n] for n in feature.columns}

            return np.column_stack([_evaluated(user, columns(user)) for user in users])

        moved = [self._places[feature.name] for feature in users]
        is_date = self._schema.by_name[name].kind == "date"
        return Axis(name, self._sample.columns[name], moved, features, is_date=is_date)


def users_of_columns(model: Model) -> dict[str, list[Expression]]:
    """Give, for each column of numbers or dates, the features that are made from it."""
    schema, users = model.design.schema, defaultdict(list)
    for feature in schema.features:
        for name in () if schema.category(feature) else feature.columns:
            users[name].append(feature)
    return dict(users)


def _evaluated(feature: Expression, columns: dict[str, Any]) -> np.ndarray:
    with np.errstate(all="ignore"):
        values = feature.evaluate(columns)
    return np.where(np.isfinite(values), values, np.nan)
