"""Categories of any size, named or absorbed, become sparse rows."""

import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from linreg_jax.core.sparse import dense
from linreg_jax.data.cells.indexes import TextIndex
from linreg_jax.data.guessing import GuessedTable
from linreg_jax.data.inputs import Inputs
from linreg_jax.data.options import Reading, Request
from linreg_jax.data.schema import Schema
from linreg_jax.data.stored import schema_from_json, schema_to_json
from linreg_jax.data.table import table_like
from linreg_jax.sources.packets import pack, unpack


def opened(*sources, reading=None, schema=None, **request):
    request = Request(**{"targets": ("y",)} | request)
    arguments = sources, request, reading or Reading(), lambda function: [function()]
    return GuessedTable(*arguments) if schema is None else table_like(schema, *arguments)


def rows_of(table):
    chunks = list(table.chunks())
    while not table.confirm_schema():
        chunks = list(table.chunks())
    return np.vstack([dense(c.x) for c in chunks]), np.vstack([c.y for c in chunks])[:, 0]


def panel(rows=600):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "worker": rng.integers(5, 60, rows),
            "a": rng.normal(size=rows),
            "town": rng.choice(["Bern", "Chur", "Sion"], rows),
            "b": rng.normal(size=rows),
            "day": pd.to_datetime(rng.integers(0, 4, rows), unit="D"),
            "y": rng.normal(size=rows),
        }
    )


def stored(schema):
    return schema_from_json(json.loads(json.dumps(schema_to_json(schema))))


def test_absorbed_indicators_follow_the_features():
    frame = panel().astype({"worker": float})
    frame.loc[7, "worker"] = np.nan
    table, kept = opened(frame, absorb=("day", "Worker"), intercept=False), frame.dropna()
    towns, days, workers = (pd.get_dummies(kept[name]) for name in ("town", "day", "worker"))
    x, y = rows_of(table)
    assert_array_equal(x, np.c_[kept["a"], towns.iloc[:, 1:], kept["b"], days, workers])
    assert_array_equal(y, kept["y"])

    schema = table.schema
    assert schema.names == ["a", "town=Chur", "town=Sion", "b"] and schema.width == 4
    assert schema.absorbed == ("day", "worker") and schema.categories == ((1, 3),)
    numbers, *spans = next(table.chunks()).x.places
    assert numbers.tolist() == [0, 3] and spans == [slice(1, 3), slice(4, 8), slice(8, 63)]
    assert '"worker": absorbed 55 levels.' in table.notes.decisions
    assert stored(schema) == schema == pickle.loads(pickle.dumps(schema))
    assert_array_equal(rows_of(opened(frame, schema=schema))[0], x)


@pytest.mark.parametrize(
    "role",
    [
        {"features": ("a+worker",)},
        {"features": ("worker",)},
        {"targets": ("worker",)},
        {"weights": "worker"},
        {"drop": ("worker",)},
    ],
)
def test_an_absorbed_column_has_no_other_role(role):
    with pytest.raises(ValueError, match='"worker" is absorbed'):
        opened(panel(), absorb=("worker",), **role)


@pytest.mark.parametrize("levels", [256, 257])
def test_a_large_category_makes_the_rows_sparse(levels):
    codes = np.arange(600) % levels
    table = opened({"g": codes, "one": ["k"] * 600, "y": codes / 2}, categorical=("g",))
    x = next(table.chunks()).x
    assert isinstance(x, np.ndarray) == (levels == 256)
    assert_array_equal(dense(x), np.eye(levels)[codes, 1:])
    assert_array_equal(x @ np.arange(1.0, levels), codes)


def test_a_wide_array_is_one_column_until_a_table_is_read():
    wide = Schema.for_arrays(10**9, ())
    assert wide.width == 10**9 and wide.categories == () and stored(wide) == wide
    schema, names = Schema.for_arrays(2049, ()), [f"x{j}" for j in range(1, 2050)]
    frame = pd.DataFrame(np.arange(4100.0).reshape(2, -1), columns=["y", *names])
    assert schema.names == names
    assert_array_equal(rows_of(opened(frame, schema=schema))[0], frame[names])


