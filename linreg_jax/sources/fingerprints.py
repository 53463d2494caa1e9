"""Tell whether two passes, or two processes, saw the same rows."""

import zlib

import jax
import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows
from linreg_jax.core.sparse import Split
from linreg_jax.sources import devices


def checksum(rows: Rows) -> int:
    """Sum the rows' bits, which is quick, and depends on neither their order nor the chunks."""
    if isinstance(rows.x, Split):
        of_x = sum(int(_bits(array).sum(dtype=np.uint64)) for array in rows.x.arrays())
        return of_x + checksum(rows._replace(x=rows.y))
    with jax.enable_x64(True):
        x, y, *weights = (_bits(array) for array in rows if array is not None)
        # A product of the upper halves ties each target to its row.
        first, target = ((a[:, 0] >> 4 * a.dtype.itemsize).astype(np.uint64) for a in (x, y))
        return sum(int(a.sum(dtype=np.uint64)) for a in (x, y, first * target, *weights))


def _bits(array: AnyArray) -> AnyArray:
    array = array.astype(np.float64) if array.dtype.itemsize > 8 else array
    return array.view(f"u{array.dtype.itemsize}")


class Digest:
    """Follows every value, in order. Rows that it cannot tell apart are counted once."""

    def __init__(self) -> None:
        self.value = [0, 0, 0]

    def add(self, chunk: Rows) -> None:
        for _, block in devices.host_blocks(chunk):
            for i, array in enumerate(block.astype(np.float64)):
                for part in array.arrays() if isinstance(array, Split) else [array]:
                    if part is not None:
                        self.value[i] = zlib.crc32(part.ravel().data, self.value[i])
