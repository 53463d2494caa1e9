"""A block's x as dense and sparse parts, known by its products. It needs no JAX."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

type Part = Any
"""A NumPy array, or a SciPy `csr_array` of float64 with no duplicates."""
type Places = np.ndarray | slice


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """A matrix whose columns are shared among parts. A category's `indicators` are one part."""

    parts: tuple[Part, ...]
    places: tuple[Places, ...]
    """The columns of each part."""

    ndim = 2
    dtype = np.dtype(np.float64)
    __array_ufunc__ = None  # so that NumPy leaves `vector @ x` to this class

    @classmethod
    def of(cls, matrix: Any) -> "Split":
        """Take a SciPy matrix of any format. Duplicate entries add up, as SciPy has it."""
        matrix = _scipy().csr_array(matrix).astype(np.float64, copy=False)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return cls((matrix,), (slice(0, matrix.shape[1]),))

    @classmethod
    def joined(cls, blocks: Sequence["Split"]) -> "Split":
        def stacked(parts: Sequence[Part]) -> Part:
            return _scipy().vstack(parts, "csr") if is_sparse(parts[0]) else np.concatenate(parts)

        columns = zip(*(block.parts for block in blocks), strict=True)
        return cls(tuple(map(stacked, columns)), blocks[0].places)

    def __len__(self) -> int:
        return self.parts[0].shape[0]

    def items(self) -> Iterator[tuple[Part, Places]]:
        return zip(self.parts, self.places, strict=True)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), sum(part.shape[1] for part in self.parts)

    @property
    def values(self) -> list[np.ndarray]:
        """What each part stores."""
        return [part.data if is_sparse(part) else part for part in self.parts]

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.values)

    def map(self, function: Callable[[Part], Part]) -> "Split":
        return Split(tuple(map(function, self.parts)), self.places)

    def __getitem__(self, rows: Any) -> "Split":
        return self.map(lambda part: _rows_of(part, rows))

    def astype(self, _dtype: Any, copy: bool = False) -> "Split":
        return self

    def copy(self) -> "Split":
        return self.map(lambda part: part.copy())

    def __matmul__(self, theta: np.ndarray) -> np.ndarray:
        total, *others = (_times(part, theta[places]) for part, places in self.items())
        for other in others:
            total += other
        return total

    def __rmatmul__(self, rows: np.ndarray) -> np.ndarray:
        sums = np.empty((self.shape[1], *rows.shape[:-1]))
        for part, places in self.items():
            sums[places] = _transposed(part) @ rows.T
        return sums.T

    def __sub__(self, origin: np.ndarray) -> "Split":
        """Subtract one row from all. A sparse column that this changes becomes dense."""
        pieces = []
        for part, places in self.items():
            shift, columns = origin.ravel()[places], np.arange(self.shape[1])[places]
            if not is_sparse(part):
                pieces.append((part - shift, places))
            elif (moved := shift != 0).any():
                pieces.append((part[:, moved].toarray() - shift[moved], columns[moved]))
                pieces.append((part[:, ~moved], columns[~moved]))
            else:
                pieces.append((part, places))
        return Split(*zip(*pieces, strict=True))

    def squared(self) -> "Split":
        return self.map(
            lambda part: with_values(part, part.data**2) if is_sparse(part) else part**2
        )

    def weighted(self, weights: np.ndarray) -> "Split":
        """Multiply each row by its weight."""

        def times(part: Part) -> Part:
            if not is_sparse(part):
                return weights[:, None] * part
            return with_values(part, part.data * np.repeat(weights, np.diff(part.indptr)))

        return self.map(times)

    def columns(self, chosen: np.ndarray) -> "Split":
        """Keep the columns that a mask marks."""
        numbers = np.cumsum(chosen) - 1
        masks = [chosen[places] for places in self.places]
        pieces = [
            (part if mask.all() else part[:, mask], numbers[places][mask])
            for (part, places), mask in zip(self.items(), masks, strict=True)
            if mask.any()
        ]
        return Split(*zip(*pieces or [(np.empty((len(self), 0)), slice(0))], strict=True))

    def gram(self, weights: np.ndarray | None) -> np.ndarray:
        """Give xᵀ·W·x as a dense matrix, at the cost of the pairs of non-zeros in each row."""
        n, weighted = self.shape[1], self if weights is None else self.weighted(weights)
        gram, places = np.empty((n, n)), [np.arange(n)[places] for places in self.places]
        for i, j in itertools.combinations_with_replacement(range(len(places)), 2):
            block = dense(weighted.parts[i].T @ self.parts[j])
            gram[np.ix_(places[i], places[j])], gram[np.ix_(places[j], places[i])] = block, block.T
        return gram

    def arrays(self) -> list[np.ndarray]:
        """Give the arrays that hold the values and their columns."""
        return [*self.values, *(part.indices for part in self.parts if is_sparse(part))]

    def toarray(self) -> np.ndarray:
        x = np.empty(self.shape)
        for part, places in self.items():
            x[:, places] = dense(part)
        return x

    def tocsr(self) -> Part:
        order = np.concatenate([np.arange(self.shape[1])[places] for places in self.places])
        parts = [_scipy().csr_array(part) for part in self.parts]
        return _scipy().hstack(parts, "csr")[:, np.argsort(order)]


