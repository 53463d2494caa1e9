"""Split a loss into one for each target, since they are fitted one by one, and join those again."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from linreg_jax.core.arrays import AnyArray
from linreg_jax.core.compiling import as_pytree
from linreg_jax.core.losses import DEVIATIONS_IN_DELTA, Huber, Loss, Quantile, for_targets
from linreg_jax.data.messages import counted
from linreg_jax.solvers.huber import needs_delta


def split(loss: Loss, y: np.ndarray) -> list[Loss]:
    """Give each target's part of a loss, which is checked on the rows y."""
    k = y.shape[1]
    if isinstance(loss, Huber | Quantile):
        if (count := np.size(*vars(loss).values())) not in (1, k):
            raise ValueError(f"{loss} has {count} values for {counted(k, 'target')}.")
        return [for_targets(loss, [target], k) for target in range(k)]
    if k == 1:
        return [as_pytree(loss, (2, 1))]
    guess, known = jnp.asarray(np.tanh(y[::-1]) + np.arange(k)[None]), jnp.asarray(y)
    apart = sum(_column(loss, t, guess[:, t], known[:, t]) for t in range(k))
    together = loss(guess, known).reshape(len(y), -1).sum(axis=1)
    if not np.allclose(apart, together, rtol=1e-3, equal_nan=True):
        raise ValueError("The loss mixes the targets. It must work entry by entry.")
    whole = as_pytree(loss, (2, k))
    return [Partial(_column, whole, target) for target in range(k)]


def _column(loss: Loss, target: int, predictions: AnyArray, y: AnyArray) -> AnyArray:
    losses = loss(predictions[:, None], y[:, None])
    return losses[:, target % losses.shape[1]] if losses.ndim == 2 else losses


def joined(given: Any, used: Sequence[Any]) -> Any:
    """Give what a model records: the loss with a parameter for each target, or else its name."""
    if given is None:
        return None
    if not isinstance(given, Huber | Quantile):
        function = getattr(given, "func", given)
        return getattr(function, "__name__", type(function).__name__)
    values = [float(value) for loss in used for value in vars(loss).values()]
    return for_targets(type(given)(values), slice(None), len(values))


def residual_sd(given: Any, recorded: Any, targets: int) -> np.ndarray:
    """Give the robust deviation from which δ was found, if it was."""
    return np.full(targets, recorded.delta if needs_delta(given) else np.nan) / DEVIATIONS_IN_DELTA
