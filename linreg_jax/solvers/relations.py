"""What a model remembers of the redundancies in its rows."""

from typing import NamedTuple

import numpy as np


class Relations(NamedTuple):
    """What held in all fitted rows: [1, x]·matrix is 0, to within a tolerance for each column."""

    matrix: np.ndarray
    tolerance: np.ndarray

    def broken_by(self, x: np.ndarray) -> np.ndarray:
        return (abs(self.matrix[0] + x @ self.matrix[1:]) > self.tolerance).any(axis=1)
