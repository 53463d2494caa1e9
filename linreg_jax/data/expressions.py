"""Arithmetic over columns, such as `frontage*depth`. It is parsed, and never run as Python."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from linreg_jax.data.dialects import our_spelling
from linreg_jax.data.formulas import (
    BACKTICKED,
    CALLED,
    DATE_PARTS,
    FUNCTIONS,
    Formula,
    UnreadableError,
    Values,
    backticked,
    unquoted,
)
from linreg_jax.data.messages import no_such_column, quoted

MAX_LENGTH = 2000


@dataclasses.dataclass(frozen=True)
class Expression:
    name: str
    """The text as the user gave it."""
    formula: str
    """The text with each column in backticks, which reads the same whatever the table."""
    columns: tuple[str, ...]
    evaluate: Callable[[Values], Any] = dataclasses.field(compare=False, repr=False)
    factors: tuple[str, ...] = dataclasses.field(compare=False, repr=False)
    """The formulas of which it is the product."""

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(
            name, backticked(name), (name,), lambda values: values[name], (backticked(name),)
        )

    @classmethod
    def restore(cls, name: str, formula: str) -> "Expression":
        if re.fullmatch(BACKTICKED, formula):
            return dataclasses.replace(cls.of_column(unquoted(formula)), name=name)
        _check_length(formula)
        return _expression(name, formula, ())

    @property
    def is_column(self) -> bool:
        return self.formula == backticked(self.columns[0])

    def has_factor(self, column: str) -> bool:
        """Tell whether the column only multiplies the rest, as a category may."""
        own = backticked(column)
        return [factor for factor in self.factors if own in factor] == [own]

    def other_factors(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Give the factors that are neither these columns nor constants, in a fixed order."""
        own = set(map(backticked, columns))
        return tuple(sorted(f for f in self.factors if f not in own and "`" in f))

    def template(self, columns: Sequence[str]) -> str:
        """Write it for `str.format`, with a field for each of these columns."""

        def field(match: re.Match[str]) -> str:
            if (name := unquoted(match[0])) in columns:
                return f"{{{columns.index(name)}}}"
            return name.replace("{", "{{").replace("}", "}}")

        return re.sub(BACKTICKED, field, self.formula)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression.restore, (self.name, self.formula)


def clean_name(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """Find a column by its name, in any case where that leaves no doubt."""
    if name in columns:
        return name
    alike = [column for column in columns if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def known_column(name: str, columns: Sequence[str]) -> str:
    if (found := find_column(name, columns)) is None:
        raise ValueError(no_such_column(name, columns))
    return found


def date_part(name: str) -> tuple[str, str] | None:
    """Take a name such as month(sold) apart."""
    match = re.fullmatch(rf"({'|'.join(DATE_PARTS)}) ?\( ?(.+?) ?\)", name)
    return match and (match[1], match[2])


def known_variable(name: str, columns: Sequence[str]) -> str:
    """Find a column, or a part of one that holds dates."""
    if find_column(name, columns) is None and (part := date_part(name)):
        return f"{part[0]}({known_column(part[1], columns)})"
    return known_column(name, columns)


def parse(text: str, columns: Sequence[str]) -> Expression:
    """Read a column's name, or arithmetic over columns.

    >>> area = parse("lot width * depth^2", ["lot width", "depth"])
    >>> area.evaluate({"lot width": 2.0, "depth": 3.0}).item()
    18.0
    """
    text = clean_name(text)
    if (name := find_column(text, columns)) is not None:
        return Expression.of_column(name)
    _check_length(text)
    expression = _expression(text, _formula(text, columns), columns)
    return Expression.of_column(expression.columns[0]) if expression.is_column else expression


def _check_length(text: str) -> None:
    if len(text.replace("`", "")) > MAX_LENGTH:
        raise ValueError(f"The expression {quoted(text)} is over {MAX_LENGTH:,} characters long.")


def _formula(text: str, columns: Sequence[str]) -> str:
    """Put the variables in backticks. A name stands as it is, unless it reads as arithmetic."""
    names = [
        c
        for c in columns
        if c.lower() in text.lower() and not re.fullmatch(r"[-+*/^().,<>=\d ]*", c)
    ]
    bare = [
        rf"(?<![\w.])(?i:{re.escape(name)})(?!\w)" + (r"(?!\s*\()" * (name.lower() in CALLED))
        for name in sorted(names, key=len, reverse=True)
    ]

    def column(match: re.Match[str]) -> str:
        name = unquoted(match[0]) if re.fullmatch(BACKTICKED, match[0]) else match[0]
        return backticked(known_variable(name, columns))

    def part(match: re.Match[str]) -> str:
        return backticked(f"{match[1]}({unquoted(match[2])})") if match[1] else match[0]

    formula = re.sub("|".join([BACKTICKED, *bare]), column, text)
    call = rf"(?<![\w.])({'|'.join(DATE_PARTS)}) ?\( ?({BACKTICKED}) ?\)"
    return re.sub(f"{BACKTICKED}|{call}", part, formula)


def _expression(text: str, formula: str, columns: Sequence[str]) -> Expression:
    try:
        read = Formula(formula)
    except UnreadableError as error:
        raise ValueError(_explained(error, text, columns)) from None
    return Expression(text, formula, tuple(read.variables), read.evaluate, read.factors)


def _explained(error: UnreadableError, text: str, columns: Sequence[str]) -> str:
    def is_understood(other: str) -> bool:
        try:
            parse(other, columns)
        except ValueError:
            return False
        return True

    if error.problem:
        return f"The expression {quoted(text)} {error.problem}."
    if error.unknown:
        return no_such_column(error.unknown, columns)
    if advice := our_spelling(text, is_understood):
        return f"{quoted(text)} is neither a column nor an expression. {advice}"
    if not set(text) & set("+-*/^(<>="):
        return no_such_column(text, columns)
    return (
        f"{no_such_column(text, columns)} Nor is it an expression, which may use numbers, pi, "
        f"columns, + - * / ^, comparisons, brackets, {', '.join(FUNCTIONS)}, min and max of two "
        f"or more values, and {', '.join(DATE_PARTS)} of a column."
    )
