"""Derivatives that follow from a solution's equations, so that no solver is differentiated."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from linreg_jax.core.arrays import AnyArray

type Map = Callable[[Array], Array]


def root_of(
    equations: Callable[[Array, AnyArray], Array],
    solution: Array,
    inverse: Callable[[Map, Array], Array],
) -> Array:
    """Give the known root of linear equations, H·v − b = 0, its derivatives of any order.

    `equations(v, t)` is H·v − t·b for a symmetric H, and `inverse(apply, sides)` inverts H. With
    t = 1 as a last equation this is a linear solve, which unlike `jax.lax.custom_root` keeps its
    second derivative under a scan.
    """

    def joined(v: Array, t: Array) -> Array:
        return jnp.append(v, t)

    def split(flat: Array) -> tuple[Array, Array]:
        return flat[:-1].reshape(solution.shape), flat[-1]

    def by_inverse(sides: Array) -> Array:
        return inverse(lambda v: equations(v, 0), sides)

    def apply(flat: Array) -> Array:
        return joined(equations(*split(flat)), flat[-1])

    def forward(_: Map, flat: Array) -> Array:
        sides, t = split(flat)
        found = jax.lax.cond(any_in_batch(sides.any()), by_inverse, jnp.zeros_like, sides)
        return joined(found + t * solution, t)

    def backward(_: Map, flat: Array) -> Array:
        sides, t = split(flat)
        return joined(by_inverse(sides), t + jnp.sum(solution * sides))

    sides = joined(jnp.zeros_like(solution), jnp.ones((), solution.dtype))
    return split(jax.lax.custom_linear_solve(apply, sides, forward, backward))[0]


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
