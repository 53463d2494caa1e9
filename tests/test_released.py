"""What the first release wrote, and what its docs showed, still works.

The fixtures were made by that release from `table.csv`, and are never made again.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import linreg_jax as lj
from tests.examples import run_examples
from tests.oracles import lstsq

RELEASE = Path(__file__).parent / "fixtures/release_1"
RESULTS = json.loads((RELEASE / "results.json").read_text("utf-8"))
TABLE = pd.read_csv(RELEASE / "table.csv")


@pytest.mark.parametrize("name", RESULTS)
def test_a_saved_model_opens_whole_and_can_be_saved_again(name, tmp_path):
    expected = dict(RESULTS[name])
    predictions, history = expected.pop("predictions"), expected.pop("history")
    lj.load(RELEASE / f"{name}.json").save(tmp_path / "again.json")
    for model in lj.load(RELEASE / f"{name}.json"), lj.load(tmp_path / "again.json"):
        for attribute, value in expected.items():
            if attribute in ("p", "f_p", "stderr") and value is not None:
                assert_allclose(getattr(model, attribute), value, rtol=1e-12)
            else:
                assert_array_equal(getattr(model, attribute), value, attribute)
        for attribute, value in (history or {}).items():
            assert_array_equal(getattr(model.history, attribute), value, attribute)
        interval = "confidence" if expected["stderr"] else None
        assert_allclose(model.predict(RELEASE / "table.csv", interval), predictions, rtol=1e-13)
        assert model.names[1] in model.summary()


def released_moments(name):
    return pickle.loads((RELEASE / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["arrays", "powers"])
def test_pickled_moments_of_arrays_fit_and_merge(name):
    old, (a, b, y) = released_moments(name), TABLE[["size", "age", "price"]].to_numpy().T
    design = np.c_[a, b] if name == "arrays" else np.c_[a, b, a * a, a * b, b * b]
    assert_allclose(lj.fit(old).theta, lstsq(design, y), rtol=1e-8)
    both = old + lj.moments(np.c_[a, b][:9], y[:9], like=old)
    assert_allclose(lj.fit(both).theta, lstsq(design, y, 1 + (np.arange(40) < 9)), rtol=1e-8)


def test_pickled_moments_of_a_table_fit_and_merge():
    old, kind = released_moments("table"), TABLE["kind"].str.lower()
    days = (pd.to_datetime(TABLE["sold"], format="%d/%m/%y") - pd.Timestamp(0)).dt.days
    design = np.c_[np.log(TABLE["size"]), kind == "flat", kind == "house", days]
    expected = lstsq(design, TABLE["price"].to_numpy(), TABLE["w"].to_numpy())
    for moments in old, old + lj.moments(RELEASE / "table.csv", like=old):
        assert_allclose(lj.fit(moments).theta, expected, rtol=1e-8)


@pytest.mark.parametrize("page", sorted(RELEASE.glob("docs/*.md")), ids=lambda page: page.name)
def test_the_examples_in_its_docs_still_run(page, tmp_path, monkeypatch):
    assert run_examples(page, tmp_path, monkeypatch) > 0
