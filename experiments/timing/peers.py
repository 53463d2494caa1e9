"""The same jobs as other libraries do them. Each gives θ, the intercept first."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax


def theta_of(estimator: Any) -> np.ndarray:
    return np.concatenate([np.asarray(estimator.intercept_)[None], estimator.coef_.T])


def least_squares(x: Any, y: Any, weights: Any = None) -> dict[str, Callable[[], Any]]:
    import statsmodels.api as sm
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import LinearRegression, Ridge

    def fitted(estimator: Any) -> Callable[[], Any]:
        return lambda: theta_of(estimator.fit(x, y, sample_weight=weights))

    def statsmodels() -> Any:
        design = sm.add_constant(x)
        return (sm.OLS(y, design) if weights is None else sm.WLS(y, design, weights)).fit().params

    return {
        # A penalty too small to see, with which Cholesky also copes with a redundant column.
        "Ridge": fitted(Ridge(alpha=1e-6, solver="cholesky")),
        "LinearRegression": fitted(LinearRegression()),
        "glum": fitted(GeneralizedLinearRegressor(family="normal", alpha=0)),
        "statsmodels": statsmodels,
    }


@functools.partial(jax.jit, static_argnames=["steps", "loss", "batch_size"])
def optax_loop(
    x: Any, y: Any, alpha: Any, steps: int, loss: Any = optax.l2_loss, batch_size: int | None = None
) -> tuple[jax.Array, jax.Array]:
    """Descend over the rows as one would write it by hand. Give θ, and J before each step."""
    optimizer, theta = optax.sgd(alpha), jnp.zeros(x.shape[1] + 1, x.dtype)

    def step(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        theta, memory = state
        rows = (
            slice(None) if batch_size is None else jax.random.randint(key, (batch_size,), 0, len(x))
        )
        cost, gradient = jax.value_and_grad(lambda t: loss(t[0] + x[rows] @ t[1:], y[rows]).mean())(
            theta
        )
        update, memory = optimizer.update(gradient, memory)
        return (optax.apply_updates(theta, update), memory), cost

    keys = jax.random.split(jax.random.key(0), steps)
    (theta, _), costs = jax.lax.scan(step, (theta, optimizer.init(theta)), keys)
    return theta, costs


@functools.partial(jax.jit, static_argnames="steps")
def optax_sweep(x: Any, y: Any, alphas: Any, steps: int) -> jax.Array:
    return jax.vmap(lambda alpha: optax_loop(x, y, alpha, steps)[1])(alphas)
