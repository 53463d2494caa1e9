"""Absorbed and large categories give the model that their indicators would."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linreg_jax as lj

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")


def panel(rows=900, workers=120, firms=15, seed=0):
    """Firms 0 to 9 and the others share no worker, and some workers have one row."""
    rng = np.random.default_rng(seed)
    worker = np.r_[np.arange(workers), rng.integers(5, workers, rows - workers)]
    firm = np.where(worker % 3, rng.integers(0, 10, rows), rng.integers(10, firms, rows))
    table = pd.DataFrame({"worker": worker, "firm": firm, "year": rng.integers(0, 5, rows)})
    table["a"], table["b"] = rng.normal(size=(2, rows)) + np.sin(worker) + firm / 9
    table["w"] = rng.uniform(0.2, 3, rows)
    noise = rng.normal(size=rows) * (1 + table["a"].abs())
    return table.assign(y=5 + table["a"] - 2 * table["b"] + np.cos(worker) + firm + noise)


def dummies(table, absorb, weights=None, features="a + b", **keywords):
    if {"worker", "firm"} <= set(absorb):  # a baseline in each group, or the peer's pinv may err
        table = table.assign(firm=table["firm"].replace(10, 0))
    formula = " + ".join([f"y ~ {features}", *(f"C({name})" for name in absorb)])
    return smf.wls(formula, table, weights=table[weights] if weights else 1).fit(**keywords)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("absorb", [["worker"], ["firm", "worker"], ["year", "worker", "firm"]])
def test_slopes_errors_and_effects_are_those_of_indicators(absorb, weights, tmp_path):
    table = panel()
    keywords = {"features": ["a", "b"], "absorb": absorb, "weights": weights}
    lj.fit(table, "y", **keywords).save(tmp_path / "model.json")
    model, peer = lj.load(tmp_path / "model.json"), dummies(table, absorb, weights)
    assert model.names == ["intercept", "a", "b"] and model.history.converged
    assert_allclose(model.theta, [0, *peer.params[-2:]], 1e-11)
    assert_allclose(model.stderr[1:], peer.bse[-2:], 1e-10)
    assert_allclose(
        [model.dof, model.r2, model.adjusted_r2], [peer.df_resid, peer.rsquared, peer.rsquared_adj]
    )
    assert_allclose(model.f, peer.f_test("a = 0, b = 0").fvalue)
    assert_allclose(model.within_r2, 1 - peer.ssr / dummies(table, absorb, weights, "1").ssr)
    by_hand = sum(table[name].map(model.effects[name]) for name in absorb)
    assert_allclose(by_hand + table[["a", "b"]] @ model.theta[1:], peer.fittedvalues, atol=1e-8)
    assert_allclose(model.predict(table), peer.fittedvalues, atol=1e-8)
    assert "Absorbed: " in model.summary() and "worker=" not in model.summary()

    robust = lj.fit(table, "y", robust="HC1", **keywords).stderr[1:]
    assert_allclose(robust, dummies(table, absorb, weights, cov_type="HC1").bse[-2:], 1e-9)


def test_leverage_counts_one_absorbed_category_and_is_not_guessed_for_two():
    table = panel().groupby("worker").filter(lambda rows: len(rows) > 1)
    model = lj.fit(table, "y", features=["a", "b"], absorb="worker", robust=True, weights="w")
    assert_allclose(model.stderr[1:], dummies(table, ["worker"], "w", cov_type="HC3").bse[-2:])
    model = lj.fit(table, "y", features=["a"], absorb=["worker", "firm"], robust=True)
    assert model.uncertainty.kind == "HC1" and any("are HC1" in note for note in model.notes)


def test_what_the_levels_explain_is_named_and_what_they_leave_open_is_pointed_out():
    table = panel()
    table["born"] = 1950 + table["worker"] % 37 / 7
    table["age"], table["c"] = table["year"] + 2020 - table["born"], table["a"] + table["firm"] ** 2
    absorb = ["worker", "firm", "year"]
    with pytest.warns(lj.FitWarning, match='not identified.*"born", "age", "c"'):
        model = lj.fit(table, "y", features=["born", "a", "age", "c"], absorb=absorb)
    peer = dummies(table, absorb, features="a")
    assert_allclose(model.theta, [0, 0, peer.params["a"], 0, 0], 1e-10)
    assert np.isnan(model.stderr[[1, 3, 4]]).all() and model.dof == peer.df_resid
    assert not model.predictor().notes.cautions
    new = table[:3].assign(age=table["age"][:3] + np.array([0, 0, 1]))
    new.loc[0, ["firm", "c"]] = 3, new["a"][0] + 9  # a firm of the other group
    with pytest.warns(lj.FitWarning, match="does not determine the prediction for 2 rows"):
        model.predict(new)
    with pytest.warns(lj.FitWarning, match="1 row"):
        assert np.isnan(model.predict(table[:2].assign(worker=[1, 999]))).tolist() == [False, True]
    with pytest.raises(ValueError, match='needs a table, with the column "worker"'):
        model.predict(np.ones((2, 4)))


def test_age_year_and_cohort_lose_one_more_degree_of_freedom():
    table = panel()
    table["age"] = table["year"] + table["worker"] % 7
    absorb = ["worker", "year", "age"]
    assert (
        lj.fit(table, "y", features="a", absorb=absorb).dof
        == dummies(table, absorb, None, "a").df_resid
    )


@pytest.mark.parametrize("way", ["factor", "scaling", "cut short"])
def test_a_long_chain_of_firms(way, monkeypatch):
    rng, worker = np.random.default_rng(0), np.arange(1200) // 3
    table = pd.DataFrame({"worker": worker, "firm": worker // 2 + (np.arange(1200) % 3 == 2)})
    table["a"] = rng.normal(size=1200) + table["firm"] / 50
    table["y"] = table["a"] + rng.normal(size=1200)
    if way != "factor":
        monkeypatch.setattr("linreg_jax.solvers.effects._MAX_FACTOR_WORK", 0)
    if way == "cut short":
        monkeypatch.setattr("linreg_jax.solvers.effects.MAX_STEPS", 5)
        with pytest.warns(lj.FitWarning, match="stopped unfinished"):
            model = lj.fit(table, "y", absorb=["worker", "firm"])
        assert not model.history.converged and model.stderr is None
        return
    model = lj.fit(table, "y", absorb=["worker", "firm"])
    x = np.c_[table["a"], np.eye(400)[worker], np.eye(201)[table["firm"]][:, 1:]]
    assert_allclose(model.theta[1], np.linalg.solve(x.T @ x, x.T @ table["y"])[0], 1e-9)
    assert (int(model.history.method.split()[0]) < 40) == (way == "factor")


@pytest.mark.parametrize(
    "keywords",
    [
        {"l2": 0.3},
        {"l1": 0.5, "standardize": False},
        {"bounds": {"b": (-1, None)}},
        {"solver": lj.Descent(loss=lj.Huber(1.0))},
        {"solver": lj.Descent(alpha=0.5)},
    ],
)
def test_other_fits_take_absorbed_effects_too(keywords):
    table = panel()
    model = lj.fit(table, "y", features=["a", "b"], absorb=["firm", "year"], **keywords)
    names = {"categorical": ["firm", "year"], "unpenalized": ["firm", "year"]}
    if "alpha" in str(keywords) and "Huber" not in str(keywords):
        keywords = {}
    plain = lj.fit(table, "y", features=["a", "b", "firm", "year"], **names, **keywords)
    assert_allclose(model.theta[1:], plain.theta[1:3], atol=1e-7)
    assert_allclose(model.predict(table), plain.predict(table), atol=1e-6)


def test_powers_and_a_file_in_many_batches(small_batches, write, monkeypatch):
    monkeypatch.setattr("linreg_jax.fitting.within._KEPT_BYTES", 0)
    table = panel(300, 40).sort_values("worker")
    table["a"] += 100
    model = lj.fit(write(table.to_csv(index=False)), "y", features="a", degree=2, absorb="worker")
    peer = dummies(table, ["worker"], features="a + I(a**2)")
    assert_allclose(model.theta, [0, *peer.params[-2:]], 1e-6)
    assert_allclose(model.stderr[1:], peer.bse[-2:], 1e-6)
    assert_allclose(model.predict(table), peer.fittedvalues, 1e-6)
    assert_allclose(model.effects["worker"][0], peer.params["Intercept"], 1e-6)


@pytest.mark.parametrize(("robust", "intercept"), [(False, True), ("HC3", True), ("HC1", False)])
def test_a_large_category_has_the_errors_of_a_dense_one(robust, intercept, monkeypatch, tmp_path):
    table = panel(1500, 300)
    table["z"] = table["y"] * table["w"]
    keywords = {"features": ["a", "worker", "b"], "categorical": "worker", "weights": "w"}
    keywords |= {"robust": robust, "intercept": intercept}
    lj.fit(table, ["y", "z"], **keywords).save(path := tmp_path / "model.json")
    monkeypatch.setattr("linreg_jax.data.schema.MAX_DENSE_LEVELS", 300)
    dense = lj.fit(table, ["y", "z"], **keywords)
    intervals = dense.predict(table, "confidence")
    monkeypatch.undo()
    model = lj.load(path)
    assert "levels' means" in model.history.method and path.stat().st_size < 200_000
    for figure in "theta", "stderr", "f", "f_p", "r2", "residual_sd", "dof":
        assert_allclose(getattr(model, figure), getattr(dense, figure), 1e-7, 1e-11)
    assert_allclose(model.predict(table, "confidence"), intervals, 1e-7)
    assert len(model.summary().splitlines()) < 60


def test_several_large_categories_and_penalised_ones(monkeypatch):
    table = panel(3000, 400, 290)
    keywords = {"features": ["a", "worker", "firm"], "categorical": ["worker", "firm"]}
    table["firm"] = np.random.default_rng(0).integers(0, 280, 3000)
    dense, ridge = (lj.fit(table, "y", solver=lj.Exact(), l2=l2, **keywords) for l2 in (0, 0.1))
    monkeypatch.setattr("linreg_jax.fitting.routes.MAX_FACTORED", 100)
    model = lj.fit(table, "y", **keywords)
    assert_allclose(model.theta, dense.theta, atol=1e-8)
    assert_allclose([model.stderr[1], model.f, model.dof], [dense.stderr[1], dense.f, dense.dof])
    assert np.isnan(model.stderr[2:]).all()
    assert_allclose(lj.fit(table, "y", l2=0.1, **keywords).theta, ridge.theta, atol=1e-8)


def test_bounds_on_powers_are_in_the_datas_units():
    table = panel().assign(a=lambda t: 10 * t["a"] + 50)
    options = {"absorb": "firm", "bounds": {"a^2": (0.1, None)}}
    model = lj.fit(table, "y", features="a", degree=2, **options)
    assert_allclose(model.theta, lj.fit(table, "y", features=["a", "a^2"], **options).theta)
    assert_allclose(model.evaluate(table)["r2"], model.r2)
    assert np.isnan(lj.fit(table, "y", features="a", degree=2, absorb="firm").stderr[0])


def test_levels_alone_are_their_means(tmp_path):
    table = panel(1500, 300)[["worker", "y"]]
    means = table.groupby("worker")["y"].mean()
    model = lj.fit(table, "y", categorical="worker", robust=True)
    assert_allclose(model.theta, [means[0], *(means[1:] - means[0])])
    assert_allclose(lj.fit(lj.moments(table, "y", categorical="worker")).theta, model.theta)
    lj.fit(table.assign(other=1.5), "y", features=[], absorb="worker").save(tmp_path / "model")
    model = lj.load(tmp_path / "model")
    assert_allclose(model.predict(table), means[table["worker"]])
    assert model.dof == 1200 and "Absorbed" in model.summary()
    with pytest.raises(ValueError, match="need the rows"):
        lj.equivalent_rows(panel(), "y", absorb="worker")


def test_huber_finds_its_delta_beside_large_effects():
    table, solver = panel(), lj.Descent(loss=lj.Huber())
    plain = lj.fit(table, "y", features=["a", "firm"], categorical="firm", solver=solver)
    table["y"] += 1e7 * (1 + table["firm"])
    model = lj.fit(table, "y", features="a", absorb="firm", solver=solver)
    assert_allclose([model.loss.delta, model.theta[1]], [plain.loss.delta, plain.theta[1]], 1e-5)
    assert model.dof == plain.dof


def test_an_exact_fit_has_no_tests_and_training_errors_are_true():
    table = panel().assign(a=lambda t: t["a"] + 20)
    exact = table.assign(y=2 * table["a"] + 1e3 * table["firm"] + 0.1)
    assert np.isnan(lj.fit(exact, "y", features=["a", "b"], absorb="firm").p).all()
    absorbed = lj.cross_validate(table, "y", features="a", absorb="firm")
    plain = lj.cross_validate(table, "y", features=["a", "firm"], categorical="firm")
    assert_allclose(absorbed.training_errors, plain.training_errors)


@pytest.mark.parametrize("unit", ["D", "h"])
def test_dates_are_the_same_levels_in_a_frame_and_in_its_file(unit, write):
    table = panel().assign(day=lambda t: pd.to_datetime(t["year"], unit=unit))
    path = write(table.to_csv(index=False))
    for fitted, other in (table, path), (path, table):
        model = lj.fit(fitted, "y", features="a", absorb="day")
        by_hand = table["day"].map(model.effects["day"]) + model.theta[1] * table["a"]
        assert_allclose(model.predict(other), by_hand)
        assert table["day"][0] in model.effects["day"] and 7 not in model.effects["day"]


@pytest.mark.parametrize("product", ["firm*year", "firm^year", "firm : year"])
def test_a_product_cannot_be_absorbed_and_the_message_says_what_can(product):
    with pytest.raises(ValueError, match="is a product. Add a column that joins their labels"):
        lj.fit(panel(), "y", absorb=[product])


@pytest.mark.parametrize("absorb", [["firm", "year"], ["firm"]])
def test_an_event_study_is_measured_against_its_baseline(absorb):
    table = pd.DataFrame([(f, y) for f in range(8) for y in range(2018, 2023)])
    table = table.set_axis(["firm", "year"], axis=1).eval("treated = 1 * (firm < 3)")
    table["y"] = table.eval("sin(firm) + year / 7 + treated * (5 * (year > 2020) + (year < 2019))")
    features = ["treated*year", *{"year"}.difference(absorb)]
    model = lj.fit(table, "y", features=features, absorb=absorb, baseline={"year": 2019})
    slopes = dict(zip(model.names, model.theta, strict=True))
    effects = [slopes.get(f"treated*(year={year})", 0) for year in range(2018, 2023)]
    assert_allclose(effects, [1, 0, 0, 5, 5], atol=1e-9)
