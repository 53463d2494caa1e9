"""Retrace a fit's plain descent, of which only the costs were recorded.

Along a principal axis of curvature λ, each step multiplies the distance to the optimum by 1 − α·λ.
So there is no loop to compile.
"""

import numpy as np

from linreg_jax.fitting.data_moments import equivalent_rows
from linreg_jax.fitting.models.model import Model

_MAX_TERMS = 200
_MAX_STEPS = 20_000


class Replay:
    def __init__(self, model: Model, steps: int) -> None:
        x, y = equivalent_rows(model.moments)
        self.x, self.y, self.steps = x, y.ravel() - y.mean(), steps
        design = np.column_stack([np.ones(len(x)), x])
        ridge = model.l2 * np.diag(np.arange(design.shape[1]) > 0)
        curvatures, axes = np.linalg.eigh(design.T @ design / len(x) + ridge)
        is_real = curvatures > 1e-13 * curvatures[-1]
        self._curvatures, self._axes = curvatures[is_real], axes[:, is_real]
        self._start = -self._axes.T @ (design.T @ self.y) / len(x) / self._curvatures
        self.optimum, self.largest_stable_alpha = -self._axes @ self._start, 2 / curvatures[-1]

    @classmethod
    def of(cls, model: Model) -> "Replay | None":
        """Give None unless the retraced costs are the recorded ones."""
        history, is_small = model.history, 2 <= len(model._theta) <= _MAX_TERMS
        if history is None or model.moments is None or len(model.targets) > 1 or not is_small:
            return None
        steps = history.steps if history.whitened_at is None else history.whitened_at
        if np.ndim(model.l2) or not 0 < steps <= _MAX_STEPS:
            return None
        replay, recorded = cls(model, steps), history.costs[: steps + 1]
        return (
            replay
            if np.allclose(replay.costs(history.alpha), recorded, 1e-6, 1e-9 * recorded[0])
            else None
        )

    @np.errstate(all="ignore")
    def _offsets(self, alpha: float) -> np.ndarray:
        return self._start * (1 - alpha * self._curvatures) ** np.arange(self.steps + 1)[:, None]

    def path(self, alpha: float) -> np.ndarray:
        return self.optimum + self._offsets(alpha) @ self._axes.T

    @np.errstate(all="ignore")
    def costs(self, alpha: float) -> np.ndarray:
        excess = self._offsets(alpha) ** 2 @ self._curvatures / 2
        return np.mean(self.y**2) / 2 - excess[0] + excess
