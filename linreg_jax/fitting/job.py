"""What the user asked `fit` for, and what is known of the data once it has been reduced."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.scaling import needs_ranges
from linreg_jax.data.notes import Notes
from linreg_jax.fitting.design import Design, Powers, pass_for, powers_for
from linreg_jax.fitting.first_pass import Condensed
from linreg_jax.fitting.inference import ROBUST, Uncertainty
from linreg_jax.fitting.reduction import Reduced
from linreg_jax.solvers.directed import Data
from linreg_jax.solvers.options import Descent, Exact, checked_number
from linreg_jax.solvers.solution import History
from linreg_jax.sources.source import Source


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checked before any data is read."""

    intercept: bool
    l1: float
    l2: float
    solver: Descent | Exact
    robust: str | None

    @classmethod
    def checked(cls, intercept: Any, l1: Any, l2: Any, solver: Any, robust: Any) -> "Settings":
        l1 = checked_number("l1", l1, may_be_zero=True)
        l2 = checked_number("l2", l2, may_be_zero=True)
        robust = "HC3" if robust is True else robust or None
        if robust is not None and robust not in ROBUST:
            raise ValueError(f"robust is {robust!r}. Choose from {', '.join(ROBUST)}.")
        solver = Descent() if solver is None else solver
        if isinstance(solver, Descent):
            solver.check(l1)
        elif not isinstance(solver, Exact):
            raise ValueError(f"solver is {solver!r}. Pass Descent() or Exact().")
        return cls(bool(intercept), l1, l2, solver, robust)

    @property
    def penalised(self) -> bool:
        return self.l1 > 0 or self.l2 > 0

    @property
    def powers(self) -> Powers:
        return (
            "raw" if self.solver.scaling == "none" else powers_for(self.intercept, self.penalised)
        )


@dataclasses.dataclass(frozen=True)
class Job:
    settings: Settings
    source: Source
    condensed: Condensed
    reduced: Reduced
    notes: Notes

    @property
    def design(self) -> Design:
        return self.condensed.design

    @property
    def dof(self) -> int:
        return self.condensed.size - len(self.reduced.factor.columns) - self.settings.intercept

    @functools.cached_property
    def data(self) -> Data:
        by_range = needs_ranges(self.settings.solver.scaling)
        spans = self.condensed.spans(self.reduced.factor.columns, needed=by_range)
        return Data(self.source, pass_for(self.design.basis), self.condensed.size, spans)


class Outcome(NamedTuple):
    """What a loss's own way of fitting gives. Each array has a last axis for the targets."""

    basis_theta: np.ndarray
    theta: np.ndarray
    history: History | None
    r2: np.ndarray
    residual_sd: np.ndarray
    uncertainty: Uncertainty | str
    """Or why there is none."""
    loss: Any = None
