"""Each format is read, or named with advice that works."""

import gzip
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import lstsq
from tests.test_rows_that_are_not_data import BODY, X, Y, fit


@pytest.mark.parametrize(
    ("names", "encoding", "target"),
    [("site\x8f,x,y", "latin-1", "y"), ("도시,x,가격", "cp949", "가격")],
)
def test_the_advice_on_encodings_works(names, encoding, target, write):
    path = write(f"{names}\n{BODY}".encode(encoding))
    with pytest.raises(ValueError, match="1252") as caught:
        lj.fit(path, target, features="x")
    reading = lj.Reading(encoding=re.search('encoding="(.+?)"', str(caught.value))[1])
    assert_allclose(lj.fit(path, target, features="x", reading=reading).theta, lstsq(X, Y))


def test_an_old_workbook(write):
    content = gzip.decompress((Path(__file__).parent / "fixtures/towns.xls.gz").read_bytes())
    assert_allclose(fit(write(content)).theta, lstsq(X, Y))
    with pytest.raises(ValueError, match="is damaged, or is not an xlsx or xls workbook"):
        fit(write(content[:700]))


@pytest.mark.parametrize(
    ("form", "options"), [("stata", {}), ("stata", {"version": 118}), ("feather", {}), ("json", {})]
)
def test_another_format_is_named_with_its_reader(form, options, tmp_path):
    getattr(pd.DataFrame({"x": X, "y": Y}), f"to_{form}")(path := tmp_path / "table", **options)
    with pytest.raises(ValueError, match=f"(?i)table is (a )?{form}") as caught:
        fit(path)
    reader = getattr(pd, re.search(r"pandas\.(\w+)", str(caught.value))[1])
    assert_allclose(fit(reader(path)).theta, lstsq(X, Y))


@pytest.mark.parametrize("note", ["plain", '5" pipe', '"two\nlines, ""quoted"""', "long " * 99])
def test_a_block_gives_the_same_rows_in_small_pieces(note, write, monkeypatch):
    monkeypatch.setattr("linreg_jax.data.formats.text_blocks._PIECE_BYTES", 100)
    monkeypatch.setattr("linreg_jax.data.formats.text_blocks._PIECE_BYTES_PER_COLUMN", 0)
    rows = [f"{i},{note if i % 7 == 3 else 'none'},{i * i % 11}" for i in range(200)]
    rows.insert(150, "# a comment")
    model = lj.fit(write("\n".join(["x,note,y", *rows])), "y", features=["x"])
    assert model.rows == 200
    assert_allclose(model.theta[::-1], np.polyfit(np.arange(200), np.arange(200) ** 2 % 11, 1))
