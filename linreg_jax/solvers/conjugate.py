"""Descent along conjugate directions, for a quadratic that is known only by its products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

type Operator = Callable[[np.ndarray], np.ndarray]


class Steps(NamedTuple):
    change: np.ndarray
    distance: np.ndarray
    """√(∇Jᵀ·P·∇J) at the end, for each column."""
    taken: int


def descend(
    hessian: Operator,
    preconditioner: Operator,
    gradient: np.ndarray,
    aim: np.ndarray | float,
    limit: int,
) -> Steps:
    """Minimise gradient·θ + θᵀ·H·θ / 2 from 0, for each column, to a distance of `aim`."""
    change, gradient = np.zeros_like(gradient), gradient.copy()
    direction = -preconditioner(gradient)
    square, count = -_dots(gradient, direction), 0
    is_going = square > np.square(aim)
    while count < limit and is_going.any():
        bent = hessian(direction)
        curvature = _dots(direction, bent)
        is_going &= curvature > 0
        alpha = is_going * square / np.where(is_going, curvature, 1)
        change += alpha * direction
        gradient += alpha * bent
        scaled, before = preconditioner(gradient), np.where(is_going, square, np.inf)
        square, count = _dots(gradient, scaled), count + 1
        direction *= square / before
        direction -= scaled
        is_going &= square > np.square(aim)
    return Steps(change, np.sqrt(abs(square)), count)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("i...,i...->...", a, b)
