"""The ways in which `fit` can reach the optimum, and the record that descent leaves."""

import dataclasses
import math
import numbers
from typing import Any, ClassVar

import numpy as np
import optax

from linreg_jax.core.cost import Loss
from linreg_jax.core.loop import Method, Optimizer, check_count, comparable
from linreg_jax.core.scaling import Scaling, check_scaling
from linreg_jax.core.status import Status

MAX_STEPS = 100_000_000


@dataclasses.dataclass(frozen=True)
class Exact:
    """Solve directly, with no descent."""

    scaling: ClassVar[Scaling] = "standard"
    loss: ClassVar[None] = None
    automatic: ClassVar[bool] = True
    needs_rows: ClassVar[bool] = False


@dataclasses.dataclass(frozen=True)
class Descent:
    """Gradient descent. Left alone it goes all the way; given α or steps it does as it is told."""

    alpha: float | None = None
    """The learning rate, on the scaled features. By default a sweep chooses it."""
    steps: int | None = None
    scaling: Scaling = "standard"
    optimizer: Optimizer | None = None
    """A function from α to an optax optimiser, such as `optax.adam`."""
    batch_size: int | None = None
    loss: Loss | None = None
    """loss(predictions, targets) in the target's own units, such as `optax.huber_loss`."""
    epsilon: float | None = None
    """Stop once J falls by less than this in one step."""
    seed: int = 0
    """Fixes the order of the mini-batches."""

    def __post_init__(self) -> None:
        check_scaling(self.scaling)
        check_count("seed", self.seed, least=0)
        for name, example in ("optimizer", "optax.adam"), ("loss", "optax.huber_loss"):
            if isinstance(getattr(self, name), str):
                raise ValueError(f"{name} must be a function, such as {example}, not a name.")
        for name in ("alpha", "epsilon"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked_number(name, value, may_be_zero=False))
        if self.steps is not None:
            check_count("steps", self.steps, least=0)
            if self.steps > MAX_STEPS:
                raise ValueError(f"steps is {self.steps:,}, and the limit is {MAX_STEPS:,}.")

    @property
    def automatic(self) -> bool:
        told = self.alpha, self.steps, self.optimizer, self.batch_size, self.loss, self.epsilon
        return all(option is None for option in told)

    @property
    def needs_rows(self) -> bool:
        return self.loss is not None or self.batch_size is not None

    def only_loss(self, l1: float) -> bool:
        """Tell whether all but the loss is left to us. L-BFGS on whitened rows then needs no α."""
        told = self.alpha, self.optimizer, self.batch_size
        return self.loss is not None and not l1 and all(option is None for option in told)

    def method(self, l1: float) -> Method:
        optimizer = self.optimizer or (optax.lbfgs if self.only_loss(l1) else optax.sgd)
        seed = None if self.batch_size is None else np.uint32(self.seed % 2**32)
        return Method(self.epsilon, seed, comparable(optimizer), self.batch_size)

    def check(self, l1: float) -> None:
        """Refuse a pairing that would give a wrong answer."""
        self.method(l1).check(has_l1=l1 > 0)
        if l1 and self.scaling == "whiten":
            raise ValueError(
                "l1 cannot go with whitening, which mixes the coefficients it acts on."
            )


@dataclasses.dataclass(frozen=True)
class History:
    """How descent went."""

    costs: np.ndarray
    """J before the first step and after each, in the data's units."""
    alpha: float
    status: Status
    distance: float
    """How far the predictions ended from the optimum's, as a share of the target's deviation."""
    swept: tuple[float, ...] = ()
    """The α that were tried, if a sweep chose."""
    whitened_at: int | None = None
    """The step from which the features were whitened."""

    @property
    def steps(self) -> int:
        return len(self.costs) - 1


def checked_number(name: str, value: Any, may_be_zero: bool) -> float:
    is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
    if not (is_number and math.isfinite(value) and (value > 0 or (may_be_zero and value == 0))):
        least = "0 or more" if may_be_zero else "above 0"
        raise ValueError(f"{name} is {value!r}. It must be one finite number, {least}.")
    return float(value)


def relative(distance: np.ndarray, y_spread: np.ndarray) -> float:
    """Give the worst target's distance in its own deviations."""
    return float((distance / np.where(y_spread > 0, y_spread, 1)).max())
