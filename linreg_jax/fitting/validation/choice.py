"""What `cross_validate` returns: the candidates' errors, and the best of them."""

import dataclasses
import functools
from typing import Any

import numpy as np

from linreg_jax.core.moments import Moments
from linreg_jax.data.messages import counted
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.models.summary import MAX_TARGETS, Section, TextTable, number


@dataclasses.dataclass(frozen=True)
class CrossValidation:
    """Mean squared errors, summed over the targets, of shape (candidates, folds)."""

    candidates: list[dict[str, Any]]
    errors: np.ndarray
    """On each held-out fold."""
    training_errors: np.ndarray
    target_errors: np.ndarray | None = None
    """With `per_target`, the errors before they are summed: (candidates, folds, targets)."""
    slopes: np.ndarray | None = dataclasses.field(default=None, repr=False)
    """The standardised slopes of the first ten targets, averaged over the folds' fits."""
    design: Design | None = dataclasses.field(default=None, repr=False)
    automatic: tuple[str, ...] = ()
    """The penalties whose range came from the data."""
    moments: Moments | None = dataclasses.field(default=None, repr=False)
    """Those of all rows, with which `fit` need not read the data again. Only for degree 1."""

    @property
    def mean(self) -> np.ndarray:
        return self.errors.mean(axis=1)

    @property
    def stderr(self) -> np.ndarray:
        return standard_error(self.errors)

    @property
    def compared(self) -> np.ndarray:
        """The errors by which the choice is made: the last axis has each target's, or their sum."""
        return self.errors[..., None] if self.target_errors is None else self.target_errors

    @functools.cached_property
    def chosen(self) -> np.ndarray:
        """The number of the best candidate, for each target or in one entry for all."""
        errors = self.compared
        degrees = np.array([candidate.get("degree", 1) for candidate in self.candidates])
        at_degree = (
            np.where((degrees == d)[:, None], errors.mean(axis=1), np.inf)
            for d in np.unique(degrees)
        )
        choices = np.array([mean.argmin(axis=0) for mean in at_degree])
        totals = errors[choices, :, np.arange(errors.shape[2])].sum(axis=1)
        mean, least = totals.mean(axis=1), totals.mean(axis=1).argmin()
        return choices[(mean <= mean[least] + standard_error(totals)[least]).argmax()]

    @property
    def best(self) -> dict[str, Any]:
        """Keywords for `fit`: the lowest degree within one standard error of the least error.

        With `per_target`, each penalty is an array of shape (1, targets).
        """
        best = dict(self.candidates[self.chosen[0]])
        for key in best.keys() - {"degree"} if self.target_errors is not None else ():
            best[key] = np.array([[self.candidates[i][key] for i in self.chosen]])
        return best

    def line(self, through: int, key: str) -> list[int]:
        """List the candidates that differ from this one in the key alone, by its value."""
        fixed = self.candidates[through]
        alike = (i for i, c in enumerate(self.candidates) if c | {key: fixed[key]} == fixed)
        return sorted(alike, key=lambda i: self.candidates[i][key])

    @property
    def cautions(self) -> list[str]:
        """Say where the error is still falling at the end of the grid."""
        mean, cautions = self.compared.mean(axis=1), []
        for key in self.candidates[0]:
            # An automatic range starts where no slope is left, so only its lower end can be short.
            is_automatic, falling = key in self.automatic, 0
            for choice in np.unique(self.chosen):
                line = self.line(choice, key)[:: -1 if is_automatic else 1]
                if len(line) > 1 and line[-1] == choice:
                    before, last = mean[line[-2:]][:, self.chosen == choice]
                    falling += np.sum(last < (0.99 if is_automatic else 1 - 1e-9) * before)
            if falling:
                values = [candidate[key] for candidate in self.candidates]
                end, value, more = (
                    ("smallest", min(values), "smaller values, or none")
                    if is_automatic
                    else ("largest", max(values), "larger values too")
                )
                whose = f", for {counted(falling, 'target')}" * (len(self.chosen) > 1)
                cautions.append(
                    f"The grid ends too soon: the error is still falling at its {end} {key}, "
                    f"{value:g}{whose}. Try {more}."
                )
        return cautions

    def summary(self) -> TextTable:
        rows = [["candidate", "held-out error", "std. error", "training error"]]
        figures = zip(self.mean, self.stderr, self.training_errors.mean(axis=1), strict=True)
        for candidate, errors in zip(self.candidates, figures, strict=True):
            rows.append([named(candidate), *(number(error, 6) for error in errors)])
        title = f"Mean squared error over {self.errors.shape[1]} folds"
        whose = (
            [""]
            if self.design is None or len(self.chosen) == 1
            else [f" for {t}" for t in self.design.targets]
        )
        best = f"Best{' so far' * bool(self.cautions)}"
        verdicts = [
            f"{best}{target}: {named(self.candidates[choice])}."
            for target, choice in zip(whose[:MAX_TARGETS], self.chosen, strict=False)
        ]
        if len(whose) > MAX_TARGETS:
            verdicts.append(f"These are the first {MAX_TARGETS} of {len(whose):,} targets.")
        return TextTable.of([Section(title, rows, [*verdicts, *self.cautions])])


def standard_error(errors: np.ndarray) -> np.ndarray:
    """Give that of the mean over the folds, which are the second axis."""
    return errors.std(axis=1, ddof=1) / errors.shape[1] ** 0.5


def named(candidate: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {value:g}" for key, value in candidate.items()) or "least squares"
