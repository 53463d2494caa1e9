"""Make a schema from a survey."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from linreg_jax.data.cells import dates
from linreg_jax.data.cells.column import Cells
from linreg_jax.data.expressions import Expression
from linreg_jax.data.formulas import BACKTICKED
from linreg_jax.data.fragment import Batch, Header
from linreg_jax.data.messages import counted, listed, option, quoted
from linreg_jax.data.notes import Notes
from linreg_jax.data.options import Reading, Request
from linreg_jax.data.planning import gaps, meanings
from linreg_jax.data.planning.date_columns import date_column
from linreg_jax.data.planning.kinds import Kinds
from linreg_jax.data.planning.levels import describe, with_baseline, with_levels
from linreg_jax.data.planning.number_columns import number_column
from linreg_jax.data.planning.profiles import Profile, Sighting, presence, profile
from linreg_jax.data.planning.roles import Roles
from linreg_jax.data.planning.survey import Survey, check_levels
from linreg_jax.data.planning.tally import Tally
from linreg_jax.data.schema import Column, Schema, gap_indicator

_SUM = rf"{BACKTICKED}( ?\+ ?{BACKTICKED})+"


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
    read = (column for column in schema.columns if column != gap_indicator(column.source))
    return [(column.name, column.kind, column.date_order) for column in read]


def _about_sums(features: Sequence[Expression]) -> list[str]:
    """In R's formulas, a + b is two terms."""
    if len(features) != 1 or not re.fullmatch(_SUM, features[0].formula):
        return []
    return [
        f"The only feature is the sum {quoted(features[0].name)}. For a coefficient of each "
        f"column, name each separately in {option('features')}."
    ]


