"""Any input, with or without a test set, as Examples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from everyk.arrays import Array
from everyk.data import input_warnings as cautions
from everyk.data import input_warnings as target_cautions
from everyk.data.examples import Columns, Examples
from everyk.data.features import Features
from everyk.data.inputs import Input, given_columns, read_role, role_codes
from everyk.data.labels import identifiers, per_row, unused_names
from everyk.data.matrices import select_rows
from everyk.data.readers.memory import to_pandas
from everyk.data.roles import remembered_roles
from everyk.data.sources import dataset_name, is_location, safe_name
from everyk.data.table import RawTable
from everyk.data.targets import TARGETS, Target
from everyk.data.times import LATEST, time_ranks
from everyk.errors import EverykError
from everyk.options.reading import Reading


def prepare(
    data: Any,
    y: Any = None,
    *,
    test: Any = None,
    reading: Reading,
    target: str = "classes or numbers",
    unlabelled_test: bool = False,
    name: str | None = None,
    **arrays: Any,
) -> tuple[Examples, Examples | None]:
    """The training set and the test set, which share their columns, class names and group codes.

    `data` is a path, a URL, `uci:NAME`, `synthetic:NAME`, a DataFrame or an array; `test` is one of those or a pair
    `(X, y)`. With `unlabelled_test` it is a batch to predict, and keeps every row. The `arrays` are `ROLES`, with a
    value for each row of `data`. `target` is a key of `TARGETS`. The notes and warnings of both sets are the training
    set's.
    """
    data, y, test = to_pandas(data), to_pandas(y), tuple(map(to_pandas, test)) if isinstance(test, tuple) else test
    unset = {role: name for role, name in remembered_roles(data).items() if getattr(reading, role) is None}
    dropped = [role for role in ("time", "fold_column") if unset.get(role) in reading.drop]
    reading = reading.model_copy(update=unset | dict.fromkeys(dropped))
    for features, classes in ((data, y), test if isinstance(test, tuple) and len(test) == 2 else (None, None)):
        if isinstance(features, pd.DataFrame) and isinstance(classes, pd.Series) and _reordered(classes, features):
            raise EverykError("X and y have the same index in different orders. Pass y.loc[X.index], or y.to_numpy().")
    needed = TARGETS[target]
    train = needed.open(data, y, reading, needs_id=not unlabelled_test)
    given = {role: per_row(values, role, train.table) for role, values in arrays.items() if values is not None}
    inputs = [replace(train, described=train.described | given)]
    if test is not None:
        inputs.append(needed.open_second(test, train, reading, labelled=not unlabelled_test))
    # An array has nowhere to keep its name, so `load` leaves it with the classes.
    named = y if isinstance(data, np.ndarray) or issparse(data) else data
    first, *rest = encode(inputs, safe_name(name) if name else dataset_name(named), reading, needed)
    return first, rest[0] if rest else None


def _reordered(y: pd.Series, X: pd.DataFrame) -> bool:
    """Whether y names X's rows in another order. A fresh range names none: it is what a plain list gets."""
    if len(y) != len(X) or y.index.equals(X.index) or y.index.equals(pd.RangeIndex(len(y))):
        return False
    return y.index.is_unique and bool(y.index.isin(X.index).all())


def encode(
    inputs: list[Input], name: str, reading: Reading, needed: Target = TARGETS["classes or numbers"]
) -> list[Examples]:
    """The Examples of a training set and of any test set that follows it."""
    train, *tests = inputs
    needed = needed.settled(train, reading)
    target, labels, class_names, numbers = needed.labels(inputs, reading)
    groups, times = role_codes(inputs, "group", reading)[0], time_ranks(inputs)
    folds, undated = role_codes(inputs[:1], "fold_column", reading)[0], []
    columns = train.features.columns(*(test.features for test in tests))

    parts = []
    for at, part in enumerate(inputs):
        label = labels.get(at, np.broadcast_to(np.int32(-1), len(part.table)))
        is_whole = at not in labels or label.min() >= 0
        row = np.arange(len(label)) if is_whole else np.flatnonzero(label >= 0)
        if not len(row):
            raise EverykError(
                f"{part.table.source} has no labelled rows. To predict their {needed.noun}s, use `everyk predict`."
            )
        left_out = len(part.table) - len(row)
        if at in labels and at in times and (count := np.count_nonzero(times[at][row] < 0)):
            lacking = f"without a time in column {part.described['time'].name!r} of {part.table.source}"
            if count == len(row):
                raise EverykError(f"All labelled rows are {lacking}. Check --time.")
            row = row[times[at][row] >= 0]
            undated.append(f"Left out {count:,} row{'s' * int(count > 1)} {lacking}.")
        kept = slice(None) if len(row) == len(label) else row
        rows = "labelled row" if at in labels else "row"
        group = _complete(groups[at], row, part, "group", rows) if at in groups else None
        fold = _complete(folds[at], row, part, "fold_column", rows) if at in folds else None
        described: dict[str, Any] = {
            "numbers": numbers,
            "undated": len(part.table) - left_out - len(row),
            "role_columns": {role: str(column.name) for role, column in part.described.items()},
        }
        time = np.where(times[at] < 0, LATEST, times[at])[kept] if at in times else None
        fold = None if fold is None else np.unique(fold, return_inverse=True)[1].astype(np.int32)
        id = identifiers(part.described["id"])[kept] if "id" in part.described else None
        values = select_rows(part.features.matrix(columns), row)
        label = np.ascontiguousarray(label[kept])
        parts.append(
            Examples(
                name, values, columns, row, label, class_names, target, unlabelled=left_out, **described
            ).with_roles(group=group, id=id, time=time, fold=fold)
        )

    warnings = [*undated, *cautions.column_warnings(parts[0]), *cautions.kind_warnings(train.features)]
    warnings += cautions.date_warning(train.features) if labels and not (tests or times or folds) else ()
    for test in tests:
        warnings += cautions.unseen_categories(train.features, test.features)
    warnings += target_cautions.mostly_unlabelled(parts[0], train.table, reading)
    warnings += needed.warnings(train, parts[: max(1, len(labels))], reading)
    warnings += unused_names([inputs[at].described["target"] for at in labels], reading) if labels else ()
    if 1 in labels:
        if 0 in groups and 1 not in groups:
            warnings.append("The test set has no groups, so any training row may vote for it. Add its group column.")
        if 0 in times and 1 not in times:
            warnings.append("The test set has no times, so any training row may vote for it. Add its time column.")
    elif tests and not labels and 0 in groups and 1 not in groups:
        warnings.append("The queries have no groups, so any row may be their neighbour. Add their group column.")
    parts[0] = replace(parts[0], notes=tuple(_notes(inputs, parts, needed, reading)), warnings=tuple(warnings))
    return parts


