"""Open a file as what its first bytes say it is."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Collection
from pathlib import Path

from linreg_jax.data.expressions import find_column
from linreg_jax.data.formats.folders import partition_of
from linreg_jax.data.formats.text import TextFile
from linreg_jax.data.fragment import Fragment
from linreg_jax.data.options import Reading


def _through(reader: str) -> str:
    return f"Read it with {reader}, and pass the frame or save it as Parquet or CSV."


_UNPACK = "Unpack it first, or compress it with gzip."
_OTHER_FORMATS = {
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01": ("a Stata file", _through("pandas.read_stata")),
    rb"\$FL[23]@": ("an SPSS file", _through("pandas.read_spss")),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*": ("a SAS file", _through("pandas.read_sas")),
    rb"ARROW1|FEA1": ("a Feather file", _through("pandas.read_feather")),
    rb"\x89HDF": ("an HDF5 file", _through("pandas.read_hdf")),
    rb"SQLite format 3": ("an SQLite database", _through("pandas.read_sql")),
    rb"\x93NUMPY": ("a NumPy file", "Read it with numpy.load, and pass the array."),
    rb'\s*(\[\s*)?\{\s*"': ("JSON", _through("pandas.read_json")),
    rb"%PDF-": ("a PDF document", "Copy its table into a spreadsheet."),
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": ("an archive", _UNPACK),
}


class Spooled(os.PathLike[str]):
    """Standard input or a pipe, kept in a private temporary file so that it can be read again."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._label = "standard input" if source == "-" else os.fspath(source)
        handle, self._path = tempfile.mkstemp(prefix="linreg-jax-")
        weakref.finalize(self, os.unlink, self._path)
        pipe = contextlib.nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb")  # noqa: SIM115
        with pipe as original, open(handle, "wb") as copy:
            shutil.copyfileobj(original, copy)

    def __fspath__(self) -> str:
        return self._path

    def __str__(self) -> str:
        return self._label


def rereadable(source: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Check that a file is there, and make it one that can be read more than once."""
    if source == "-":
        return Spooled(source)
    path = Path(source).expanduser()
    if not path.exists():
        raise ValueError(f"{source}: there is no such file.")
    return source if path.is_file() or path.is_dir() else Spooled(source)


def open_file(
    source: str | os.PathLike[str], reading: Reading, wanted: Collection[str]
) -> Fragment:
    fragment = _by_magic(str(source), Path(source).expanduser(), reading, wanted)
    in_path = partition_of(source)
    fragment.partition = {
        k: v for k, v in in_path.items() if find_column(k, fragment.names) is None
    }
    return fragment


def _by_magic(label: str, path: Path, reading: Reading, wanted: Collection[str]) -> Fragment:
    with path.open("rb") as file:
        magic = file.read(64)
    if magic.startswith(b"PAR1"):
        from linreg_jax.data.formats.parquet import ParquetFile

        return ParquetFile(label, path)
    if magic.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from linreg_jax.data.formats.workbook import Workbook

        return Workbook(label, path, reading, wanted)
    for start, (kind, way_out) in _OTHER_FORMATS.items():
        if re.match(start, magic):
            raise ValueError(f"{label} is {kind}, which is not read here. {way_out}")
    return TextFile(label, path, magic[:2] == b"\x1f\x8b", reading, wanted)
