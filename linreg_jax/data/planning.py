"""Decide from a survey which columns to use, and as what."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from linreg_jax.data.expressions import Expression, clean_name, known_column, parse
from linreg_jax.data.messages import counted, listed, quoted
from linreg_jax.data.numbers import TRUTH, looks_numeric
from linreg_jax.data.options import Reading, Request
from linreg_jax.data.schema import Column, Schema, columns_of, level_key
from linreg_jax.data.survey import Profile, Sighting, Survey

MAX_UNASKED_LEVELS = 100

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid)|id[ _.-].*|row[ _]?(names?|number))|.*[a-z]I[dD]"
)


@dataclasses.dataclass
class Plan:
    schema: Schema
    decisions: list[str]
    """What was done with a column that is used."""
    cautions: list[str]
    """What was left out, or looks wrong."""


class Planner:
    """Holds the user's request, checked against the table's columns."""

    def __init__(
        self, request: Request, reading: Reading, columns: Sequence[str], unnamed: Sequence[str]
    ) -> None:
        self._reading, self._unnamed = reading, unnamed
        self._leading = set(itertools.takewhile({*unnamed, "index"}.__contains__, columns))
        self._intercept = request.intercept
        self._categorical = {
            known_column(clean_name(name), columns) for name in request.categorical
        }
        dropped = {known_column(clean_name(name), columns) for name in request.drop}
        self.targets = tuple(parse(text, columns) for text in request.targets)
        self.weights = None if request.weights is None else parse(request.weights, columns)
        features = [parse(text, columns) for text in request.features]
        for formula, count in Counter(e.formula for e in (*features, *self.targets)).items():
            if count > 1:
                raise ValueError(f"{formula} is named twice among the features and the target.")

        self.chooses = not features
        roles = columns_of([*self.targets, self.weights])
        self.named = {*roles, *columns_of(features), *self._categorical}
        others = [Expression.of_column(name) for name in columns if name not in roles]
        self._features = [f for f in features or others if f.name not in dropped]
        self._arithmetic = {*roles, *columns_of([f for f in features if not f.is_column])}
        self.needed = columns_of([*self._features, *self.targets, self.weights])

    def may_be_index(self, name: str) -> bool:
        return name not in self.named and (
            name in self._leading or bool(_IDENTIFIER.fullmatch(name))
        )

    def plan(self, survey: Survey, place: Callable[[Sighting], str]) -> Plan:
        if survey.rows == 0:
            raise ValueError("The table has no rows of data.")
        plan = Plan(Schema((), (), ()), [], [])
        columns: dict[str, Column] = {}
        for name in self.needed:
            profile = survey.profiles[name]
            kind = self._kind(name, profile)
            if (total := profile.sightings.get("total")) and name not in self._categorical:
                raise ValueError(
                    f"{place(total)}: this looks like a row of totals, because it is labelled "
                    f"{quoted(total[2])}. Remove it or, if it is data, pass {quoted(name)} to "
                    "--categorical or --drop."
                )
            if reason := self._reason_to_leave(name, kind, profile):
                if name in self.named:
                    raise ValueError(f"The column {quoted(name)} cannot be used: {reason}.")
                if kind != "empty" or name not in self._unnamed:
                    plan.cautions.append(f"Left out {quoted(name)}: {reason}.")
            elif kind == "category":
                has_baseline = self._intercept or any(
                    c.kind == "category" for c in columns.values()
                )
                columns[name] = _category(name, survey.levels.get(name, {}), has_baseline, plan)
            elif kind == "date":
                columns[name] = self._date(name, profile, place, plan)
            else:
                columns[name] = self._number(name, profile, place, plan)
        features = tuple(f for f in self._features if all(name in columns for name in f.columns))
        if not features:
            raise ValueError(" ".join(["No column is left to use as a feature.", *plan.cautions]))
        na = tuple(map(str, self._reading.na))
        plan.schema = Schema(
            tuple(columns.values()), features, self.targets, self.weights, na, survey.decimal_commas
        )
        return plan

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
        if profile.declared == "date" or 2 * profile.dates > present:
            return "date"
        words = [text for text in profile.spellings if not looks_numeric(text)]
        # A few marks such as "-" or "<5" stand in for numbers, however often they occur.
        marks = profile.numbers and len(words) <= 2 and not any(map(str.isalpha, "".join(words)))
        is_text = profile.declared == "category" or (2 * profile.words > present and not marks)
        return "category" if is_text and name not in self._arithmetic else "number"

    def _reason_to_leave(self, name: str, kind: str, profile: Profile) -> str | None:
        if kind in ("empty", "nested"):
            return "it has no values" if kind == "empty" else "it holds neither numbers nor text"
        if name in self.named:
            return None
        way_in = "Name it with --feature to use it"
        if kind == "date":
            return f"it holds dates. {way_in}"
        if (
            self.may_be_index(name)
            and profile.whole
            and (kind == "number" or name not in self._unnamed)
        ):
            return (
                f"it is an {'unnamed index' if name in self._unnamed else 'identifier'}. {way_in}"
            )
        levels = len(set(map(level_key, profile.spellings)))
        present = profile.numbers + profile.words
        if kind == "category" and levels > MAX_UNASKED_LEVELS:
            return f"it is text with over {MAX_UNASKED_LEVELS} levels. {way_in}"
        if kind == "category" and (levels > max(present / 2, 5) or levels == present > 2):
            return f"it is text with {levels} levels in {present} rows. {way_in}"
        return None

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
            meaning = {"%": "12% as 0.12", TRUTH: "true as 1 and false as 0"}.get(unit)
            plan.decisions.append(f"{quoted(name)}: read {meaning or f'without its {unit}'}.")
        for code, count in profile.codes.items():
            gap = max(profile.low - float(code), float(code) - profile.high)
            stands_out = gap > profile.high - profile.low or float(code) < 0 <= profile.low
            if count > 1 and profile.low < profile.high and stands_out:
                plan.cautions.append(
                    f"{quoted(name)} has {code} in {counted(count, 'row')}, far from its other "
                    f"values. If that means missing, pass --na={code}."
                )
        return Column(name, bounds=_bounds(profile))

    def _date(
        self, name: str, profile: Profile, place: Callable[[Sighting], str], plan: Plan
    ) -> Column:
        seen, order = profile.sightings, self._reading.dates
        order = order or ("dmy" if "not mdy" in seen else "mdy" if "not dmy" in seen else None)
        if order is None and "either" in seen:
            raise ValueError(
                f"{place(seen['either'])}: the date {quoted(seen['either'][2])} in column "
                f"{quoted(name)} may have its day or its month first. Pass --dates dmy or mdy."
            )
        low, high = profile.days.get(order or "dmy") or _bounds(profile)
        if low > high:  # none is a date in this order, and encoding will name the first
            return Column(name, "date", date_order=order)
        first, last = (np.datetime64(int(days // 1), "D") for days in (low, high))
        plan.decisions.append(
            f"{quoted(name)}: dates from {first} to {last}, in days since 1970-01-01."
        )
        return Column(name, "date", date_order=order, bounds=(low, high))


def _bounds(profile: Profile) -> tuple[float, float]:
    codes = list(map(float, profile.codes))
    return min([profile.low, *codes]), max([profile.high, *codes])


def _category(name: str, spellings: dict[str, int], has_baseline: bool, plan: Plan) -> Column:
    by_count = sorted(spellings, key=lambda spelling: (spellings[spelling], spelling))
    commonest = {level_key(spelling): clean_name(spelling) for spelling in by_count}
    try:
        levels = sorted(sorted(commonest), key=float)
    except ValueError:
        levels = sorted(commonest)
    labels = [commonest[level] for level in levels]
    if not has_baseline:
        plan.decisions.append(f"{quoted(name)}: a category, with a term for each level.")
    elif len(labels) == 1:
        plan.cautions.append(
            f"{quoted(name)} is {quoted(labels[0])} in every row, so it has no term."
        )
    elif labels:
        plan.decisions.append(
            f"{quoted(name)}: a category, with {listed(labels[1:], 6)} against {quoted(labels[0])}."
        )
    if len(labels) > max(sum(spellings.values()) / 2, 3):
        plan.cautions.append(
            f"{quoted(name)} has a level for nearly each row, so it fits those exactly."
        )
    if errors := [label for label in labels if re.fullmatch(r"#[A-Z/0]+[!?]", label)]:
        plan.cautions.append(
            f"{quoted(name)} has {listed(errors)} as a level. If that means missing, see --na."
        )
    bare: dict[str, str] = {}
    for level, label in zip(levels, labels, strict=True):
        letters = level.strip(".,;:!'\"")
        if (twin := bare.setdefault(letters, label)) != label:
            plan.cautions.append(
                f"{quoted(name)} has the levels {listed([twin, label])}. Is one a slip?"
            )
    return Column(name, "category", tuple(levels), has_baseline, labels=tuple(labels))


def account_for_rows(survey: Survey, plan: Plan) -> None:
    """Say which rows were dropped, or refuse if that is most of them."""
    if survey.blank:
        plan.decisions.append(f"Skipped {counted(survey.blank, 'empty row')}.")
    if not survey.dropped:
        return
    worst = Counter(survey.missing).most_common()
    causes = ", ".join(f"{quoted(name)} in {count:,}" for name, count in worst[:12])
    causes += ", …" if len(worst) > 12 else ""
    rows = f"{survey.dropped:,} of {counted(survey.rows, 'row')}"
    if 2 * survey.dropped > survey.rows:
        raise ValueError(
            f"{rows} lack a value, which is over half. Missing: {causes}. "
            "Leave such columns out with --drop, or remove those rows."
        )
    plan.cautions.append(f"Dropped {rows} for a missing value: {causes}.")
