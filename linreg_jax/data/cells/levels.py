"""Find the level of each cell, in a time that does not grow with the count of levels."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells import texts
from linreg_jax.data.cells.column import Cells
from linreg_jax.data.cells.indexes import IntegerIndex, TextIndex
from linreg_jax.data.schema import Column
from linreg_jax.data.spellings import level_key

UNTIDY = r"[^ -~]|^ | $|  "
"""Matches all text that `clean_name` may change."""


def level_keys(spellings: pa.Array) -> pa.Array:
    """Give the `level_key` of each, which for most is their lower case.

    >>> level_keys(pa.array([" Straße  1", "AB", "-02", "2.0", "00"])).to_pylist()
    ['strasse 1', 'ab', '-2', '2', '0']
    """
    return texts.mended(
        pc.ascii_lower(spellings), rf"{UNTIDY}|^-?(0\d+|\d+[.,]00?)$|:\d\d(\.0+)?$", level_key
    )


class LevelIndex:
    def __init__(self, column: Column) -> None:
        self._column = column
        self._last = pa.array([], pa.string()), np.empty(0, np.int32)

    def find(self, cells: Cells) -> np.ndarray:
        """Give the number of each cell's level, or -1. It means nothing where a cell is missing."""
        if self._by_integer and (integers := cells.integers()) is not None:
            return self._by_integer.find(integers)
        spellings, places = cells.spellings
        known, numbers = self._last  # the batches of a declared category share their spellings
        if known is not spellings:
            numbers = self.numbers(spellings, cells.declared == "category")
            self._last = spellings, numbers
        return numbers[places]

    def numbers(self, spellings: pa.Array, declared: bool = False) -> np.ndarray:
        """Find each spelling's level. Another spelling of it will do where there is no doubt."""
        numbers = self._by_label.find(spellings)
        others = np.flatnonzero((numbers < 0) & (pc.binary_length(spellings).to_numpy() > 0))
        if len(others):
            keys = level_keys(spellings.take(others))
            if declared and self._column.exact:  # a new level "ab" is not "AB", but 2.0 is still 2
                same = texts.matching(keys, r"^(-?\d+|true|false)$")
                keys, others = keys.filter(same), others[same]
            numbers[others] = self._by_key.find(keys)
        return numbers

    @functools.cached_property
    def _by_integer(self) -> IntegerIndex | None:
        integers = texts.plain_integers(pa.array(self._column.levels, pa.string()))
        return None if integers is None else IntegerIndex(integers)

    @functools.cached_property
    def _by_label(self) -> TextIndex:
        return TextIndex(pa.array(self._column.labels, pa.string()))

    @functools.cached_property
    def _by_key(self) -> TextIndex:
        keys = level_keys(pa.array(self._column.levels, pa.string()))
        return TextIndex(keys if len(keys.unique()) == len(keys) else keys[:0])
