"""Ridge for many penalties from one decomposition, with exact leave-one-out errors.

For centred, weighted rows A and targets b, the slopes are (AᵀA + λ)⁻¹·Aᵀb, or Aᵀ·(AAᵀ + λ)⁻¹·b. In
the eigenvectors of the smaller matrix, its inverse is diagonal for every λ.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from linreg_jax.core.arguments import Given
from linreg_jax.core.arrays import ArrayLike, Rows, as_array, as_float, is_traced, product
from linreg_jax.core.centred import Parts
from linreg_jax.core.implicit import any_in_batch, refined
from linreg_jax.core.pure import pure

_MAX_GRAM_CONDITION = 4096
"""Beyond this, squaring the rows would cost the leverages digits, and an SVD is taken."""


class RidgePath(NamedTuple):
    """One ridge fit for each penalty, along the first axis."""

    l2s: Array
    thetas: Array
    errors: Array
    """Each target's mean squared leave-one-out error."""
    best_l2: Array
    """The penalty with the least error for each target, in the shape that `l2=` takes."""
    best_theta: Array
    """θ with each target at its own best penalty."""


@pure
def ridge_path(
    x: ArrayLike,
    y: ArrayLike,
    l2s: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    intercept: bool = True,
) -> RidgePath:
    """Fit ridge at each penalty, and find how well each target's rows are predicted by the others.

    With a row left out, the penalty on the sum of squares stays m · l2, as in `RidgeCV(m * l2s)`.

    >>> path = ridge_path([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0], [0.0, 1.25])
    >>> path.thetas.round(4).tolist(), float(path.best_l2)
    ([[1.0, 2.0], [2.5, 1.0]], 0.0)
    """
    rows, shape, dtype = Given.of(x, y, weights)
    if not isinstance(rows, Rows):
        raise ValueError("Leaving a row out needs the rows. For moments, vmap solve over l2.")
    l2s = as_array(l2s, "l2s")
    if l2s.ndim != 1 or not l2s.size or not (is_traced(l2s) or (np.asarray(l2s) >= 0).all()):
        raise ValueError("l2s must be a list of one or more penalties, each 0 or more.")
    if not rows.x.shape[1]:
        raise ValueError("x has no columns, so there is nothing to penalise.")
    return _ridge_path(Parts.of(rows, dtype), as_float(l2s, dtype), bool(intercept), shape)


@functools.partial(jax.jit, static_argnames=["intercept", "shape"])
def _ridge_path(parts: Parts, l2s: Array, intercept: bool, shape: tuple[int, ...]) -> RidgePath:
    rows = parts.centred(intercept)
    (m, n), eps, present = rows.x.shape, jnp.finfo(l2s.dtype).eps, rows.shares > 0
    roots = jnp.where(present, jnp.sqrt(jnp.where(present, rows.shares, 1)), 0)
    a, b, taken = roots * rows.x, roots * rows.y, int(intercept) * roots

    if wide := m <= n + intercept:
        # The intercept and absent rows leave directions empty. Fill them, and project them away.
        absent = [] if parts.weights is None else [jnp.diag(~present[:, 0]).astype(a.dtype)]
        empty = jnp.concatenate([taken, *absent], axis=1)
        filling = stop_gradient(jnp.linalg.norm(a) / m**0.5)
        filling = jnp.where(filling > 0, filling, 1) * empty
        spectrum = _Spectrum.of(jnp.concatenate([a, filling], axis=1).T, l2s.min())
        basis = spectrum.vectors - product(empty, product(empty.T, spectrum.vectors))
        to_slopes = product(a.T, basis)
        is_null = (spectrum.values <= spectrum.noise)[None]
        to_slopes -= stop_gradient(jnp.where(is_null, to_slopes, 0))
    else:
        spectrum = _Spectrum.of(a, l2s.min())
        basis, to_slopes = spectrum.images, spectrum.vectors
    projections = product(basis.T, b)

    def freedoms(l2: Array) -> tuple[Array, Array]:
        """Give 1 − leverage, but for λ in the rows' space, and mark where it is not rounding."""
        diagonal = jnp.sum(basis.T * spectrum.solve(l2, basis.T), axis=0)[:, None]
        if wide:
            return diagonal, (diagonal > 0) & spectrum.counts(l2).all()
        return (freedom := 1 - taken**2 - diagonal), freedom > 16 * eps

    # Rounding can hide a far-out row's error under a small ridge, which is no reason to shun that.
    is_judged = present
    if not wide:
        is_judged &= freedoms(stop_gradient(jnp.where(l2s > 0, l2s, l2s.max()).min()))[1]
        is_judged = jnp.where(is_judged.any() & l2s.any(), is_judged, present)

    def at(l2: Array) -> tuple[Array, Array, Array]:
        coordinates = spectrum.solve(l2, projections, refinements=1)
        fitted, slopes = product(basis, coordinates), product(to_slopes, coordinates)
        if wide:
            unsolved = b - product(a, slopes) - l2 * fitted  # the rounding of large columns
            slopes += stop_gradient(
                product(to_slopes, spectrum.solve(l2, product(basis.T, unsolved)))
            )
        # Left out, a row's residual grows by 1/(1 − leverage). In the rows' space λ cancels.
        residuals, (freedom, is_known) = fitted if wide else b - fitted, freedoms(l2)
        growth = jnp.where(present & is_known, 1 / jnp.where(present & is_known, freedom, 1), 0)
        squares = (growth * residuals) ** 2

        def total(counted: Array, needed: Array) -> Array:
            is_whole = (is_known | ~needed).all() & (rows.observations > 1)
            return jnp.where(is_whole, jnp.sum(squares, axis=0, where=counted), jnp.nan)

        return slopes, total(present, present), total(is_judged, is_judged | (present & (l2 == 0)))

    slopes, errors, scores = jax.lax.map(at, l2s)
    is_optimal = _are_optimal(*stop_gradient((a, b, l2s, slopes)))[:, None]
    thetas = jnp.where(is_optimal[:, None], jax.vmap(rows.theta)(slopes), jnp.nan)
    errors, scores = (jnp.where(is_optimal, each, jnp.nan) for each in (errors, scores))
    best = jnp.nanargmin(scores, axis=0)  # or −1, if no error is known
    best_l2 = jnp.where(best < 0, jnp.nan, l2s[best])[None]
    best_theta = jnp.take_along_axis(thetas, best[None, None], axis=0)[0]
    return RidgePath(
        l2s=l2s,
        thetas=thetas.reshape(-1, *shape),
        errors=errors.reshape(-1, *shape[1:]),
        best_l2=best_l2 if shape[1:] else best_l2[0, 0],
        best_theta=jnp.where(jnp.isnan(best_l2), jnp.nan, best_theta).reshape(shape),
    )


