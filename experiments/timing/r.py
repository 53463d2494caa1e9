"""Peers in R. One process holds the data, so that neither its start nor its reading is timed."""

import shutil
import subprocess
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

_SERVER = """
table <- matrix(readBin("table.bin", "double", file.size("table.bin") / 8), ncol = {columns})
{setup}
requests <- file("stdin", "r")
while (length(readLines(requests, 1))) {{
  cat(sprintf("%.17g", suppressMessages(suppressWarnings({call}))), "\\n"); flush(stdout())
}}
"""


def has(package: str) -> bool:
    command = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def peer(
    folder: Path, columns: Sequence[np.ndarray], setup: str, call: str
) -> Callable[[], np.ndarray]:
    """Give a function that evaluates the call, after a setup that sees the columns as `table`."""
    np.array(columns, np.float64).tofile(folder / "table.bin")
    (folder / "peer.R").write_text(_SERVER.format(columns=len(columns), setup=setup, call=call))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(["Rscript", "peer.R"], cwd=folder, text=True, **pipes)  # type: ignore[call-overload]

    def answer() -> np.ndarray:
        print(file=process.stdin, flush=True)
        return np.array(process.stdout.readline().split(), float)

    weakref.finalize(answer, process.kill)
    answer()  # so that the data is loaded
    return answer
