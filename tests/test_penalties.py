"""Penalties for each feature or target, on raw coefficients, and bounds."""

import hypothesis
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog, lsq_linear
from sklearn.linear_model import ElasticNet, Ridge

import linreg_jax as lj


def problem(m=120, n=6, seed=0):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(m, n)) + rng.normal(size=(m, 1))) * rng.uniform(0.3, 9, n) + 2
    return x, x @ (rng.normal(size=n) / x.std(axis=0)) + rng.normal(size=m)


def ridge(x, y, l2):
    """By the normal equations, with a ridge for each raw coefficient."""
    xc = x - x.mean(axis=0)
    slopes = np.linalg.solve(xc.T @ xc / len(x) + np.diag(l2), xc.T @ y / len(x))
    return np.append(y.mean() - x.mean(axis=0) @ slopes, slopes)


def bounded(x, y, lower, upper):
    limits = np.append(-np.inf, lower), np.append(np.inf, upper)
    return lsq_linear(np.c_[np.ones(len(x)), x], y, limits, "bvls", 1e-15).x


@pytest.fixture(params=["descent", "exact", "manual", "products"])
def fit(request, monkeypatch):
    solver = {"exact": lj.Exact(), "manual": lj.Descent(alpha=0.2)}.get(request.param)
    monkeypatch.setattr("linreg_jax.fitting.routes.MAX_FACTORED_UNDER_PENALTY", 0)

    def fit(x, y, **keywords):
        x = scipy.sparse.csr_array(x) if request.param == "products" else x
        model = lj.fit(x, y, solver=solver, **keywords)
        assert model.history is None or model.history.converged
        return model

    return fit


def test_raw_penalties_are_scikit_learns(fit):
    x, y = problem()
    for keywords, peer in [
        ({"l2": 0.5}, Ridge(0.5 * len(x))),
        ({"l1": 0.3, "l2": 0.1}, ElasticNet(alpha=0.4, l1_ratio=0.75, tol=1e-14, max_iter=10**5)),
    ]:
        theta = fit(x, y, standardize=False, **keywords).theta
        assert_allclose(theta, np.append(peer.fit(x, y).intercept_, peer.coef_), atol=1e-7)


@pytest.mark.parametrize("rows", [120, 5])
def test_a_ridge_for_each_feature_and_target(fit, rows):
    (x, y), each = problem(rows), np.array([0.5, 0.0, 2.0, 0.1, 0.3, 1.0])
    assert_allclose(fit(x, y, l2=each).theta, ridge(x, y, each * x.var(axis=0)), atol=1e-6)
    alike = fit(x, y, l2=0.5, unpenalized=[1, "x3"], standardize=False)
    assert_allclose(alike.theta, ridge(x, y, [0.5, 0, 0, 0.5, 0.5, 0.5]), atol=1e-6)
    ys, row = np.c_[y, y**2, -y], np.array([[0.3, 2.0, 0.3]])
    expected = [ridge(x, y, l2 * x.var(axis=0)) for y, l2 in zip(ys.T, row[0], strict=True)]
    assert_allclose(fit(x, ys, l2=row).theta, np.transpose(expected), atol=1e-6)


def test_bounds_hold_exactly_in_the_datas_units(fit):
    x, y = problem()
    lower, upper = [0, -np.inf, 0.3, -0.01, -np.inf, 0.07], [np.inf, -0.3, 5, 0.01, np.inf, 0.07]
    model, expected = fit(x, y, bounds=(lower, upper)), bounded(x, y, lower, np.nextafter(upper, 9))
    assert_allclose(model.theta, expected, atol=1e-7)
    assert model.theta[2:4].tolist() == [-0.3, 0.3] and model.theta[6] == 0.07
    assert model.stderr is None and '"x2", "x3"' in model.notes[-1]


@hypothesis.given(st.integers(0, 10**6), st.sampled_from([4, 9, 40]), st.booleans())
@hypothesis.example(5204, 9, True)
def test_any_mixture_meets_the_optimality_conditions(seed, rows, copy):
    (x, y), rng = problem(rows, 8, seed), np.random.default_rng(seed)
    x[:, 7] = -x[:, 0] if copy else x[:, 7]
    l1, l2 = rng.choice([0, 0, 0.02, 0.5], (2, 8))
    lower = rng.choice([-np.inf, -0.1, 0, 0.05], 8)
    upper = np.maximum(lower, rng.choice([np.inf, 0, 0.2], 8))
    for solver in None, lj.Exact():
        model = lj.fit(x, y, l1=l1, l2=l2, bounds=(lower, upper), standardize=False, solver=solver)
        slopes, residuals = model.theta[1:], model.predict(x) - y
        moved = slopes - (residuals @ x / rows + l2 * slopes)
        fixed_point = np.clip(moved - np.clip(moved, -l1, l1), lower, upper)
        assert_allclose(slopes, fixed_point, atol=1e-8)
        assert abs(residuals.mean()) < 1e-9 and abs(slopes).max() < 1e4
        assert solver or model.history.converged


