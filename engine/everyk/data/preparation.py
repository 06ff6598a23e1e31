"""Turning any input, with or without a test set, into `Examples`: the way in for studies and estimators."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from everyk.arrays import Array, position_in
from everyk.data import input_warnings
from everyk.data.examples import Columns, Examples
from everyk.data.features import Features
from everyk.data.groups import with_groups
from everyk.data.inputs import Input, open_training, outside_columns, read_role_file, without_identifiers
from everyk.data.matrices import select_rows
from everyk.data.readers.annotated import is_anndata
from everyk.data.readers.memory import as_column, to_pandas
from everyk.data.roles import ROLES, named_roles, remembered_roles
from everyk.data.sources import dataset_name, is_location, safe_name
from everyk.data.table import RawTable, normalise_name, quote_few
from everyk.data.targets import TARGETS, Labels, Target
from everyk.errors import EverykError, option
from everyk.options.reading import NO_GROUPS, Reading

log = logging.getLogger("everyk")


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
    """Return the training set and any test set, which share their columns, class names and group codes.

    `data` is a path, a URL, `uci:NAME`, `synthetic:NAME`, a DataFrame or an array; `test` is one of those or a pair
    `(X, y)`. With `unlabelled_test` it is a batch to predict, and keeps every row. The `arrays` are `ROLES`, with a
    value for each row of `data`. `target` is a key of `TARGETS`. The training set carries the notes and warnings of
    both sets.
    """
    data, y = to_pandas(data), to_pandas(y)
    _check_row_order(data, y)
    if isinstance(test, tuple):
        test = tuple(map(to_pandas, test))
        if len(test) == 2:
            _check_row_order(*test)
    reading = _with_remembered_roles(reading, data)
    kind = TARGETS[target]
    train = kind.open(data, y, reading, has_batch=unlabelled_test)
    given = {role: as_column(values, role, train.table) for role, values in arrays.items() if values is not None}
    inputs = [replace(train, roles=train.roles | given)]
    if test is not None:
        inputs.append(kind.open_second(test, train, reading, labelled=not unlabelled_test))
        if not unlabelled_test:
            _require_voting_roles(train, inputs[1], reading)
    # An array has nowhere to keep its name, so `load` leaves it with the classes.
    named = y if isinstance(data, np.ndarray) or issparse(data) else data
    name = safe_name(name) if name else dataset_name(named)
    first, *rest = encode(inputs, name, reading, kind, has_batch=unlabelled_test)
    return first, rest[0] if rest else None


def _require_voting_roles(train: Input, test: Input, reading: Reading) -> None:
    """Refuse a test set without a column that decides who votes. An array or a file is of the training rows alone."""
    for key, name in named_roles(reading).items():
        is_column = key in train.roles and normalise_name(str(train.roles[key].name)) == normalise_name(name)
        if is_column and key not in test.roles and (value := ROLES[key].bars_nobody):
            raise EverykError(
                f"{test.table.source} lacks the column {name!r}, by which {option(key)} decides who may vote for its "
                f"rows. Add it, with {value} if all may vote; or leave out {option(key)} and the column."
            )


def _check_row_order(X: Any, y: Any) -> None:
    """Refuse a y whose index names X's rows in another order. A fresh range names none: a plain list gets that."""
    X = X.obs if is_anndata(X) else X
    if not (isinstance(X, pd.DataFrame) and isinstance(y, pd.Series)):
        return
    if len(y) != len(X) or y.index.equals(X.index) or y.index.equals(pd.RangeIndex(len(y))):
        return
    if y.index.is_unique and y.index.isin(X.index).all():
        raise EverykError("X and y have the same index in different orders. Pass y.loc[X.index], or y.to_numpy().")


def _with_remembered_roles(reading: Reading, data: Any) -> Reading:
    """Add to the options the roles that a DataFrame from `load` remembers, where the options do not decide them."""
    remembered = {
        role: name
        for role, name in remembered_roles(data).items()
        if getattr(reading, role) is None and not (ROLES[role].droppable and name in reading.drop)
    }
    return reading.model_copy(update=remembered)


