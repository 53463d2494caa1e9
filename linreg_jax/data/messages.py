"""Wording that the messages share."""

import difflib
from collections.abc import Sequence


def quoted(text: str, limit: int = 80) -> str:
    return f'"{text}"' if len(text) <= limit else f'"{text[:limit]}…"'


def listed(names: Sequence[str], limit: int = 12) -> str:
    shown = ", ".join(map(quoted, names[:limit]))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def no_such_column(name: str, columns: Sequence[str]) -> str:
    by_folded = {column.casefold(): column for column in columns}
    nearest = [by_folded[match] for match in difflib.get_close_matches(name.casefold(), by_folded)]
    if nearest:
        return f"There is no column {quoted(name)}. Did you mean {listed(nearest)}?"
    return f"There is no column {quoted(name)}. The columns are {listed(columns, 20)}."
