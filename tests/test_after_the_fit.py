"""Tests, criteria, inflation, scores and influence, beside statsmodels and scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import metrics
from statsmodels.stats.outliers_influence import variance_inflation_factor

import linreg_jax as lj


def wages(rows=200, levels=4, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.uniform(20, 60, rows), "w": rng.uniform(0.5, 4, rows)})
    table["tenure"] = table["age"] / 3 + rng.normal(size=rows)
    table["region"] = [f"r{code:03}" for code in rng.permutation(rows) % levels]
    return table.assign(
        wage=9 + table["age"] / 9 + (table["region"] < "r002") + rng.normal(size=rows)
    )


def design(table):
    return np.c_[
        np.ones(len(table)), table[["age", "tenure"]], pd.get_dummies(table["region"]).values[:, 1:]
    ]


@pytest.mark.parametrize(
    ("weights", "robust", "levels"), [(None, False, 4), ("w", "HC1", 4), ("w", "HC3", 260)]
)
def test_figures_of_a_loaded_model(weights, robust, levels, tmp_path):
    table = wages(max(200, 3 * levels), levels)
    features = ["age", "tenure", "region"]
    lj.fit(table, "wage", features=features, weights=weights, robust=robust).save(tmp_path / "m")
    model, x, w = (
        lj.load(tmp_path / "m"),
        design(table),
        table[weights] if weights else np.ones(200),
    )
    peer = sm.WLS(table["wage"], x, w).fit(cov_type=robust or "nonrobust", use_t=True)
    assert_allclose(model.covariance, peer.cov_params(), 1e-7, 1e-12)
    assert_allclose([model.aic, model.bic], [peer.aic, peer.bic])
    for names, rows in (
        (["region"], slice(3, None)),
        (["age", "tenure"], slice(1, 3)),
        (["intercept"], [0]),
    ):
        expected, found = peer.f_test(np.eye(x.shape[1])[rows]), model.test(*names)
        assert_allclose(
            [found.f, found.p, *found.dof],
            [expected.fvalue, expected.pvalue, expected.df_num, expected.df_denom],
            1e-6,
        )
    inflation = [1 / (1 - sm.WLS(x[:, j], np.delete(x, j, 1), w).fit().rsquared) for j in (1, 2, 3)]
    assert_allclose(model.vif[:4], [np.nan, *inflation])

    frame = pd.DataFrame(model.table(0.9))
    assert list(frame["term"]) == model.names == list(pl.DataFrame(model.table())["term"])
    assert_allclose(
        frame.iloc[:, 1:],
        np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)],
        1e-6,
        1e-9,
    )

    root = np.sqrt(np.asarray(w))
    expected, found = (
        sm.OLS(root * table["wage"], root[:, None] * x).fit().get_influence(),
        model.influence(table),
    )
    assert_allclose(found["residual"], peer.resid, atol=1e-10)
    assert_allclose(found["leverage"], expected.hat_matrix_diag)
    assert_allclose(found["cooks"], expected.cooks_distance[0], atol=1e-12)


def test_powers_are_tested_and_inflated_as_plain_ones():
    table = wages()
    x = np.vander(table["age"], 4, increasing=True)
    model, peer = lj.fit(table, "wage", features=["age"], degree=3), sm.OLS(table["wage"], x).fit()
    assert_allclose(model.test("age^2", "age^3").f, peer.f_test(np.eye(4)[2:]).fvalue, 1e-6)
    assert_allclose(model.vif[1:], [variance_inflation_factor(x, j) for j in (1, 2, 3)], 1e-6)


def test_where_there_are_no_errors():
    table = wages()
    model = lj.fit(table, ["wage", "w"], l2=0.1)
    assert model.covariance is model.aic is model.vif is None
    assert np.isnan(model.table()["stderr"]).all() and model.table()["target"][::6] == ["wage", "w"]
    assert np.isnan(model.influence(table)["cooks"]).all()
    with pytest.raises(ValueError, match="no tests: a penalty"):
        model.test("age")
    with pytest.raises(ValueError, match='"size", which is not a feature'):
        lj.fit(table, "wage").test("size")


def test_scores_on_other_rows():
    table, new = wages(), wages(60, 5, seed=1)
    new.loc[3, "wage"] = np.nan
    model = lj.fit(table, "wage", features=["age", "region"], weights="w")
    used = new[(new["region"] != "r004") & new["wage"].notna()]
    pair, keywords = (used["wage"], model.predict(used)), {"sample_weight": used["w"]}
    scorers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    expected = [len(used), *(score(*pair, **keywords) for score in scorers)]
    with pytest.warns(lj.FitWarning, match="level that was not fitted"):
        assert_allclose(list(model.evaluate(new).values()), expected)
    assert_allclose(list(model.evaluate(new.drop(columns="wage"), new["wage"]).values()), expected)
    x = np.delete(design(used), [0, 2], axis=1)
    assert_allclose(list(model.evaluate(x, used["wage"], weights=used["w"]).values()), expected)
    assert np.flatnonzero(np.isfinite(model.influence(new)["cooks"])).tolist() == list(used.index)
    with pytest.raises(ValueError, match="do not match the table's 60 rows"):
        model.evaluate(new, new["wage"][:50])


def test_influence_needs_the_weights_that_the_model_had():
    table = wages()
    x, y, weights = design(table), table["wage"].to_numpy(), table["w"].to_numpy()
    model, scaled = lj.fit(x[:, 1:], y, weights=weights), np.sqrt(weights)[:, None] * x
    with pytest.raises(ValueError, match="fitted with weights"):
        model.influence(x[:, 1:], y)
    leverage = np.diag(scaled @ np.linalg.pinv(scaled))
    assert_allclose(model.influence(x[:, 1:], y, weights=weights)["leverage"], leverage)
    assert np.isnan(model.sample(x[:, 1:], y).residuals.leverage).all()
    drawn = model.sample(x[:, 1:], y, weights=weights).residuals.leverage
    assert_allclose(np.sort(drawn.ravel()), np.sort(leverage))


def test_one_row_is_predicted_from_a_dict_or_a_row_of_the_frame():
    table = wages().drop(columns="w")
    model, x = lj.fit(table, "wage"), design(table)
    expected = x[3:4] @ sm.OLS(table["wage"], x).fit().params
    assert_allclose(model.predict(table.iloc[3]), expected)
    assert_allclose(model.predict(table.iloc[3].to_dict()), expected)
