"""Warnings for Python, where `scale="auto"` scales a DataFrame and leaves an array as it is."""

from collections.abc import Iterator

import numpy as np

from everyk.metrics.metric import metric_named
from everyk.options.studies import StudyOptions
from everyk.studies.base.study_data import StudyData

MOVED = 0.5
"""Scaling matters if it moves this share of the variance from some columns to others."""
UNEQUAL = 1.5
"""Standardised columns are weighed unequally if one's range is this many times another's."""


def container_warnings(data: StudyData, settings: StudyOptions) -> Iterator[str]:
    """Where the type of X chose the scaling, and the other choice would give other neighbours."""
    metric, columns = metric_named(settings.metric), data.train.columns
    if settings.scale != "auto" or settings.weights or metric.scale or metric.unit_rows or data.sparse:
        return
    extent, p = data.profiles[0].extent, len(columns.numeric)
    span = (extent.greatest - extent.least)[:p]
    sample = data.profiles[0].sampled[:, :p]
    varied = np.flatnonzero((span > 0) & np.isfinite(sample).any(axis=0))
    if len(varied) < 2:
        return
    span, least = span[varied], extent.least[varied]
    scaled = (sample[:, varied] - least) / span
    spread = np.nanstd(scaled, axis=0)
    if columns.tabular:
        mean, deviation = least + np.nanmean(scaled, axis=0) * span, spread * span
        standard = (np.abs(mean) < 0.25) & (np.abs(deviation - 1) < 0.25)
        if standard.mean() >= 0.8 and (ratio := span[standard].max() / span[standard].min()) >= UNEQUAL:
            yield (
                "X looks standardised, but it is a DataFrame, so scale='auto' rescales it by min-max. That stretches "
                f"one column {ratio:.1f} times as much as another. Give scale='none' to keep your scaling, or "
                "scale='minmax' if this is meant."
            )
    elif not columns.kinds and spread.any():
        raw, even = (each**2 / (each**2).sum() for each in (spread * (span / span.max()), spread))
        if np.abs(raw - even).sum() / 2 > MOVED:
            yield (
                f"X is an array, so scale='auto' leaves it unscaled, and column {varied[raw.argmax()]} holds "
                f"{raw.max():.1%} of the variance. As a DataFrame it would be scaled by min-max, and other rows would "
                "be nearest. Give scale='minmax' or 'standard' if the columns have units of their own, or else 'none'."
            )
