"""A file as people save or type it gives the clean file's answer, or a message with the cause."""

import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linreg_jax as lj
from tests.oracles import lstsq

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": RANDOM.integers(700, 4000, 90),
        "town": RANDOM.choice(["Besançon", "Zürich Süd"], 90),
        "rate": RANDOM.integers(-300, 900, 90) / 100,
        "price": RANDOM.integers(10**7, 2 * 10**8, 90) / 100,
    }
)
THETA = lstsq(np.c_[FRAME["size"], FRAME["town"] != "Besançon", FRAME["rate"]], FRAME["price"])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)


def saved(sep=",", decimal=".", quoting=csv.QUOTE_MINIMAL, **formats):
    frame = FRAME.assign(**{name: FRAME[name].map(form) for name, form in formats.items()})
    return frame.to_csv(index=False, sep=sep, decimal=decimal, quoting=quoting, lineterminator="\n")


def european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def workbook(rows, before=()):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title in before:
        book.create_sheet(title, 0).append(["A cover sheet"])
    for row in rows:
        book["Sheet"].append(row)
    book.save(file)
    return file.getvalue()


ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last newline": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": saved("\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bars": saved("|"),
    "spaces": saved(" ").replace(" ", "   ").replace("h   S", "h S"),
    "quoted": saved(quoting=csv.QUOTE_ALL),
    "decimal commas": saved(";", ","),
    "quoted decimal commas": saved(",", ","),
    "thousands": saved(size="{:,}".format, price="{:,}".format),
    "european thousands": saved(";", ",", size=european, price=european),
    "spaced thousands": saved(";", ",", price=lambda v: european(v).replace(".", "\u00a0")),
    "currency": saved(price="${:,.2f}".format, rate=lambda v: f"({-v})" if v < 0 else v),
    "percent": saved(rate=lambda v: f"{100 * v:.0f}%"),
    "unicode minus": CLEAN.replace("-", "−"),
    "stray spaces": each_line(CLEAN, lambda line: " " + line.replace(",", " , ") + " "),
    "titles": "Sales, by town\nExported 2024\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN + ",,,\n,,,\n",
    "a title as wide as the table": "Sales, by town, and by size, in 2024\nYear,2024,,\n" + CLEAN,
    "accounting": saved(rate=lambda v: f" $({-v})" if v < 0 else f" ${v} " if v else " $-  "),
    "pounds": saved(price="£{}".format).encode("cp1252"),
    "parquet with an index": FRAME.set_axis(RANDOM.permutation(90)).to_parquet(),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "sep line": "sep=;\n" + saved(";"),
    "comments": "# one\n# two, three, four, five\n# " + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n", 40),
    "empty columns": each_line(CLEAN, lambda line: f",{line},,"),
    "trailing separator": HEADER + "\n" + each_line(BODY, lambda line: line + ","),
    "index": FRAME.set_axis(RANDOM.permutation(90)).to_csv(),
    "r row names": FRAME.to_csv(index_label=False),
    "cases": HEADER.upper() + "\n" + BODY.replace("Besançon", " BESANÇON", 9),
    "lines in a cell": FRAME.assign(note=[f"a\nb, {i}" for i in range(90)]).to_csv(index=False),
    "exponents": saved(rate=lambda v: f"{100 * v:.0f}e-2" if v < 8 else v).replace(",-", ",−"),
    "units": f"{HEADER}\n(m²),,%,EUR\n{BODY}",
    "many comments": "# a station's log\n#\n" * 150 + CLEAN.replace("\n", "\n# a, b, c, 4\n#\n", 3),
    "pages": "Sales\n"
    + CLEAN.replace("\n" + BODY[:20], f"\n\ufeff{HEADER}\n" + BODY[:20])
    + "Sales\n",
    "a header on each page": HEADER + "\n" + BODY.replace("\n", f"\n{HEADER.upper()}\n", 45),
    "notes below": CLEAN + '\nSource: a survey, 2024\n"1) In euros, net"\n(90 rows affected)\n',
    "padded notes below": CLEAN + ",,,\nProvisional figures,,,\n* In 2024,,,\n",
    "spaces and notes": saved(" ") + "# the end\nMeasured at noon on two days\n",
    "quotes after spaces": each_line(CLEAN, lambda line: line + ', "a, ""b"", c"').replace(
        '"a, ""b"", c"', "note", 1
    ),
    "inches and lines in cells": FRAME.assign(note=["five", *(f"a\nb\n{i}" for i in range(89))])
    .to_csv(index=False)
    .replace("five", '5" pipe'),
    "xlsx with units and notes": workbook(
        [ROWS[0], ["m²", None, "%", "EUR"], *ROWS[1:40], ROWS[0], *ROWS[40:], [], ["See page 2"]]
    ),
    "parquet": FRAME.to_parquet(),
    "xlsx": workbook(ROWS),
    "xlsx with titles": workbook([["Sales"], [], *([None, *row] for row in ROWS)], ["Cover"]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("large", [False, True])
def test_ordinary_forms(form, large, write, request):
    if large:
        request.getfixturevalue("small_batches")
    model = lj.fit(write(FORMS[form], "any [name]*"), "price")
    assert [name.lower() for name in model.names] == [
        "intercept",
        "size",
        "town=zürich süd",
        "rate",
    ]
    assert_allclose(model.theta, THETA, rtol=1e-9)
    assert model.rows == 90


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype({"town": "category"}),
        FRAME.astype(object),
        FRAME.astype(str),
        FRAME.assign(town=FRAME["town"] != "Besançon"),
        FRAME.assign(town=(FRAME["town"] != "Besançon").astype("boolean")),
        FRAME.assign(town=pd.cut((FRAME["town"] != "Besançon") * 1, 2)),
        FRAME.assign(month=pd.period_range("2020", periods=90, freq="M")),
        FRAME.to_dict("list"),
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME).cast({"town": pl.Categorical}),
        pa.table(FRAME),
        [FRAME[:50], FRAME[50:].iloc[:, ::-1]],
    ],
)
def test_frames(frame):
    assert_allclose(lj.fit(frame, "price").theta, THETA, rtol=1e-9)


