"""Tell the identical rows that arise by chance, in columns with few values, from those that were copied.

The other distinct rows say how many twins a row should have by chance. Repeats beyond that are put down to copying.
`docs/reference/methods.md` gives the reasoning, and `benchmarks/copies.py` judges it against fresh rows.
"""

import numpy as np
import pandas as pd

from everyk.arrays import Array, Matrix, SparseRows, pieces
from everyk.data import Examples

MAX_COLUMNS, MIN_COLUMNS, MAX_CELLS = 32, 4, 1 << 24
"""Adjacent columns are merged until no more than `MAX_COLUMNS` remain, or fewer if they would pass `MAX_CELLS`."""
MAX_WEIGHT = 3
"""A distinct row counts at most this many times as evidence for others, since its own repeats may be copies."""
NEGLIGIBLE = 1e-9
"""An expected number of twins that is as good as none."""


def repeat_by_chance(examples: Examples, first_copy: Array) -> Array:
    """Return a mask of the rows that have identical rows, and that new rows would repeat as a matter of course."""
    counts = np.bincount(first_copy)
    distinct = np.flatnonzero(counts)
    if len(distinct) == len(first_copy):
        return np.zeros(len(first_copy), bool)
    counts = counts[distinct]
    twins = _expected_twins(_few_columns(examples.values, distinct), counts)
    # A fresh row has a twin with probability q. Keeping twins apart makes that 0, which is q too little. Letting them
    # vote adds the rows that have only a copy, which is (1 - q) * copied too much. The smaller error decides.
    is_natural = (counts > 1) & (twins > np.log1p(_copied_fraction(twins, counts)))
    return np.isin(first_copy, distinct[is_natural], kind="table")


def _copied_fraction(twins: Array, counts: Array) -> float:
    """Return the likeliest fraction of copied rows, if a row is alone with probability (1 - copied) * exp(-twins)."""
    from scipy.optimize import brentq

    is_repeated = counts > 1
    rows, alone, lonely = counts[is_repeated], np.count_nonzero(~is_repeated), np.exp(-twins[is_repeated])

    def slope(copied: float) -> float:
        return float((1 - copied) * (rows * lonely / (1 - (1 - copied) * lonely)).sum() - alone)

    return 1.0 if not alone else 0.0 if slope(NEGLIGIBLE) <= 0 else float(brentq(slope, NEGLIGIBLE, 1))


def _expected_twins(columns: Array, counts: Array) -> Array:
    """Return how many identical rows each distinct row should have by chance, to judge by the other distinct rows.

    The columns are taken in turn, from the one with the most values. While other rows agree with a row in all columns
    so far, they are counted. From then on, the count is multiplied by the chance of agreeing in each further column.
    """
    weight = counts.clip(max=MAX_WEIGHT).astype(float)
    others = weight.sum() - weight
    twins, mates, prefix = others, others, np.zeros(len(counts), np.int64)
    is_default = np.ones(len(counts), bool)
    for step, column in enumerate(sorted(columns, key=lambda column: -len(np.unique(column)))):
        is_default &= (column == 0) | ~(column > np.fmin.reduce(column))
        # Once a combination of columns tells all rows apart, the rest follow from it. One column may be a mere name.
        if step == 1:
            is_named = not mates.any()
        if step and ((not mates.any() and not is_named) or twins.max() < NEGLIGIBLE):
            continue
        code, values = pd.factorize(column, use_na_sentinel=False)
        prior = _fill(values) * weight.mean()
        chance = (np.bincount(code, weight)[code] - weight + prior) / (others + prior)
        prefix = pd.factorize(prefix * len(values) + code)[0]
        agreeing, has_mates = np.bincount(prefix, weight)[prefix] - weight, mates > 0
        # Cohen's kappa says how far the earlier columns settle this one. It is 1 for a function of them.
        expected = chance[has_mates].sum()
        excess = (agreeing[has_mates] / mates[has_mates]).sum() - expected
        kappa = max(0, excess) / max(NEGLIGIBLE, has_mates.sum() - expected)
        twins, mates = np.where(agreeing > 0, agreeing, twins * (kappa + (1 - kappa) * chance)), agreeing
    # A row of zeros, gaps and least values is what a source gives when it has nothing to measure. And a few distinct
    # rows with very many repeats are the categories of one column, however many columns describe them.
    return np.where(
        is_default, np.inf, np.maximum(twins, counts.sum() / len(counts) ** 2 * (len(counts) ** 2 <= counts.sum()))
    )


def _fill(values: Array) -> float:
    """Return the fraction of a column's possible values that occur: 1 for categories, and near 0 for exact measures."""
    gaps = np.diff(np.sort(values[~np.isnan(values)]))
    return float(gaps.min() / np.median(gaps)) if len(gaps) else 1.0


def _few_columns(matrix: Matrix, rows: Array) -> Array:
    """Return some rows as (columns, rows) float64. Merged columns become a hash, which is 0 where they are all 0."""
    width = matrix.shape[1]
    count = min(width, max(MIN_COLUMNS, min(MAX_COLUMNS, MAX_CELLS // len(rows))))
    starts, columns, at = np.arange(count) * width // count, np.empty((count, len(rows))), 0
    for piece in pieces(matrix, rows):
        if count == width:
            merged = piece.dense() if isinstance(piece, SparseRows) else piece
        elif isinstance(piece, SparseRows):
            merged = np.zeros((len(piece), count), np.uint64)
            place = piece.row, np.searchsorted(starts, piece.column, "right") - 1
            np.add.at(merged, place, _hashes(piece.value, piece.column))
        else:
            merged = np.add.reduceat(_hashes(piece, np.arange(width)), starts, axis=1)
        columns[:, at : at + len(piece)] = merged.T
        at += len(piece)
    return columns


def _hashes(values: Array, columns: Array) -> Array:
    bits = np.where(np.isnan(values), np.nan, np.add(values, 0.0, dtype=float)).view(np.uint64)
    bits ^= bits >> np.uint64(32)
    return np.asarray(bits * (pd.util.hash_array(columns.astype(np.int64)) | np.uint64(1)))
