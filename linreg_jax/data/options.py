"""What the user may say about a table: how to read it, and which columns to use."""

import codecs
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read a table, where it does not speak for itself."""

    na: Sequence[str | float] = ()
    """More values that mean missing."""
    encoding: str | None = None
    decimal: str | None = None
    """The decimal mark: "." or ","."""
    dates: str | None = None
    """The order in a date such as 01/02/2024: "dmy" or "mdy"."""
    header: bool | None = None
    sheet: str | None = None
    spellings: str | None = None
    """Whether to "merge" spellings such as ab and AB into one level, or "keep" them apart."""
    missing: str | None = None
    """Whether to "drop" the rows that lack a feature's value, or "keep" them."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "na", as_names(self.na))
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal is {self.decimal!r}. Choose "." or ",".')
        if self.dates not in (None, "dmy", "mdy"):
            raise ValueError(f'dates is {self.dates!r}. Choose "dmy" or "mdy".')
        if self.spellings not in (None, "merge", "keep"):
            raise ValueError(f'spellings is {self.spellings!r}. Choose "merge" or "keep".')
        if self.missing not in (None, "drop", "keep"):
            raise ValueError(f'missing is {self.missing!r}. Choose "drop" or "keep".')
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
                "a".encode(self.encoding)
            except LookupError:
                raise ValueError(
                    f'"{self.encoding}" is not an encoding. Try utf-8, cp1252 or utf-16.'
                ) from None

    def also_missing(self, na: Sequence[str]) -> "Reading":
        return dataclasses.replace(self, na=(*na, *self.na))


@dataclasses.dataclass(frozen=True)
class Request:
    """Which columns to use. If `features` is None, all the others are candidates."""

    targets: tuple[str, ...] = ()
    features: tuple[str, ...] | None = None
    weights: str | None = None
    categorical: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    intercept: bool = True
    """Without one, the first category needs an indicator for every level."""
    absorb: tuple[str, ...] = ()
    """Categories whose effects are fitted, but which are not features."""
    baseline: tuple[tuple[str, str], ...] = ()
    """Categories, each with the level against which its others are measured."""
    keys: tuple[str, ...] = ()
    """Columns that label the rows. They are features only if they are named as such too."""


def as_names(names: Any) -> tuple[str, ...]:
    """Accept one name where several may be given."""
    if names is None:
        return ()
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return tuple(map(str, names)) if several else (str(names),)


def as_pairs(baseline: Any) -> tuple[tuple[str, str], ...]:
    if baseline is not None and not isinstance(baseline, Mapping):
        raise ValueError(
            f'baseline is {baseline!r}. It takes a dict, such as {{"region": "west"}}.'
        )
    return tuple((str(name), str(level)) for name, level in (baseline or {}).items())
