"""A column is fitted as what it stands for: levels, codes, a count of the rows, or dates."""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import lstsq
from tests.test_reading import workbook

RELEASE = Path(__file__).parent / "fixtures/release_1"
RANDOM = np.random.default_rng(1)
X, Y = RANDOM.normal(size=(2, 48))
GROUP = np.arange(48) % 4
MEANS = np.array([Y[level == GROUP].mean() for level in range(4)])


def notes(model):
    return "\n".join(model.notes)


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.json")
    return lj.load(tmp_path / "model.json")


@pytest.fixture
def this_year(monkeypatch):
    monkeypatch.setattr("linreg_jax.data.planning.date_columns._this_year", lambda: 2026)


@pytest.mark.parametrize(
    "levels",
    [
        [1, 2, 10, 30],
        [0.5, 1.0, 2.5, 7.0],
        ["AB", "Ab", "aB", "ab"],
        ["NA", "?", "null", ""],
        ["1", "01", "1.0", " 1"],
        ["2024-01", "2024-02", "2024-03", "2024-04"],
        pd.date_range("2024", periods=4).to_pydatetime().tolist(),
        [datetime.timedelta(days) for days in (1, 2, 4, 8)],
    ],
    ids=lambda levels: str(levels[0]),
)
def test_declared_levels_stand_as_they_are(levels, tmp_path):
    frame = pd.DataFrame({"g": pd.Categorical.from_codes([*GROUP, -1], levels), "y": [*Y, 0]})
    arrow = pa.table({"g": pa.array([*levels * 12, None]).dictionary_encode(), "y": frame["y"]})
    frame.to_parquet(tmp_path / "pandas")
    pyarrow.parquet.write_table(arrow, tmp_path / "arrow")
    tables = [frame, arrow, tmp_path / "pandas", tmp_path / "arrow"]
    if isinstance(levels[0], str):
        tables.append(pl.from_arrow(arrow).cast({"g": pl.String}).cast({"g": pl.Enum(levels)}))
    model = reloaded(lj.fit(frame, "y", solver=lj.Exact()), tmp_path)
    for table in tables:
        assert lj.moments(table, "y").design.names == model.names
        assert_allclose(model.predict(table), [*MEANS[GROUP], np.nan])
    assert_allclose(model.predict({"g": levels}), MEANS)


def test_new_rows_for_declared_levels(write):
    def fitted(levels):
        return lj.fit({"g": pd.Categorical.from_codes(GROUP, levels), "y": Y}, "y")

    model = fitted(["NA", "north", "south", "west"])
    assert_allclose(model.predict(write("g\nNA\nSouth\nN/A\n")), [MEANS[0], MEANS[2], np.nan])
    for known, new in (model, pd.Categorical(["South"])), (fitted(["AB", "ab", "c", "d"]), ["Ab"]):
        with pytest.warns(lj.FitWarning, match="has a level that was not fitted"):
            assert np.isnan(known.predict({"g": new}))
    assert_allclose(fitted([1, 2, 3, 4]).predict({"g": pd.Categorical([2.0])}), MEANS[1])
    table = {"g": pd.Categorical.from_codes(GROUP, ["NA", "b", "c", "d"]), "y": Y}
    assert lj.fit(table, "y", reading=lj.Reading(na="NA")).rows == 36


def test_a_released_model_reads_declared_columns_as_it_did():
    table, model = pd.read_csv(RELEASE / "table.csv"), lj.load(RELEASE / "levels_and_dates.json")
    expected = model.predict(table)
    table.loc[0, "kind"], expected[0] = "NA", np.nan
    assert_allclose(model.predict(table.astype("category")), expected)
    column = pickle.loads((RELEASE / "table.pickle").read_bytes()).design.schema.by_name["sold"]
    assert (column.exact, column.first_year) == (False, 1969)


def test_a_category_takes_no_arithmetic_but_has_products():
    frame = pd.DataFrame({"hr": pd.Categorical(GROUP), "x": X, "y": Y})
    with pytest.raises(ValueError, match=r'"hr" is a category, so "hr\+x" cannot'):
        lj.fit(frame, "y", features=["hr", "hr+x"])
    assert "x*(hr=3)" in lj.fit(frame, "y", features=["x", "hr"], degree=2).names
    assert_allclose(lj.fit(frame, "hr", features="x").theta, lstsq(X, GROUP))


def test_merged_spellings_are_named_and_can_be_kept_apart(write):
    path = write(pd.DataFrame({"g": ["mW", "MW", "kW", "W"] * 12, "y": Y}).to_csv(index=False))
    with pytest.warns(lj.FitWarning, match='read "MW" as "mW".*spellings="keep"'):
        assert len(lj.fit(path, "y").names) == 3
    assert_allclose(
        lj.fit(path, "y", reading=lj.Reading(spellings="keep")).predict(path), MEANS[GROUP]
    )


