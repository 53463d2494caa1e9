"""Open a file as what its first bytes say it is."""

import contextlib
import os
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
        magic = file.read(4)
    if magic == b"PAR1":
        from linreg_jax.data.formats.parquet import ParquetFile

        return ParquetFile(label, path)
    if magic == b"PK\x03\x04":
        from linreg_jax.data.formats.workbook import Workbook

        return Workbook(label, path, reading, wanted)
    if magic == b"\xd0\xcf\x11\xe0":
        raise ValueError(f"{label} is an old or a locked workbook. Save it as xlsx or CSV.")
    return TextFile(label, path, magic[:2] == b"\x1f\x8b", reading, wanted)
