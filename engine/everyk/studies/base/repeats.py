"""Tell the identical rows that arise by chance, in columns with few values, from those that were copied.

The other distinct rows say how many twins a row should have by chance. Repeats beyond that are put down to copying.
`docs/reference/methods.md` gives the reasoning, and `benchmarks/copies.py` judges it against fresh rows.
"""

from bisect import bisect
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from everyk.arrays import Array, Matrix, SparseRows, pieces
from everyk.data import Examples

MIN_REPEATED = 0.001
"""A smaller fraction of repeated rows cannot move a score by a tenth of a point, so they are taken for copies."""
MAX_COLUMNS, MIN_COLUMNS, MAX_CELLS = 32, 4, 1 << 24
"""Columns are merged until no more than `MAX_COLUMNS` remain, or fewer if they would pass `MAX_CELLS`."""
DENSE_CELLS = 1 << 17
"""So many cells are merged at a time, since that takes several indexes for each."""
MAX_WEIGHT = 5
"""A distinct row counts at most this many times as evidence for others, since its own repeats may be copies."""
SLACK = 2
"""Dependence between columns that the estimate of twins misses can make it too low by about this factor."""
FINEST = 3
"""So many of the columns with the most values set a limit to a row's twins."""
NEGLIGIBLE = 1e-9
MERGED_GAP = -np.pi
"""The number that stands for a missing value among merged columns."""


def repeat_by_chance(examples: Examples, first_copy: Array) -> Array:
    """Return a mask of the rows that have identical rows, and that new rows would repeat as a matter of course."""
    counts = np.bincount(first_copy)
    distinct = np.flatnonzero(counts)
    counts = counts[distinct]
    if counts[counts > 1].sum() <= MIN_REPEATED * len(first_copy):
        return np.zeros(len(first_copy), bool)
    # A few distinct rows with very many repeats are the categories of one column, however many columns describe them.
    is_natural = counts > 1
    if len(distinct) ** 2 > len(first_copy):
        if _is_finely_measured(examples.values, distinct, counts):
            return np.zeros(len(first_copy), bool)
        twins = _expected_twins(_merged_columns(examples.values, distinct), counts)
        # A fresh row has a twin with probability q = 1 - exp(-twins). Keeping twins apart falls short of that by q.
        # Letting them vote exceeds it by (1 - q) * copied. The smaller error decides.
        is_natural &= twins > np.log1p(_copied_fraction(SLACK * twins, counts))
    return np.isin(first_copy, distinct[is_natural], kind="table")


def _is_finely_measured(matrix: Matrix, distinct: Array, counts: Array) -> bool:
    """Say whether a few columns of wide rows rule out chance, as in an embedding. That spares merging the others."""
    if isinstance(matrix, SparseRows) or matrix.shape[1] <= MAX_COLUMNS:
        return False
    columns = np.concatenate([piece[:, :MIN_COLUMNS].astype(float) for piece in pieces(matrix, distinct)]).T
    return bool(_expected_twins(columns, counts).max() < MIN_REPEATED / 100)


def _copied_fraction(twins: Array, counts: Array) -> float:
    """Return the likeliest fraction of copied rows, if a row is alone with probability (1 - copied) * exp(-twins)."""
    is_repeated = counts > 1
    rows, alone, no_twin = counts[is_repeated], np.count_nonzero(~is_repeated), np.exp(-twins[is_repeated])

    def is_past_peak(step: int) -> bool:
        original = 1 - (step + 1) * NEGLIGIBLE
        return bool(original * (rows * no_twin / (1 - original * no_twin)).sum() <= alone)

    # Importing SciPy's root finders would take a tenth of a small command's time.
    return (1 + bisect(range(int(1 / NEGLIGIBLE) - 1), False, key=is_past_peak)) * NEGLIGIBLE if alone else 1.0


def _expected_twins(columns: Array, counts: Array) -> Array:
    """Return how many identical rows each distinct row should have by chance, to judge by the other distinct rows."""
    weight = counts.clip(max=MAX_WEIGHT).astype(float)
    order = np.argsort([len(np.unique(column)) for column in columns], kind="stable")
    # Without this limit, measurements on a full grid, such as firms by years, would seem to follow from the grid.
    twins = SLACK * _chain(columns[order[::-1][:FINEST]], weight, skips=False)
    if twins.max() > NEGLIGIBLE:
        twins = np.minimum(twins, _chain(columns[order], weight, skips=True))
    # A row of zeros, gaps and least values is what a source gives when it has nothing to measure.
    twins[((columns == 0) | ~(columns > np.fmin.reduce(columns, axis=1)[:, None])).all(axis=0)] = np.inf
    return twins


