"""Number the labels of a key, such as a store or a firm, in the order in which they first appear.

Unlike a category's levels, the codes that were given stay valid when a new label turns up late, so
a file that is sorted by its key is still read once.
"""

import contextlib
import itertools
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from linreg_jax.data.notes import Notes
from linreg_jax.data.spellings import level_key, name_merged

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Labels(NamedTuple):
    """The labels of some rows: row i has `distinct[places[i]]`."""

    distinct: np.ndarray
    places: np.ndarray
    exact: bool = True
    """If not, spellings such as ab and AB are one label, as they are one level of a category."""

    def take(self, rows: Any) -> "Labels":
        return self._replace(places=self.places[rows])


class Codebook:
    def __init__(self) -> None:
        self._codes: dict[Any, int] = {}
        self._labels: list[np.ndarray] = []
        self._spellings: dict[str, int] = {}
        self.exact = True

    def codes(self, labels: Labels) -> np.ndarray:
        """Give each row's code. A new label gets the next one."""
        distinct, places, self.exact = labels
        first = np.full(len(distinct), len(places))
        first[places[::-1]] = np.arange(len(places) - 1, -1, -1)
        seen = np.argsort(first)[: np.count_nonzero(first < len(places))]
        present, known = distinct[seen], len(self._codes)
        is_number = present.dtype.kind in "iuf"
        items = (present if is_number else present.astype(str)).tolist()
        look_up = (self._codes if is_number else self._spellings).get
        codes = np.fromiter(map(look_up, items, itertools.repeat(-1)), np.intp, len(items))
        new = np.flatnonzero(codes < 0)
        codes[new] = [(self._add if is_number else self._add_text)(items[i]) for i in new.tolist()]
        if len(self._codes) > known:
            self._labels.append(
                present[np.unique(codes, return_index=True)[1]][known - len(self) :]
            )
        by_place = np.zeros(len(distinct))
        by_place[seen] = codes
        return by_place[places]

    def __len__(self) -> int:
        return len(self._codes)

    def _add(self, identity: Any) -> int:
        return self._codes.setdefault(identity, len(self._codes))

    def _add_text(self, spelling: str) -> int:
        text = spelling if self.exact else level_key(spelling)
        self._spellings[spelling] = self._add(int(text) if _WHOLE.fullmatch(text) else text)
        return self._spellings[spelling]

    @property
    def labels(self) -> np.ndarray:
        """The label of each code. Text that holds only whole numbers gives numbers."""
        if not self._labels:
            return np.empty(0, int)
        kinds = {labels.dtype.kind for labels in self._labels}
        if kinds <= set("iuf") or kinds in ({"b"}, {"m"}, {"M"}):
            return np.concatenate(self._labels)
        texts = np.concatenate([labels.astype(str) for labels in self._labels])
        if not self.exact and all(map(_WHOLE.fullmatch, texts.tolist())):
            with contextlib.suppress(OverflowError):
                return texts.astype(np.int64)
        return texts

    def name_merged(self, name: str, notes: Notes) -> None:
        if len(self._spellings) > len(self._codes):
            alike = defaultdict(list)
            for spelling, code in self._spellings.items():
                alike[code].append(spelling)
            name_merged(name, list(alike.values()), notes)
