"""Decide from a survey which columns to use, and as what."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping

import pyarrow as pa

from linreg_jax.data.cells import dates
from linreg_jax.data.cells.column import Cells
from linreg_jax.data.cells.levels import level_keys
from linreg_jax.data.cells.numbers import DURATION, TRUTH, looks_numeric
from linreg_jax.data.expressions import Expression, clean_name, known_column, parse
from linreg_jax.data.fragment import Batch, Header
from linreg_jax.data.messages import counted, listed, quoted
from linreg_jax.data.notes import Notes
from linreg_jax.data.options import Reading, Request
from linreg_jax.data.planning import meanings
from linreg_jax.data.planning.date_columns import date_column
from linreg_jax.data.planning.levels import category
from linreg_jax.data.planning.profiles import Profile, Sighting, presence, profile
from linreg_jax.data.planning.survey import Survey, check_levels
from linreg_jax.data.planning.tally import Tally
from linreg_jax.data.reader import Selection
from linreg_jax.data.schema import Column, Schema, columns_of

MAX_UNASKED_LEVELS = 100

_WAY_IN = "Name it with --feature to use it"
_UNIT_MEANINGS = {"%": "12% as 0.12", TRUTH: "true as 1 and false as 0", DURATION: "as days"}


@dataclasses.dataclass
class Plan(Notes):
    """A schema, with what was done with each column, and what was left out or looks wrong."""

    schema: Schema = dataclasses.field(default=Schema((), (), ()))
    short_years: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    """What each date's years of two digits stand for."""

    def reads_as(self, other: Schema) -> bool:
        """Tell whether a survey would find the same under the other schema, whatever its levels."""
        return _without_levels(self.schema) == _without_levels(other) and all(
            year == dates.full_year(year, other.by_name[name].first_year)
            for name, years in self.short_years.items()
            for year in years
        )


def _without_levels(schema: Schema) -> list[tuple[object, ...]]:
    return [(column.name, column.kind, column.date_order) for column in schema.columns]


