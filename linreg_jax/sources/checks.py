"""Check arrays that come from the user, and say where they are wrong."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from linreg_jax.core.arrays import AnyArray, Rows, checked_rows, namespace
from linreg_jax.core.passes import on_host

_PIECE_VALUES = 1 << 18


def eager(array: AnyArray) -> AnyArray:
    """Give a NumPy view of host data, and leave other data on its device."""
    if isinstance(array, jax.core.Tracer):
        raise ValueError("fit runs on the host. Under jit, vmap or grad use solve or descend.")
    return np.asarray(array) if on_host(array) else array


def eager_rows(x: Any, y: Any, weights: Any = None, *, where: str = "") -> tuple[Rows, bool]:
    """Check the arrays, and put them where x is. Also tell whether y is 1-D."""
    rows, one_target = checked_rows(x, y, weights, where=where)
    rows = rows.apply(eager)
    return rows.apply(np.asarray) if isinstance(rows.x, np.ndarray) else rows, one_target


def check_weights(rows: Rows, start: int) -> None:
    if rows.weights is not None and (
        bad := _first(rows.weights, lambda w, _: ~(w >= 0) | (w == np.inf))
    ):
        raise ValueError(
            f"weights[{start + bad[0]}] is {bad[2]}. It must be finite, and 0 or more."
        )


def check_finite(rows: Rows, start: int) -> None:
    """Name the first NaN or infinity in a row that counts. It is slow: call it on suspicion."""
    weights = None
    if rows.weights is not None:
        weights = np.zeros(len(rows.x))
        for first, piece in _pieces(rows.weights):
            weights[first : first + len(piece)] = piece

    def wrong(piece: AnyArray, first: int) -> AnyArray:
        counts = True if weights is None else weights[first : first + len(piece), None] != 0
        return ~namespace(piece).isfinite(piece) & counts

    for name, array in ("x", rows.x), ("y", rows.y):
        if bad := _first(array, wrong):
            place = f"row {start + bad[0]}" + (f", column {bad[1]}" if array.shape[1] > 1 else "")
            raise ValueError(
                f"{name} has {bad[2]} in {place} (counting from 0). "
                "Remove that row, or give it the weight 0."
            )


def _first(
    array: AnyArray, is_wrong: Callable[[AnyArray, int], AnyArray]
) -> tuple[int, int, str] | None:
    for first, piece in _pieces(array):
        wrong = is_wrong(piece, first).ravel()
        if wrong.any():
            row, column = divmod(index := int(wrong.argmax()), piece.size // len(piece))
            return first + row, column, str(float(piece.ravel()[index])).replace("nan", "NaN")
    return None


def _pieces(array: AnyArray) -> Iterator[tuple[int, AnyArray]]:
    """Cut an array into blocks, or into this process's shards, each with its first row."""
    if isinstance(array, np.ndarray):
        size = _PIECE_VALUES // math.prod(array.shape[1:]) + 1
        return ((first, array[first : first + size]) for first in range(0, len(array), size))
    return ((shard.index[0].start or 0, shard.data) for shard in array.addressable_shards)
