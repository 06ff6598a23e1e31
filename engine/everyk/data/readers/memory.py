"""DataFrames and arrays of any library."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import issparse

from everyk.arrays import Matrix, SparseRows
from everyk.data import limits
from everyk.data.matrices import Streamed, float_type, is_raw
from everyk.data.notation import is_vector_text, is_vectors
from everyk.data.table import RawTable, positions, quote_few
from everyk.errors import EverykError, suggest

NUMBER_KINDS = "biuf"
_WIDE_INTEGERS = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
"""With a null among them they would become floats, and large identifiers would be rounded."""


def to_pandas(data: Any) -> Any:
    """A table or column of Dask, Polars or Arrow, or a Dataset of vectors, in pandas. Anything else as it is."""
    module = type(data).__module__
    if module.startswith("dask.dataframe"):
        return data.compute()
    if module.startswith("polars"):
        data = data.collect() if hasattr(data, "collect") else data
        return to_pandas(data.to_arrow()) if hasattr(data, "columns") else to_pandas(data.to_frame()).iloc[:, 0]
    if module.startswith("pyarrow"):
        data = data.to_table() if hasattr(data, "to_table") else data
        data = data.read_all() if hasattr(data, "read_all") else data
        return data.to_pandas(types_mapper=_WIDE_INTEGERS.get)
    if module.startswith("xarray") and hasattr(data, "data_vars") and len(data.sizes) == 1:
        return data.drop_vars([name for name, each in data.variables.items() if not each.ndim]).to_dataframe()
    return data


def from_memory(data: Any, source: str) -> RawTable:
    data = to_pandas(data)
    library = type(data).__module__.partition(".")[0]
    if isinstance(data, pd.Series) and (is_vectors(data) or is_vector_text(data)):
        data = data.to_frame()
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, source)
    if library == "xarray" and hasattr(data, "data_vars"):
        return _from_dataset(data, source)
    if library == "xarray":
        return from_memory(data.data, source)
    if library == "dask" and np.isnan(sum(data.shape)):
        data = data.compute_chunk_sizes()
    if issparse(data):
        return from_sparse(data, source)
    if library not in ("dask", "zarr", "h5py") or data.dtype.kind not in NUMBER_KINDS:
        data = _as_numpy(data, source)
    return from_array(data, source)


def _from_frame(data: pd.DataFrame, source: str) -> RawTable:
    frame = data.reset_index(drop=True).set_axis([str(name) for name in data.columns], axis=1)
    levels = {name: at for at, name in enumerate(data.index.names) if isinstance(name, str) and name not in frame}
    if levels:
        index = pd.DataFrame({name: data.index.get_level_values(at).array for name, at in levels.items()})
        frame = pd.concat([frame, index], axis=1)
        frame.attrs = data.attrs
    notes = tuple(data.attrs.get("dataset_notes", ()))
    return RawTable(source, frame, tabular=data.attrs.get("tabular", True), notes=notes, index=tuple(levels))


def _from_dataset(data: Any, source: str) -> RawTable:
    matrices = [str(name) for name, each in data.data_vars.items() if each.ndim > 1]
    if len(matrices) != 1:
        raise EverykError(
            f"{source} holds the variables {quote_few(data.data_vars, 10)}. Select one matrix of features and the classes, "
            'as in ds[["features", "label"]]; or, if each variable is a feature, give ds.to_dataframe().'
        )
    variables = {str(name): each for name, each in data.variables.items()}
    arrays = {name: each.data for name, each in variables.items()}
    return from_named(arrays, source, matrices[0], {name: each.dims for name, each in variables.items()})


def from_named(
    arrays: Mapping[str, Any], source: str, chosen: str | None, dims: Mapping[str, tuple[str, ...]]
) -> RawTable:
    """The one matrix as the features, and each vector along its rows as a column that may describe them.

    `dims` has the names of each array's dimensions, where those are known.
    """
    matrices = [name for name, array in arrays.items() if len(array.shape) > 1]
    if chosen is not None:
        if chosen not in arrays:
            raise EverykError(f"--array: {source} has no array {chosen!r}. {suggest(chosen, arrays)}")
        matrices = [chosen]
    matrices = [name for name in matrices if arrays[name].shape[1:] != (1,)] or matrices
    if len(matrices) != 1:
        remedy = "Name the features with --array." if matrices else "None is a matrix. Save a table as Parquet."
        raise EverykError(f"{source} holds the arrays {quote_few(arrays, 10)}. {remedy}")
    table, along = from_array(arrays[matrices[0]], source), dims.get(matrices[0], ())[:1]
    if table.array is None:
        raise EverykError(f"The array {matrices[0]!r} in {source} must hold numbers. Save a mixed table as Parquet.")
    beside = {
        name: pd.Series(np.ravel(array[:]).tolist() if array.dtype.kind in "TV" else np.ravel(np.asarray(array[:])))
        for name, array in arrays.items()
        if array.shape in ((len(table),), (len(table), 1))
        and name != matrices[0]
        and (not along or dims.get(name, ())[:1] in (along, ()))
    }
    index = tuple(name for name in along if name in beside and beside[name].is_unique)
    return replace(table, frame=pd.DataFrame(beside), index=index)


def from_sparse(matrix: Any, source: str) -> RawTable:
    """A SciPy matrix or array, in any format."""
    _check_shape(matrix, source)
    if matrix.dtype.kind not in NUMBER_KINDS:
        raise EverykError(f"{source} must hold real numbers, not {matrix.dtype}.")
    limits.check_columns(matrix.shape[1], source, sparse=True)
    return RawTable(source, array=SparseRows.of(matrix, float_type(matrix.dtype)), named=False, tabular=False)


def from_array(array: Any, source: str) -> RawTable:
    """An array of numbers as it is; any other as a table whose columns are numbered."""
    refuse_raw_bytes(array.dtype, source)
    if array.dtype.names and len(array.shape) == 1:
        return RawTable(source, pd.DataFrame(array[:]))
    _check_shape(array, source)
    if array.dtype.kind in NUMBER_KINDS:
        return RawTable(source, array=_as_floats(array), named=False, tabular=False)
    limits.check_columns(array.shape[1], source)
    frame = pd.DataFrame(array[:], columns=positions(array.shape[1])).infer_objects()
    return RawTable(source, frame, named=False, tabular=not all(dtype.kind in NUMBER_KINDS for dtype in frame.dtypes))


def refuse_raw_bytes(dtype: np.dtype[Any], source: str) -> None:
    if is_raw(dtype):
        raise EverykError(
            f"{source} holds {dtype.name}, which NumPy cannot read as numbers. "
            "If they are bfloat16 or the like, convert them to float32 or float16, and save or pass those."
        )


def _check_shape(array: Any, source: str) -> None:
    if len(array.shape) != 2:
        one_row = " If it is one row, give X[[i]] or X.iloc[[i]]." * (len(array.shape) == 1)
        raise EverykError(
            f"{source} must have a row for each example and a column for each feature, but its shape is "
            f"{array.shape}. Reshape it with .reshape(len(X), -1).{one_row}"
        )


def _as_numpy(data: Any, source: str) -> Any:
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(float_type(data.dtype) if data.dtype.kind in NUMBER_KINDS else object), np.nan)
    try:
        array = data if isinstance(data, np.memmap) else np.asarray(data)
    except ValueError:
        raise EverykError(f"The rows of {source} differ in length. Give each row the same columns.") from None
    except TypeError as error:  # As from PyTorch, for bfloat16.
        raise EverykError(f"NumPy cannot read {source}: {error}. Pass an array of float32 or float16.") from None
    # NumPy turns the numbers of a mixed list into text.
    return np.array(data, object) if isinstance(data, list | tuple) and array.dtype.kind == "U" else array


def _as_floats(array: Any) -> Matrix:
    dtype = float_type(array.dtype)
    if type(array) is np.ndarray:
        return np.ascontiguousarray(array, dtype)
    return Streamed(tuple(array.shape), dtype, lambda start, stop: array[start:stop])
