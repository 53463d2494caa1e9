"""The P in θ := θ − α·P·∇J, as a change of coordinates θ = T·φ with P = T·Tᵀ.

θ is that of the standardised columns. No row is ever transformed for it.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from linreg_jax.core.scaling import Scaling, shift_and_scale
from linreg_jax.solvers.factor import Factor, solve_triangle


@dataclasses.dataclass(frozen=True)
class Preconditioner:
    offset: np.ndarray
    """The point, in standardised columns, at which φ₀ is the prediction."""
    size: int
    """How many slopes φ has."""
    times: Callable[[np.ndarray], np.ndarray]
    transposed_times: Callable[[np.ndarray], np.ndarray]
    stretch: np.ndarray | None = None
    """T's diagonal, if it mixes no slopes."""

    def theta(self, phi: np.ndarray) -> np.ndarray:
        slopes = self.times(phi[1:])
        return np.concatenate([phi[:1] - self.offset @ slopes, slopes])

    def gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Turn the gradient by θ into that by φ."""
        centred = gradient[1:] - self.offset[:, None] * gradient[:1]
        return np.concatenate([gradient[:1], self.transposed_times(centred)])

    def features(self, x: np.ndarray) -> np.ndarray:
        """Give the columns whose slopes φ holds, for standardised rows."""
        return self.transposed_times((x - self.offset).T).T


def preconditioner(
    scaling: Scaling, factor: Factor, l2: float, spans: np.ndarray | None
) -> Preconditioner:
    if scaling == "whiten":
        return whitening(factor.standardised, l2)
    spans = factor.sd if spans is None else np.where(spans > 0, spans, factor.sd)
    shift, scale = shift_and_scale(scaling, factor.x_mean, factor.sd, spans)
    stretch = factor.sd / scale

    def times(slopes: np.ndarray) -> np.ndarray:
        return stretch[:, None] * slopes

    return Preconditioner((shift - factor.x_mean) / factor.sd, len(scale), times, times, stretch)


def whitening(factor: Factor, l2: float) -> Preconditioner:
    """Make P the inverse of the covariance plus l2. For wide data, φ spans only the rows."""
    if not factor.is_wide:
        root = factor.root
        if l2:
            root = dataclasses.replace(factor, target=factor.target[:, :1]).ridge(l2).root
        return Preconditioner(
            factor.x_mean,
            len(root),
            lambda slopes: solve_triangle(root, slopes),
            lambda gradient: solve_triangle(root, gradient, transposed=True),
        )
    u, singular = factor.principal_axes(l2)
    u = u / (singular * np.sqrt(singular**2 + l2))  # the axes V = rootᵀ·U / s are never formed
    return Preconditioner(
        factor.x_mean,
        len(singular),
        lambda slopes: factor.root.T @ (u @ slopes),
        lambda gradient: u.T @ (factor.root @ gradient),
    )
