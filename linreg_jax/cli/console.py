"""Results go to standard output; notes, progress and errors to standard error."""

import contextlib
import json
import logging
import math
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from linreg_jax.data.notes import FitWarning, printable

speaks = True
"""Of several processes, only the first prints results and writes files."""


def show(text: str) -> None:
    if speaks:
        print(text, flush=True)


def show_json(result: Any) -> None:
    show(json.dumps(_plain(result), indent=2))


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def note(notes: Iterable[str]) -> None:
    for line in notes if speaks else ():
        print(printable(line), file=sys.stderr)


def error(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def working() -> Iterator[list[str]]:
    """Show progress on a terminal, and collect the library's warnings to be printed after it."""
    cautions: list[str] = []
    with _progress(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        yield cautions
    cautions += [str(w.message) for w in caught if issubclass(w.category, FitWarning)]


@contextlib.contextmanager
def _progress() -> Iterator[None]:
    if not (speaks and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console
    from rich.text import Text

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            status.update(Text(printable(record.getMessage())))

    logger, handler = logging.getLogger("linreg_jax"), Handler()
    with Console(stderr=True).status("Working") as status:
        logger.setLevel(logging.DEBUG)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """Refuse, before any work, an output that would replace an input or another output."""
    if not speaks:
        return
    from linreg_jax.data.formats.folders import (
        with_folders_listed,
    )  # NumPy loads only for a command

    taken: list[Any] = [
        0 if path == "-" else os.path.expanduser(path) for path in with_folders_listed(inputs)
    ]
    for path in map(os.path.expanduser, filter(None, outputs)):
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
            raise ValueError(
                f"{path} cannot be written: it is a folder, or its folder does not exist."
            )
        if any(_is_same(path, other) for other in taken):
            raise ValueError(f"{path} is also an input or another output. Choose a different name.")
        taken.append(path)


def _is_same(path: str, other: str | int) -> bool:
    try:
        return (os.path.isfile(path) and os.path.samestat(os.stat(path), os.stat(other))) or (
            not os.path.exists(path) and os.path.realpath(path) == os.path.realpath(str(other))
        )
    except OSError:
        return False
