"""A sparse source's rows in memory, for a descent that makes hundreds of passes."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from linreg_jax.core import threads
from linreg_jax.core.arrays import Rows
from linreg_jax.core.passes import Sums, merged
from linreg_jax.sources import checks
from linreg_jax.sources.source import Source, joined

_MIN_SLAB_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Slabs:
    """This process's rows, in a slab for each thread. What belongs to rows is a list like it."""

    source: Source
    slabs: list[Rows]

    @classmethod
    def of(cls, source: Source) -> "Slabs":
        slabs: list[Rows] = []

        def hold(chunks: Iterator[Rows]) -> None:
            if not (read := list(chunks)):
                return
            rows = joined(read)
            if not all(np.isfinite(values.sum()) for values in (*rows.x.values, rows.y)):
                checks.check_finite(rows, 0)
            rows = rows.present()
            count = min(threads.cores(), rows.x.nbytes // _MIN_SLAB_BYTES + 1)
            slabs.extend(rows.blocks(math.ceil(len(rows.x) / count) or 1))

        source.on_each_host(hold)
        return cls(source, slabs)

    def each(self, function: Callable[..., Any], *more: Sequence[Any]) -> list[Any]:
        """Call the function on each slab, and on its entries of any more lists."""

        def call(arguments: tuple[Any, ...]) -> Any:
            with np.errstate(all="ignore"):
                return function(*arguments)

        items = list(zip(self.slabs, *more, strict=True))
        if len(items) < 2:
            return list(map(call, items))
        return threads.in_parallel(call, items, on_failure=lambda: None)

    def total(self, parts: list[Sums]) -> Sums:
        """Merge a sum from each slab with those of the other processes."""
        return merged(self.source.on_each_host(lambda _: merged(parts)))

    def sum(self, function: Callable[..., Sums], *more: Sequence[Any]) -> Sums:
        return self.total(self.each(function, *more))

    def map(self, function: Callable[..., Rows], *more: Sequence[Any]) -> "Slabs":
        return Slabs(self.source, self.each(function, *more))
