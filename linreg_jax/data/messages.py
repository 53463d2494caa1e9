"""Wording that the messages share."""

import contextlib
import dataclasses
import difflib
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from linreg_jax.data.options import Reading

NO_ROWS = "There are no rows to fit, or all of their weights are zero."

_OF_READING = {field.name for field in dataclasses.fields(Reading)}
_TAKE_LISTS = "features", "categorical", "drop", "absorb", "na"

_on_command_line = False  # not a ContextVar, which the threads that read would not inherit


@contextlib.contextmanager
def for_command_line() -> Iterator[None]:
    """Have messages name the command's options, and not Python's keywords."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def option(name: str, value: object = None) -> str:
    """Spell an option as its user would type it.

    >>> print(option("drop"), option("na", "-9"), option("header", False))
    drop= reading=Reading(na=["-9"]) reading=Reading(header=False)
    >>> with for_command_line():
    ...     print(option("drop"), option("na", "-9"), option("header", False))
    --drop --na=-9 --no-header
    """
    if _on_command_line:
        return _flag(name.replace("features", "feature").replace("_", "-"), value)
    written = json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
    written = f"[{written}]" if name in _TAKE_LISTS else written
    if name in _OF_READING:
        return f"reading=Reading({name}={'…' if value is None else written})"
    return f"{name}={'' if value is None else written}"


def _flag(name: str, value: object) -> str:
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    text = str(value)
    if not re.fullmatch(r"[-+]?\w[-\w.]*", text):  # Windows knows only double quotes
        text = shlex.quote(text) if set(text) & set('"$`\\!') else f'"{text}"'
    return f"--{name}{'=' if str(value).startswith('-') else ' '}{text}"


def quoted(text: str, limit: int = 80) -> str:
    return f'"{text}"' if len(text) <= limit else f'"{text[:limit]}…"'


def listed(names: Sequence[str], limit: int = 12, total: int | None = None) -> str:
    """Quote the first few names. Give the `total` if `names` holds only those."""
    shown, more = ", ".join(map(quoted, names[:limit])), (total or len(names)) - limit
    return f"{shown} and {more:,} more" if more > 0 else shown


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tallied(counts: Mapping[str, int], limit: int = 12) -> str:
    """List columns with their counts of rows, the largest first."""
    worst = sorted(counts, key=counts.__getitem__, reverse=True)
    shown = ", ".join(f"{quoted(name)} in {counts[name]:,}" for name in worst[:limit])
    return shown + ", …" * (len(worst) > limit)


def no_such_column(name: str, columns: Sequence[str]) -> str:
    by_folded = {column.casefold(): column for column in columns}
    nearest = [by_folded[match] for match in difflib.get_close_matches(name.casefold(), by_folded)]
    if nearest:
        return f"There is no column {quoted(name)}. Did you mean {listed(nearest)}?"
    return f"There is no column {quoted(name)}. The columns are {listed(columns, 20)}."
