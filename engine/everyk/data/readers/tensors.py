"""Arrays on disk: `.npy`, `.npz` and Zarr."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy.sparse import load_npz

from everyk.arrays import Array
from everyk.data import files
from everyk.data.readers.memory import NUMBERS, from_array, from_named, from_sparse
from everyk.data.streams import Streamed
from everyk.data.table import Table
from everyk.errors import EverykError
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
    return replace(from_named(arrays, location, reading.array, {}), layout=("Format: NumPy archive",))


def _read_sparse(file: IO[bytes], location: str) -> Table:
    file.seek(0)
    matrix = load_npz(file)
    if matrix.format in ("csr", "csc", "bsr"):  # SciPy trusts their positions, unless it is asked to check them.
        matrix.check_format(full_check=True)
    return replace(from_sparse(matrix, location), layout=("Format: SciPy sparse matrix",))


def open_zarr(location: str) -> Any:
    """The one array of a store, such as the labels."""
    from everyk.data.readers.cf import decoded, dimensions

    arrays = _zarr_arrays(location)
    names = [name for name, array in arrays.items() if dimensions(array) != (name,)]
    if len(names) != 1:
        raise EverykError(f"{location} is a group of {len(arrays)} arrays. Add the name of one to its path.")
    return decoded(arrays[names[0]])


def _zarr_arrays(location: str, allow_results: bool = False) -> dict[str, Any]:
    """The arrays of a group by name; or a lone array, with an empty name."""
    import zarr

    store: Any = Path(location)
    if files.is_url(location):
        store = zarr.storage.FsspecStore.from_url(files.whole(location), read_only=True)
        store.fs.invalidate_cache()  # Zarr has a file system of its own, with its own listings.
    node = zarr.open(store, mode="r")
    if {"kind", "input_hash"} <= {*node.attrs} and not allow_results:
        raise EverykError(
            f"{location} is a result of everyk, which holds no features. Give the data itself; `predict` takes a "
            "sweep's store under --from."
        )
    arrays = {"": node} if isinstance(node, zarr.Array) else dict(node.arrays())
    _refuse_pickles([array.metadata.to_dict() for array in arrays.values()], location)
    return arrays


def read_zarr(location: str, reading: Reading) -> Table:
    from everyk.data.readers.cf import decoded, dimensions, packing

    with files.reading_errors(location):
        stored = dict(sorted(_zarr_arrays(location, allow_results=bool(reading.array)).items()))
        arrays = {name: decoded(array) for name, array in stored.items()}
        dims = {name: dimensions(array) for name, array in stored.items()}
        table = from_array(arrays[""], location) if "" in arrays else from_named(arrays, location, reading.array, dims)
        notes = tuple(
            f"Decoded {repr(name) if name else 'the array'} as xarray does, by {_listed(attrs)}."
            for name, array in stored.items()
            if (attrs := packing(array))
        )
    if (matrix := table.array) is not None:
        guarded = files.reading_errors(location)(lambda start, stop: matrix[start:stop])
        table = replace(table, array=Streamed(matrix.shape, matrix.dtype, guarded))
    return replace(table, layout=("Format: Zarr",), notes=notes)


def _listed(attrs: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in attrs.items())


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
