"""A table as a stream of numeric chunks, under a schema that is given."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from linreg_jax.data.cells.column import Cells
from linreg_jax.data.chunks import Chunk, Encoded
from linreg_jax.data.encoder import Encoder, Keys, any_of
from linreg_jax.data.expressions import clean_name, known_column, parse
from linreg_jax.data.fragment import Batch
from linreg_jax.data.notes import Notes
from linreg_jax.data.options import Reading, Request
from linreg_jax.data.planning.survey import Survey
from linreg_jax.data.planning.totals import Totals
from linreg_jax.data.reader import Gather, Reader
from linreg_jax.data.schema import Schema, columns_of


class Surveyed(NamedTuple):
    batch: Batch
    cells: dict[str, Cells]
    survey: Survey
    encoded: Encoded | None = None


class Table:
    """Its first pass also counts the rows that are left out, for the notes."""

    kept: list[Encoded] | None = None
    """All its batches, if it is small or a frame."""

    def __init__(self, reader: Reader, encoder: Encoder, gather: Gather) -> None:
        self._reader, self._gather = reader, gather
        self._encoder, self.notes = encoder, Notes()
        self._survey, self._is_confirmed = Survey(), False

    @property
    def schema(self) -> Schema:
        return self._encoder.schema

    def chunks(self) -> Iterator[Chunk]:
        return (chunk for batch in self.batches() for chunk in batch.chunks())

    def confirm_schema(self) -> bool:
        """Tell whether the schema stood the last pass."""
        if not self._is_confirmed:
            self._gathered(lambda: self._survey).report(self.notes, self.schema)
            self._is_confirmed = True
        return True

    def batches(self) -> Iterable[Encoded]:
        """Make one pass. If `confirm_schema` then returns False, the pass was void."""
        if self._is_confirmed:
            return self._reader.read(self._encoder.selection, self._encoder.encode_known)
        return self._surveying(self._first_pass(), is_whole=True)

    def _first_pass(self) -> Iterator[Surveyed]:
        def surveyed(batch: Batch, cells: dict[str, Cells]) -> Surveyed:
            survey = count_rows(batch, cells, self._encoder)
            return Surveyed(batch, cells, survey, self._encoder.encode_known(batch, cells))

        return self._reader.read(self._encoder.selection, surveyed)

    def _surveying(self, batches: Iterable[Surveyed], is_whole: bool) -> Iterator[Encoded]:
        """Add up the surveys, and pass on what is encoded."""
        self._survey = Survey()
        for _, of_one_fragment in itertools.groupby(batches, lambda item: item.batch.fragment):
            totals = Totals()
            for batch, cells, survey, encoded in of_one_fragment:
                totals.add(batch, cells)
                self._survey.add(survey)
                if encoded is not None:
                    yield encoded
            if is_whole:
                totals.check()
        self._survey.decimal_commas = self._reader.decimal_commas
        self._survey.notes = self._reader.notes()

    def _gathered(self, local: Callable[[], Survey]) -> Survey:
        return Survey.merged(self._gather(lambda: local().to_packet()))


def count_rows(batch: Batch, cells: dict[str, Cells], encoder: Encoder) -> Survey:
    blank, gaps = int(batch.blank().sum()), encoder.gaps(batch, cells)
    survey = Survey(rows=batch.size - blank, blank=blank)
    if gaps:
        survey.dropped = int(any_of(gaps.values(), batch.size).sum()) - blank
        survey.missing = {name: n for name, mask in gaps.items() if (n := int(mask.sum()) - blank)}
    return survey


def table_like(
    schema: Schema, sources: Sequence[Any], request: Request, reading: Reading, gather: Gather
) -> Table:
    """Open a table for a fitted schema's features. The request names its targets and weights."""
    schema = schema.with_roles(schema.targets, schema.weights)
    reader = Reader(
        sources,
        reading,
        {*request.targets, *request.keys, *(c.source for c in schema.columns)},
        schema,
    )
    columns = reader.header(gather).columns
    targets = tuple(parse(text, columns) for text in request.targets)
    weights = None if request.weights is None else parse(request.weights, columns)
    for name in columns_of([*targets, weights]):
        if name not in schema.by_name:
            known_column(name, columns)  # a date's part is known only if it was fitted
    keys = Keys(
        [known_column(clean_name(name), columns) for name in request.keys],
        reading.spellings == "keep",
    )
    return Table(reader, Encoder(schema.with_roles(targets, weights), keys), gather)
