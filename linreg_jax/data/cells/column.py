"""One batch of one column, as numbers and as text."""

import dataclasses
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells import dates, texts
from linreg_jax.data.keys import Labels

PADDING = " \0\t\r\n\u00a0\u200b\ufeff"


@dataclasses.dataclass
class Cells:
    raw: pa.Array
    numbers: np.ndarray
    """NaN where a cell is missing or is a word."""
    missing: np.ndarray
    words: np.ndarray | None = None
    """Marks the cells that are neither numbers nor missing, if there are any."""
    units: dict[str, int] = dataclasses.field(default_factory=dict)
    """The first cell with each unit, such as "%". Bare numbers have the unit ""."""
    declared: str | None = None
    """The kind that the column's type declares: "date", "category" or "nested"."""
    bounds: tuple[float, float] | None = None
    """The least and the greatest, if every cell is a finite number, which spares other checks."""
    distinct: tuple[pa.Array, np.ndarray] | None = None
    _days: dict[tuple[object, ...], np.ndarray] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "Cells":
        return cls(pa.array(numbers, from_pandas=True), numbers, np.isnan(numbers))

    @property
    def spellings(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct texts, and each cell's place among them."""
        if self.distinct is None:
            encoded = self.raw.dictionary_encode()
            spellings, places = distinct_spellings(encoded.dictionary)
            self.distinct = spellings, places_of_cells(encoded, places)
        return self.distinct

    @property
    def is_text(self) -> bool:
        return texts.is_text(self.raw.type)

    def text(self, index: int) -> str:
        value = self.raw[int(index)].as_py()
        if value is None:
            return ""
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()

    def integers(self) -> np.ndarray | None:
        """Give the cells exactly if they are all plain integers, with any value for the missing."""
        raw, kind = self.raw, self.raw.type
        if self.is_text and self.words is None:
            return texts.plain_integers(raw)
        if pa.types.is_floating(kind):
            raw = pa.array(self.numbers, from_pandas=True)
        elif not pa.types.is_integer(kind):
            return None
        try:
            return raw.cast(pa.int64()).fill_null(0).to_numpy()
        except pa.ArrowInvalid:
            return None

    def labels(self, rows: np.ndarray, keep_spellings: bool) -> Labels:
        """Read the cells as a key's labels. Those of a typed column keep their type."""
        if self.is_text or self.distinct is not None:
            distinct, places = self.spellings
        else:
            encoded = self.raw.dictionary_encode()
            distinct, places = encoded.dictionary, encoded.indices.fill_null(0).to_numpy()
        exact = keep_spellings or self.declared == "category"
        labels = Labels(distinct.to_numpy(zero_copy_only=False), places, exact)
        return labels if rows.all() else labels.take(rows)

    def days(self, order: str | None, first_year: int, local: bool = False) -> np.ndarray:
        """Count days since 1970. It is NaN where a cell is missing or is not a date.

        A time in another zone is taken to UTC, unless the `local` clock is wanted.
        """
        if self.declared == "date":
            is_zoned = local and getattr(self.raw.type, "tz", None)
            return dates.typed_days(pc.local_timestamp(self.raw)) if is_zoned else self.numbers
        if (key := (order, first_year, local)) not in self._days:
            spellings, codes = self.spellings
            present = np.unique(codes[~self.missing])
            written = spellings.take(present)
            days = np.full(len(spellings), np.nan)
            days[present] = dates.written_days(
                dates.without_zones(written) if local else written, order, first_year
            )
            self._days[key] = days[codes]
        return self._days[key]


def distinct_spellings(
    values: pa.Array, keep: Collection[str] | None = ()
) -> tuple[pa.Array, np.ndarray]:
    """Trim distinct values, but for those to `keep`, or all if that is None.

    Give the distinct results, and the place among them of each value and, last, of a null.
    """
    written = pa.concat_arrays([texts.as_type(values, pa.string()).fill_null(""), pa.array([""])])
    if pa.types.is_timestamp(values.type):
        written = pc.replace_substring_regex(written, r"( 00:00:00)?(\.0+)?$", "")
    bare = written if keep is None else trimmed(written)
    if keep:
        bare = pc.if_else(pc.is_in(written, pa.array(keep, pa.string())), written, bare)
    if bare.equals(written) and pc.index(written, "").as_py() == len(values):
        return written, np.arange(len(written))
    merged = bare.dictionary_encode()
    return merged.dictionary, merged.indices.to_numpy().astype(np.intp)


def trimmed(written: pa.Array) -> pa.Array:
    bare = pc.utf8_trim(written, PADDING)
    if not texts.starting_with(bare, b'"').any():
        return bare
    # A quote after a space, as in `1, "yes"`, is left on the cell by the parser.
    inner = pc.replace_substring_regex(bare, r'^"\s*(.*?)\s*"$', r"\1")
    return pc.if_else(pc.equal(inner, bare), bare, pc.replace_substring(inner, '""', '"'))


def places_of_cells(encoded: pa.DictionaryArray, places: np.ndarray) -> np.ndarray:
    return places[texts.as_type(encoded.indices, pa.int64()).fill_null(len(places) - 1).to_numpy()]
