"""The hypothesis, the cost J(θ) and its gradient in closed form."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from linreg_jax.core.arguments import as_penalty
from linreg_jax.core.arrays import (
    ArrayLike,
    Rows,
    as_array,
    as_columns,
    as_features,
    as_float,
    as_rows,
    float_dtype,
    float_rows,
    mean,
    product,
    require_shape,
    with_ones,
)
from linreg_jax.core.losses import Huber, Loss, squared_error
from linreg_jax.core.moments import Moments
from linreg_jax.core.pure import pure, pure_by_row


@pure_by_row
def hypothesis(theta: ArrayLike, x: ArrayLike) -> Array:
    """Predict h(x) = θ₀ + θ₁x₁ + … + θₙxₙ for each row of x.

    >>> hypothesis([-40.0, 0.25], [2104.0, 1416.0]).tolist()
    [486.0, 314.0]
    """
    dtype = float_dtype(theta, x := as_features(x))
    theta, x = as_float(theta, dtype, "theta"), as_columns(as_float(x, dtype, "x"))
    require_shape(
        as_columns(theta),
        (x.shape[1] + 1, None),
        "theta needs 1 + n entries. A 1-D x is one column, so for one row pass [x].",
    )
    return predict(theta, x)


def predict(theta: Array, x: Array) -> Array:
    return theta[:1] + product(x, theta[1:])


@pure
def cost(
    theta: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    loss: Loss | None = None,
) -> Array:
    """Compute J(θ) = 1/(2m) · Σ (h(xⁱ) − yⁱ)² + l2/2 · Σθⱼ² + l1 · Σ|θⱼ|, for j ≥ 1.

    With `weights` the mean is a weighted one, with several targets J is their sum, and `loss`
    replaces the half square. A penalty is a number, or an array that broadcasts against θ[1:].

    >>> float(cost([0.0, 0.0], [0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0]))
    10.5
    """
    theta, rows = checked(theta, x, y, weights)
    penalty = as_penalty(theta[1:], l2, l1)
    return mean_loss(theta, rows, loss) + penalty.l2_term(theta[1:]) + penalty.l1_term(theta[1:])


def mean_loss(theta: Array, rows: Rows, loss: Loss | None) -> Array:
    x, y, weights = rows
    if y.shape[1] == 1:  # XLA is quicker on a vector than on one column
        theta, y = theta[:, 0], y[:, 0]
    predictions = predict(theta, x)
    if isinstance(loss, Huber):
        loss = loss.fitted_to(predictions - y, weights)
    losses = (loss or squared_error)(predictions, y)
    require_shape(losses, y.shape, "loss must give one value for each row and target.")
    return jnp.sum(mean(losses, weights))


@pure
def analytic_gradient(
    theta: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
) -> Array:
    """Compute ∂J/∂θⱼ = 1/m · Σ (h(xⁱ) − yⁱ) · xⱼⁱ + l2 · θⱼ, sharing no arithmetic with `cost`.

    >>> analytic_gradient([0.0, 0.0], [0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0]).tolist()
    [-4.0, -8.5]
    """
    columns, rows = checked(theta, x, y, weights)
    design, shares = with_ones(rows.x), rows.weights_or_ones
    errors = (product(design, columns) - rows.y) * (shares / jnp.sum(shares))[:, None]
    shrinkage = as_penalty(columns[1:], l2).l2 * columns[1:]
    return product(design.T, errors).at[1:].add(shrinkage).reshape(as_array(theta).shape)


@pure
def check_gradient(
    theta: ArrayLike,
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    l2: ArrayLike = 0.0,
    gradient: Callable[..., Array] = analytic_gradient,
) -> Array:
    """Measure the largest gap between `jax.grad` of `cost` and a closed form.

    Each gap is relative to the size of the terms that were summed, not to their sum, which is 0
    at the optimum. A right gradient gives a few times the dtype's eps. Pass `gradient` to check a
    closed form of your own, with the signature of `analytic_gradient`.

    >>> bool(check_gradient([1.0, 2.0], [0.0, 1.0, 2.0], [1.5, 2.0, 5.5]) < 1e-6)
    True
    """
    columns, rows = checked(theta, x, y, weights)
    closed_form = gradient(theta, x, y, weights=weights, l2=l2).reshape(columns.shape)
    return _gap(closed_form, columns, rows, as_float(l2, columns.dtype))


@jax.jit
def _gap(closed_form: Array, columns: Array, rows: Rows, l2: Array) -> Array:
    derived = jax.grad(cost)(columns, rows.x, rows.y, weights=rows.weights, l2=l2)
    # With these signs no term cancels another.
    size = analytic_gradient(
        jnp.abs(columns), abs(rows.x), -jnp.abs(rows.y), weights=rows.weights, l2=l2
    )
    return jnp.max(jnp.abs(derived - closed_form) / jnp.where(size > 0, size, 1))


def checked(
    theta: ArrayLike, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None
) -> tuple[Array, Rows]:
    """Bring θ to the shape (n + 1, k), and the rows to its dtype."""
    if isinstance(x, Moments):
        raise ValueError(
            "This needs rows. Of the pure functions, solve, descend and sweep take moments."
        )
    dtype = float_dtype(theta, x := as_features(x), y)
    rows, targets = as_rows(x, y, weights)
    columns = theta_columns(as_float(theta, dtype, "theta"), (rows.x.shape[1] + 1, *targets))
    return columns, float_rows(rows, dtype)


def theta_columns(theta: Array, shape: tuple[int, ...]) -> Array:
    rule = "theta has the shape (n + 1,) for a y of shape (m,), and (n + 1, k) for (m, k)."
    require_shape(theta, shape, rule)
    return as_columns(theta)
