"""Rows in which every feature is missing."""

from typing import Any

import numpy as np

from everyk.arrays import Array, SparseRows
from everyk.data.table import some


def blank_rows(values: Any) -> Array:
    """The positions of the rows of an array or of `SparseRows` that are NaN throughout."""
    if isinstance(values, SparseRows):
        gaps = np.searchsorted(np.flatnonzero(np.isnan(values.value)), values.start)
        return np.flatnonzero(np.diff(gaps) == values.width)
    rows = np.flatnonzero(np.isnan(values[:, 0]))
    return rows[np.isnan(values[rows]).all(axis=1)] if len(rows) else rows


def blank_warning(rows: Array, total: int, noun: str) -> str:
    """`rows` are the numbers of the blank ones, and `noun` says what rows they are."""
    return (
        f"Every feature is missing (NaN) in {len(rows):,} of the {total:,} {noun}: row{'s' * (len(rows) > 1)} "
        f"{some(rows.tolist())}. Distances and votes for such a row mean nothing. Fill it in, or leave it out."
    )
