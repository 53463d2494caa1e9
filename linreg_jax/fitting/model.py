"""A fitted model: its coefficients, how sure they are, and its predictions."""

import dataclasses
import functools
import os
from typing import Any, overload

import numpy as np
from scipy import special

from linreg_jax.core.moments import Moments
from linreg_jax.data.notes import warn
from linreg_jax.data.options import Reading
from linreg_jax.fitting import saving
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.inference import Uncertainty
from linreg_jax.fitting.prediction import Interval, Predictions, Predictor, check_level
from linreg_jax.fitting.sample import Sample, draw
from linreg_jax.fitting.summary import TextTable, summary_table
from linreg_jax.solvers.options import History
from linreg_jax.solvers.redundancy import Relations
from linreg_jax.sources.opening import Data


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` returns. With several targets, each figure has a last axis for them.

    Where the formulas of uncertainty do not hold, their figures are None, and `why_no_uncertainty`
    says why. A column that was left out has the coefficient 0 and the standard error NaN.
    """

    design: Design
    _theta: np.ndarray
    _basis_theta: np.ndarray
    """θ in the design's basis, with which the model predicts."""
    _relations: Relations | None
    has_intercept: bool
    l1: float
    l2: float
    rows: int
    dof: int
    """The residual degrees of freedom."""
    r2_by_target: np.ndarray
    residual_sd_by_target: np.ndarray
    uncertainty: Uncertainty | None
    why_no_uncertainty: str | None
    history: History | None
    """How descent went, or None under `Exact`."""
    notes: tuple[str, ...]
    """Each decision about the data, and each warning."""
    device: str
    """Where the rows were reduced."""
    moments: Moments | None = None
    """The data's moments, to add more to. They are not saved, nor formed for wide data."""

    def _shaped(self, by_target: np.ndarray) -> Any:
        return by_target[..., 0][()] if self.design.one_target else by_target

    @property
    def names(self) -> list[str]:
        """The name of each entry of θ, "intercept" first."""
        return list(self.design.names)

    @property
    def targets(self) -> list[str]:
        return self.design.targets

    @property
    def theta(self) -> np.ndarray:
        """The intercept and the coefficients of the plain powers, in the data's units."""
        return self._shaped(self._theta)

    @property
    def r2(self) -> Any:
        """R², which is uncentred where there is no intercept."""
        return self._shaped(self.r2_by_target)

    @property
    def residual_sd(self) -> Any:
        return self._shaped(self.residual_sd_by_target)

    @property
    def adjusted_r2(self) -> Any:
        if self.uncertainty is None:
            return None
        return 1 - (1 - self.r2) * (self.rows - self.has_intercept) / self.dof

    @functools.cached_property
    def stderr(self) -> Any:
        return (
            None
            if self.uncertainty is None
            else self._shaped(self.uncertainty.stderr(self.design.basis))
        )

    @property
    def t(self) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return None if self.uncertainty is None else self._tested(self.theta / self.stderr)

    def _tested(self, statistic: Any) -> Any:
        assert self.uncertainty is not None
        return np.where(self._shaped(self.uncertainty.exact), np.nan, statistic)[()]

    @property
    def p(self) -> Any:
        """Two-sided p-values, from Student's t."""
        return None if self.uncertainty is None else 2 * special.stdtr(self.dof, -abs(self.t))

    @property
    def f(self) -> Any:
        """The statistic for the test that all slopes are 0."""
        return None if self.uncertainty is None else self._tested(self._shaped(self.uncertainty.f))

    @property
    def f_p(self) -> Any:
        slopes = self.rows - self.dof - self.has_intercept
        return None if self.uncertainty is None else special.fdtrc(slopes, self.dof, self.f)

    def confidence_intervals(self, level: float = 0.95) -> np.ndarray | None:
        """Give each coefficient's lower and upper bound, along the last axis."""
        if self.uncertainty is None:
            return None
        margin = self._quantile(level) * self.stderr
        return np.stack([self.theta - margin, self.theta + margin], axis=-1)

    def _quantile(self, level: float) -> float:
        return special.stdtrit(self.dof, (1 + check_level(level)) / 2)

    def predictor(self, interval: Interval | None = None, level: float = 0.95) -> Predictor:
        """Give an object that predicts a batch at a time, for data that does not fit in memory."""
        if interval is None:
            return Predictor(self.design, self._basis_theta, self._relations)
        if interval not in ("prediction", "confidence"):
            raise ValueError(f'interval is {interval!r}. Choose "prediction" or "confidence".')
        if self.uncertainty is None:
            raise ValueError(f"This model has no intervals: {self.why_no_uncertainty}.")
        if interval == "prediction" and self.uncertainty.kind != "classical":
            raise ValueError(
                "A prediction interval needs one variance for all rows, which robust errors do not "
                "assume. Ask for a confidence interval, or fit without robust errors."
            )
        noise = self.residual_sd_by_target * (interval == "prediction")
        return Predictor(
            self.design,
            self._basis_theta,
            self._relations,
            self.uncertainty,
            noise,
            self._quantile(level),
        )

    @overload
    def predict(self, x: Data, *, reading: Reading | None = None) -> np.ndarray: ...

    @overload
    def predict(
        self, x: Data, interval: Interval, level: float = 0.95, *, reading: Reading | None = None
    ) -> Predictions: ...

    def predict(
        self,
        x: Data,
        interval: Interval | None = None,
        level: float = 0.95,
        *,
        reading: Reading | None = None,
    ) -> np.ndarray | Predictions:
        """Predict each row of an array, or of a table whose columns go by name.

        A row that lacks a value gives NaN. With `interval` the result is (mean, lower, upper): for
        a new observation under "prediction", and for the mean under "confidence".
        """
        predictor = self.predictor(interval, level)
        results = predictor.all(x, reading)
        warn(predictor.notes.cautions)
        return Predictions(*map(self._shaped, results)) if interval else self._shaped(results[0])

    def sample(
        self, x: Data, y: Any = None, *, rows: int = 2000, reading: Reading | None = None
    ) -> Sample:
        """Draw up to so many of the data's rows, with their predictions, for a plot."""
        return draw(self.predictor(), x, y, rows, reading)

    def summary(self, level: float = 0.95) -> TextTable:
        """Give the coefficients and the verdict as text, which a notebook shows as a table."""
        return summary_table(self, level)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, whole or not at all. Of several processes, the first writes."""
        saving.write(self, path)

    def __repr__(self) -> str:
        return (
            f"<Model of {self.targets[:3]} with {len(self.names)} terms, from {self.rows:,} rows>"
        )


def load(path: str | os.PathLike[str]) -> Model:
    """Read a saved model. This runs no code from the file."""
    return Model(**saving.read(path))
