"""Rows that lack a feature's value can be kept."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import linreg_jax as lj
from linreg_jax.cli.app import app
from tests.oracles import lstsq
from tests.test_levels import opened, rows_of, stored

KEEP = lj.Reading(missing="keep")
RANDOM = np.random.default_rng(4)
HOUSES = pd.DataFrame(
    {
        "Id": range(1, 61),
        "lot": np.where(np.arange(60) > 50, np.nan, RANDOM.uniform(40, 90, 60).round(1)),
        "pool": RANDOM.choice(["Ex", "Gd", None], 60, p=[0.2, 0.2, 0.6]),
        "rooms": RANDOM.integers(2, 9, 60),
        "price": RANDOM.normal(size=60).round(3),
    }
)
LOT, POOL = HOUSES["lot"], HOUSES["pool"]
X = np.c_[LOT.fillna(LOT.mean()), POOL == "Gd", POOL.isna(), HOUSES["rooms"], LOT.isna()]
THETA = lstsq(X, HOUSES["price"])


@pytest.mark.parametrize("large", [False, True])
def test_a_gap_is_a_level_or_has_an_indicator(large, write, request):
    if large:
        request.getfixturevalue("small_batches")
    path = write(HOUSES.to_csv(index=False, na_rep="NA") + "61,NA,Ex,NA,NA\n")
    with pytest.raises(ValueError, match=r'over half.*reading=Reading\(missing="keep"\)'):
        lj.fit(path, "price")
    for table in path, HOUSES, HOUSES.astype({"pool": "category"}):
        model = lj.fit(table, "price", reading=KEEP)
        assert model.names[1:] == ["lot", "pool=Gd", "pool=NA", "rooms", "missing(lot)"]
        assert_allclose(model.theta, THETA)
        assert_allclose(model.predict(HOUSES), THETA[0] + X @ THETA[1:])
    assert any('"lot" in 9' in note for note in model.notes)


def test_a_gap_in_the_target_is_not_offered_to_be_kept():
    with pytest.warns(lj.FitWarning, match='"y" in 1.$'):
        lj.fit({"x": [1, 2, 3, 4], "y": [1, 2, None, 5]}, "y")


def test_gaps_beside_a_level_named_na_and_as_the_baseline():
    rows = {"g": pd.Categorical(["NA", "EU", None] * 2), "y": np.arange(6)}
    table = opened(rows, reading=KEEP, baseline=(("g", "(missing)"),))
    assert table.schema.names == ["g=EU", "g=NA"]
    assert_array_equal(
        rows_of(opened(rows, schema=stored(table.schema)))[0], [[0, 1], [1, 0], [0, 0]] * 2
    )


def test_gaps_in_dates_expressions_and_sparse_columns():
    rows = {
        "t": ["1970-01-01", None, "1970-01-05", "1970-01-01"],
        "a": [1, 7, None, 4],
        "s": pd.arrays.SparseArray([0, 0, 3, np.nan], fill_value=0),
        "y": [1, 2, 3, 4],
    }
    features = "t", "weekday(t)", "a^2", "s"
    table = opened(rows, reading=KEEP, features=features, categorical=("weekday(t)",))
    assert dict(zip(table.schema.names, rows_of(table)[0].T.tolist(), strict=True)) == {
        "t": [0, 2, 4, 0],
        "weekday(t)=3": [1, 0, 0, 1],
        "weekday(t)=NA": [0, 1, 0, 0],
        "a^2": [1, 49, 16, 16],
        "s": [0, 0, 3, 1],
        "missing(t)": [0, 1, 0, 0],
        "missing(a)": [0, 0, 1, 0],
        "missing(s)": [0, 0, 0, 1],
    }


def test_a_competition_in_two_commands(write, tmp_path):
    train, saved = write(HOUSES.to_csv(index=False)), str(tmp_path / "model.json")
    test = write("Id,lot,pool,rooms\n61,NA,NA,4\n62,50,Fa,4\n63,50,Gd,\n", "test.csv")
    command = ["fit", train, "--target=price", "--save", saved]
    assert "pass --missing keep." in str(CliRunner().invoke(app, command).exception)
    assert CliRunner().invoke(app, [*command, "--missing", "keep"]).exit_code == 0
    result = CliRunner().invoke(app, ["predict", saved, test])
    rows = [[1, LOT.mean(), 0, 1, 4, 1], [np.nan] * 6, [1, 50, 1, 0, HOUSES["rooms"].mean(), 0]]
    assert_allclose(pd.read_csv(io.StringIO(result.stdout))["prediction"], rows @ THETA)
    assert '1 row in which "pool" has a level that was not fitted' in result.stderr
    assert 'had none in the fit: "rooms" in 1' in result.stderr


def test_most_rows_may_lack_the_target():
    table = HOUSES[["rooms", "price"]].assign(price=HOUSES["price"][:20])
    assert_allclose(lj.fit(table, "price").theta, lstsq(X[:20, 3:4], HOUSES["price"][:20]))
    with pytest.raises(ValueError, match="over half"):
        lj.fit(table.assign(lot=LOT[15:]), "price")
