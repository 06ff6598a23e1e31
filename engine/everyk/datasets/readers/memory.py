"""DataFrames and arrays of any library."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from everyk.arrays import Matrix
from everyk.datasets import limits
from everyk.datasets.streams import Streamed, float_type
from everyk.datasets.table import Table, positions
from everyk.errors import EverykError
from everyk.sparse_rows import SparseRows

NUMBERS = "biuf"


def from_memory(data: Any, source: str) -> Table:
    library = type(data).__module__.partition(".")[0]
    if library in ("pyarrow", "polars"):
        data = data.to_pandas()
    if isinstance(data, pd.DataFrame):
        return Table(
            source,
            data.reset_index(drop=True).set_axis([str(name) for name in data.columns], axis=1),
            tabular=data.attrs.get("tabular", True),
            notes=tuple(data.attrs.get("dataset_notes", ())),
        )
    if library == "xarray":
        return from_memory(data.data, source)
    if library == "dask" and np.isnan(sum(data.shape)):
        data = data.compute_chunk_sizes()
    if issparse(data):
        return from_sparse(data, source)
    if library not in ("dask", "zarr", "h5py") or data.dtype.kind not in NUMBERS:
        data = _as_numpy(data, source)
    return from_array(data, source)


def from_sparse(matrix: Any, source: str) -> Table:
    """A SciPy matrix or array, in any format."""
    _check_shape(matrix, source)
    if matrix.dtype.kind not in NUMBERS:
        raise EverykError(f"{source} must hold real numbers, not {matrix.dtype}.")
    limits.check_columns(matrix.shape[1], source, sparse=True)
    return Table(source, array=SparseRows.of(matrix, float_type(matrix.dtype)), named=False, tabular=False)


def from_array(array: Any, source: str) -> Table:
    """An array of numbers as it is; any other as a table whose columns are numbered."""
    if array.dtype.names and len(array.shape) == 1:
        return Table(source, pd.DataFrame(array[:]))
    _check_shape(array, source)
    if array.dtype.kind in NUMBERS:
        return Table(source, array=_as_floats(array), named=False, tabular=False)
    limits.check_columns(array.shape[1], source)
    frame = pd.DataFrame(array[:], columns=positions(array.shape[1])).infer_objects()
    return Table(source, frame, named=False, tabular=not all(dtype.kind in NUMBERS for dtype in frame.dtypes))


def _check_shape(array: Any, source: str) -> None:
    if len(array.shape) != 2:
        raise EverykError(
            f"{source} must have a row for each example and a column for each feature, but its shape is "
            f"{array.shape}. Reshape it with .reshape(len(X), -1)."
        )


def _as_numpy(data: Any, source: str) -> Any:
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(float_type(data.dtype) if data.dtype.kind in NUMBERS else object), np.nan)
    try:
        array = data if isinstance(data, np.memmap) else np.asarray(data)
    except ValueError:
        raise EverykError(f"The rows of {source} differ in length. Give each row the same columns.") from None
    # NumPy turns the numbers of a mixed list into text.
    return np.array(data, object) if isinstance(data, list | tuple) and array.dtype.kind == "U" else array


def _as_floats(array: Any) -> Matrix:
    dtype = float_type(array.dtype)
    if type(array) is np.ndarray:
        return np.ascontiguousarray(array, dtype)
    return Streamed(tuple(array.shape), dtype, lambda start, stop: array[start:stop])
