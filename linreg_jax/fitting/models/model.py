"""A fitted model: its coefficients, how sure they are, and its predictions."""

import os
from typing import Any, overload

import numpy as np

from linreg_jax.core.arrays import is_traced
from linreg_jax.data.given import Data
from linreg_jax.data.notes import warn
from linreg_jax.data.options import Reading
from linreg_jax.fitting.models import diagnostics, saving
from linreg_jax.fitting.models.estimates import Estimates
from linreg_jax.fitting.models.prediction import Interval, Predictions, Predictor
from linreg_jax.fitting.models.sample import Sample, draw
from linreg_jax.fitting.models.summary import TextTable, summary_table


class Model(Estimates):
    """A fitted linear model, as `fit` and `load` return it.

    `theta` holds the intercept and the coefficients, in the order of `names`. With several targets,
    each figure that depends on the target has a last axis for them. Where there are no standard
    errors, `stderr` and the figures that need it are None, and `why_no_uncertainty` says why.
    """

    def predictor(self, interval: Interval | None = None, level: float = 0.95) -> Predictor:
        """Give an object whose `batches(table)` predicts a large table a batch at a time."""
        if interval is None:
            effects = [self._effects.values] if self._effects else []
            theta = np.vstack([self._basis_theta, *effects]) if effects else self._basis_theta
            return Predictor(self.design, theta, self._relations)
        if interval not in ("prediction", "confidence"):
            raise ValueError(f'interval is {interval!r}. Choose "prediction" or "confidence".')
        if self.uncertainty is None:
            raise ValueError(f"This model has no intervals: {self.why_no_uncertainty}.")
        if self._effects is not None:
            raise ValueError(
                "This model has no intervals, as absorbed effects have no standard errors. Make "
                "the category a feature instead."
            )
        if interval == "prediction" and self.loss is not None:
            raise ValueError(
                "A prediction interval needs normal noise, which this loss does not assume. Ask "
                "for a confidence interval, or fit the two quantiles that you want as bounds."
            )
        if interval == "prediction" and self.uncertainty.kind != "classical":
            raise ValueError(
                "A prediction interval needs one variance for all rows, which these errors do not "
                "assume. Ask for a confidence interval, or fit without robust errors."
            )
        noise = self.residual_sd_by_target if interval == "prediction" else 0.0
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
        """Predict each row of an array, or of a table, whose columns are found by name.

        A row that lacks a value gives NaN. With `interval` the result is (mean, lower, upper): for
        a new observation under "prediction", and for the mean under "confidence". Under `jit`,
        `vmap` or `grad`, x is an array of the features, and the result is traced.
        """
        predictor = self.predictor(interval, level)
        if is_traced(x):
            return self._shaped(predictor.traced(x))
        results = predictor.all(x, reading)
        warn([*predictor.notes.cautions, *predictor.about_targets()])
        return Predictions(*map(self._shaped, results)) if interval else self._shaped(results[0])

    def evaluate(
        self, x: Data, y: Any = None, *, weights: Any = None, reading: Reading | None = None
    ) -> dict[str, Any]:
        """Score the predictions on rows with known targets: "rows", "rmse", "mae" and "r2".

        A table's target and weights are the columns that were fitted, unless they are given.
        """
        data = diagnostics.LabelledData(self.predictor(), x, y, weights, reading)
        rows, *scores = diagnostics.evaluate(data)
        warn(data.predictor.notes.cautions)
        return {
            "rows": rows,
            **dict(zip(("rmse", "mae", "r2"), map(self._shaped, scores), strict=True)),
        }

    def influence(
        self, x: Data, y: Any = None, *, weights: Any = None, reading: Reading | None = None
    ) -> dict[str, np.ndarray]:
        """Give each row's "residual", "leverage" and Cook's distance, "cooks", in the data's order.

        A row that was left out has NaN. Leverage needs standard errors and no absorbed effects, and
        Cook's distance also needs squared error.
        """
        data = diagnostics.LabelledData(self.predictor(), x, y, weights, reading)
        residual, leverage, cooks = diagnostics.influence(self, data)
        warn(data.predictor.notes.cautions)
        return {
            "residual": self._shaped(residual),
            "leverage": leverage,
            "cooks": self._shaped(cooks),
        }

    def sample(
        self,
        x: Data,
        y: Any = None,
        *,
        rows: int = 2000,
        weights: Any = None,
        reading: Reading | None = None,
    ) -> Sample:
        """Draw up to `rows` random rows, which the plots accept in place of the data."""
        return draw(self, self.predictor(), x, y, rows, {"weights": weights, "reading": reading})

    def summary(self, level: float = 0.95) -> TextTable:
        """Give the coefficients and statistics as text, which a notebook shows as a table."""
        return summary_table(self, level)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, completely or not at all. Only process 0 writes the file."""
        saving.write(self, path)

    def __repr__(self) -> str:
        return (
            f"<Model of {self.targets[:3]} with {len(self._theta)} terms, from {self.rows:,} rows>"
        )


def load(path: str | os.PathLike[str]) -> Model:
    """Read a saved model. This runs no code from the file."""
    return Model(**saving.read(path))