@pytest.fixture
def many_batches(small_batches, monkeypatch):
    for name in "frames", "parquet":
        monkeypatch.setattr(f"linreg_jax.data.formats.{name}.batch_rows", lambda *_, **__: 250)
    monkeypatch.setattr("linreg_jax.data.formats.text._BLOCK_BYTES", 4000)
    monkeypatch.setattr("linreg_jax.data.planning.tally._MIN_WAITING", 0)


CODES = np.sort(np.random.default_rng(1).integers(0, 400, 1200))[::-1]
IDS = {
    "close": CODES - 7,
    "beyond a float's digits": CODES * 10**9 + CODES % 2 + 2**62,
    "text": np.array([f"Ü{code:03}" if code % 9 else f"u{code:03}" for code in CODES]),
    "text that comes late": np.array([str(code + 100) if code else "none" for code in CODES]),
}


@pytest.mark.parametrize("kind", IDS)
def test_many_levels_from_any_table_need_no_repeated_pass(kind, many_batches, write):
    frame = pd.DataFrame({"g": IDS[kind], "x": np.sin(CODES), "y": CODES})
    declared = frame.astype({"g": "category"})
    labels = sorted(set(IDS[kind].tolist()), key=lambda g: str(g).lower() if "text" in kind else g)
    expected = pd.Categorical(IDS[kind], labels).codes
    for source in [
        frame,
        declared,
        pl.from_pandas(frame),
        {name: frame[name].tolist() for name in frame},
        write(frame.to_csv(index=False)),
        write(declared.to_parquet(row_group_size=500), "declared"),
        write(frame.to_parquet(), "plain"),
        pa.table(declared),
    ]:
        table = opened(source, absorb=("g",))
        assert table.schema.by_name["g"].labels == tuple(map(str, labels))
        assert_array_equal(
            np.concatenate([c.x.parts[-1].indices for c in table.chunks()]), expected
        )
        assert table.confirm_schema()


def test_a_large_category_is_used_if_it_is_named_or_declared(many_batches):
    frame = pd.DataFrame({"g": IDS["text"], "x": np.sin(CODES), "y": CODES})
    assert_array_equal(rows_of(opened(frame))[0], frame[["x"]])
    for table in opened(frame, features=("g", "x")), opened(frame.astype({"g": "category"})):
        assert rows_of(table)[0].shape[1] == frame["g"].nunique()
    assert opened(frame.assign(g=pd.Categorical(range(1200)))).schema.names == ["x"]


def test_too_many_levels_are_refused_before_the_end(many_batches, monkeypatch):
    monkeypatch.setattr("linreg_jax.data.planning.survey.MAX_LEVELS", 300)
    rows = {"g": np.arange(100_000), "x": np.ones(100_000), "y": np.ones(100_000)}
    never_reached = {"other": [1]}
    with pytest.raises(ValueError, match='"g" has over 300 levels'):
        opened(rows, never_reached, absorb=("g",))


def test_processes_agree_on_the_levels(many_batches):
    frame = pd.DataFrame({"g": IDS["text that comes late"], "x": np.sin(CODES), "y": CODES})
    shares, barrier, packets = [frame[:500], frame[500:], frame[:500]], threading.Barrier(3), {}

    def process(number):
        def gather(function):
            packets[number] = pack(function())
            barrier.wait(10)
            results = [unpack(packets[other]) for other in range(3)]
            barrier.wait(10)
            return results

        return GuessedTable([shares[number]], Request(("y",), absorb=("g",)), Reading(), gather)

    with ThreadPoolExecutor(3) as pool:
        for table in pool.map(process, range(3)):
            assert table.schema.by_name["g"].labels == tuple(sorted(set(frame["g"])))


