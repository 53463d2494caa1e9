"""How often each spelling occurs in a column. It costs about the rows, however many there are."""

from typing import Any

import numpy as np
import pyarrow as pa

from linreg_jax.data.cells.column import Cells
from linreg_jax.data.cells.indexes import lie_close
from linreg_jax.data.cells.texts import buffers

_MIN_WAITING = 1 << 18


class Tally:
    """Batches wait until they outnumber what is merged, so that each is merged only a few times."""

    def __init__(self, values: pa.Array | None = None, counts: np.ndarray | None = None) -> None:
        self._batches: list[tuple[pa.Array, Any]] = [] if values is None else [(values, counts)]
        self.at_least = 0
        """How many distinct values the last merge found."""

    @classmethod
    def of(cls, cells: Cells, rows: np.ndarray) -> "Tally":
        """Count the marked rows."""
        chosen = slice(None) if rows.all() else rows
        if (integers := cells.integers()) is not None:
            return cls(pa.array(integers[chosen]), np.broadcast_to(1.0, len(integers[chosen])))
        spellings, places = cells.spellings
        return cls(spellings, np.bincount(places[chosen], minlength=len(spellings)))

    def add(self, other: "Tally") -> None:
        if not self._batches:
            self.at_least = other.at_least
        for values, counts in other._batches:
            if self._batches and self._batches[-1][0] is values:
                counts = counts + self._batches.pop()[1]
            self._batches.append((values, counts))
        sizes = [len(values) for values, _ in self._batches]
        if sizes and sum(sizes[1:]) > max(2 * sizes[0], _MIN_WAITING):
            self.counted()

    def counted(self) -> tuple[pa.Array, np.ndarray]:
        """Give the distinct values, as integers if all are, and else as text, and their counts."""
        if not self._batches:
            return pa.array([], pa.int64()), np.empty(0)
        if len(self._batches) > 1 or len(self._batches[0][0]) != self.at_least:
            self._batches = [_merged(self._batches)]
            self.at_least = len(self._batches[0][0])
        return self._batches[0]

    def __len__(self) -> int:
        return len(self.counted()[0])

    def __eq__(self, other: Any) -> bool:
        (ours, our_counts), (theirs, their_counts) = self.counted(), other.counted()
        return ours.equals(theirs) and np.array_equal(our_counts, their_counts)

    def to_arrays(self) -> list[np.ndarray]:
        """Give the counts, and then the integers, or the offsets and the bytes of the texts."""
        values, counts = self.counted()
        return [counts, *([values.to_numpy()] if values.type == pa.int64() else buffers(values))]

    @classmethod
    def from_arrays(cls, arrays: list[np.ndarray]) -> "Tally":
        counts, *content = arrays
        if len(content) == 1:
            tally = cls(pa.array(content[0]), counts)
        else:
            tally = cls(
                pa.StringArray.from_buffers(len(counts), *map(pa.py_buffer, content)), counts
            )
        tally.at_least = len(counts)
        return tally


def _merged(batches: list[tuple[pa.Array, np.ndarray]]) -> tuple[pa.Array, np.ndarray]:
    kind = pa.int64() if all(values.type == pa.int64() for values, _ in batches) else pa.string()
    values = pa.concat_arrays([values.cast(kind) for values, _ in batches])
    counts = np.concatenate([counts for _, counts in batches])
    if kind == pa.int64() and len(values):
        integers = values.to_numpy()
        if lie_close(low := int(integers.min()), int(integers.max()), len(integers)):
            counts = np.bincount(integers - low, counts)
            seen = np.flatnonzero(counts)
            return pa.array(seen + low), counts[seen]
    encoded = values.dictionary_encode()
    counts = np.bincount(encoded.indices.to_numpy(), counts)
    return encoded.dictionary.filter(counts > 0), counts[counts > 0]
