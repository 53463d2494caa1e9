"""Keep the rows that lack a feature's value."""

import dataclasses

import numpy as np

from linreg_jax.data.cells.dates import part_of
from linreg_jax.data.messages import tallied
from linreg_jax.data.notes import Notes
from linreg_jax.data.planning.survey import Survey
from linreg_jax.data.schema import Column, gap_indicator

_GAP = "(missing)"


def with_fill(column: Column, survey: Survey) -> Column:
    """Give a category a last level for its gaps, if it has any, and other columns their middle.

    Beside an indicator any number would do, but the mean keeps the scale on which penalties act.
    """
    if column.kind == "category":
        if column.source not in survey.filled:
            return dataclasses.replace(column, fill=-1)
        label = _GAP if "na" in column.levels or "NA" in column.labels else "NA"
        levels, labels = (*column.levels, _GAP), (*column.labels, label)
        return dataclasses.replace(column, levels=levels, labels=labels, fill=len(column.levels))
    if column.derived:
        middle = part_of(np.mean([column.bounds or (0, 0)], axis=1), column.derived[0])[0]
    elif column.kind == "date":
        middle = np.mean(column.bounds or 0)
    else:
        profile = survey.profiles[column.name]
        middle = np.clip(profile.sum / profile.numbers, *profile.bounds)
    return dataclasses.replace(column, fill=float(middle))


def indicators(columns: list[Column], survey: Survey, notes: Notes) -> list[Column]:
    """Give a column for the gaps of each that has no level for them."""
    if survey.filled:
        notes.decisions.append(
            f"Kept the rows with gaps: {tallied(survey.filled)}. In a category they are the level "
            '"NA". A number takes its mean there, and has an indicator for them.'
        )
    sources = dict.fromkeys(column.source for column in columns if column.kind != "category")
    return [gap_indicator(source) for source in sources if source in survey.filled]
