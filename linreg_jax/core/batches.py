"""Seeded mini-batches that use every row once in each epoch."""

import jax
import jax.numpy as jnp
from jax import Array

from linreg_jax.core.arrays import AnyArray, Rows

_ROUNDS = 12


def batch(rows: Rows, size: int, step: Array, seed: AnyArray) -> Rows:
    """Give a step's rows, with weights that sum to 1 in an average batch.

    The last batch of an epoch is filled up with rows of weight 0. Weights must have the mean 1.
    """
    m = len(rows.x)
    batches = -(-m // size)
    epoch, within = jnp.divmod(step.astype(jnp.uint32), jnp.uint32(batches))
    places = within * size + jnp.arange(size, dtype=jnp.uint32)
    chosen = shuffled(jnp.minimum(places, m - 1), m, _hash(seed + _hash(epoch)))
    taken = rows.take(chosen)
    weights = (places < m).astype(rows.x.dtype)
    if taken.weights is not None:
        weights *= taken.weights
    return taken._replace(weights=weights * batches / m)


def shuffled(places: Array, m: int, seed: Array) -> Array:
    """Look up places in a seeded permutation of range(m), by the swap-or-not shuffle.

    Unlike a stored permutation this needs no sort and no memory, and a run resumes from its count.
    """
    keys = _hash(seed + jnp.arange(_ROUNDS, dtype=jnp.uint32))

    def swap(turn: Array, places: Array) -> Array:
        mirror = keys[turn] % m
        partners = jnp.where(places <= mirror, mirror - places, mirror + m - places)
        return jnp.where(_hash(keys[turn] ^ jnp.maximum(places, partners)) >> 31, partners, places)

    # As a loop, so that XLA does not fuse it into the gather and repeat it for every column.
    return jax.lax.fori_loop(0, _ROUNDS, swap, places)


def _hash(value: Array) -> Array:
    for multiplier in (0x7FEB352D, 0x846CA68B):
        value = (value ^ (value >> 16)) * jnp.uint32(multiplier)
    return value ^ (value >> 16)
