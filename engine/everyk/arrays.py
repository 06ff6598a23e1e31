"""The arrays that pass between the layers: dense, sparse or larger than memory, and how to read them in pieces."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Array = NDArray[Any]


class Matrix(Protocol):
    """A matrix that may be larger than memory. A slice of its rows is a NumPy array, and threads may share it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A matrix as its entries that are not 0. Row i has those from `start[i]` to `start[i + 1]`, by rising column.

    It is a `Matrix` whose slices are `SparseRows` again. It may share its arrays with a user's matrix, so they are
    never written. `column` and `value` may lie in a store; then only slices of rows can be taken.
    """

    start: Array
    """(n + 1,) int64 offsets into `column` and `value`, from 0."""
    column: Array
    """Each entry's column, as int32."""
    value: Array
    width: int

    @classmethod
    def of(cls, matrix: Any, dtype: Any) -> "SparseRows":
        """Convert a SciPy sparse matrix in any format, or a NumPy array."""
        if isinstance(matrix, np.ndarray):  # SciPy has no float16.
            row, column = np.nonzero(matrix)
            start, value = np.searchsorted(row, np.arange(len(matrix) + 1)), matrix[row, column]
        else:
            if not (matrix := matrix.tocsr()).has_canonical_format:
                matrix = matrix.copy()
                matrix.sum_duplicates()
            start, column, value = matrix.indptr, matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz]
        start, column, value = map(np.ascontiguousarray, (start, column, value), (np.int64, np.int32, dtype))
        rows = cls(start, column, value, int(matrix.shape[1]))
        return rows.where(rows.value != 0)

    @classmethod
    def joined(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        """Stack the rows of one or more matrices."""
        if len(parts) == 1:
            return parts[0]
        arrays = ((part.lengths, part.column, part.value) for part in parts)
        lengths, column, value = map(np.concatenate, zip(*arrays, strict=True))
        return cls(np.append(0, lengths.cumsum()), column, value, parts[0].width)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    @property
    def entries(self) -> int:
        return int(self.start[-1])

    @property
    def lengths(self) -> Array:
        """The number of entries in each row."""
        return np.diff(self.start)

    @property
    def row(self) -> Array:
        """Each entry's row."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @property
    def used(self) -> Array:
        """The rising columns in which some row has an entry."""
        if self.width > 4 * self.entries:
            return np.unique(self.column)
        return np.flatnonzero(np.bincount(self.column)).astype(np.int32)

    def __len__(self) -> int:
        return len(self.start) - 1

    def __getitem__(self, rows: Array | slice, /) -> Any:
        """Select rows. Consecutive ones are not copied."""
        if isinstance(rows, slice) and rows.step in (None, 1):
            first, stop, _ = rows.indices(len(self))
            start = self.start[first : max(first, stop) + 1]
            entries = slice(int(start[0]), int(start[-1]))
            return SparseRows(start - start[0], self.column[entries], self.value[entries], self.width)
        first_entry = self.start[:-1][rows]
        lengths = self.start[1:][rows] - first_entry
        start = np.append(0, lengths.cumsum())
        taken = np.repeat(first_entry - start[:-1], lengths) + np.arange(start[-1])
        return SparseRows(start, self.column[taken], self.value[taken], self.width)

    def where(self, kept: Array) -> "SparseRows":
        """Keep only the entries that a mask marks."""
        if kept.all():
            return self
        return SparseRows(np.append(0, kept.cumsum())[self.start], self.column[kept], self.value[kept], self.width)

    def in_columns(self, columns: Array) -> "SparseRows":
        """Keep the columns at some rising positions, and number them from 0 again."""
        place = position_in(columns, self.column)
        return replace(self, column=place.astype(np.int32), width=len(columns)).where(place >= 0)

    def plus(self, columns: Array, amounts: Array) -> "SparseRows":
        """Add an amount to every row's value in each of some columns, which are given by rising positions."""
        if not amounts.any():
            return self
        added = SparseRows(np.array([0, len(columns)]), columns.astype(np.int32), amounts, self.width)
        return SparseRows.of(self.csr() + added.where(amounts != 0)[np.zeros(len(self), int)].csr(), self.dtype)

    def astype(self, dtype: Any) -> "SparseRows":
        return replace(self, value=self.value.astype(dtype, copy=False))

    def equals(self, other: "SparseRows") -> bool:
        pairs = (self.start, other.start), (self.column, other.column), (self.value, other.value)
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)

    def csr(self) -> csr_array:
        value = self.value.astype(np.promote_types(self.dtype, np.float32), copy=False)
        start = self.start.astype(np.int32) if self.entries < 2**31 else self.start
        return csr_array((value, self.column, start), shape=self.shape)

    def dense(self) -> Array:
        values = np.zeros(self.shape, self.dtype)
        values[self.row, self.column] = self.value
        return values


