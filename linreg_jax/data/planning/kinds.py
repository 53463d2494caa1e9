"""Decide which columns are used, and whether each is numbers, dates or a category."""

import itertools
import re
from collections.abc import Callable

import pyarrow as pa

from linreg_jax.data.cells.levels import level_keys
from linreg_jax.data.cells.numbers import looks_numeric
from linreg_jax.data.fragment import Header
from linreg_jax.data.messages import option, quoted
from linreg_jax.data.notes import Notes
from linreg_jax.data.planning import meanings
from linreg_jax.data.planning.profiles import Profile, Sighting
from linreg_jax.data.planning.roles import Roles
from linreg_jax.data.planning.survey import Survey

MAX_UNASKED_LEVELS = 100

_MAX_WORDED_LEVELS = 20


class Kinds:
    def __init__(self, roles: Roles, header: Header) -> None:
        self._roles, self._header, self._sparse = roles, header, set(roles.selection.sparse)
        is_spare = {*header.unnamed, "index"}.__contains__
        self._leading = set(itertools.takewhile(is_spare, header.columns))

    def of(self, survey: Survey, place: Callable[[Sighting], str], notes: Notes) -> dict[str, str]:
        """Give the kind of each variable that is used, and say why the others are not."""
        kinds, counter = {}, self._row_counter(survey)
        for name in self._roles.variables:
            if name in self._sparse or name in self._roles.derived:
                kinds[name] = "category" if self._is_categorical(name) else "number"
                continue
            kind = self._kind(name, survey.profiles[name])
            total = meanings.row_of_totals(survey.profiles[name])
            if total and name not in self._roles.categorical:
                raise ValueError(
                    f"{place(total)}: this looks like a row of totals, because it is labelled "
                    f"{quoted(total[2])}. Remove it or, if it is data, pass "
                    f"{option('categorical', name)}."
                )
            word = survey.profiles[name].sightings.get("word")
            if kind == "number" and word and word[2] in self._header.columns:
                raise ValueError(
                    f"{place(word)}: this looks like a second header, unlike the first. "
                    "Put each table in a file of its own."
                )
            if kind == "category" and (odd := _without_unit(survey.profiles[name])):
                has_many = len(survey.profiles[name].spellings) > _MAX_WORDED_LEVELS
                (notes.cautions if has_many else notes.decisions).append(
                    f"{quoted(name)} was read as text, since {quoted(odd[2])} at {place(odd)} is "
                    f"not in {survey.profiles[name].unit}, as most are."
                )
            if name == counter:
                notes.cautions.append(f"Left out {quoted(name)}: it counts the rows. {_way_in()}.")
            elif not (reason := self._reason_to_leave(name, survey)):
                kinds[name] = kind
            elif name in self._roles.named:
                raise ValueError(f"The column {quoted(name)} cannot be used: {reason}.")
            elif kind != "empty" or name not in self._header.unnamed:
                notes.cautions.append(f"Left out {quoted(name)}: {reason}.")
        return kinds

    def _is_categorical(self, name: str) -> bool:
        if name in self._roles.categorical and name in self._roles.formulas:
            raise self._arithmetic_refused(name)
        if name in self._roles.categorical and name in self._roles.amounts:
            raise ValueError(f"{quoted(name)} must be a number here, so it cannot be a category.")
        return name in self._roles.categorical

    def _arithmetic_refused(self, name: str) -> ValueError:
        return ValueError(
            f"{quoted(name)} is a category, so {quoted(self._roles.formulas[name])} cannot do "
            f"arithmetic on it. It can only multiply other columns, as in {quoted(f'x*{name}')}. "
            "If its levels are amounts, convert it to numbers in the table."
        )

    def _kind(self, name: str, profile: Profile) -> str:
        if profile.declared == "nested":
            return "nested"
        if profile.numbers + profile.words == 0:
            return "empty"
        if self._is_categorical(name):
            return "category"
        if meanings.holds_dates(name, profile) and profile.declared != "category":
            return "date"
        words = [text for text in profile.spellings if not looks_numeric(text)]
        # A few marks such as "-" or "<5" stand in for numbers, however often they occur.
        marks = profile.numbers and len(words) <= 2 and not any(map(str.isalpha, "".join(words)))
        is_text = bool(profile.words > profile.numbers and not marks)
        # "1 year" beside "2 years" is a level, but a named column of many values has a slip.
        is_slip = name in self._roles.named and len(profile.spellings) > _MAX_WORDED_LEVELS
        is_text |= _without_unit(profile) is not None and not is_slip
        is_declared = profile.declared == "category"
        if name in self._roles.formulas and (is_declared or not profile.numbers):
            raise self._arithmetic_refused(name)
        are_codes = not profile.words and meanings.holds_codes(name, profile)
        is_category = is_declared or is_text or are_codes
        return "category" if is_category and name not in self._roles.amounts else "number"

    def may_be_index(self, name: str) -> bool:
        is_suspect = name in self._leading or meanings.is_identifier(name)
        return is_suspect and name not in self._roles.named

    def _row_counter(self, survey: Survey) -> str | None:
        """Find a first column that only counts the rows, beside other features."""
        name = next((c for c in self._header.columns if c not in self._leading), "")
        if name in self._roles.named or name in self._sparse or name not in self._roles.variables:
            return None
        is_variable = self._header.has_header and re.fullmatch(r"x\d*", name)
        if is_variable or self.may_be_index(name):
            return None
        others = (f.name for f in self._roles.features if f.name != name)
        left_out = (c in survey.profiles and self._reason_to_leave(c, survey) for c in others)
        counts = meanings.counts_rows(name, survey.profiles[name])
        return name if counts and not all(left_out) else None

    def _reason_to_leave(self, name: str, survey: Survey) -> str | None:
        kind = self._kind(name, profile := survey.profiles[name])
        if kind in ("empty", "nested"):
            return "it has no values" if kind == "empty" else "it holds neither numbers nor text"
        if name in self._roles.named:
            return None
        if kind == "date":
            return f"it holds dates. {_way_in()}"
        is_unnamed = name in self._header.unnamed
        is_index = self.may_be_index(name) and profile.whole and name not in survey.declared
        if is_index and (kind == "number" or not is_unnamed):
            return f"it is an {'unnamed index' if is_unnamed else 'identifier'}. {_way_in()}"
        if kind != "category":
            return None
        if name in survey.declared:
            what, levels = "a category", len(survey.declared[name])
        else:
            what = "text" if profile.words else "a code"
            levels = len(level_keys(pa.array(profile.spellings, pa.string())).unique())
            if levels > MAX_UNASKED_LEVELS:
                return f"it is {what} with over {MAX_UNASKED_LEVELS} levels. {_way_in()}"
        present = profile.numbers + profile.words
        if levels > max(present / 2, 5) or levels == present > 2:
            return f"it is {what} with {levels:,} levels in {present:,} rows. {_way_in()}"
        return None


def _without_unit(profile: Profile) -> Sighting | None:
    """Find a cell that lacks the word which follows the other numbers."""
    return (profile.sightings.get("word") or profile.units.get("")) if profile.unit else None


def _way_in() -> str:
    return f"Name it with {option('features')} to use it"
