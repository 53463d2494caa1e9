"""What a column stands for, if not a measurement: identifiers, codes, dates, a count of rows."""

import re

from linreg_jax.data.planning.profiles import MAX_SPELLINGS, Profile, Sighting

_MIN_COUNT = 5
"""Fewer rows go up by one too often by chance."""
_MIN_SCALE = 12
"""So many values that lie close together are a scale, as the months are."""

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid)|id[ _.-].*|row[ _]?(names?|number))|.*[a-z]I[dD]"
)
_TIME = re.compile(
    r"t|hh|mm|dd|yy|mo|mon|mnth|doy|time(stamp|step|point)|trend|elapsed|age"
    r"|(time|year|yr|quarter|qtr|month|week|wk|day|hour|hr|minute|min|second|sec)s?"
    r"|(period|step|epoch|iter|iteration|trial|round|cycle|wave|season|session|visit|generation)s?"
    r"|jahr|monat|woche|tag|stunde|zeit|année|annee|mois|semaine|jour|heure|temps|año|ano|mes"
    r"|semana|día|dia|hora|tiempo"
)
_DATE = re.compile(r"\w*date\w*|dt|datum|fecha|stamp|\w*yymmdd|ymd|dob|born|birth\w*|start|end")
_CODE = re.compile(
    r"\w*code|zip|postal|plz|fips|id|no|nr|key|sku|account|phone|state|county|tract|district|region"
    r"|store|branch|site|station|plant|dept|department|group|class|type|category|product"
)


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def counts_rows(name: str, profile: Profile) -> bool:
    """Tell whether a column runs 0, 1, 2, … or 1, 2, 3, …, and is not named as time."""
    counts = profile.consecutive and profile.longest_run >= _MIN_COUNT and profile.low in (0, 1)
    return counts and not (profile.declared or profile.words or is_time(name))


def holds_codes(name: str, profile: Profile) -> bool:
    """Tell codes with leading zeros, such as 02134, from months and measurements of one width."""
    if "padded" not in profile.sightings or not profile.whole or profile.low < 0:
        return False
    if _has_word(name, _CODE) or is_identifier(name):
        return True
    levels, rows = len(profile.spellings), sum(profile.spellings.values())
    rarely_repeat = levels > max(rows / 2, 5) or levels >= min(rows, MAX_SPELLINGS)
    fill_their_range = levels >= max(_MIN_SCALE, (profile.high - profile.low) / 4)
    return not (is_time(name) or rarely_repeat or fill_their_range)


def holds_dates(name: str, profile: Profile) -> bool:
    """Numbers such as 20241231 are dates only under a name for one."""
    if profile.compact_dates == profile.numbers > 0 and not profile.words:
        return _has_word(name, _DATE) or is_time(name)
    return profile.declared == "date" or 2 * profile.dates > profile.numbers + profile.words


def row_of_totals(profile: Profile) -> Sighting | None:
    """Find a row labelled as a total, unless that is a level among others that repeat."""
    if not profile.totals:
        return None
    levels, rows = len(profile.spellings), sum(profile.spellings.values())
    is_level = profile.words > profile.numbers and (2 * levels <= rows or levels == 2)
    is_level &= profile.totals > 1 or levels == 2
    return profile.sightings.get("sum") or (None if is_level else profile.sightings.get("total"))


def is_time(name: str) -> bool:
    return _has_word(name, _TIME)


def _has_word(name: str, words: re.Pattern[str]) -> bool:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return any(map(words.fullmatch, re.findall(r"[^\W\d_]+", spaced)))
