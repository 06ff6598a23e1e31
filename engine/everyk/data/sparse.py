"""Examples as sparse rows, and the same examples written out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from everyk.arrays import Array, SparseRows
from everyk.data.cells import Parsed
from everyk.data.examples import Examples
from everyk.data.streams import Streamed

SPARSE_FROM = 8
"""Rows are worth keeping sparse if they have more than so many cells for each entry."""
PIECE_CELLS = 1 << 20


def is_sparse_enough(entries: int, rows: int, columns: int) -> bool:
    return entries * SPARSE_FROM < rows * columns


def written_out(examples: Examples) -> Examples:
    """Sparse rows as a stream, with their zeros."""
    rows, omitted = examples.values, _omitted(examples)
    if not isinstance(rows, SparseRows):
        return examples

    def read(start: int, stop: int) -> Array:
        values: Array = rows[start:stop].dense()
        values[:, rows.width - len(omitted) :] += omitted
        return values

    return replace(examples, values=Streamed(rows.shape, rows.dtype, read))


def as_sparse(examples: Examples) -> Examples:
    matrix, omitted = examples.values, _omitted(examples)
    if isinstance(matrix, SparseRows):
        return examples
    step, parts = PIECE_CELLS // matrix.shape[1] + 1, []
    for start in range(0, len(examples), step):
        values = np.array(matrix[start : start + step])
        values[:, matrix.shape[1] - len(omitted) :] -= omitted
        parts.append(SparseRows.of(values, matrix.dtype))
    return replace(examples, values=SparseRows.joined(parts))


def _omitted(examples: Examples) -> Array:
    return np.array(examples.columns.omitted, examples.values.dtype)


def sparse_columns(columns: Sequence[Parsed], rows: int, dtype: Any) -> SparseRows | None:
    """Columns of numbers side by side, unless too many of their cells are stored or stand for something but 0."""
    omit_zeros = [column.stored is not None and column.values[-1] == 0 for column in columns]
    widths = [column.values[0].size for column in columns]
    held = (len(each.values) if omits else rows * n for each, omits, n in zip(columns, omit_zeros, widths, strict=True))
    if not is_sparse_enough(sum(held), rows, sum(widths)):
        return None

    def entries() -> Iterator[tuple[Any, Array]]:
        for column, omits in zip(columns, omit_zeros, strict=True):
            if omits:
                yield column.stored, column.values[:-1]
            else:
                yield from ((np.arange(rows), values) for values in np.atleast_2d(column.rows(0, rows).values.T))

    row, value = zip(*entries(), strict=True)
    start = np.cumsum([0, *map(len, row)])
    by_column = csc_array((np.concatenate(value, dtype=float), np.concatenate(row), start), (rows, len(row)))
    return SparseRows.of(by_column, dtype)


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
