"""Least squares by QR of the rows, passing over the redundant columns."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jax.scipy.linalg import solve_triangular

from linreg_jax.core import redundancy
from linreg_jax.core.arrays import EPS, AnyArray, product
from linreg_jax.core.centred import Centred
from linreg_jax.core.implicit import any_in_batch, root_of
from linreg_jax.core.redundancy import is_redundant, rounding_noise


def tall_slopes(
    rows: Centred, l2: Array | None, input_eps: Callable[[], Array] | None
) -> tuple[Array, Array]:
    """Find the slopes, and tell whether any column is near to redundant.

    Only then is `input_eps` called. Without it, such columns spoil the slopes.
    """
    x = rows.x
    inverse, target, suspect = _triangularise(*stop_gradient((rows, l2)), input_eps)
    kept = (jnp.diagonal(inverse) != 0)[:, None]
    penalty = jnp.broadcast_to(jnp.zeros((), x.dtype) if l2 is None else l2, x.shape[1:])

    def gradient(slopes: Array, one: AnyArray) -> Array:
        return jnp.where(kept, rows.gradient(slopes, one) + penalty[:, None] * slopes, slopes)

    def inverse_hessian(_: object, vector: Array) -> Array:
        return jnp.where(kept, product(inverse, product(inverse.T, vector)), vector)

    return root_of(gradient, product(inverse, target), inverse_hessian), suspect


def tall_rank(rows: Centred, input_eps: Callable[[], Array]) -> Array:
    """Count the columns that stay when there is no penalty."""
    return jnp.count_nonzero(jnp.diagonal(_triangularise(rows, None, input_eps)[0]))


def _triangularise(
    rows: Centred, l2: Array | None, input_eps: Callable[[], Array] | None
) -> tuple[Array, Array, Array]:
    """Give R⁻¹ and Qᵀ·b of a = Q·R. A redundant column has zeros in its row and column of R⁻¹."""
    a, b = _weighted(rows, l2)
    scale, eps = _largest(a), float(jnp.finfo(a.dtype).eps)
    root, target = qr_reduced(a / scale[None], b)
    inverse = solve_triangular(root, jnp.eye(len(root), dtype=root.dtype))
    sd = jnp.linalg.norm(root, axis=0)
    coarsest = redundancy.SIX_DIGITS * (abs(rows.x_mean) / scale + sd) + eps**0.5 * sd
    suspect = any_in_batch(~(jnp.sum((coarsest[:, None] * inverse) ** 2) < 1))
    if input_eps is not None and len(root):
        inverse, target = jax.lax.cond(
            suspect,
            lambda: _without_redundant(rows, l2, scale, root, sd, target, input_eps()),
            lambda: (inverse, target),
        )
    return inverse / scale[:, None], target, suspect


def _without_redundant(
    rows: Centred,
    l2: Array | None,
    scale: Array,
    root: Array,
    sd: Array,
    target: Array,
    input_eps: Array,
) -> tuple[Array, Array]:
    (m, n), eps = rows.x.shape, float(jnp.finfo(root.dtype).eps)
    a, b = _weighted(rows, l2)  # afresh, or ordinary data too would pay to store them
    a, mean = a / scale[None], rows.x_mean / scale
    off_centre = abs(product(jnp.sqrt(rows.shares[:, 0]), a[:m]))  # all that a constant has
    noise = (
        rounding_noise(mean, sd, EPS, eps)
        + eps * sd
        + 2 * jnp.where(rows.sum_to_zero, off_centre, 0)
    )

    def doubt(column: Array, share: Array) -> Array:
        return redundancy.doubt(jnp.hypot(mean, sd), sd, input_eps[column], share)

    def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Keep the doubtful columns that are not yet refuted, and put them to the test."""
        refuted = state[2]
        basis, inverse, doubtful = _orthogonalise(root, sd, noise, doubt, refuted)
        white, effects = product(a, inverse), product(basis, target)
        failed = doubtful & ~_explain(white[:m], b[:m], effects, inverse.any(axis=0), rows)
        failed |= inverse.any(axis=0) & _is_made_by_qr(white)
        return inverse, effects, refuted | failed, any_in_batch(failed.any())

    start: tuple[Array, ...] = root, target, jnp.zeros(n, bool), jnp.array(True)
    inverse, effects, *_ = jax.lax.while_loop(lambda state: state[-1], attempt, start)
    return inverse, effects


def inverse_root(a: Array, mean: Array) -> Array:
    """Give R⁻¹ of standardised rows. With no target to ask, no column is in doubt."""
    root, eps = jnp.linalg.qr(a, mode="r"), float(jnp.finfo(a.dtype).eps)
    if (n := a.shape[1]) == 0:
        return root
    sd = jnp.linalg.norm(root, axis=0)
    noise = rounding_noise(mean, sd, eps, eps)
    return _orthogonalise(root, sd, noise, lambda _column, _share: noise, jnp.zeros(n, bool))[1]


