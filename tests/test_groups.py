"""A fit for each group, against statsmodels and against `fit` on that group's rows."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import linreg_jax as lj
from linreg_jax.data.reader import Reader

FIGURES = ["coefficient", "stderr", "t", "p", "lower", "upper"]


def stores(sizes=(25, 40, 12, 2500, 30), shuffled=True, offset=1e4):
    """Each store has slopes of its own, and a b that is far from the others'."""
    random = np.random.default_rng(0)
    store = np.repeat(np.arange(len(sizes)), sizes)
    a, b, noise = random.normal(size=(3, len(store)))
    y = store + (1 + store) * a - b + noise
    columns = {"store": 70 - 10 * store, "a": a, "b": b + offset * store, "y": y}
    frame = pd.DataFrame(columns | {"w": random.integers(10, 99, len(y)) / 32})
    return frame.sample(frac=1, random_state=0) if shuffled else frame


def by_statsmodels(x, y, weights=1.0, intercept=True, **how):
    result = sm.WLS(y, sm.add_constant(x) if intercept else x, weights).fit(use_t=True, **how)
    return np.c_[result.params, result.bse, result.tvalues, result.pvalues, result.conf_int(0.1)]


def figures(model):
    bounds = model.confidence_intervals(0.9).T
    return np.array([model.theta, model.stderr, model.t, model.p, *bounds]).T


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"weights": "w"},
        {"intercept": False},
        {"robust": "HC1"},
        {"degree": 2},
        {"cluster": "w"},
        {"lags": 2},
    ],
)
def test_each_group_matches_statsmodels(keywords):
    # An offset costs statsmodels itself digits in its powers and its sandwich.
    frame = stores(offset=1 if keywords.keys() & {"degree", "cluster", "lags"} else 1e4)
    models = lj.fit_groups(frame, "y", by="store", features=["a", "b"], **keywords)
    table = pd.DataFrame(models.table(level=0.9))
    assert list(table) == ["store", "term", *FIGURES, "note"] and (
        not models.marked or "cluster" in keywords
    )
    assert list(models) == [30, 40, 50, 60, 70] == table["store"].unique().tolist()
    intercept = keywords.get("intercept", True)
    for store, rows in frame.groupby("store"):
        x = rows[["a", "b"]].to_numpy()
        x = np.c_[x, x[:, :1] * x, x[:, 1] ** 2] if "degree" in keywords else x
        weights = rows["w"] if "weights" in keywords else 1.0
        kinds = {
            "robust": {"cov_type": "HC1"},
            "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(rows["w"])[0]}},
            "lags": {"cov_type": "HAC", "cov_kwds": {"maxlags": 2, "use_correction": True}},
        }
        how = kinds.get(next(iter(keywords), ""), {})
        expected = by_statsmodels(x, rows["y"].to_numpy(), weights, intercept, **how)
        peer = sm.WLS(rows["y"], sm.add_constant(x) if intercept else x, weights).fit()
        assert_allclose(models[store].aic, peer.aic)
        assert_allclose(table.loc[table["store"] == store, FIGURES], expected, rtol=1e-6)
        assert_allclose(figures(models[store])[not intercept :], expected, rtol=1e-6)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_file_is_read_once(shuffled, write, small_batches, monkeypatch):
    frame, rows_read, batches = stores([20] * 12, shuffled), [], Reader._batches

    def counting(*arguments):
        for item in batches(*arguments):
            rows_read.append(item[0].size)
            yield item

    monkeypatch.setattr(Reader, "_batches", counting)
    models = lj.fit_groups(write(frame.to_csv(index=False)), "y", by="store", drop="w")
    assert len(frame) <= sum(rows_read) < 1.5 * len(frame)  # the first rows settle the columns
    assert models["70"] is models[70] and 70 in models and 71 not in models
    for store, rows in frame.groupby("store"):
        expected = by_statsmodels(rows[["a", "b"]].to_numpy(), rows["y"].to_numpy())
        assert_allclose(figures(models[store]), expected, rtol=1e-7)


