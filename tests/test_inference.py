"""Standard errors that can be trusted: on noise, 5% of tests reject."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import problem, with_ones


@pytest.mark.parametrize("robust", [False, "HC0", "HC1", "HC2", "HC3"])
def test_a_level_of_one_row_is_significant_on_noise_in_one_draw_of_twenty(robust):
    random, level = np.random.default_rng(0), np.r_[np.arange(98) % 2, 2, 3]
    model = lj.fit(np.eye(4)[level, 1:], random.normal(size=(100, 600)), robust=robust)
    rates = (np.r_[model.p, [model.f_p]] < 0.05).mean(axis=1)
    assert (abs(rates - 0.05) < 0.027).all(), rates  # three standard errors


def test_a_row_that_fits_itself_has_the_variance_of_the_others():
    table = {"plot": list("aaaab"), "y": [7, 9, 11, 13, 20]}
    with pytest.warns(lj.FitWarning, match="leverage is ½ or more in 1 row"):
        model = lj.fit(table, "y", robust="HC0")
    assert_allclose(model.stderr**2, [20 / 16, 20 / 16 + 20 / 3])


def test_robust_errors_cover_under_unequal_variances():
    random = np.random.default_rng(1)
    x = random.normal(size=200)
    y = x[:, None] * random.normal(size=(200, 600))
    assert abs((lj.fit(x, y, robust=True).p[1] < 0.05).mean() - 0.05) < 0.027
    assert (lj.fit(x, y).p[1] < 0.05).mean() > 0.15


@pytest.mark.parametrize("rows", [7, 30_000])
@pytest.mark.parametrize("robust", [False, True])
def test_an_exact_fit_has_no_tests(rows, robust, tmp_path):
    x, noisy = problem(rows)
    x += 1000
    lj.fit(x, np.c_[x[:, 0] - 0.3 * x[:, 1], noisy], robust=robust).save(tmp_path / "model.json")
    model = lj.load(tmp_path / "model.json")
    assert np.isnan([*model.t[:, 0], *model.p[:, 0], model.f[0], model.f_p[0]]).all()
    assert "exact" in model.notes[0] and "1e-300" not in model.summary().split("y2")[0]
    peer = sm.OLS(noisy, with_ones(x - 1000)).fit(cov_type="HC3" if robust else "nonrobust")
    assert_allclose(model.t[1:, 1], peer.tvalues[1:], rtol=1e-6)


def test_nothing_public_looks_like_theta_and_is_not():
    model = lj.fit(*problem(), degree=2)
    assert not [name for name in dir(model) if name.startswith(("coef", "intercept", "plain"))]