def test_levels_are_saved_once():
    names = [f"User {j}" for j in range(5000)]
    schema = opened({"g": names, "y": np.ones(5000)}, features=("g",)).schema
    assert len(json.dumps(schema_to_json(schema))) < 70_000
    assert stored(schema).by_name["g"].levels == tuple(sorted(name.lower() for name in names))


@pytest.mark.parametrize("kind", IDS)
def test_a_new_level_has_no_row(kind):
    schema = opened({"g": IDS[kind], "x": CODES, "y": CODES}, absorb=("g",)).schema
    new = {"g": [IDS[kind][0], type(IDS[kind][0].item())(9999), None], "x": [1, 2, 3]}
    inputs = Inputs([new], schema.with_roles((), None), Reading())
    assert [batch.complete.tolist() for batch, _ in inputs] == [[True, False, False]]
    assert inputs.cautions() == [
        "No prediction for 1 row with a missing value.",
        'No prediction for 1 row in which "g" has a level that was not fitted. '
        'The first is "9999" at the table, row 2.',
    ]
    with pytest.raises(ValueError, match='row 2: "9999" in column "g" is not a level'):
        rows_of(opened(new | {"y": [1, 2, 3]}, schema=schema))


def test_sparse_columns_stay_sparse(many_batches):
    x = scipy.sparse.random_array((600, 5), density=0.1, rng=0).toarray()
    x[3, 1], x[:, 3], x[::50, 4] = np.nan, x[:, 3] + 2, np.nan
    fills = {"a": 0, "b": 0, "c": 0, "twos": 2, "gaps": np.nan}
    frame = pd.DataFrame(x, columns=list(fills)).assign(y=np.arange(600))
    sparse = frame.astype({name: pd.SparseDtype(float, fill) for name, fill in fills.items()})
    table, kept = opened(sparse, features=("a", "twos", "b", "c+1", "gaps")), frame.dropna()
    expected = np.c_[kept[["a", "twos", "b"]], kept["c"] + 1, kept["gaps"]]
    assert_array_equal(rows_of(table)[0], expected)
    assert '13 of 600 rows for a missing value: "gaps" in 12, "b" in 1' in table.notes.cautions[0]
    assert sum(c.x.parts[1].nnz for c in table.chunks()) == np.count_nonzero(kept[["a", "b"]])
    assert_array_equal(rows_of(opened(frame, schema=stored(table.schema)))[0], expected)

    unfilled = sparse.assign(a=pd.arrays.SparseArray(np.where(x[:, 0], x[:, 0], np.nan)))
    with pytest.raises(ValueError, match=r'sparse "a", whose fill value is NaN.*fillna\(0\)'):
        opened(unfilled)
    assert_array_equal(rows_of(opened(unfilled.fillna(0)))[0], np.nan_to_num(x))
    with pytest.raises(ValueError, match='row 2: "inf" in column "a"'):
        opened({"a": pd.arrays.SparseArray([0, np.inf, 1], fill_value=0), "y": [1, 2, 3]})


@given(st.lists(st.text("aé\0", max_size=20), unique=True), st.lists(st.text("aé\0", max_size=3)))
def test_a_text_is_found_as_a_list_finds_it(known, others):
    sought = [*others, *known[::-1]]
    found = TextIndex(pa.array(known, pa.string())).find(pa.array(["", *sought], pa.string())[1:])
    assert found.tolist() == [known.index(text) if text in known else -1 for text in sought]


def test_texts_that_share_a_hash_are_told_apart(monkeypatch):
    def poor(texts, seed):
        return np.array([ord(text[seed]) for text in texts.to_pylist()])

    monkeypatch.setattr("linreg_jax.data.cells.indexes._hashes", poor)
    assert TextIndex(pa.array(["ab", "ac"])).find(pa.array(["ac", "xb", "ab"])).tolist() == [
        1,
        -1,
        0,
    ]
