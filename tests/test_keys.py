"""Keys give each row a code, beside arrays and in tables."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from linreg_jax.data.options import Reading
from linreg_jax.sources.dispatch import open_source
from linreg_jax.sources.keys import as_keys

M = 240
X, Y = np.arange(M)[:, None] / 7, np.arange(M) ** 2 / 3
IDS = np.random.default_rng(0).integers(0, 30, M)
LABELS = {
    "whole": IDS * 3 - 20,
    "far apart": IDS * 2**55 + 1,
    "fractions": IDS / 4,
    "text": np.array([f"store {i}" for i in IDS]),
    "dates": IDS.astype("datetime64[D]").astype("datetime64[ns]"),
    "truth": IDS > 9,
}


def read(x, y, keys, **options):
    """Give the source, its count of passes, its plain y, and each key's label in each row."""
    source, passes = open_source(x, y, options, keys=keys), 0
    while True:
        keyed, passes = np.vstack([c.y for c in source.with_keys().checked_chunks()]), passes + 1
        if source.confirm_schema():
            break
    plain = np.vstack([chunk.y for chunk in source.checked_chunks()])
    assert keyed.dtype == np.float64 and plain.shape[1] == 1
    assert_array_equal(plain, keyed[:, :1])
    rows = []
    for labels, codes in zip(source.key_labels, keyed[:, 1:].T.astype(int), strict=True):
        assert_array_equal(pd.factorize(labels[codes])[0], codes)
        assert codes.max() == len(labels) - 1
        rows.append(labels[codes])
    return source, passes, plain[:, 0], rows


@pytest.mark.parametrize("kind", LABELS)
def test_labels_keep_their_type_beside_arrays_and_in_frames(kind):
    labels = LABELS[kind]
    columns = {"x": X[:, 0], "g": labels, "y": Y}
    for x, y, key in [
        (X, Y, labels),
        (pd.DataFrame(columns), "y", "g"),
        (pl.DataFrame(columns), "y", "G"),
        (pd.DataFrame(columns).drop(columns="g"), "y", pd.Series(labels)),
    ]:
        source, _, _, [found] = read(x, y, [key])
        assert_array_equal(found, labels, strict=kind != "text")
        assert source.schema.width == 1 and "g" not in source.schema.by_name


def test_a_sorted_file_is_read_once_and_rows_without_a_key_are_counted(write, small_batches):
    frame = pd.DataFrame({"x": X[:, 0], "g": np.sort(IDS) + 2**60, "t": IDS % 4, "y": Y})
    frame = frame.astype({"g": "Int64"})
    frame.loc[[3, 200], "g"] = pd.NA
    kept = frame.dropna()
    path = write(frame.to_csv(index=False))
    source, passes, y, (g, t) = read(path, "y", ["g", "t"], features=["x", "t"])
    assert passes == 1 and source.schema.names == ["x", "t"]
    assert g.tolist() == kept["g"].tolist() and t.tolist() == kept["t"].tolist()
    assert_array_equal(y, kept["y"])
    assert source.notes().cautions == ['Dropped 2 of 240 rows for a missing value: "g" in 2.']


def test_only_rows_that_count_bring_a_label():
    labels, weights = ["a", "NA", "b", "A", "b"], np.array([1, 1, 0, 1, 0.0])
    assert open_source(X[:5], Y[:5], {"weights": weights}, keys=[labels]).key_labels[
        0
    ].tolist() == ["a", "NA", "A"]
    frame = {"x": [np.nan, 1, 2, 4, 3], "y": Y[:5]}
    assert read(frame, "y", [labels])[3][0].tolist() == labels[1:]


def test_spellings_merge_as_a_category_s_do(write):
    path = write("g,x,y\nab,1,2\nAB,2,5\ncd,3,4\nab,5,1\n")
    source, _, _, [g] = read(path, "y", ["g"])
    assert g.tolist() == ["ab", "ab", "cd", "ab"] and '"AB" as "ab"' in source.notes().cautions[0]
    assert read(path, "y", ["g"], reading=Reading(spellings="keep"))[3][0][1] == "AB"


def test_codes_follow_rows_onto_devices():
    sharding = jax.NamedSharding(jax.make_mesh((8,), ("rows",)), jax.P("rows"))
    x, y = jax.device_put((X.astype(np.float32), Y.astype(np.float32)), sharding)
    [chunk] = open_source(x, y, {}, keys=[IDS]).with_keys().chunks()
    assert_array_equal(np.asarray(chunk.y)[:, 1], pd.factorize(IDS)[0])


@pytest.mark.parametrize(
    ("x", "y", "key", "message"),
    [
        (X, Y, np.where(IDS[0] == IDS, np.nan, IDS), "label of row 0 .* is missing"),
        (X[:3], Y[:3], ["a", None, "b"], "label of row 1 .* is missing"),
        (X[:3], Y[:3], ["a", "b", pd.NA], "label of row 2 .* is missing"),
        (X, Y, IDS[1:], "one label for each row"),
        (X, Y, "g", "names only in a table"),
        ([(X, Y)], None, IDS, "stream's rows cannot be grouped"),
        ("table.csv", "y", IDS, "by their column's name"),
        ({"x": X[:, 0], "y": Y}, "y", "g", 'no column "g"'),
    ],
)
def test_bad_keys_are_refused(x, y, key, message):
    with pytest.raises(ValueError, match=message):
        open_source(x, y, {}, keys=[key])


def test_an_argument_is_one_key_or_several():
    assert as_keys(None, True) == () and as_keys("g", True) == ("g",)
    assert as_keys(["g", "h"], True) == ("g", "h") and as_keys(["g", "h"], False) == (["g", "h"],)
    for several in [IDS, IDS], np.c_[IDS, IDS], pd.DataFrame({"g": IDS, "h": IDS}):
        assert_array_equal(as_keys(several, False), [IDS, IDS])
