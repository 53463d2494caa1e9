"""What text files and workbooks share: a layout to be found, and rows that are not data."""

from collections import Counter
from collections.abc import Iterable

from linreg_jax.data.formats.layout import Layout
from linreg_jax.data.formats.shape import Row
from linreg_jax.data.fragment import Fragment
from linreg_jax.data.messages import counted, listed


class WrittenTable(Fragment):
    written = True

    def __init__(self, label: str, layout: Layout, remarks: list[str]) -> None:
        self.label, self._layout, self._remarks = label, layout, remarks
        self._skipped: Counter[str] = Counter()
        """Below the start of the data, in the last pass."""
        super().__init__(label, layout.header, has_header=layout.header_line is not None)

    @property
    def header_place(self) -> str:
        return f"{self.label}, row {self._layout.header_line}"

    @property
    def notes(self) -> list[str]:
        notes = list(self._remarks)
        if skipped := Counter(map(_joined, self._layout.skipped)) + self._skipped:
            rows = counted(skipped.total(), "row")
            notes.append(f"{self.label}: skipped {rows} with no data: {listed(list(skipped), 6)}.")
        if not self.has_header:
            notes.append(
                f"{self.label} has no header, so its columns are x1 to x{len(self.names)}."
            )
        return notes

    def _skip(self, rows: Iterable[Row]) -> None:
        self._skipped.update(map(_joined, rows))


def _joined(row: Row) -> str:
    return " ".join(" ".join(row).split())
