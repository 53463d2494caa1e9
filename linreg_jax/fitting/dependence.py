"""A sandwich's meat for rows that depend on each other: within clusters, or near in time."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.data.messages import counted, option
from linreg_jax.data.pipeline import overlapped
from linreg_jax.fitting.inference import Uncertainty, WhitenedFit
from linreg_jax.fitting.job import Job
from linreg_jax.solvers.factor import Whitener
from linreg_jax.solvers.sandwich import Fitted, Products
from linreg_jax.sources.source import Source
from linreg_jax.sources.tallies import Keyed, cache_sized_blocks, tally

FEW_CLUSTERS = 30

type Scores = Callable[[Rows], np.ndarray]
"""Gives each row's part of the gradient by [1, whitened x], with a column for each row."""


def scores(job: Job, fit: Whitener, target: int, slope: Callable[[Fitted], np.ndarray]) -> Scores:
    """Give them for one target's fit, under a loss with this slope."""
    expand = job.data.design.into(lambda rows: rows)
    products = Products(fit, 0, True, job.condensed.weight, lambda _: {})

    def of(block: Rows) -> np.ndarray:
        white, rows = products.fitted(expand(block._replace(y=block.y[:, [target]])))
        return rows.share * slope(rows) * np.vstack([np.ones(len(white)), white.T])

    return of


def errors(
    job: Job,
    white: WhitenedFit,
    breads: list[dict[str, np.ndarray]],
    each: list[Scores],
    exact: np.ndarray | bool = False,
) -> Uncertainty:
    """Give clustered or Newey and West's errors, from each target's bread and scores."""
    rows, lags = job.condensed.size, job.settings.lags
    if lags is None:
        sizes = [len(labels) for labels in job.source.key_labels]
        if (fewest := min(sizes)) < 2:
            raise ValueError("Clustered errors need two or more clusters, and all rows are in one.")
        keyed, parameters = job.source.with_keys(), _parameters(job)
        factor = fewest / (fewest - 1) * (rows - 1) / max(rows - parameters, 1)
        meats = [factor * meat for meat in _clustered(keyed, each, sizes)]
        kind, dof = "clustered", fewest - 1
        remark = f"Errors allow for {' and '.join(counted(size, 'cluster') for size in sizes)}."
    else:
        if lags >= rows:
            raise ValueError(
                f"{option('lags', lags)} needs more rows than lags, and there are {rows:,}."
            )
        meats = [rows / job.dof * _serial(job.source, of, lags) for of in each]
        kind, dof = "Newey-West", None
        remark = f"Errors allow for {counted(lags, 'lag')}, in the order of the rows."
    first = int(bool(job.source.taken_out) or not white.intercept)  # where the intercept is moot
    for meat in meats:
        meat[:first] = meat[:, :first] = 0
    job.notes.cautions += _cautions([meat[first:, first:] for meat in meats], dof)
    sums = [bread | {"meat": meat} for bread, meat in zip(breads, meats, strict=True)]
    return white.sandwich(kind, sums, exact, dof=dof, remark=remark, lags=lags)


def _cautions(meats: list[np.ndarray], dof: int | None) -> list[str]:
    cautions = []
    if dof is not None and dof + 1 < FEW_CLUSTERS:
        cautions.append(
            f"There are only {dof + 1} clusters. With fewer than about {FEW_CLUSTERS}, clustered "
            "errors tend to be too small."
        )
    values = np.linalg.eigvalsh(meats)
    if (values < -1e-9 * values[:, -1:]).any():
        cautions.append(
            "Clustering by two keys gave some combination of coefficients a negative variance, "
            "which was set to 0 and so widens some errors. If there are features for the levels "
            "of a key, absorb them instead. Or cluster by one key."
        )
    elif dof is not None and (values < 1e-12 * values[:, -1:]).any():
        cautions.append(
            "Some combination of coefficients has no clustered variance, as when a feature marks "
            "one cluster or there are more features than clusters. Errors that rest on it are too "
            "small."
        )
    return cautions


