"""Recognising a matrix of distances or similarities between the rows, whose columns are no features."""

from dataclasses import replace
from typing import Literal, TypeVar

import numpy as np

from everyk.arrays import Array, dense_columns
from everyk.data import Examples
from everyk.errors import EverykError, option
from everyk.options.studies import StudyOptions

MIN_CORNER, MAX_CORNER = 5, 64
"""The rows by which such a matrix is recognised. Fewer may look like one by chance."""
ROUNDING = 1e-3
"""The relative error that is allowed for in its values."""

Settings = TypeVar("Settings", bound=StudyOptions)


def settle_metric(train: Examples, settings: Settings) -> tuple[Examples, Settings]:
    """Unless a metric was given, take a matrix that plainly holds distances as `precomputed`, and refuse its kin."""
    if settings.model_fields_set & {"metric", "metrics"}:
        return train, settings
    square = square_corner(train)
    if matrix_kind(square) != "distances" or not _is_metric(square) or len(train.columns.names) != _input_rows(train):
        refuse_as_features(train, "euclidean")
        return train, settings
    note = (
        "The columns are the distances between the rows, so the metric is precomputed. If they are features, give "
        f"{option('metric', 'euclidean', bare=True)}."
    )
    return replace(train, notes=(*train.notes, note)), settings.model_copy(update={"metric": "precomputed"})


def refuse_as_features(train: Examples, metric: str) -> None:
    """Refuse a matrix of distances or similarities. The message offers `metric` for reading it as features."""
    if kind := matrix_kind(square_corner(train)):
        remedy = "give" if kind == "distances" else "turn them into distances, such as 1 - similarity, and give"
        raise EverykError(
            f"{train.name} looks like a matrix of {kind} between its rows. If it is one, {remedy} "
            f"{option('metric', 'precomputed', bare=True)}; if its columns are features, "
            f"{option('metric', metric, bare=True)}."
        )


def square_corner(train: Examples) -> Array:
    """Return the first rows in their own columns, if each row has a numeric column, after perhaps an index."""
    index_columns = len(train.columns.numeric) - _input_rows(train)
    if index_columns not in (0, 1):
        return np.empty((0, 0))
    return dense_columns(train.values[:MAX_CORNER], index_columns + train.row[:MAX_CORNER]).astype(float)


def matrix_kind(square: Array) -> Literal["distances", "similarities"] | None:
    """Return what a square matrix looks like, or None if it looks like features."""
    n, diagonal = len(square), square.diagonal()
    if n < MIN_CORNER or not np.isfinite(square).all() or np.count_nonzero(square) <= n or np.ptp(square) == 0:
        return None
    noise, is_symmetric = ROUNDING * np.abs(square).max(), _is_symmetric(square)
    if (np.abs(diagonal) <= noise).all() and square.min() >= -noise:
        positive = np.count_nonzero(square > noise) / (n * (n - 1))
        return "distances" if positive > (0.5 if is_symmetric else 0.9) else None
    # Inner products need not be largest on the diagonal, but they obey the Cauchy-Schwarz inequality.
    is_bounded = np.abs(square) <= np.sqrt(np.outer(diagonal, diagonal).clip(0)) + noise
    return "similarities" if is_symmetric and (is_bounded.all() or (diagonal >= square.max(1)).mean() > 0.5) else None


def _is_symmetric(square: Array) -> bool:
    return bool(np.allclose(square, square.T, rtol=ROUNDING, atol=ROUNDING * np.median(np.abs(square))))


def _is_metric(square: Array) -> bool:
    """Tell whether these are distances or their squares. A graph's weights, for one, break the triangle inequality."""
    root = np.sqrt(square.clip(0))
    detour = (root[:, :, None] + root).min(axis=1)
    return _is_symmetric(square) and bool((root <= detour + np.sqrt(ROUNDING) * root.max()).all())


def _input_rows(train: Examples) -> int:
    return len(train) + train.unlabelled + train.incomplete
