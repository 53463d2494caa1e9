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

from linreg_jax.core.arrays import product


def wide_slopes(x: Array, y: Array, shares: Array, l2: Array | None, x_mean: Array) -> Array:
    """Find the slopes for centred x and y, whose rows have these shares of the weight."""
    present, roots = shares > 0, jnp.sqrt(stop_gradient(shares))
    a = roots * stop_gradient(x)
    strength, relative = _split_penalty(jnp.zeros((), x.dtype) if l2 is None else l2, a)
    factor = _factorise(a, roots, *stop_gradient((strength, relative, x_mean)))
    n, target = x.shape[1], roots * stop_gradient(y)
    solution = factor.solve(jnp.zeros((n, y.shape[1]), x.dtype), target)
    misfit = roots * (product(a, solution[:n]) - target)

    def equations(unknowns: Array) -> Array:
        slopes, dual = unknowns[:n], unknowns[n:]
        errors = shares * (product(x, slopes) - y)
        # The derivative by a weight of 0 is that row's influence.
        absent = jnp.where(present, 0, errors) * factor.inverse_strength
        first = product(x.T, roots * dual - absent) - relative * slopes
        second = jnp.where(present, errors / jnp.where(present, roots, 1), 0) + strength * dual
        # With no penalty c holds nothing of a misfit, which moves θ as the columns turn.
        turn = factor.solve(product(x.T, misfit), jnp.zeros_like(dual))[n:]
        return jnp.concatenate([first, second + jnp.where(factor.inverse_strength == 0, turn, 0)])

    def refined(apply: Callable[[Array], Array], sides: Array) -> Array:
        """Solve the linearised equations, which are their own transpose at the solution."""
        rough = factor.solve(sides[:n], sides[n:])
        return rough + factor.solve(*jnp.split(sides - apply(rough), [n]))

    # The factorisation is never differentiated: derivatives follow from the equations.
    return jax.lax.custom_root(
        equations,
        solution,
        lambda _, solution: solution,
        lambda apply, sides: jax.lax.custom_linear_solve(apply, sides, refined, refined),
    )[:n]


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


def _factorise(a: Array, roots: Array, strength: Array, relative: Array, x_mean: Array) -> _Factor:
    (m, n), eps = a.shape, jnp.finfo(a.dtype).eps
    variances, scale = jnp.sum(a**2, axis=0), relative**-0.5

    def in_basis() -> tuple[Array, Array]:
        basis = _column_basis(a, roots, x_mean)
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


def _column_basis(a: Array, roots: Array, x_mean: Array) -> Array:
    """Give an orthonormal basis of the columns, with zeros for what only rounding spans."""
    (m, n), eps = a.shape, jnp.finfo(a.dtype).eps
    largest = jnp.max(jnp.abs(a), axis=0)
    largest = jnp.where(largest > 0, largest, 1)
    size = jnp.hypot(x_mean, largest * jnp.linalg.norm(a / largest[None], axis=0))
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
    filler = total * (roots * roots.T + jnp.diag(roots[:, 0] == 0).astype(a.dtype)) / m
    margin = (100 * eps * total + noise(total**0.5) ** 2) * jnp.eye(m, dtype=a.dtype)
    lacks_rank = jnp.isnan(jnp.linalg.cholesky(product(even, even.T) + filler - margin)).any()
    return jax.lax.cond(any_in_batch(lacks_rank), by_svd, lambda: _complement(roots[:, 0]))


def _complement(unit: Array) -> Array:
    """Give an orthonormal basis of what is orthogonal to a vector, and is 0 where that is 0."""
    is_pivot = jnp.arange(len(unit)) == jnp.argmax(unit)
    normal = unit + is_pivot.astype(unit.dtype)
    reflection = jnp.eye(len(unit), dtype=unit.dtype) - jnp.outer(normal, normal) / normal.max()
    used = (unit > 0) & ~is_pivot
    # Zeros go last, or QR would mix large rows into small ones.
    return jnp.where(used[None], reflection, 0)[:, jnp.argsort(~used)]


@jax.custom_batching.custom_vmap
def any_in_batch(flag: Array) -> Array:
    """Give one flag for a whole `vmap`, under which `cond` would else run both its branches."""
    return flag


any_in_batch.def_vmap(lambda _size, _batched, flags: (any_in_batch(flags.any()), False))
