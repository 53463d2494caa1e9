"""Products with categories, steps, hinges, parts of dates and baselines."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import linreg_jax as lj
import linreg_jax.plot
from linreg_jax.cli.app import app
from linreg_jax.core.sparse import dense
from linreg_jax.data.expressions import parse
from tests.oracles import lstsq
from tests.test_levels import opened, rows_of

RANDOM = np.random.default_rng(3)
FRAME = pd.DataFrame(
    {
        "age": RANDOM.uniform(20, 60, 200),
        "town": RANDOM.choice(["Bern", "Chur", "Sion"], 200),
        "sex": RANDOM.choice(["f", "m"], 200),
        "grade": pd.Categorical(RANDOM.integers(1, 4, 200)),
        "y": RANDOM.normal(size=200),
    }
)
AGE, Y = FRAME["age"].to_numpy(), FRAME["y"].to_numpy()
TERMS = ["age", "town", "sex", "age*town", "sex*town", "sex*age*grade"]


def ols(features, intercept=True):
    terms = [feature.replace("*", ":") for feature in features]
    return smf.ols(f"y ~ {int(intercept)} + {' + '.join(terms)}", FRAME).fit()


@pytest.mark.parametrize("intercept", [True, False])
def test_products_span_what_a_formula_does_with_no_spare_column(intercept):
    for features in (*itertools.combinations(TERMS, 1), *itertools.combinations(TERMS[::-1], 3)):
        x, _ = rows_of(opened(FRAME, features=features, intercept=intercept))
        x, theirs = np.c_[np.ones(200), x] if intercept else x, ols(features, intercept)
        assert x.shape[1] == theirs.model.rank, features
        assert_allclose(x @ np.linalg.lstsq(x, Y)[0], theirs.fittedvalues, atol=1e-10)


def test_beside_its_main_effects_a_product_has_the_usual_coefficients(tmp_path):
    features = ["town", "sex", "town*sex", "age", "age*town"]
    model, theirs = lj.fit(FRAME, "y", features=features), ols(features)
    assert model.names[4:] == [
        "(town=Chur)*(sex=m)",
        "(town=Sion)*(sex=m)",
        "age",
        "age*(town=Chur)",
        "age*(town=Sion)",
    ]
    assert_allclose([model.theta, model.stderr], [theirs.params, theirs.bse])
    assert "age*(town=Sion)" in model.summary()
    model.save(tmp_path / "model.json")
    loaded = lj.load(tmp_path / "model.json")
    assert loaded.names == model.names
    assert_allclose(loaded.predict(FRAME[5:7]), theirs.fittedvalues[5:7])


def test_a_product_is_known_however_its_factors_are_written():
    features = ("log(age)/age", "2*town * log( age )/age", "grade*sex/2")
    x, _ = rows_of(table := opened(FRAME, features=features))
    assert table.schema.names[1] == "2*(town=Chur) * log( age )/age"
    assert_allclose(x[:, 1], 2 * (FRAME["town"] == "Chur") * np.log(AGE) / AGE)
    assert_array_equal(x[:, -1], (FRAME["grade"] == 3) * (FRAME["sex"] == "m") / 2)


@pytest.mark.parametrize("feature", ["age/town", "age*town*town", "log(age*town)", "town>1"])
def test_a_category_only_multiplies(feature):
    with pytest.raises(ValueError, match='"town" is a category, so .* only multiply'):
        opened(FRAME, features=(feature,))


def test_a_product_with_a_large_or_absorbed_category_is_sparse():
    codes = np.arange(600) % 300
    rows = {"g": codes, "x": np.sin(codes + np.arange(600)), "y": codes}
    table = opened(rows, features=("g", "x*g"), categorical=("g",))
    (x, *_), ones = next(table.chunks()), np.eye(300)[codes]
    assert sum(values.size for values in x.values) == 1200
    assert_array_equal(dense(x), np.c_[ones[:, 1:], ones * rows["x"][:, None]])
    absorbing = opened(FRAME, features=("sex*town",), absorb=("town",)).schema
    assert absorbing.names == [f"(sex=m)*(town={town})" for town in ("Bern", "Chur", "Sion")]
    with pytest.raises(ValueError, match=r'"a\*b" has over 20,000,000 levels'):
        opened(dict.fromkeys("aby", np.arange(5000)), features=("a*b",), categorical=("a", "b"))


def test_steps_hinges_and_seasons():
    features = ["age>40", "30 <= age < 35", "max(age-45, 0)", "min(age, 50, y+49)", "sin(2*pi*age)"]
    x, _ = rows_of(opened(FRAME, features=(*features, "(age>40)*sex", "(y!=y)+(age==age)")))
    expected = [
        AGE > 40,
        (AGE >= 30) & (AGE < 35),
        (AGE - 45).clip(0),
        AGE.clip(max=(Y + 49).clip(max=50)),
    ]
    expected += [np.sin(2 * np.pi * AGE), (AGE > 40) & (FRAME["sex"] == "m"), np.ones(200)]
    assert_allclose(x.T, np.array(expected, float))
    with pytest.raises(ValueError, match=r'"log\(y\)>0" is nan where y is -'):
        opened(FRAME, features=("log(y)>0",))
    assert parse("max(max, pi)", ["max", "pi"]).evaluate({"max": 1, "pi": 2}) == 2


TIMES = pd.date_range("1969-12-29 23:00", periods=200, freq="103h", tz="Etc/GMT+5")


@pytest.mark.parametrize("form", [None, "%Y-%m-%dT%H:%M:%S%z", "%d/%m/%Y %I:%M %p"])
def test_the_parts_of_a_date_follow_its_own_clock(form):
    frame = pd.DataFrame({"year": TIMES.strftime(form) if form else TIMES, "y": Y})
    parts = [f"{part}(Year)" for part in ("year", "month", "weekday", "hour")]
    x, _ = rows_of(opened(frame, features=(*parts, "year >= 1971-03-15")))
    assert_array_equal(
        x.T, [TIMES.year, TIMES.month, TIMES.day_of_week, TIMES.hour, TIMES >= "1971-03-15"]
    )


def test_a_part_of_a_date_as_a_category(write, small_batches, tmp_path):
    frame = pd.DataFrame({"age": AGE, "sold": TIMES.strftime("%d/%m/%Y"), "y": Y})
    path, months = write(frame.to_csv(index=False)), pd.get_dummies(TIMES.month)
    model = lj.fit(path, "y", categorical="month(sold)")
    assert model.names[1:4] == ["age", "month(sold)=2", "month(sold)=3"]
    assert_allclose(model.theta, lstsq(np.c_[AGE, months.iloc[:, 1:]], Y))
    model.save(tmp_path / "model.json")
    new = lj.load(tmp_path / "model.json").predict({"age": [0], "sold": ["01/02/2030"]})
    assert_allclose(new, model.theta[0] + model.theta[2])
    with pytest.raises(ValueError, match=r'"month\(age\)" needs dates'):
        lj.fit(path, "y", features="month(age)")


def test_a_baseline_that_shows_late(write, small_batches):
    frame = FRAME.sort_values("town")
    path, options = write(frame.to_csv(index=False)), {"features": ["town", "grade"]}
    model = lj.fit(path, "y", baseline={"Town": "sion", "grade": 2.0}, **options)
    assert model.names[1:] == ["town=Bern", "town=Chur", "grade=1", "grade=3"]
    theirs = smf.ols("y ~ C(town, Treatment('Sion')) + C(grade, Treatment(2))", frame).fit()
    assert_allclose(model.theta, theirs.params)
    with pytest.raises(ValueError, match='baseline= names "Rome".*"Bern", "Chur", "Sion"'):
        lj.fit(path, "y", baseline={"town": "Rome"})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("age:town", 'Write "age*town".'),
        ("C(grade)", 'Write "grade", and pass categorical=["grade"].'),
        ("I(age**2)", 'Write "age^2".'),
        ("I(age-1):factor(grade)", 'Write "(age-1)*grade", and pass categorical=["grade"].'),
        ("C(town, Treatment('Sion'))", 'categorical=["town"] and baseline=.'),
        ("np.maximum(age, 3)", 'Write "max(age, 3)".'),
        ("town=='Bern'", 'Name "town", for an indicator of each level.'),
        ("age=30", 'Write "age==30".'),
        ("poly(age, 3)", "pass degree=3 for all features."),
        ("y ~ age + town", "each term in features=."),
    ],
)
def test_other_spellings_are_answered_with_ours(theirs, ours):
    with pytest.raises(ValueError, match="neither a column nor") as caught:
        parse(theirs, list(FRAME))
    assert str(caught.value).endswith(ours)


@pytest.mark.parametrize("features", [["age*town"], ["age", "town", "age*town"]])
def test_a_curve_moves_the_products_too(features):
    model, theirs = lj.fit(FRAME, "y", features=features), ols(features)
    ages, line = lj.plot.curve(model, FRAME, feature="age").lines[-1].get_data()
    assert_allclose(line[0], theirs.predict(FRAME.assign(age=ages[0])).mean())
    by_town = lj.plot.curve(model, FRAME, feature="town").lines[-1].get_ydata()
    towns = {"town": ["Bern", "Chur", "Sion"], "age": [AGE.mean()] * 3}
    assert_allclose(np.sort(by_town), np.sort(theirs.predict(pd.DataFrame(towns))))


def test_on_the_command_line(write, tmp_path):
    def run(*words):
        return CliRunner().invoke(
            app, ["fit", write(FRAME.to_csv(index=False)), "--target=y", *words]
        )

    words = ["--feature=age", "--feature=age*town", "--baseline=town=Sion", "--json"]
    result = json.loads(run(*words, "--report", str(tmp_path / "page.html")).stdout)
    slopes = ols(["age*town"]).params.to_numpy()
    assert_allclose(result["coefficients"]["age*(town=Bern)"], slopes[1] - slopes[3])
    assert str(run("--feature=C(grade)").exception).endswith("pass --categorical grade.")
