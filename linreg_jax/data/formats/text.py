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
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.formats.layout import Line, find_layout, ragged
from linreg_jax.data.formats.separators import (
    BLANK,
    end_of_rows,
    find_separator,
    holds_rows,
    split,
)
from linreg_jax.data.formats.text_blocks import BlockParser
from linreg_jax.data.formats.written import WrittenTable
from linreg_jax.data.fragment import workers
from linreg_jax.data.messages import option, quoted
from linreg_jax.data.options import Reading
from linreg_jax.data.pipeline import overlapped

MAX_LINE = 1 << 22

# Tables have too few words to tell code pages apart: with all allowed, "£" passes for Thai.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"
_OTHER_ENCODINGS = (
    "Japanese is cp932, Chinese gbk or big5, Cyrillic cp1251, and Central European cp1250."
)
_SAMPLE_BYTES = 1 << 18
_SAMPLE_LINES = 200
_MAX_COMMENTS = 5000
_BLOCK_BYTES = 1 << 22
_BYTES_PER_COLUMN = 1 << 14


class TextFile(WrittenTable):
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
        remarks = [] if self._encoding == "utf-8-sig" else [f"{label}: read as {found}."]
        if self._separator != " " and any(f'{self._separator} "' in line for line in sample):
            remarks.append(
                f"{label}: took a quote after a separator and a space as opening a cell."
            )
        super().__init__(label, find_layout(label, lines, reading, wanted), remarks)
        self._parser = BlockParser(self.names, self._separator, self._layout.asides)
        self.natural_mark = "." if self._separator in ", " or len(self.names) == 1 else None
        if self._encoding == "cp1252" and not "".join(self.names).isascii():
            self.doubt = (
                f" The file was read as {found}. If its names look garbled, name its encoding, as "
                f"in {option('encoding', 'cp949')} for Korean. {_OTHER_ENCODINGS}"
            )

    def _bytes(self) -> pa.NativeFile:
        return pa.input_stream(self._path, compression="gzip" if self._gzipped else None)

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._bytes(), self._encoding)

    def _sample(self, text: io.TextIOWrapper) -> list[str]:
        lines: list[str] = []
        size = comments = 0
        while len(lines) - comments < _SAMPLE_LINES and size < MAX_LINE:
            if not (line := text.readline(MAX_LINE)):
                break
            if len(line) == MAX_LINE:
                raise ValueError(f"{self.label} has a line of over {MAX_LINE:,} characters.")
            comments += comments == len(lines) < _MAX_COMMENTS and line.startswith("#")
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
                f"Name its encoding. With {option('encoding', 'latin-1')} any bytes are read, but "
                f"only Western European letters rightly. {_OTHER_ENCODINGS}"
            ) from None
        except csv.Error:
            raise ValueError(
                f"{self.label} has a quote that never closes, or a huge cell."
            ) from None
        except OSError as error:
            raise ValueError(f"{self.label} is damaged or cut short: {error}") from None

    def _lines(self) -> Iterator[Line]:
        """Read the data again, slowly, to learn the line of each row."""
        with self._explained(), self._text() as text:
            for line in split(text, self._separator):
                blank = len(line.cells) <= 1 and not "".join(line.cells).strip(BLANK)
                if line.first > self._layout.skip and not (blank and len(self.names) > 1):
                    yield line

    def place(self, record: int) -> str:
        width, asides = len(self.names), self._layout.asides
        records = (
            line
            for line in self._lines()
            if max(len(line.cells), 1) == width and not asides.holds(line.cells)
        )
        line = next(itertools.islice(records, record, None), None)
        return self.label if line is None else f"{self.label}, row {line.first}"

    def batches(self, wanted: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
        start = 0
        self._skipped.clear()
        try:
            with self._explained():
                for columns, asides, multiline in overlapped(
                    self._parser.parse, self._blocks(), workers()
                ):
                    if multiline:
                        self._check_quotes(columns, start)
                    self._skip(asides)
                    start += len(columns[-1])
                    yield dict(zip(self.names, columns, strict=True))
        except pa.ArrowInvalid as error:
            for line in self._lines():
                if len(line.cells) != len(self.names) and not self._parser.is_aside(line.cells):
                    raise ValueError(ragged(self.label, line, len(self.names))) from None
            raise ValueError(f"{self.label} cannot be read ({error}). Check its quotes.") from None

    def _blocks(self) -> Iterator[bytearray]:
        """Cut the data, as UTF-8, at the ends of rows, so that blocks parse side by side.

        Arrow's streaming reader does the same work, but all on one thread.
        """
        size = max(_BLOCK_BYTES, min(len(self.names) * _BYTES_PER_COLUMN, 1 << 26))
        with self._bytes() as stream:
            if self._encoding != "utf-8-sig":
                stream = pa.transcoding_input_stream(stream, self._encoding, "utf-8")
            first = stream.read(max(size, 4 * self._sample_size))
            above = rb"(?:\xef\xbb\xbf)?(?:[^\r\n]*(?:\r\n|\r|\n|\Z)){%d}" % self._layout.skip
            held = bytearray(re.sub(above, b"", first, count=1))
            while more := stream.read(size):
                end = end_of_rows(held, "\n" if self._separator == " " else self._separator)
                if not end and len(held) > len(first) + 8 * MAX_LINE:
                    raise ValueError(
                        f"{self.label} has a line of over {MAX_LINE:,} characters, or a quote "
                        "that never closes."
                    )
                block, held = held, held[end:] + more
                if end:
                    del block[end:]
                    yield block
            if held:
                yield held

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
