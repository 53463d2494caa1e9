"""A category's levels, from the spellings that were seen."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linreg_jax.data.cells import texts
from linreg_jax.data.cells.levels import UNTIDY, LevelIndex, level_keys
from linreg_jax.data.expressions import clean_name
from linreg_jax.data.messages import listed, option, quoted
from linreg_jax.data.notes import Notes
from linreg_jax.data.planning.tally import Tally
from linreg_jax.data.schema import Column
from linreg_jax.data.spellings import name_merged

_SHOWN = 5


class _Levels(NamedTuple):
    keys: pa.Array
    labels: pa.Array


def with_levels(column: Column, tally: Tally, notes: Notes) -> Column:
    """Make a level of each spelling if they are `exact`, and else of each group of alike ones."""
    values, counts = tally.counted()
    if values.type == pa.int64():
        found = _Levels(*2 * [pa.array(np.sort(values.to_numpy())).cast(pa.string())])
    else:
        found = _exact(values) if column.exact else _merged(column.name, values, counts, notes)
    labels = tuple(texts.as_list(found.labels))
    levels = labels if found.keys.equals(found.labels) else tuple(texts.as_list(found.keys))
    return dataclasses.replace(column, levels=levels, labels=labels)


def with_baseline(column: Column, spelling: str) -> Column:
    """Put a level first."""
    (j,) = LevelIndex(column).numbers(pa.array([spelling]))
    if j < 0:
        raise ValueError(
            f"{option('baseline')} names {quoted(spelling)}, which is not a level of "
            f"{quoted(column.name)} in the rows that are fitted. Those are {listed(column.labels)}."
        )
    levels, labels = (
        (all_[j], *all_[:j], *all_[j + 1 :]) for all_ in (column.levels, column.labels)
    )
    fill = column.fill if column.fill != j else 0  # the level of the gaps is otherwise the last
    return dataclasses.replace(column, levels=levels, labels=labels, fill=fill)


def _in_order(
    spellings: pa.Array, ties: dict[str, pa.Array], direction: str
) -> tuple[_Levels, np.ndarray]:
    """Sort by key, as numbers if all are. Give also where each run of one key starts."""
    columns = {"key": (keys := level_keys(spellings))}
    if texts.matching(keys, r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$|^-?inf$").all():
        columns = {"number": keys.cast(pa.float64())} | columns
    directions = [(key, "ascending") for key in columns] + [(key, direction) for key in ties]
    order = pc.sort_indices(pa.table(columns | ties), directions)
    keys = keys.take(order)
    is_first = np.r_[True, texts.as_mask(pc.not_equal(keys[1:], keys[:-1]))][: len(keys)]
    return _Levels(keys, spellings.take(order)), np.flatnonzero(is_first)


def _exact(spellings: pa.Array) -> _Levels:
    levels, starts = _in_order(spellings, {"spelling": spellings}, "ascending")
    return levels if len(starts) == len(spellings) else levels._replace(keys=levels.labels)


def _merged(name: str, spellings: pa.Array, counts: np.ndarray, notes: Notes) -> _Levels:
    """Label each level with its commonest spelling."""
    ties = {"count": pa.array(counts), "spelling": spellings}
    (keys, spellings), starts = _in_order(spellings, ties, "descending")
    levels = _Levels(keys.take(starts), texts.mended(spellings.take(starts), UNTIDY, clean_name))
    runs = np.c_[starts, np.diff(starts, append=len(spellings))]
    name_merged(name, (texts.as_list(spellings.slice(*run)) for run in runs[runs[:, 1] > 1]), notes)
    _name_slips(name, levels, notes)
    return levels


def _name_slips(name: str, levels: _Levels, notes: Notes) -> None:
    keys, labels = levels
    if errors := texts.as_list(labels.filter(texts.matching(labels, r"^#[A-Z/0]+[!?]$"))):
        notes.cautions.append(
            f"{quoted(name)} has {listed(errors)} as a level. "
            f"If that means missing, pass {option('na', errors[0])}."
        )
    if (bare := pc.utf8_trim(keys, ".,;:!'\"")).equals(keys):
        return
    firsts = pc.index_in(bare, bare).to_numpy()
    for j in np.flatnonzero(firsts != np.arange(len(firsts)))[:_SHOWN]:
        twins = texts.as_list(labels.take([firsts[j], j]))
        notes.cautions.append(f"{quoted(name)} has the levels {listed(twins)}. Is one a slip?")


def describe(column: Column, rows: int, notes: Notes) -> None:
    name, labels = column.name, column.labels
    if not column.has_baseline:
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
