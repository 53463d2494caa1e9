"""Seeded mini-batches from any source, in bounded memory, however its rows are sorted.

The rows are dealt at random into windows that each fit in memory, and each window is shuffled in
turn. What is not an array is dealt into a private temporary file, so that it is read only once.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator

import numpy as np

from linreg_jax.core.arrays import Rows
from linreg_jax.sources import devices, hosts
from linreg_jax.sources.arrays import Arrays
from linreg_jax.sources.folds import Folds
from linreg_jax.sources.source import Source, joined
from linreg_jax.sources.views import View

WINDOW_VALUES = 1 << 22


def check_can_shuffle(source: Source) -> None:
    if hosts.is_distributed():
        raise ValueError("Mini-batches need all the rows in one process. Leave out batch_size.")
    source.require_passes("Mini-batches need")


def batches(source: Source, rows: int, size: int, most: int, seed: int) -> Iterator[Rows]:
    """Yield, without end, up to `most` batches at a time, stacked along a first axis.

    An epoch has each of the `rows` once. A short batch is filled up with rows of weight 0, and the
    weights of an average batch sum to 1.
    """
    width = source.schema.width + len(source.schema.targets) + 1
    deal, random = (
        Folds(-(-rows // max(WINDOW_VALUES // width, size)), seed),
        np.random.default_rng(seed),
    )
    with _windows(source, deal, rows, width) as window:
        while True:
            for number in random.permutation(deal.count).tolist():
                held = window(number)
                if not (count := -(-len(held.x) // size)):
                    continue
                weights = held.weights_or_ones
                weights = np.append(weights * count / weights.sum(), 0)
                epochs = max(1, most // count) if deal.count == 1 else 1
                order = np.full((epochs, count * size), -1)
                order[:, : len(held.x)] = [random.permutation(len(held.x)) for _ in range(epochs)]
                order = order.reshape(-1, size)
                for start in range(0, len(order), most):
                    chosen = order[start : start + most]
                    yield Rows(held.x[chosen], held.y[chosen], weights[chosen])


@contextlib.contextmanager
def _windows(source: Source, deal: Folds, rows: int, width: int) -> Iterator[Callable[[int], Rows]]:
    """Give a function from a window's number to its rows."""
    if isinstance(source, Arrays) and source.is_local and not source.is_sparse:
        [whole] = source.chunks()
        yield lambda number: whole.take(deal.members(number, len(whole.x))).present()
        return
    blocks = devices.present_blocks(View(source, Rows.dense).checked_chunks())
    if deal.count == 1:
        whole = joined(list(blocks))
        yield lambda _: whole
        return
    n, room = source.schema.width, -(-rows // deal.count)
    filled, start = np.zeros(deal.count, int), 0
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            for number, part in deal.split(start, block):
                file.seek(8 * width * int(number * room + filled[number]))
                file.write(np.column_stack([part.x, part.y, part.weights_or_ones]).tobytes())
                filled[number] += len(part.x)
            start += len(block.x)

        def read(number: int) -> Rows:
            file.seek(8 * width * int(number * room))
            table = np.frombuffer(file.read(8 * width * int(filled[number]))).reshape(-1, width)
            return Rows(table[:, :n], table[:, n:-1], table[:, -1])

        yield read
