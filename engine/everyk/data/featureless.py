"""Examples whose features are not at hand, as the rows of a neighbour graph."""

from typing import Any

import numpy as np

from everyk.data.examples import Columns, Examples
from everyk.data.features import Features
from everyk.data.inputs import Input, given_columns
from everyk.data.label_files import read_role
from everyk.data.labels import per_row
from everyk.data.preparation import encode
from everyk.data.sources import is_location
from everyk.data.table import Table
from everyk.errors import EverykError
from everyk.options.reading import Reading


def unlabelled(name: str, rows: int) -> Examples:
    label = np.broadcast_to(np.int32(-1), rows)
    return Examples(name, np.empty((rows, 0)), Columns((), {}, False), np.arange(rows), label, np.empty(0, str), "")


def labelled(
    name: str, rows: int, y: Any, queries: int | None, y_test: Any, reading: Reading, id: Any = None
) -> tuple[Examples, Examples | None]:
    """So many training rows, and any queries, with the classes in `y` and `y_test` or in `reading`'s files.

    Every row must have a class. A file may also give identifiers; other roles are not read.
    """
    inputs = [_input("the graph", rows, y, reading.labels, reading)]
    if id is not None:
        table = inputs[0].table
        inputs[0].described["id"] = read_role(id, "id", table, reading) if is_location(id) else per_row(id, "id", table)
    if queries is not None:
        inputs.append(
            _input("the graph's set of queries", queries, y_test, reading.test_labels, reading.of_second_set())
        )
    parts = encode(inputs, name, reading)
    for source, part in zip(inputs, parts, strict=True):
        if len(absent := np.setdiff1d(np.arange(len(source.table)), part.row, assume_unique=True)):
            raise EverykError(
                f"Row {absent[0]} of {source.table.source} has no label ({len(absent):,} in all), and a graph cannot "
                "leave rows out. Label them, make a graph without them, or sweep the rows themselves."
            )
    return parts[0], parts[1] if queries is not None else None


def _input(source: str, rows: int, y: Any, file: str | None, reading: Reading) -> Input:
    table = Table(source, array=np.empty((rows, 0)), named=False, tabular=False)
    columns = given_columns(table, y, file, reading).columns
    return Input(
        table, Features(table, {}, reading), {role: columns[role] for role in columns.keys() & {"target", "id"}}
    )
