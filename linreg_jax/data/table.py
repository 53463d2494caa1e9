"""A table as a stream of numeric chunks.

Which columns to use, and their levels, depends on all the rows, yet a large file should be read
once. So the schema is guessed from the first rows, and each pass surveys what it reads. If the
survey changes the schema, as when a level first appears late, that pass has to be repeated.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from linreg_jax.data.cells.reading import Cells
from linreg_jax.data.expressions import find_column
from linreg_jax.data.formats.folders import partition_values
from linreg_jax.data.fragment import Batch, Header
from linreg_jax.data.messages import quoted
from linreg_jax.data.options import Reading, Request
from linreg_jax.data.planning.planner import Plan, Planner, account_for_rows
from linreg_jax.data.planning.survey import Profile, Survey, profile
from linreg_jax.data.planning.totals import Totals
from linreg_jax.data.reader import Reader
from linreg_jax.data.rows import Chunk, Encoded, encode, lacking
from linreg_jax.data.schema import MAX_LEVELS, Schema

Gather: TypeAlias = Callable[[Callable[[], Any]], list[Any]]
"""Runs a function in every process, and gives each all the results, which are plain JSON."""

SAMPLE_CELLS = 1 << 20
"""A table with no more cells than this is parsed once and kept."""


class _Parsed(NamedTuple):
    batch: Batch
    cells: dict[str, Cells]
    profiles: dict[str, Profile]


class _Digest(NamedTuple):
    parsed: _Parsed
    survey: Survey
    encoded: Encoded | None


class Table:
    def __init__(
        self,
        sources: Sequence[Any],
        request: Request,
        reading: Reading,
        gather: Gather,
        schema: Schema | None = None,
    ) -> None:
        """Open a table. With a `schema`, its columns and levels are taken as they are."""
        self._gather, self._fixed = gather, schema is not None
        self._keeps_spellings = reading.spellings == "keep"
        self._plan: Plan | None = None
        self._settled, self._survey, self._merged = False, Survey(), Survey()
        self._kept: list[Encoded] | None = None
        if schema is not None:
            schema = schema.with_roles(schema.targets, schema.weights)
            features = tuple(feature.formula for feature in schema.features)
            request = dataclasses.replace(request, features=features, absorb=schema.absorbed)

        def opened() -> tuple[Header | None, dict[str, list[str | None]]]:
            wanted = {*request.targets, *request.features, *request.absorb, *request.keys}
            self._reader = Reader(sources, reading, wanted, schema)
            header = self._reader.header() if sources else None
            return header, partition_values(self._reader.sources)

        headers, partitions = zip(*gather(opened), strict=True)
        header, varying = Header(*next(filter(None, headers))), _varying(partitions)
        # If the first file lacks one of these, it will be named when it is read.
        header.columns.extend(sorted(k for k in varying if not find_column(k, header.columns)))
        self._planner = Planner(request, reading, header, varying)
        self._allowed = header.columns if self._planner.chooses else None
        if schema is not None:
            self._plan = Plan(
                schema=schema.with_roles(self._planner.targets, self._planner.weights)
            )
        self._guess_schema()

    @property
    def plan(self) -> Plan:
        assert self._plan is not None
        return self._plan

    def chunks(self) -> Iterator[Chunk]:
        return (chunk for batch in self.batches() for chunk in batch.chunks())

    def batches(self) -> Iterable[Encoded]:
        """Make one pass. If `settle` then returns False, the pass was void."""
        if self._kept is not None:
            return self._kept
        if not self._settled:
            return self._surveying(self._read(self._digest), whole=True)
        return self._reader.read(
            list(dict.fromkeys([*self.plan.schema.by_name, *self._planner.keys])),
            lambda batch, cells: self._encode(batch, cells, settled=True),
        )

    def _encode(self, batch: Batch, cells: dict[str, Cells], settled: bool) -> Encoded:
        keys = self._planner.keys
        encoded = encode(batch, cells, self.plan.schema, settled, keys)
        if nested := [name for name in keys if cells[name].declared == "nested"]:
            raise ValueError(f"{quoted(nested[0])} holds neither numbers nor text to group by.")
        labels = [cells[name].labels(encoded.complete, self._keeps_spellings) for name in keys]
        return encoded._replace(keys=labels)

    def settle(self) -> bool:
        """Revise the schema by the last pass, and tell whether it stood."""
        if not self._settled and self._revise(self._survey.to_json):
            self._settled = True
            account_for_rows(self._merged, self.plan)
            self.plan.decisions[:0] = _first_few(self._merged.notes)
        return self._settled

    def _guess_schema(self) -> None:
        sample: list[_Parsed] = []

        def read_sample() -> bool:
            with contextlib.closing(self._read(lambda parsed: parsed)) as batches:
                cells = 0
                for parsed in batches:
                    sample.append(parsed)
                    if (cells := cells + parsed.batch.size * len(parsed.cells)) > SAMPLE_CELLS:
                        return False
            return True

        whole = all(self._gather(read_sample))
        kept: list[Encoded] = []

        def survey_sample() -> dict[str, Any]:
            kept[:] = self._surveying(map(self._digest, sample), whole)
            return self._survey.to_json()

        def survey_all() -> dict[str, Any]:
            for _ in self._surveying(self._read(self._digest), whole=True):
                pass
            return self._survey.to_json()

        try:
            while not self._revise(survey_sample):
                pass
        except ValueError:
            if whole:
                raise
            self._plan = self._plan if self._fixed else None
            self._revise(survey_all)  # the first rows may mislead, so all of them decide
        if whole:
            self.settle()
            self._kept = [batch._replace(schema=self.plan.schema) for batch in kept]

    def _revise(self, local_survey: Callable[[], dict[str, Any]]) -> bool:
        self._merged = Survey()
        surveys = self._gather(local_survey)
        for place, theirs in enumerate(surveys):
            if theirs not in surveys[:place]:  # processes may hold copies of one frame
                self._merged.add(Survey.from_json(theirs))
        if self._fixed:
            return True
        before = self._plan
        self._plan = self._planner.plan(self._merged, lambda at: self._reader.place(*at[:2]))
        return before is not None and self._plan.reads_as(before.schema)

    def _read(self, then: Callable[[_Parsed], Any]) -> Any:
        planner = self._planner

        def profiled(batch: Batch, cells: dict[str, Cells]) -> Any:
            profiles = {
                name: profile(column, batch, name in planner.named, planner.may_be_index(name))
                for name, column in cells.items()
                if name not in planner.keys or name in planner.needed
            }
            return then(_Parsed(batch, cells, profiles))

        names = list(dict.fromkeys([*planner.needed, *planner.keys]))
        return self._reader.read(names, profiled, self._allowed)

    def _digest(self, parsed: _Parsed) -> _Digest:
        """Encode a batch by the present schema, and count what becomes of its rows."""
        batch, cells, profiles = parsed
        blank = int(batch.blank().sum())
        survey = Survey(profiles, rows=batch.size - blank, blank=blank)
        if self._plan is None:
            return _Digest(parsed, survey, None)
        schema, keys = self._plan.schema, self._planner.keys
        encoded = self._encode(batch, cells, settled=self._fixed)
        if not encoded.complete.all():
            survey.dropped = int(lacking(batch, cells, schema, keys).sum()) - blank
            counts = {
                name: int(cells[name].missing.sum()) - blank for name in (*schema.by_name, *keys)
            }
            survey.missing = {name: count for name, count in counts.items() if count}
        for column in schema.columns:
            if column.kind == "category":
                survey.levels[column.name] = cells[column.name].count_spellings(encoded.complete)
        return _Digest(parsed, survey, encoded)

    def _surveying(self, digests: Iterable[_Digest], whole: bool) -> Iterator[Encoded]:
        self._survey = Survey()
        for _, of_one_part in itertools.groupby(
            digests, lambda digest: digest.parsed.batch.fragment
        ):
            totals = Totals()
            for (batch, cells, _), survey, encoded in of_one_part:
                totals.add(batch, cells)
                self._survey.add(survey)
                self._check_levels()
                if encoded is not None:
                    yield encoded
            if whole:
                totals.check()
        self._survey.decimal_commas = self._reader.decimal_commas
        self._survey.notes = self._reader.notes()

    def _check_levels(self) -> None:
        for name, spellings in self._survey.levels.items():
            if len(spellings) > MAX_LEVELS:
                raise ValueError(
                    f"The category {quoted(name)} has over {MAX_LEVELS:,} levels, which is the "
                    "limit. Leave it out, or group its levels."
                )


def _varying(partitions: Sequence[dict[str, list[str | None]]]) -> set[str]:
    """Find the columns of the paths that differ among the files of all processes."""
    keys = {key for theirs in partitions for key in theirs}
    return {k for k in keys if len({v for theirs in partitions for v in theirs.get(k, [])}) > 1}


def _first_few(notes: list[str], limit: int = 10) -> list[str]:
    more = [f"{len(notes) - limit:,} more such notes on how the files were read."]
    return notes if len(notes) <= limit else notes[:limit] + more
