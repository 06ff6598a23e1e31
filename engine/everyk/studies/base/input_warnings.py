"""Signs that a study will not measure what the user meant: in its metric, scaling, columns or device.

They need the options as well as the rows, unlike the warnings of `everyk.data`. None of them stops a study.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from everyk.arrays import Array, dense_columns, position_in
from everyk.data import Examples
from everyk.data.input_warnings import SAMPLE_COLUMNS
from everyk.errors import option
from everyk.metrics.distances import metric_named
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.transform import Extent
from everyk.options.studies import StudyOptions
from everyk.search.backends import backends_for
from everyk.search.backends.float16 import too_close_for_float16
from everyk.studies.base.profile import Profile

if TYPE_CHECKING:
    from everyk.studies.base.data import StudyData

MIN_CORNER, MAX_CORNER = 5, 64
"""The rows by which a matrix of distances is recognised. Fewer may look like one by chance."""
MOVED_VARIANCE = 0.5
"""Scaling matters if it moves this fraction of the variance from some columns to others."""


def metric_warnings(train: Examples, extent: Extent, settings: StudyOptions) -> Iterator[str]:
    """Warn of signs that the training rows were meant for another metric."""
    takes, least, greatest = metric_named(settings.metric).takes, extent.least, extent.greatest
    if takes == "bits" and not (np.isin(least, (0, 1)).all() and np.isin(greatest, (0, 1)).all()):
        yield (
            f"{train.name} has values other than 0 and 1, and tanimoto counts each as 1. "
            "If they are packed bits, unpack them with numpy.unpackbits."
        )
    if takes == "places" and (np.maximum(-least, greatest) <= (math.pi / 2, math.pi)).all():
        yield f"haversine takes degrees, and {train.name} looks like radians. If so, convert it with numpy.degrees."
    kind = _matrix_kind(_square_corner(train))
    if takes == "distances" and kind == "similarities":
        yield (
            f"{train.name} looks like similarities: a row's largest value is that for itself. precomputed takes "
            "distances, so give 1 - similarity, or the like."
        )
    if takes != "distances" and kind:
        remedy = "give" if kind == "distances" else "turn them into distances and give"
        yield (
            f"{train.name} looks like a matrix of {kind} between its rows, yet its columns count as features. "
            f"If it is one, {remedy} {option('metric', 'precomputed', bare=True)}."
        )


def _square_corner(train: Examples) -> Array:
    """Return the first rows in their own columns, if each row has a numeric column, after perhaps an index."""
    index_columns = len(train.columns.numeric) - len(train) - train.unlabelled - train.incomplete
    if index_columns not in (0, 1):
        return np.empty((0, 0))
    return dense_columns(train.values[:MAX_CORNER], index_columns + train.row[:MAX_CORNER]).astype(float)


def _matrix_kind(square: Array) -> str | None:
    """Return `distances` or `similarities` if the matrix looks like those between some rows, or else None."""
    n, diagonal = len(square), square.diagonal()
    if n < MIN_CORNER or not np.isfinite(square).all() or np.count_nonzero(square) <= n or np.ptp(square) == 0:
        return None
    noise = 1e-3 * float(np.abs(square).max())
    if (np.abs(diagonal) <= noise).all() and square.min() >= -noise and (square > noise).mean() > 0.5:
        return "distances"
    if np.allclose(square, square.T, rtol=0, atol=noise) and (diagonal >= square.max(axis=1) - noise).mean() > 0.5:
        return "similarities"
    return None


def auto_scale_warnings(data: "StudyData", settings: StudyOptions) -> Iterator[str]:
    """Warn of an array that `scale="auto"` leaves as it is, though scaling would give other neighbours.

    Only the user knows whether its columns have units of their own, or differ on purpose, as principal components do.
    """
    metric, columns, extent = metric_named(settings.metric), data.train.columns, data.profiles[0].extent
    if settings.scale != "auto" or settings.weights or metric.scale or metric.unit_rows or data.sparse or columns.kinds:
        return
    span, sample = extent.greatest - extent.least, data.profiles[0].sampled
    varied = np.flatnonzero((span > 0) & np.isfinite(sample).any(axis=0))
    span = span[varied]
    if len(varied) > 1 and (spread := np.nanstd((sample[:, varied] - extent.least[varied]) / span, axis=0)).any():
        # Each column's fraction of the variance, before and after min-max scaling.
        before, after = (each**2 / (each**2).sum() for each in (spread * (span / span.max()), spread))
        if np.abs(before - after).sum() / 2 > MOVED_VARIANCE:
            yield (
                f"X is an array, so scale='auto' leaves it unscaled, and column {varied[before.argmax()]} holds "
                f"{before.max():.1%} of the variance. Give scale='minmax' or 'standard' if the columns have units of "
                "their own, or else 'none'."
            )


def flattened_columns(profile: Profile, p: int) -> Array:
    """Find the columns, of the first p, in which outliers squeeze nine rows in ten into a fiftieth of the range."""
    ordered = np.sort(profile.sampled[:, :p], axis=0)
    last = (np.isfinite(ordered).sum(axis=0) - 1).clip(0)
    trimmed = (last + 10) // 20
    bulk = ordered[last - trimmed, np.arange(p)].astype(float) - ordered[trimmed, np.arange(p)]
    squeezed = (bulk > 0) & (bulk < (profile.extent.greatest - profile.extent.least)[:p] / 50)
    return np.flatnonzero(squeezed)


def shifted_columns(train: Extent, test: Profile, p: int) -> Array:
    """Find the columns, of the first p, in which most test rows miss the training range by over half its width."""
    values, least, greatest = test.sampled[:, :p], train.least[:p], train.greatest[:p]
    margin = (greatest - least) / 2
    outside = ((values < least - margin) | (values > greatest + margin)).sum(axis=0)
    moved = (2 * outside > np.isfinite(values).sum(axis=0)) & (margin > 0)
    return np.flatnonzero(moved)


def in_fullest_columns(profiles: Sequence[Profile]) -> tuple[Array, list[Profile]]:
    """Return the fullest columns of sparse rows, rising, and dense profiles of the rows in those columns.

    A column that is nearly all zeros has no bulk to flatten, no shift and no lack of values to warn of.
    """
    extents: list[Any] = [profile.extent for profile in profiles]
    common = []
    for profile, extent in zip(profiles, extents, strict=True):
        fullest = np.argsort(extent.zeros, kind="stable")[:SAMPLE_COLUMNS]
        common.append(extent.columns[fullest[extent.zeros[fullest] < 0.98 * len(profile.first_copy)]])
    columns = np.unique(np.concatenate(common))
    narrowed = []
    for profile, extent in zip(profiles, extents, strict=True):
        at, n = position_in(extent.columns, columns), len(profile.first_copy)
        least, greatest = np.append(extent.least, 0)[at], np.append(extent.greatest, 0)[at]
        dense = Extent(least, greatest, np.append(extent.present, n)[at])
        narrowed.append(replace(profile, extent=dense, sampled=dense_columns(profile.sampled, columns)))
    return columns, narrowed


def device_note(metric: FittedMetric, sampled: Array, device: str) -> str:
    """Tell a user who asked for a GPU why the CPU will do all or much of the search; or return an empty string."""
    if not any(each.on_gpu and each.supports(metric) for each in backends_for(metric)):
        return (
            "The CPU searches. A GPU serves the metrics euclidean, cosine and correlation, on dense rows of numbers "
            "without gaps."
        )
    if device == "cuda" and too_close_for_float16(metric, metric.points(sampled)):
        return (
            "Many rows lie too close together for half precision, given their distance from the rest. The CPU will "
            f"search for those again, so {option('device', 'cpu')} may be faster."
        )
    return ""
