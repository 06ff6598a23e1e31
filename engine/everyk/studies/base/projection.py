"""A two-dimensional view of the examples, for figures."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from everyk.arrays import Array, SparseRows
from everyk.data.limits import COLUMNS
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric, entries_of, rows_of
from everyk.metrics.sparse_sums import steps

LEVELS = 16
"""Categories of a nominal column that get an axis of their own."""
AXES = 6


def principal_components(metric: FittedMetric, rows: Array) -> Array:
    """The rows on the two axes of their greatest spread, as the metric scales them."""
    placed, axes = _placed_sparse(metric, rows) if isinstance(metric, SparseMetric) else _placed(metric, rows)
    # A few rounds of subspace iteration are enough for a picture, and cost little on wide embeddings.
    for _ in range(6):
        axes = np.linalg.qr(placed.T @ np.linalg.qr(placed @ axes).Q).Q
    left, spread, _ = np.linalg.svd(placed @ axes, full_matrices=False)
    view = np.zeros((len(rows), 2))
    view[:, : len(spread)] = (left * spread)[:, :2]
    size = np.abs(view).max() or 1.0
    return np.round(view / size, 4).astype(np.float32) + np.float32(0)


def _placed(metric: FittedMetric, rows: Array) -> tuple[Any, Array]:
    """The rows as centred numbers, and random axes to start from."""
    points, p = metric.points(rows), metric.n_numeric
    parts = [metric.centred(points)]
    lengths = (np.ones(metric.n_columns) if metric.importance is None else metric.importance)[p:] * 0.5**0.5
    nominal = zip(points.values[:, p:].T, lengths, strict=False)
    parts += [(codes[:, None] == _levels(codes)) * length for codes, length in nominal]
    placed = np.hstack(parts) if len(parts) > 1 else parts[0]
    placed -= placed.mean(axis=0)
    return placed, _random_axes(placed.shape[1])


def _placed_sparse(metric: SparseMetric, raw: Array) -> tuple[Any, Array]:
    """The same as an operator, without the columns of zeros. The first few stay, as they decide the axes' signs."""
    from scipy.sparse.linalg import aslinearoperator

    rows, p = rows_of(metric.points(raw)), metric.n_numeric
    kept = np.union1d(np.arange(min(p, AXES)), (used := rows.used)[used < p])
    weighted = np.nan_to_num(steps(metric.for_kernels, entries_of(rows)), posinf=0, neginf=0)
    numeric = replace(rows, value=weighted).in_columns(kept).csr()
    placed = hstack([numeric, _indicators(rows.in_columns(np.arange(p, rows.width)))], format="csr")
    operator, ones, mean = map(aslinearoperator, (placed, np.ones((len(rows), 1)), placed.mean(axis=0)[None]))
    columns = np.append(kept, p + np.arange(placed.shape[1] - len(kept)))
    axes = _random_axes(p + len(columns) - len(kept))[columns] if p <= COLUMNS else _random_axes(len(columns))
    return operator - ones @ mean, axes


def _indicators(nominal: SparseRows) -> csr_array:
    """That of the omitted category is lowered by 1, which centring undoes, so that it is sparse as well."""
    by_column, parts = SparseRows.of(nominal.csr().T, float), [SparseRows.of(np.empty((0, len(nominal))), float)]
    for column in range(nominal.width):
        levels = _levels(codes := by_column[column : column + 1].dense())[:, None]
        parts.append(SparseRows.of(((codes == levels) * 1.0 - (levels == 0)) * 0.5**0.5, float))
    return SparseRows.joined(parts).csr().T


def _levels(codes: Array) -> Array:
    levels, counts = np.unique(codes, return_counts=True)
    return np.asarray(levels[np.argsort(-counts, kind="stable")[:LEVELS]])


def _random_axes(columns: int) -> Array:
    return np.random.default_rng(0).standard_normal((columns, AXES))
