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
        return self.preconditioner.theta(self.unit * used)

    def padded(self, phi: np.ndarray) -> np.ndarray:
        return _padded(phi, self.shape)

    @property
    def l1(self) -> np.ndarray | None:
        l1, stretch = self.problem.l1, self.preconditioner.stretch
        if not l1 or stretch is None:
            return None
        return _padded(l1 * stretch / self.unit, (self.shape[0] - 1,))[:, None]

    @functools.cached_property
    def _mixing(self) -> np.ndarray:
        mixing = self.preconditioner.times(np.eye(self.preconditioner.size))
        return _padded(mixing, (padded_size(len(mixing)), self.shape[0] - 1))

    def objective(self, rows: Rows, loss: Loss | None = None) -> Objective:
        """Give J of φ, on rows whose x is the standardised columns."""
        problem, stretch, (size, targets) = self.problem, self.preconditioner.stretch, self.shape
        x = rows.x - self.preconditioner.offset
        if stretch is None:
            l2, mixing = np.array(problem.l2), self._mixing
        else:
            x, l2, mixing = x * stretch, _padded(problem.l2 * stretch**2, (size - 1,)), None
        x = _padded(x, (*x.shape[:-1], padded_size(x.shape[-1])))
        rows = Rows(x, _padded(rows.y, (*rows.y.shape[:-1], targets)), rows.weights)
        unit = None if self.unit == 1 else np.float64(self.unit)
        return Objective(
            rows, Penalty(l2.reshape(-1, 1), self.l1), unit, loss, mixing, problem.intercept
        )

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
        design, penalty = np.zeros((len(root) + 1, len(stretch) + 1)), problem.l2 * stretch**2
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
