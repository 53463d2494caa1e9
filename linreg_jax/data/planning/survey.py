"""What a pass found in a table. Surveys merge, across batches, files and processes."""

import dataclasses
from collections.abc import Collection
from typing import Any

from linreg_jax.data.messages import counted, option, quoted, tallied
from linreg_jax.data.notes import Notes
from linreg_jax.data.planning.profiles import Profile, summed
from linreg_jax.data.planning.tally import Tally
from linreg_jax.data.schema import MAX_LEVELS, Schema, columns_of

_MAX_FILE_NOTES = 10


@dataclasses.dataclass
class Survey:
    """All columns, and what became of the rows under the schema with which they were read."""

    profiles: dict[str, Profile] = dataclasses.field(default_factory=dict)
    rows: int = 0
    blank: int = 0
    dropped: int = 0
    missing: dict[str, int] = dataclasses.field(default_factory=dict)
    filled: dict[str, int] = dataclasses.field(default_factory=dict)
    """Each column's gaps, among the rows that are kept."""
    levels: dict[str, Tally] = dataclasses.field(default_factory=dict)
    """Each category's spellings, among the rows that are kept."""
    declared: dict[str, Tally] = dataclasses.field(default_factory=dict)
    """Those of each declared category that was not asked for, among all rows."""
    decimal_commas: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)

    def add(self, other: "Survey") -> None:
        for name, theirs in other.profiles.items():
            self.profiles.setdefault(name, Profile()).add(theirs)
        self.rows += other.rows
        self.blank += other.blank
        self.dropped += other.dropped
        self.missing = summed(self.missing, other.missing)
        self.filled = summed(self.filled, other.filled)
        for tallies, others in (self.levels, other.levels), (self.declared, other.declared):
            for name, tally in others.items():
                tallies.setdefault(name, Tally()).add(tally)
                check_levels(name, tallies[name].at_least)
        self.decimal_commas |= other.decimal_commas
        self.notes += other.notes

    def to_packet(self) -> dict[str, Any]:
        """Give only what JSON holds, and NumPy arrays."""
        return vars(self) | {
            "profiles": {name: vars(profile) for name, profile in self.profiles.items()},
            "levels": {name: tally.to_arrays() for name, tally in self.levels.items()},
            "declared": {name: tally.to_arrays() for name, tally in self.declared.items()},
        }

    @classmethod
    def merged(cls, packets: list[dict[str, Any]]) -> "Survey":
        """Add up the surveys of all processes, of which several may hold copies of one frame."""
        total, surveys = cls(), list(map(cls._from_packet, packets))
        for place, survey in enumerate(surveys):
            if survey not in surveys[:place]:
                total.add(survey)
        return total

    @classmethod
    def _from_packet(cls, packet: dict[str, Any]) -> "Survey":
        return dataclasses.replace(
            cls(**packet),
            profiles={name: Profile(**fields) for name, fields in packet["profiles"].items()},
            levels={name: Tally.from_arrays(a) for name, a in packet["levels"].items()},
            declared={name: Tally.from_arrays(a) for name, a in packet["declared"].items()},
        )

    def report(self, notes: Notes, schema: Schema, could_keep: Collection[str] = ()) -> None:
        """Say how the files were read and which rows were dropped, or refuse if that is most.

        Rows without the target do not count towards that, as no choice of features would save them.
        The gaps in the columns that it `could_keep` need not cost their rows.
        """
        if (more := len(self.notes) - _MAX_FILE_NOTES) > 0:
            notes.decisions.insert(0, f"{more:,} more such notes on how the files were read.")
        notes.decisions[:0] = self.notes[:_MAX_FILE_NOTES]
        if self.blank:
            notes.decisions.append(f"Skipped {counted(self.blank, 'empty row')}.")
        if not self.dropped:
            return
        rows, causes = f"{self.dropped:,} of {counted(self.rows, 'row')}", tallied(self.missing)
        offer = f" To keep them, pass {option('missing', 'keep')}."
        offer *= self.dropped > sum(n for name, n in self.missing.items() if name not in could_keep)
        targets = (schema.by_name[name].source for name in columns_of(schema.targets))
        unknown = max((self.missing.get(name, 0) for name in targets), default=0)
        if unknown == self.rows:
            raise ValueError(f"No row has a value for the target. Missing: {causes}.")
        if 2 * (self.dropped - unknown) > self.rows - unknown:
            raise ValueError(
                f"{rows} lack a value, which is over half. Missing: {causes}. "
                f"Leave such columns out with {option('drop')}, or remove those rows.{offer}"
            )
        notes.cautions.append(f"Dropped {rows} for a missing value: {causes}.{offer}")


def check_levels(name: str, count: int) -> None:
    if count > MAX_LEVELS:
        raise ValueError(
            f"The category {quoted(name)} has over {MAX_LEVELS:,} levels, which is the limit. "
            "Leave it out, or group its levels."
        )
