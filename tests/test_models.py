"""Saving, loading and predicting."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import linreg_jax as lj
from linreg_jax.fitting.models.model_file import _digest
from tests.oracles import problem

X, Y = problem(40, 2)
FRAME = pd.DataFrame({"a b": X[:, 0], "c": X[:, 1] ** 2, "g": list("pq") * 20, "one": 1, "y": Y})
FORMAT_1 = Path(__file__).parent / "fixtures/format_1.json"


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"features": ["a b*log(c)", "g"], "degree": 2, "weights": "c", "robust": True},
        {"l1": 0.1, "intercept": False, "solver": lj.Exact()},
    ],
)
@pytest.mark.parametrize("target", ["y", ["y", "y^2"]])
def test_a_loaded_model_is_the_same_bit_for_bit(keywords, target, tmp_path):
    model = lj.fit(FRAME, target, **keywords)
    model.save(tmp_path / "a.json")
    for other in lj.load(tmp_path / "a.json"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(other.predict(FRAME), model.predict(FRAME))
        assert_array_equal(other.stderr, model.stderr)
        other.save(tmp_path / "b.json")
        assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
        assert other.summary() == model.summary()
    json.loads((tmp_path / "a.json").read_text("utf-8"), parse_constant=pytest.fail)


def test_format_1_opens_whole():
    # It was fitted to y = 1 + 2x + 3x² + 4·[g is q], with residuals of ±0.5 at each of 8 points.
    model = lj.load(FORMAT_1)
    assert model.names == ["intercept", "x", "g=q", "x^2", "x*(g=q)"]
    assert_allclose(model.theta, [1, 2, 4, 3, 0], atol=1e-13)
    assert_allclose(model.predict({"g": ["Q", "p"], "x": [2, -999]}), [21, np.nan])
    assert_allclose(model.residual_sd, (16 * 0.25 / 11) ** 0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:300], "damaged"),
        (lambda text: text.replace('"rows": 16', '"rows": 17'), "damaged: its checksum"),
        (lambda text: text.replace('"format": 1', '"format": 3'), "format 3, which is newer"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: "{}", "not a model"),
    ],
)
def test_a_damaged_or_newer_file(change, message, write):
    with pytest.raises(ValueError, match=message):
        lj.load(write(change(FORMAT_1.read_text("utf-8"))))


def paths(value, at=()):
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:1])
        if isinstance(value, list)
        else ()
    )
    return [path for key, item in items for path in [(*at, key), *paths(item, (*at, key))]]


BODY = {
    k: v
    for k, v in json.loads(FORMAT_1.read_bytes()).items()
    if k not in ("kind", "format", "sha256")
}


@given(
    st.sampled_from(paths(BODY)),
    st.sampled_from([None, "x", -1, 10**30, [], {}, [[1]], "print(1)"]),
)
def test_any_wrong_field_is_refused_or_harmless(tmp_path_factory, path, value):
    body = place = json.loads(json.dumps(BODY))
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    file = tmp_path_factory.mktemp("models") / "model.json"
    file.write_text(
        json.dumps({"kind": "linreg_jax model", "format": 1, "sha256": _digest(body), **body})
    )
    try:
        model = lj.load(file)
    except ValueError as error:
        assert "is damaged" in str(error)
    else:
        assert model.predict([[1.0, 0.0]]).size == 1


def test_a_failed_save_leaves_the_old_file(write, tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    path = write("old", "model.json")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError):
        lj.fit(X, Y).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_columns_go_by_name():
    model = lj.fit({"a": [1, 0, 2], "b": [0, 1, 1], "y": [1, 10, 12]}, "y")
    assert_allclose(model.predict(pd.DataFrame({"b": [0, 1, 1], "a": [1, 0, 2]})), [1, 10, 12])
    with pytest.raises(ValueError, match='no column "b"'):
        model.predict({"a": [1]})
    with pytest.raises(ValueError, match="model has 2 features"):
        model.predict(np.zeros((2, 3)))


def test_the_design_is_fixed_by_fit():
    model = lj.fit(FRAME, "y", degree=2)
    assert_allclose(model.predict(FRAME[1:2]), model.predict(FRAME)[1:2])
    with pytest.warns(
        lj.FitWarning, match='1 row in which "g" has a level.*"z" at the table, row 2'
    ):
        predicted = model.predict(FRAME[:3].assign(g=[FRAME["g"][0], "z", FRAME["g"][2]]))
    assert_allclose(predicted, model.predict(FRAME[:3]) * [1, np.nan, 1])


def test_rows_that_lack_a_value_or_lie_far_out(write, small_batches):
    model = lj.fit({"x": [0, 1, 2], "y": [1, 3, 5]}, "y")
    with pytest.warns(lj.FitWarning) as caught:
        found = model.predict(write("x\n" + "1\n\nNA\n" * 100 + "50\n"))
    assert_allclose(found, [3, np.nan, np.nan] * 100 + [101])
    assert "200 rows with a missing value" in str(caught[0].message)
    assert "fitted range, 0 to 2, in 1 row" in str(caught[1].message) and "row 302" in str(
        caught[1].message
    )


def test_the_summary_keeps_text_as_text():
    summary = lj.fit({"<b>\x1b[31m$x$": X[:, 0], "y": Y}, "y").summary()
    assert "<b>\\x1b[31m$x$" in summary and "\x1b" not in summary
    assert "&lt;b&gt;" in summary._repr_html_() and "<b>" not in summary._repr_html_()