@pytest.mark.parametrize("large", [False, True])
def test_leading_zeros_mean_codes(large, write, request):
    if large:
        request.getfixturevalue("small_batches")
    order = np.argsort(GROUP, kind="stable")  # the first zero comes late
    frame = pd.DataFrame({"z": ["90210", "10001", "60614", "02134"] * 12, "y": Y}).iloc[order]
    for table in frame, write(frame.to_csv(index=False)):
        model = lj.fit(table, "y")
        assert_allclose(model.predict({"z": [90210, 10001, 60614, 2134]}), MEANS)
        assert '"1*z"' in notes(model)
    assert_allclose(
        lj.fit(frame, "y", features="1*z").theta, lstsq(frame["z"].astype(int), frame["y"])
    )


@pytest.mark.parametrize(
    ("name", "values", "form"),
    [
        ("month", GROUP + 1, "{:02}"),
        ("m", np.arange(48) % 12 + 1, "{:02}"),
        ("load", RANDOM.integers(0, 2000, 48), "{:04}"),
        ("depth", GROUP * 2.5, "{:05.1f}"),
        ("depth", GROUP * 2.5, "{:02g}"),
        ("level", GROUP - 1, "{:03}"),
    ],
)
def test_padded_measurements_stay_numbers(name, values, form, write):
    frame = pd.DataFrame({name: list(map(form.format, values)), "y": Y})
    assert_allclose(lj.fit(write(frame.to_csv(index=False)), "y").theta, lstsq(values, Y))


def test_a_few_padded_measurements_are_numbers_with_a_warning():
    with pytest.warns(lj.FitWarning, match='though "005" has a leading zero'):
        model = lj.fit({"dose": ["005", "020", "100"], "y": [10, 40, 200]}, "y")
    assert_allclose(model.theta, [0, 2], atol=1e-12)


def test_a_frames_text_that_is_read_as_numbers_is_noted():
    assert lj.fit({"x": X.astype(str), "y": Y}, "y").notes == ('"x": read its text as numbers.',)


@pytest.mark.parametrize("options", [{"features": "x"}, {"drop": "g"}])
def test_a_category_that_is_not_used_is_an_error(options):
    with pytest.raises(ValueError, match='names "g", which the model does not use'):
        lj.fit({"x": X, "g": GROUP, "y": Y}, "y", categorical="g", **options)


@pytest.mark.parametrize("large", [False, True])
def test_a_first_column_that_counts_the_rows(large, write, request):
    if large:
        request.getfixturevalue("small_batches")

    def names(first, values=range(1, 49), **options):
        frame = pd.DataFrame({first: values, "dose": X, "y": Y})
        return lj.moments(write(frame.to_csv(index=False)), "y", **options).design.names[1:]

    with pytest.warns(lj.FitWarning, match='Left out "No": it counts the rows'):
        assert names("No") == names("obs", range(48)) == ["dose"]
    for name in "t", "Day", "week_no", "x":
        assert names(name) == [name, "dose"]
    assert names("No", drop="dose") == ["No"]
    assert names("No", features=["No", "dose"]) == ["No", "dose"]
    assert names("size", range(20, 68)) == names("size", [*range(1, 48), 3]) == ["size", "dose"]


@pytest.mark.parametrize(
    "years",
    [
        [1950, 1956, 1966, 1972, 1993],
        [1941, 1950, 1966],
        [1925, 1940, 1955, 1970, 1985],
        [1960, 1975, 1990, 2005, 2020],
        [1970, 1975, 2024, 2025],
        [2020, 2030, 2045],
    ],
    ids=str,
)
def test_years_of_two_digits(years, tmp_path, this_year):
    born = pd.to_datetime([f"{year}-06-15" for year in years])
    days, y = (born - pd.Timestamp(0)).days, Y[: len(years)]
    short = {"born": list(born.strftime("%d/%m/%y")), "y": y}
    for fitted in short, {"born": born, "y": y}:
        model = reloaded(lj.fit(fitted, "y", features="born"), tmp_path)
        assert_allclose(model.theta, lstsq(days, y))
        assert model.design.schema.by_name["born"].bounds == (days[0], days[-1])
        assert_allclose(model.predict({"born": short["born"][:1]}), model.predict([days[0]]))


def test_a_century_that_shows_late_or_never(write, small_batches, this_year):
    def table(years):
        return write("born,y\n" + "".join(f"15-Jun-{year % 100:02},{year}\n" for year in years))

    years = np.r_[[2020, 2021, 2022] * 20, 1950:2020]
    assert_allclose(lj.fit(table(years), "y", features="born").theta[1], 1 / 365.25, rtol=1e-4)
    with pytest.raises(ValueError, match="century is ambiguous"):
        lj.fit(table(range(1920, 2020)), "y", features="born")


