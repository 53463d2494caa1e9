"""What the user asked `fit` for, and what is known of the data once it has been reduced."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.arguments import check_count
from linreg_jax.core.moments import Moments
from linreg_jax.core.penalty import Penalty
from linreg_jax.core.scaling import needs_ranges
from linreg_jax.data.messages import option
from linreg_jax.data.notes import Notes
from linreg_jax.fitting.bases import Powers, pass_for, powers_for
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.factoring import Factored
from linreg_jax.fitting.first_pass import Condensed
from linreg_jax.fitting.inference import ROBUST, Uncertainty
from linreg_jax.fitting.models.estimates import AbsorbedEffects
from linreg_jax.fitting.penalties import ColumnPenalties, Penalties
from linreg_jax.solvers.manual import FullData
from linreg_jax.solvers.options import Descent, Exact
from linreg_jax.solvers.relations import Relations
from linreg_jax.solvers.solution import History
from linreg_jax.sources.source import Source


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checked before any data is read."""

    intercept: bool
    penalties: Penalties
    solver: Descent | Exact
    robust: str | None
    is_clustered: bool = False
    lags: int | None = None

    @classmethod
    def checked(
        cls, intercept: Any, penalties: Penalties, solver: Any, robust: Any, keys: int, lags: Any
    ) -> "Settings":
        if keys > 2:
            raise ValueError(f"Errors can be clustered by one key or two, and there are {keys}.")
        if lags is not None:
            check_count("lags", lags, least=0)
        if lags is not None and keys:
            raise ValueError(
                f"{option('cluster')} and {option('lags')} are two kinds of errors. Choose one."
            )
        robust = "HC3" if robust is True else robust or None
        if robust is not None and robust not in ROBUST:
            raise ValueError(f"robust is {robust!r}. Choose from {', '.join(ROBUST)}.")
        solver = Descent() if solver is None else solver
        if isinstance(solver, Descent):
            solver.check(penalties.is_smooth)
        elif not isinstance(solver, Exact):
            hint = " A loss goes in Descent(loss=…)." * callable(solver)
            raise ValueError(f"solver is {solver!r}. Pass Descent() or Exact().{hint}")
        return cls(bool(intercept), penalties, solver, robust, keys > 0, lags)

    @property
    def rows_are_dependent(self) -> bool:
        return self.is_clustered or self.lags is not None

    @property
    def penalised(self) -> bool:
        """Whether a penalty or a bound acts on any slope."""
        return not self.penalties.is_none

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
    factored: Factored
    penalties: ColumnPenalties
    notes: Notes = dataclasses.field(default_factory=Notes)

    @property
    def design(self) -> Design:
        return self.condensed.design

    @property
    def dof(self) -> int:
        estimated = len(self.factored.factor.columns) + self.settings.intercept
        return self.condensed.size - estimated - self.source.absorbed_dof

    @functools.cached_property
    def penalty(self) -> Penalty:
        """That on the factor's standardised columns."""
        return self.penalties.standardised(self.factored.factor.columns, self.factored.factor.sd)

    @functools.cached_property
    def data(self) -> FullData:
        by_range = needs_ranges(self.settings.solver.scaling)
        spans = self.condensed.spans(self.factored.factor.columns) if by_range else None
        return FullData(self.source, pass_for(self.design.basis), self.condensed.size, spans)

    def outcome(
        self,
        basis_theta: np.ndarray,
        theta: np.ndarray,
        history: History | None,
        r2: np.ndarray,
        residual_sd: np.ndarray,
        uncertainty: Uncertainty | str,
    ) -> "Outcome":
        if self.penalties.given.bounds is not None:
            x_mean = self.condensed.x_mean if self.settings.intercept else None
            theta = self.penalties.within_bounds(theta, x_mean)
            basis_theta = np.vstack([theta[0], theta[1:] / self.penalties.units])
        return Outcome(
            self.design,
            basis_theta,
            theta,
            history,
            r2,
            residual_sd,
            uncertainty,
            self.condensed.size,
            self.dof,
            self.notes,
            self.factored.relations,
            moments=self.condensed.moments,
            weight=float(self.condensed.weight),
        )


class Outcome(NamedTuple):
    """What any way of fitting gives. Each array has a last axis for the targets."""

    design: Design
    basis_theta: np.ndarray
    theta: np.ndarray
    history: History | None
    r2: np.ndarray
    residual_sd: np.ndarray
    uncertainty: Uncertainty | str
    """Or why there is none."""
    rows: int
    dof: int
    notes: Notes
    relations: Relations | None
    loss: Any = None
    moments: Moments | None = None
    effects: AbsorbedEffects | None = None
    weight: float = math.nan
    """That of all rows together."""