class Planner:
    """Holds the user's request, checked against the table's columns."""

    def __init__(self, request: Request, reading: Reading, header: Header) -> None:
        self._reading, self._header, columns = reading, header, header.columns
        self._unnamed = header.unnamed
        self._leading = set(itertools.takewhile({*self._unnamed, "index"}.__contains__, columns))
        self._intercept = request.intercept or bool(request.absorb)
        categorical, dropped, absorbed, self.keys = (
            [known_column(clean_name(name), columns) for name in names]
            for names in (request.categorical, request.drop, request.absorb, request.keys)
        )
        self._absorbed = tuple(dict.fromkeys(absorbed))
        self._categorical = {*categorical, *absorbed}
        self._targets = tuple(parse(text, columns) for text in request.targets)
        self._weights = None if request.weights is None else parse(request.weights, columns)
        features = [parse(text, columns) for text in request.features]
        for formula, count in Counter(e.formula for e in (*features, *self._targets)).items():
            if count > 1:
                raise ValueError(f"{formula} is named twice among the features and the target.")

        self._chooses = not features
        roles = columns_of([*self._targets, self._weights])
        if both := [name for name in absorbed if name in {*roles, *columns_of(features), *dropped}]:
            raise ValueError(
                f"{quoted(both[0])} is absorbed, so it cannot also be a feature, the target, the "
                "weights or dropped. Name it only once."
            )
        self._named = {*roles, *columns_of(features), *self._categorical}
        spare = {*header.pandas_index, *header.constant} - self._categorical
        taken = {*roles, *spare, *absorbed, *self.keys}
        others = [Expression.of_column(c) for c in columns if c not in taken]
        unwanted = set(dropped)
        self._features = [f for f in features or others if f.name not in unwanted]
        self._formulas = {c: f.name for f in self._features if not f.is_column for c in f.columns}
        self._arithmetic = {*roles, *self._formulas}
        self._needed = [
            *columns_of([*self._features, *self._targets, self._weights]),
            *self._absorbed,
        ]
        if unused := sorted(self._categorical - {*self._needed, *self.keys}):
            raise ValueError(
                f"--categorical names {listed(unused)}, which the model does not use. "
                "Make it a feature with --feature and do not --drop it, or do not name it."
            )

        if unfilled := sorted(set(header.unfilled) & set(self._needed)):
            raise ValueError(
                f"Over half the rows lack a value in the sparse {listed(unfilled, 3)}, whose fill "
                "value is NaN. If that stands for 0, pass frame.fillna(0)."
            )
        plain = set(self._needed) - self._arithmetic - self._categorical - set(self.keys)
        self._only_keys = set(self.keys) - set(self._needed)
        self.selection = Selection(
            names=[*self._needed, *sorted(self._only_keys)],
            categories=self._categorical | self._only_keys,
            sparse=[name for name in header.sparse if name in plain],
            allowed=columns if self._chooses else None,
        )

    def survey(self, batch: Batch, cells: Mapping[str, Cells]) -> Survey:
        """Find what `plan` needs to know of a batch."""
        survey = Survey()
        for name, column in cells.items():
            if name in self._only_keys:
                continue
            is_declared = column.declared == "category" and name not in self._arithmetic
            is_named = name in self._named
            if is_declared or name in self._categorical:
                survey.profiles[name] = presence(column)
            else:
                survey.profiles[name] = profile(column, batch, is_named, self._may_be_index(name))
            if is_declared and not is_named:
                survey.declared[name] = Tally.of(column, ~column.missing)
        return survey

    def _may_be_index(self, name: str) -> bool:
        return name not in self._named and (name in self._leading or meanings.is_identifier(name))

    def plan(self, survey: Survey, place: Callable[[Sighting], str]) -> Plan:
        if survey.rows == 0:
            raise ValueError("The table has no rows of data.")
        plan, counter = Plan(), self._row_counter(survey)
        if index := [
            n for n in self._header.pandas_index if self._chooses and n not in self._named
        ]:
            plan.decisions.append(f"Left out the index that pandas stored: {listed(index)}.")
        columns: dict[str, Column] = {}
        sparse = set(self.selection.sparse)
        for name in self._needed:
            if name in sparse:
                columns[name] = Column(name, sparse=True)
                continue
            profile = survey.profiles[name]
            kind = self._kind(name, profile)
            if (total := profile.sightings.get("total")) and name not in self._categorical:
                raise ValueError(
                    f"{place(total)}: this looks like a row of totals, because it is labelled "
                    f"{quoted(total[2])}. Remove it or, if it is data, pass {quoted(name)} to "
                    "--categorical or --drop."
                )
            if name == counter:
                plan.cautions.append(f"Left out {quoted(name)}: it counts the rows. {_WAY_IN}.")
            elif reason := self._reason_to_leave(name, survey):
                if name in self._named:
                    raise ValueError(f"The column {quoted(name)} cannot be used: {reason}.")
                if kind != "empty" or name not in self._unnamed:
                    plan.cautions.append(f"Left out {quoted(name)}: {reason}.")
            elif kind == "category":
                has_baseline = self._intercept or any(
                    c.kind == "category" for c in columns.values()
                )
                columns[name] = self._category(name, survey, has_baseline, plan)
            elif kind == "date":
                columns[name], plan.short_years[name] = date_column(
                    name, profile, self._reading.dates, place, plan
                )
            else:
                columns[name] = self._number(name, profile, place, plan)
        features = tuple(f for f in self._features if all(name in columns for name in f.columns))
        if not features:
            raise ValueError(" ".join(["No column is left to use as a feature.", *plan.cautions]))
        na = tuple(map(str, self._reading.na))
        plan.schema = Schema(
            tuple(columns.values()),
            features,
            self._targets,
            self._weights,
            na,
            survey.decimal_commas,
            self._absorbed,
        )
        return plan

    def _row_counter(self, survey: Survey) -> str | None:
        """Find a first column that only counts the rows, beside other features."""
        name = next((c for c in self._header.columns if c not in self._leading), "")
        if name in self._named or name in self.selection.sparse or name not in self._needed:
            return None
        is_variable = self._header.has_header and re.fullmatch(r"x\d*", name)
        if is_variable or self._may_be_index(name):
            return None
        others = (f.name for f in self._features if f.name != name)
        left_out = (c in survey.profiles and self._reason_to_leave(c, survey) for c in others)
        counts = meanings.counts_rows(name, survey.profiles[name])
        return name if counts and not all(left_out) else None

    def _kind(self, name: str, profile: Profile) -> str:
        present = profile.numbers + profile.words
        if profile.declared == "nested":
            return "nested"
        if present == 0:
            return "empty"
        if name in self._categorical:
            if name in self._arithmetic:
                raise ValueError(
                    f"{quoted(name)} must be a number here, so it cannot be a category."
                )
            return "category"
        if profile.declared == "category" and name in self._formulas:
            raise ValueError(
                f"{quoted(name)} is a category, so {quoted(self._formulas[name])} cannot do "
                "arithmetic on it. For its products with a column, name both as features and pass "
                "--degree 2. If its levels are amounts, convert it to numbers in the table."
            )
        if profile.declared == "category":
            return "number" if name in self._arithmetic else "category"
        if profile.declared == "date" or 2 * profile.dates > present:
            return "date"
        words = [text for text in profile.spellings if not looks_numeric(text)]
        # A few marks such as "-" or "<5" stand in for numbers, however often they occur.
        marks = profile.numbers and len(words) <= 2 and not any(map(str.isalpha, "".join(words)))
        is_text = 2 * profile.words > present and not marks
        is_category = is_text or (not profile.words and meanings.holds_codes(name, profile))
        return "category" if is_category and name not in self._arithmetic else "number"

    def _reason_to_leave(self, name: str, survey: Survey) -> str | None:
        kind = self._kind(name, profile := survey.profiles[name])
        if kind in ("empty", "nested"):
            return "it has no values" if kind == "empty" else "it holds neither numbers nor text"
        if name in self._named:
            return None
        if kind == "date":
            return f"it holds dates. {_WAY_IN}"
        is_index = self._may_be_index(name) and profile.whole and name not in survey.declared
        if is_index and (kind == "number" or name not in self._unnamed):
            what = "unnamed index" if name in self._unnamed else "identifier"
            return f"it is an {what}. {_WAY_IN}"
        if kind != "category":
            return None
        if name in survey.declared:
            what, levels = "a category", len(survey.declared[name])
        else:
            what = "text" if profile.words else "a code"
            levels = len(level_keys(pa.array(profile.spellings, pa.string())).unique())
            if levels > MAX_UNASKED_LEVELS:
                return f"it is {what} with over {MAX_UNASKED_LEVELS} levels. {_WAY_IN}"
        present = profile.numbers + profile.words
        if levels > max(present / 2, 5) or levels == present > 2:
            return f"it is {what} with {levels:,} levels in {present:,} rows. {_WAY_IN}"
        return None

    def _category(self, name: str, survey: Survey, has_baseline: bool, plan: Plan) -> Column:
        profile = survey.profiles[name]
        padded = profile.sightings.get("padded")
        if padded and not profile.words and name not in self._categorical:
            plan.decisions.append(
                f"{quoted(name)}: read as codes, since {quoted(padded[2])} has a leading zero. "
                f"For one slope, pass --feature {quoted(f'1*{name}')}."
            )
        exact = profile.declared == "category" or self._reading.spellings == "keep"
        check_levels(name, len(tally := survey.levels.get(name, Tally())))
        return category(name, tally, exact, has_baseline, name in self._absorbed, plan)

    def _number(
        self, name: str, profile: Profile, place: Callable[[Sighting], str], plan: Plan
    ) -> Column:
        if word := profile.sightings.get("word"):
            codes = "" if name in self._arithmetic else " If they are codes, pass --categorical."
            way_out = f"Correct it, or pass --na {quoted(word[2])}.{codes}"
            raise ValueError(
                f"{place(word)}: {quoted(word[2])} in column {quoted(name)} is not a number. "
                + (way_out if profile.numbers else "The whole column is text.")
            )
        units = {key[5:]: at for key, at in profile.sightings.items() if key.startswith("unit ")}
        if len(units) > 1 and (len(units.keys() - {""}) > 1 or units.keys() & {"%", TRUTH}):
            one, other = sorted(units.values(), key=lambda at: at[1])[:2]
            raise ValueError(
                f"{place(other)}: {quoted(other[2])} in column {quoted(name)} is not in the same "
                f"unit as {quoted(one[2])} elsewhere. Write the whole column in one unit."
            )
        for unit in units.keys() - {""}:
            meaning = _UNIT_MEANINGS.get(unit, f"without its {unit}")
            plan.decisions.append(f"{quoted(name)}: read {meaning}.")
        self._note_conversion(name, profile, plan)
        for code, count in profile.codes.items():
            gap = max(profile.low - float(code), float(code) - profile.high)
            stands_out = gap > profile.high - profile.low or float(code) < 0 <= profile.low
            if count > 1 and profile.low < profile.high and stands_out:
                plan.cautions.append(
                    f"{quoted(name)} has {code} in {counted(count, 'row')}, far from its other "
                    f"values. If that means missing, pass --na={code}."
                )
        return Column(name, bounds=profile.bounds)

    def _note_conversion(self, name: str, profile: Profile, plan: Plan) -> None:
        """Say where numbers were made of what may not have been meant as numbers."""
        padded = profile.whole and profile.sightings.get("padded")
        if padded and name not in self._arithmetic and not meanings.is_time(name):
            plan.cautions.append(
                f"{quoted(name)} was read as numbers, though {quoted(padded[2])} has a leading "
                "zero. If they are codes, pass it to --categorical or --drop."
            )
        elif name in self._header.partition:
            plan.decisions.append(f"{quoted(name)}: read the folders' names as numbers.")
        elif profile.declared or "text" in profile.sightings:
            what = "levels" if profile.declared else "text"
            plan.decisions.append(f"{quoted(name)}: read its {what} as numbers.")
