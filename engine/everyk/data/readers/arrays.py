"""Arrays on disk: `.npy`, `.npz` and Zarr."""

import io
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import load_npz
from xarray.backends.zarr import FillValueCoder

from everyk.arrays import Array
from everyk.data import files
from everyk.data.matrices import Streamed
from everyk.data.readers.memory import NUMBER_KINDS, from_array, from_named, from_sparse
from everyk.data.table import RawTable, quote_few
from everyk.errors import EverykError
from everyk.options.reading import Reading

PICKLING_CODECS = ("pickle", "numcodecs.pickle")


def read_npy(location: str, reading: Reading) -> RawTable:
    return replace(from_array(open_npy(location), location), layout=("Format: NumPy array",))


def open_npy(location: str) -> Any:
    """A matrix of numbers as a stream; anything else in memory."""
    with files.open_file(location) as file:
        version = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read_header(file)
        if dtype.hasobject:
            raise _pickled(location)
        offset = file.tell()
        if file.seek(0, 2) < offset + math.prod(shape) * dtype.itemsize:
            raise EverykError(f"{location} is cut short of its shape {shape}. Copy or save it again.")
        if len(shape) != 2 or dtype.kind not in NUMBER_KINDS or files.file_name(location).suffix.lower() != ".npy":
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
    length, width = shape

    def read(start: int, stop: int) -> Array:
        # Unlike a memory map, reading leaves no pages in the process; and each call has its own file position.
        with files.open_file(location) as file:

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


def read_npz(location: str, reading: Reading) -> RawTable:
    with files.open_file(location) as file:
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


def _read_sparse(file: IO[bytes], location: str) -> RawTable:
    file.seek(0)
    matrix = load_npz(file)
    if matrix.format in ("csr", "csc", "bsr"):  # SciPy trusts their positions, unless it is asked to check them.
        matrix.check_format(full_check=True)
    return replace(from_sparse(matrix, location), layout=("Format: SciPy sparse matrix",))


def open_zarr(location: str) -> Any:
    """The one array of a store, such as the labels."""
    pass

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
        store = zarr.storage.FsspecStore.from_url(files.with_secrets(location), read_only=True)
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


def read_zarr(location: str, reading: Reading) -> RawTable:
    pass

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


# JOINED Zarr arrays that follow the CF conventions, as xarray's do: fill values, scales, offsets and times.


PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


def dimensions(array: Any) -> tuple[str, ...]:
    """The names of a Zarr array's dimensions, if it has any."""
    return tuple(getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ()))


def packing(array: Any) -> dict[str, Any]:
    """The attributes that say what a Zarr array's numbers stand for. A fill value of NaN changes nothing."""
    if array.dtype.kind not in "iuf":
        return {}
    found = {name: array.attrs[name] for name in PACKING if name in array.attrs}
    if isinstance(found.get("_FillValue"), str):
        found["_FillValue"] = FillValueCoder.decode(found["_FillValue"], array.dtype)
    if array.metadata.zarr_format == 2 and dimensions(array):  # There xarray keeps it as Zarr's own.
        found.setdefault("_FillValue", array.fill_value)
    return {name: value for name, value in found.items() if not np.all(pd.isna(value))}


def decoded(array: Any) -> Any:
    """A Zarr array with the values that xarray reads from it. A matrix stays on disk."""
    attrs = packing(array)
    if array.ndim == 1 and " since " in str(array.attrs.get("units")):
        times = {name: array.attrs[name] for name in ("units", "calendar") if name in array.attrs}
        # Times in a calendar that NumPy lacks stay numbers, which have the same order.
        with suppress(ValueError):
            return _decode(array[:], attrs | times)
    if array.ndim == 1 and attrs:
        values = _decode(stored := array[:], attrs)
        return stored if np.array_equal(values, stored) else values  # Whole classes and identifiers stay whole.
    if array.ndim != 2 or not attrs:
        return array
    dtype = _decode(np.zeros((1, 1), array.dtype), attrs).dtype
    return Streamed(array.shape, dtype, lambda start, stop: _decode(array[start:stop], attrs))


def _decode(stored: Array, attrs: dict[str, Any]) -> Array:
    variable = xr.Variable(("row", "column")[: stored.ndim], stored, attrs)
    times = xr.coders.CFDatetimeCoder(use_cftime=False)
    return xr.decode_cf(xr.Dataset({"value": variable}), decode_times=times, decode_timedelta=False)["value"].values


# JOINED LIBSVM and SVMlight text, as scikit-learn reads it: on each line a label, and then `COLUMN:VALUE` for each entry.


NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf))"
ROW = re.compile(rf"{NUMBER}(?:\s+qid:\d+)?(?:\s+\d{{1,10}}:{NUMBER})*+")


def looks_like_libsvm(head: str) -> bool:
    """By its first line that has an entry. Such files go by many names, and often by none."""
    rows = (words for line in head.splitlines() if len(words := _content(line).split()) > 1)
    label, entry, *_ = next(rows, ["", ""])
    return bool(re.fullmatch(rf"{NUMBER}(,{NUMBER})*", label) and re.fullmatch(rf"(qid|\d+):{NUMBER}", entry))


def refuse_as_cells(text: str, source: str) -> None:
    """Split at spaces, each entry would be a category. One alone in a row may be a time of day."""
    rows = [row for line in text.split("\n", 20)[:20] if (row := _content(line))]
    if all(map(ROW.fullmatch, rows)) and any(row.count(":") > 1 for row in rows):
        raise EverykError(f"{source} is LIBSVM text, which is read without options. Leave out --sep and --target.")


def read_libsvm(location: str, reading: Reading) -> RawTable:
    from sklearn.datasets import load_svmlight_file

    text = files.read_text(location, reading.encoding)
    try:
        matrix, label, query = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        raise EverykError(_damage(text, location) or f"Cannot read {location}: {error}") from None
    is_whole = (np.abs(label) < 2**53).all() and (label == label.round()).all()
    columns = {"label": label.astype(np.int64) if is_whole else label} | (
        {"qid": query} if len(query) == len(label) else {}
    )
    first = int(matrix.nnz > 0 and matrix.indices.min() > 0)
    table = from_sparse(matrix[:, 1:] if first else matrix, location)
    layout = ("Format: LIBSVM", f"Columns: numbered from {first}")
    return replace(table, frame=pd.DataFrame(columns), numbered_from=first, layout=layout)


def _content(line: str) -> str:
    return line.partition("#")[0].strip()


def _damage(text: str, location: str) -> str | None:
    """scikit-learn's errors name no line."""
    for number, line in enumerate(map(_content, text.split("\n")), 1):
        columns = [int(column) for column in re.findall(r"\s(\d{1,10}):", line)]
        if line and (not ROW.fullmatch(line) or (np.diff([-1, *columns, 2**31 - 1]) <= 0).any()):
            return (
                f"{location}, line {number}: {quote_few([line])} is not a row of LIBSVM. "
                "Write one number for the label, and then COLUMN:VALUE by rising columns."
            )
    return None
