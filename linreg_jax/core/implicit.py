"""Derivatives that follow from a solution's equations, so that no solver is differentiated."""

from collections.abc import Callable
from typing import TypeAlias

import jax
from jax import Array

Map: TypeAlias = Callable[[Array], Array]


def root_of(equations: Map, solution: Array, inverse: Callable[[Map, Array], Array]) -> Array:
    """Give a known root its derivatives, of any order.

    The linearised equations must be their own transpose there. `inverse(apply, sides)` solves them.
    Never call this under a scan of our own: JAX would drop the rule for the second derivative.
    """
    return jax.lax.custom_root(
        equations,
        solution,
        lambda _, solution: solution,
        lambda apply, sides: jax.lax.custom_linear_solve(apply, sides, inverse, inverse),
    )


def refined(rough_inverse: Map, rounds: int) -> Callable[[Map, Array], Array]:
    """Improve a rough inverse, by applying it to what its answer leaves unsolved."""

    def inverse(apply: Map, sides: Array) -> Array:
        answer = rough_inverse(sides)
        for _ in range(rounds):
            answer += rough_inverse(sides - apply(answer))
        return answer

    return inverse


@jax.custom_batching.custom_vmap
def any_in_batch(flag: Array) -> Array:
    """Give one flag for a whole `vmap`, under which `cond` would else run both its branches."""
    return flag


any_in_batch.def_vmap(lambda _size, _batched, flags: (any_in_batch(flags.any()), False))
