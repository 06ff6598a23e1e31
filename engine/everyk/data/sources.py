"""Which reader an input needs, and what the data set is called."""

import os
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from everyk.data import files
from everyk.data.catalogue import read_example, read_uci
from everyk.data.readers.arff import looks_like_arff, read_arff
from everyk.data.readers.delimited import read_delimited, read_headerless
from everyk.data.readers.libsvm import looks_like_libsvm, read_libsvm
from everyk.data.readers.memory import from_memory
from everyk.data.readers.parquet import looks_like_parquet, read_parquet
from everyk.data.readers.tensors import read_npy, read_npz, read_zarr
from everyk.data.readers.workbook import read_workbook
from everyk.data.synthetic import read_synthetic
from everyk.data.table import Table
from everyk.errors import EverykError, verbatim
from everyk.options.reading import Reading

Reader = Callable[[str, Reading], Table]

COLLECTIONS: dict[str, Reader] = {"uci": read_uci, "synthetic": read_synthetic, "example": read_example}
FORMATS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat"), read_delimited),
    **dict.fromkeys((".data", ".test"), read_headerless),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".svm", ".libsvm", ".svmlight"), read_libsvm),
    ".arff": read_arff,
    ".npy": read_npy,
    ".npz": read_npz,
    ".zarr": read_zarr,
}
ANY_TEXT = (".txt", ".dat", ".data", ".test")
"""Files of these suffixes, and of those that no format has, are known by their first lines."""
FIRST_LINES: dict[Callable[[str], bool], Reader] = {looks_like_libsvm: read_libsvm, looks_like_arff: read_arff}
HEAD_BYTES = 1 << 16
PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")


def is_location(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def is_collection(data: Any) -> bool:
    """Whether `data` names a data set that comes with everyk, such as `uci:glass`. Each has a class column."""
    collection, _, name = os.fspath(data).partition(":") if is_location(data) else ("", "", "")
    return collection in COLLECTIONS and bool(name)


def open_table(data: Any, reading: Reading, source: str = "X") -> Table:
    """Any input as a table with rows. `source` is what messages call one that is not a file."""
    # pip lets a later install lower pandas, and before version 3 its text columns turn a gap into the word "nan".
    if int(pd.__version__.partition(".")[0]) < 3:
        raise EverykError(
            f"everyk needs pandas 3 or later, and {pd.__version__} is installed. Run `pip install --upgrade pandas`; "
            "if another package needs the older one, give everyk an environment of its own."
        )
    if is_location(data):
        location = os.fspath(data)
        collection, _, name = location.partition(":")
        if collection in COLLECTIONS and name:
            table = COLLECTIONS[collection](name, reading)
        else:
            location = files.located(location)
            table = (_by_first_lines(location, reading) or reader_for(location))(location, reading)
    else:
        table = from_memory(data, source)
    if not len(table):
        raise EverykError(f"{table.source} is empty: it has no rows of data.")
    return table


def _by_first_lines(location: str, reading: Reading) -> Reader | None:
    suffix = _uncompressed(location).suffix.lower()
    if reading.sep or reading.skip_rows or (suffix not in ANY_TEXT and suffix in (*FORMATS, *PICKLES)):
        return None
    try:
        with files.opened(location) as file:
            head = file.read(HEAD_BYTES).decode(reading.encoding, "replace").removeprefix("\ufeff")
    except (EverykError, LookupError):  # The reader that its name suggests says what is wrong.
        return None
    return next((reader for looks_so, reader in FIRST_LINES.items() if looks_so(head)), None)


def reader_for(location: str) -> Reader:
    suffix = _uncompressed(location).suffix.lower()
    if suffix in FORMATS:
        return FORMATS[suffix]
    if suffix in PICKLES:
        raise EverykError(f"{location} is a pickle, and opening one can run any code. Save it as .npy or Parquet.")
    with files.reading_errors(location):
        system, path = files.filesystem(location)
        if system.info(path)["type"] == "directory":
            is_zarr = any(system.exists(f"{path}/{name}") for name in ("zarr.json", ".zarray", ".zgroup"))
            return read_zarr if is_zarr else read_parquet
        if looks_like_parquet(system, path):
            return read_parquet
    if suffix:
        raise EverykError(f"The format of {location} is unknown. Its name must end in one of: {', '.join(FORMATS)}.")
    return read_delimited


def dataset_name(data: Any) -> str:
    """What results call `data`. It is safe as one part of a path, and found without opening anything."""
    if not is_location(data):
        return safe_name(str(getattr(data, "attrs", {}).get("dataset", "data")))
    location = os.fspath(data)
    collection, _, name = location.partition(":")
    if collection in COLLECTIONS and name:
        return safe_name(name)
    file = _uncompressed(location if files.is_url(location) else str(Path(location).absolute()))
    return safe_name(file.stem if file.suffix.lower() in FORMATS else file.name)


def safe_name(name: str) -> str:
    return verbatim(re.sub(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|]', "_", name)[:100].strip(". ") or "data")


def _uncompressed(location: str) -> PurePosixPath:
    name = files.file_name(location)
    return name.with_suffix("") if name.suffix.lower() in files.COMPRESSIONS else name
