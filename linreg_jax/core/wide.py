"""Ridge in the space of the rows, at the cost of m²·n. With no penalty it is the shortest fit.

For centred, weighted rows A and targets b, and penalties l2 = λ·w, the slopes θ and a dual c solve

    −w·θ + Aᵀ·c = 0
     A·θ + λ·c  = b

Unlike ∇J = 0, these equations still fix θ at λ = 0.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.linalg import solve_triangular

from linreg_jax.core.arrays import AnyArray, product
from linreg_jax.core.centred import Centred
from linreg_jax.core.implicit import any_in_batch, refined, root_of

_BENIGN = 64
"""Up to this condition, in the 1-norm, the Gram matrix is as accurate as QR with no refining."""


def wide_slopes(rows: Centred, l2: Array | None) -> Array:
    """Find the slopes: by the rows' Gram matrix where that loses no digits, and else by QR."""
    l2 = jnp.zeros(1, rows.x.dtype) if l2 is None else l2
    if not suits_gram(rows.x.shape, l2):
        return _by_qr(rows, l2)
    by_gram, is_poor = _by_gram(rows, l2)
    # The checkpoint spares the common case the buffers that the other's derivative would need.
    return jax.lax.cond(is_poor, jax.checkpoint(_by_qr), by_gram, rows, l2)


def suits_gram(shape: tuple[int, ...], l2: Array | None) -> bool:
    return shape[0] <= shape[1] and (l2 is None or len(l2) == 1)


def gram_slopes(rows: Centred, l2: Array | None) -> tuple[Array, Array]:
    """Find the slopes by the Gram matrix alone, and tell whether that has cost them digits."""
    l2 = jnp.zeros(1, rows.x.dtype) if l2 is None else l2
    by_gram, is_poor = _by_gram(rows, l2)
    return by_gram(rows, l2), is_poor


def _by_gram(rows: Centred, l2: Array) -> tuple[Callable[[Centred, Array], Array], Array]:
    """Solve now, and leave the derivatives to a function, so that a `cond` can withhold them."""
    gram = _Gram.of(*stop_gradient((rows, l2[0])))
    solution = gram.solve(None, gram.roots * stop_gradient(rows.y))

    def slopes(rows: Centred, l2: Array) -> Array:
        same = gram._replace(x=rows.x)  # or the derivative would keep two copies of x
        return _with_derivatives(rows, l2[0], 1, same, solution)

    return slopes, gram.is_poor


def _by_qr(rows: Centred, l2: Array) -> Array:
    x, y, shares = rows[:3]
    roots = jnp.sqrt(stop_gradient(shares))
    a = roots * stop_gradient(x)
    strength, relative = _split_penalty(l2, a)
    factor = _factorise(a, roots, *stop_gradient((strength, relative, rows)))
    n, target = x.shape[1], roots * stop_gradient(y)
    solution = factor.solve(jnp.zeros((n, y.shape[1]), x.dtype), target)
    misfit = roots * (product(a, solution[:n]) - target)
    # With no penalty c holds nothing of a misfit, which moves θ as the columns turn.
    turn = factor.solve(product(x.T, misfit), jnp.zeros_like(y))[n:]
    turn = jnp.where(factor.inverse_strength == 0, turn, 0)
    return _with_derivatives(rows, strength, relative, factor, solution, turn, refinements=1)


def _with_derivatives(
    rows: Centred,
    strength: Array,
    relative: AnyArray,
    factor: "_Factor | _Gram",
    solution: Array,
    turn: AnyArray = 0,
    refinements: int = 0,
) -> Array:
    (x, y, shares), n = rows[:3], rows.x.shape[1]
    present, roots = shares > 0, jnp.sqrt(stop_gradient(shares))

    def equations(unknowns: Array, one: AnyArray) -> Array:
        slopes, dual = unknowns[:n], unknowns[n:]
        errors = shares * (product(x, slopes) - one * y)
        # The derivative by a weight of 0 is that row's influence.
        absent = jnp.where(present, 0, errors) * factor.inverse_strength
        first = product(x.T, roots * dual - absent) - relative * slopes
        second = jnp.where(present, errors / jnp.where(present, roots, 1), 0) + strength * dual
        return jnp.concatenate([first, second + one * turn])

    def rough(sides: Array) -> Array:
        return factor.solve(sides[:n], sides[n:])

    return root_of(equations, solution, refined(rough, refinements))[:n]


