"""Classes, groups and the like that come in a file of their own, as those of an `.npy` array do."""

import re
from typing import NamedTuple

import pandas as pd

from everyk.data import files
from everyk.data.labels import per_row
from everyk.data.readers.delimited import read_delimited
from everyk.data.readers.tensors import open_npy, open_zarr, read_npy, read_zarr
from everyk.data.roles import ARRAY_TARGET_NAMES, default_target, free_columns, named_roles
from everyk.data.sources import is_collection, open_table, reader_for
from everyk.data.table import Table, folded, some
from everyk.errors import EverykError
from everyk.options.reading import Reading

SEPARATORS = ",;\t"
VECTORS = {read_npy: open_npy, read_zarr: open_zarr}


class Described(NamedTuple):
    columns: dict[str, pd.Series]
    """Those of `target` and the `ROLES` that were found."""
    notes: tuple[str, ...] = ()


def read_labels(location: str, table: Table, reading: Reading) -> Described:
    """The `target` of each row of `table`, and those of its `ROLES` that the file has."""
    location = files.located(location)
    if (listed := _listed(location, table, reading)) is not None:
        return Described({"target": listed})

    labels, names = _with_roles(location, reading)
    if reading.target is None:
        names["target"] = default_target(labels, free_columns(labels, names.values()))
    else:
        names["target"] = labels.require(reading.target, "--target")
    unused = free_columns(labels, names.values())
    note = f"Unused columns of {location}: {some(unused)}. If rows that share a value belong together, give --group."
    return Described(_columns(labels, names, location, table), (note,) * bool(unused and not reading.group))


def read_role(location: str, role: str, table: Table, reading: Reading) -> pd.Series:
    """One of the `ROLES` for each row of `table`: from a list, or from a table's only column or that of its name."""
    location, reading = files.located(location), reading.model_copy(update={"target": role})
    if (column := _listed(location, table, reading)) is None:
        held = _with_roles(location, reading)[0]
        names = [found] if (found := held.find(role)) else free_columns(held)
        if len(names) != 1:
            raise EverykError(
                f"--{role.replace('_', '-')}: {location} has the columns {some(names)}. Keep one, or call it {role!r}."
            )
        column = per_row(held.column(names[0]), location, table)
    return column.rename(str(location) if table.find(role) else role)


def _listed(location: str, table: Table, reading: Reading) -> pd.Series | None:
    """The values of a file that is a vector, or that has one on each line."""
    reader = None if is_collection(location) else reader_for(location)
    if reader in VECTORS:
        with files.reading_errors(location):
            values = VECTORS[reader](location)[:]
        return per_row(values, location, table).rename("label")
    listed = _one_per_line(location, table, reading) if reader is read_delimited else None
    return None if listed is None else per_row(listed, location, table)


def read_names(location: str, table: Table, reading: Reading) -> dict[str, pd.Series]:
    """The `ROLES` of each row of a table that needs no classes, such as its `id`."""
    location = files.located(location)
    if not (named_roles(reading) or is_collection(location)) and reader_for(location) in VECTORS:
        raise EverykError(f"These rows need no classes, so {location} has no use here. Leave it out.")
    labels, names = _with_roles(location, reading)
    if not names:
        raise EverykError(
            f"{location} has the columns {some(labels.names)}. These rows need no classes, so it can give them only "
            "identifiers or groups. Name those with --id or --group."
        )
    return _columns(labels, names, location, table)


def _columns(labels: Table, names: dict[str, str], location: str, table: Table) -> dict[str, pd.Series]:
    return {role: per_row(labels.column(name), location, table) for role, name in names.items()}


def _with_roles(location: str, reading: Reading) -> tuple[Table, dict[str, str]]:
    """A table, and the columns of those `ROLES` that it has."""
    table = open_table(location, reading.model_copy(update={"skip_rows": None}))
    return table, {role: found for role, name in named_roles(reading).items() if (found := table.find(name))}


def _one_per_line(location: str, table: Table, reading: Reading) -> pd.Series | None:
    """A list of labels, if that is what the file is. Its length tells whether its first line is a header."""
    lines = files.read_text(location, reading.encoding).removesuffix("\n").split("\n")
    if re.search(f"[{re.escape(reading.sep or SEPARATORS)}]", re.sub('"[^"]*"', "", lines[0])):
        return None
    cells = [line.strip().removeprefix('"').removesuffix('"') for line in lines]
    is_named = folded(cells[0]) in (*ARRAY_TARGET_NAMES, folded(reading.target or "class"))
    has_header = reading.header == "yes" or (reading.header == "auto" and is_named and cells.count(cells[0]) == 1)
    while len(cells) > len(table) + has_header and not cells[-1]:
        cells.pop()
    if not has_header and len(cells) == len(table) + 1:
        if reading.header == "no" or cells.count(cells[0]) > 1:
            raise EverykError(
                f"{location} has {len(cells):,} lines, but {table.source} has {len(table):,} rows. "
                "If its first line is a header, give --header yes."
            )
        has_header = True
    return pd.Series(cells[has_header:], dtype="str", name=cells[0] if has_header else "label")
