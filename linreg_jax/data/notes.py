"""What a fit has to tell its user."""

import dataclasses
import re
import warnings
from collections.abc import Iterable

# Control characters could drive a terminal, and direction marks could reorder what it shows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class FitWarning(UserWarning):
    """Rows or columns were left out, or descent stopped short of the optimum."""


@dataclasses.dataclass
class Notes:
    decisions: list[str] = dataclasses.field(default_factory=list)
    """Routine choices, which are only recorded."""
    cautions: list[str] = dataclasses.field(default_factory=list)
    """What the user should know, which is also raised as a `FitWarning`."""


def warn(cautions: Iterable[str]) -> None:
    """Warn at the line that called the public function that calls this."""
    for caution in cautions:
        warnings.warn(printable(caution), FitWarning, stacklevel=3)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
