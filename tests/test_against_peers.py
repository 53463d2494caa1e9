"""Seeded problems that mix the features. Set LINREG_JAX_PROBLEMS for more than the quick few."""

import os

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.preprocessing import PolynomialFeatures

import linreg_jax as lj
from tests.oracles import problem


def penalised(design, y, weights, l1, l2, intercept):
    """Fit scikit-learn's model on standardised columns, and give θ in the columns' own units."""
    mean = np.average(design, axis=0, weights=weights) * intercept
    scale = np.sqrt(np.average((design - mean) ** 2, axis=0, weights=weights))
    peer = Ridge(l2 * weights.sum(), fit_intercept=intercept, solver="svd")
    if l1:
        share = l1 / (l1 + l2)
        peer = ElasticNet(
            l1 + l2, l1_ratio=share, fit_intercept=intercept, tol=1e-14, max_iter=10**7
        )
    peer.fit((design - mean) / scale, y, sample_weight=weights)
    return np.r_[peer.intercept_ - mean @ (peer.coef_ / scale), peer.coef_ / scale], scale


def design_of(frame, degree, intercept):
    """Build the columns by scikit-learn, less those with two factors from the category."""
    base = pd.get_dummies(frame, drop_first=intercept, dtype=float)
    powers = PolynomialFeatures(degree, include_bias=False).fit(base)
    wanted = powers.powers_[:, base.columns.str.startswith("kind")].sum(axis=1) <= 1
    return powers.transform(base)[:, wanted]


@pytest.mark.parametrize("seed", range(int(os.environ.get("LINREG_JAX_PROBLEMS", 40))))
def test_a_random_mix_of_features(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    m, n, k = pick(120, 400, 9000), pick(1, 2, 3), pick(1, 1, 2)
    degree, intercept, chunks = pick(1, 1, 2, 3), pick(True, True, False), pick(1, 1, 4)
    (l1, l2), robust = (
        pick((0, 0), (0, 0), (0, 0.1), (0.05, 0), (0.05, 0.02)),
        pick(None, "HC1", "HC3"),
    )
    x, y = problem(m, n, k, seed)
    units, y_unit = 10.0 ** random.integers(-9, 10, n), 10.0 ** pick(-8, 0, 8)
    frame = pd.DataFrame(x * units).add_prefix("v")
    if pick(True, False) and (intercept or degree == 1):  # or else some terms would be redundant
        frame["kind"] = random.choice(list("abc"), m)
        y += (frame["kind"] == "b").to_numpy()[:, None]
    weights, y, l1 = pick(np.ones(m), random.integers(0, 4, m) * 0.37), y * y_unit, l1 * y_unit
    table = frame.assign(w=weights, **{f"y{t}": y[:, t] for t in range(k)})

    model = lj.fit(
        [table.iloc[part] for part in np.array_split(np.arange(m), chunks)],
        [f"y{t}" for t in range(k)],
        weights="w",
        degree=degree,
        intercept=intercept,
        l1=l1,
        l2=l2,
        robust=robust,
        solver=pick(lj.Descent(), lj.Exact()),
    )

    kept = weights > 0
    design, weights = (
        design_of(frame, degree, intercept)[kept],
        weights[kept] / weights[kept].mean(),
    )
    for t in range(k):
        theta, target = model.theta[:, t], y[kept, t]
        if l1 or l2:
            expected, scale = penalised(
                design, target / y_unit, weights, l1 / y_unit, l2, intercept
            )
            assert_allclose((theta / y_unit - expected) * np.r_[1, scale], 0, atol=1e-6)
            assert ((theta == 0) == (expected == 0)).all()
            continue
        # statsmodels does not scale its columns, and would drop the small ones.
        full = sm.add_constant(design) if intercept else design
        scale, mine = np.linalg.norm(full, axis=0), slice(1 - intercept, None)
        peer = sm.WLS(target, full / scale, weights, hasconst=intercept).fit(
            cov_type=robust or "nonrobust", use_t=True
        )
        assert_allclose(theta[mine], peer.params / scale, rtol=1e-7)
        assert_allclose(model.stderr[mine, t], peer.bse / scale, rtol=1e-7)
        assert_allclose(model.p[mine, t], peer.pvalues, rtol=1e-5, atol=1e-200)
        assert_allclose(
            model.confidence_intervals(0.9)[mine, t], peer.conf_int(0.1) / scale[:, None], 1e-6
        )
        assert_allclose(
            [model.r2[t], model.adjusted_r2[t], model.residual_sd[t], model.f[t], model.rows],
            [peer.rsquared, peer.rsquared_adj, peer.scale**0.5, peer.fvalue, peer.nobs],
            rtol=1e-7,
        )
        assert_allclose(model.predict(frame[kept])[:, t], peer.fittedvalues, atol=1e-9 * y_unit)


@pytest.mark.parametrize("robust", [False, "HC0", "HC2"])
def test_intervals_and_tests(robust):
    (x, y), new = problem(features=2), problem(5, 2, seed=1)[0]
    expand = PolynomialFeatures(2).fit(x).transform
    model, peer = lj.fit(x, y, degree=2, robust=robust), sm.OLS(y, expand(x))
    peer = peer.fit(cov_type=robust or "nonrobust", use_t=True)
    assert_allclose([*model.t, model.f_p], [*peer.tvalues, peer.f_pvalue], rtol=1e-8)
    expected = peer.get_prediction(expand(new)).summary_frame(alpha=0.2)
    assert_allclose(model.predict(new, "confidence", 0.8), expected.iloc[:, [0, 2, 3]].T)
    if robust:
        with pytest.raises(ValueError, match="one variance"):
            model.predict(new, "prediction")
    else:
        assert_allclose(model.predict(new, "prediction", 0.8), expected.iloc[:, [0, 4, 5]].T)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0.3), (0, 1e-7), (0.05, 0), (0.05, 0.1)])
@pytest.mark.parametrize("solver", [lj.Descent(), lj.Exact()])
def test_wide_data(l1, l2, solver):
    x, y = problem(25, 90)
    model = lj.fit(x, y, l1=l1, l2=l2, solver=solver)
    assert_allclose(model.theta, penalised(x, y, np.ones(25), l1, l2, True)[0], atol=1e-8)
    assert model.stderr is model.confidence_intervals() is None and "penalty" in model.summary()


def test_penalties_share_or_choose_between_copies():
    x, y = problem(features=2)
    x = np.c_[x, 3 * x[:, 0]]
    assert_allclose(lj.fit(x, y, l2=0.1).theta, penalised(x, y, np.ones(60), 0, 0.1, True)[0])
    expected = penalised(x, y, np.ones(60), 0.01, 0, True)[0]
    assert_allclose(lj.fit(x, y, l1=0.01).predict(x), expected[0] + x @ expected[1:])


def test_adam_on_a_target_in_the_thousands(data):
    import optax

    solver = lj.Descent(alpha=0.1, optimizer=optax.adam)
    assert round(lj.fit(data / "real/insurance.csv", "charges", solver=solver).r2, 4) == 0.7509
