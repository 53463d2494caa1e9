"""θ, and the record of what really produced it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from linreg_jax.core.status import Status


@dataclasses.dataclass(frozen=True)
class History:
    """How descent went."""

    costs: np.ndarray
    """J before the first step and after each, in the data's units."""
    alpha: float
    status: Status
    distance: float
    """How far the gradient puts the predictions from the optimum's, in deviations of the target."""
    method: str
    """What produced θ, in a few words."""
    swept: tuple[float, ...] = ()
    """The α that were tried, if a sweep chose."""
    whitened_at: int | None = None
    """The step from which the features were whitened."""

    @property
    def steps(self) -> int:
        return len(self.costs) - 1

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    def then(self, later: "History") -> "History":
        """Join the record of a method that went on from where this one ended."""
        whitened_at = None if later.whitened_at is None else self.steps + later.whitened_at
        return dataclasses.replace(
            self,
            costs=np.append(self.costs[:-1], later.costs),
            status=later.status,
            distance=later.distance,
            method=f"{self.method}, then {later.method}",
            whitened_at=whitened_at if self.whitened_at is None else self.whitened_at,
        )


class Solution(NamedTuple):
    theta: np.ndarray
    """For the standardised columns, as a `Problem` has it."""
    history: History
    largest_stable_alpha: float | None = None


def side_by_side(solutions: list[Solution]) -> Solution:
    """Join the solutions of single targets. J is their sum, and the status the worst."""
    history = joined_history([solution.history for solution in solutions])
    return Solution(np.hstack([solution.theta for solution in solutions]), history)


def joined_history(histories: list[History]) -> History:
    longest = max(histories, key=lambda history: history.steps)
    return dataclasses.replace(
        longest,
        costs=sum(np.pad(h.costs, (0, longest.steps - h.steps), "edge") for h in histories),  # type: ignore[arg-type]
        status=max(history.status for history in histories),
        distance=max(history.distance for history in histories),
    )
