"""Check a column that is used as numbers, and say how it was read."""

from collections.abc import Callable

from linreg_jax.data.cells.numbers import DURATION, TRUTH
from linreg_jax.data.messages import counted, option, quoted
from linreg_jax.data.notes import Notes
from linreg_jax.data.planning import meanings
from linreg_jax.data.planning.profiles import Profile, Sighting
from linreg_jax.data.schema import Column

_UNIT_MEANINGS = {"%": "12% as 0.12", TRUTH: "true as 1 and false as 0", DURATION: "as days"}


def number_column(
    name: str, profile: Profile, may_be_codes: bool, place: Callable[[Sighting], str], notes: Notes
) -> Column:
    if word := profile.sightings.get("word"):
        codes = f" If they are codes, pass {option('categorical', name)}." * may_be_codes
        way_out = f"Correct it, or pass {option('na', word[2])}.{codes}"
        what = f"a number in {profile.unit}" if profile.unit else "a number"
        raise ValueError(
            f"{place(word)}: {quoted(word[2])} in column {quoted(name)} is not {what}. "
            + (way_out if profile.numbers else "The whole column is text.")
        )
    _check_units(name, profile, place, notes)
    padded = profile.whole and profile.sightings.get("padded")
    if padded and may_be_codes and not meanings.is_time(name):
        notes.cautions.append(
            f"{quoted(name)} was read as numbers, though {quoted(padded[2])} has a leading zero. "
            f"If they are codes, pass {option('categorical', name)} or {option('drop', name)}."
        )
    elif "folder" in profile.sightings:
        notes.decisions.append(f"{quoted(name)}: read the folders' names as numbers.")
    elif profile.declared or "text" in profile.sightings:
        what = "levels" if profile.declared else "text"
        notes.decisions.append(f"{quoted(name)}: read its {what} as numbers.")
    _point_out_codes(name, profile, notes)
    return Column(name, bounds=profile.bounds, unit=profile.unit)


def _check_units(
    name: str, profile: Profile, place: Callable[[Sighting], str], notes: Notes
) -> None:
    units = profile.units
    if len(units) > 1 and (
        len(units.keys() - {""}) > 1 or units.keys() & {"%", TRUTH, profile.unit}
    ):
        one, other = sorted(units.values(), key=lambda at: at[1])[:2]
        raise ValueError(
            f"{place(other)}: {quoted(other[2])} in column {quoted(name)} is not in the same "
            f"unit as {quoted(one[2])} elsewhere. Write the whole column in one unit."
        )
    for unit in units.keys() - {""}:
        meaning = _UNIT_MEANINGS.get(unit, f"without its {unit}")
        notes.decisions.append(f"{quoted(name)}: read {meaning}.")


def _point_out_codes(name: str, profile: Profile, notes: Notes) -> None:
    for code, count in profile.codes.items():
        gap = max(profile.low - float(code), float(code) - profile.high)
        stands_out = gap > profile.high - profile.low or float(code) < 0 <= profile.low
        if count > 1 and profile.low < profile.high and stands_out:
            notes.cautions.append(
                f"{quoted(name)} has {code} in {counted(count, 'row')}, far from its other "
                f"values. If that means missing, pass {option('na', code)}."
            )