class _Gram(NamedTuple):
    """The inverse of A·Aᵀ + λ, where A is `roots` times x."""

    x: Array
    roots: Array
    strength: Array
    inverse: Array
    condition: Array
    """By how much the inverse magnifies rounding."""

    @classmethod
    def of(cls, rows: Centred, strength: Array) -> "_Gram":
        (m, _), eps, roots = rows.x.shape, jnp.finfo(rows.x.dtype).eps, jnp.sqrt(rows.shares)
        gram, identity = roots * product(rows.x, rows.x.T) * roots.T, jnp.eye(m, dtype=roots.dtype)
        # Centring leaves a direction empty. The dual has no part in it, so any filling will do.
        gram += jnp.where(rows.sum_to_zero, jnp.trace(gram) / m, 0) * roots * roots.T
        gram += strength * identity
        half = solve_triangular(jnp.linalg.cholesky(gram), identity, lower=True)
        inverse = product(half.T, half)
        # The input's rounding, at its offset, must not pass for a direction either.
        size = jnp.linalg.norm(gram, 1) + 256 * eps**1.5 * jnp.sum(rows.x_mean**2)
        return cls(rows.x, roots, strength, inverse, size * jnp.linalg.norm(inverse, 1))

    @property
    def is_poor(self) -> Array:
        """Whether one round of refinement is too few to mend the error."""
        return any_in_batch(~(self.condition < jnp.finfo(self.x.dtype).eps ** -0.5))

    @property
    def inverse_strength(self) -> Array:
        return jnp.where(self.strength > 0, 1 / self.strength, 0)

    def solve(self, first: Array | None, second: Array) -> Array:
        """Give θ above c, for these right-hand sides of the two equations. None stands for 0."""

        def step(slopes: Array | None, dual: AnyArray) -> tuple[Array, Array]:
            """Both have a row for each target here, in which layout XLA's products are quicker."""
            fitted = 0 if slopes is None else self.roots.T * product(slopes, self.x.T)
            change = product(second.T - fitted - self.strength * dual, self.inverse)
            moved = product(self.roots.T * change, self.x)
            return moved if slopes is None else slopes + moved, dual + change

        rough = step(None if first is None else -first.T, 0)
        needs_refining = any_in_batch(self.condition > _BENIGN)
        return jnp.hstack(jax.lax.cond(needs_refining, step, lambda *same: same, *rough)).T


def wide_rank(rows: Centred) -> Array:
    roots = jnp.sqrt(rows.shares)
    return jnp.sum(_column_basis(roots * rows.x, roots, rows).any(axis=0))


def _split_penalty(l2: Array, a: Array) -> tuple[Array, Array]:
    """Give λ and w. A free column among penalised ones gets a w too small to matter."""
    strength, ones = jnp.max(l2), jnp.ones((a.shape[1], 1), a.dtype)
    if l2.size == 1:
        return strength, ones
    l2, divisor = l2[:, None] * ones, jnp.where(strength > 0, strength, 1)
    least = jnp.minimum(_least_positive(l2), _least_positive(jnp.sum(a**2, axis=0)))
    floor = stop_gradient(jnp.where(l2 == 0, jnp.finfo(a.dtype).eps * least, 0))
    return strength, jnp.where(strength > 0, (l2 + floor) / divisor, 1)


def _least_positive(values: Array) -> Array:
    return jnp.min(values, where=values > 0, initial=jnp.finfo(values.dtype).max ** 0.5)


class _Factor(NamedTuple):
    """Q·R = [Uᵀ·A/√w, √λ·I]ᵀ, for an orthonormal basis U of A's columns."""

    basis: Array
    q: Array
    """The first n rows of Q."""
    r: Array
    scale: Array
    """1/√w."""
    inverse_strength: Array
    """1/λ, or 0 where λ is lost in rounding."""

    def solve(self, first: Array, second: Array) -> Array:
        """Give θ above c, for these right-hand sides of the two equations."""
        first = self.scale * first
        within = product(self.basis.T, second)
        half = solve_triangular(self.r, within, trans="T") + product(self.q.T, first)
        beyond = second - product(self.basis, within)
        beyond -= product(self.basis, product(self.basis.T, beyond))  # again, for the rounding
        dual = product(self.basis, solve_triangular(self.r, half)) + beyond * self.inverse_strength
        return jnp.concatenate([self.scale * (product(self.q, half) - first), dual])


