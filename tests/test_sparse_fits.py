"""Sparse x in `fit`: the model is the dense one's, and nothing is made dense."""

import tracemalloc

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import linreg_jax as lj
from linreg_jax.core.penalty import Penalty
from linreg_jax.sklearn import Regressor
from linreg_jax.solvers.sparse_problem import SparseProblem, Standardised
from linreg_jax.sources.dispatch import open_source
from linreg_jax.sources.slabs import Slabs


def problem(m=300, n=20, density=0.2):
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array((m, n), density=density, rng=rng, format="csr") * 3
    return x, 2 + x @ rng.normal(size=n) + rng.standard_t(4, m), rng.uniform(0, 2, m)


@pytest.fixture(params=["factor", "products"])
def route(request, monkeypatch):
    for limit in ("MAX_FACTORED", "MAX_FACTORED_UNDER_PENALTY") * (request.param == "products"):
        monkeypatch.setattr(f"linreg_jax.fitting.routes.{limit}", 0)
    return request.param


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"intercept": False},
        {"l2": 0.1},
        {"l1": 0.05, "l2": 0.01},
        {"solver": lj.Descent(loss=lj.Huber())},
        {"solver": lj.Descent(loss=lj.Huber(1.0)), "l1": 0.02},
        {"solver": lj.Descent(loss=lj.Quantile(0.7))},
        {"solver": lj.Descent(loss=lj.Quantile(0.7)), "l1": 0.01},
        {"solver": lj.Descent(loss=optax.log_cosh), "l2": 0.01},
    ],
)
def test_the_model_is_the_dense_ones(route, keywords):
    x, y, weights = problem()
    x, y, weights[:5] = x.tolil(), np.c_[y, y[::-1]], 0
    x[:, 3], x[:, 4], x[:, 5] = 0, 7.0, (1e6 * keywords.get("intercept", True) + y[:, :1] % 1)
    sparse, dense = (lj.fit(a, y, weights=weights, **keywords) for a in (x, x.toarray()))
    assert sparse.history.converged
    assert (sparse.moments is None) == (route == "products")
    assert_allclose(sparse.theta[1:], dense.theta[1:], atol=1e-6)
    assert_allclose(sparse.predict(x), dense.predict(x.toarray()), atol=1e-6)
    assert_allclose([sparse.r2, sparse.residual_sd], [dense.r2, dense.residual_sd], 1e-6)
    assert (sparse.rows, sparse.dof) == (dense.rows, dense.dof)
    assert any('"x4"' in note and "Constant" in note for note in sparse.notes)
    if route == "factor" and dense.stderr is not None:
        assert_allclose(sparse.stderr, dense.stderr, 1e-5)


def test_the_gradient_is_that_of_cost_and_of_the_closed_form(x64):
    x, y, weights = problem()
    standard = Standardised.of(Slabs.of(open_source(x, y, {"weights": weights})), True)
    theta, z = np.linspace(-1, 1, 21), (x.toarray() - standard.mean) / standard.sd
    point = SparseProblem(standard, [y], Penalty(0.3)).at(theta).point
    by_jax = jax.grad(lj.cost)(theta, BCOO.fromdense(z), y, weights=weights, l2=0.3)
    errors = weights * (theta[0] + z @ theta[1:] - y) / weights.sum()
    assert_allclose(point.gradient, by_jax, atol=1e-13)
    assert_allclose(
        point.gradient, np.append(errors.sum(), errors @ z + 0.3 * theta[1:]), atol=1e-13
    )


def test_any_form_gives_one_model(route):
    x, y, _ = problem()
    expected, coo = lj.fit(x.toarray(), y, l2=0.1).theta, x.tocoo()
    halves = (
        np.r_[coo.data / 2, coo.data / 2, 0],
        np.r_[coo.row, coo.row, 0],
        np.r_[coo.col, coo.col, 0],
    )
    order = np.argsort(halves[1], kind="stable")
    starts = np.searchsorted(halves[1][order], np.arange(301))
    untidy = scipy.sparse.csr_matrix((halves[0][order], halves[2][order], starts), x.shape)
    frame = pd.DataFrame(x.toarray()).astype(pd.SparseDtype(float, 0))
    with jax.enable_x64(True):
        on_a_device = BCOO.fromdense(x.toarray(), nse=x.nnz + 3)
    for form in untidy, coo, x.tocsc(), x.todok(), frame, on_a_device:
        assert_allclose(lj.fit(form, y, l2=0.1).theta, expected, atol=1e-8)
    assert untidy.nnz == 2 * x.nnz + 1
    stream = ((x[i : i + 70], y[i : i + 70]) for i in range(0, 300, 70))
    assert_allclose(lj.fit(stream, l2=0.1).theta, expected, atol=1e-8)
    assert_allclose(Regressor(l2=0.1).fit(coo, y).predict(coo), expected[0] + x @ expected[1:])


