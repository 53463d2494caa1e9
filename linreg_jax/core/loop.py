"""The one step of descent: θ := θ − α·∇J(θ), with ∇J from `jax.grad`, applied by optax."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from linreg_jax.core.arguments import check_count
from linreg_jax.core.arrays import AnyArray, Rows, product
from linreg_jax.core.batches import batch
from linreg_jax.core.cost import mean_loss
from linreg_jax.core.losses import Loss
from linreg_jax.core.optimizers import (
    Optimizer,
    ends_in_line_search,
    is_plain,
    refreshed,
    traceable,
)
from linreg_jax.core.penalty import Penalty

_ZIGZAG_STEPS = 24
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """J as a function of a θ of shape (n + 1, k). The rows may be real or equivalent ones."""

    rows: Rows
    penalty: Penalty
    unit: AnyArray | None = None
    """Where given, θ counts in this unit of y, and J in its square."""
    loss: Loss | None = None
    mixing: AnyArray | None = None
    """Where given, the slopes are this matrix times θ[1:], as under whitening."""
    intercept: bool = dataclasses.field(default=True, metadata=_STATIC)
    share: AnyArray | None = None
    """If the rows are a mini-batch, their weight as a multiple of an average batch's."""

    def on_batch(self, rows: Rows) -> "Objective":
        """Give J on a mini-batch, whose weights sum to 1 if it is an average one."""
        share = jnp.sum(rows.weights)  # type: ignore[arg-type]
        rows = rows._replace(weights=jnp.where(share > 0, rows.weights, 1))  # type: ignore[arg-type]
        return dataclasses.replace(self, rows=rows, share=share)

    def feasible(self, theta: Array) -> Array:
        """Move θ within the bounds, and to θ₀ = 0 if there is no intercept."""
        level = theta[:1] if self.intercept else jnp.zeros_like(theta[:1])
        return jnp.concatenate([level, self.penalty.clipped(theta[1:])])

    def smooth(self, theta: Array) -> Array:
        """Compute J without its l1 term."""
        unit = 1 if self.unit is None else self.unit
        theta = theta if self.intercept else theta.at[0].set(0)
        if self.mixing is not None:
            theta = jnp.concatenate([theta[:1], product(self.mixing, theta[1:])])
        error = mean_loss(unit * theta, self.rows, self.loss)
        share = 1 if self.share is None else self.share
        return share * error / unit**2 + self.penalty.l2_term(theta[1:])

    def __call__(self, theta: Array) -> Array:
        return self.smooth(theta) + self.penalty.l1_term(theta[1:])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Method:
    """How a step is taken, apart from α."""

    epsilon: AnyArray | None = None
    seed: AnyArray | None = None
    optimizer: Optimizer = dataclasses.field(default=optax.sgd, metadata=_STATIC)
    batch_size: int | None = dataclasses.field(default=None, metadata=_STATIC)

    @property
    def plain(self) -> bool:
        return is_plain(self.optimizer)

    def for_alphas(self, alphas: AnyArray) -> "Method":
        """Prepare for these α, which a schedule may need as numbers. Call it before tracing."""
        return dataclasses.replace(self, optimizer=traceable(self.optimizer, alphas))

    def check(self, is_smooth: bool) -> None:
        """Refuse what would give a wrong answer."""
        if isinstance(self.optimizer, optax.GradientTransformation):
            raise ValueError("optimizer is a function of α: pass optax.adam, not optax.adam(0.1).")
        if not callable(self.optimizer):
            raise ValueError(
                f"optimizer is {self.optimizer!r}. It must be a function, such as optax.adam."
            )
        if not is_smooth and not self.plain:
            raise ValueError(
                "l1 needs plain descent, and so do bounds: the proximal step is wrong under "
                "momentum, a schedule or an adaptive optimiser. Leave out optimizer, or use l2."
            )
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, least=1)
            if self.epsilon is not None:
                raise ValueError("epsilon needs J on all rows, so it cannot go with batch_size.")


