"""What a study takes, and what it gives."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import linreg_jax as lj


class Data(NamedTuple):
    file: str
    target: str
    features: list[str] | None

    def fit(self, **keywords: Any) -> lj.Model:
        return lj.fit(self.file, self.target, features=self.features, **keywords)

    def rows(self, scaling: Any) -> tuple[np.ndarray, np.ndarray]:
        return lj.equivalent_rows(self.file, self.target, features=self.features, scaling=scaling)


class Result(NamedTuple):
    rows: list[dict[str, Any]]
    figure: Figure

    def write(self, folder: Path, name: str) -> None:
        """Write NAME.md and NAME.png, and print the table."""
        body = [[_cell(value) for value in row.values()] for row in self.rows]
        lines = [list(self.rows[0]), ["---"] * len(self.rows[0]), *body]
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.md").write_text(table, encoding="utf-8")
        self.figure.savefig(folder / f"{name}.png", dpi=130)
        print(f"{table}\nWrote {folder / name}.md and .png")


def new_figure(width: float, height: float = 4.4) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _cell(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else "–" if value is None else str(value)