def test_names_reach_categories_powers_and_constants():
    x, y = problem(n=2)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "g": list("pqr") * 40, "y": y})
    design = np.c_[x, table["g"] == "q", table["g"] == "r"]
    model = lj.fit(table, "y", l2=1.0, unpenalized=["g", "a"], standardize=False)
    assert_allclose(model.theta, ridge(design, y, [0, 1, 0, 0]), atol=1e-10)
    model = lj.fit(table, "y", features=["a"], degree=2, bounds={"a^2": (0.5, None)})
    expected = bounded(np.c_[x[:, 0], x[:, 0] ** 2], y, [-np.inf, 0.5], [np.inf] * 2)
    assert_allclose(model.theta, expected, atol=1e-10)
    assert_allclose(model.predict(table), np.polyval(expected[::-1], x[:, 0]), atol=1e-9)
    model = lj.fit(np.c_[x, np.full(120, 3.0)], y, bounds={2: (1, 2)})
    assert_allclose(model.theta, np.append(ridge(x, y, [0, 0]) - [3, 0, 0], 1), atol=1e-10)


def test_a_redundant_column_goes_only_where_nothing_shares_it_out(tmp_path):
    x, y = problem(n=2)
    model = lj.fit(np.c_[x, x[:, 0]], np.c_[y, y], l2=[[0.0, 1.0]], standardize=False)
    assert_allclose(model.theta[:, 0], np.append(ridge(x, y, [0, 0]), 0), atol=1e-10)
    assert_allclose(model.theta[:, 1], ridge(np.c_[x, x[:, 0]], y, [1, 1, 1]), atol=1e-10)
    model.save(tmp_path / "model.json")
    assert "l2 = 0 to 1" in lj.load(tmp_path / "model.json").summary()


def test_other_losses_keep_to_bounds(both_ways):
    x, y = problem(900, 3)
    limits, eye = [(None, None), (None, -0.1), (0, 1e9), (0.2, None)], scipy.sparse.eye(900)
    costs = np.r_[np.zeros(4), np.full(900, 0.8), np.full(900, 0.2)]
    rows = scipy.sparse.hstack([np.c_[np.ones(900), x], eye, -eye])
    expected = linprog(costs, A_eq=rows, b_eq=y, bounds=limits + [(0, None)] * 1800).x[:4]
    bounds = dict(enumerate(limits[1:]))
    model = lj.fit(x, y, bounds=bounds, solver=lj.Descent(loss=lj.Quantile(0.8)))
    assert model.history.converged
    assert_allclose(model.theta, expected, atol=1e-8)
    model = lj.fit(x, y, bounds=bounds, solver=lj.Descent(loss=lj.Huber(1e3)))
    assert_allclose(model.theta, bounded(x, y, [-np.inf, 0, 0.2], [-0.1, 1e9, np.inf]), atol=1e-7)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"bounds": (1, 0)}, "contradict each other"),
        ({"bounds": {"x1": (1, None), 0: (None, 0)}}, 'bounds of "x1" contradict'),
        ({"bounds": {"x1": 3}}, "must be a pair"),
        ({"bounds": (np.nan, 1)}, "no number is at least nan"),
        ({"bounds": {"size": (0, 1)}}, '"size", which is not a feature'),
        ({"l2": 1, "unpenalized": [6]}, "from 0 to 5"),
        ({"l2": 1, "unpenalized": [False, True]}, "It takes names"),
        ({"l2": pd.Series({"x2": 1, "x1": 0})}, "by position"),
        ({"bounds": [(0, 0.5), (0, None)]}, "a pair for each slope"),
        ({"l2": [1, 2]}, r"shape \(6,\) for each slope"),
        ({"l1": [1, -1, 0, 0, 0, 0]}, "0 or more"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(ValueError, match=message):
        lj.fit(*problem(), **keywords)
