"""Inputs for use outside a study: as `X, y` for users, and as a bare matrix for the estimator."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array, SparseRows, in_memory
from everyk.data.cells import Parsed, as_text
from everyk.data.examples import Columns, Examples
from everyk.data.features import Features, parts
from everyk.data.input_warnings import date_columns
from everyk.data.inputs import Input, open_training, unpacked
from everyk.data.labels import shared_codes, unused_names
from everyk.data.matrices import blank_rows, blank_warning, float_type, refilled
from everyk.data.preparation import encode
from everyk.data.roles import free_columns, match_features
from everyk.data.sources import dataset_name, open_table
from everyk.data.table import categorical, quote_few
from everyk.data.targets import TARGETS, Numbers, target_numbers
from everyk.data.times import as_moments
from everyk.options import ByClass, Column, Location, Several, given, takes_options
from everyk.options.reading import Reading

WRITTEN_OUT_CELLS = 1 << 24
"""A sparse table of no more cells is loaded with ordinary columns, which all of pandas can work on."""


@takes_options(Reading)
def load(
    data: Any,
    *,
    target: Column | None = None,
    task: str | None = "auto",
    labels: Location | None = None,
    test_labels: Location | None = None,
    relabel: ByClass | None = None,
    group: Column | None = None,
    id: Column | None = None,
    time: Column | None = None,
    fold_column: Column | None = None,
    drop: Several | None = (),
    nominal: Several | None = (),
    numeric: Several | None = (),
    na_values: Several | None = (),
    keep_values: Several | None = (),
    encoding: str | None = "utf-8",
    test_encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    skip_rows: int | None = None,
    header: str | bool | None = "auto",
    sheet: str | int | None = None,
    array: str | None = None,
) -> tuple[Any, pd.Series]:
    """Read a data set into memory, as features and targets.

    Rows without a label stay, so that a row's position is its number in the file.

    Parameters
    ----------
    data : path or URL
        A file, `uci:NAME`, `synthetic:NAME` or `example:penguins`.

    Returns
    -------
    X : DataFrame or array of shape (n, d)
        A DataFrame whose nominal columns are categorical, or an array if the features are embeddings: a
        SciPy CSR array if the file is sparse. The columns named by `group`, `id`, `time` and `fold_column` stay in the
        DataFrame, which remembers their roles.
    y : Series of shape (n,)
        The classes; or in regression floats, which `sweep` then takes for numbers even if they are whole.

    Examples
    --------
    >>> import everyk
    >>> X, y = everyk.load("uci:iris")
    >>> X.shape, y.nunique()
    ((150, 4), 3)
    """
    reading = Reading.parse(given(locals(), "data"))
    source = open_training(data, None, reading)
    columns = source.features.columns()
    beside = {role: column for role, column in source.described.items() if role != "target"}
    if "time" in beside:
        beside["time"] = as_moments(source)
    y = _targets(source, reading)
    y.attrs["dataset"] = dataset_name(data)
    if not (columns.tabular or columns.nominal or beside):
        values = source.features.matrix(columns)[:]
        return values.csr() if isinstance(values, SparseRows) else values, y

    frame = _frame(source).assign(**{str(column.name): column for column in beside.values()})
    roles = {role: column.name for role, column in beside.items()}
    frame.attrs = {
        "dataset": y.attrs["dataset"],
        "dataset_notes": source.notes,
        "tabular": columns.tabular,
        "roles": roles,
        "dates": tuple(date_columns(source.features)),
    }
    return frame, y


def _targets(source: Input, reading: Reading) -> pd.Series:
    target = source.described["target"]
    if not isinstance(TARGETS["classes or numbers"].settled(source, reading), Numbers):
        for warning in unused_names([target], reading):
            logging.getLogger("everyk").warning("%s", warning)
        return _classes(target, reading)
    y = pd.Series(target_numbers(source, reading), name=target.name)
    y.attrs["quantity"] = str(target.name)
    return y


def _classes(target: pd.Series, reading: Reading) -> pd.Series:
    (codes,), names = shared_codes([target], reading, "target")
    y = pd.Series(pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(pd.Index(names))), name=target.name)
    is_declared = target.dtype == "category" or target.name in reading.nominal or reading.task == "classification"
    return y if is_declared or y.hasnans or "?" in y.cat.categories else y.astype(y.cat.categories.dtype)


def _frame(source: Input) -> pd.DataFrame:
    if source.table.array is not None:
        return unpacked(replace(source.table, frame=pd.DataFrame())).frame
    columns: dict[str, Any] = {}
    n, features = len(source.table), source.features
    stays_sparse = source.table.sparse and n * len(features.parsed) > WRITTEN_OUT_CELLS
    for name, parsed in (features.parsed if stays_sparse else features.rows(0, n)).items():
        if parsed.stored is not None:
            values = parsed.values
            values = np.array([*parsed.categories, np.nan], object)[values] if parsed.kind == "nominal" else values
            columns[name] = refilled(source.table.frame[name].array, values[:-1], values[-1])
        elif parsed.kind == "nominal":
            columns[name] = pd.Categorical.from_codes(parsed.values, dtype=categorical(parsed.categories))
        else:
            columns |= zip(parts(name, parsed), np.atleast_2d(parsed.values.T), strict=True)
    return pd.DataFrame(columns)


def encode_features(X: Any, like: Columns | None = None) -> tuple[Array, Columns]:
    """A DataFrame or an array without labels, as a matrix in memory and its columns.

    A later batch is read `like` the first. The columns returned list its unseen categories after the known ones.
    """
    if like is not None and (values := _plain_numbers(X, like)) is not None:
        return values, like
    reading = Reading()
    if like is None:
        features = open_training(X, None, reading, labelled=False).features
        columns = features.columns()
        return features.matrix(columns)[:], columns

    table = open_table(X, reading)
    if table.array is not None and like.kinds:
        table = unpacked(table)
    kinds = like.kinds or dict.fromkeys(free_columns(table), "numeric")
    features = Features(table, match_features(table, list(kinds), (), reading), reading, kinds)
    nominal = {
        name: tuple(dict.fromkeys(known + features.parsed[name].categories)) for name, known in like.nominal.items()
    }
    columns = replace(like, nominal=nominal)
    return features.matrix(columns)[:], columns


def _plain_numbers(X: Any, like: Columns) -> Array | None:
    """The matrix of a batch that has just the columns of `like`, all numbers. One row is then read in microseconds."""
    if like.nominal or not {*like.kinds.values()} <= {"numeric"}:
        return None
    if type(X) is np.ndarray and not like.kinds:
        dtypes = {X.dtype}
    elif type(X) is pd.DataFrame and tuple(map(str, X.columns.tolist())) == like.numeric:
        dtypes = set(X.dtypes.tolist())
    else:
        return None
    are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)
    if not (are_numbers and len(X) and X.shape[1:] == (len(like.numeric),)):
        return None
    return np.ascontiguousarray(X, np.result_type(*map(float_type, dtypes)))


# JOINED A plain report of how an input would be read.


SHOWN_CLASSES, SHOWN_COLUMNS = 50, 200
STREAMED_ROWS = 10_000
HEADER = ["column", "kind", "missing", "examples"]


def inspect(data: Any, reading: Reading) -> str:
    """The format, the target and the columns of `data`, with the notes and warnings that a run would give."""
    source = open_training(data, None, reading)
    (examples,) = encode([source], dataset_name(data), reading)
    rows = examples.values[: None if in_memory(examples.values) else STREAMED_ROWS]
    warnings, noun = list(examples.warnings), "rows" if len(rows) == len(examples) else "first rows"
    if len(blank := examples.row[blank_rows(rows)]):
        warnings.append(blank_warning(blank, len(rows), noun))
    sections = [
        [
            f"Data set: {examples.name}",
            *source.table.layout,
            f"Rows: {len(examples):,}",
            *(f"{role.capitalize().replace('_', ' ')}: {column.name!r}" for role, column in source.described.items()),
        ],
        _targets_inspection(examples),
        list(_features(source)),
        [*(f"Note: {note}" for note in examples.notes), *(f"Warning: {warning}" for warning in warnings)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _targets_inspection(examples: Examples) -> list[str]:
    if examples.numbers is not None:
        quartiles = [f"{value:.7g}" for value in np.quantile(examples.numbers[examples.label], np.arange(5) / 4)]
        return _aligned(["least target", "lower quartile", "median", "upper quartile", "greatest"], [quartiles], 1)
    counts = np.bincount(examples.label).tolist()
    classes = [
        [quote_few([name]), f"{count:,}"] for name, count in zip(examples.class_names.tolist(), counts, strict=True)
    ]
    return _aligned(["class", "rows"], classes, SHOWN_CLASSES)


def _features(source: Input) -> Iterator[str]:
    table = source.table
    if isinstance(rows := table.array, SparseRows):
        kind = f"{rows.width:,} x {rows.dtype}, sparse: {rows.entries:,} entries"
        yield from _aligned(HEADER, [["'array'", kind, *_summary(Parsed("numeric", rows.value))[1:]]], 1)
        return
    count = len(table) if table.stream is None and table.array is None else min(len(table), STREAMED_ROWS)
    if table.array is None:
        parsed = source.features.parsed if table.stream is None else source.features.rows(0, count)
    else:
        parsed = {"array": Parsed("vector", table.array[:count])}
    shown = [[quote_few([name]), *_summary(parsed[name].rows(0, count))] for name in islice(parsed, SHOWN_COLUMNS)]
    yield from _aligned(HEADER, shown + [[]] * (len(parsed) - len(shown)), SHOWN_COLUMNS)
    if count < len(table):
        yield f"Missing values were counted in the first {count:,} rows."


def _summary(column: Parsed) -> list[str]:
    values = column.values
    if column.kind == "nominal":
        return [
            f"nominal, {len(column.categories):,} values",
            f"{(values < 0).sum():,}",
            quote_few(column.categories[:3]),
        ]
    missing = np.isnan(values)
    shown = list(dict.fromkeys(values[~missing][:1000]))[:3]
    if column.kind == "date":
        shown = [str(pd.Timestamp(day, unit="D").round("s")).removesuffix(" 00:00:00") for day in shown]
    kind = f"{values.shape[1]:,} x {values.dtype}" if column.kind == "vector" else column.kind
    return [kind, f"{missing.sum():,}", ", ".join(map(as_text, shown))]


def _aligned(header: list[str], rows: list[list[str]], most: int) -> list[str]:
    shown = [header, *rows[:most]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    return lines + [f"... and {len(rows) - most:,} more"] * (len(rows) > most)
