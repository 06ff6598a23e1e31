"""Which reader an input needs, and what the data set is called."""

import csv
import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib.metadata import distribution
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.data import files
from everyk.data.readers.arff import looks_like_arff, read_arff
from everyk.data.readers.arrays import looks_like_libsvm, read_libsvm, read_npy, read_npz, read_zarr
from everyk.data.readers.delimited import read_delimited, read_headerless, read_workbook
from everyk.data.readers.memory import from_memory
from everyk.data.readers.parquet import looks_like_parquet, read_parquet
from everyk.data.table import RawTable
from everyk.errors import EverykError, suggest, verbatim
from everyk.options.reading import Reading

Reader = Callable[[str, Reading], RawTable]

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


def is_built_in(data: Any) -> bool:
    """Whether `data` names a data set that comes with everyk, such as `uci:glass`. Each has a class column."""
    collection, _, name = os.fspath(data).partition(":") if is_location(data) else ("", "", "")
    return collection in COLLECTIONS and bool(name)


def open_table(data: Any, reading: Reading, source: str = "X") -> RawTable:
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
            location = files.as_location(location)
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
        with files.open_file(location) as file:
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


# JOINED The `uci:` data sets, which are shipped, kept in EVERYK_DATA or downloaded; and the shipped `example:` tables.


NOTES = {
    "liver-disorders": (
        "Its class, `selector`, is a train/test flag and no diagnosis. It is used because the literature uses it.",
    ),
}
EXAMPLES = {"penguins": "body_mass_g"}
"""The tables in `shipped/`, each with the number that it is for."""


@cache
def shipped_folder() -> Path:
    return Path(str(distribution("everyk").locate_file("everyk_data/uci")))


def uci_catalogue() -> dict[str, dict[str, str]]:
    with (shipped_folder() / "catalogue.csv").open(encoding="utf-8", newline="") as file:
        return {entry["name"]: entry for entry in csv.DictReader(file)}


def read_uci(name: str, reading: Reading) -> RawTable:
    entries = uci_catalogue()
    if name not in entries:
        raise EverykError(f"There is no data set uci:{name}. {suggest(name, entries)}")
    folders = [shipped_folder(), Path(os.environ.get("EVERYK_DATA") or shipped_folder()).expanduser()]
    held = (path for folder in folders if (path := folder / f"{name}.arff").is_file())
    path = next(held, None) or download(entries[name])
    table = read_arff(str(path), reading.model_copy(update={"encoding": "utf-8"}))
    return replace(table, source=f"uci:{name}", notes=NOTES.get(name, ()))


def read_example(name: str, reading: Reading) -> RawTable:
    if name not in EXAMPLES:
        raise EverykError(f"There is no data set example:{name}. {suggest(name, EXAMPLES)}")
    target, path = EXAMPLES[name], Path(__file__).with_name("shipped") / f"{name}.csv"
    table = read_delimited(str(path), Reading())
    frame = table.frame[[*(column for column in table.names if column != target), target]]
    frame.attrs = {"quantity": target}
    return replace(table, source=f"example:{name}", frame=frame, as_written=None)


def download(entry: dict[str, str]) -> Path:
    """The file in the user's cache, fetched unless it is there with the right checksum."""
    import pooch

    name, url = entry["name"], entry["url"]
    by_hand = f"To supply it by hand, save {url} as {name}.arff in a folder, and set EVERYK_DATA to that folder."
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, f"sha256:{entry['sha256']}", f"{name}.arff", pooch.os_cache("everyk")))
    except OSError as error:
        raise EverykError(f"Cannot download uci:{name} ({type(error).__name__}). {by_hand}") from error
    except ValueError as error:
        raise EverykError(f"The download of uci:{name} has the wrong checksum and was deleted. {by_hand}") from error


# JOINED The `synthetic:` data sets, whose best possible classifier is known.


Sample = tuple[Array, Array, str]


def overlap(random: np.random.Generator) -> Sample:
    """Two unit squares that share a strip 2/15 wide, where any rule is wrong half the time."""
    shift = 13 / 15
    label = np.arange(1231) % 2
    points = random.random((len(label), 2))
    points[:, 0] += shift * label
    shared = np.mean((points[:, 0] >= shift) & (points[:, 0] <= 1))
    return points, label, f"The Bayes error is {1 / 15:.2%}; this sample's own is {shared / 2:.2%}."


def patchwork(random: np.random.Generator) -> Sample:
    """A fine clean checkerboard, which needs a small k, beside a coarse noisy half, which needs a large one."""
    points = random.random((3000, 2))
    checkerboard = (points * 16).astype(int).sum(axis=1) % 2
    noisy = (points[:, 1] > 0.5) ^ (random.random(len(points)) < 0.3)
    label = np.where(points[:, 0] < 0.5, checkerboard, noisy)
    return points, label, "The left half is a clean checkerboard; in the right half 30% of the labels are flipped."


SETS = {"overlap": overlap, "patchwork": patchwork}


def read_synthetic(name: str, reading: Reading) -> RawTable:
    if name not in SETS:
        raise EverykError(f"There is no data set synthetic:{name}. {suggest(name, SETS)}")
    points, label, note = SETS[name](np.random.default_rng(0))
    frame = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "class": label})
    return RawTable(f"synthetic:{name}", frame, layout=("Format: generated from a fixed seed",), notes=(note,))


COLLECTIONS: dict[str, Reader] = {"uci": read_uci, "synthetic": read_synthetic, "example": read_example}