class _Spectrum(NamedTuple):
    """The eigenvectors V of TᵀT, for a tall T. Derivatives pass through T·V, never through V."""

    vectors: Array
    images: Array
    """T·V."""
    gram: Array
    """That of the images, which is diagonal but for rounding."""
    noise: Array
    """What rounding alone would give each eigenvalue."""

    @classmethod
    def of(cls, tall: Array, least_l2: Array) -> "_Spectrum":
        fixed = stop_gradient(tall)
        gram = product(fixed.T, fixed)
        squares, (values, vectors) = jnp.diagonal(gram), jnp.linalg.eigh(gram)

        def by_svd() -> Array:
            order = jnp.argsort(-squares)  # small columns keep their digits if they come last
            return jnp.linalg.svd(jnp.linalg.qr(fixed[:, order], mode="r"))[2].T[jnp.argsort(order)]

        is_poor = ~(values[-1] < _MAX_GRAM_CONDITION * (values[0] + stop_gradient(least_l2)))
        vectors = jax.lax.cond(any_in_batch(is_poor), by_svd, lambda: vectors)
        sizes = product(squares / jnp.where(squares.any(), squares.max(), 1), vectors**2)
        noise = (8 * jnp.finfo(tall.dtype).eps) ** 2 * values[-1] * sizes
        images = product(tall, vectors)
        return cls(vectors, images, product(images.T, images), noise)

    @property
    def values(self) -> Array:
        return stop_gradient(jnp.diagonal(self.gram))

    def counts(self, l2: Array) -> Array:
        return self.values + l2 > self.noise

    def solve(self, l2: Array, sides: Array, refinements: int = 0) -> Array:
        """Apply (VᵀTᵀTV + λ)⁻¹, with nothing in the directions that rounding alone spans."""
        gains = stop_gradient(jnp.where(self.counts(l2), 1 / (self.values + l2), 0))[:, None]
        inverse = refined(lambda sides: gains * sides, refinements)
        return jax.lax.custom_linear_solve(
            lambda v: product(self.gram, v) + l2 * v, sides, inverse, symmetric=True
        )


def _are_optimal(a: Array, b: Array, l2s: Array, slopes: Array) -> Array:
    """Check ∇J for a blend of the targets. Rounding can hide small columns from a decomposition."""
    lengths = jnp.linalg.norm(b, axis=0)
    is_used = (lengths > 0) & jnp.isfinite(lengths)
    blend = jnp.where(is_used, 1 / lengths, 0) / (1 + jnp.arange(len(lengths), dtype=b.dtype))
    target = product(jnp.where(is_used[None], b, 0), blend)
    slopes = product(jnp.where(is_used[None, None], slopes, 0), blend)
    gradients = product(product(slopes, a.T) - target[None], a) + l2s[:, None] * slopes
    sizes = jnp.sqrt(jnp.sum(a**2, axis=0)[None] + l2s[:, None])
    scales = 1 + jnp.linalg.norm(sizes * slopes, axis=1, keepdims=True)
    return jnp.all(abs(gradients) <= jnp.finfo(a.dtype).eps ** 0.5 * sizes * scales, axis=1)