def test_a_frame_with_the_target_apart():
    x, y = FRAME.drop(columns="price"), FRAME["price"]
    assert_allclose(lj.fit(x, y, weights=np.ones(90)).theta, THETA, rtol=1e-9)
    with pytest.raises(ValueError, match="different orders"):
        lj.fit(x, y.sort_values())


def test_an_encoding_is_printed_and_can_be_named(write):
    assert (
        "read as Windows-1252"
        in lj.fit(write(CLEAN.replace("Süd", "“Süd”").encode("cp1252")), "price").notes[0]
    )
    path = write(CLEAN.encode("cp850"))
    assert "town=Zürich Süd" in lj.fit(path, "price", reading=lj.Reading(encoding="cp850")).names
    with pytest.raises(ValueError, match="not utf-8 throughout"):
        lj.fit(path, "price", reading=lj.Reading(encoding="utf-8"))


def with_row(row, at=70):
    lines = CLEAN.splitlines()
    return "\n".join([*lines[: at - 1], row, *lines[at - 1 :]]) + "\n"


SUMS = f"{FRAME['size'].sum()},{{}},{FRAME['rate'].sum():.2f},{FRAME['price'].sum():.2f}\n"
REFUSED = {
    'row 70: "12O0" in column "size" is not a number': with_row("12O0,Besançon,1,2"),
    'row 73: "x" in column "rate"': "Title\n\n" + with_row("\n1,Besançon,x,2"),
    'row 70: "inf" in column "rate"': with_row("1,Besançon,inf,2"),
    'row 70: "TRUE" in column "rate" is not in the same unit': with_row("1,Besançon,TRUE,2"),
    'row 70: "5%" in column "rate" is not in the same unit': with_row("1,Besançon,5%,2"),
    "row 70: this row has 3 cells where the table has 4": with_row("1,Besançon,2"),
    "row 2: this row has 5 cells": with_row("1,Besançon,2,3,4", at=2),
    'row 92: .*totals, because it is labelled "Total"': CLEAN + SUMS.format("Total"),
    "row 92: .*totals, because its numbers are the sums": CLEAN + SUMS.format(""),
    "row 92: .*a row of totals": CLEAN + SUMS.format("") + ",Source: a survey,,\n",
    'row 40: .*labelled "Subtotal"': with_row("9,Subtotal,9,9", at=40),
    'row 2: "-" in column "x"': "x,price\n-,1\n-,2\n-,4\n10,3\n25,7\n",
    'row 1: the name "size" is used twice': CLEAN.replace("rate", "size", 1),
    'row 2: "221.900" in column "price" is ambiguous': "x;price\n1;221.900\n2;538.000\n3;180.000\n",
    'row 3: "221.900" in column "price" is ambiguous': "x,price\n1,950\n2,221.900\n3,180.000\n",
    "row 3: a quote opens": 'x,price,note\n1,2,a\n2,3,"b\n3,5,c\n4,4,d"\n5,6,e\n6,7,a\n7,7,a\n',
    "row 3: a quote opens and": 'x,note,price\n1,a,2\n2,",3\n3,",5\n4,b,4\n5,b,6\n6,a,7\n7,a,7\n',
    "is empty": "\n \n",
    "no rows of data": HEADER,
    "damaged or cut short": gzip.compress(CLEAN.encode())[:-40],
    "is damaged or cut": FRAME.to_parquet()[:-40],
    "is damaged, or is not an xlsx": workbook(ROWS)[:-40],
    "50,001 columns": "price" + ",1" * 50_000,
    "a line of over": "price,x\n" + "1" * 5_000_000,
}


