"""The same rows give the same model from any frame, Parquet file or folder."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import linreg_jax as lj
from linreg_jax.cli.app import app
from linreg_jax.sources import hosts
from tests.oracles import lstsq

RANDOM = np.random.default_rng(2)
X, Y = RANDOM.normal(size=(2, 30))
FRAME = pd.DataFrame({"x": X, "y": Y})
SALES = FRAME.assign(year=np.repeat([2021, 2022, 2024], 10), town=["A/B", "New York"] * 15)
SALES_THETA = lstsq(np.c_[X, SALES["year"], SALES["town"] == "New York"], Y)
HIDDEN = np.arange(30) % 7 == 0


def test_masked_values_are_missing():
    masked, ones = np.ma.array(np.where(HIDDEN, 1e6, Y), mask=HIDDEN), np.ones(30)
    for model in [
        lj.fit(FRAME[["x"]], masked),
        lj.fit(FRAME[["x"]], masked[:, None]),
        lj.fit(FRAME, "y", weights=np.ma.array(ones, mask=HIDDEN)),
        lj.fit({"x": np.ma.array(X), "y": masked.astype(">f8")}, "y"),
        lj.fit(pl.DataFrame({"x": X}), pl.Series(masked.tolist())),
        lj.fit(FRAME, "y", weights=pl.Series([None if hidden else 1 for hidden in HIDDEN])),
        lj.fit(FRAME[["x"]], pa.table({"y": masked})),
    ]:
        assert_allclose(model.theta.ravel(), lstsq(X[~HIDDEN], Y[~HIDDEN]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "frame",
    [
        FRAME.astype(pd.SparseDtype(float, 0)),
        FRAME.astype(">f8"),
        FRAME.astype("Float64").set_axis(["cat", "sparse", *range(28)]),
        pl.from_pandas(FRAME).lazy(),
        {"x": pl.Series(X), "y": FRAME["y"]},
        pa.table(FRAME.set_axis(RANDOM.permutation(30))),
    ],
    ids=["sparse", "big-endian", "labels", "lazy", "series", "arrow with an index"],
)
def test_kinds_of_column(frame):
    model = lj.fit(frame, "y")
    assert_allclose(model.theta, lstsq(X, Y))
    assert_allclose(model.predict(frame), model.predict(X))


def test_the_index_in_parquet_is_used_only_if_named(write):
    path = write(SALES.set_index(["year", "town"]).to_parquet())
    assert_allclose(lj.fit(path, "y").theta, lstsq(X, Y))
    assert_allclose(lj.fit(path, "y", features=["x", "year", "town"]).theta, SALES_THETA)


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q-MAR", "M", "W", "W-TUE", "D", "2h", "min"])
def test_periods_in_parquet_are_dates(frequency, write):
    periods = pd.period_range("1969", periods=30, freq=frequency)
    days = (periods.to_timestamp() - pd.Timestamp(0)) / pd.Timedelta(days=1)
    frame = FRAME.assign(when=periods)
    for table in write(frame.to_parquet()), pa.table(frame):
        assert_allclose(lj.moments(table, "y", features="when").mean[0], np.mean(days), rtol=1e-13)


def test_parquet_checksums_and_old_timestamps(tmp_path):
    path = tmp_path / "table"
    ends = [datetime.datetime(year, 12, 31) for year in (1500, 2020, 9999)]
    table = pa.table({"end": ends, "y": [(e - datetime.datetime(1970, 1, 1)).days for e in ends]})
    pyarrow.parquet.write_table(table, path, use_deprecated_int96_timestamps=True)
    assert_allclose(lj.fit(path, "y", features="end").theta, [0, 1], atol=1e-8)
    FRAME.to_parquet(path, write_page_checksum=True, compression=None)
    path.write_bytes(path.read_bytes().replace(X[5].tobytes(), bytes(8)))
    with pytest.raises(ValueError, match="is damaged"):
        lj.fit(path, "y")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "run=7" / "sales"
    SALES.to_parquet(folder, partition_cols=["year", "town"])
    (folder / "_SUCCESS").touch()
    return folder


def test_a_hive_folder_is_a_table(folder):
    files = sorted(folder.rglob("*.parquet"))
    for table in folder, files, list(folder.glob("year=*")):
        model = lj.fit(table, "y")
        assert model.names == ["intercept", "x", "year", "town=New York"]
        assert_allclose(model.theta, SALES_THETA)
    expected = model.predict(SALES.sort_values(["year", "town"], kind="stable"))
    assert_allclose(model.predict(folder), expected)
    assert_allclose(model.predict(files[0]), expected[:5])
    assert lj.fit(files[0], "y").names == ["intercept", "x"]
    assert len(lj.fit(folder, "y", features="year").predict(folder)) == 30


def test_a_category_of_numbers_survives_parquet_and_arrow(tmp_path):
    FRAME.assign(g=pd.Categorical([1, 2, 5] * 10)).to_parquet(path := tmp_path / "a.parquet")
    assert lj.fit(pyarrow.parquet.read_table(path), "y").names[-2:] == ["g=2", "g=5"]


def test_partitions_keep_categories_and_gaps_and_may_be_text(tmp_path):
    frame = FRAME.assign(g=pd.Categorical([1, 2, None, 5, 5] * 6))
    frame.to_parquet(tmp_path / "pandas", partition_cols=["g"])
    model, expected = lj.fit(tmp_path / "pandas", "y"), lj.fit(frame, "y")
    assert (model.names, model.rows) == (["intercept", "x", "g=2", "g=5"], 24)
    assert_allclose(model.theta, expected.theta)
    for year, rows in SALES.groupby("year"):
        (place := tmp_path / f"text/year={year}").mkdir(parents=True)
        (place / "0.csv").write_text(rows[["x", "y"]].to_csv(index=False) + ",\n" * 20)
    assert_allclose(lj.fit(tmp_path / "text", "y").theta, lstsq(np.c_[X, SALES["year"]], Y))


def test_a_folder_on_the_command_line(folder, tmp_path):
    saved, output = str(tmp_path / "model.json"), tmp_path / "out.csv"
    fitted = CliRunner().invoke(app, ["fit", str(folder), "--target=y", "--json", "--save", saved])
    assert_allclose(list(json.loads(fitted.stdout)["coefficients"].values()), SALES_THETA)
    CliRunner().invoke(app, ["predict", saved, str(folder), "--output", str(output)])
    assert_allclose(pd.read_csv(output)["prediction"].sum(), Y.sum())


def test_a_folders_files_are_dealt_out(folder, monkeypatch):
    monkeypatch.setattr(hosts, "share_of", lambda files: files[::2])
    assert lj.moments(folder, "y").rows == 15


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("notes.txt", "neither Parquet nor in a partition"),
        ("_delta_log", "a Delta or Hudi table"),
        ("all.parquet", 'all.parquet: There is no column "town"'),
    ],
)
def test_a_folder_that_is_not_one_table_is_refused(stray, message, folder):
    FRAME.to_parquet(folder / stray)
    with pytest.raises(ValueError, match=message):
        lj.fit(folder, "y")
