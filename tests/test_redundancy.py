"""Which columns carry nothing of their own, and what follows for the model."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import linreg_jax as lj
from linreg_jax.core.redundancy import explains
from tests.oracles import lstsq, problem, with_ones


def saved(values, digits):
    return np.char.mod(f"%.{digits}g", values).astype(float)


def r2(x, y):
    """R² by QR of the standardised columns, in float64."""
    q, _ = np.linalg.qr(with_ones((x - x.mean(axis=0)) / x.std(axis=0)))
    return 1 - np.var(y - q @ (q.T @ y)) / np.var(y)


ROUNDINGS = {
    "15 digits": lambda x: saved(x, 15),
    "10 digits": lambda x: saved(x, 10),
    "6 digits": lambda x: saved(x, 6),
    "10 digits of large values": lambda x: saved(x + np.array([4e5, 2e5, 6e5]), 10),
    "10 digits, and then scaled": lambda x: saved(x, 10) / 3,
    "float32": np.float32,
    "float32, and then widened": lambda x: np.float32(x + np.array([40, 20, 60])).astype(float),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("heavy_tails", [False, True])
def test_a_total_that_was_rounded_is_redundant(rounding, heavy_tails):
    for seed in range(3):
        a, b, noise = np.random.default_rng(seed).normal(size=(3, 2000))
        if heavy_tails:  # the largest values are both the most rounded and the noisiest
            a, noise = np.exp(2 * a), noise * np.exp(2 * a)
        x, y = ROUNDINGS[rounding](np.c_[a, b, a + b]), a + noise
        with pytest.warns(lj.FitWarning, match='Redundant.*"x3"'):
            model = lj.fit(x, y)
        assert_allclose(
            model.theta[1:], [*lstsq(x[:, :2] - x[0, :2].astype(float), y)[1:], 0], 1e-5
        )


def test_the_rounded_total_in_a_file_in_powers_and_in_folds(write):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 300))
    frame = pd.DataFrame({"a": a, "b": b, "c": a + b, "y": a + noise})
    path = write(frame.to_csv(index=False, float_format="%.10g"))
    without = frame.drop(columns="c")
    powers = np.c_[a, b, a * a, a * b, b * b]
    expected = with_ones(powers) @ lstsq(powers, a + noise)
    assert_allclose(lj.fit(path, "y", degree=2).predict(frame), expected, atol=1e-7)
    assert_allclose(lj.cross_validate(path, "y").errors, lj.cross_validate(without, "y").errors)


@pytest.mark.parametrize("dof", [5, 30, 10**9])
@pytest.mark.parametrize("targets", [1, 3])
def test_an_effect_is_judged_by_students_t(dof, targets):
    t = np.full(targets, stats.t.isf(1e-4 / 2 / targets, dof))
    assert explains(1.06 * t, 1, dof) and not explains(0.99 * t, 1, dof)


def real_terms(kind, random):
    u, v, noise = random.uniform(-1, 1, (3, 600))
    if kind == "years":
        year = np.round(2019.5 + 4.9 * u)
        y = (year - 2019) ** 3 + 9 * noise
        return {"a": year}, ["a", "a^2", "a^3"], y, lambda a: (a - 2019)[:, None] ** [1, 2, 3]
    if kind == "places":
        columns = {"a": 40.7 + 0.005 * u, "b": -74 + 0.005 * v}
        return (
            columns,
            ["a", "b", "a*b"],
            u * v + 0.1 * noise,
            lambda a, b: np.c_[a, b, (a - 40.7) * (b + 74)],
        )
    start = np.float32(1.7e9 + 3e7 * u)
    end = start + np.float32(128 * np.round(1.4 + v))
    return {"a": start, "b": end}, None, end - start + 9 * noise, lambda a, b: np.c_[a, b - a]


@pytest.mark.parametrize("kind", ["years", "places", "times"])
def test_real_terms_of_float32_columns_are_kept(kind):
    columns, features, y, design = real_terms(kind, np.random.default_rng(0))
    frame = pd.DataFrame(columns).astype(np.float32)
    model = lj.fit(frame.assign(y=y), "y", features=features)
    assert_allclose(model.r2, r2(design(*frame.to_numpy(float).T), y), rtol=1e-6)
    assert model.r2 > 0.9


def test_a_term_that_was_computed_here_is_kept_even_if_it_explains_nothing():
    year, y = np.float32(2015 + np.arange(200) % 10), np.random.default_rng(0).normal(size=200)
    model = lj.fit({"t": year, "y": y}, "y", features=["t", "t^2", "t^3"])
    assert_allclose(model.theta[3], np.polyfit(year.astype(float) - 2019, y, 3)[0], rtol=1e-6)


@pytest.mark.parametrize("l2", [0, 1e-9])
def test_a_float32_column_that_barely_moves_stays_only_if_it_explains_the_target(l2):
    steps, noise = np.arange(100) % 2, np.random.default_rng(0).normal(size=100)
    x = np.float32(1.7e9 + 128 * steps)
    assert_allclose(lj.fit(x, 128.0 * steps + noise, l2=l2).theta[1], 1, rtol=0.01)
    with pytest.warns(lj.FitWarning, match="Constant"):
        assert lj.fit(x, noise, l2=l2).theta[1] == 0


def test_what_a_category_explains_is_named_and_its_levels_are_kept():
    random, worker = np.random.default_rng(0), np.arange(300) % 30
    frame = pd.DataFrame({"black": worker % 3 == 0, "union": random.normal(size=300), "id": worker})
    frame["town"], frame["y"] = worker // 6, frame["union"] + worker + random.normal(size=300)
    with pytest.warns(lj.FitWarning, match='not identified.*"black", "town=1", .*"town=4"\\.'):
        model = lj.fit(
            frame, "y", features=["black", "town", "union", "id"], categorical=["town", "id"]
        )
    peer = sm.OLS(frame["y"], with_ones(np.c_[frame["union"], np.eye(30)[worker, 1:]])).fit()
    assert np.isnan(model.p[1:6]).all()
    assert_allclose(np.delete([model.theta, model.stderr], np.s_[1:6], 1), [peer.params, peer.bse])


@pytest.mark.parametrize("features", [["arm", "dose"], ["dose", "arm"]])
def test_a_row_that_breaks_a_redundancy_is_pointed_out(features, tmp_path):
    table = {"arm": list("ccdddd"), "dose": list("nnllhh"), "y": [9, 11, 19, 21, 29, 31]}
    lj.fit(table, "y", features=features).save(tmp_path / "model.json")
    with pytest.warns(lj.FitWarning, match="does not determine the prediction for 1 row"):
        found = lj.load(tmp_path / "model.json").predict(
            {"arm": ["c", "d"], "dose": ["h", "h"]}, "confidence"
        )
    assert np.isnan([found.lower[0], found.upper[0]]).all()
    assert_allclose([found.mean[1], found.upper[1]], [30, 30 + 3.182446], rtol=1e-6)  # t(3) · 1


def test_only_rows_that_break_a_relation_lose_their_interval():
    x, y = problem(50, 2)
    x = np.c_[x, np.full(50, 0.3), x[:, 0] - 2 * x[:, 1] + 1000]
    model, new = lj.fit(x, y), x[:3] + np.array([[50, 0, 0, 50], [0, 0, 0.1, 0], [0, 0, 0, 0.01]])
    assert np.isfinite(model.predict(np.float32(x), "prediction").lower).all()
    assert np.isnan(model.predict(new, "prediction").lower).tolist() == [False, True, True]


@pytest.mark.parametrize("columns", [30, 31, 300])
@pytest.mark.parametrize("solver", [lj.Descent(), lj.Exact()], ids=["descent", "exact"])
def test_with_no_more_rows_than_columns_the_fit_is_the_shortest(columns, solver):
    x, y = problem(30, columns)
    x *= np.geomspace(1e-3, 1e3, columns)
    expected = np.linalg.pinv((x - x.mean(axis=0)) / x.std(axis=0), 1e-10) @ y / x.std(axis=0)
    for data in (x, y), (lj.moments(x, y),):
        assert_allclose(lj.fit(*data, solver=solver).theta[1:], expected, rtol=1e-6)
