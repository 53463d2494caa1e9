"""The P in θ := θ − α·P·∇J, as a change of coordinates θ = T·φ with P = T·Tᵀ.

θ is that of the standardised columns. No row is ever transformed for it.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from linreg_jax.core.arrays import EPS, AnyArray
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
    beyond: Callable[[np.ndarray], AnyArray] = lambda gradient: 0.0
    """∇Jᵀ·P·∇J across the slopes that φ does not span, where the ridge alone bends J."""

    def theta(self, phi: np.ndarray) -> np.ndarray:
        slopes = self.times(phi[1:])
        return np.concatenate([phi[:1] - self.offset @ slopes, slopes])

    def gradient(self, gradient: np.ndarray) -> np.ndarray:
        """Turn the gradient by θ into that by φ."""
        centred = gradient[1:] - self.offset[:, None] * gradient[:1]
        return np.concatenate([gradient[:1], self.transposed_times(centred)])

    def squared_length(self, gradient: np.ndarray) -> np.ndarray:
        """Give ∇Jᵀ·P·∇J for each target."""
        return (self.gradient(gradient) ** 2).sum(axis=0) + self.beyond(gradient[1:])

    def features(self, x: np.ndarray) -> np.ndarray:
        """Give the columns whose slopes φ holds, for standardised rows."""
        return self.transposed_times((x - self.offset).T).T


def preconditioner(
    scaling: Scaling, factor: Factor, l2: AnyArray, spans: np.ndarray | None
) -> Preconditioner:
    if scaling == "whiten":
        return whitening(factor.standardised, l2)
    spans = factor.sd if spans is None else np.where(spans > 0, spans, factor.sd)
    shift, scale = shift_and_scale(scaling, factor.x_mean, factor.sd, spans)
    stretch = factor.sd / scale

    def times(slopes: np.ndarray) -> np.ndarray:
        return stretch[:, None] * slopes

    return Preconditioner((shift - factor.x_mean) / factor.sd, len(scale), times, times, stretch)


def whitening(factor: Factor, l2: AnyArray) -> Preconditioner:
    """Make P the inverse of the covariance plus l2. For wide data, φ spans only the rows."""
    if not factor.is_wide:
        root = factor.root
        if np.any(l2):
            root = dataclasses.replace(factor, target=factor.target[:, :1]).ridge(l2).root
        return Preconditioner(
            factor.x_mean,
            len(root),
            lambda slopes: solve_triangle(root, slopes),
            lambda gradient: solve_triangle(root, gradient, transposed=True),
        )
    if np.ptp(l2):
        return _uneven_whitening(factor, l2[:, 0])
    u, singular = factor.principal_axes(ridge := float(np.max(l2)))
    axes = u / singular  # V = rootᵀ·U / s is never formed
    scaled = axes / np.sqrt(singular**2 + ridge)

    def beyond(gradient: np.ndarray) -> AnyArray:
        along = ((axes.T @ (factor.root @ gradient)) ** 2).sum(axis=0) if ridge else np.inf
        return np.maximum((gradient**2).sum(axis=0) - along, 0) / (ridge or 1)

    return Preconditioner(
        factor.x_mean,
        len(singular),
        lambda slopes: factor.root.T @ (scaled @ slopes),
        lambda gradient: scaled.T @ (factor.root @ gradient),
        beyond=beyond,
    )


def _uneven_whitening(factor: Factor, l2: np.ndarray) -> Preconditioner:
    """Whiten wide data whose columns have different ridges, or none.

    In units that make each ridge 1, the optimum of those columns lies in the span of their rows.
    """
    free, (r, n) = l2 == 0, factor.root.shape
    units = 1 / np.sqrt(l2[~free, None])
    held, loose = (np.linalg.qr(a)[0] for a in (units * factor.root.T[~free], factor.root.T[free]))
    basis = np.zeros((n, (count := held.shape[1]) + loose.shape[1]))
    basis[~free, :count], basis[free, count:] = units * held, loose
    stacked = np.vstack([factor.root @ basis, np.eye(count, basis.shape[1])])
    _, singular, axes = np.linalg.svd(stacked, full_matrices=False)
    real = singular > EPS * singular[0] * max(r, n)
    matrix = basis @ (axes[real].T / singular[real])

    def beyond(gradient: np.ndarray) -> np.ndarray:
        gradient = units * gradient[~free]
        return ((gradient - held @ (held.T @ gradient)) ** 2).sum(axis=0)

    return Preconditioner(
        factor.x_mean, matrix.shape[1], matrix.__matmul__, matrix.T.__matmul__, beyond=beyond
    )
