"""Matrices whose rows are read only when a slice of them is asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array, Matrix, SparseRows
from everyk.data.table import quote_few


@dataclass(frozen=True)
class Streamed:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], Any]
    """The rows from a start to before a stop. Several threads may call it at once."""

    def __getitem__(self, rows: slice, /) -> Array:
        start, stop, step = rows.indices(self.shape[0])
        if step != 1:
            raise IndexError("Only consecutive rows can be streamed.")
        if stop <= start:
            return np.empty((0, self.shape[1]), self.dtype)
        return np.ascontiguousarray(self.read(start, stop), self.dtype)


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The float that holds `dtype`: its own width for a float, and float32 for integers of up to 16 bits."""
    if dtype.kind == "f":
        return np.dtype(f"f{min(dtype.itemsize, 8)}")
    return np.promote_types(dtype, np.float32)


def is_raw(dtype: np.dtype[Any]) -> bool:
    """NumPy has no bfloat16 or float8. It holds them through other libraries, and saves them as bytes of no type."""
    if dtype.names:
        return any(is_raw(dtype[name]) for name in dtype.names)
    return dtype.base.kind == "V" or (dtype.kind == "f" and dtype.itemsize == 1)


def select_rows(matrix: Matrix, rows: Array) -> Matrix:
    """The `rows` of `matrix`, which rise. A matrix that is not in memory stays out of it."""
    if len(rows) == matrix.shape[0]:
        return matrix
    if type(matrix) is np.ndarray or isinstance(matrix, SparseRows):
        return matrix[rows]

    def read(start: int, stop: int) -> Array:
        # Windows no longer than the slice keep long runs of unlabelled rows out of memory.
        wanted = rows[start:stop]
        windows = np.split(wanted, np.flatnonzero(np.diff(wanted // max(len(wanted), 4096))) + 1)
        return np.concatenate([matrix[window[0] : window[-1] + 1][window - window[0]] for window in windows])

    return Streamed((len(rows), matrix.shape[1]), matrix.dtype, read)


# JOINED Rows in which every feature is missing.


def blank_rows(values: Any) -> Array:
    """The positions of the rows of an array or of `SparseRows` that are NaN throughout."""
    if isinstance(values, SparseRows):
        gaps = np.searchsorted(np.flatnonzero(np.isnan(values.value)), values.start)
        return np.flatnonzero(np.diff(gaps) == values.width)
    rows = np.flatnonzero(np.isnan(values[:, 0]))
    return rows[np.isnan(values[rows]).all(axis=1)] if len(rows) else rows


def blank_warning(rows: Array, total: int, noun: str) -> str:
    """`rows` are the numbers of the blank ones, and `noun` says what rows they are."""
    return (
        f"Every feature is missing (NaN) in {len(rows):,} of the {total:,} {noun}: row{'s' * (len(rows) > 1)} "
        f"{quote_few(rows.tolist())}. Distances and votes for such a row mean nothing. Fill it in, or leave it out."
    )


# JOINED Examples as sparse rows, and the same examples written out.


SPARSE_FROM = 8
"""Rows are worth keeping sparse if they have more than so many cells for each entry."""


def is_sparse_enough(entries: int, rows: int, columns: int) -> bool:
    return entries * SPARSE_FROM < rows * columns


def sparse_arrays(matrix: Any) -> Iterator[Any]:
    """The columns of a SciPy matrix, as pandas holds them."""
    return (cells.array for _, cells in pd.DataFrame.sparse.from_spmatrix(matrix).items())  # type: ignore[attr-defined]


def refilled(array: Any, values: Array, omitted: Any) -> Any:
    """A pandas sparse array that stores the same rows as another. Its constructors for that differ by release."""
    new = array.astype(pd.SparseDtype(values.dtype, array.fill_value)).copy()
    new.sp_values[:], new.fill_value = values, omitted
    return new


def sparse_frame(matrix: Any) -> pd.DataFrame:
    """Of a SciPy matrix, with columns that omit zeros. pandas 3.0 would make those of floats omit NaN."""
    columns = (refilled(array, array.sp_values, 0.0) for array in sparse_arrays(matrix))
    return pd.DataFrame(dict(enumerate(columns)), copy=False)