def encode(
    inputs: Sequence[Input],
    name: str,
    reading: Reading,
    target: Target = TARGETS["classes or numbers"],
    *,
    has_batch: bool = False,
) -> list[Examples]:
    """Return the `Examples` of a training set, which is the first input, and of any test set that follows it."""
    train, *tests = inputs
    target = target.resolve(train, reading)
    labels, roles = target.encode(inputs, reading), _encode_roles(inputs)
    columns = train.features.columns(*(test.features for test in tests))

    parts, warnings = [], []
    for at, source in enumerate(inputs):
        is_labelled = at < len(labels.codes)
        label = labels.codes[at] if is_labelled else _no_labels(len(source.table))
        row = np.flatnonzero(label >= 0) if is_labelled and label.min() < 0 else np.arange(len(label))
        if not len(row):
            raise EverykError(
                f"{source.table.source} has no labelled rows. To predict their {target.noun}s, use `everyk predict`."
            )
        unlabelled = len(label) - len(row)
        if is_labelled:
            row, left_out = _leave_out_incomplete_rows(source, roles[at], row)
            warnings += left_out
        role_values = _select_role_values(source, roles[at], row, "labelled row" if is_labelled else "row")
        examples = Examples(
            name,
            select_rows(source.features.matrix(columns), row),
            columns,
            row,
            np.ascontiguousarray(label if len(row) == len(label) else label[row]),
            labels.class_names,
            labels.name,
            role_values,
            unlabelled=unlabelled,
            incomplete=len(label) - unlabelled - len(row),
            numbers=labels.numbers,
            role_columns={role: str(cells.name) for role, cells in source.roles.items()},
            found_roles=tuple(role for role, cells in source.roles.items() if cells.name in source.identifiers),
            survey=source.features.survey if source is train else None,
        )
        parts.append(examples)

    if parts[0].weight is not None:
        parts = _without_empty_classes(parts)
    warnings += _warnings(inputs, parts, len(labels.codes), target, reading)
    notes = tuple(_notes(inputs, parts, target, labels, reading))
    parts[0] = replace(parts[0], notes=notes, warnings=tuple(warnings), format=train.format(reading))
    if reading.group == NO_GROUPS:
        return parts
    return with_groups(parts, [source.roles for source in (inputs[:1] if has_batch else inputs)])


def _without_empty_classes(parts: list[Examples]) -> list[Examples]:
    """Drop the classes that no row has any more, so that rows of weight 0 leave no trace."""
    used = np.setdiff1d(np.concatenate([part.label for part in parts]), [-1])
    if parts[0].is_regression or len(used) == parts[0].label_count:
        return parts
    code = np.append(position_in(used, np.arange(parts[0].label_count)), -1).astype(np.int32)
    return [replace(part, label=code[part.label], class_names=part.class_names[used]) for part in parts]


def _no_labels(rows: int) -> Array:
    return np.broadcast_to(np.int32(-1), rows)


def _encode_roles(inputs: Sequence[Input]) -> list[dict[str, Array]]:
    """Return the encoded values of each input's roles, for all its rows, by the role's option."""
    encoded: list[dict[str, Array]] = [{} for _ in inputs]
    for key, role in ROLES.items():
        having = [at for at, source in enumerate(inputs) if key in source.roles and (at == 0 or role.in_test_set)]
        if having:
            for at, values in zip(having, role.encode([inputs[at].role_column(key) for at in having]), strict=True):
                encoded[at][key] = values
    return encoded


def _leave_out_incomplete_rows(source: Input, roles: Mapping[str, Array], row: Array) -> tuple[Array, list[str]]:
    """Return the rows without those that a role leaves out for a missing value, and a warning for each such role."""
    warnings = []
    for key, values in roles.items():
        role = ROLES[key]
        if role.if_missing != "leave out":
            continue
        is_missing = role.is_missing(values[row])
        lacking = (
            f"without {role.lacking or f'a {role.name}'} in column {source.roles[key].name!r} of {source.table.source}"
        )
        if is_missing.all():
            raise EverykError(f"All labelled rows are {lacking}. Check {option(key)}.")
        if count := int(is_missing.sum()):
            row = row[~is_missing]
            warnings.append(f"Left out {count:,} row{'s' * (count > 1)} {lacking}.")
    return row, warnings


