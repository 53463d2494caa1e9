"""The figures of a fit: its coefficients, and how sure they are."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from linreg_jax.core.features import MAX_COLUMNS
from linreg_jax.core.losses import Huber, Quantile
from linreg_jax.core.moments import Moments
from linreg_jax.data.spellings import level_key
from linreg_jax.fitting.design import Design
from linreg_jax.fitting.inference import Uncertainty
from linreg_jax.solvers.relations import Relations
from linreg_jax.solvers.solution import History


def check_level(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level is {level}. It must lie between 0 and 1, such as 0.95.")
    return level


class AbsorbedEffects(NamedTuple):
    values: np.ndarray
    """A row for each level of each absorbed category, and a column for each target."""
    rank: int
    """How many of them the rows determine."""
    within_r2: np.ndarray


class FTest(NamedTuple):
    """The test that some coefficients are all 0."""

    f: Any
    p: Any
    dof: tuple[int, int]


class LevelEffects(dict[str, Any]):
    """The effect of each level, by its label. A number or a date finds its level too."""

    @functools.cached_property
    def _labels(self) -> dict[str, str]:
        return {level_key(label): label for label in self}

    def __missing__(self, level: Any) -> Any:
        if isinstance(level, str) or (key := level_key(str(level))) not in self._labels:
            raise KeyError(level)
        return self[self._labels[key]]

    def get(self, level: Any, default: Any = None) -> Any:
        try:
            return self[level]
        except KeyError:
            return default

    def __contains__(self, level: Any) -> bool:
        return self.get(level) is not None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """With several targets, each figure has a last axis for them.

    Where the formulas of uncertainty do not hold, their figures are None, and `why_no_uncertainty`
    says why. A column that was left out has the coefficient 0 and the standard error NaN.
    """

    design: Design
    _theta: np.ndarray
    _basis_theta: np.ndarray
    """θ in the design's basis, with which the model predicts."""
    _relations: Relations | None
    has_intercept: bool
    loss: Huber | Quantile | str | None
    """With the δ that was used, or the name of a user's own. None is squared error."""
    l1: Any
    l2: Any
    """Each as it was given: a number or an array."""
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
    _effects: AbsorbedEffects | None = None
    _weight: float = math.nan
    _log_weight: float = math.nan
    """The sums of the weights and of their logarithms."""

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
        """R², which is uncentred where there is no intercept, and NaN under another loss."""
        return self._shaped(self.r2_by_target)

    @functools.cached_property
    def effects(self) -> dict[str, LevelEffects]:
        """For each absorbed category, what each level adds to a prediction."""
        schema, found, start = self.design.schema, {}, 0
        for name in schema.absorbed:
            assert self._effects is not None
            labels = schema.by_name[name].labels
            values = self._shaped(self._effects.values[start : (start := start + len(labels))])
            found[name] = LevelEffects(zip(labels, values.tolist(), strict=True))
        return found

    @property
    def within_r2(self) -> Any:
        """The share that the features explain of what absorbed effects leave, or else None."""
        return self._effects and self._shaped(self._effects.within_r2)

    @property
    def estimated_slopes(self) -> int:
        return self.rows - self.dof - (self._effects.rank if self._effects else self.has_intercept)

    @property
    def residual_sd(self) -> Any:
        return self._shaped(self.residual_sd_by_target)

    @property
    def adjusted_r2(self) -> Any:
        if self.uncertainty is None:
            return None
        return (
            1 - (1 - self.r2) * (self.rows - bool(self.has_intercept or self._effects)) / self.dof
        )

    @functools.cached_property
    def stderr(self) -> Any:
        if self.uncertainty is None:
            return None
        errors = self.uncertainty.stderr(self.design.basis)
        errors[0] = errors[0] if self.has_intercept else np.nan
        return self._shaped(errors)

    @property
    def t(self) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return None if self.uncertainty is None else self._tested(self.theta / self.stderr)

    @property
    def test_dof(self) -> int:
        """The degrees of freedom of t and F: one less than the clusters, or else `dof`."""
        return (self.uncertainty and self.uncertainty.dof) or self.dof

    def _tested(self, statistic: Any) -> Any:
        assert self.uncertainty is not None
        return np.where(self._shaped(self.uncertainty.exact), np.nan, statistic)[()]

    @property
    def p(self) -> Any:
        """Two-sided p-values, from Student's t."""
        return None if self.uncertainty is None else 2 * special.stdtr(self.test_dof, -abs(self.t))

    @property
    def f(self) -> Any:
        """The statistic for the test that all slopes are 0."""
        return None if self.uncertainty is None else self._tested(self._shaped(self.uncertainty.f))

    @property
    def f_p(self) -> Any:
        slopes = self.estimated_slopes
        return None if self.uncertainty is None else special.fdtrc(slopes, self.test_dof, self.f)

    def test(self, *names: Any) -> FTest:
        """Test whether some features or terms, such as all levels of a category, are all 0."""
        if self.uncertainty is None:
            raise ValueError(f"This model has no tests: {self.why_no_uncertainty}.")
        is_tested = np.zeros(len(self._theta), bool)
        for name in (n for own in names for n in (own if isinstance(own, list | tuple) else [own])):
            columns = (
                None if str(name) == "intercept" else self.design.columns_named(name, "The test")
            )
            is_tested[
                slice(1) if columns is None else slice(columns.start + 1, columns.stop + 1)
            ] = True
        if not is_tested.any():
            raise ValueError('Name what to test, as in test("region").')
        f, count = self.uncertainty.f_of(self._theta, np.flatnonzero(is_tested), self.design.basis)
        f = self._tested(self._shaped(f))
        return FTest(f, special.fdtrc(count, self.test_dof, f), (count, self.test_dof))

    @property
    def covariance(self) -> np.ndarray | None:
        """That of θ, with NaN for an entry that has no standard error."""
        if (errors := self.uncertainty) is None:
            return None
        if len(self._theta) > MAX_COLUMNS + 1:
            raise ValueError(
                f"A covariance is formed for up to {MAX_COLUMNS:,} terms. Use stderr or test()."
            )
        each = [s**2 * errors.of(t, self.design.basis).dense() for t, s in enumerate(errors.scale)]
        unknown = 0 * self.stderr.reshape(self._theta.shape)
        return self._shaped(np.stack(each, axis=-1) + unknown + unknown[:, None])

    @property
    def _classical(self) -> Uncertainty | None:
        errors = self.uncertainty
        return errors if errors is None or errors.kind == "classical" else errors.classical

    @property
    def vif(self) -> np.ndarray | None:
        """By how much the other columns inflate each entry's variance. The intercept has NaN."""
        if self._classical is None:
            return None
        covariance, factors = (
            self._classical.of(0, self.design.basis),
            np.full(len(self._theta), np.nan),
        )
        slopes = 1 + np.flatnonzero(covariance.deviations[1:] > 0)
        factors[slopes] = covariance.among(slopes).inflation()
        return factors

    @property
    def aic(self) -> Any:
        return self._criterion(2)

    @property
    def bic(self) -> Any:
        return self._criterion(math.log(self.rows))

    def _criterion(self, price: float) -> Any:
        """Give −2 · the log-likelihood under normal noise, and a price for each coefficient."""
        if self.uncertainty is None or self.loss is not None or math.isnan(self._log_weight):
            return None
        variance = self.residual_sd**2 * self.dof / self.rows * self._weight / self.rows
        with np.errstate(divide="ignore"):
            misfit = self.rows * (np.log(2 * np.pi * variance) + 1) - self._log_weight
        return misfit + price * (self.rows - self.dof)

    def table(self, level: float = 0.95) -> dict[str, Any]:
        """Give a row for each term, as a dict of columns that pandas and Polars take."""
        terms, k, bounds = (
            slice(not self.has_intercept, None),
            len(self.targets),
            self.confidence_intervals(level),
        )
        figures = {"coefficient": self.theta, "stderr": self.stderr, "t": self.t, "p": self.p}
        figures |= {
            name: None if bounds is None else bounds[..., side]
            for side, name in enumerate(["lower", "upper"])
        }
        names = self.design.names[terms]
        table: dict[str, Any] = (
            {} if self.design.one_target else {"target": [t for t in self.targets for _ in names]}
        )
        table["term"] = names * k
        for name, values in figures.items():
            values = self._theta * np.nan if values is None else values.reshape(-1, k)
            table[name] = values[terms].T.ravel()
        return table

    def confidence_intervals(self, level: float = 0.95) -> np.ndarray | None:
        """Give each coefficient's lower and upper bound, along the last axis."""
        if self.uncertainty is None:
            return None
        margin = self._quantile(level) * self.stderr
        return np.stack([self.theta - margin, self.theta + margin], axis=-1)

    def _quantile(self, level: float) -> float:
        return special.stdtrit(self.test_dof, (1 + check_level(level)) / 2)
