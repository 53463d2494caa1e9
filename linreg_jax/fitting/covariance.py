"""A covariance as a diagonal and a few columns, which is tested and inverted without forming it."""

from typing import NamedTuple

import numpy as np


class Covariance(NamedTuple):
    """diag(own) + root · diag(signs) · rootᵀ."""

    root: np.ndarray
    signs: np.ndarray
    own: np.ndarray

    @property
    def deviations(self) -> np.ndarray:
        if not self.own.any() and (self.signs > 0).all():  # squares might overflow
            return np.hypot.reduce(self.root, axis=1, initial=0)
        return np.sqrt(np.maximum(self.root**2 @ self.signs + self.own, 0))

    def dense(self) -> np.ndarray:
        return self.root * self.signs @ self.root.T + np.diag(self.own)

    def among(self, places: np.ndarray) -> "Covariance":
        return Covariance(self.root[places], self.signs, self.own[places])

    def wald(self, values: np.ndarray) -> float:
        """Give vᵀ·C⁻¹·v, or NaN if there is no inverse."""
        if (inverse := self._inverse_correlation()) is None:
            return np.nan
        values = values / self.deviations
        return float(values**2 @ inverse.own + (values @ inverse.root) ** 2 @ inverse.signs)

    def inflation(self) -> np.ndarray:
        """Give the diagonal of the inverse correlation: for slopes, their variance inflation."""
        inverse = self._inverse_correlation()
        return self.own * np.nan if inverse is None else inverse.deviations**2

    def _inverse_correlation(self) -> "Covariance | None":
        """By Woodbury's identity, only the entries with no diagonal need a dense solve.

        For D + R·S·Rᵀ, with Z the entries where D is 0 and D⁺ its inverse elsewhere, the inverse is
        D⁺ + B·K⁻¹·Bᵀ, where B = [I_Z, −D⁺·R] and K = [[0, R_Z], [R_Zᵀ, −S − Rᵀ·D⁺·R]].
        """
        sizes = self.deviations
        if not (np.isfinite(sizes).all() and sizes.all() and len(sizes)):
            return None
        root, own = self.root / sizes[:, None], self.own / sizes**2
        if not (alone := own > 1e-12).any() and (self.signs > 0).all():
            axes, singular, _ = np.linalg.svd(root, full_matrices=False)
            is_regular = len(singular) == len(root) and singular[-1] > 1e-14 * singular[0]
            return Covariance(axes / singular, np.ones(len(root)), own) if is_regular else None
        diagonal, count = alone / np.where(alone, own, 1), int((~alone).sum())
        corner = -np.diag(self.signs) - root.T * diagonal @ root
        system = np.block([[np.zeros((count, count)), root[~alone]], [root[~alone].T, corner]])
        sides = np.hstack([np.zeros((len(root), count)), -diagonal[:, None] * root])
        sides[~alone, :count] = np.eye(count)
        values, vectors = np.linalg.eigh(system)
        return Covariance(sides @ vectors / np.sqrt(abs(values)), np.sign(values), diagonal)
