"""Clustered errors and Newey and West's."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linreg_jax as lj


def panel(rows=800):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"firm": rng.integers(0, 60, rows), "year": rng.integers(0, 35, rows)})
    shocks = rng.normal(size=(3, 60))[:, table["firm"]] + rng.normal(size=(3, 35))[:, table["year"]]
    table["a"], table["b"], noise = (
        shocks + rng.normal(size=(3, rows)) + np.sin(np.arange(rows) / 9)
    )
    table["w"], table["state"] = rng.uniform(0.2, 3, rows), table["firm"] // 2
    return table.assign(y=1 + table["a"] + noise, z=noise**2)


def peer(table, formula="y ~ a + b", weights=None, **keywords):
    return smf.wls(formula, table, weights=table[weights] if weights else 1).fit(**keywords)


def clustered(table, key, *arguments):
    return peer(table, *arguments, cov_type="cluster", cov_kwds={"groups": key}, use_t=True)


@pytest.mark.parametrize("weights", [None, "w"])
def test_one_key_is_statsmodels(weights, small_batches, write, tmp_path):
    table = panel()
    path = write(table.assign(firm=table["firm"].map("f{}".format)).to_csv(index=False))
    model = lj.fit(path, ["y", "z"], features=["a", "b"], cluster="firm", weights=weights)
    model.save(tmp_path / "model.json")
    model = lj.load(tmp_path / "model.json")
    for t, target in enumerate("yz"):
        expected = clustered(table, table["firm"], f"{target} ~ a + b", weights)
        assert_allclose(model.covariance[..., t], expected.cov_params(), 1e-9)
        assert_allclose(model.p[:, t], expected.pvalues, 1e-7)
        assert_allclose(model.confidence_intervals()[:, t], expected.conf_int(), 1e-9)
        assert_allclose([model.f[t], model.f_p[t]], [expected.fvalue, expected.f_pvalue], 1e-7)
    assert "60 clusters" in model.summary() and "and 59 degrees" in model.summary()
    given = table[weights] if weights else None
    arrays = lj.fit(table[["a", "b"]].values, table["y"], cluster=table["firm"], weights=given)
    assert_allclose(arrays.stderr, model.stderr[:, 0], 1e-9)


def test_two_keys_add_their_meats_and_take_away_that_of_the_pairs():
    table = panel()
    keys = table["firm"], table["year"], table["firm"] * 99 + table["year"]
    a, b, both = (clustered(table, k).cov_params() * (1 - 1 / k.nunique()) for k in keys)
    model = lj.fit(table, "y", features=["a", "b"], cluster=["firm", "year"])
    assert_allclose(model.covariance, (a + b - both) * 35 / 34, 1e-9)
    assert model.test_dof == 34


@pytest.mark.parametrize(
    ("absorb", "key", "counted"),
    [(["firm"], "firm", 3), (["firm", "year"], "state", 3 + 34), (["year"], "firm", 3 + 34)],
)
def test_absorbed_effects_count_unless_they_are_nested_in_the_clusters(absorb, key, counted):
    table = panel()
    model = lj.fit(table, "y", features=["a", "b"], absorb=absorb, cluster=key, weights="w")
    formula = " + ".join(["y ~ a + b", *(f"C({name})" for name in absorb)])
    expected = clustered(table, table[key], formula, "w")
    assert_allclose(
        model.stderr[1:], expected.bse[-2:] * (expected.df_resid / (800 - counted)) ** 0.5
    )


@pytest.mark.parametrize("lags", [0, 3, 40])
def test_lags_reach_across_batches(lags, small_batches, write):
    table = panel(200)
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": lags, "use_correction": True}}
    path = write(table.to_csv(index=False))
    model = lj.fit(path, "y", features=["a", "b"], lags=lags, weights="w")
    assert_allclose(model.covariance, peer(table, weights="w", **options).cov_params(), 1e-9)
    model = lj.fit(table, "y", features=["a", "b"], lags=lags, absorb="year")
    assert_allclose(model.stderr[1:], peer(table, "y ~ C(year) + a + b", **options).bse[-2:], 1e-9)


@pytest.mark.parametrize("loss", [lj.Huber(1.0), lj.Quantile(0.7)])
def test_under_other_losses_copies_of_a_row_add_nothing_once_clustered(loss):
    x, y = panel(3000)[["a", "b"]].values, panel(3000)["y"].values
    once = lj.fit(x, y, solver=lj.Descent(loss=loss), robust=True)
    rows = np.arange(3000).repeat(4)
    copied = lj.fit(x[rows], y[rows], solver=lj.Descent(loss=loss), cluster=rows)
    assert_allclose(copied.stderr, once.stderr, 0.005 if isinstance(loss, lj.Huber) else 0.1)


def test_without_an_intercept_and_with_powers():
    table = panel()
    model = lj.fit(table["a"].values, table["y"], degree=2, intercept=False, cluster=table["firm"])
    expected = sm.OLS(table["y"], np.c_[table["a"], table["a"] ** 2])
    assert_allclose(
        model.stderr[1:], expected.fit(cov_type="cluster", cov_kwds={"groups": table["firm"]}).bse
    )


def test_few_clusters_are_pointed_out_and_one_is_refused():
    table = panel()
    with pytest.warns(lj.FitWarning, match="only 2 clusters"):
        assert np.isnan(lj.fit(table, "y", features=["a", "b"], cluster=table["firm"] % 2).f)
    with pytest.warns(lj.FitWarning, match="marks one cluster"):
        lj.fit(table, "y", features=["a", "firm==3"], cluster="firm")
    for keywords, message in [
        ({"cluster": 0 * table["firm"]}, "two or more clusters"),
        ({"cluster": ["firm", "year", "state"]}, "one key or two"),
        ({"cluster": "firm", "lags": 2}, "Choose one"),
        ({"lags": 800}, "more rows than lags"),
        ({"lags": 1.5}, "whole number"),
    ]:
        with pytest.raises(ValueError, match=message):
            lj.fit(table, "y", features=["a"], **keywords)
