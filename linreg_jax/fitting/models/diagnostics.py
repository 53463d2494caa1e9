"""A fitted model beside rows whose targets are known: its score, and each row's influence."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from linreg_jax.core.arrays import Rows, as_array, as_columns
from linreg_jax.core.moments import Moments, block_moments
from linreg_jax.core.passes import accumulate
from linreg_jax.data.given import Data, table_parts
from linreg_jax.data.messages import counted, listed
from linreg_jax.data.options import Reading, as_names
from linreg_jax.data.schema import GIVEN_WEIGHTS
from linreg_jax.fitting.models.estimates import Estimates
from linreg_jax.fitting.models.prediction import Predictor
from linreg_jax.sources import checks, devices
from linreg_jax.sources.dispatch import open_like

FITS_ITSELF = 1 - 1e-8
"""The leverage from which a row's residual is only rounding."""


@dataclasses.dataclass
class LabelledData:
    """Data with its targets. It gives the rows that can be predicted, with their positions."""

    predictor: Predictor
    x: Data
    y: Any
    weights: Any
    reading: Reading | None
    count: int = 0
    """Of all rows so far."""

    def __iter__(self) -> Iterator[tuple[np.ndarray, Rows]]:
        lacking = 0
        for places, rows in self._of_arrays() if table_parts(self.x) is None else self._of_table():
            checks.check_weights(rows, places[0])
            known = checks.finite_rows(rows.x) & checks.finite_rows(rows.y)
            lacking += int((~known).sum())
            yield (places, rows) if known.all() else (places[known], rows.take(known))
        if lacking:
            self.predictor.caution(f"Left out {counted(lacking, 'row')} with a missing value.")

    def _of_arrays(self) -> Iterator[tuple[np.ndarray, Rows]]:
        source = open_like(self.predictor.design.schema, self.x, self.y, {"weights": self.weights})
        for chunk in source.chunks():
            for start, block in devices.host_blocks(chunk):
                rows = block._replace(x=self.predictor.checked(block.x)).astype(np.float64)
                yield self.count + start + np.arange(len(block.x)), rows
            self.count += len(chunk.x)

    def _of_table(self) -> Iterator[tuple[np.ndarray, Rows]]:
        """Read the target and the weights by their fitted names, unless they come as arrays."""
        design, schema = self.predictor.design, self.predictor.design.schema
        y = self._beside(self.y, design.targets)
        weights = self._beside(self.weights, [schema.weights.name] if schema.weights else [])
        is_named = weights is None and schema.weights and schema.weights.name != GIVEN_WEIGHTS
        roles = schema.targets if y is None else (), schema.weights if is_named else None
        given = [len(values) for values in (y, weights) if values is not None]
        for batch, _ in self.predictor.read(self.x, self.reading, schema.with_roles(*roles)):
            places = self.count + np.flatnonzero(batch.complete)
            self.count += len(batch.complete)
            for chunk in batch.chunks() if self.count <= min(given, default=np.inf) else ():
                own, places = np.split(places, [len(chunk.x)])
                rows = Rows(*chunk) if y is None else Rows(chunk.x, y[own], chunk.weights)
                yield own, rows if weights is None else rows._replace(weights=weights[own, 0])
        if set(given) - {self.count} or (y is not None and y.shape[1] != len(design.targets)):
            raise ValueError(
                f"y or the weights do not match the table's {counted(self.count, 'row')}."
            )

    @staticmethod
    def _beside(values: Any, fitted: list[str]) -> np.ndarray | None:
        is_list = isinstance(values, list | tuple) and all(isinstance(v, str) for v in values)
        if isinstance(values, str) or is_list:
            if list(as_names(values)) != fitted:
                raise ValueError(
                    f"The model was not fitted with {listed(as_names(values))}. Give that column "
                    "its fitted name, or pass it as an array."
                )
            return None
        return None if values is None else as_columns(np.asarray(as_array(values), np.float64))


def evaluate(data: LabelledData) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Give the count of rows, and each target's RMSE, MAE and R²."""

    def moments(rows: Rows) -> Moments:
        residuals = rows.y - data.predictor.of_rows(rows.x)[0]
        columns = np.hstack([rows.y, residuals**2, abs(residuals)])
        return block_moments(Rows(columns[:, :0], columns, rows.weights))

    blocks = (rows.present() for _, rows in data)
    if (total := accumulate(moments(rows) for rows in blocks if len(rows.y))) is None:
        raise ValueError("There are no rows to score: none has both a prediction and a target.")
    _, squares, sizes = np.split(total.mean, 3)
    variance = total.y_variance[: len(squares)]
    return (
        int(total.rows),
        squares**0.5,
        sizes,
        1 - squares / np.where(variance > 0, variance, np.nan),
    )


def influence(model: Estimates, data: LabelledData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each row's residuals, leverage and Cook's distances, with NaN for what is not known."""
    k, found = len(model.targets), []
    for places, rows in data:
        if _lacks_weights(model, rows):
            raise ValueError("The model was fitted with weights. Pass the same ones as weights=.")
        residuals, leverage = rows.y - data.predictor.of_rows(rows.x)[0], leverages(model, rows)
        with np.errstate(all="ignore"):
            squares = rows.weights_or_ones[:, None] * (residuals / model.residual_sd_by_target) ** 2
            squares *= model.rows / model._weight if model.loss is None else np.nan
        cooks = squares * cooks_factor(leverage)[:, None] / (model.rows - model.dof)
        found.append((places, np.column_stack([residuals, leverage, cooks])))
    table = np.full((data.count, 2 * k + 1), np.nan)
    for places, figures in found:
        table[places] = figures
    return table[:, :k], table[:, k], table[:, k + 1 :]


def cooks_factor(leverage: np.ndarray) -> np.ndarray:
    """Give the factor of a squared residual in Cook's distance. A row that fits itself gets NaN."""
    return leverage / np.where(leverage < FITS_ITSELF, 1 - leverage, np.nan) ** 2


def _lacks_weights(model: Estimates, rows: Rows) -> bool:
    is_weighted = abs(model._weight - model.rows) > 0 or abs(model._log_weight) > 0  # or unknown
    return is_weighted and rows.weights is None


def leverages(model: Estimates, rows: Rows) -> np.ndarray:
    errors = model._classical
    if errors is None or model._effects is not None or _lacks_weights(model, rows):
        return np.full(len(rows.y), np.nan)
    variances = errors.variances_of_mean(model.design.expand(rows.x))[:, 0]
    return rows.weights_or_ones / model._weight * variances
