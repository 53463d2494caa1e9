"""A category's levels, from the spellings that were seen."""

import re
from collections import defaultdict

from linreg_jax.data.expressions import clean_name
from linreg_jax.data.messages import counted, listed, quoted
from linreg_jax.data.notes import Notes
from linreg_jax.data.schema import Column, level_key


def category(
    name: str,
    spellings: dict[str, int],
    exact: bool,
    has_baseline: bool,
    absorbed: bool,
    notes: Notes,
) -> Column:
    """Make a level of each spelling if they are `exact`, and else of each group of alike ones."""
    alike = defaultdict(list)
    for spelling in sorted(spellings, key=lambda s: (spellings[s], s), reverse=True):
        alike[level_key(spelling)].append(spelling)
    try:
        keys = sorted(sorted(alike), key=float)
    except ValueError:
        keys = sorted(alike)
    if exact:
        labels = [spelling for key in keys for spelling in sorted(alike[key])]
    else:
        labels = [clean_name(alike[key][0]) for key in keys]
        name_merged(name, [alike[key] for key in keys], notes)
        _name_slips(name, keys, labels, notes)
    if absorbed:
        has_baseline = False
        notes.decisions.append(f"{quoted(name)}: absorbed {counted(len(labels), 'level')}.")
    else:
        _describe(name, labels, sum(spellings.values()), has_baseline, notes)
    levels = keys if len(keys) == len(labels) else labels
    return Column(name, "category", tuple(levels), has_baseline, labels=tuple(labels), exact=exact)


def name_merged(name: str, groups: list[list[str]], notes: Notes) -> None:
    merged = [
        f"{listed(group[1:], 3)} as {quoted(group[0])}"
        for group in groups
        if len({re.sub(r"(?<=\d)[.,]00?$", "", spelling) for spelling in group}) > 1
    ]
    if merged:
        more = f"; and so for {len(merged) - 5:,} more levels" if len(merged) > 5 else ""
        notes.cautions.append(
            f"{quoted(name)}: read {'; '.join(merged[:5])}{more}. "
            "To keep such spellings apart, pass --spellings keep."
        )


def _name_slips(name: str, keys: list[str], labels: list[str], notes: Notes) -> None:
    if errors := [label for label in labels if re.fullmatch(r"#[A-Z/0]+[!?]", label)]:
        notes.cautions.append(
            f"{quoted(name)} has {listed(errors)} as a level. If that means missing, see --na."
        )
    bare: dict[str, str] = {}
    for key, label in zip(keys, labels, strict=True):
        if (twin := bare.setdefault(key.strip(".,;:!'\""), label)) != label:
            notes.cautions.append(
                f"{quoted(name)} has the levels {listed([twin, label])}. Is one a slip?"
            )


def _describe(name: str, labels: list[str], rows: int, has_baseline: bool, notes: Notes) -> None:
    if not has_baseline:
        notes.decisions.append(f"{quoted(name)}: a category, with a term for each level.")
    elif len(labels) == 1:
        notes.cautions.append(
            f"{quoted(name)} is {quoted(labels[0])} in every row, so it has no term."
        )
    elif labels:
        notes.decisions.append(
            f"{quoted(name)}: a category, with {listed(labels[1:], 6)} against {quoted(labels[0])}."
        )
    if len(labels) > max(rows / 2, 3):
        notes.cautions.append(
            f"{quoted(name)} has a level for nearly each row, so it fits those exactly."
        )
