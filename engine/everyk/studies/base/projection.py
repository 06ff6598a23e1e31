"""A two-dimensional view of a sample of the examples. A result keeps it, so that figures need not read the input."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from everyk.arrays import Array, SparseRows
from everyk.data.limits import COLUMNS
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric, as_entries, sparse_values
from everyk.metrics.sparse_distances import weighted_entries

MAX_CATEGORIES = 16
"""So many of a nominal column's commonest categories get an indicator each."""
AXES = 6
"""The axes that are iterated. Those beyond two make the first two converge sooner."""


def principal_components(metric: FittedMetric, rows: Array) -> Array:
    """Project the rows, as the metric scales them, on their first two principal axes. The result is within [-1, 1]."""
    matrix, axes = _centred_sparse(metric, rows) if isinstance(metric, SparseMetric) else _centred_dense(metric, rows)
    # A few rounds of subspace iteration are enough for a picture, and cost little on wide embeddings.
    for _ in range(6):
        axes = np.linalg.qr(matrix.T @ np.linalg.qr(matrix @ axes).Q).Q
    left, spread, _ = np.linalg.svd(matrix @ axes, full_matrices=False)
    view = np.zeros((len(rows), 2))
    view[:, : len(spread)] = (left * spread)[:, :2]
    size = np.abs(view).max() or 1.0
    return np.round(view / size, 4).astype(np.float32) + np.float32(0)  # Adding 0 turns -0 into 0.


def _centred_dense(metric: FittedMetric, rows: Array) -> tuple[Any, Array]:
    """Return the rows as centred numbers, with indicators for categories, and random axes to start from."""
    points, p = metric.points(rows), metric.n_numeric
    parts = [metric.centred(points)]
    lengths = (np.ones(metric.n_columns) if metric.importance is None else metric.importance)[p:] * 0.5**0.5
    nominal = zip(points.values[:, p:].T, lengths, strict=False)
    parts += [(codes[:, None] == _commonest(codes)) * length for codes, length in nominal]
    matrix = np.hstack(parts) if len(parts) > 1 else parts[0]
    matrix -= matrix.mean(axis=0)
    return matrix, _random_axes(matrix.shape[1])


def _centred_sparse(metric: SparseMetric, raw: Array) -> tuple[Any, Array]:
    """Do as `_centred_dense`, with a linear operator for the matrix, since centring would make it dense.

    Columns of zeros are left out, except the first few, which decide the axes' signs.
    """
    from scipy.sparse.linalg import aslinearoperator

    rows, p = sparse_values(metric.points(raw)), metric.n_numeric
    used = rows.used
    kept = np.union1d(np.arange(min(p, AXES)), used[used < p])
    weighted = np.nan_to_num(weighted_entries(metric.for_kernels, as_entries(rows)), posinf=0, neginf=0)
    numeric = replace(rows, value=weighted).in_columns(kept).csr()
    matrix = hstack([numeric, _sparse_indicators(rows.in_columns(np.arange(p, rows.width)))], format="csr")
    operator, ones, mean = map(aslinearoperator, (matrix, np.ones((len(rows), 1)), matrix.mean(axis=0)[None]))
    columns = np.append(kept, p + np.arange(matrix.shape[1] - len(kept)))
    axes = _random_axes(p + len(columns) - len(kept))[columns] if p <= COLUMNS else _random_axes(len(columns))
    return operator - ones @ mean, axes


def _sparse_indicators(nominal: SparseRows) -> csr_array:
    """Return the categories' indicators. The omitted category's is lowered by 1 to be sparse; centring undoes it."""
    by_column, parts = SparseRows.of(nominal.csr().T, float), [SparseRows.of(np.empty((0, len(nominal))), float)]
    for column in range(nominal.width):
        codes = by_column[column : column + 1].dense()
        categories = _commonest(codes)[:, None]
        parts.append(SparseRows.of(((codes == categories) * 1.0 - (categories == 0)) * 0.5**0.5, float))
    return SparseRows.joined(parts).csr().T


def _commonest(codes: Array) -> Array:
    categories, counts = np.unique(codes, return_counts=True)
    return np.asarray(categories[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]])


def _random_axes(columns: int) -> Array:
    return np.random.default_rng(0).standard_normal((columns, AXES))
