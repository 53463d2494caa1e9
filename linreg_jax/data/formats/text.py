"""Text files: separated by commas, semicolons, tabs, bars or runs of spaces."""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from linreg_jax.data.formats.layout import Line, find_layout, ragged
from linreg_jax.data.formats.separators import BLANK, end_of_rows, find_separator, holds_rows, split
from linreg_jax.data.fragment import Fragment, whole, workers
from linreg_jax.data.messages import option, quoted
from linreg_jax.data.options import Reading
from linreg_jax.data.pipeline import overlapped

MAX_LINE = 1 << 22

# Tables have too few words to tell code pages apart: with all allowed, "£" passes for Thai.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"
_SAMPLE_BYTES = 1 << 18
_SAMPLE_LINES = 200
_BLOCK_BYTES = 1 << 22
_BYTES_PER_COLUMN = 1 << 14


class TextFile(Fragment):
    written = True

    def __init__(
        self, label: str, path: Path, gzipped: bool, reading: Reading, wanted: Collection[str]
    ) -> None:
        self.label, self._path, self._gzipped = label, path, gzipped
        with self._explained(), self._bytes() as stream:
            head = stream.read(_SAMPLE_BYTES)
        found = reading.encoding or chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
        if found is None:
            raise ValueError(f"{label} is not a table in text, Parquet or xlsx form.")
        self._encoding = codecs.lookup(found).name
        if self._encoding in ("ascii", "utf-8", "utf-8-sig"):
            self._encoding = "utf-8-sig"
        with self._explained(), self._text() as text:
            sample = self._sample(text)
            self._sample_size = sum(map(len, sample)) + len(sample)
            self._separator = find_separator(sample, wanted)
            lines = list(split(sample, self._separator))
        self._layout = find_layout(label, lines, reading, wanted)
        notes = [] if self._encoding == "utf-8-sig" else [f"{label}: read as {found}."]
        notes += self._layout.notes
        super().__init__(label, self._layout.header, notes, self._layout.has_header)
        self.natural_mark = "." if self._separator in ", " or len(self.names) == 1 else None

    @property
    def header_place(self) -> str:
        return f"{self.label}, row {self._layout.skip}"

    def _bytes(self) -> pa.NativeFile:
        return pa.input_stream(self._path, compression="gzip" if self._gzipped else None)

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._bytes(), self._encoding)

    def _sample(self, text: io.TextIOWrapper) -> list[str]:
        lines: list[str] = []
        size = 0
        while len(lines) < _SAMPLE_LINES and size < MAX_LINE and (line := text.readline(MAX_LINE)):
            if len(line) == MAX_LINE:
                raise ValueError(f"{self.label} has a line of over {MAX_LINE:,} characters.")
            lines.append(line)
            size += len(line)
        return lines

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise ValueError(
                f"{self.label} is not {self._encoding.removesuffix('-sig')} throughout. "
                f"Name its encoding, as in {option('encoding', 'cp1252')}."
            ) from None
        except csv.Error:
            raise ValueError(
                f"{self.label} has a quote that never closes, or a huge cell."
            ) from None
        except OSError as error:
            raise ValueError(f"{self.label} is damaged or cut short: {error}") from None

    def _records(self) -> Iterator[Line]:
        """Read the data again, slowly, to learn the line of each record."""
        with self._explained(), self._text() as text:
            for line in split(text, self._separator):
                blank = len(line.cells) <= 1 and not "".join(line.cells).strip(BLANK)
                if line.first > self._layout.skip and not (blank and len(self.names) > 1):
                    yield line

    def place(self, record: int) -> str:
        line = next(itertools.islice(self._records(), record, None), None)
        return self.label if line is None else f"{self.label}, row {line.first}"

    def batches(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        parse, start = self._spaced if self._separator == " " else self._separated, 0
        try:
            with self._explained():
                for columns, multiline in overlapped(parse, self._blocks(), workers()):
                    if multiline:
                        self._check_quotes(columns, start)
                    start += len(columns[-1])
                    yield dict(zip(self.names, columns, strict=True))
        except pa.ArrowInvalid as error:
            for line in self._records():
                if len(line.cells) != len(self.names):
                    raise ValueError(ragged(self.label, line, len(self.names))) from None
            raise ValueError(f"{self.label} cannot be read ({error}). Check its quotes.") from None

    def _blocks(self) -> Iterator[bytes]:
        """Cut the data, as UTF-8, at the ends of rows, so that blocks parse side by side."""
        size = max(_BLOCK_BYTES, min(len(self.names) * _BYTES_PER_COLUMN, 1 << 26))
        with self._bytes() as stream:
            if self._encoding != "utf-8-sig":
                stream = pa.transcoding_input_stream(stream, self._encoding, "utf-8")
            first = stream.read(max(size, 4 * self._sample_size))
            above = rb"(?:\xef\xbb\xbf)?(?:[^\r\n]*(?:\r\n|\r|\n|\Z)){%d}" % self._layout.skip
            held = re.sub(above, b"", first, count=1)
            while more := stream.read(size):
                if len(held) > len(first) + 8 * MAX_LINE:
                    raise ValueError(f"{self.label} has a line of over {MAX_LINE:,} characters.")
                end = end_of_rows(more, open_quote=b'"' in held and held.count(b'"') % 2 == 1)
                if end:
                    yield held + memoryview(more)[:end]
                held = more[end:] if end else held + more
            if held:
                yield held

    def _separated(self, block: bytes) -> tuple[list[pa.Array], bool]:
        """Give the columns, and whether a cell may run over several lines."""
        has_quotes = b'"' in block
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=self.names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=len(self.names) > 1,
                invalid_row_handler=lambda row: "error" if row.text.strip(BLANK) else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=not block.isascii(),
                column_types=dict.fromkeys(self.names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        multiline = has_quotes and block.count(b"\n", 0, -1) + 1 != len(table)
        return list(map(whole, table.columns)), multiline

    def _spaced(self, block: bytes) -> tuple[list[pa.Array], bool]:
        lines = pc.utf8_trim(pa.array(block.splitlines(), pa.string()), BLANK)
        lines, width = lines.filter(pc.not_equal(lines, "")), len(self.names)
        if b'"' in block:
            rows = pa.array([line.cells for line in split(lines.to_pylist(), " ")])
        else:
            rows = pc.ascii_split_whitespace(lines)
        if pc.any(pc.not_equal(pc.list_value_length(rows), width)).as_py():
            raise pa.ArrowInvalid("a row is ragged")
        cells = rows.flatten()
        return [cells.take(np.arange(j, len(cells), width)) for j in range(width)], False

    def _check_quotes(self, columns: list[pa.Array], start: int) -> None:
        """Refuse a stray quote, such as a ditto mark, that swallows the rows up to the next one."""
        for column in columns:
            several_lines = pc.match_substring_regex(column, "[\r\n][^\r\n]")
            for index in pc.indices_nonzero(several_lines).to_pylist():
                if holds_rows(text := column[index].as_py(), self._separator, len(columns)):
                    raise ValueError(
                        f"{self.place(start + index)}: a quote opens and does not close, so that "
                        f"{quoted(text)} runs over the rows below. Close it or remove it."
                    )