def test_what_is_not_finite_is_named_unless_its_row_weighs_nothing(route):
    x, y, weights = problem()
    x.data[x.indptr[7]] = np.nan
    with pytest.raises(ValueError, match=f"NaN in row 7, column {x.indices[x.indptr[7]]} "):
        lj.fit(x, y)
    weights[7] = 0
    assert np.isfinite(lj.fit(x, y, weights=weights).theta).all()


def test_a_full_set_of_indicators_is_redundant_in_one_pass(monkeypatch):
    monkeypatch.delattr("linreg_jax.solvers.factor.Factor.reorthogonalised")
    rng = np.random.default_rng(0)
    x, y = scipy.sparse.csr_array(np.eye(9)[rng.integers(0, 9, 400)]), rng.normal(size=400)
    model = lj.fit(x, y)
    monkeypatch.undo()
    assert model.dof == 391 and "Redundant" in model.notes[-1]
    assert_allclose(model.theta, lj.fit(x.toarray(), y).theta, atol=1e-12)


def test_wide_data_takes_the_memory_of_its_non_zeros(tmp_path):
    x, y, _ = problem(3000, 100_000, 2e-4)
    x.indices[::3] %= 50
    lj.fit(x[:50], y[:50], l2=1.0)
    tracemalloc.start()
    model = lj.fit(x, y, l1=0.02, standardize=False)
    assert tracemalloc.get_traced_memory()[1] < 4e7 and model.history.converged
    tracemalloc.stop()
    x.sum_duplicates()
    peer = Lasso(0.02, tol=1e-9, max_iter=10_000).fit(x, y)
    ours, theirs = (
        np.mean((fit.predict(x) - y) ** 2) / 2 + 0.02 * abs(slopes).sum()
        for fit, slopes in ((model, model.theta[1:]), (peer, peer.coef_))
    )
    assert theirs - 1e-9 < ours < theirs + 1e-14 and np.count_nonzero(peer.coef_) > 40
    model.save(path := tmp_path / "model.json")
    assert path.stat().st_size < 1e6 and len(model.summary().splitlines()) < 70
    assert_allclose(lj.load(path).predict(x), model.theta[0] + x @ model.theta[1:])


def test_with_too_few_rows_the_fit_is_the_shortest(route):
    x, y, _ = problem(15, 40, 0.5)
    assert_allclose(lj.fit(x, y).theta, lj.fit(x.toarray(), y).theta, atol=1e-8)


def test_a_fit_that_cannot_converge_says_so(monkeypatch):
    monkeypatch.setattr("linreg_jax.solvers.matrix_free.MAX_PRODUCTS", 3)
    with pytest.warns(lj.FitWarning, match="stopped unfinished"):
        assert not lj.fit(*problem(300, 600)[:2], l2=1e-3).history.converged


def test_what_needs_a_dense_design_works_up_to_its_limit():
    x, y, _ = problem(n=4)
    for keywords in {"degree": 2}, {"solver": lj.Descent(batch_size=50, steps=9)}, {"robust": True}:
        sparse, dense = (lj.fit(a, y, **keywords) for a in (x, x.toarray()))
        assert_allclose(sparse.predict(x), dense.predict(x.toarray()), 1e-9)
        with pytest.raises(ValueError, match="limit is 20,000"):
            lj.fit(scipy.sparse.csr_array((300, 10**7)), y, **{"solver": lj.Exact()} | keywords)


def test_huber_withstands_a_third_of_the_rows_far_out_on_one_side(route):
    x, y, _ = problem()
    y[:105] += 1000
    models = [lj.fit(a, y, l2=1, solver=lj.Descent(loss=lj.Huber())) for a in (x, x.toarray())]
    assert models[0].loss.delta < 20
    assert_allclose(models[0].theta, models[1].theta, atol=1e-4)


def test_a_quantile_loss_of_ones_own_is_recognised(route):
    x, y, _ = problem()
    model = lj.fit(x, y, l2=0.2, solver=lj.Descent(loss=lambda p, y: abs(p - y)))
    median = lj.fit(x.toarray(), y, l2=0.1, solver=lj.Descent(loss=lj.Quantile(0.5)))
    assert model.history.converged
    assert_allclose(model.history.costs[-1], 2 * median.history.costs[-1], 1e-6)