class Planner:
    def __init__(self, request: Request, reading: Reading, header: Header) -> None:
        self._reading, self._header = reading, header
        try:
            self.roles = Roles(request, header, keeps_gaps=reading.missing == "keep")
        except ValueError as error:
            raise ValueError(f"{error}{header.doubt}") from None
        self._has_intercept = request.intercept or bool(request.absorb)
        self._kinds = Kinds(self.roles, header)
        self._sparse = set(self.roles.selection.sparse)

    def survey(self, batch: Batch, cells: Mapping[str, Cells]) -> Survey:
        """Find what `plan` needs to know of a batch."""
        survey, roles = Survey(), self.roles
        for name, column in cells.items():
            is_named = name in roles.named
            may_be_levels = name not in roles.amounts and name not in roles.dates
            is_declared = column.declared == "category" and may_be_levels
            if is_declared or (name in roles.selection.categories and may_be_levels):
                survey.profiles[name] = presence(column)
            else:
                may_be_index = self._kinds.may_be_index(name)
                survey.profiles[name] = profile(name, cells, batch, is_named, may_be_index)
                if roles.keeps_gaps:
                    numbers = column.numbers[np.isfinite(column.numbers)]
                    survey.profiles[name].sum = float(numbers.sum())
            if is_declared and not is_named and name not in roles.keys:
                survey.declared[name] = Tally.of(column, ~column.missing)
        return survey

    def plan(self, survey: Survey, place: Callable[[Sighting], str]) -> Plan:
        if survey.rows == 0:
            raise ValueError("The table has no rows of data.")
        plan, roles = Plan(), self.roles
        if index := [
            n for n in self._header.pandas_index if roles.chooses and n not in roles.named
        ]:
            plan.decisions.append(f"Left out the index that pandas stored: {listed(index)}.")
        if roles.set_aside:
            plan.decisions.append(
                f"Left out {listed(roles.set_aside)}, by which the rows are weighted or grouped. "
                f"To fit such a column too, name it in {option('features')}."
            )
        plan.cautions += _about_sums(roles.features)
        kinds = self._kinds.of(survey, place, plan)
        features = tuple(f for f in roles.features if all(name in kinds for name in f.columns))
        if not (roles.features or roles.chooses or roles.absorbed):
            raise ValueError("features is empty. Name at least one, or pass None for all columns.")
        if not features and (not roles.absorbed or roles.features):
            raise ValueError(" ".join(["No column is left to use as a feature.", *plan.cautions]))

        without_baseline = {*roles.absorbed, *self._in_place_of_intercept(features, kinds)}
        columns = []
        for name, kind in kinds.items():
            if name in self._sparse:
                column = Column(name, sparse=True)
            elif name in roles.derived:
                column = self._date_part(name, survey, place, plan)
            elif kind == "date":
                column = self._date(name, survey, place, plan)
            elif kind == "number":
                may_be_codes = name not in roles.amounts
                column = number_column(name, survey.profiles[name], may_be_codes, place, plan)
            else:
                column = Column(name)
            if kind == "category":
                column = self._category(column, name not in without_baseline, survey, plan)
            elif name not in self._sparse:
                column = self._with_fill(column, survey)
            columns.append(column)
        indicators = gaps.indicators(columns, survey, plan)
        features += tuple(Expression.of_column(column.name) for column in indicators)
        plan.schema = Schema(
            (*columns, *indicators),
            features,
            roles.targets,
            roles.weights,
            tuple(map(str, self._reading.na)),
            survey.decimal_commas,
            roles.absorbed,
        )
        for term in plan.schema.terms:
            check_levels(term.feature.name, math.prod(term.shape))
        return plan

    def _in_place_of_intercept(
        self, features: Sequence[Expression], kinds: Mapping[str, str]
    ) -> tuple[str, ...]:
        """Without an intercept, find the category that needs an indicator for every level."""
        only_levels = [f for f in features if all(kinds[c] == "category" for c in f.columns)]
        if self._has_intercept or not only_levels:
            return ()
        return min((feature.columns for feature in only_levels), key=len)[:1]

    def _date(
        self, name: str, survey: Survey, place: Callable[[Sighting], str], plan: Plan
    ) -> Column:
        order = self._reading.dates
        column, plan.short_years[name] = date_column(
            name, survey.profiles[name], order, place, plan
        )
        return column

    def _date_part(
        self, name: str, survey: Survey, place: Callable[[Sighting], str], plan: Plan
    ) -> Column:
        _, source = derived = self.roles.derived[name]
        if not meanings.holds_dates("date", survey.profiles[source]):
            raise ValueError(
                f"{quoted(name)} needs dates, and {quoted(source)} holds none. "
                "Write them as 2024-12-31."
            )
        of_dates = Plan()
        dates = self._date(source, survey, place, of_dates)
        plan.short_years[name] = of_dates.short_years[source]
        plan.cautions += [caution for caution in of_dates.cautions if caution not in plan.cautions]
        return dataclasses.replace(dates, name=name, kind="number", derived=derived)

    def _with_fill(self, column: Column, survey: Survey) -> Column:
        is_filled = self.roles.keeps_gaps and column.source in self.roles.fillable
        return gaps.with_fill(column, survey) if is_filled else column

    def _category(self, column: Column, has_baseline: bool, survey: Survey, plan: Plan) -> Column:
        name, roles = column.name, self.roles
        profile = Profile() if column.derived else survey.profiles[name]
        padded = profile.sightings.get("padded")
        if padded and not profile.words and name not in roles.categorical:
            plan.decisions.append(
                f"{quoted(name)}: read as codes, since {quoted(padded[2])} has a leading zero. "
                f"For one slope, pass {option('features', f'1*{name}')}."
            )
        exact = profile.declared == "category" or self._reading.spellings == "keep"
        column = dataclasses.replace(
            column, kind="category", has_baseline=has_baseline, exact=exact
        )
        check_levels(name, len(tally := survey.levels.get(name, Tally())))
        column = self._with_fill(with_levels(column, tally, plan), survey)
        if name in roles.baselines and column.levels:
            column = with_baseline(column, roles.baselines[name])
        if name in roles.absorbed:
            plan.decisions.append(
                f"{quoted(name)}: absorbed {counted(len(column.labels), 'level')}."
            )
        elif roles.chooses or Expression.of_column(name) in roles.features:
            describe(column, survey.rows - survey.dropped, plan)
        else:
            plan.decisions.append(f"{quoted(name)}: a category of {listed(column.labels, 6)}.")
        return column
