"""Arithmetic over columns, such as `frontage*depth`. It is parsed, and never run as Python."""

import ast
import dataclasses
import functools
import itertools
import operator
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from linreg_jax.data.dialects import our_spelling
from linreg_jax.data.messages import no_such_column, quoted

MAX_LENGTH = 2000
MAX_DEPTH = 100

FUNCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in ("abs", "sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")
}
DATE_PARTS = "year", "month", "weekday", "hour"
"""Each makes a variable of a date's column, such as month(sold), which may be a category."""

_EXTREMES: dict[str, np.ufunc] = {"min": np.minimum, "max": np.maximum}
_CALLED = (*FUNCTIONS, *_EXTREMES, *DATE_PARTS)
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_BACKTICKED = r"`(?:[^`]|``)+`"
_DATE = r"(?<![\w.])\d{4}-\d\d-\d\d(?![\w.])"
_PLACEHOLDER = "_column_"

Values = Mapping[str, np.ndarray]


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
            name, _backticked(name), (name,), lambda values: values[name], (_backticked(name),)
        )

    @classmethod
    def restore(cls, name: str, formula: str) -> "Expression":
        if re.fullmatch(_BACKTICKED, formula):
            return dataclasses.replace(cls.of_column(_unquoted(formula)), name=name)
        _check_length(formula)
        return _Parser(name, formula, ()).expression()

    @property
    def is_column(self) -> bool:
        return self.formula == _backticked(self.columns[0])

    def has_factor(self, column: str) -> bool:
        """Tell whether the column only multiplies the rest, as a category may."""
        own = _backticked(column)
        return [factor for factor in self.factors if own in factor] == [own]

    def other_factors(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Give the factors that are neither these columns nor constants, in a fixed order."""
        own = set(map(_backticked, columns))
        return tuple(sorted(f for f in self.factors if f not in own and "`" in f))

    def template(self, columns: Sequence[str]) -> str:
        """Write it for `str.format`, with a field for each of these columns."""

        def field(match: re.Match[str]) -> str:
            if (name := _unquoted(match[0])) in columns:
                return f"{{{columns.index(name)}}}"
            return name.replace("{", "{{").replace("}", "}}")

        return re.sub(_BACKTICKED, field, self.formula)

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
    >>> area.evaluate({"lot width": np.array([2.0]), "depth": np.array([3.0])}).tolist()
    [18.0]
    """
    text = clean_name(text)
    if (name := find_column(text, columns)) is not None:
        return Expression.of_column(name)
    _check_length(text)
    expression = _Parser(text, _formula(text, columns), columns).expression()
    return Expression.of_column(expression.columns[0]) if expression.is_column else expression


def _backticked(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _unquoted(token: str) -> str:
    return token[1:-1].replace("``", "`")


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
        rf"(?<![\w.])(?i:{re.escape(name)})(?!\w)" + (r"(?!\s*\()" * (name.lower() in _CALLED))
        for name in sorted(names, key=len, reverse=True)
    ]

    def column(match: re.Match[str]) -> str:
        name = _unquoted(match[0]) if re.fullmatch(_BACKTICKED, match[0]) else match[0]
        return _backticked(known_variable(name, columns))

    def part(match: re.Match[str]) -> str:
        return _backticked(f"{match[1]}({_unquoted(match[2])})") if match[1] else match[0]

    formula = re.sub("|".join([_BACKTICKED, *bare]), column, text)
    call = rf"(?<![\w.])({'|'.join(DATE_PARTS)}) ?\( ?({_BACKTICKED}) ?\)"
    return re.sub(f"{_BACKTICKED}|{call}", part, formula)


class _Parser:
    """Turns a formula into NumPy's functions. Python's parser only gives the tree."""

    def __init__(self, text: str, formula: str, columns: Sequence[str]) -> None:
        self._text, self._formula, self._columns = text, formula, columns
        self._variables: list[str] = []

    def expression(self) -> Expression:
        source = re.sub(f"{_BACKTICKED}|{_DATE}", self._placeholder, self._formula)
        if "#" in source:  # Python would pass over the rest as a comment
            raise self._refusal()
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source.replace("^", "**").strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._refusal() from None
        evaluate = self._function(tree, 1)
        if not self._variables:
            raise ValueError(no_such_column(self._text, self._columns))
        factors = tuple(map(self._written, _factors(tree)))
        return Expression(self._text, self._formula, tuple(self._variables), evaluate, factors)

    def _placeholder(self, match: re.Match[str]) -> str:
        if not match[0].startswith("`"):
            try:
                return f"({np.datetime64(match[0], 'D').astype(int)})"
            except ValueError:
                raise ValueError(f"{match[0]} in {quoted(self._text)} is not a date.") from None
        if (name := _unquoted(match[0])) not in self._variables:
            self._variables.append(name)
        return f" {_PLACEHOLDER}{self._variables.index(name)} "

    def _written(self, source: str) -> str:
        return re.sub(
            rf"{_PLACEHOLDER}(\d+)", lambda m: _backticked(self._variables[int(m[1])]), source
        )

    def _function(self, node: ast.expr, depth: int) -> Callable[[Values], Any]:
        if depth > MAX_DEPTH:
            raise ValueError(
                f"The expression {quoted(self._text)} is over {MAX_DEPTH} levels deep."
            )
        names = {f"{_PLACEHOLDER}{j}": name for j, name in enumerate(self._variables)}
        function: Callable[..., Any]
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                number = np.float64(str(value))
                return lambda _: number
            case ast.Name(id="pi"):
                return lambda _: np.float64(np.pi)
            case ast.Name(id=key) if key in names:
                return operator.itemgetter(names[key])
            case ast.Name(id=unknown):
                raise ValueError(no_such_column(unknown, self._columns))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [left, right]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [operand]
            case ast.Compare(left, ops, others) if set(map(type, ops)) <= _COMPARISONS.keys():
                tests = [_COMPARISONS[type(op)] for op in ops]
                function, operands = functools.partial(_compared, tests), [left, *others]
            case ast.Call(ast.Name(id=name), [operand], []) if name in FUNCTIONS:
                function, operands = FUNCTIONS[name], [operand]
            case ast.Call(ast.Name(id=name), [_, _, *_] as operands, []) if name in _EXTREMES:
                function = functools.partial(_folded, _EXTREMES[name])
            case ast.Call(ast.Name(id=name), [ast.Name(id=unknown)], []) if name in DATE_PARTS:
                raise ValueError(no_such_column(unknown, self._columns))
            case _:
                raise self._refusal()
        parts = [self._function(operand, depth + 1) for operand in operands]
        return lambda values: function(*(part(values) for part in parts))

    def _refusal(self) -> ValueError:
        text = self._text
        if advice := our_spelling(text, self._is_understood):
            return ValueError(f"{quoted(text)} is neither a column nor an expression. {advice}")
        if not set(text) & set("+-*/^(<>="):
            return ValueError(no_such_column(text, self._columns))
        return ValueError(
            f"{no_such_column(text, self._columns)} Nor is it an expression, which may use "
            f"numbers, pi, columns, + - * / ^, comparisons, brackets, {', '.join(FUNCTIONS)}, "
            f"min and max of two or more values, and {', '.join(DATE_PARTS)} of a column."
        )

    def _is_understood(self, text: str) -> bool:
        try:
            parse(text, self._columns)
        except ValueError:
            return False
        return True


def _factors(node: ast.expr) -> Iterator[str]:
    match node:
        case ast.BinOp(left, ast.Mult(), right):
            yield from (*_factors(left), *_factors(right))
        case ast.BinOp(left, ast.Div(), right):
            yield from (*_factors(left), f"1/({ast.unparse(right)})")
        case ast.UnaryOp(ast.USub(), operand):
            yield from ("-1", *_factors(operand))
        case _:
            yield ast.unparse(node)


def _folded(function: np.ufunc, *operands: Any) -> Any:
    return functools.reduce(function, operands)


def _compared(tests: Sequence[np.ufunc], *operands: Any) -> Any:
    """Give 1 where all of a chain such as 20 < age <= 40 holds, and NaN where one side is."""
    result: Any = 1.0
    for test, (left, right) in zip(tests, itertools.pairwise(operands), strict=True):
        result = np.where(np.isnan(left) | np.isnan(right), np.nan, result * test(left, right))
    return result
