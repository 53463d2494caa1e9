"""Tell someone who writes a term as in R, patsy or NumPy how it is written here."""

import re
from collections.abc import Callable

from linreg_jax.data.messages import option, quoted

_CATEGORY = re.compile(r"(?<![\w.])(?:C|i|(?:as\.)?factor)\(([^(),]+)(,(?:[^()]|\([^()]*\))*)?\)")
_REWRITES = {
    r"^I\(([^:]*)\)$": r"\1",
    r"(?<![\w.])I\(": "(",
    r"(?<![\w.])(np|numpy|math)\.": "",
    r"\bp?(min|max)(imum)?\(": r"\1(",
    r"\bln\(": "log(",
    r"\*\*": "^",
    r"(?<![<>=!])=(?!=)": "==",
    r"\s*:\s*": "*",
}


def our_spelling(text: str, is_understood: Callable[[str], bool]) -> str | None:
    if "~" in text:
        return f"In place of a formula, name the target, and each term in {option('features')}."
    ours = re.sub(r"""["'](\d{4}-\d\d?-\d\d?)["']""", r"\1", text)
    if match := re.match(r"""\W*(.+?)\s*[=!<>]=?\s*["']""", ours):
        return f"Text cannot be compared. Name {quoted(match[1])}, for an indicator of each level."
    if match := re.fullmatch(r"poly\((.+?), ?(?:degree ?= ?)?(\d+).*\)", text):
        powers = f"{quoted(match[1])}, {quoted(f'{match[1]}^2')} and so on"
        return f"Name {powers}, or pass {option('degree', int(match[2]))} for all features."
    ours = _CATEGORY.sub(r"\1", ours)
    for pattern, replacement in _REWRITES.items():
        ours = re.sub(pattern, replacement, ours)
    if ours == text or not is_understood(ours):
        return None
    advice = f"Write {quoted(ours)}"
    for name, contrast in _CATEGORY.findall(text):
        advice += f", and pass {option('categorical', name.strip())}"
        advice += f" and {option('baseline')}" if contrast else ""
    return advice + "."
