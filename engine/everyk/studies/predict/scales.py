"""The scales among which an estimator chooses under `scale="auto"`, and the rows on which it tries them.

Both follow from the numbers alone, since a pipeline may turn a DataFrame into an array, or sparse rows into dense ones.
"""

import numpy as np

from everyk.arrays import Array, SparseRows, pieces
from everyk.data import Examples
from everyk.metrics.distances import metric_named
from everyk.studies.sweep import Sweep
from everyk.voting.counts import copies_of

TRIAL_ROWS, TRIAL_FRACTION = 2000, 1 / 16
"""Scales are tried on this many rows, or on this fraction of the rows if that is more."""
ALIKE = 0.2
"""Two scales are alike if they differ in where they put less than this fraction of the variance."""


def scale_trials(train: Examples, settings: Sweep) -> tuple[list[str], Examples]:
    """Return the scales that are worth trying, and the rows to try them on. The first is the default."""
    metric = metric_named(settings.metric)
    if settings.scale != "auto" or metric.scale or metric.unit_rows:
        return [settings.scale], train
    if settings.missing == "max" or not train.columns.numeric:
        return ["minmax"], train
    size = max(TRIAL_ROWS, int(TRIAL_FRACTION * len(train)), 4 * max(settings.k or (1,)))
    sample = train if len(train) <= size else train.take(_even_sample(train, size))
    # Beside categories, which are 0 or 1 apart, only scaled numbers make sense.
    return ["minmax", "standard"] if train.columns.nominal else _distinct_scales(sample), sample


def _even_sample(train: Examples, size: int) -> Array:
    """Return about so many rising positions, with rows of every class. They are the same rows in any order."""

    def project(rows: Array | SparseRows) -> Array:
        if isinstance(rows, SparseRows):
            return np.bincount(rows.row, np.nan_to_num(rows.value) * np.cos(rows.column, dtype=float), len(rows))
        filled = np.nan_to_num(rows) if np.isnan(rows).any() else rows
        return np.asarray(np.einsum("ij,j->i", filled, np.cos(np.arange(rows.shape[1]))))

    key = np.concatenate([project(piece) for piece in pieces(train.values)])
    order = np.lexsort((key, train.label))
    first_of_class = np.searchsorted(train.label[order], np.unique(train.label)[: len(train.class_names)])
    return np.unique(order[np.append(np.arange(size) * len(train) // size, first_of_class)])


def _distinct_scales(sample: Examples) -> list[str]:
    """Leave out each scale that is like an earlier one. Columns of like spread, as in embeddings, stay unscaled."""
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.sparsefuncs import min_max_axis

    rows = sample.values[:]
    if isinstance(rows, SparseRows):
        if not rows.entries:
            return ["none"]
        rows = rows.in_columns(rows.used).astype(np.float64).csr()
        least, greatest = min_max_axis(rows, axis=0, ignore_nan=True)
    else:
        least, greatest = np.fmin.reduce(rows), np.fmax.reduce(rows)
    span = greatest.astype(float) - least
    if len(varied := np.flatnonzero((span > 0) & np.isfinite(span))) < 2:
        return ["none"]
    copies = None if sample.weight is None else copies_of(sample.weight)
    in_range = StandardScaler(with_mean=False).fit(rows[:, varied] * (1 / span[varied]), sample_weight=copies).var_
    unscaled = in_range * (span[varied] / span[varied].max()) ** 2
    variance = {"minmax": in_range, "standard": np.ones(len(varied)), "none": unscaled}

    def are_alike(one: str, other: str) -> bool:
        first, second = (variance[scale] / variance[scale].sum() for scale in (one, other))
        return bool(np.abs(first - second).sum() / 2 < ALIKE)

    scales = ["none"] if are_alike("none", "minmax") or are_alike("none", "standard") else []
    for scale in variance:
        if not any(are_alike(scale, earlier) for earlier in scales):
            scales.append(scale)
    return scales
