"""Targets that are numbers: reading them as people write them, and telling them from classes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.data.cells import spelled
from everyk.data.inputs import Input
from everyk.data.labels import FEW_CLASSES, is_declared_nominal
from everyk.data.numerals import Notation, missing_words
from everyk.data.table import folded, some
from everyk.data.vectors import is_vectors
from everyk.errors import EverykError
from everyk.options.reading import Reading

LARGEST = 1e150
"""Squares of larger values overflow."""
SAMPLE_CELLS = 2000


class _Read(NamedTuple):
    values: Array
    """(n,) float64, with NaN for a gap or a word."""
    is_word: Array


def is_marked_quantity(source: Input) -> bool:
    """Whether `load` or a shipped table says that the target is a number."""
    column = source.described["target"]
    return bool(column.attrs.get("quantity") == str(column.name))


def holds_quantity(source: Input, reading: Reading) -> bool:
    """Whether a target means regression without being told. Codes such as 250.01 among whole ones stay classes."""
    column = source.described["target"]
    if is_declared_nominal(column, reading) or is_vectors(column):
        return False
    if is_marked_quantity(source):
        return True
    if column.dtype.kind not in "fOU":
        return False
    values, is_word = _read(source, reading)
    values = values[np.isfinite(values)]
    distinct = pd.unique(values)
    fractions = np.count_nonzero(distinct != np.round(distinct))
    if is_word.sum() >= len(values) or not fractions:
        return False
    seldom_repeats = len(distinct) > max(2, 0.9 * len(values))
    return bool(seldom_repeats or FEW_CLASSES < len(distinct) < 2 * fractions)


def target_numbers(source: Input, reading: Reading) -> Array:
    """(n,) float64 targets, with NaN where one is missing. Refuses words, and values that no sum can take."""
    column, table = source.described["target"], source.table
    subject = f"The target {column.name!r} of {table.source}"
    if is_vectors(column):
        raise EverykError(f"{subject} holds lists, but regression predicts one number. Give --target.")
    values, is_word = _read(source, reading)
    if is_word.any() and folded(str(column.name)) not in map(folded, reading.numeric):
        row = int(is_word.argmax())
        cell = some([spelled(column.iloc[row])])
        remedy = (
            "If a comma or a point leaves it unclear, give --decimal or --thousands."
            if np.isfinite(pd.to_numeric(cell.strip("'").replace(",", "").replace(".", ""), "coerce"))
            else f"If it means missing, give --na-values {cell}; if the column holds classes, --task classification."
        )
        raise EverykError(f"{subject} is {cell} in {table.where(row)}, and regression needs a number. {remedy}")
    if (unbounded := np.abs(values) > LARGEST).any():
        row = int(unbounded.argmax())
        what = "infinite" if np.isinf(values[row]) else f"{values[row]:g}, past the limit of {LARGEST:g},"
        raise EverykError(f"{subject} is {what} in {table.where(row)}. Correct it, or leave it empty.")
    return values + 0.0  # One zero.


def _read(source: Input, reading: Reading) -> _Read:
    column = source.described["target"].infer_objects()
    notation, is_word = Notation(), np.zeros(len(column), bool)
    if column.dtype.kind in "biuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, distinct = pd.factorize(column)
        is_text = isinstance(distinct.dtype, pd.StringDtype)
        text = pd.Series(distinct if is_text else list(map(spelled, distinct)), dtype="str").str.strip()
        text = text.mask(text.isin(missing_words(reading)))
        if column.name in source.table.names and source.table.sep:
            notation = source.features.parser.notation
        else:
            notation = Notation.shown_by(text.dropna().head(SAMPLE_CELLS), reading, None)
        if (numbers := notation.plain(text)) is None:
            numbers = notation.numbers(text)
        values = np.append(numbers, np.nan)[codes]
        is_word = np.append(np.isnan(numbers) & text.notna(), False)[codes]
    if reading.na_values:
        values = np.where(np.isin(values, notation.numbers(pd.Series(reading.na_values, dtype="str"))), np.nan, values)
    return _Read(values, is_word)
