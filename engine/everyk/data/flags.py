"""Columns of yes and no, for the metrics that take numbers only."""

from dataclasses import replace

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows
from everyk.data.examples import Examples
from everyk.data.streams import Streamed

NUMBER = {"false": 0, "true": 1, "0": 0, "1": 1}


def other_than_flags(examples: Examples) -> list[str]:
    """The nominal columns that have a category other than true and false, or 0 and 1."""
    return [name for name, known in examples.columns.nominal.items() if any(c.lower() not in NUMBER for c in known)]


def flags_as_numbers(examples: Examples) -> Examples:
    """The examples with each nominal column as a numeric one of 0 and 1. All those must be flags."""
    columns, matrix = examples.columns, examples.values
    if not columns.nominal:
        return examples
    number = np.zeros((len(columns.nominal), max(map(len, columns.nominal.values())) + 1), matrix.dtype)
    for own, known in zip(number, columns.nominal.values(), strict=True):
        own[: len(known)], own[-1] = [NUMBER[category.lower()] for category in known], np.nan
    p = len(columns.numeric)

    def read(start: int, stop: int) -> Array:
        rows = np.array(matrix[start:stop])
        rows[:, p:] = number[np.arange(len(number)), np.nan_to_num(rows[:, p:], nan=-1).astype(np.int8)]
        return rows

    values: Matrix
    if isinstance(matrix, SparseRows):
        values = _sparse_numbers(matrix, number, np.array(columns.omitted))
    else:
        values = (
            read(0, len(examples)) if isinstance(matrix, np.ndarray) else Streamed(matrix.shape, matrix.dtype, read)
        )
    return replace(examples, values=values, columns=replace(columns, numeric=columns.names, nominal={}, omitted=()))


def _sparse_numbers(rows: SparseRows, number: Array, omitted: Array) -> SparseRows:
    """`number` is nominal column by code. A column that omits true has an entry in every row but the false ones."""
    p, value, usual = rows.width - len(number), rows.value.copy(), number[np.arange(len(number)), omitted]
    flag = rows.column[is_flag := rows.column >= p] - p
    code = np.nan_to_num(value[is_flag] + omitted[flag], nan=-1).astype(np.int8)
    value[is_flag] = number[flag, code] - usual[flag]
    return replace(rows, value=value).where(value != 0).plus(np.arange(p, rows.width), usual)
