"""Which spellings are one level."""

import re
import unicodedata
from collections.abc import Iterable

from linreg_jax.data.expressions import clean_name
from linreg_jax.data.messages import listed, option, quoted
from linreg_jax.data.notes import Notes


def level_key(spelling: str) -> str:
    """Give one key to spellings that differ only in case or spaces, and to 2, 02 and 2.0.

    So too to a date and its midnight, however many zeros follow the seconds.
    """
    key = unicodedata.normalize("NFKC", clean_name(spelling)).casefold()
    if time := re.fullmatch(r"(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d:\d\d)(\.0+)?", key):
        return f"{time[1]} {time[2]}".removesuffix(" 00:00:00")
    code = re.fullmatch(r"(-?)0*(\d+)([.,]00?)?", key)
    return code[1] + code[2] if code else key


def name_merged(name: str, groups: Iterable[list[str]], notes: Notes) -> None:
    merged = [
        group
        for group in groups
        if len({re.sub(r"(?<=\d)[.,]00?$", "", spelling) for spelling in group}) > 1
    ]
    if merged:
        shown = "; ".join(f"{listed(group[1:], 3)} as {quoted(group[0])}" for group in merged[:5])
        more = f"; and so for {len(merged) - 5:,} more levels" if len(merged) > 5 else ""
        notes.cautions.append(
            f"{quoted(name)}: read {shown}{more}. "
            f"To keep such spellings apart, pass {option('spellings', 'keep')}."
        )
