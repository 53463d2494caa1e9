"""Summaries on streams that cannot encode everything, as redirected output on Windows."""

import contextlib
import io

import pytest

import linreg_jax as lj
from tests.oracles import problem

X, Y = problem()


def stream(encoding):
    return io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)


def test_a_summarys_own_words_suit_a_file_on_windows():
    for result in lj.fit(X[:, [0, 0, 1]], Y), lj.fit(X, Y, l2=1), lj.cross_validate(X, Y):
        print(result.summary(), file=stream("cp1252"))
        stream("cp1252").write(result.summary())


@pytest.mark.parametrize(
    ("encoding", "name"), [("ascii", r"\xe9\u4fa1"), ("cp1252", r"é\u4fa1"), ("utf-8", "é価")]
)
def test_a_name_is_escaped_only_as_far_as_standard_output_needs(encoding, name):
    summary = lj.fit({"é価": X[:, 0], "y": Y}, "y").summary()
    with contextlib.redirect_stdout(stream(encoding)) as output:
        print(summary, f"{summary}", [summary])
    assert output.buffer.getvalue().decode(encoding).count(f"\n{name} ") == 3
