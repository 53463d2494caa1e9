"""Drive the core's step from the host, in blocks, so that no count of steps compiles again."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from linreg_jax.core import loop
from linreg_jax.core.forks import refuse_forked_jax
from linreg_jax.core.loop import Method, Objective, State

MAX_BLOCK = 256


@functools.cache
def _cpu() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return None


@contextlib.contextmanager
def host_precision() -> Iterator[None]:
    """Step in float64 on the CPU. A GPU is slower at steps this small, and a TPU lacks float64."""
    refuse_forked_jax()
    with jax.enable_x64(True), jax.default_device(_cpu()):
        yield


@jax.jit
def start(method: Method, alphas: Any, theta: Any) -> State:
    return jax.vmap(lambda alpha: loop.start(method, alpha, theta))(alphas)


@jax.jit
def advance(
    objective: Objective, method: Method, alphas: Any, states: State, steps: Any
) -> tuple[State, jax.Array]:
    """Take up to MAX_BLOCK steps for each α. Give the states, and J before each step."""

    def step(index: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        states, cost, _ = jax.vmap(functools.partial(loop.step, objective, method))(
            alphas, carry[0]
        )
        return states, carry[1].at[:, index].set(cost)

    return jax.lax.fori_loop(0, steps, step, (states, jnp.zeros((len(alphas), MAX_BLOCK))))


@jax.jit
def _plain(
    objective: Objective, alphas: Any, theta: Any, steps: Any
) -> tuple[jax.Array, jax.Array]:
    states, costs = advance(objective, Method(), alphas, start(Method(), alphas, theta), steps)
    return states.theta, costs


def plain_steps(
    objective: Objective, alphas: np.ndarray, theta: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Take plain steps from one θ for each α. Give each one's θ, and J before each step."""
    thetas, costs = _plain(objective, alphas, theta, steps)
    return np.asarray(thetas), np.asarray(costs)[:, :steps]


def stable_alphas(curvature: float, shares: np.ndarray) -> np.ndarray:
    """Give round learning rates at these shares of the largest stable one."""
    return np.array([float(f"{alpha:.2g}") for alpha in shares * 2 / curvature])


def stable_limit(curvature: float) -> str:
    """Write 2 / curvature in three digits, rounded down so that it is itself stable."""
    step = 10.0 ** (math.floor(math.log10(2 / curvature)) - 2)
    return f"{math.floor(2 / curvature / step) * step:.3g}"
