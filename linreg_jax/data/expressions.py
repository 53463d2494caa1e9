"""Arithmetic over columns, such as `frontage*depth`. It is parsed, and never run as Python."""

import ast
import dataclasses
import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from linreg_jax.data.messages import no_such_column, quoted

MAX_LENGTH = 2000
MAX_DEPTH = 100

FUNCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in ("abs", "sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")
}
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_BACKTICKED = r"`(?:[^`]|``)+`"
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

    @classmethod
    def of_column(cls, name: str) -> "Expression":
        return cls(name, _backticked(name), (name,), lambda values: values[name])

    @classmethod
    def restore(cls, name: str, formula: str) -> "Expression":
        if re.fullmatch(_BACKTICKED, formula):
            return dataclasses.replace(cls.of_column(_unquoted(formula)), name=name)
        return dataclasses.replace(_arithmetic(formula, None), name=name)

    @property
    def is_column(self) -> bool:
        return self.formula == _backticked(self.columns[0])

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


def parse(text: str, columns: Sequence[str]) -> Expression:
    """Read a column's name, or arithmetic over columns.

    >>> area = parse("lot width * depth^2", ["lot width", "depth"])
    >>> area.evaluate({"lot width": np.array([2.0]), "depth": np.array([3.0])}).tolist()
    [18.0]
    """
    text = clean_name(text)
    if (name := find_column(text, columns)) is not None:
        return Expression.of_column(name)
    expression = _arithmetic(text, columns)
    return Expression.of_column(expression.columns[0]) if expression.is_column else expression


def _backticked(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def _unquoted(token: str) -> str:
    return token[1:-1].replace("``", "`")


def _name_pattern(text: str, columns: Sequence[str]) -> str:
    """Match names as they stand, longest first, unless they read as a number or an operator."""
    names = [
        c for c in columns if c.lower() in text.lower() and not re.fullmatch(r"[-+*/^().\d ]*", c)
    ]
    bare = [
        rf"(?<![\w.])(?i:{re.escape(name)})(?!\w)"
        + (r"(?!\s*\()" if name.lower() in FUNCTIONS else "")
        for name in sorted(names, key=len, reverse=True)
    ]
    return "|".join([_BACKTICKED, *bare])


def _arithmetic(text: str, columns: Sequence[str] | None) -> Expression:
    if len(text.replace("`", "")) > MAX_LENGTH:
        raise ValueError(f"The expression {quoted(text)} is over {MAX_LENGTH:,} characters long.")
    used: dict[str, str] = {}

    def column(match: re.Match[str]) -> str:
        name = _unquoted(match[0]) if re.fullmatch(_BACKTICKED, match[0]) else match[0]
        return name if columns is None else known_column(name, columns)

    def placeholder(match: re.Match[str]) -> str:
        used[key := f"{_PLACEHOLDER}{len(used)}"] = column(match)
        return f" {key} "

    def refuse(unknown: str = text) -> ValueError:
        if unknown != text or not set(text) & set("+-*/^("):
            return ValueError(no_such_column(unknown, columns or []))
        return ValueError(
            f"{no_such_column(text, columns or [])} Nor is it arithmetic, which may use numbers, "
            f"columns, + - * / ^, brackets and {', '.join(FUNCTIONS)}."
        )

    def build(node: ast.expr, depth: int) -> Callable[[Values], Any]:
        if depth > MAX_DEPTH:
            raise ValueError(f"The expression {quoted(text)} is over {MAX_DEPTH} levels deep.")
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                number = np.float64(str(value))
                return lambda _: number
            case ast.Name(id=key) if key in used:
                return lambda values: values[used[key]]
            case ast.Name(id=unknown):
                raise refuse(unknown)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [left, right]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [operand]
            case ast.Call(ast.Name(id=name), [operand], []) if name in FUNCTIONS:
                function, operands = FUNCTIONS[name], [operand]
            case _:
                raise refuse()
        parts = [build(operand, depth + 1) for operand in operands]
        return lambda values: function(*(part(values) for part in parts))

    pattern = _name_pattern(text, columns or [])
    source = re.sub(pattern, placeholder, text).replace("^", "**").strip()
    if "#" in source:  # Python would pass over the rest as a comment
        raise refuse()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise refuse() from None
    evaluate = build(tree.body, 1)
    if not used:
        raise ValueError(no_such_column(text, columns or []))
    formula = re.sub(pattern, lambda match: _backticked(column(match)), text)
    return Expression(text, formula, tuple(dict.fromkeys(used.values())), evaluate)
