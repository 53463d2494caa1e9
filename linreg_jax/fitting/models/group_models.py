"""What `fit_groups` returns: a model for each label, and all their coefficients as one table."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import special

from linreg_jax.data.messages import counted
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.models.estimates import check_level
from linreg_jax.fitting.models.model import Model
from linreg_jax.fitting.models.summary import MAX_TARGETS, Section, TextTable, number

_MAX_SHOWN_GROUPS = 20


class Fits:
    """The groups' figures as they are found, in the order of their codes."""

    def __init__(
        self, groups: int, design: Design, intercept: bool, make: Callable[[int], Model] | None
    ) -> None:
        """`make` gives the model of a group for which none was recorded."""
        self.design, self.intercept, self._make = design, intercept, make
        shape = groups, len(design.targets), len(design.names)
        self.theta, self.stderr = np.full(shape, np.nan), np.full(shape, np.nan)
        self.dof, self.notes = np.zeros(groups), np.full(groups, "", object)
        self.is_exact = np.zeros(shape[:2], bool)
        self._models: dict[int, Model | None] = {}

    def record(self, group: int, model: Model | None, note: str) -> None:
        self._models[group], self.notes[group] = model, note
        self.theta[group] = self.stderr[group] = self.dof[group] = np.nan
        if model is not None:
            self.theta[group], self.dof[group] = model.theta.T, model.test_dof
        if model is not None and model.uncertainty is not None:
            self.stderr[group], self.is_exact[group] = model.stderr.T, model.uncertainty.exact

    def mark_too_small(self, rows: np.ndarray) -> None:
        """Mark those that lack degrees of freedom. An arbitrary θ stays out of the table."""
        is_wide = rows < len(self.design.names)
        self.theta[is_wide] = self.stderr[is_wide] = np.nan
        self.notes[is_wide] = "Too few rows to determine the coefficients."
        self.notes[(self.dof <= 0) & ~is_wide] = "Too few rows for standard errors."

    def model(self, group: int) -> Model:
        if group not in self._models and self._make is not None:
            self._models[group] = self._make(group)
        if (model := self._models[group]) is None:
            raise ValueError(f"This group has no model. {self.notes[group]}")
        return model


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GroupModels(Mapping[Any, Model]):
    """Maps each label, in sorted order, to its `Model`, which is made when it is asked for."""

    by: str
    _labels: np.ndarray
    _fits: Fits
    notes: tuple[str, ...] = ()
    """Each decision about the data, and each warning."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # a mapping's would make every model

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._labels, kind="stable")

    def _keys(self, groups: np.ndarray) -> list[Any]:
        labels = self._labels[groups]
        is_too_fine = labels.dtype.str.endswith("[ns]")  # which tolist would turn into numbers
        return list(labels) if is_too_fine else labels.tolist()

    @functools.cached_property
    def _groups(self) -> dict[Any, int]:
        return dict(zip(self._keys(self._order), self._order.tolist(), strict=True))

    @functools.cached_property
    def _groups_by_text(self) -> dict[str, int]:
        return {text: group for group, text in enumerate(self._labels.astype(str).tolist())}

    def _group(self, label: Any) -> int | None:
        """Find a label, or its text: a file's 17 and "17" are alike, and so are its dates."""
        if self._labels.dtype.kind == "M":
            with contextlib.suppress(ValueError, TypeError):
                moment = getattr(label, "to_datetime64", lambda: np.datetime64(label))()
                label = self._labels[self._labels == moment][:1].astype(str).item()
        group = self._groups.get(label)
        return self._groups_by_text.get(str(label)) if group is None else group

    def __getitem__(self, label: Any) -> Model:
        if (group := self._group(label)) is None:
            raise KeyError(label)
        return self._fits.model(group)

    def __contains__(self, label: object) -> bool:
        return self._group(label) is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._labels)

    @property
    def marked(self) -> dict[Any, str]:
        """What is amiss in each group that is too small or degenerate."""
        groups = self._order[self._fits.notes[self._order].astype(bool)]
        return dict(zip(self._keys(groups), self._fits.notes[groups], strict=True))

    def table(self, level: float = 0.95) -> dict[str, Any]:
        """Give a row for each group and term, as a dict of columns that pandas and Polars take."""
        fits, order, terms = self._fits, self._order, slice(not self._fits.intercept, None)
        theta, stderr = fits.theta[order, :, terms], fits.stderr[order, :, terms]
        dofs, which = np.unique(fits.dof[order], return_inverse=True)
        margin = special.stdtrit(dofs, (1 + check_level(level)) / 2)[which, None, None] * stderr
        with np.errstate(all="ignore"):
            t = np.where(fits.is_exact[order, :, None], np.nan, theta / stderr)
        figures = {"coefficient": theta, "stderr": stderr, "t": t}
        figures["p"] = 2 * special.stdtr(dofs[which, None, None], -abs(t))
        figures |= {"lower": theta - margin, "upper": theta + margin}

        names, targets = fits.design.names[terms], fits.design.targets
        table: dict[str, Any] = {}
        if not fits.design.one_target:
            table["target"] = [target for target in targets for _ in names] * len(order)
        table["term"] = names * (len(order) * len(targets))
        table |= {name: values.ravel() for name, values in figures.items()}
        table["note"] = fits.notes[order].repeat(theta[0].size).tolist()
        return {
            self.by + "_" * (self.by in table): self._labels[order].repeat(theta[0].size)
        } | table

    def summary(self) -> TextTable:
        """Give the first groups' coefficients as text, each with its standard error."""
        fits, shown, sections = self._fits, self._order[:_MAX_SHOWN_GROUPS], []
        terms, labels = slice(not fits.intercept, None), self._labels[shown].astype(str).tolist()
        for j, target in enumerate(fits.design.targets[:MAX_TARGETS]):
            rows = [[self.by, *fits.design.names[terms]]]
            for label, group in zip(labels, shown, strict=True):
                cells = map(_with_error, fits.theta[group, j, terms], fits.stderr[group, j, terms])
                rows.append([label, *cells])
            title = f"{target} in {counted(len(self), 'group')}, with standard errors in brackets"
            sections.append(Section(title, rows, []))
        notes = zip(labels, fits.notes[shown], strict=True)
        sections[-1].footer.extend(f"{label}: {note}" for label, note in notes if note)
        if len(shown) < len(self):
            sections[-1].footer.append(
                f"These are the first {len(shown)}. table() and --table give them all."
            )
        return TextTable.of(sections)

    def __repr__(self) -> str:
        return f"<Models of {self._fits.design.targets[:3]} for {counted(len(self), 'group')}>"


def _with_error(value: float, error: float) -> str:
    return number(value, 5) + ("" if np.isnan(error) else f" ({number(error, 2)})")
