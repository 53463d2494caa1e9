"""A random sample of a source's rows, in one pass and bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.sources import devices
from linreg_jax.sources.source import Source, joined

_KEYS_AT_A_TIME = 1 << 20

_Keyed = tuple[np.ndarray, Rows]


def sample(source: Source, size: int) -> Rows:
    """Keep the rows that draw the lowest random keys, in float64. Rows of weight 0 draw none.

    The keys go by position, so the sample does not depend on the chunks.
    """
    n, k = source.schema.width, len(source.schema.targets)

    def lowest(parts: Iterable[_Keyed]) -> _Keyed:
        none = np.empty(0), Rows(np.empty((0, n)), np.empty((0, k)), np.empty(0))
        keys, rows = zip(*[part for part in parts if len(part[0])] or [none], strict=True)
        chosen = _lowest(every := np.concatenate(keys), size)
        return every[chosen], joined(list(rows)).take(chosen)

    def local(chunks: Iterator[Rows]) -> _Keyed:
        random, bar = np.random.default_rng(0), 1.0
        held: list[_Keyed] = []
        for shard in (shard for chunk in chunks for _, shard in devices.shards(chunk)):
            keys, places = _drawn(random, shard, size, bar)
            held.append((keys, _weighted(devices.to_host(shard, places))))
            if sum(len(keys) for keys, _ in held) > 2 * size:
                held = [lowest(held)]
                bar = held[0][0].max()
        return held[0] if len(held) == 1 else lowest(held)

    shares = [(keys, Rows(*rows)) for keys, rows in filter(None, source.on_each_host(local))]
    return (shares[0] if len(shares) == 1 else lowest(shares))[1]


def _drawn(
    random: np.random.Generator, shard: Rows, size: int, bar: float
) -> tuple[np.ndarray, np.ndarray]:
    """Give a shard's lowest keys below a bar, and their places, so that it is read only once."""
    keys, places = np.empty(0), np.empty(0, np.intp)
    weights = None if shard.weights is None else np.asarray(shard.weights)
    for start in range(0, len(shard.x), _KEYS_AT_A_TIME):
        new = random.random(min(_KEYS_AT_A_TIME, len(shard.x) - start))
        if weights is not None:
            new[weights[start : start + len(new)] == 0] = 1
        below = np.flatnonzero(new < bar) if bar < 1 else _lowest(new, size)
        below = below[new[below] < 1]
        keys, places = np.append(keys, new[below]), np.append(places, start + below)
        if len(keys) >= size:
            best = _lowest(keys, size)
            keys, places, bar = keys[best], places[best], keys[best].max(initial=0)
    return keys, places


def _weighted(rows: Rows) -> Rows:
    return rows._replace(weights=rows.weights_or_ones).astype(np.float64)


def _lowest(keys: np.ndarray, count: int) -> np.ndarray:
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.flatnonzero(keys <= np.partition(keys, count - 1)[count - 1])[:count]