def _select_role_values(source: Input, roles: Mapping[str, Array], row: Array, noun: str) -> dict[str, Array]:
    """Return `Examples.roles` for the rows that stay, which a message calls `noun`. Refuse or fill missing values."""
    selected = {}
    for key, values in roles.items():
        role = ROLES[key]
        values = values if len(row) == len(values) else values[row]
        if role.if_missing == "refuse" and (is_missing := role.is_missing(values)).any():
            place = f"column {source.roles[key].name!r}, {source.table.describe_row(row[is_missing.argmax()])}"
            raise EverykError(f"{source.table.source}, {place}: the {role.name} is missing. Give every {noun} one.")
        if role.fill is not None:
            values = np.where(role.is_missing(values), role.fill, values)
        if role.renumber:
            values = _renumbered(values)
        selected[role.name] = values
    return selected


def _renumbered(codes: Array) -> Array:
    return np.unique(codes, return_inverse=True)[1].astype(np.int32)


def _warnings(
    inputs: Sequence[Input], parts: Sequence[Examples], labelled: int, target: Target, reading: Reading
) -> Iterator[str]:
    """Yield the warnings about all inputs, of which the first `labelled` have targets."""
    train, *tests = inputs
    roles = {key: role for key, role in ROLES.items() if key in train.roles}
    yield from input_warnings.column_warnings(parts[0])
    yield from input_warnings.parsing_warnings(train.features)
    if labelled and not tests and not any(role.makes_splits for role in roles.values()):
        yield from input_warnings.date_warnings(train.features)
    for test in tests:
        yield from input_warnings.unseen_category_warnings(train.features, test.features)
    yield from target.warnings(train, parts[: max(1, labelled)], reading)
    if labelled:
        yield from input_warnings.relabel_warnings([source.roles["target"] for source in inputs[:labelled]], reading)
    is_batch = labelled == 1
    if tests and not is_batch:
        lacking = (role for key, role in roles.items() if key not in tests[0].roles)
        yield from filter(None, (role.test_set_warning if labelled else role.queries_warning for role in lacking))


def _notes(
    inputs: Sequence[Input], parts: Sequence[Examples], target: Target, labels: Labels, reading: Reading
) -> Iterator[str]:
    """Yield a summary of the training set, and then the notes on how each input was read."""
    train = parts[0]
    kinds = Counter(inputs[0].features.kinds.values())
    counts = {"numeric": len(train.columns.numeric) - kinds["date"], "date": kinds["date"], "nominal": kinds["nominal"]}
    features = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    summary = f"{len(train):,} rows; {target.describe(train, inputs[0], reading)}"
    yield f"{summary}; features: {features}." if features else f"{summary}."
    yield from labels.notes
    for prefix, source, examples in zip(("", f"{target.second_name}: "), inputs, parts, strict=False):
        if prefix:
            yield f"{prefix}{len(examples):,} rows."
        yield from (prefix + note for note in source.notes)
        if unlabelled := examples.unlabelled:
            yield f"{prefix}Left out {unlabelled:,} row{'s' * (unlabelled > 1)} without a {target.noun}."


# Rows whose features are elsewhere: in an estimator, or behind a neighbour graph


def with_found_roles(X: Any, groups: Any) -> Any:
    """Return an estimator's DataFrame with its identifiers recorded as by `load`, and any other X as it is."""
    X, roles = to_pandas(X), remembered_roles(X)
    if not (isinstance(X, pd.DataFrame) and X.size and all(isinstance(name, str) for name in X.columns)):
        return X
    roles |= {"group": NO_GROUPS} if _is_none(groups) else {}
    reading = Reading.parse(roles)
    source = without_identifiers(open_training(X, None, reading, labelled=False), reading)
    if source.identifiers:
        log.info("Left out as identifiers or free text: %s. everyk.load can keep one.", quote_few(source.identifiers))
    X = X.copy(deep=False)
    X.attrs = X.attrs | source.role_attrs(reading)
    return X


def _is_none(groups: Any) -> bool:
    return isinstance(groups, str) and groups == NO_GROUPS


