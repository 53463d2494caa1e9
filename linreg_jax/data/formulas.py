"""Turn a formula, whose variables are in backticks, into NumPy's functions.

Python's parser only gives the tree. Nothing is run as Python.
"""

import ast
import datetime
import functools
import itertools
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

MAX_DEPTH = 100

FUNCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in ("abs", "sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")
}
DATE_PARTS = "year", "month", "weekday", "hour"
"""Each makes a variable of a date's column, such as month(sold), which may be a category."""

_EXTREMES: dict[str, np.ufunc] = {"min": np.minimum, "max": np.maximum}
CALLED = (*FUNCTIONS, *_EXTREMES, *DATE_PARTS)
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
BACKTICKED = r"`(?:[^`]|``)+`"
# With slashes a date could be a quotient, unless it is compared with something.
_DATE = r"(?<![\w.])\d{4}-\d\d?-\d\d?(?![\w.])|(?<=[<>=]) ?\d{4}/\d\d?/\d\d?(?![\w.])"
_PLACEHOLDER = "_column_"

Values = Mapping[str, np.ndarray]


def backticked(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def unquoted(token: str) -> str:
    return token[1:-1].replace("``", "`")


class UnreadableError(Exception):
    """It has an `unknown` name, or a stated `problem`, or else is no formula at all."""

    def __init__(self, unknown: str = "", problem: str = "") -> None:
        self.unknown, self.problem = unknown, problem


class Formula:
    def __init__(self, text: str) -> None:
        self.variables: list[str] = []
        source = re.sub(f"{BACKTICKED}|{_DATE}", self._placeholder, text)
        if "#" in source:  # Python would pass over the rest as a comment
            raise UnreadableError
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source.replace("^", "**").strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise UnreadableError from None
        self.evaluate = self._function(tree, 1)
        if not self.variables:
            raise UnreadableError(text)
        self.factors = tuple(map(self._written, _factors(tree)))

    def _placeholder(self, match: re.Match[str]) -> str:
        if not match[0].startswith("`"):
            try:
                date = datetime.date(*map(int, re.split("[-/]", match[0])))
                return f"({np.datetime64(date).astype(int)})"
            except ValueError:
                raise UnreadableError(
                    problem=f"holds {match[0].strip()}, which is not a date"
                ) from None
        if (name := unquoted(match[0])) not in self.variables:
            self.variables.append(name)
        return f" {_PLACEHOLDER}{self.variables.index(name)} "

    def _written(self, source: str) -> str:
        return re.sub(
            rf"{_PLACEHOLDER}(\d+)", lambda m: backticked(self.variables[int(m[1])]), source
        )

    def _function(self, node: ast.expr, depth: int) -> Callable[[Values], Any]:
        if depth > MAX_DEPTH:
            raise UnreadableError(problem=f"is over {MAX_DEPTH} levels deep")
        names = {f"{_PLACEHOLDER}{j}": name for j, name in enumerate(self.variables)}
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
                raise UnreadableError(unknown)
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
                raise UnreadableError(unknown)
            case _:
                raise UnreadableError
        parts = [self._function(operand, depth + 1) for operand in operands]
        return lambda values: function(*(part(values) for part in parts))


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
