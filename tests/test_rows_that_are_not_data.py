"""Titles, comments, units and notes are skipped and named. What may be data is never skipped."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linreg_jax as lj
from linreg_jax.data.formats.separators import end_of_rows
from tests.oracles import lstsq

X, Y = np.array([1, 2, 4, 5, 7, 8]), np.array([2.5, 3.5, 9, 9.5, 15, 17])
TOWNS = ["Bern", "La Chaux", "Sion"] * 2
ROWS = [f"{town},{x},{y}\n" for town, x, y in zip(TOWNS, X, Y, strict=True)]
HEADER, BODY = "town,x,y\n", "".join(ROWS)


def fit(path, **reading):
    return lj.fit(path, "y", features="x", reading=lj.Reading(**reading))


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        (HEADER + ",km,kg\n" + BODY, '1 row with no data: "km kg"'),
        (
            HEADER + "name,[-],(N)\nstring,int,float\n" + BODY,
            '2 rows with no data: "name [-] (N)", "s',
        ),
        (HEADER + HEADER.join(ROWS), '5 rows with no data: "town x y"'),
        (HEADER + BODY + "Source: a survey, 2024\n", '1 row with no data: "Source: a survey 2024"'),
        (HEADER + BODY + "\nEurostat\nProvisional\n", '2 rows with no data: "Eurostat", "Prov'),
        (HEADER + BODY + "All of the prices are net,,\n", '1 row with no data: "All of the prices'),
        (
            "Year,2024,3\n" + HEADER + "# Bern\n" + BODY,
            '2 rows with no data: "Year 2024 3", "# Bern"',
        ),
    ],
)
def test_one_line_says_what_was_skipped(text, skipped, write):
    model = fit(path := write(text))
    assert_allclose(model.theta, lstsq(X, Y))
    assert len(model.notes) == 1 and f"skipped {skipped}" in model.notes[0]
    assert len(model.predict(path)) == 6


@pytest.mark.parametrize(
    "row", ["Bern", "Zug", "La Cha", "Bern,9", "\nBern", "Zug,n.a.", 'Note: a,"b\nZug,1,2\nZug,3,4']
)
def test_what_may_be_data_cut_short_is_refused_until_it_is_marked(row, write):
    with pytest.raises(ValueError, match="may be cut short.*start a note with #"):
        fit(write(HEADER + BODY + row))
    if '"' not in row:
        assert fit(write(HEADER + BODY + "# " + row.strip())).rows == 6


@pytest.mark.parametrize("row", ["Bern,n.a.,n.a.\n", "Zug,km,3\n"])
def test_a_first_row_of_data_is_not_taken_for_units(row, write):
    with pytest.raises(ValueError, match='row 2: .* in column "x" is not a number'):
        fit(write(HEADER + row + BODY))


def test_rows_keep_their_numbers_below_skipped_ones(write):
    with pytest.raises(ValueError, match='row 11: "9x" in column "x"'):
        fit(write(HEADER + ",km,kg\n" + BODY + "# more\n" + HEADER + "Bern,9x,1\n" + BODY))


@pytest.mark.parametrize(
    "notes",
    ["Source: a survey, 2024\n", "These are provisional, see above\n", "1. A remark\n" * 15],
)
def test_notes_below_two_columns(notes, write):
    path = write("x,y\n" + "".join(row.partition(",")[2] for row in ROWS) + notes)
    assert_allclose(fit(path).theta, lstsq(X, Y))


def test_a_second_header_in_another_order_is_refused(write):
    with pytest.raises(ValueError, match="row 8: this looks like a second header"):
        fit(write(HEADER + BODY + "town,y,x\n" + BODY))


def test_a_repeated_header_whose_names_are_numbers(write):
    header = "town,2023,2024\n"
    model = lj.fit(write(header + BODY + header + BODY), "2024", features="2023")
    assert_allclose(model.theta, lstsq(X, Y))


@pytest.mark.parametrize(
    "comments",
    ["# station log\n#\n", "# the station log\n", "% the station log\n", "#station at noon\n"],
)
def test_comments_are_no_header(comments, write):
    path = write(comments + "".join(f"{2001 + j} {X[j]} {Y[j]}\n" for j in range(6)))
    assert_allclose(lj.fit(path, "x3", features="x2").theta, lstsq(X, Y))


def test_values_that_start_like_notes_are_data(write):
    for start in "#", "# ", "Note: ", "(":
        path = write(HEADER + "".join(start + row for row in ROWS))
        assert fit(path).rows == 6
    model = fit(path)
    assert_allclose(
        np.isnan(
            model.predict(write("town,x\nBern,1\nZug,\n#N/A,\n(Far up the Rhône),\nSion,2\n"))
        ),
        [0, 1, 1, 1, 0],
    )


@given(st.text('a,"\n ', max_size=40), st.integers(1, 20))
def test_blocks_are_cut_where_pythons_reader_ends_a_row(text, tail):
    def rows(piece):
        return list(csv.reader(io.StringIO(piece), skipinitialspace=True))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("linreg_jax.data.formats.separators._TAIL_BYTES", tail)
        end = end_of_rows(bytearray(text.encode()), ",")
    assert rows(text[:end]) + rows(text[end:]) == rows(text)
    assert end > 0 or len(rows(text)) <= 1
