"""Find values among many. Arrow's own `index_in` would hash them all again for each batch."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells.texts import as_mask, buffers

_HASHED_AT_ONCE = 1 << 16
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def lie_close(low: int, high: int, count: int) -> bool:
    """Tell whether a table with a place for every integer in a range is in proportion."""
    return high - low < 4 * count + 1024


class IntegerIndex:
    def __init__(self, known: np.ndarray) -> None:
        low, high = (int(known.min()), int(known.max())) if len(known) else (0, 0)
        self._low, self._sorted = low, None
        if lie_close(low, high, len(known)):
            self._places = np.full(high - low + 3, -1, np.int32)  # with a spare at each end
            self._places[known - low + 1] = np.arange(len(known))
        else:
            self._places = np.argsort(known).astype(np.int32)
            self._sorted = known[self._places]

    def find(self, integers: np.ndarray) -> np.ndarray:
        """Give the place of each among the known, or -1."""
        if self._sorted is None:
            return self._places.take(integers - self._low + 1, mode="clip")
        order, places = np.argsort(integers), np.empty(len(integers), np.int32)
        ranks = np.searchsorted(self._sorted[:-1], rising := integers[order])  # spares the cache
        places[order] = np.where(self._sorted[ranks] == rising, self._places[ranks], -1)
        return places


class TextIndex:
    """Finds a text by its hash, and then checks it."""

    def __init__(self, known: pa.Array) -> None:
        self._known = known
        for self._seed in itertools.count():
            hashes = _hashes(known, self._seed)
            self._index = IntegerIndex(hashes)
            lost = np.flatnonzero(self._index.find(hashes) != np.arange(len(known)))
            if known.take(lost).equals(known.take(self._index.find(hashes[lost]))):
                break  # no two texts share a hash

    def find(self, texts: pa.Array) -> np.ndarray:
        """Give the place of each among the known, or -1."""
        places = self._index.find(_hashes(texts, self._seed))
        found = self._known.take(pa.array(places, mask=places < 0))
        return np.where(as_mask(pc.equal(found, texts)), places, np.int32(-1))


def _hashes(texts: pa.Array, seed: int) -> np.ndarray:
    """Add up each text's words of eight bytes, each mixed with how many bytes are left."""
    hashes = np.empty(len(texts), np.uint64)
    for start in range(0, len(texts), _HASHED_AT_ONCE):
        offsets, content = buffers(texts.slice(start, _HASHED_AT_ONCE))
        own = content[offsets[0] : offsets[-1]]
        padded = np.pad(own, (0, 8))
        words_from = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)
        counts = np.diff(offsets) // 8 + 1
        firsts = np.cumsum(counts) - counts
        at = np.repeat(offsets[:-1] - 8 * firsts, counts) + 8 * np.arange(counts.sum())
        left = np.repeat(offsets[1:], counts) - at
        words = words_from[at - offsets[0]] & _LOW_BYTES.take(left, mode="clip")
        words += (left + (seed << 32)).astype(np.uint64) * _ODD
        for shift in 32, 29:
            words = (words ^ words >> shift) * _ODD
        hashes[start : start + _HASHED_AT_ONCE] = np.add.reduceat(words ^ words >> 32, firsts)
    return hashes.view(np.int64)
