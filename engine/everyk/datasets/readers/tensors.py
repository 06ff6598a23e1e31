"""Arrays on disk: `.npy`, `.npz` and Zarr."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
from scipy.sparse import load_npz

from everyk.arrays import Array
from everyk.datasets import files
from everyk.datasets.readers.memory import NUMBERS, from_array, from_sparse
from everyk.datasets.streams import Streamed
from everyk.datasets.table import Table, some
from everyk.errors import EverykError, suggest
from everyk.options.reading import Reading

PICKLING_CODECS = ("pickle", "numcodecs.pickle")


def read_npy(location: str, reading: Reading) -> Table:
    return replace(from_array(open_npy(location), location), layout=("Format: NumPy array",))


def open_npy(location: str) -> Any:
    """A matrix of numbers as a stream; anything else in memory."""
    with files.opened(location) as file:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        if dtype.hasobject:
            raise _pickled(location)
        offset = file.tell()
        if file.seek(0, 2) < offset + math.prod(shape) * dtype.itemsize:
            raise EverykError(f"{location} is cut short of its shape {shape}. Copy or save it again.")
        if len(shape) != 2 or dtype.kind not in NUMBERS or files.file_name(location).suffix.lower() != ".npy":
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
    length, width = shape

    def read(start: int, stop: int) -> Array:
        # Unlike a memory map, reading leaves no pages in the process; and each call has its own file position.
        with files.opened(location) as file:

            def run(first: int, count: int) -> Array:
                values = np.empty(count, dtype)
                file.seek(offset + first * dtype.itemsize)
                if file.readinto(values.view(np.uint8)) != values.nbytes:  # type: ignore[attr-defined]
                    raise EverykError(f"{location} changed while it was being read.")
                return values

            if by_column:
                return np.column_stack([run(at * length + start, stop - start) for at in range(width)])
            return run(start * width, (stop - start) * width).reshape(-1, width)

    return Streamed(shape, dtype, read)


def read_npz(location: str, reading: Reading) -> Table:
    with files.opened(location) as file:
        files.check_archive(file, location)
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if {"format", "shape", "data"} <= {*archive.files}:
                return _read_sparse(file, location)
            try:
                arrays = {name: np.asarray(archive[name]) for name in archive.files}
            except ValueError as error:
                if "allow_pickle" in str(error):
                    raise _pickled(location) from None
                raise
    return replace(_from_named(arrays, location, reading), layout=("Format: NumPy archive",))


def _read_sparse(file: IO[bytes], location: str) -> Table:
    file.seek(0)
    matrix = load_npz(file)
    if matrix.format in ("csr", "csc", "bsr"):  # SciPy trusts their positions, unless it is asked to check them.
        matrix.check_format(full_check=True)
    return replace(from_sparse(matrix, location), layout=("Format: SciPy sparse matrix",))


def open_zarr(location: str) -> Any:
    """The array, or the arrays of the group by name."""
    import zarr

    store: Any = Path(location)
    if files.is_url(location):
        store = zarr.storage.FsspecStore.from_url(files.whole(location), read_only=True)
        store.fs.invalidate_cache()  # Zarr has a file system of its own, with its own listings.
    node = zarr.open(store, mode="r")
    arrays = {"": node} if isinstance(node, zarr.Array) else dict(node.arrays())
    _refuse_pickles([array.metadata.to_dict() for array in arrays.values()], location)
    return arrays.get("", arrays)


def read_zarr(location: str, reading: Reading) -> Table:
    with files.reading_errors(location):
        node = open_zarr(location)
        table = _from_named(node, location, reading) if isinstance(node, dict) else from_array(node, location)
    if (matrix := table.array) is not None:
        guarded = files.reading_errors(location)(lambda start, stop: matrix[start:stop])
        table = replace(table, array=Streamed(matrix.shape, matrix.dtype, guarded))
    return replace(table, layout=("Format: Zarr",))


def _refuse_pickles(metadata: Any, location: str) -> None:
    """Zarr runs whichever codec a store names, at any depth of its metadata, and one of them unpickles."""
    if isinstance(metadata, Mapping):
        if metadata.get("id") in PICKLING_CODECS or metadata.get("name") in PICKLING_CODECS:
            raise _pickled(location)
        metadata = [value for key, value in metadata.items() if key != "attributes"]
    if isinstance(metadata, list | tuple):
        for part in metadata:
            _refuse_pickles(part, location)


def _pickled(location: str) -> EverykError:
    return EverykError(
        f"{location} holds pickled Python objects, and opening those can run any code. "
        "Save numbers as numbers, and text with .astype(str)."
    )


def _from_named(arrays: Mapping[str, Any], location: str, reading: Reading) -> Table:
    """The one matrix as the features, and each vector of its length as a column that may describe its rows."""
    matrices = [name for name, array in arrays.items() if array.ndim > 1]
    if reading.array is not None:
        if reading.array not in arrays:
            raise EverykError(f"--array: {location} has no array {reading.array!r}. {suggest(reading.array, arrays)}")
        matrices = [reading.array]
    matrices = [name for name in matrices if arrays[name].shape[1:] != (1,)] or matrices
    if len(matrices) != 1:
        raise EverykError(f"{location} holds the arrays {some(arrays, 10)}. Name the features with --array.")
    table = from_array(arrays[matrices[0]], location)
    beside = {
        name: pd.Series(np.ravel(array[:]).tolist() if array.dtype.kind == "T" else np.ravel(array[:]))
        for name, array in arrays.items()
        if array.shape in ((len(table),), (len(table), 1)) and name != matrices[0]
    }
    if table.array is None:
        raise EverykError(f"The array {matrices[0]!r} in {location} must hold numbers. Save a mixed table as Parquet.")
    return replace(table, frame=pd.DataFrame(beside))