@pytest.mark.parametrize("message", REFUSED)
@pytest.mark.parametrize("large", [False, True])
def test_what_is_ambiguous_or_broken_is_named(message, large, write, request):
    if large:
        request.getfixturevalue("small_batches")
    with pytest.raises(ValueError, match=message):
        lj.fit(write(REFUSED[message]), "price")


def test_the_way_out_of_an_ambiguity(write):
    path = write("x;price\n1;1.000\n2;3.000\n3;5.000\n")
    for mark, slope in (".", 2), (",", 2000):
        assert_allclose(lj.fit(path, "price", reading=lj.Reading(decimal=mark)).theta[1], slope)
    path = write("0,1,2\n1.5,2,4\n2.5,1,3\n3.5,7,9\n4.5,2,2\n")
    with pytest.raises(ValueError, match=r"header=True\) or .*header=False"):
        lj.fit(path, "x3")
    assert lj.fit(path, "x3", reading=lj.Reading(header=False)).rows == 5
    assert lj.fit(path, "2").rows == 4


def test_a_type_that_changes_late(write, small_batches):
    x = np.r_[np.arange(200.0), 2.6, 1234.5]
    lines = [f"{value:g};;{2 * value:g}" for value in x[:200]] + ["2,6;;5,2", "1.234,5;;2469"]
    model = lj.fit(write("\n".join(["x;empty;y", *lines])), "y")
    assert_allclose(
        [*model.theta, model.rows, model.moments.mean[0]], [0, 2, 202, x.mean()], atol=1e-11
    )


def test_a_workbook_past_its_limits_is_refused_unopened(write, monkeypatch):
    original, file = zipfile.ZipFile(io.BytesIO(workbook([["price", "x"], [1, 2]]))), io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in original.namelist():
            far = (
                original.read(name)
                .replace(b'"B2"', b'"XFD999999"')
                .replace(b'r="2"', b'r="999999"')
            )
            archive.writestr(name, far)
    with pytest.raises(ValueError, match="reaches row 999,999 and column 16,384"):
        lj.fit(write(file.getvalue()), "price")
    monkeypatch.setattr("linreg_jax.data.formats.workbook.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacks to"):
        lj.fit(write(workbook(ROWS)), "price")


