"""Watch all rows' residuals go by, for what a random sample would miss: order and outliers."""

from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.fitting.models.diagnostics import FITS_ITSELF, cooks_factor, leverages
from linreg_jax.fitting.models.estimates import Estimates
from linreg_jax.fitting.models.prediction import Predictor
from linreg_jax.sources import hosts

MAX_COOKS = 0.5
"""The usual limit of Cook's distance, beyond which a row deserves a look."""

_MOST_INFLUENTIAL = 20


class Residuals(NamedTuple):
    """Some rows under a model. Each array has a row for each, and a column for each target."""

    y: np.ndarray
    predicted: np.ndarray
    scaled: np.ndarray
    """The residual times the root of the row's weight, which gives all rows one variance."""
    leverage: np.ndarray
    """One column, of NaN if the model does not tell it."""

    def take(self, rows: np.ndarray) -> "Residuals":
        return Residuals(*(array[rows] for array in self))

    @property
    def adjusted(self) -> np.ndarray:
        """Divide the scaled residuals by √(1 − leverage). A row that fits itself gets NaN."""
        leverage = np.nan_to_num(self.leverage)
        return self.scaled / np.sqrt(np.where(leverage < FITS_ITSELF, 1 - leverage, np.nan))

    @property
    def influence(self) -> np.ndarray:
        """Cook's distance, times the count of coefficients and the residual variance."""
        return self.scaled**2 * cooks_factor(self.leverage)


class AllRows(NamedTuple):
    rows: int
    serial_correlation: np.ndarray
    """Of each residual with the one before it. It is NaN for a target by which rows are sorted."""
    sd: np.ndarray
    """Of the scaled residuals, once they are `adjusted`."""
    influential: Residuals
    """The rows with the largest Cook's distances, or none if the model does not tell leverage."""
    coefficients: int

    @property
    def cooks(self) -> np.ndarray:
        """Give the influential rows' Cook's distances."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.influential.influence / self.sd**2 / self.coefficients)


class ResidualMonitor:
    def __init__(self, model: Estimates, predictor: Predictor) -> None:
        self._model, self._predictor = model, predictor
        k, self.saw_weights = len(model.targets), False
        self._count, self._sums = 0, np.zeros((5, k))
        none = np.zeros((0, k))
        self._last = self._influential = Residuals(none, none, none, none[:, :1])

    def residuals(self, rows: Rows) -> Residuals:
        predicted = self._predictor.of_rows(rows.x)[0]
        scaled = (rows.y - predicted) * np.sqrt(rows.weights_or_ones)[:, None]
        leverage = (
            leverages(self._model, rows) if self._model.loss is None else np.nan * scaled[:, 0]
        )
        return Residuals(rows.y, predicted, scaled, leverage[:, None])

    def add(self, block: Rows) -> None:
        """Take in the next rows."""
        if not len((block := block.present()).x):
            return
        found, self.saw_weights = self.residuals(block), block.weights is not None
        y, _, scaled, _ = _joined([self._last, found])
        powers = found.scaled, found.scaled**2, scaled[1:] * scaled[:-1]
        self._sums += [terms.sum(axis=0) for terms in (*powers, y[1:] > y[:-1], y[1:] < y[:-1])]
        self._count, self._last = self._count + len(block.x), found.take(np.array([-1]))
        if np.isfinite(found.leverage).all():
            self._influential = self._most_influential([self._influential, found])

    def _most_influential(self, parts: list[Residuals]) -> Residuals:
        rows, sd = _joined(parts), self._model.residual_sd_by_target
        influence = np.nan_to_num(rows.influence / np.where(sd > 0, sd, np.inf) ** 2).max(axis=1)
        if len(influence) <= _MOST_INFLUENTIAL:
            return rows
        return rows.take(np.argpartition(-influence, _MOST_INFLUENTIAL)[:_MOST_INFLUENTIAL])

    def all_rows(self) -> AllRows:
        shares = hosts.gather(lambda: [self._count, self._sums, self._influential])
        counts, sums, influential = zip(*shares, strict=True)
        count, (total, squares, lagged, rises, falls) = sum(counts), np.sum(sums, axis=0)
        model = self._model
        largest = self._most_influential(list(influential))
        dof = count * (model.dof / model.rows if len(largest.y) else 1)
        with np.errstate(all="ignore"):
            offset = total**2 / count  # a quantile's residuals are not centred on 0
            serial = np.where(rises * falls, (lagged - offset) / (squares - offset), np.nan)
            sd = np.sqrt(squares / dof)
        return AllRows(count, serial, sd, largest, model.rows - model.dof)


def _joined(parts: list[Residuals]) -> Residuals:
    return Residuals(*map(np.concatenate, zip(*parts, strict=True)))
