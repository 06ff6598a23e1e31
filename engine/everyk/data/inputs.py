"""One input with its columns in their roles, and a test set read in the same way."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from everyk.arrays import Array, SparseRows
from everyk.data import files, limits
from everyk.data.features import Features
from everyk.data.labels import per_row, shared_codes
from everyk.data.matrices import sparse_frame
from everyk.data.notation import is_vector_text, is_vectors
from everyk.data.readers.arrays import open_npy, open_zarr, read_npy, read_zarr
from everyk.data.readers.delimited import read_delimited
from everyk.data.roles import (
    ARRAY_TARGET_NAMES,
    assign_roles,
    default_target,
    free_columns,
    match_features,
    named_roles,
    named_target,
)
from everyk.data.sources import is_built_in, is_location, open_table, reader_for
from everyk.data.table import RawTable, normalise_name, positions, quote_few
from everyk.errors import EverykError
from everyk.options.reading import ROLES, Reading


@dataclass(frozen=True)
class Input:
    table: RawTable
    features: Features
    described: dict[str, pd.Series]
    """Those of `target` and the `ROLES` that it has."""
    notes: tuple[str, ...] = ()


def open_training(data: Any, y: Any, reading: Reading, *, labelled: bool = True, needs_id: bool = True) -> Input:
    """Without `needs_id`, the column `id` may be one that only a batch to predict has."""
    table = open_table(data, reading)
    filed, reading = _from_files(table, reading)
    columns, notes = given_columns(table, y, reading.labels, reading)
    return _in_roles(table, Described(columns | filed, notes * ("group" not in filed)), reading, labelled, needs_id)


def open_unlabelled(data: Any, reading: Reading, needs_id: bool) -> Input:
    """Rows that need no class. The column `target` is one that is known to hold classes, and so is no feature."""
    table = open_table(data, reading)
    filed, reading = _from_files(table, reading)
    given = Described((read_names(reading.labels, table, reading) if reading.labels else {}) | filed)
    if reading.target is None and table.array is None:
        others = table.find_all([*named_roles(reading).values(), *reading.drop])
        free = free_columns(table, others)
        found = default_target(table, table.names) if is_built_in(data) else named_target(table, free)
        if found in free and found not in table.find_all([*reading.nominal, *reading.numeric]):
            reading = reading.model_copy(update={"target": found})
    in_table = reading.target is not None and not (reading.labels and table.find(reading.target) is None)
    return _in_roles(table, given, reading, in_table, needs_id)


def _from_files(table: RawTable, reading: Reading) -> tuple[dict[str, pd.Series], Reading]:
    """The `ROLES` that files of their own give, and the options without those."""
    named = {role: name for role, name in reading.role_files.items() if table.find(name) is None}
    columns = {role: read_role(name, role, table, reading) for role, name in named.items()}
    return columns, reading.model_copy(update=dict.fromkeys(columns))


def _in_roles(table: RawTable, given: Described, reading: Reading, labelled: bool, needs_id: bool) -> Input:
    described, remarks = given
    if not needs_id and reading.id and table.find(reading.id) is None:
        reading = reading.model_copy(update={"id": None})
    own = reading.model_copy(update={role: None for role in ROLES if role in described})
    if "target" in described:
        own = own.model_copy(update={"nominal": tuple(set(own.nominal) - {str(described["target"].name)})})
    if table.array is not None and any(name.isdigit() for name in _columns_named(reading, described)):
        table = unpacked(table)
    roles = assign_roles(table, own, has_target=labelled and "target" not in described)
    for role, name in roles.columns.items():
        if role not in described:
            described[role] = table.column(name)
    if not (roles.features if table.array is None else table.array.shape[1]):
        hint = " If its cells are split by spaces or another mark, give --sep." if table.trimmed else ""
        raise EverykError(f"{table.source} has no feature columns. Found: {quote_few(table.names) or 'none'}.{hint}")
    features = Features(table, {name: name for name in roles.features}, reading)
    return Input(table, features, described, (*table.notes, *remarks))


def open_test(test: Any, train: Input, reading: Reading, *, labelled: bool, source: str = "the test set") -> Input:
    data, y = test if _is_pair(test) else (test, None)
    reading = reading.of_second_set()
    table = open_table(data, reading, source)
    # A file of groups or the like is the training set's. Here that role has the column of its name.
    filed = {role: role for role, name in reading.role_files.items() if train.table.find(name) is None}
    reading = reading.model_copy(update=filed)
    if labelled:
        described = given_columns(table, y, reading.test_labels, reading).columns
    else:
        described = read_names(reading.test_labels, table, reading) if reading.test_labels else {}
    kinds = train.features.kinds
    if table.array is not None and set(kinds.values()) - {"vector"}:
        table = unpacked(table)

    # Where columns have only positions, those of a batch without its class are the features and nothing else.
    is_bare = not table.named and len(table.names) == len(kinds)
    columns = {
        role: None if is_bare or column.name in kinds else table.find(str(column.name))
        for role, column in train.described.items()
    }
    if reading.id and "id" not in columns and "id" not in described:
        columns["id"] = table.require(reading.id, "--id")
    if "target" not in described and labelled and columns["target"] is None:
        target = str(train.described["target"].name)
        if table.named and target in train.table.names and target not in kinds and train.table.array is None:
            table.require(target, "--test")
        taken = {*columns.values(), *table.find_all([*kinds, *reading.drop])}
        if is_bare or not (free := free_columns(table, taken)):
            raise EverykError(f"{table.source} holds no classes. Give --test-labels FILE, or test=(X, y) in Python.")
        columns["target"] = default_target(table, free)
    for role, name in columns.items():
        if name is not None and role not in described and (labelled or role != "target"):
            described[role] = table.column(name)

    others = [] if is_bare else [*filter(None, columns.values()), *table.find_all(reading.drop)]
    if table.array is not None:
        return Input(table, Features(table, {}, reading), described, table.notes)
    if train.table.array is not None:
        free = free_columns(table, others)
        vectors = [name for name in free if is_vectors(table.frame[name]) or is_vector_text(table.frame[name])]
        names = {name: name for name in vectors or free}
        kinds = dict.fromkeys(names, "numeric")
    else:
        names = match_features(table, list(kinds), others, reading)
    extra = free_columns(table, [*others, *names.values()])
    if extra and not table.named:
        raise EverykError(f"{table.source} has {len(extra)} more columns than the training set, and no names to match.")
    notes = (f"Left out, as the training set lacks them: the columns {quote_few(extra)}.",) if extra else ()
    features = Features(table, names, reading, kinds, train.features.parser.habits_for(table))
    return Input(table, features, described, (*table.notes, *notes))


def role_codes(inputs: Sequence[Input], role: str, reading: Reading) -> tuple[dict[int, Array], Array]:
    """The codes of `role` by the position of each input that has it, and the values that they stand for."""
    columns = {at: part.described[role] for at, part in enumerate(inputs) if role in part.described}
    codes, names = shared_codes(list(columns.values()), reading, role) if columns else ([], np.empty(0))
    return dict(zip(columns, codes, strict=True)), names


def _is_pair(test: Any) -> bool:
    """Whether this is `(X, y)`, and not two rows."""
    if not isinstance(test, tuple | list) or len(test) != 2:
        return False
    return isinstance(test, tuple) or hasattr(test[0], "columns") or getattr(test[0], "ndim", 1) > 1


def unpacked(table: RawTable) -> RawTable:
    """An array as a table in memory, so that its columns can have roles and kinds of their own."""
    assert table.array is not None
    width, first = table.array.shape[1], table.numbered_from or 0
    if width > limits.COLUMNS:
        raise EverykError(
            f"{table.source} has {width:,} columns, and options can name those of at most {limits.COLUMNS:,}. "
            "Take the classes and unwanted columns out of it first, and write missing values as NaN."
        )
    cells: Any = table.array[:]
    frame = sparse_frame(cells.csr()) if isinstance(cells, SparseRows) else pd.DataFrame(np.asarray(cells), copy=False)
    return replace(table, frame=frame.set_axis(positions(first + width)[first:], axis=1).join(table.frame), array=None)


def _columns_named(reading: Reading, described: dict[str, pd.Series]) -> list[str]:
    """What the options call columns of the features. Missing numbers concern the first as much as any."""
    roles = [getattr(reading, role) for role in ("target", *ROLES) if role not in described]
    return [*filter(None, roles), *reading.drop, *reading.nominal, *(["0"] if reading.na_values else [])]


def given_columns(table: RawTable, y: Any, labels: str | None, reading: Reading) -> Described:
    """The columns that come from outside the table."""
    if y is not None and labels is not None:
        raise EverykError("The classes are given twice, as y and as a file of labels. Keep one.")
    if y is not None and not is_location(y):
        return Described({"target": per_row(y, "y", table)})
    if isinstance(y, str) and (column := table.find(y)):
        raise EverykError(f"y must hold the classes themselves. To name their column, give target={column!r}.")
    return Described({}) if (location := y or labels) is None else read_labels(str(location), table, reading)


# JOINED Classes, groups and the like that come in a file of their own, as those of an `.npy` array do.


SEPARATORS = ",;\t"
VECTORS = {read_npy: open_npy, read_zarr: open_zarr}


class Described(NamedTuple):
    columns: dict[str, pd.Series]
    """Those of `target` and the `ROLES` that were found."""
    notes: tuple[str, ...] = ()


def read_labels(location: str, table: RawTable, reading: Reading) -> Described:
    """The `target` of each row of `table`, and those of its `ROLES` that the file has."""
    location = files.as_location(location)
    if (listed := _listed(location, table, reading)) is not None:
        return Described({"target": listed})

    labels, names = _with_roles(location, reading)
    if reading.target is None:
        names["target"] = default_target(labels, free_columns(labels, names.values()))
    else:
        names["target"] = labels.require(reading.target, "--target")
    unused = free_columns(labels, names.values())
    note = (
        f"Unused columns of {location}: {quote_few(unused)}. If rows that share a value belong together, give --group."
    )
    return Described(_columns(labels, names, location, table), (note,) * bool(unused and not reading.group))


def read_role(location: str, role: str, table: RawTable, reading: Reading) -> pd.Series:
    """One of the `ROLES` for each row of `table`: from a list, or from a table's only column or that of its name."""
    location, reading = files.as_location(location), reading.model_copy(update={"target": role})
    if (column := _listed(location, table, reading)) is None:
        held = _with_roles(location, reading)[0]
        names = [found] if (found := held.find(role)) else free_columns(held)
        if len(names) != 1:
            raise EverykError(
                f"--{role.replace('_', '-')}: {location} has the columns {quote_few(names)}. Keep one, or call it {role!r}."
            )
        column = per_row(held.column(names[0]), location, table)
    return column.rename(str(location) if table.find(role) else role)


