"""A table whose schema has to be found.

Which columns to use, and their levels, depends on all the rows, yet a large file should be read
once. So the schema is guessed from the first rows, and the first pass surveys what it reads. If
the survey changes the schema, as when a level first appears late, that pass has to be repeated.
Where that is likely, all the rows are surveyed before any is encoded.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from linreg_jax.data.cells.column import Cells
from linreg_jax.data.chunks import Encoded
from linreg_jax.data.encoder import Encoder, Keys
from linreg_jax.data.formats.frames import Frame
from linreg_jax.data.fragment import Batch
from linreg_jax.data.options import Reading, Request
from linreg_jax.data.planning.planner import Planner
from linreg_jax.data.planning.survey import Survey
from linreg_jax.data.planning.tally import Tally
from linreg_jax.data.reader import Gather, Reader
from linreg_jax.data.schema import MAX_DENSE_LEVELS, Schema
from linreg_jax.data.table import Surveyed, Table, count_rows

SAMPLE_CELLS = 1 << 20
"""A table with no more cells than this is parsed once and kept."""
FRAME_CELLS = 64
"""A frame may have so many times more, since most of its columns are kept as views."""


class GuessedTable(Table):
    def __init__(
        self, sources: Sequence[Any], request: Request, reading: Reading, gather: Gather
    ) -> None:
        wanted = {*request.targets, *(request.features or ()), *request.absorb, *request.keys}
        reader = Reader(sources, reading, wanted)
        self._planner = Planner(request, reading, reader.header(gather))
        self._keys = Keys(self._planner.roles.keys, reading.spellings == "keep")
        super().__init__(reader, Encoder(Schema((), (), ()), self._keys), gather)
        self._merged = Survey()

        sample: list[Surveyed] = []
        is_whole = all(gather(lambda: self._read_sample(sample)))
        try:
            self._plan(lambda: map(self._with_levels, sample), is_whole)
            is_doubtful = self._has_many_levels() or self._planner.roles.keeps_gaps
        except ValueError:
            if is_whole:
                raise
            is_doubtful = True  # the first rows may mislead, so all of them decide
        if is_whole:
            self._confirm()
            gather(lambda: self._keep(sample))
        elif is_doubtful:
            sample.clear()
            self._plan(lambda: self._read(self._with_levels), is_whole=True)
            self._confirm()

    def confirm_schema(self) -> bool:
        """Revise the schema by the last pass, and tell whether it stood."""
        if not self._is_confirmed:
            guess = self.schema
            if self._revise(lambda: self._survey) and self.schema == guess:
                self._confirm()
        return self._is_confirmed

    def batches(self) -> Iterable[Encoded]:
        return super().batches() if self.kept is None else self.kept

    def _first_pass(self) -> Iterator[Surveyed]:
        def encoded(item: Surveyed) -> Surveyed:
            rows = self._encoder.encode(item.batch, item.cells)
            return self._with_levels(item)._replace(encoded=rows)

        return self._read(encoded)

    def _read(self, then: Callable[[Surveyed], Surveyed]) -> Any:
        def profiled(batch: Batch, cells: dict[str, Cells]) -> Surveyed:
            return then(Surveyed(batch, cells, self._planner.survey(batch, cells)))

        return self._reader.read(self._planner.roles.selection, profiled)

    def _read_sample(self, sample: list[Surveyed]) -> bool:
        """Fill the sample, and tell whether that is the whole table."""
        with contextlib.closing(self._read(lambda item: item)) as batches:
            cells, are_frames = 0, all(isinstance(s, Frame) for s in self._reader.sources)
            most = SAMPLE_CELLS * (FRAME_CELLS if are_frames else 1)
            for item in batches:
                sample.append(item)
                if (cells := cells + item.batch.size * len(item.cells)) > most:
                    return False
        return True

    def _with_levels(self, item: Surveyed) -> Surveyed:
        """Count what the present schema makes of a batch's rows."""
        batch, cells, found, _ = item
        survey = count_rows(batch, cells, self._encoder)
        names = [column.name for column in self.schema.columns if column.kind == "category"]
        if names or self._planner.roles.keeps_gaps:
            variables = self._encoder.with_derived(batch, cells)
            rows, _ = self._encoder.usable(batch, variables)
            survey.levels = {n: Tally.of(variables[n], rows & ~variables[n].missing) for n in names}
            survey.filled = self._encoder.filled(cells, rows)
        survey = dataclasses.replace(survey, profiles=found.profiles, declared=found.declared)
        return item._replace(survey=survey)

    def _plan(self, batches: Callable[[], Iterable[Surveyed]], is_whole: bool) -> None:
        """Survey until the schema stands, since the columns decide which rows give the levels."""

        def survey() -> Survey:
            list(self._surveying(batches(), is_whole))
            return self._survey

        while not self._revise(survey):
            pass

    def _revise(self, local: Callable[[], Survey]) -> bool:
        """Plan anew, and tell whether the survey holds for the new schema too."""
        self._merged, before = self._gathered(local), self.schema
        self.notes = plan = self._planner.plan(self._merged, lambda at: self._reader.place(*at[:2]))
        self._encoder = Encoder(plan.schema, self._keys, is_final=False)
        return plan.reads_as(before)

    def _has_many_levels(self) -> bool:
        tallies = itertools.chain(self._merged.levels.values(), self._merged.declared.values())
        return self.schema.is_sparse or any(len(tally) > MAX_DENSE_LEVELS for tally in tallies)

    def _confirm(self) -> None:
        roles = self._planner.roles
        could_keep = () if roles.keeps_gaps else roles.fillable
        self._merged.report(self.notes, self.schema, could_keep)
        self._encoder, self._is_confirmed = Encoder(self.schema, self._keys), True
        self._survey = self._merged = Survey()  # their tallies may be large

    def _keep(self, sample: list[Surveyed]) -> None:
        self.kept = [self._encoder.encode_known(item.batch, item.cells) for item in sample]
