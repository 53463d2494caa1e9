"""What the user asked `fit` for, checked before any data is read."""

import dataclasses
from typing import Any

from linreg_jax.fitting.design import Powers
from linreg_jax.fitting.inference import ROBUST
from linreg_jax.solvers.options import Descent, Exact, checked_number


@dataclasses.dataclass(frozen=True)
class Settings:
    intercept: bool
    l1: float
    l2: float
    solver: Descent | Exact
    robust: str | None

    @classmethod
    def checked(cls, intercept: Any, l1: Any, l2: Any, solver: Any, robust: Any) -> "Settings":
        l1 = checked_number("l1", l1, may_be_zero=True)
        l2 = checked_number("l2", l2, may_be_zero=True)
        robust = "HC3" if robust is True else robust or None
        if robust is not None and robust not in ROBUST:
            raise ValueError(f"robust is {robust!r}. Choose from {', '.join(ROBUST)}.")
        solver = Descent() if solver is None else solver
        if isinstance(solver, Descent):
            solver.check(l1)
        elif not isinstance(solver, Exact):
            raise ValueError(f"solver is {solver!r}. Pass Descent() or Exact().")
        return cls(bool(intercept), l1, l2, solver, robust)

    @property
    def penalised(self) -> bool:
        return self.l1 > 0 or self.l2 > 0

    @property
    def powers(self) -> Powers:
        if self.solver.scaling == "none":
            return "raw"
        # A penalty is defined on the plain powers, and keeps them well conditioned itself.
        return "centred" if self.intercept and not self.penalised else "scaled"
