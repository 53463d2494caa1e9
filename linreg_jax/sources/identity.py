"""Tell which paths lead to the same bytes, whatever their names and whichever host holds them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from linreg_jax.data.formats.folders import partition_of

_END_BYTES = 1 << 14


class _Mark(NamedTuple):
    ends: str
    """Files that differ in this are different."""
    inode: str
    """Files that also agree in this are one file, even as seen from two hosts."""


def identities(
    paths: Sequence[Any], gather: Callable[[Callable[[], Any]], list[Any]]
) -> list[list[str | None]]:
    """Give, for each process, a key for each of its paths. What is not a file has None.

    A file is read whole only if another has its size and both its ends.
    """
    marks: list[_Mark | None] = []

    def mark() -> list[_Mark | None]:
        marks.extend(map(_mark, paths))
        return marks

    inodes = defaultdict(set)
    for theirs in gather(mark):
        for ends, inode in filter(None, theirs):
            inodes[ends].add(inode)

    def keys() -> list[str | None]:
        """Copies within one list are so many files, as they are for a single process."""
        copies: dict[str, list[str]] = defaultdict(list)

        def key(path: Any, mark: _Mark) -> str:
            content = mark.ends + (_digest(path) if len(inodes[mark.ends]) > 1 else "")
            copies[content].append(mark.inode)
            return f"{content} {list(dict.fromkeys(copies[content])).index(mark.inode)}"

        return [mark and key(path, mark) for path, mark in zip(paths, marks, strict=True)]

    return gather(keys)


def _mark(path: Any) -> _Mark | None:
    if path == "-" or not (file := Path(path).expanduser()).is_file():
        return None
    status = file.stat()
    with file.open("rb") as opened:
        head = opened.read(_END_BYTES)
        opened.seek(max(status.st_size - _END_BYTES, 0))
        ends = hashlib.sha256(head + opened.read(_END_BYTES)).hexdigest()
    # Folders such as year=2024 belong to the rows, so equal files in two of them are not copies.
    return _Mark(
        f"{status.st_size} {ends} {partition_of(path)}",
        f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}",
    )


def _digest(path: Any) -> str:
    with Path(path).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
