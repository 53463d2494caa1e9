"""The compiled loop's φ: preconditioned, in a unit of y, and padded to a common shape."""

import dataclasses
import functools

import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows
from linreg_jax.core.compiling import padded_size
from linreg_jax.core.loop import Objective
from linreg_jax.core.losses import Loss
from linreg_jax.core.penalty import Penalty
from linreg_jax.solvers.preconditioner import Preconditioner
from linreg_jax.solvers.problem import LeastSquares, Problem


@dataclasses.dataclass(frozen=True)
class Coordinates:
    problem: Problem
    preconditioner: Preconditioner
    unit: float = 1.0

    @property
    def shape(self) -> tuple[int, int]:
        k = len(self.problem.y_centre)  # another loss may have a parameter for each target
        targets = padded_size(k) if isinstance(self.problem, LeastSquares) else k
        return padded_size(self.preconditioner.size) + 1, targets

    def theta(self, phi: AnyArray) -> np.ndarray:
        used = np.asarray(phi)[: self.preconditioner.size + 1, : len(self.problem.y_centre)]
        return self.problem.feasible(self.preconditioner.theta(self.unit * used))

    def padded(self, phi: np.ndarray) -> np.ndarray:
        return _padded(phi, self.shape)

    def flat(self, first: np.ndarray) -> np.ndarray:
        """Give the φ with this first row, whose slopes are as near 0 as the bounds allow."""
        phi = self.padded(first)
        return np.vstack([phi[0], self.penalty.clipped(phi[1:])])

    @functools.cached_property
    def penalty(self) -> Penalty:
        """The penalty on φ or, under whitening, on the slopes that it is mixed into."""
        penalty, stretch = self.problem.penalty, self.preconditioner.stretch
        n = len(self.problem.factor.columns)
        if stretch is not None:
            penalty = penalty.scaled(stretch[:, None] * self.unit, self.unit**-2)
        return penalty.map(lambda values: _padded(values + np.zeros((n, 1)), (padded_size(n), 1)))

    @functools.cached_property
    def _mixing(self) -> np.ndarray:
        mixing = self.preconditioner.times(np.eye(self.preconditioner.size))
        return _padded(mixing, (padded_size(len(mixing)), self.shape[0] - 1))

    def objective(self, rows: Rows, loss: Loss | None = None) -> Objective:
        """Give J of φ, on rows whose x is the standardised columns."""
        stretch, x = self.preconditioner.stretch, rows.x - self.preconditioner.offset
        x, mixing = (x, self._mixing) if stretch is None else (x * stretch, None)
        x = _padded(x, (*x.shape[:-1], padded_size(x.shape[-1])))
        rows = Rows(x, _padded(rows.y, (*rows.y.shape[:-1], self.shape[1])), rows.weights)
        unit = None if self.unit == 1 else np.float64(self.unit)
        return Objective(rows, self.penalty, unit, loss, mixing, self.problem.intercept)

    def equivalent_objective(self) -> Objective:
        assert isinstance(self.problem, LeastSquares)
        return self.objective(
            self.problem.equivalent_rows(padded_size(len(self.problem.factor.root)))
        )

    def largest_stable_alpha(self) -> float:
        """Give 2 / λ, for the greatest curvature λ of squared error in these coordinates."""
        problem, stretch = self.problem, self.preconditioner.stretch
        if stretch is None or not len(stretch):
            return 2.0
        root = problem.factor.standardised.root * stretch
        design = np.zeros((len(root) + 1, len(stretch) + 1))
        penalty = np.ravel(problem.penalty.l2) * stretch**2
        design[0, 0], design[0, 1:] = problem.intercept, -self.preconditioner.offset * stretch
        design[1:, 1:] = root
        if problem.factor.is_wide:
            return 2 / (np.linalg.eigvalsh(design @ design.T)[-1] + penalty.max())
        return 2 / np.linalg.eigvalsh(design.T @ design + np.diag([0, *penalty]))[-1]


def _padded(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape == shape:
        return array
    full = np.zeros(shape)
    full[tuple(map(slice, array.shape))] = array
    return full
