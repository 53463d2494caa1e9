"""`solve` under l1 and bounds, with no intercept, and with its rank."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, lsq_linear
from sklearn.linear_model import ElasticNet

import linreg_jax as lj
from tests.oracles import constrained, problem, with_ones

TALL, WIDE = (40, 6), (8, 40)


@jax.jit
def solve(x, y, weights, l2, l1, lower, upper):
    return lj.solve(x, y, weights=weights, l2=l2, l1=l1, bounds=(lower, upper))


@given(
    shape=st.sampled_from([TALL, WIDE]),
    l2=st.sampled_from([0.0, 0.05]),
    l1=st.sampled_from([0.03, 0.3, 30.0]),
    bounds=st.sampled_from([(-np.inf, np.inf), (0.0, np.inf), (-0.3, 0.2), (0.1, 0.5)]),
    seed=st.integers(0, 1000),
)
def test_it_agrees_with_coordinate_descent(shape, l2, l1, bounds, seed):
    (x, y), weights = problem(*shape, seed=seed), np.arange(shape[0]) % 5.0
    expected = constrained(x, y, weights, l2, l1, bounds)
    with jax.enable_x64(True):
        found = np.array(solve(x, y, weights, l2, l1, *bounds))
    assert_allclose(found, expected, atol=1e-10)
    assert_array_equal(np.isin(found, [0, *bounds]), np.isin(expected, [0, *bounds]))


def test_correlated_columns_in_any_units_agree_with_scipy_and_scikit_learn(x64):
    x, y = problem(*TALL)
    x, ones = np.cumsum(x * 0.1 ** np.arange(6), axis=1) * 10.0 ** np.arange(-3, 3), np.ones(40)
    peer = lsq_linear(with_ones(x), y, (np.r_[-np.inf, np.zeros(6)], np.inf), "bvls", tol=1e-15)
    assert_allclose(solve(x, y, ones, 0.0, 0.0, 0.0, np.inf), peer.x, rtol=1e-8)
    x, y = problem(*TALL)
    peer = ElasticNet(alpha=0.5, l1_ratio=0.8, tol=1e-14).fit(x, y)
    found = solve(x, y, ones, 0.1, 0.4, -np.inf, np.inf)
    assert_allclose(found, [peer.intercept_, *peer.coef_], rtol=1e-9)


def test_trouble_is_nan_and_never_a_wrong_answer(x64):
    x, y = problem(*TALL)
    assert np.isnan(solve(x, y, np.ones(40), 0.0, 0.1, 1.0, 0.0)).all(), "bounds in the wrong order"
    x[3, 2] = np.nan
    assert np.isnan(solve(x, y, np.ones(40), 0.0, 0.1, 0.0, 1.0)).all()


def test_a_search_that_is_cut_short_says_so_for_its_own_problem(monkeypatch):
    monkeypatch.setattr("linreg_jax.core.active_set._most_steps", lambda *_: 1)
    (x, y), l1 = problem(9, 40, 2), np.array([[[0.01, 99]], [[99, 99]]])
    found = jax.vmap(lambda l1: lj.solve(x, y, l1=l1, full=True))(l1)
    assert found.converged.tolist() == [False, True] and found.rank.tolist() == [9, 9]


def test_derivatives_by_every_argument(x64):
    (x, y), random, h = problem(*WIDE), np.random.default_rng(2), 1e-6
    point = x, y, np.linspace(1, 2, 8), 0.05, 0.1, -0.3, 0.4
    cotangent = random.normal(size=41)
    gradients = jax.jit(jax.grad(lambda point: solve(*point) @ cotangent))(point)
    assert np.isin([0, -0.3, 0.4], solve(*point)).all()
    for i, gradient in enumerate(gradients):
        direction = random.normal(size=np.shape(gradient))
        ends = [[*point[:i], point[i] + s * direction, *point[i + 1 :]] for s in (h, -h)]
        above, below = (constrained(*end[:5], bounds=end[5:]) @ cotangent for end in ends)
        assert_allclose(np.sum(gradient * direction), (above - below) / 2 / h, rtol=1e-5)


@pytest.mark.parametrize("shape", [(20, 4), (5, 8)])
def test_no_intercept_and_the_rank(shape):
    x, y = problem(*shape)
    solve = jax.jit(lambda x: lj.solve(x, y, intercept=False, full=True))
    x[:, 0] = 3  # a constant is a column like any other
    found = solve(x)
    assert_allclose(found.theta, [0, *np.linalg.lstsq(x, y)[0]], atol=1e-5)
    assert found.rank == min(shape) and found.converged
    x[:, -1], x[-1] = x[:, 1], x[0, [*range(shape[1] - 1), 1]]
    found = solve(x)
    assert_allclose(x @ found.theta[1:], x @ np.linalg.lstsq(x, y)[0], atol=1e-5)
    assert found.rank == np.linalg.matrix_rank(x) == min(shape) - 1
    assert not solve(x * np.nan).converged


@pytest.mark.parametrize("function", [lj.solve, lj.descend])
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bounds": [(0, None), (0, None)]}, "looks like a pair for each slope"),
        ({"l2": -0.1}, "l2 is -0.1. It must be 0 or more"),
        ({"l1": [0.1, -0.1]}, "It must be 0 or more"),
    ],
)
def test_arguments_that_would_give_a_wrong_answer_are_refused(function, keywords, message):
    with pytest.raises(ValueError, match=message):
        function(np.eye(3, 2), np.ones(3), **keywords)


def test_a_weak_lasso_on_wide_rows_reaches_its_minimum_in_float32():
    x, y = (each.astype(np.float32).astype(float) for each in problem(30, 100))
    x = x - x.mean(axis=0)
    # As l1 falls, the lasso tends to the exact fit whose slopes have the least sum of sizes.
    least = linprog(np.ones(200), A_eq=np.c_[x, -x], b_eq=y - y.mean()).fun
    assert abs(lj.solve(x, y, l1=1e-5)[1:]).sum() == pytest.approx(least, rel=1e-3)
