import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linreg_jax as lj
from linreg_jax.data.expressions import Expression, parse
from tests.oracles import lstsq, problem

X, Y = problem(120, 2)
BASE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})
DAYS = pd.date_range("2023-01-01", periods=120, freq="3D")


def notes(model):
    return "\n".join(model.notes)


@pytest.mark.parametrize(
    "token", ["", "NA", "N/A", "NaN", "null", "?", "#N/A", " NA ", "-", "-200.0"]
)
def test_missing_values_are_dropped_and_counted(token, write):
    frame = BASE.astype(object)
    frame.loc[[3, 9], "a"], frame.loc[9, "y"] = token, token
    with pytest.warns(lj.FitWarning, match='Dropped 2 of 120 rows.*"a" in 2, "y" in 1'):
        model = lj.fit(write(frame.to_csv(index=False)), "y", reading=lj.Reading(na=["-", -200]))
    assert_allclose(model.theta, lstsq(np.delete(X, [3, 9], 0), np.delete(Y, [3, 9])))


def test_losing_over_half_the_rows_is_refused():
    frame = BASE.assign(sparse=np.where(np.arange(120) < 61, np.nan, Y**2))
    with pytest.raises(ValueError, match='61 of 120 rows.*"sparse" in 61'):
        lj.fit(frame, "y")
    assert lj.fit(frame, "y", drop="sparse").rows == 120


def test_what_is_left_out_unless_named():
    frame = BASE.assign(
        customer_id=np.arange(120) * 7 % 120,
        name=[f"n{i}" for i in range(120)],
        day=DAYS,
        written=DAYS.strftime("%d/%m/%Y"),
        tags=[[1]] * 120,
        empty=np.nan,
        trial=np.arange(1, 121),
        humid=np.arange(120) % 5,
    )
    model = lj.fit(frame, "y")
    assert model.names == ["intercept", "a", "b", "trial", "humid"]
    assert [note.split('"')[1] for note in model.notes] == list(frame)[3:9]
    assert len(lj.fit(frame, "y", features=["customer_id", "name"]).names) == 2 + 119


