"""Draw some of the data's rows, with their predictions, for a plot."""

from typing import Any, NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.data.options import Reading
from linreg_jax.fitting.prediction import Predictor
from linreg_jax.sources.opening import Data, open_like
from linreg_jax.sources.source import joined


class Sample(NamedTuple):
    """Some of the data's rows: their numeric features, their targets and their predictions."""

    x: np.ndarray
    y: np.ndarray
    predicted: np.ndarray


def draw(predictor: Predictor, x: Data, y: Any, rows: int, reading: Reading | None) -> Sample:
    """Keep the rows that draw the lowest random keys, in one pass and bounded memory."""
    schema, random = predictor.design.schema, np.random.default_rng(0)
    source = open_like(schema, x, y, {"reading": reading}, weights_may_lack=True)
    kept = Rows(np.empty((0, len(schema.names))), np.empty((0, len(schema.targets))), np.empty(0))
    for chunk in source.chunks():
        keys = random.random(len(chunk.x))
        present = np.arange(len(keys)) if chunk.weights is None else np.flatnonzero(chunk.weights)
        best = present[_lowest(keys[present], rows)]
        drawn = Rows(np.asarray(chunk.x[best]), np.asarray(chunk.y[best]), keys[best])
        both = joined([kept, drawn])
        kept = both.take(_lowest(both.weights, rows))
    return Sample(kept.x, kept.y, predictor.all(kept.x, None)[0])


def _lowest(keys: Any, count: int) -> np.ndarray:
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.sort(np.argpartition(keys, count)[:count])