def _complete(codes: Array, row: Array, part: Input, role: str, rows: str) -> Array:
    """The codes of the rows that count, none of which may be missing."""
    if (own := codes[row]).min() < 0:
        place = f"column {part.described[role].name!r}, {part.table.where(row[own.argmin()])}"
        noun = role.removesuffix("_column")
        raise EverykError(f"{part.table.source}, {place}: the {noun} is missing. Give every {rows} one.")
    return np.asarray(own)


def _notes(inputs: list[Input], parts: list[Examples], needed: Target, reading: Reading) -> Iterator[str]:
    train = parts[0]
    kinds = Counter(inputs[0].features.kinds.values())
    found = {"numeric": len(train.columns.numeric) - kinds["date"], "date": kinds["date"], "nominal": kinds["nominal"]}
    features = ", ".join(f"{count:,} {kind}" for kind, count in found.items() if count)
    target = needed.described(train, inputs[0], reading)
    yield f"{len(train):,} rows; {target}{f'; features: {features}' if features else ''}."
    yield from target_cautions.class_notes(train)
    for prefix, part, examples in zip(("", f"{needed.second_name}: "), inputs, parts, strict=False):
        if prefix:
            yield f"{prefix}{len(examples):,} rows."
        yield from (prefix + note for note in part.notes)
        if unlabelled := examples.unlabelled:
            yield f"{prefix}Left out {unlabelled:,} row{'s' * (unlabelled > 1)} without a {needed.noun}."


# JOINED Examples whose features are not at hand, as the rows of a neighbour graph.


def unlabelled_graph_rows(name: str, rows: int) -> Examples:
    label = np.broadcast_to(np.int32(-1), rows)
    return Examples(name, np.empty((rows, 0)), Columns((), {}, False), np.arange(rows), label, np.empty(0, str), "")


def labelled_graph_rows(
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
    table = RawTable(source, array=np.empty((rows, 0)), named=False, tabular=False)
    columns = given_columns(table, y, file, reading).columns
    return Input(
        table, Features(table, {}, reading), {role: columns[role] for role in columns.keys() & {"target", "id"}}
    )


# JOINED The groups, times, folds and identifiers of an estimator's rows.


def encode_remembered_roles(X: Any, rows: int, groups: Any) -> dict[str, Array]:
    """Fields of `Examples`, from the columns whose roles `X` remembers. Any `groups` take the place of its own."""
    table, reading = RawTable("X", array=np.empty((rows, 0)), named=False, tabular=False), Reading()
    given = {role: per_row(X[name], role, table) for role, name in remembered_roles(X).items()}
    given |= {} if groups is None else {"group": per_row(groups, "groups", table)}
    inputs = [Input(table, Features(table, {}, reading), given)]
    coded = {
        "group": role_codes(inputs, "group", reading)[0],
        "fold": role_codes(inputs, "fold_column", reading)[0],
        "time": time_ranks(inputs),
    }
    fields = {name: codes[0] for name, codes in coded.items() if codes}
    for name, codes in fields.items():
        if codes.min() < 0:
            raise EverykError(f"Row {codes.argmin()} of X has no {name}. Give every row one, or leave such rows out.")
    return fields | ({"id": identifiers(given["id"])} if "id" in given else {})
