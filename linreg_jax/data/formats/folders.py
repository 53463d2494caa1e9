"""A folder as a table, and the columns that a Hive folder keeps in its paths."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from linreg_jax.data.expressions import clean_name

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = "_delta_log", ".hoodie"


def with_folders_listed(sources: Iterable[Any]) -> list[Any]:
    """Put each folder's files in its place, in the order of their paths, as pandas has them."""
    return [item for s in sources for item in (_listed(s) if is_folder(s) else [s])]


def is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))


def _listed(source: str | os.PathLike[str]) -> list[str]:
    folder = Path(source).expanduser()
    if any((folder / log).exists() for log in _LOGS):
        raise ValueError(
            f"{source} is a Delta or Hudi table, whose files may hold rows that were deleted. "
            "Read it with its own library, and pass the frame or save it as Parquet."
        )
    if not (files := sorted(map(str, _files(folder)))):
        raise ValueError(f"{source} is a folder with no files of data.")
    for file in map(Path, files):
        is_partition = "=" in str(file.parent.relative_to(folder))
        if not is_partition and file.suffix.lower() not in (".parquet", ".parq", ".pq"):
            raise ValueError(
                f"{source} is a folder, and {file} is neither Parquet nor in a partition such as "
                "year=2024. Name the files to read."
            )
    return files


def _files(folder: Path) -> Iterator[Path]:
    """Pass over what writers keep for themselves, such as _SUCCESS and .part-0.crc."""
    for path in folder.iterdir():
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            continue
        yield from _files(path) if path.is_dir() else [path]


def partition_of(source: str | os.PathLike[str]) -> dict[str, str | None]:
    """Read the columns in a file's path.

    >>> partition_of("/sales/year=2024/town=New%20York/part-0.parquet")
    {'year': '2024', 'town': 'New York'}
    """
    folders = Path(os.path.abspath(os.path.expanduser(source))).parent.parts
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {clean_name(unquote(k)): None if v == _NULL else unquote(v) for k, v in pairs if k}


def partition_values(sources: Iterable[Any]) -> dict[str, list[str | None]]:
    """Give the values that each such column takes among the files."""
    values: dict[str, dict[str | None, None]] = defaultdict(dict)
    for source in sources:
        if isinstance(source, str | os.PathLike):
            for key, value in partition_of(source).items():
                values[key][value] = None
    return {key: list(found) for key, found in values.items()}