def test_durations_in_a_workbook_are_days(write):
    days = [0.25, 1.5, 40, 0.25, 2]
    rows = [[datetime.timedelta(d), datetime.time(8 + i % 2), 3 * d] for i, d in enumerate(days)]
    model = lj.fit(write(workbook([["took", "shift", "y"], *rows, ["NA", None, 1]])), "y")
    assert model.names == ["intercept", "took", "shift=09:00:00"]
    assert_allclose(model.theta, [0, 3, 0], atol=1e-12)


POWER = np.array([60, 75.5, 90, 1200, 60, 75.5] * 8)


@pytest.mark.parametrize("form", ["{:g} bhp", "{:g}kg", "{:,g} km/h", "{:g} °C", "{:g} sq ft"])
def test_one_unit_throughout_is_dropped(form, write, tmp_path):
    frame = pd.DataFrame({"a": map(form.format, POWER), "b": map(form.format, X), "y": Y})
    frame["y"] = frame["y"].map("{} EUR".format)
    text = frame.to_csv(index=False, sep=";")
    commas = text.replace(",", "").replace(".", ",")
    for table in frame, write(frame.to_csv(index=False)), write(commas, "commas"):
        model = reloaded(lj.fit(table, "y"), tmp_path)
        assert_allclose(model.theta, lstsq(np.c_[POWER, X], Y), rtol=1e-4)
        assert f'"a": read without its {form.split("}")[1].strip()}.' in model.notes
    assert_allclose(model.predict(frame[:1]), model.predict({"a": [60], "b": X[:1]}), rtol=1e-4)
    with pytest.raises(ValueError, match='"3 mi" in column "a" is not a finite number'):
        model.predict({"a": ["3 mi"], "b": [1]})


@pytest.mark.parametrize(
    "levels",
    [
        ["1 year", "2 years", "3 years", "9 years"],
        ["2G", "3G", "4G", "5G"],
        ["950", "2k", "3k", "4k"],
    ],
)
def test_words_after_numbers_that_are_no_one_unit_are_levels(levels):
    table = {"g": levels * 12, "y": Y}
    assert_allclose(lj.fit(table, "y").predict(table), MEANS[GROUP])


def test_a_second_unit_among_many_values_is_named():
    table = {"a": [f"{j} kW" if j == 30 else f"{j} bhp" for j in range(48)], "x": X, "y": Y}
    with pytest.warns(lj.FitWarning, match='"30 kW" at the table, row 31 is not in bhp'):
        assert lj.fit(table, "y").names == ["intercept", "x"]
    with pytest.raises(ValueError, match='row 31: "30 kW" in column "a" is not a number in bhp'):
        lj.fit(table, "y", features="a")


@pytest.mark.parametrize(
    "form",
    [
        "%Y%m%dT%H%M%S",
        "%Y%m%dT%H%MZ",
        "%Y%m%d",
        "%b-%y",
        "%B %Y",
        "%b%y",
        "%Y-%b",
        "%m/%Y",
        "%d%b%Y",
    ],
)
def test_compact_dates_and_months(form, write):
    months = pd.date_range("1998-03-01", periods=48, freq="MS")
    path = write(pd.DataFrame({"stamp": months.strftime(form), "y": Y}).to_csv(index=False))
    model = lj.fit(path, "y", features="stamp")
    assert_allclose(model.theta, lstsq((months - pd.Timestamp(0)).days, Y))


def test_what_only_looks_like_a_compact_date():
    table = {
        "sales": [20210301, 20210415, 20220101] * 16,
        "who": ["Mark-12", "May 12"] * 24,
        "y": Y,
    }
    assert_allclose(lj.fit(table, "y").theta, lstsq(np.c_[table["sales"], GROUP % 2], Y))


@pytest.mark.parametrize("kinds", [["partial", "total"] * 24, ["partial"] * 47 + ["total"]])
def test_total_may_be_a_level(kinds, write):
    path = write(pd.DataFrame({"kind": kinds, "x": X, "y": Y}).to_csv(index=False))
    assert_allclose(lj.fit(path, "y").theta, lstsq(np.c_[np.equal(kinds, "total"), X], Y))


def test_totals_between_the_rows_are_refused_and_the_advice_works(write):
    rows = (f"men,{a},{b}\nwomen,{b},1\nTotal,{a + b},{b + 1}\n" for a, b in np.c_[X, Y])
    path = write("sex,x,y\n" + "".join(rows))
    with pytest.raises(ValueError, match=r'row 4: .* totals.*categorical=\["sex"\]'):
        lj.fit(path, "y")
    assert lj.fit(path, "y", categorical=["sex"]).rows == 144
