"""A plain report of how an input would be read."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import SparseRows, in_memory
from everyk.data.blanks import blank_rows, blank_warning
from everyk.data.cells import Parsed, spelled
from everyk.data.examples import Examples
from everyk.data.inputs import Input, open_training
from everyk.data.preparation import encode
from everyk.data.sources import dataset_name
from everyk.data.table import some
from everyk.options.reading import Reading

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
        _targets(examples),
        list(_features(source)),
        [*(f"Note: {note}" for note in examples.notes), *(f"Warning: {warning}" for warning in warnings)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _targets(examples: Examples) -> list[str]:
    if examples.numbers is not None:
        quartiles = [f"{value:.7g}" for value in np.quantile(examples.numbers[examples.label], np.arange(5) / 4)]
        return _aligned(["least target", "lower quartile", "median", "upper quartile", "greatest"], [quartiles], 1)
    counts = np.bincount(examples.label).tolist()
    classes = [[some([name]), f"{count:,}"] for name, count in zip(examples.class_names.tolist(), counts, strict=True)]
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
    shown = [[some([name]), *_summary(parsed[name].rows(0, count))] for name in islice(parsed, SHOWN_COLUMNS)]
    yield from _aligned(HEADER, shown + [[]] * (len(parsed) - len(shown)), SHOWN_COLUMNS)
    if count < len(table):
        yield f"Missing values were counted in the first {count:,} rows."


def _summary(column: Parsed) -> list[str]:
    values = column.values
    if column.kind == "nominal":
        return [f"nominal, {len(column.categories):,} values", f"{(values < 0).sum():,}", some(column.categories[:3])]
    missing = np.isnan(values)
    shown = list(dict.fromkeys(values[~missing][:1000]))[:3]
    if column.kind == "date":
        shown = [str(pd.Timestamp(day, unit="D").round("s")).removesuffix(" 00:00:00") for day in shown]
    kind = f"{values.shape[1]:,} x {values.dtype}" if column.kind == "vector" else column.kind
    return [kind, f"{missing.sum():,}", ", ".join(map(spelled, shown))]


def _aligned(header: list[str], rows: list[list[str]], most: int) -> list[str]:
    shown = [header, *rows[:most]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    return lines + [f"... and {len(rows) - most:,} more"] * (len(rows) > most)
