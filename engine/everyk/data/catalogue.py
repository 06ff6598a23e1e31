"""The `uci:` data sets, which are shipped, kept in EVERYK_DATA or downloaded; and the shipped `example:` tables."""

import csv
import os
from dataclasses import replace
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from everyk.data.readers.arff import read_arff
from everyk.data.readers.delimited import read_delimited
from everyk.data.table import Table
from everyk.errors import EverykError, suggest
from everyk.options.reading import Reading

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


def catalogue() -> dict[str, dict[str, str]]:
    with (shipped_folder() / "catalogue.csv").open(encoding="utf-8", newline="") as file:
        return {entry["name"]: entry for entry in csv.DictReader(file)}


def read_uci(name: str, reading: Reading) -> Table:
    entries = catalogue()
    if name not in entries:
        raise EverykError(f"There is no data set uci:{name}. {suggest(name, entries)}")
    folders = [shipped_folder(), Path(os.environ.get("EVERYK_DATA") or shipped_folder()).expanduser()]
    held = (path for folder in folders if (path := folder / f"{name}.arff").is_file())
    path = next(held, None) or download(entries[name])
    table = read_arff(str(path), reading.model_copy(update={"encoding": "utf-8"}))
    return replace(table, source=f"uci:{name}", notes=NOTES.get(name, ()))


def read_example(name: str, reading: Reading) -> Table:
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