def test_small_and_degenerate_groups_are_marked_and_stop_no_other():
    frame = stores([1, 2, 3, 20, 20, 20, 20, 20, 20], shuffled=False).drop(columns="w")
    a, store, noise = frame["a"], frame["store"], np.random.default_rng(1).normal(size=len(frame))
    frame["b"] = frame["b"].mask(store == 40, 0.1).mask(store == 30, 3 * a + 1)
    frame["b"] = frame["b"].mask(store == 20, a + 1e-6 * noise)
    frame["y"] = frame["y"].mask(store == 10, 2 * a).mask(store == 0, 7.0)
    with pytest.warns(lj.FitWarning, match='5 of 9 groups as .*: "30", "40", "50", "60", "70"'):
        models = lj.fit_groups(frame, "y", by="store")
    starts = ["Redundant", "Constant", "Too few rows for", "Too few rows to", "Too few rows to"]
    assert all(map(str.startswith, models.marked.values(), starts))
    table = pl.DataFrame(models.table(0.9))
    assert table.filter(store=60)["coefficient"].is_nan().all() and "60: Too" in models.summary()
    for label, rows in frame.groupby("store"):
        alone = lj.fit(rows[["a", "b"]].to_numpy(), rows["y"].to_numpy())
        assert_allclose(models[label].theta, alone.theta, rtol=1e-8, atol=1e-9)
        assert models[label].dof == alone.dof
        if alone.stderr is not None:
            found = table.filter(store=label).select(FIGURES)
            assert_allclose(found, figures(alone), rtol=1e-8, atol=1e-9)


def test_a_level_that_a_group_lacks_is_marked():
    frame = stores([30] * 3, shuffled=False).assign(
        kind=list("pqr") * 10 + list("pq" * 15 + "qr" * 15)
    )
    models = lj.fit_groups(frame, "y", by="store", features=["a", "kind"])
    assert list(models.marked) == [50, 60] and '"kind=r"' in models.marked[60]
    for store, rows in frame.groupby("store"):
        x = np.c_[rows["a"], pd.get_dummies(rows["kind"])].astype(float)
        assert_allclose(models[store].predict(rows), sm.OLS(rows["y"], x).fit().fittedvalues)


def test_arrays_several_targets_dates_and_devices():
    frame = stores([24] * 4)
    x, y = frame[["a", "b"]].to_numpy(), frame[["y", "w"]].to_numpy()
    days = pd.to_datetime(frame["store"], unit="D").dt.as_unit("ns").rename("t")
    sharding = jax.NamedSharding(jax.make_mesh((8,), ("rows",)), jax.P("rows"))
    with jax.enable_x64(True):
        on_devices = jax.device_put((x, y), sharding)
    for data in (x, y), on_devices:
        models = pickle.loads(pickle.dumps(lj.fit_groups(*data, by=days)))
        table = pd.DataFrame(models.table(0.9)).set_index(["t_", "target"])
        for day in days.unique():
            expected = by_statsmodels(x[days == day], y[days == day, 1])
            assert_allclose(table.loc[(day, "y2"), FIGURES], expected, rtol=1e-7)
            for spelling in day, day.date(), str(day.date()):
                assert_allclose(models[spelling].theta[:, 1], expected[:, 0], rtol=1e-7)


def test_penalties_and_losses_go_to_each_fit():
    frame = stores([25] * 3).drop(columns="w")
    for keywords in {"l1": 0.3}, {"solver": lj.Descent(loss=lj.Quantile(0.5))}:
        models = lj.fit_groups(frame, "y", by="store", **keywords)
        expected = [
            lj.fit(r, "y", drop="store", **keywords).theta for _, r in frame.groupby("store")
        ]
        assert_allclose(models.table()["coefficient"], np.ravel(expected), rtol=1e-7)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"by": ["store", "w"]}, ValueError, "one key"),
        ({"by": "shop"}, ValueError, 'no column "shop"'),
        ({"by": "store", "l2": -1}, ValueError, "l2"),
        ({"by": "store", "absorb": "w"}, ValueError, "absorbs no effects"),
        ({"by": "store", "steps": 3}, TypeError, "Unexpected keyword"),
    ],
)
def test_bad_settings(keywords, error, message):
    with pytest.raises(error, match=message):
        lj.fit_groups(stores([9, 9]), "y", **keywords)


def test_a_nan_in_an_array_is_named():
    with pytest.raises(ValueError, match="x has NaN in row 2"):
        lj.fit_groups([0, 1, np.nan, 3], [1, 2, 3, 4], by=[1, 1, 2, 2])