def _weighted(rows: Centred, l2: Array | None) -> tuple[Array, Array]:
    """Give a and b for which ‖a·θ − b‖² is 2·J."""
    a, b = jnp.sqrt(rows.shares) * rows.x, jnp.sqrt(rows.shares) * rows.y
    if l2 is None:
        return a, b
    ridge = jnp.diag(jnp.broadcast_to(jnp.sqrt(l2), a.shape[1:]))
    return jnp.concatenate([a, ridge]), jnp.pad(b, ((0, len(ridge)), (0, 0)))


def _largest(a: Array) -> Array:
    """Give a scale for each column that keeps its squares from overflowing."""
    largest = jnp.max(jnp.abs(a), axis=0, initial=0)
    return jnp.where(largest > 0, largest, 1)


def qr_reduced(a: Array, b: Array) -> tuple[Array, Array]:
    """Give R and Qᵀ·b of a = Q·R."""
    if b.shape[1] <= (n := a.shape[1]):
        both = jnp.linalg.qr(jnp.concatenate([a, b], axis=1), mode="r")
        return both[:n, :n], both[:n, n:]
    q, root = jnp.linalg.qr(a)
    return root, product(q.T, b)


def _orthogonalise(
    root: Array, sd: Array, noise: Array, doubt: Callable[[Array, Array], Array], refuted: Array
) -> tuple[Array, Array, Array]:
    """Run Gram-Schmidt, which unlike LAPACK's QR can pass over a column or put it last.

    Give Qᵀ and R⁻¹, and which of the columns that stayed are doubtful.
    """
    height, n = root.shape
    # A row for each column: what is left of it, and then the sum of columns that gives that.
    vectors = jnp.concatenate([root.T, jnp.eye(n, dtype=root.dtype)], axis=1)

    def take_column(state: tuple[Array, ...]) -> tuple[Array, ...]:
        turn, basis, share, pending, doubtful = state
        j = turn % n  # every column has a first turn, and those in doubt a second
        vector = vectors[j]
        for _ in range(2):  # the second round removes what rounding left of the first
            overlap = product(basis, jnp.where(jnp.arange(height + n) < height, vector, 0))
            vector -= product(overlap, basis)
        length, recipe = jnp.linalg.norm(vector[:height]), vector[height:]
        remains = pending[j] & ~is_redundant(length, recipe, noise)
        waits = remains & (turn < n) & is_redundant(length, recipe, doubt(j, share))
        stays, is_this = remains & ~waits, jnp.arange(n) == j
        row = jnp.where(stays, vector / length, basis[j])
        return (
            turn + 1,
            jax.lax.dynamic_update_index_in_dim(basis, row, j, 0),
            jnp.where(stays, redundancy.share_after(share, length, recipe, sd), share),
            jnp.where(is_this, waits, pending),
            doubtful | (is_this & stays & (turn >= n)),
        )

    share = jnp.array(redundancy.DOUBTFUL, root.dtype)
    start: tuple[Array, ...] = (
        jnp.array(0),
        jnp.zeros_like(vectors),
        share,
        ~refuted,
        jnp.zeros(n, bool),
    )
    _, basis, _, _, doubtful = jax.lax.while_loop(
        lambda state: any_in_batch(state[3].any()), take_column, start
    )
    return basis[:, :height], basis[:, height:].T, doubtful


def _is_made_by_qr(white: Array) -> Array:
    """Tell which columns the rows do not bear out. Over equal values, QR's rounding adds up."""
    own = white - product(white, jnp.triu(product(white.T, white), 1))
    return jnp.linalg.norm(own, axis=0) < 0.5


def _explain(white: Array, b: Array, effects: Array, kept: Array, rows: Centred) -> Array:
    """Tell which orthonormal columns explain a target, by both the classical and HC3 errors.

    Large values are rounded most and are often the noisiest, which fools the classical test.
    """
    eps, scale = float(jnp.finfo(b.dtype).eps), _largest(effects)[None]
    residuals = (b - product(white, effects)) / scale
    leverage = jnp.where(rows.sum_to_zero, rows.shares, 0) + jnp.sum(
        white**2, axis=1, keepdims=True
    )
    robust = product(white.T**2, (residuals / jnp.maximum(1 - leverage, eps**0.5)) ** 2)
    dof = (jnp.count_nonzero(rows.shares) - jnp.append(kept, rows.sum_to_zero).sum()).astype(
        b.dtype
    )
    variance = jnp.maximum(jnp.sum(residuals**2, axis=0, keepdims=True), dof * robust)
    y_size = 1 + EPS / eps * abs(rows.y_mean)[None] / scale
    errors = redundancy.effect_error(variance, dof, y_size, eps)
    dofs = redundancy.robust_dof(jnp.sum(white**4, axis=0), dof)
    return jax.vmap(redundancy.explains)(effects / scale, errors, dofs)
