"""Sparse x in the pure functions."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import sparse
from numpy.testing import assert_allclose

import linreg_jax as lj
from linreg_jax import Status
from tests.oracles import lstsq, problem, with_ones

M, N, SIZE = 30, 6, 90
WEIGHTS = np.arange(M) % 4.0


def untidy(seed=0):
    """Give a BCOO and its dense form. It has no order, duplicates, zeros, padding and an empty
    column."""
    random = np.random.default_rng(seed)
    places, values = random.integers(0, [M, N - 1], (SIZE, 2)), random.normal(0.5, 1, SIZE)
    places[1], values[2] = places[0], 0
    x = np.zeros((M, N))
    np.add.at(x, tuple(places[:-3].T), values[:-3])
    places[-3:], values[-1] = [[M, N], [0, N], [M, 0]], np.nan
    return sparse.BCOO((jnp.array(values), jnp.array(places)), shape=(M, N)), x


def targets(x):
    return 1 + x @ np.arange(2.0 * N).reshape(N, 2) / N + problem(M, 1, 2)[1] / 5


@jax.jit
def cost_and_gradients(theta, x, y, weights, l2):
    given = {"weights": weights, "l2": l2}
    cost, gradient = jax.value_and_grad(lj.cost)(theta, x, y, **given)
    closed = lj.analytic_gradient(theta, x, y, **given)
    return cost, gradient, closed, lj.check_gradient(theta, x, y, **given)


@given(seed=st.integers(0, 1000))
def test_the_cost_and_its_gradient_are_those_of_the_dense_rows(seed):
    (x, dense), random = untidy(seed), np.random.default_rng(seed)
    theta, l2, y = random.normal(size=(N + 1, 2)), random.uniform(size=(N, 2)), targets(dense)
    errors, shares = with_ones(dense) @ theta - y, WEIGHTS[:, None] / WEIGHTS.sum()
    expected = with_ones(dense).T @ (shares * errors) + np.r_[[[0, 0]], l2 * theta[1:]]
    cost, gradient, closed, gap = cost_and_gradients(theta, x, y, WEIGHTS, l2)
    assert_allclose(cost, ((shares * errors**2).sum() + (l2 * theta[1:] ** 2).sum()) / 2, rtol=1e-5)
    assert_allclose([gradient, closed], [expected] * 2, atol=1e-5)
    assert gap < 1e-6


@pytest.mark.parametrize(
    "make",
    [
        scipy.sparse.csc_matrix,
        scipy.sparse.dok_array,
        lambda x: sparse.BCSR.from_scipy_sparse(scipy.sparse.csr_array(x)),
        lambda x: sparse.BCOO((x, np.tile(np.arange(N)[:, None], (M, 1, 1))), shape=x.shape),
    ],
)
def test_every_format_predicts(make):
    dense, theta = untidy()[1], np.arange(N + 1.0)
    assert_allclose(lj.hypothesis(theta, make(dense)), with_ones(dense) @ theta, atol=1e-5)


def test_nan_counts_only_in_a_row_that_does():
    dense, theta = untidy()[1], np.ones(N + 1)
    expected = WEIGHTS @ (with_ones(dense) @ theta) ** 2 / WEIGHTS.sum() / 2
    padded = jax.jit(jax.grad(lj.cost))(theta, untidy()[0], np.zeros(M))
    assert_allclose(padded, with_ones(dense) @ theta @ with_ones(dense) / M, rtol=1e-5)
    dense[4, 0] = np.nan
    x, y = scipy.sparse.csr_array(dense), np.zeros(M)
    assert_allclose(lj.cost(theta, x, y, weights=WEIGHTS), expected, rtol=1e-6)
    assert np.isnan(lj.hypothesis(theta, x)).tolist() == (np.arange(M) == 4).tolist()


def test_a_sweep_under_jit_is_the_dense_one(x64):
    x, dense = untidy()
    y, l2 = targets(dense), np.array([[0.0, 0.2]])
    limit = 2 / max(
        np.linalg.eigvalsh(
            with_ones(dense).T * WEIGHTS @ with_ones(dense) / WEIGHTS.sum() + ridge
        ).max()
        for ridge in (0, np.diag(np.r_[0, np.full(N, 0.2)]))
    )
    alphas = np.array([0.001, 0.1, 0.9, 0.9999, 1.001]) * limit
    sweep = jax.jit(lambda x: lj.sweep(x, y, alphas, 2000, weights=WEIGHTS, l2=l2, path=True))
    found = jax.device_get(sweep(x))
    names = [Status(status).name for status in found.status]
    assert names == ["UNFINISHED", "CONVERGED", "CONVERGED", "OSCILLATING", "DIVERGED"]
    assert_allclose(found.largest_stable_alpha, limit, rtol=1e-12)
    best = np.column_stack([lstsq(dense, y[:, j], WEIGHTS, l2[0, j]) for j in range(2)])
    assert_allclose(found.thetas[2], best, atol=1e-10)
    gaps = (with_ones(dense) @ (found.paths[1:3] - best)) ** 2
    variances = np.cov(y.T, aweights=WEIGHTS, ddof=0).diagonal()
    near = np.average(gaps, 2, WEIGHTS) <= np.finfo(float).eps * variances
    assert_allclose(found.steps_to_converge[1:3], near.all(axis=2).argmax(axis=1), atol=1)
    spoilt = sparse.BCOO((x.data.at[5:9].set(np.nan), x.indices), shape=x.shape)
    assert (sweep(spoilt).status == Status.DIVERGED).all()


def test_a_small_gradient_along_a_flat_valley_is_not_convergence(x64):
    dense = untidy()[1]
    dense[:, 5] = dense[:, 4] + 1e-4 * (dense[:, 3] != 0)
    y, x = targets(dense)[:, 0], scipy.sparse.csr_array(dense)
    best = lstsq(dense, y)
    valley = np.linalg.svd(with_ones(dense))[2][-1]
    valley *= (
        np.finfo(float).eps ** 0.5 * y.std() / np.sqrt(np.mean((with_ones(dense) @ valley) ** 2))
    )
    runs = jax.vmap(lambda away: lj.descend(x, y, 0.1, 0, theta=best + away * valley))
    assert runs(jnp.array([0, 0.8, 1.3, 100])).status.tolist() == [0, 0, 1, 1]


def test_batches_another_loss_and_l1_take_the_dense_steps_and_have_their_derivatives():
    x, dense = untidy()
    y, how = targets(dense)[:, 0], {"l1": 0.02, "loss": lj.Huber(0.5), "batch_size": 7}

    def ending(x):
        run = lj.descend(x, y, 0.1, 12, weights=WEIGHTS, **how)
        return run.costs.sum(), run.theta

    def of_values(values):
        return ending(sparse.BCOO((values, x.indices), shape=x.shape))

    by_values, theta = jax.jit(jax.grad(of_values, has_aux=True))(x.data)
    by_dense, expected = jax.jit(jax.grad(ending, has_aux=True))(dense)
    assert_allclose(theta, expected, atol=1e-6)
    assert_allclose(
        by_values, [*np.array(by_dense)[*np.array(x.indices)[:-3].T], 0, 0, 0], atol=1e-6
    )


def test_an_offset_that_rounding_hides_is_not_convergence():
    def status(times):
        return lj.descend(scipy.sparse.csr_array(times[:, None]), np.arange(4.0), 3e-19, 9).status

    assert status(1.7e9 + np.arange(4)) != Status.CONVERGED == status(np.full(4, 1.7e9 + 1))


def test_nothing_is_made_dense():
    m, places = 200_000, np.arange(200_000)
    x = scipy.sparse.coo_array((np.ones(m), (places, places[::-1])))
    program = jax.make_jaxpr(lambda y: lj.descend(x, y, batch_size=10))(np.ones(m))
    shapes = set(re.findall(r"[fi]32\[([\d,]+)\]", str(program)))
    assert max(np.prod(np.array(shape.split(","), int)) for shape in shapes) < 3 * m


@pytest.mark.parametrize("function", [lj.solve, lj.compress])
def test_what_needs_dense_rows_says_what_to_use(function):
    x, dense = untidy()
    for matrix in x, scipy.sparse.csr_array(dense):
        with pytest.raises(ValueError, match="x is a sparse matrix.*Use descend"):
            function(matrix, np.ones(M))
