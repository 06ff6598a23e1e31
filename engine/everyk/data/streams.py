"""Matrices whose rows are read only when a slice of them is asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows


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
