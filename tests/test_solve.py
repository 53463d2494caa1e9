import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import B, constrained, lstsq, problem, shortest

G = np.array([0.0, 0, 0, 1, 1, 1])


def solve(x, y, weights, l2):
    return lj.solve(x, y, weights=weights, l2=l2)


@pytest.mark.parametrize("shape", [(60, 3, None), (30, 2, 5), (5, 8, None), (20, 300, 2)])
def test_agrees_with_numpy(shape, x64):
    x, y = problem(*shape)
    weights = np.arange(len(x)) % 4.0
    assert_allclose(lj.solve(x, y, weights=weights, l2=0.3), lstsq(x, y, weights, 0.3), atol=1e-11)


@pytest.mark.parametrize("shape", [(30, 2, 5), (5, 8, 2)])
def test_a_penalty_for_each_feature_and_target(shape, x64):
    (x, y), l2 = problem(*shape), np.random.default_rng(1).uniform(size=shape[1:])
    expected = [constrained(x, target, l2=ridge) for target, ridge in zip(y.T, l2.T, strict=True)]
    assert_allclose(lj.solve(x, y, l2=l2), np.transpose(expected), atol=1e-11)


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


def with_derivatives(function, direction, cotangent):
    """Extend a function of a vector by a derivative in forward mode and one in reverse mode."""

    def extended(point):
        value, linear = jax.linearize(function, point)
        (reverse,) = jax.linear_transpose(linear, point)(cotangent)
        return jnp.concatenate([value, linear(direction), reverse])

    return extended


@pytest.mark.parametrize("features", [2, 14])
def test_derivatives_of_the_first_and_second_order(features, x64):
    (x, y), random, h = problem(12, features), np.random.default_rng(1), 1e-5
    point = np.r_[x.ravel(), y, np.linspace(1, 2, 12), 0.3]

    def flat(point):
        """Solve under a scan, where JAX would drop a custom rule's second derivative."""
        rows = point[:-25].reshape(x.shape), point[-25:-13], point[-13:-1]
        return jax.lax.map(lambda l2: solve(*rows, l2), point[-1:])[0]

    function, sizes = flat, [features + 1, 2 * features + 2 + len(point)]
    orders = [(random.normal(size=len(point)), random.normal(size=size)) for size in sizes]
    for order in orders:
        function = with_derivatives(function, *order)
    function = jax.jit(function)
    for size, (direction, cotangent) in zip(sizes, orders, strict=True):
        _, forward, reverse, _ = np.split(function(point), [size, 2 * size, 2 * size + len(point)])
        expected = (
            (function(point + h * direction) - function(point - h * direction))[:size] / 2 / h
        )
        assert_allclose(forward, expected, rtol=1e-5, atol=1e-5)
        assert_allclose(reverse @ direction, cotangent @ expected, rtol=1e-5)


def test_derivatives_at_zero_weight_zero_penalty_and_a_redundant_column(x64):
    (x, y), weights, h = problem(12, 2), np.arange(12.0) % 3, 1e-7
    by_weights, by_l2 = jax.jacobian(solve, (2, 3))(x, y, weights, 0.0)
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


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 2e-4), (np.float64, 1e-11)])
def test_no_more_rows_than_columns_give_the_shortest_fit_and_the_true_ridge(dtype, atol):
    x, y = problem(40, 40)
    with jax.enable_x64(dtype == np.float64):
        for l2 in 1e-30, 1e-9, 1e-5, 1e-3, 10, 1e9:
            assert_allclose(lj.solve(x, y, l2=l2), shortest(x, y, l2=l2), rtol=atol, atol=atol)


@pytest.mark.parametrize("condition", [2, 20, 10_000])
def test_wide_rows_lose_only_the_digits_of_their_condition_and_not_of_its_square(condition):
    x, y = problem(40, 40)
    u, _, v = np.linalg.svd(x - x.mean(axis=0))
    x = np.float32(u[:, :39] * np.geomspace(1, 1 / condition, 39) @ v[:39])
    expected = shortest(np.float64(x), np.float64(y := np.float32(y)))
    gap = np.linalg.norm(lj.solve(x, y, l2=1e-30) - expected) / np.linalg.norm(expected)
    assert gap < (2 + condition / 2) * np.finfo(np.float32).eps


def test_rows_of_weight_zero_do_not_make_data_tall():
    (x, y), weights = problem(12, 5), np.array([np.arange(12.0) % 3, np.arange(12.0) // 9])
    expected = [shortest(x, y, row) for row in weights]
    assert_allclose(lj.solve(x, y, weights=weights[1]), expected[1], atol=1e-5)
    assert_allclose(jax.vmap(lambda w: lj.solve(x, y, weights=w))(weights), expected, atol=1e-5)


def test_derivatives_of_wide_fits(x64):
    (x, y), random, h = problem(6, 9), np.random.default_rng(1), 1e-7
    ones, low_rank = np.ones(6), x[:, :3] @ (mixing := random.normal(size=(3, 9)))
    turn = random.normal(size=(6, 3)) @ mixing

    derivative = jax.jit(lambda point, direction: jax.jvp(solve, point, direction)[1])

    for point, direction in [
        ((x, y, ones, 0.0), (random.normal(size=x.shape), y**2, y, 1.0)),
        ((low_rank, y, ones, 0.0), (turn, y**2, y, 1.0)),
        ((low_rank, y, ones, 0.01), (x, y**2, y, 1.0)),
        ((x, y, np.arange(6.0) % 3, 0.5), (x**2, y**2, ones, 1.0)),
    ]:
        moved = (a + h * b for a, b in zip(point, direction, strict=True))
        expected = (shortest(*moved) - shortest(*point)) / h
        assert_allclose(derivative(point, direction), expected, atol=1e-4 * abs(expected).max())


def test_wide_data_of_any_rank_with_an_offset():
    x, y = problem(4, 9)
    assert_allclose(lj.solve(1.7e9 + x, y)[1:], shortest(x, y)[1:], atol=1e-5)
    for gap in 0, 1e-3:  # too near for Cholesky to tell, and too far for rounding
        x[3] = x[2] + gap * x[0, ::-1]
        assert_allclose(lj.solve(1.7e4 + x, y)[1:], shortest(x, y)[1:], rtol=0.01)


@pytest.mark.parametrize("shape", [(12, 3), (4, 9)])
def test_a_task_that_is_all_padding_gives_zeros_and_no_gradient(shape):
    x, y = problem(*shape)
    value, gradient = jax.jit(jax.value_and_grad(lambda x, w: solve(x, y, w, 0.1).sum()))(x, 0 * y)
    assert value == 0 and not gradient.any()