def _parameters(job: Job) -> int:
    """Count as fixest does: absorbed effects that are nested in the clusters cost nothing."""
    count, keys = job.condensed.size - job.dof - job.source.absorbed_dof, len(job.source.key_labels)
    if not (categories := job.source.taken_out):
        return count
    # A level lies within one cluster if a random number for each cluster does not vary in it.
    marks = [np.random.default_rng(0).normal(size=len(own)) for own in job.source.key_labels]

    def marked(block: Rows) -> Keyed:
        codes = block.y[:, -keys - len(categories) :].T.astype(np.intp)
        own = np.array(list(map(np.take, marks, codes[:keys])))
        return Keyed(codes[keys:], np.vstack([np.ones(len(block.y)), own, own**2]))

    sums = tally(job.source.with_keys(), marked, [len(c.levels) for c in categories]).levels
    for category, (rows, *moments) in zip(categories, sums, strict=True):
        total, squares = np.split(np.array(moments), 2)
        is_nested = (rows * squares - total**2 <= 1e-10 * rows * squares).all(axis=1).any()
        count += 0 if is_nested and not category.has_baseline else len(rows) - 1
    return count


def _clustered(keyed: Source, each: list[Scores], sizes: list[int]) -> Iterator[np.ndarray]:
    """By two keys, add the meats of both and take away that of their pairs."""
    k = len(each)

    def codes(block: Rows) -> list[np.ndarray]:
        return list(block.y[:, k : k + len(sizes)].T.astype(np.int64))

    shared = np.zeros(0, np.int64)  # the pairs that have several rows, and so need a sum
    if len(sizes) == 2:
        counts = tally(keyed, lambda b: Keyed(codes(b), np.ones((1, len(b.y)))), sizes, True).pairs
        first, second = (counts[0, 1] > 1).nonzero()
        shared = np.sort(first.astype(np.int64) * sizes[1] + second)
    shared = np.append(shared, np.prod(sizes))

    def by_cluster(of: Scores, block: Rows) -> Keyed:
        own, values = codes(block), of(block)
        if len(own) == 1:
            return Keyed(own, values)
        places = np.searchsorted(shared, pairs := own[0] * sizes[1] + own[1])
        alone = values[:, is_alone := shared[places] != pairs]
        return Keyed([*own, np.where(is_alone, len(shared) - 1, places)], values, alone @ alone.T)

    for of in each:
        all_sizes = [*sizes, len(shared)] if len(sizes) == 2 else sizes
        sums, _, alone = tally(keyed, functools.partial(by_cluster, of), all_sizes)
        meat = np.sum([own @ own.T for own in sums[:2]], axis=0)
        yield meat if len(sizes) == 1 else meat - sums[2][:, :-1] @ sums[2][:, :-1].T - alone


class _Run(NamedTuple):
    """Consecutive rows: their meat, and the scores at their ends that meet those of other runs."""

    meat: np.ndarray
    head: np.ndarray
    tail: np.ndarray


def _serial(source: Source, of: Scores, lags: int) -> np.ndarray:
    def run(block: Rows) -> _Run:
        values = of(block)
        return _Run(_bartlett(values, lags), values[:, :lags], _last(values, lags))

    def joined(a: _Run | None, b: _Run) -> _Run:
        if a is None:
            return b
        across = _bartlett(np.hstack([a.tail, b.head]), lags)
        meat = a.meat + b.meat + across - _bartlett(a.tail, lags) - _bartlett(b.head, lags)
        head, tail = np.hstack([a.head, b.head]), np.hstack([a.tail, b.tail])
        return _Run(meat, head[:, :lags], _last(tail, lags))

    def local(chunks: Iterator[Rows]) -> _Run | None:
        return functools.reduce(
            joined, overlapped(run, cache_sized_blocks(chunks), workers=2), None
        )

    return functools.reduce(joined, [_Run(*r) for r in source.on_each_host(local) if r]).meat


def _last(values: np.ndarray, count: int) -> np.ndarray:
    return values[:, max(values.shape[1] - count, 0) :]


def _bartlett(values: np.ndarray, lags: int) -> np.ndarray:
    """Bartlett's weight of two rows is the share of windows of lags + 1 rows that hold both."""
    totals = np.cumsum(np.pad(values, ((0, 0), (lags + 1, lags))), axis=1)
    windows = totals[:, lags + 1 :] - totals[:, : -lags - 1]
    return windows @ windows.T / (lags + 1)