def is_sparse(x: Any) -> bool:
    return hasattr(x, "tocsr")


def dense(x: Any) -> Any:
    return x.toarray() if is_sparse(x) else x


def values_in_a_row(x: Any) -> int:
    """Count what an average row stores."""
    if not isinstance(x, Split):
        return x.shape[1]
    return sum(values.size for values in x.values) // max(len(x), 1) + 1


def origin_for(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    """Centre only the columns whose mean would cost digits. Those are over half full anyway."""
    return np.where(2 * mean**2 > mean_square, mean, 0)


def indicators(codes: np.ndarray, levels: int, has_baseline: bool = False) -> Part:
    """Give a category's columns, with just one entry in each row. A baseline's is a stored 0.

    >>> indicators(np.array([2, 0, 1]), 3, has_baseline=True).toarray().tolist()
    [[0.0, 1.0], [0.0, 0.0], [1.0, 0.0]]
    """
    codes, starts = codes.astype(np.int32, copy=False), np.arange(len(codes) + 1, dtype=np.int32)
    if not has_baseline:
        return from_arrays(np.ones(len(codes)), codes, starts, levels)
    return from_arrays((codes > 0).astype(np.float64), np.maximum(codes - 1, 0), starts, levels - 1)


def level_codes(part: Part, has_baseline: bool) -> np.ndarray:
    """Undo `indicators`."""
    return part.indices + (part.data != 0) if has_baseline else part.indices


def with_values(part: Part, values: np.ndarray) -> Part:
    return from_arrays(values, part.indices, part.indptr, part.shape[1])


def _rows_of(part: Part, rows: Any) -> Part:
    if not (is_sparse(part) and isinstance(rows, slice) and rows.step is None):
        return part[rows]
    start, stop, _ = rows.indices(part.shape[0])
    starts = part.indptr[start : max(start, stop) + 1]
    stored = slice(starts[0], starts[-1])
    return from_arrays(part.data[stored], part.indices[stored], starts - starts[0], part.shape[1])


def from_arrays(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int) -> Part:
    """Wrap the arrays as they are. SciPy's constructor would copy a view."""
    part = _scipy().csr_array((len(starts) - 1, width))
    part.data, part.indices, part.indptr = values, columns, starts
    return part


def _times(part: Part, theta: np.ndarray) -> np.ndarray:
    return part @ theta if is_sparse(part) else np.dot(part, theta)  # @ is slow on one column


def _transposed(part: Part) -> Part:
    if not is_sparse(part):
        return part.T
    flipped = _scipy().csc_array(part.shape[::-1])
    flipped.data, flipped.indices, flipped.indptr = part.data, part.indices, part.indptr
    return flipped


def _scipy() -> Any:
    import scipy.sparse  # which dense data need not wait for

    return scipy.sparse