def _factorise(a: Array, roots: Array, strength: Array, relative: Array, rows: Centred) -> _Factor:
    (m, n), eps = a.shape, jnp.finfo(a.dtype).eps
    variances, scale = jnp.sum(a**2, axis=0), relative**-0.5

    def in_basis() -> tuple[Array, Array]:
        basis = _column_basis(a, roots, rows)
        return basis, product(a.T, basis)

    if m <= n:  # a strong penalty drowns the rounding, and spares the search for A's rank
        strong = jnp.all(strength * relative[:, 0] > eps**0.5 * variances * n / m)
        basis, columns = jax.lax.cond(strong, lambda: (jnp.eye(m, dtype=a.dtype), a.T), in_basis)
    else:
        basis, columns = in_basis()
    used = jnp.any(basis != 0, axis=0)
    top, bottom = scale * columns, jnp.where(used, jnp.sqrt(strength), 0)
    # QR keeps the digits of small rows only if they come last.
    order = jnp.argsort(-jnp.concatenate([jnp.max(jnp.abs(top), axis=1), bottom]))
    q, r = jnp.linalg.qr(jnp.concatenate([top, jnp.diag(jnp.where(used, bottom, 1))])[order])
    inverse_strength = jnp.where(strength > eps * _least_positive(variances), 1 / strength, 0)
    return _Factor(basis, q[jnp.argsort(order)[:n]], r, scale, inverse_strength)


def _column_basis(a: Array, roots: Array, rows: Centred) -> Array:
    """Give an orthonormal basis of the columns, with zeros for what only rounding spans."""
    (m, n), eps = a.shape, jnp.finfo(a.dtype).eps
    largest = jnp.max(jnp.abs(a), axis=0)
    largest = jnp.where(largest > 0, largest, 1)
    size = jnp.hypot(rows.x_mean, largest * jnp.linalg.norm(a / largest[None], axis=0))
    even = a / jnp.where(size > 0, size, 1)[None]  # each column now has a rounding of about eps

    def noise(norm: Array) -> Array:
        return eps * (1 + (n / m) ** 0.5 + 8 * norm)

    def by_svd() -> Array:
        square = jnp.linalg.qr(even.T, mode="r").T if m < n else even
        basis, values, _ = jnp.linalg.svd(square, full_matrices=False)
        return jnp.where(values[None] > noise(values[0]), basis, 0)

    if m > n:
        return by_svd()
    # Centring takes away the direction of `roots`. Cholesky tells cheaply if all others are there.
    total = jnp.sum(even**2)
    taken = jnp.where(rows.sum_to_zero, roots, 0)
    filler = total * (taken * taken.T + jnp.diag(roots[:, 0] == 0).astype(a.dtype)) / m
    margin = (100 * eps * total + noise(total**0.5) ** 2) * jnp.eye(m, dtype=a.dtype)
    lacks_rank = jnp.isnan(jnp.linalg.cholesky(product(even, even.T) + filler - margin)).any()
    return jax.lax.cond(
        any_in_batch(lacks_rank), by_svd, lambda: _complement(taken[:, 0], roots[:, 0] > 0)
    )


def _complement(unit: Array, present: Array) -> Array:
    """Give an orthonormal basis of the present rows, less the direction `unit`, which may be 0."""
    is_pivot = (jnp.arange(len(unit)) == jnp.argmax(unit)) & (unit > 0)
    normal = unit + is_pivot.astype(unit.dtype)
    mirror = jnp.outer(normal, normal) / jnp.maximum(normal.max(), 1)
    reflection, used = jnp.eye(len(unit), dtype=unit.dtype) - mirror, present & ~is_pivot
    # Zeros go last, or QR would mix large rows into small ones.
    return jnp.where(used[None], reflection, 0)[:, jnp.argsort(~used)]


def damped_span(root: Array, damping: Array) -> Array:
    """Give an orthonormal basis of [(root/√D)ᵀ; I]. It inverts rootᵀ·root + D in the rows' space.

    With s = g/√D, what `beyond_span` leaves of s has the length √(gᵀH⁻¹g), and begins with √D·H⁻¹g.
    """
    top = root.T / jnp.sqrt(damping)[:, None]
    return jnp.linalg.qr(jnp.concatenate([top, jnp.eye(len(root), dtype=root.dtype)]))[0]


def beyond_span(span: Array, vector: Array) -> Array:
    """Project onto what is orthogonal to the span. A short vector is taken to end in zeros."""
    within = product(span, product(span[: len(vector)].T, vector))
    return (-within).at[: len(vector)].add(vector)