def position_in(rising: Array, wanted: Array) -> Array:
    """Return each wanted number's position among some rising ones, or -1 if it is not there."""
    if not len(rising):
        return np.full(len(wanted), -1)
    if rising[-1] < 4 * len(wanted):  # A table of all numbers is then quicker than searching.
        table = np.full(int(rising[-1]) + 2, -1)
        table[rising] = np.arange(len(rising))
        return table.take(wanted, mode="clip")
    place = np.searchsorted(rising, wanted)
    return np.where(rising.take(place, mode="clip") == wanted, place, -1)


def in_columns(rows: Any, columns: Array) -> Any:
    """Return the columns at some rising positions of an array or of `SparseRows`, in the same form."""
    return rows.in_columns(columns) if isinstance(rows, SparseRows) else np.ascontiguousarray(rows[:, columns])


def dense_columns(rows: Any, columns: Array) -> Array:
    """Return the columns at some rising positions as a dense array."""
    return rows.in_columns(columns).dense() if isinstance(rows, SparseRows) else np.asarray(rows[:, columns])


def in_memory(matrix: Matrix) -> bool:
    return isinstance(matrix.value if isinstance(matrix, SparseRows) else matrix, np.ndarray)


def width_of(matrix: Matrix) -> int:
    """Return the number of values that an average row takes. A sparse entry with its column counts as two."""
    return 2 * matrix.entries // len(matrix) + 2 if isinstance(matrix, SparseRows) else matrix.shape[1]


def matrix_bytes(matrix: Matrix) -> int:
    if isinstance(matrix, SparseRows):
        return matrix.start.nbytes + matrix.entries * (4 + matrix.dtype.itemsize)
    return math.prod(matrix.shape) * matrix.dtype.itemsize


CACHE_LINE = 64
"""The bytes in a cache line."""
PIECE = 1 << 23
"""The number of bytes that are read at a time."""
SPARSE_PIECE = 1 << 18
"""The number of sparse entries that are read at a time."""


def pieces(matrix: Matrix, rows: Array | None = None) -> Iterator[Any]:
    """Yield a matrix, or its rows at some rising positions, a few megabytes at a time and as kernels take it."""
    return _sparse_pieces(matrix, rows) if isinstance(matrix, SparseRows) else _dense_pieces(matrix, rows)


def suits_kernels(matrix: Matrix) -> bool:
    """Tell whether a matrix is an array that kernels can take as it is."""
    return type(matrix) is np.ndarray and matrix.flags.c_contiguous and matrix.dtype in (np.float32, np.float64)


def read_rows(matrix: Matrix, rows: Array) -> Matrix:
    """Copy the rows at some rising positions into memory."""
    parts = list(pieces(matrix, rows))
    return SparseRows.joined(parts) if isinstance(matrix, SparseRows) else np.concatenate(parts)


def concatenate_by_name(parts: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Join the arrays that have the same name, in order. A part may lack some names."""
    if len(parts) == 1:
        return dict(parts[0])
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([part[name] for part in parts if name in part]) for name in names}


def _sparse_pieces(matrix: SparseRows, rows: Array | None) -> Iterator[SparseRows]:
    rows = np.arange(len(matrix)) if rows is None else rows
    for first, stop in pairwise([*np.flatnonzero(np.diff(matrix.start[rows] // SPARSE_PIECE, prepend=-1)), len(rows)]):
        span = matrix[rows[first] : rows[stop - 1] + 1]
        yield span if len(span) == stop - first else span[rows[first:stop] - rows[first]]


def _dense_pieces(matrix: Matrix, rows: Array | None) -> Iterator[Array]:
    n, d = matrix.shape
    step, dtype = max(1, PIECE // (d * matrix.dtype.itemsize)), np.promote_types(matrix.dtype, np.float32)
    first, last = (0, n) if rows is None else (int(rows[0]) // step * step, int(rows[-1]) + 1) if len(rows) else (0, 0)
    for start in range(first, last, step):
        wanted = slice(None) if rows is None else rows[slice(*np.searchsorted(rows, [start, start + step]))] - start
        if isinstance(wanted, slice) or len(wanted):
            yield frozen(np.ascontiguousarray(matrix[start : min(start + step, n)][wanted], dtype))


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """Return an uninitialised array that starts on a cache line, so that no register's load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return np.asarray(memory[start : start + size].view(dtype).reshape(shape))


def frozen(values: Array) -> Array:
    """A read-only view. Numba compiles for read-only and writable arrays apart, and users bring both."""
    view = values.view()
    view.flags.writeable = False
    return view
