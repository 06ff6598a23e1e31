"""A two-dimensional view of the examples, for figures."""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric

LEVELS = 16
"""Categories of a nominal column that get an axis of their own."""


def principal_components(metric: FittedMetric, rows: Array) -> Array:
    """The rows on the two axes of their greatest spread, as the metric scales them."""
    points, p = metric.points(rows), metric.n_numeric
    parts = [metric.centred(points)]
    for codes in points.values[:, p:].T:
        levels, counts = np.unique(codes, return_counts=True)
        parts.append((codes[:, None] == levels[np.argsort(-counts, kind="stable")[:LEVELS]]) * 0.5**0.5)
    placed = np.hstack(parts) if len(parts) > 1 else parts[0]
    placed -= placed.mean(axis=0)
    # A few rounds of subspace iteration are enough for a picture, and cost little on wide embeddings.
    axes = np.random.default_rng(0).standard_normal((placed.shape[1], 6))
    for _ in range(6):
        axes = np.linalg.qr(placed.T @ np.linalg.qr(placed @ axes).Q).Q
    left, spread, _ = np.linalg.svd(placed @ axes, full_matrices=False)
    view = np.zeros((len(rows), 2))
    view[:, : len(spread)] = (left * spread)[:, :2]
    size = np.abs(view).max() or 1.0
    return np.round(view / size, 4).astype(np.float32) + np.float32(0)