def with_remembered_roles(train: Examples, X: Any, groups: Any, sample_weight: Any = None) -> Examples:
    """Return an estimator's rows with the roles that `X` remembers, and without the rows of weight 0.

    `groups` and `sample_weight` replace its own.
    """
    names = remembered_roles(X) | ({"group": NO_GROUPS} if _is_none(groups) else {})
    if isinstance(X, pd.DataFrame) and X.attrs.get("subject") in X:
        names["subject"] = X.attrs["subject"]
    source = _featureless_input("X", len(train), Reading())
    source.roles.update(
        {role: as_column(X[name], role, source.table) for role, name in names.items() if name != NO_GROUPS}
    )
    if groups is not None and not _is_none(groups):
        source.roles["group"] = as_column(groups, "groups", source.table)
    if sample_weight is not None:
        source.roles["sample_weight"] = as_column(sample_weight, "sample_weight", source.table)
    (encoded,) = _encode_roles([source])
    for key, values in encoded.items():
        if (role := ROLES[key]).if_missing == "allow":
            continue
        # An estimator leaves a row out only if it is told to.
        is_missing = source.roles[key].isna().to_numpy() if key == "sample_weight" else role.is_missing(values)
        if is_missing.any():
            row = is_missing.argmax()
            raise EverykError(f"Row {row} of X has no {role.name}. Give every row one, or leave such rows out.")
    train = train.with_roles(**{ROLES[key].name: values for key, values in encoded.items()})
    if train.weight is not None and len(kept := np.flatnonzero(train.weight > 0)) < len(train):
        if not len(kept):
            raise EverykError(f"{option('sample_weight')}: every weight is zero. Give some rows a larger one.")
        train = replace(train.take(kept), incomplete=len(train) - len(kept))
        train = train.with_roles(fold=None if train.fold is None else _renumbered(train.fold))
    if names.get("group") != NO_GROUPS and (train := with_groups([train], [source.roles])[0]).found_roles:
        log.info("Rows of one id or subject do not vote for each other while k is chosen; groups='none' lets them.")
    return train


def unlabelled_graph_rows(name: str, rows: int) -> Examples:
    """Return as many examples as a graph has `rows`, with neither features nor labels."""
    no_columns, no_classes = Columns((), {}, False), np.empty(0, str)
    return Examples(name, np.empty((rows, 0)), no_columns, np.arange(rows), _no_labels(rows), no_classes, "")


def labelled_graph_rows(
    name: str, rows: int, y: Any, queries: int | None, y_test: Any, reading: Reading, id: Any = None
) -> tuple[Examples, Examples | None]:
    """Return a graph's `rows` and any `queries`, with the classes in `y` and `y_test` or in the files of `reading`.

    Every row must have a class. Of the roles only identifiers are read, since the others would change the neighbours.
    """
    train = _graph_input("the graph", rows, y, reading.labels, reading)
    if id is not None:
        table = train.table
        train.roles["id"] = read_role_file(id, "id", table, reading) if is_location(id) else as_column(id, "id", table)
    inputs = [train]
    if queries is not None:
        second = reading.for_second_input()
        inputs.append(_graph_input("the graph's set of queries", queries, y_test, reading.test_labels, second))
    parts = encode(inputs, name, reading.model_copy(update={"group": NO_GROUPS}))  # The graph brings its own.
    for source, part in zip(inputs, parts, strict=True):
        if len(absent := np.setdiff1d(np.arange(len(source.table)), part.row, assume_unique=True)):
            raise EverykError(
                f"Row {absent[0]} of {source.table.source} has no label ({len(absent):,} in all), and a graph cannot "
                "leave rows out. Label them, make a graph without them, or sweep the rows themselves."
            )
    return parts[0], parts[1] if queries is not None else None


def _graph_input(name: str, rows: int, y: Any, labels: str | None, reading: Reading) -> Input:
    source = _featureless_input(name, rows, reading)
    columns = outside_columns(source.table, y, labels, reading).roles
    return replace(source, roles={role: cells for role, cells in columns.items() if role in ("target", "id")})


def _featureless_input(name: str, rows: int, reading: Reading) -> Input:
    table = RawTable(name, array=np.empty((rows, 0)), named=False, tabular=False)
    return Input(table, Features(table, {}, reading), {})
