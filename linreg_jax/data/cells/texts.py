"""Arrays of text, without a loop in Python."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

HEAD = 16
"""So many cells are tried before a costlier test of all, or a cast, which is slow to fail."""


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return array if array.type == kind else array.cast(kind, safe=False)


def as_list(texts: pa.Array) -> list[str]:
    return texts.to_numpy(zero_copy_only=False).tolist()  # far quicker than to_pylist


def as_mask(flags: pa.Array) -> np.ndarray:
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    if not len(texts):  # Arrow would still compile the pattern
        return np.zeros(0, bool)
    return as_mask(pc.match_substring_regex(texts, pattern))


def mended(texts: pa.Array, pattern: str, mend: Callable[[str], str]) -> pa.Array:
    """Apply a function to the few texts that match a pattern."""
    if not (odd := matching(texts, pattern)).any():
        return texts
    return pc.replace_with_mask(texts, odd, pa.array(map(mend, as_list(texts.filter(odd)))))


def among(texts: pa.Array, others: pa.Array) -> np.ndarray:
    return as_mask(pc.is_in(texts, others))


def buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Give where each text starts and the last one ends, and the bytes."""
    _, offsets, content = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return starts, np.frombuffer(content or b"\0", np.uint8)


def starting_with(texts: pa.Array, characters: bytes) -> np.ndarray:
    """Test the first bytes. Arrow's own starts_with takes as long as parsing a number."""
    starts, content = buffers(texts)
    firsts = content.take(starts[:-1], mode="clip")
    found = functools.reduce(np.logical_or, (firsts == character for character in characters))
    return found & (starts[1:] > starts[:-1])


def framed_as_numbers(texts: pa.Array) -> np.ndarray:
    """Mark what ends in a digit, and starts with no letter, # or *."""
    starts, content = buffers(texts)
    firsts, lasts = (content.take(at, mode="clip") for at in (starts[:-1], starts[1:] - 1))
    opens = (firsts < ord("A")) & (firsts != ord("#")) & (firsts != ord("*"))
    return opens & (lasts - ord("0") < 10) & (starts[1:] > starts[:-1])


def plain_integers(texts: pa.Array) -> np.ndarray | None:
    """Read the texts if each is an integer as Python would write it. A null gives 0."""
    for some in texts[:HEAD], texts:
        try:
            integers = some.cast(pa.int64())
        except pa.ArrowInvalid:
            return None
        if pc.any(pc.not_equal(integers.cast(some.type), some)).as_py():
            return None
    return integers.fill_null(0).to_numpy()
