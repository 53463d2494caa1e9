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
            weights = None if shard.weights is None else np.asarray(shard.weights)
            for start in range(0, len(shard.x), _KEYS_AT_A_TIME):
                keys = random.random(min(_KEYS_AT_A_TIME, len(shard.x) - start))
                if weights is not None:
                    keys[weights[start : start + len(keys)] == 0] = 1
                best = np.flatnonzero(keys < bar) if bar < 1 else _lowest(keys, size)
                best = best[keys[best] < 1]
                held.append((keys[best], _weighted(devices.to_host(shard, start + best))))
                if sum(len(keys) for keys, _ in held) > 2 * size:
                    held = [lowest(held)]
                    bar = held[0][0].max()
        return held[0] if len(held) == 1 else lowest(held)

    shares = [(keys, Rows(*rows)) for keys, rows in filter(None, source.on_each_host(local))]
    return (shares[0] if len(shares) == 1 else lowest(shares))[1]


def _weighted(rows: Rows) -> Rows:
    return rows._replace(weights=rows.weights_or_ones).astype(np.float64)


def _lowest(keys: np.ndarray, count: int) -> np.ndarray:
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.flatnonzero(keys <= np.partition(keys, count - 1)[count - 1])[:count]