def _chain(columns: Array, weight: Array, skips: bool) -> Array:
    """Return the weight of the other rows, times the chance of each of a row's values given its earlier ones.

    That chance comes from the rows that agree in all earlier columns, backed by those that agree in the most related
    one, backed by all rows. With `skips`, a column that tells no more rows apart is taken to follow from the others.
    """
    unit, prefix = weight.mean(), np.zeros(len(weight), np.int64)
    twins = others = weight.sum() - weight
    codes: list[Array] = []
    standardised = np.empty(columns.shape)

    def sharing(code: Array) -> Array:
        return np.asarray(np.bincount(code, weight)[code] - weight)

    for column in columns:
        values, code = np.unique(column, return_inverse=True)
        longer = pd.factorize(prefix * len(values) + code)[0]
        if len(values) == 1 or (skips and longer.max() == prefix.max()):
            continue
        chance = (sharing(code) + _fill(values) * unit) / (others + unit)
        standardised[len(codes)] = own = (code - code.mean()) / (code.std() * len(code) ** 0.5)
        if codes:
            parent = codes[np.abs(standardised[: len(codes)] @ own).round(9).argmax()]
            pair = pd.factorize(parent * len(values) + code)[0]
            prior = unit * np.bincount(parent, 1 / np.bincount(pair)[pair])[parent]  # Witten and Bell's.
            chance = (sharing(pair) + prior * chance) / (sharing(parent) + prior)
        # Distinct rows cannot agree in the column that tells the last of them apart, so there they are no evidence.
        if len(codes) > 1 and longer.max() + 1 < len(weight):
            chance *= (sharing(longer) + unit) / (sharing(prefix) * chance + unit)
        twins, prefix = twins * chance, longer
        codes.append(code)
        if twins.max() < NEGLIGIBLE / SLACK or (skips and prefix.max() + 1 == len(weight)):
            break
    return np.asarray(twins)


def _fill(values: Array) -> float:
    """Return the fraction of a column's possible values that occur: 1 for categories, and near 0 for exact measures."""
    gaps = np.diff(values[~np.isnan(values)])
    return float(gaps.min() / np.median(gaps)) if len(gaps) else 1.0


def _merged_columns(matrix: Matrix, rows: Array) -> Array:
    """Return some rows as (columns, rows). One-hot columns become a code, and surplus columns are added in."""
    is_sparse = isinstance(matrix, SparseRows)
    used = np.arange(0 if is_sparse else matrix.shape[1])
    for piece in pieces(matrix, rows) if is_sparse else ():
        used = np.union1d(used, piece.used)

    def read() -> Iterator[Any]:
        for piece in pieces(matrix, rows):
            if is_sparse:
                yield piece.in_columns(used)
            else:
                yield from np.array_split(piece, min(len(piece), 1 + piece.size // DENSE_CELLS))

    starts, at_column = _one_hot_starts(read(), len(used)), np.arange(len(used))
    count = min(len(starts), max(MIN_COLUMNS, min(MAX_COLUMNS, MAX_CELLS // len(rows))))
    one_hot = np.searchsorted(starts, at_column, "right") - 1
    run, factor = one_hot % count, 1.0 + at_column - starts[one_hot]
    if count < len(starts):
        factor *= 1 + pd.util.hash_array(one_hot) / 2.0**64
    is_merged = np.bincount(run)[run] > 1
    merge, gap = csr_array((factor, (at_column, run))), np.where(is_merged, MERGED_GAP, np.nan)
    columns, at = np.empty((count, len(rows))), 0
    for piece in read():
        if is_sparse:
            value = np.where(np.isnan(piece.value), gap[piece.column], piece.value)
            merged = (csr_array((value, piece.column, piece.start), piece.shape) @ merge).toarray()
        else:
            merged = np.where(np.isnan(piece), gap, piece) @ merge
        columns[:, at : at + len(piece)] = merged.T
        at += len(piece)
    return columns


def _one_hot_starts(parts: Iterator[Any], width: int) -> Array:
    """Return where each run of columns starts of which no row uses two. Most runs are single columns."""
    clash = np.full(width, -1)  # For each column, the nearest earlier one that some row uses together with it.
    for piece in parts:
        row, column = (piece.row, piece.column) if isinstance(piece, SparseRows) else np.nonzero(piece)
        np.maximum.at(clash, column[1:], np.where(row[1:] == row[:-1], column[:-1], -1).astype(clash.dtype))
        if (clash == np.arange(-1, width - 1)).all():
            break
    starts = [0]
    for at, earlier in enumerate(clash.tolist()):
        if earlier >= starts[-1]:
            starts.append(at)
    return np.array(starts)