def _listed(location: str, table: RawTable, reading: Reading) -> pd.Series | None:
    """The values of a file that is a vector, or that has one on each line."""
    reader = None if is_built_in(location) else reader_for(location)
    if reader in VECTORS:
        with files.reading_errors(location):
            values = VECTORS[reader](location)[:]
        return per_row(values, location, table).rename("label")
    listed = _one_per_line(location, table, reading) if reader is read_delimited else None
    return None if listed is None else per_row(listed, location, table)


def read_names(location: str, table: RawTable, reading: Reading) -> dict[str, pd.Series]:
    """The `ROLES` of each row of a table that needs no classes, such as its `id`."""
    location = files.as_location(location)
    if not (named_roles(reading) or is_built_in(location)) and reader_for(location) in VECTORS:
        raise EverykError(f"These rows need no classes, so {location} has no use here. Leave it out.")
    labels, names = _with_roles(location, reading)
    if not names:
        raise EverykError(
            f"{location} has the columns {quote_few(labels.names)}. These rows need no classes, so it can give them only "
            "identifiers or groups. Name those with --id or --group."
        )
    return _columns(labels, names, location, table)


def _columns(labels: RawTable, names: dict[str, str], location: str, table: RawTable) -> dict[str, pd.Series]:
    return {role: per_row(labels.column(name), location, table) for role, name in names.items()}


def _with_roles(location: str, reading: Reading) -> tuple[RawTable, dict[str, str]]:
    """A table, and the columns of those `ROLES` that it has."""
    table = open_table(location, reading.model_copy(update={"skip_rows": None}))
    return table, {role: found for role, name in named_roles(reading).items() if (found := table.find(name))}


def _one_per_line(location: str, table: RawTable, reading: Reading) -> pd.Series | None:
    """A list of labels, if that is what the file is. Its length tells whether its first line is a header."""
    lines = files.read_text(location, reading.encoding).removesuffix("\n").split("\n")
    if re.search(f"[{re.escape(reading.sep or SEPARATORS)}]", re.sub('"[^"]*"', "", lines[0])):
        return None
    cells = [line.strip().removeprefix('"').removesuffix('"') for line in lines]
    is_named = normalise_name(cells[0]) in (*ARRAY_TARGET_NAMES, normalise_name(reading.target or "class"))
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
