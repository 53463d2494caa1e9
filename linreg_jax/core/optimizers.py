"""What descent must know about an optax optimiser, learnt from what it does."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from linreg_jax.core.arrays import AnyArray

type Optimizer = Callable[[Any], optax.GradientTransformation]
"""A function from α to an optax optimiser, such as `optax.adam`."""


@functools.lru_cache(maxsize=256)
def is_plain(optimizer: Optimizer) -> bool:
    """Tell whether the update is −α·∇J, for small and large α and ∇J, early and late in a run."""
    if optimizer is optax.sgd:
        return True
    counts = np.array([0, *2 ** np.arange(30)], np.int32)
    alphas = np.geomspace(1e-12, 1e3, len(counts), dtype=np.float32)
    gradient = np.array([[1e-15], [-0.7], [3e15]], np.float32)

    def two_updates(alpha: Array, count: Array) -> Array:
        transformation, theta = optimizer(alpha), jnp.ones_like(gradient)
        memory = jax.tree.map(
            lambda leaf: leaf + count if jnp.result_type(leaf) == jnp.int32 else leaf,
            transformation.init(theta),
        )
        first, memory = transformation.update(gradient, memory, theta)
        second, _ = transformation.update(-gradient, memory, theta)
        return jnp.stack([-first, second]) / alpha

    try:
        with jax.core.eval_context():  # the answer is needed now, even under the caller's jit
            updates = np.asarray(jax.jit(jax.vmap(two_updates))(alphas, counts))
    except Exception:  # it needs more than α and ∇J, as a line search does
        return False
    return np.allclose(updates, gradient, rtol=1e-6, atol=0)


def traceable(optimizer: Optimizer, alphas: AnyArray) -> Optimizer:
    """Give an optimiser that takes these α as traced values, though it may branch on them."""
    if not _needs_number(optimizer):
        return optimizer
    if isinstance(alphas, jax.core.Tracer):
        raise ValueError(
            "optimizer needs α as a Python number, but alpha is traced. Build it for α = 1 and "
            "scale it: optimizer=lambda a: optax.chain(make_optimizer(1.0), optax.scale(a))."
        )
    return _OneForEach(optimizer, tuple(np.ravel(alphas).tolist()))


@functools.lru_cache(maxsize=256)
def _needs_number(optimizer: Optimizer) -> bool:
    try:
        jax.eval_shape(lambda alpha: optimizer(alpha) and None, 1.0)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError):
        return True
    return False


@dataclasses.dataclass(frozen=True)
class _OneForEach:
    """An optimiser that is built for each of some known α, and chosen by the traced one."""

    optimizer: Optimizer
    alphas: tuple[float, ...]

    def __call__(self, alpha: Array) -> optax.GradientTransformation:
        built = [optax.with_extra_args_support(self.optimizer(known)) for known in self.alphas]
        index = jnp.argmin(jnp.abs(jnp.asarray(self.alphas, alpha.dtype) - alpha))

        def init(theta: Any) -> Any:
            return jax.lax.switch(index, [one.init for one in built], theta)

        def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> Any:
            branches = [functools.partial(one.update, **extra) for one in built]
            return jax.lax.switch(index, branches, updates, state, params)

        return optax.GradientTransformationExtraArgs(init, update)


def evaluates_cost(optimizer: Optimizer) -> bool:
    """Tell whether the optimiser tries other θ within a step, as a line search does."""
    calls = []

    def cost(theta: Array) -> Array:
        calls.append(theta)
        return theta.sum()

    def update(theta: Array) -> Any:
        built = optax.with_extra_args_support(optimizer(1.0))
        extra = {"value": theta.sum(), "grad": theta, "value_fn": cost}
        return built.update(theta, built.init(theta), theta, **extra)

    jax.eval_shape(update, np.ones((2, 1), np.float32))
    return bool(calls)


def ends_in_line_search(memory: Any) -> bool:
    """Tell whether the optimiser's state holds J and ∇J at the new θ, as that of L-BFGS does."""
    last = memory[-1] if type(memory) is tuple and memory else memory
    return isinstance(last, optax.ScaleByZoomLinesearchState)


def refreshed(memory: Any, cost: Callable[[Array], Array]) -> Any:
    """Replace the values and gradients that an optimiser has kept of an earlier J."""
    kinds = optax.ScaleByZoomLinesearchState, optax.ScaleByLBFGSState

    def refresh(part: Any) -> Any:
        if isinstance(part, optax.ScaleByZoomLinesearchState):
            return part._replace(value=jnp.full_like(part.value, jnp.inf))  # optax's "not known"
        if isinstance(part, optax.ScaleByLBFGSState):
            return part._replace(updates=jax.grad(cost)(part.params))
        return part

    return jax.tree.map(refresh, memory, is_leaf=lambda part: isinstance(part, kinds))