@pytest.mark.parametrize(
    "form", [None, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"]
)
def test_a_named_date_is_a_number_of_days(form):
    days = (DAYS - datetime.datetime(1970, 1, 1)).days
    frame = BASE.assign(day=DAYS.strftime(form) if form else DAYS)
    model = lj.fit(frame, "y", features=["day"])
    assert_allclose(model.theta, lstsq(days, Y), rtol=1e-8)
    assert_allclose(model.predict(frame[1:2]), model.predict([days[1]]))


def test_times_of_day_and_doubtful_dates():
    stamps = ["1970-01-02T06:00:00Z", "1/1/1970 6:00 PM", "1970-01-03 00:00+12:00"]
    assert_allclose(
        lj.fit({"t": stamps, "y": [1.25, 0.75, 1.5]}, "y", features="t").theta, [0, 1], atol=1e-12
    )
    table = {"t": ["01/02/2024", "01/03/2024", "01/04/2024"], "y": [0, 1, 2]}
    with pytest.raises(ValueError, match='row 1: the date "01/02/2024".*dates="dmy"'):
        lj.fit(table, "y", features="t")
    assert_allclose(lj.fit(table, "y", features="t", reading=lj.Reading(dates="mdy")).theta[1], 1)
    with pytest.raises(ValueError, match='row 3: "2023-02-30" in column "t" is not a date'):
        lj.fit({"t": ["2023-01-01", "2023-01-05", "2023-02-30"], "y": [0, 1, 2]}, "y", features="t")


def test_the_baseline_is_the_first_level_among_the_rows_that_are_kept():
    model = lj.fit({"g": ["a", "b", "B ", "c", "c", "b"] * 2, "y": [None, 1, 2, 5, 7, 3] * 2}, "y")
    assert model.names == ["intercept", "g=c"]
    assert_allclose(model.theta, [2, 4])


def test_codes_as_levels_in_numeric_order(write):
    model = lj.fit({"g": [10, 9, 2, 10, 9, 2], "y": [5, 3, 1, 5, 3, 1]}, "y", categorical="g")
    assert model.names == ["intercept", "g=9", "g=10"]
    assert_allclose(model.predict(write("g\n10.0\n2\n")), [5, 1])


def test_indicators_interact_but_have_no_powers():
    frame = BASE.assign(g=list("pqr") * 40)
    assert lj.fit(frame, "y", features=["a", "g"], degree=2).names[1:] == (
        ["a", "g=q", "g=r", "a^2", "a*(g=q)", "a*(g=r)"]
    )


def test_hints():
    coded = BASE.assign(a=np.where(np.arange(120) < 5, -999, BASE["a"]))
    assert '"a" has -999 in 5 rows' in notes(lj.fit(coded, "y"))
    assert '"y" is given exactly by "a", "rest"' in notes(
        lj.fit(BASE.assign(rest=Y - X[:, 0]), "y")
    )
    assert "a slip" in notes(lj.fit(BASE.assign(g=["yes."] + ["no"] * 60 + ["yes"] * 59), "y"))
    assert not lj.fit(BASE.assign(score=np.arange(120) % 40 + 60), "y").notes
    with pytest.raises(ValueError, match='no column "prize". Did you mean "price"'):
        lj.fit(BASE.assign(price=1), "prize")


def test_names_never_collide():
    model = lj.fit(BASE.rename(columns={"b": "intercept"}), "y")
    assert model.names == ["intercept", "a", "intercept (2)"]


def test_expressions_for_features_and_the_target():
    a, b = abs(X.T)
    frame = pd.DataFrame({"lot width": a, "class": b, "CO(GT)": a + b**3, "log": np.exp(Y)})
    model = lj.fit(frame, "log(log)", features=["lot width*class", "-`class`^2/2", "sqrt(CO(GT))"])
    assert_allclose(model.theta, lstsq(np.c_[a * b, -(b**2) / 2, np.sqrt(a + b**3)], Y))
    assert lj.fit(frame, "log(log)").names == ["intercept", "lot width", "class", "CO(GT)"]
    with pytest.raises(ValueError, match=r'row 2: "log\(x\)" is -inf where x is 0'):
        lj.fit({"x": [1, 0, 2], "y": [1, 2, 3]}, "y", features="log(x)")


@pytest.mark.parametrize(
    "text",
    [
        "a.real",
        "a[0]",
        "print(a)",
        "a if a else b",
        "a is b",
        "max(a)",
        "month(a + b)",
        "'a'",
        "a % 2",
        "log(a, 2)",
        "2 + 2",
        "a # b",
        "a +",
        "a*1j",
        "-" * 150 + "a",
        "(" * 900 + "a" + ")" * 900,
        "a+" * 2000 + "a",
    ],
)
def test_only_arithmetic_is_accepted(text):
    with pytest.raises(ValueError, match=r"column|deep|long"):
        parse(text, ["a", "b"])


NAMES = {"a": 1.5, "a b": -2.0, "if": 0.25, "T (°C)": 3.0, "x`y": 7.0}
ATOMS = st.sampled_from([*NAMES.items(), ("2", 2.0), ("1e-1", 0.1)])


def combined(children):
    operators = st.sampled_from([("+", np.add), ("-", np.subtract), ("*", np.multiply)])
    return st.tuples(children, operators, children).map(
        lambda t: (f"({t[0][0]} {t[1][0]}{t[2][0]})", t[1][1](t[0][1], t[2][1]))
    )


@given(st.recursive(ATOMS, combined, max_leaves=8))
def test_an_expression_has_its_value_also_when_restored(case):
    expression = parse(f"a * {case[0]}", list(NAMES))
    restored = Expression.restore(expression.name, expression.formula)
    assert expression.evaluate(NAMES) == restored.evaluate(NAMES) == 1.5 * case[1]


@given(st.text("ab 1.e+-*/^()`'_[]\\\0", max_size=12))
def test_any_text_parses_or_is_refused(text):
    try:
        assert set(parse(text, ["a", "b"]).columns) <= {"a", "b"}
    except ValueError as error:
        assert "column" in str(error)


def test_without_an_intercept_every_level_has_a_term():
    model = lj.fit({"g": list("abc") * 2, "y": [9, 19, 29, 11, 21, 31]}, "y", intercept=False)
    assert_allclose(model.theta, [0, 10, 20, 30])


def test_dates_say_their_range_and_point_out_what_is_far_from_it():
    model = lj.fit({"t": ["15/01/55", "15/01/85", "15/01/90"], "y": [1, 2, 4]}, "y", features="t")
    assert "from 1955-01-15 to 1990-01-15" in notes(model)
    with pytest.warns(lj.FitWarning, match="far outside"):
        model.predict({"t": ["2200-01-01"]})


def test_a_column_may_be_named_like_a_files_method():
    assert_allclose(lj.fit(BASE.rename(columns={"a": "read"}), "y").theta, lstsq(X, Y))


def test_dates_that_all_fail_in_the_given_order_are_named():
    table = {"t": ["13/01/2024", "14/01/2024", "15/01/2024"], "y": [0, 1, 3]}
    with pytest.raises(ValueError, match='row 1: "13/01/2024" in column "t" is not a date'):
        lj.fit(table, "y", features="t", reading=lj.Reading(dates="mdy"))


def test_columns_that_weigh_or_group_the_rows_are_noted_as_left_out():
    table = BASE.assign(size=np.arange(1, 121) % 7 + 1, firm=np.arange(120) % 9)
    model = lj.fit(table, "y", weights="1/size", cluster="firm")
    assert model.names[1:] == ["a", "b"] and 'Left out "size", "firm"' in notes(model)


def test_no_features_never_means_all_of_them():
    with pytest.raises(ValueError, match="features is empty"):
        lj.fit(BASE, "y", features=[])


def test_a_sum_as_the_only_feature_is_pointed_out():
    assert "The only feature is the sum" in notes(lj.fit(BASE, "y", features="a + b"))
    assert "sum" not in notes(lj.fit(BASE, "y", features=["a + b", "a"]))


@pytest.mark.parametrize("date", ["2023-06-01", "2023-6-1", "2023/06/01", "2023/6/1"])
def test_a_date_in_a_comparison_is_never_arithmetic(date):
    model = lj.fit(BASE.assign(day=DAYS), "y", features=[f"day >= {date}"])
    assert_allclose(model.theta, lstsq((DAYS >= "2023-06-01")[:, None] * 1.0, Y))