@given(
    cents=st.lists(st.tuples(*[st.integers(-(10**9), 10**9)] * 2), min_size=3, max_size=12),
    style=st.sampled_from(
        [(",", ".", ""), (",", ".", ","), (";", ",", "."), ("\t", ",", " "), ("|", ".", "'")]
    ),
    newline=st.sampled_from(["\n", "\r\n"]),
    title=st.booleans(),
)
def test_numbers_survive_any_style(tmp_path_factory, cents, style, newline, title):
    separator, mark, grouping = style
    values, text = np.array([(1, 50), *cents, (7, 3)]) / 100, io.StringIO()
    cells = [[f"{v:,.2f}".translate({44: grouping, 46: mark}) for v in row] for row in values]
    csv.writer(text, delimiter=separator, lineterminator=newline).writerows(
        [["Title"]] * title + [["x", "y"], *cells]
    )
    path = tmp_path_factory.mktemp("style") / "table"
    path.write_bytes(text.getvalue().encode())
    moments = lj.moments(path, "y")
    assert moments.rows == len(values)
    assert_allclose(moments.mean, values.mean(axis=0), atol=1e-8)


@given(
    st.lists(
        st.sampled_from([*'xy12,;."\t\n\n -%é\0', "NA", "1e999", "\n1,2", "\n3,5"]), max_size=30
    )
)
def test_any_text_gives_a_fit_or_a_clear_error(tmp_path_factory, pieces):
    path = tmp_path_factory.mktemp("noise") / "table"
    path.write_bytes(("x,y\n" + "".join(pieces)).encode())
    try:
        assert np.isfinite(lj.fit(path, "y", solver=lj.Exact()).theta).all()
    except ValueError as error:
        assert type(error) is ValueError and str(error).endswith((".", "?"))


def test_stored_numbers_do_not_take_the_decimal_mark_of_text(write):
    rows = [["x", "y"], [1.125, "1,5"], [2.375, "2,5"], ["NA", "3,5"], [-0.5, "5"]]
    for table in write(workbook(rows)), pd.DataFrame(rows[1:], columns=rows[0]):
        assert_allclose(lj.moments(table, "y").mean, [1, 3])


def test_each_column_has_its_own_precision():
    k = np.arange(300.0)
    assert_allclose(lj.fit({"t": 1.7e9 + k, "y": np.float32(2 * k)}, "y").theta[1], 2)
    table = {"x": np.float32([1, 2, -99.9, 4]), "y": [1, 2, 3, 4]}
    assert lj.fit(table, "y", reading=lj.Reading(na="-99.9")).rows == 3


@pytest.mark.parametrize("separator", ";\t|")
def test_decimal_commas_at_both_ends_of_rows_of_text(write, separator):
    text = "x;a;b;y\n" + "".join(f"{k},5;north;red;{2 * k + 1},25\n" for k in range(6))
    model = lj.fit(write(text.replace(";", separator)), "y", features="x")
    assert_allclose(model.theta, [0.25, 2])


def test_new_rows_for_a_model_fitted_with_decimal_commas(write):
    model = lj.fit(write("x;y\n1.500;1,5\n2.250;2,25\n950;0,95\n"), "y")
    assert_allclose(model.predict(write("x\n1250,5\n")), [1.2505])
    with pytest.raises(ValueError, match='"1.250" in column "x" is ambiguous'):
        model.predict(write("x\n1.250\n2.500\n"))
    with pytest.raises(ValueError, match='"1.250" in column "x" is ambiguous'):
        lj.moments(write("x,y\n1.250,1\n2.500,2\n"), like=model)
