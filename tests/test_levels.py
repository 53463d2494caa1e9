"""Categories of any size, named or absorbed, become sparse rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from linreg_jax.core.sparse import dense
from linreg_jax.data.options import Reading, Request
from linreg_jax.data.schema import Schema
from linreg_jax.data.stored import schema_from_json, schema_to_json
from linreg_jax.data.table import Table


def opened(*sources, reading=None, schema=None, **request):
    request = Request(**{"targets": ("y",)} | request)
    return Table(sources, request, reading or Reading(), lambda function: [function()], schema)


def rows_of(table):
    chunks = list(table.chunks())
    while not table.settle():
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

    schema = table.plan.schema
    assert schema.names == ["a", "town=Chur", "town=Sion", "b"] and schema.width == 4
    assert schema.absorbed == ("day", "worker") and schema.categories == ((1, 3),)
    numbers, *spans = next(table.chunks()).x.places
    assert numbers.tolist() == [0, 3] and spans == [slice(1, 3), slice(4, 8), slice(8, 63)]
    assert '"worker": absorbed 55 levels.' in table.plan.decisions
    assert stored(schema) == schema == pickle.loads(pickle.dumps(schema))
    assert_array_equal(rows_of(opened(frame, schema=schema))[0], x)


@pytest.mark.parametrize(
    "role",
    [
        {"features": ("a*worker",)},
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
