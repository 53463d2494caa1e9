"""The ways in which `fit` can reach the optimum, as the user chooses among them."""

import dataclasses
from typing import ClassVar

import optax

from linreg_jax.core.arguments import check_count, checked_number
from linreg_jax.core.compiling import comparable
from linreg_jax.core.loop import Method
from linreg_jax.core.losses import Loss
from linreg_jax.core.optimizers import Optimizer
from linreg_jax.core.scaling import Scaling, check_scaling

MAX_STEPS = 100_000_000


@dataclasses.dataclass(frozen=True)
class Exact:
    """Solve directly, with no descent."""

    scaling: ClassVar[Scaling] = "standard"
    loss: ClassVar[None] = None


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
    """`Huber()`, `Quantile(τ)`, or your own loss(predictions, targets) in the target's units."""
    epsilon: float | None = None
    """Stop once J falls by less than this in one step."""
    seed: int = 0
    """Fixes the order of the mini-batches."""

    def __post_init__(self) -> None:
        check_scaling(self.scaling)
        check_count("seed", self.seed, least=0)
        for name, example in ("optimizer", "optax.adam"), ("loss", "lj.Huber()"):
            if isinstance(getattr(self, name), str | type):
                raise ValueError(f"{name} must be a function, such as {example}, not a name.")
        for name in ("alpha", "epsilon"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked_number(name, value, may_be_zero=False))
        if self.steps is not None:
            check_count("steps", self.steps, least=0)
            if self.steps > MAX_STEPS:
                raise ValueError(f"steps is {self.steps:,}, and the limit is {MAX_STEPS:,}.")

    @property
    def is_manual(self) -> bool:
        """Whether the user has a say in the steps. Another loss may have its steps counted."""
        told = self.alpha, self.optimizer, self.batch_size
        limits = (self.steps, self.epsilon) if self.loss is None else ()
        return any(option is not None for option in (*told, *limits))

    @property
    def method(self) -> Method:
        return Method(self.epsilon, optimizer=comparable(self.optimizer or optax.sgd))

    def check(self, is_smooth: bool) -> None:
        """Refuse a pairing that would give a wrong answer."""
        dataclasses.replace(self.method, batch_size=self.batch_size).check(is_smooth)
        if not is_smooth and self.scaling == "whiten":
            raise ValueError(
                "l1 cannot go with whitening, nor can bounds: it mixes the slopes that they act on."
            )