class State(NamedTuple):
    """All that one step hands to the next."""

    theta: Array
    memory: Any
    """The optimiser's own state."""
    steps: Array
    change: Array
    reversals: Array
    """How many steps in a row have gone against the one before."""
    average: Array
    """The mean of θ over the run, with most of the weight on its last third."""
    cost: Array
    """J before the last step."""
    stopped: Array
    """Whether J has fallen by less than epsilon."""

    @property
    def reversing(self) -> AnyArray:
        """Whether steps reverse time after time. Noise alone reverses every other one."""
        throughout = (self.reversals > 0) & (self.reversals == self.steps - 1)
        return throughout | (self.reversals >= _ZIGZAG_STEPS)


def start(method: Method, alpha: Array, theta: Array) -> State:
    memory = method.optimizer(alpha).init(theta)
    zero, cost = jnp.zeros((), jnp.int32), jnp.full((), jnp.inf, theta.dtype)
    memory, change = _typed_like(memory, memory), jnp.zeros_like(theta)
    return State(theta, memory, zero, change, zero, theta, cost, jnp.zeros((), bool))


def resume(objective: Objective, method: Method, alpha: Array, state: State) -> State:
    """Go on from an earlier run, whose J may have been that of other rows or penalties."""
    fresh = start(method, alpha, state.theta)
    if len(set(map(jax.tree.structure, (state.memory, fresh.memory)))) > 1:
        raise ValueError("To resume, pass the optimizer of the earlier run again.")
    if method.batch_size is None:
        state = state._replace(memory=refreshed(state.memory, objective.smooth))
    if method.epsilon is not None:
        state = state._replace(cost=objective(state.theta - state.change))
    return state._replace(stopped=fresh.stopped)


def _typed_like(memory: Any, model: Any) -> Any:
    """Fix the types of an optimiser's state, which must leave a step as it entered."""

    def typed(leaf: Any, like: Any) -> Array:
        dtype = jnp.result_type(like)
        return leaf if jnp.issubdtype(dtype, jax.dtypes.prng_key) else jnp.asarray(leaf, dtype)

    return jax.tree.map(typed, memory, model)


def step(
    objective: Objective, method: Method, alpha: Array, state: State
) -> tuple[State, Array, Array]:
    """Take one step. Return the new state, and J and its smooth part's gradient before it."""
    if method.batch_size is not None:
        objective = objective.on_batch(
            batch(objective.rows, method.batch_size, state.steps, method.seed)
        )

    smooth = objective.smooth
    if objective.share is None and ends_in_line_search(state.memory):
        value, gradient = optax.value_and_grad_from_state(smooth)(state.theta, state=state.memory)
    else:
        value, gradient = jax.value_and_grad(smooth)(state.theta)
    optimizer = optax.with_extra_args_support(method.optimizer(alpha))
    update, memory = optimizer.update(
        gradient, state.memory, state.theta, value=value, grad=gradient, value_fn=smooth
    )
    theta = optax.apply_updates(state.theta, update)
    if not objective.penalty.is_smooth:
        theta = theta.at[1:].set(objective.penalty.proximal(theta[1:], alpha))

    cost, change = value + objective.penalty.l1_term(state.theta[1:]), theta - state.theta
    memory, steps = _typed_like(memory, state.memory), state.steps + 1
    reversals = jnp.where(jnp.sum(change * state.change) < 0, state.reversals + 1, 0)
    share = 4 / (steps.astype(theta.dtype) + 3)
    average = jax.lax.stop_gradient(state.average + share * (theta - state.average))
    after = State(theta, memory, steps, change, reversals, average, cost, state.stopped)
    if method.epsilon is not None:
        stopped = state.stopped | ((cost < state.cost) & (state.cost - cost < method.epsilon))
        held = state._replace(stopped=stopped)
        after = jax.tree.map(functools.partial(jnp.where, stopped), held, after)
    return after, cost, gradient
