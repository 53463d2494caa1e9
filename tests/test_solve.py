import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import B, lstsq, problem

G = np.array([0.0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize("shape", [(60, 3, None), (30, 2, 5), (5, 8, None), (20, 300, 2)])
def test_agrees_with_numpy(shape, x64):
    x, y = problem(*shape)
    weights = np.arange(len(x)) % 4.0
    assert_allclose(lj.solve(x, y, weights=weights, l2=0.3), lstsq(x, y, weights, 0.3), atol=1e-11)


def test_known_cases_in_float32():
    k, year = np.arange(5000, dtype=np.float32), np.arange(2000, 2011, dtype=np.float32)
    assert_allclose(lj.solve(k, 1000 + 3 * k), [1000, 3], rtol=1e-5)
    assert_allclose(
        lj.solve(np.c_[year, year**2], (year - 2005) ** 2), [2005**2, -4010, 1], rtol=1e-3
    )
    assert_allclose(lj.solve(np.c_[G, 1 - G], [1, 2, 3, 5, 6, 7]), [2, 4, 0], rtol=1e-6)
    assert_allclose(lj.solve(k * 1e-25, k)[1], 1e25, rtol=1e-5)
    assert_allclose(lj.solve(np.c_[np.full(7, 0.1), k[:7]], 8 + 3 * k[:7]), [8, 0, 3], rtol=1e-6)
    for weight in 1, 100:
        assert_allclose(lj.solve(*B, l2=1, weights=[weight] * 4)[1], 10 / 9, rtol=1e-6)


@pytest.mark.parametrize("shape", [(4, 9), (10, 300)])
def test_wide_data_with_no_penalty_is_fitted_exactly(shape):
    x, y = problem(*shape)
    assert_allclose(lj.hypothesis(lj.solve(x, y), x), y, atol=2e-3 * y.std())


@pytest.mark.parametrize("features", [2, 14])
def test_derivatives_of_the_first_and_second_order(features, x64):
    x, y = problem(12, features)
    solve = jax.jit(lambda x, y, weights, l2: lj.solve(x, y, weights=weights, l2=l2))
    check_grads(solve, (x, y, np.linspace(1, 2, 12), 0.3), order=2, eps=1e-5)


def test_derivatives_at_zero_weight_zero_penalty_and_a_redundant_column(x64):
    (x, y), weights, h = problem(12, 2), np.arange(12.0) % 3, 1e-7
    by_weights, by_l2 = jax.jacobian(lambda w, l2: lj.solve(x, y, weights=w, l2=l2), (0, 1))(
        weights, 0.0
    )
    base = lstsq(x, y, weights)
    assert_allclose(
        by_weights[:, 0], (lstsq(x, y, weights + h * np.eye(12)[0]) - base) / h, rtol=1e-4
    )
    assert_allclose(by_l2, (lstsq(x, y, weights, h) - base) / h, rtol=1e-4)
    by_y = jax.jacobian(lambda y: lj.solve(np.c_[x, x.sum(axis=1)], y))(y)
    assert_allclose(by_y, np.vstack([lstsq(x, np.eye(12)), np.zeros(12)]), atol=1e-12)


def test_a_singular_problem_spoils_no_other():
    xs = np.random.default_rng(0).normal(size=(10_000, 12, 2)).astype(np.float32)
    xs[1, :, 1], xs[2], xs[3] = xs[1, :, 0], 0, np.nan
    thetas = np.array(jax.vmap(lj.solve)(xs, 1 + jnp.asarray(xs) @ jnp.array([2.0, 3.0])))
    assert_allclose(thetas[1:3], [[1, 5, 0], [1, 0, 0]], atol=1e-5)
    assert_allclose(thetas[4:], np.tile([1, 2, 3], (9996, 1)), atol=1e-4)


def test_wide_data_with_a_huge_column_or_repeated_rows():
    x, y = problem(30, 300)
    scaled = x * np.r_[np.ones(299), 1e6]
    assert_allclose(lj.solve(scaled, y, l2=0.1), lstsq(scaled, y, l2=0.1), atol=1e-3)
    x, y = np.r_[x, x[:5]], np.r_[y, y[:5] + 1]
    assert_allclose(lj.solve(x, y), lstsq(x, y, l2=1e-7), atol=5e-3)
    by_l2 = jax.grad(lambda l2: (lj.solve(x, y, l2=l2)[1:] ** 2).sum())(0.0)
    squares = [(lstsq(x, y, l2=l2)[1:] ** 2).sum() for l2 in (1e-4, 2e-4)]
    assert_allclose(by_l2, (squares[1] - squares[0]) / 1e-4, rtol=0.02)


def shortest(x, y, weights=None, l2=0.0):
    """Ridge and its limit, from NumPy's SVD of the centred rows."""
    shares = np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()
    x_mean, y_mean, roots = shares @ x, shares @ y, np.sqrt(shares)
    u, s, vt = np.linalg.svd(roots[:, None] * (x - x_mean), full_matrices=False)
    gains = np.divide(s, s**2 + l2, out=0 * s, where=s > 1e-12)
    slopes = vt.T @ (gains * (u.T @ (roots * (y - y_mean))))
    return np.r_[y_mean - x_mean @ slopes, slopes]


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 2e-4), (np.float64, 1e-11)])
def test_no_more_rows_than_columns_give_the_shortest_fit_and_the_true_ridge(dtype, atol):
    x, y = problem(40, 40)
    with jax.enable_x64(dtype == np.float64):
        for l2 in 1e-30, 1e-9, 1e-5, 1e-3, 10, 1e9:
            assert_allclose(lj.solve(x, y, l2=l2), shortest(x, y, l2=l2), rtol=atol, atol=atol)


def test_rows_of_weight_zero_do_not_make_data_tall():
    (x, y), weights = problem(12, 5), np.array([np.arange(12.0) % 3, np.arange(12.0) // 9])
    expected = [shortest(x, y, row) for row in weights]
    assert_allclose(lj.solve(x, y, weights=weights[1]), expected[1], atol=1e-5)
    assert_allclose(jax.vmap(lambda w: lj.solve(x, y, weights=w))(weights), expected, atol=1e-5)


def test_derivatives_of_wide_fits(x64):
    (x, y), random, h = problem(6, 9), np.random.default_rng(1), 1e-7
    ones, low_rank = np.ones(6), x[:, :3] @ (mixing := random.normal(size=(3, 9)))
    turn = random.normal(size=(6, 3)) @ mixing

    @jax.jit
    def derivative(point, direction):
        return jax.jvp(lambda x, y, w, l2: lj.solve(x, y, weights=w, l2=l2), point, direction)[1]

    for point, direction in [
        ((x, y, ones, 0.0), (random.normal(size=x.shape), y**2, y, 1.0)),
        ((low_rank, y, ones, 0.0), (turn, y**2, y, 1.0)),
        ((low_rank, y, ones, 0.01), (x, y**2, y, 1.0)),
        ((x, y, np.arange(6.0) % 3, 0.5), (x**2, y**2, ones, 1.0)),
    ]:
        moved = (a + h * b for a, b in zip(point, direction, strict=True))
        expected = (shortest(*moved) - shortest(*point)) / h
        assert_allclose(derivative(point, direction), expected, atol=1e-4 * abs(expected).max())
