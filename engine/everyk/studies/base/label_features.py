"""Telling whether the labels of a graph's sweep were among the graph's features, which it no longer has.

The graph keeps a short hash of each column's pattern in a sample of the rows. Labels that have the same pattern are
that column, under whatever name and in whatever coding they come.
"""

import hashlib
from collections.abc import Mapping

import numpy as np
import pandas as pd

from everyk.arrays import Array, dense_columns
from everyk.data import Examples
from everyk.studies.base.profile import Profile, random_sample

END_COLUMNS = 100
"""The patterns of this many columns at each end are kept."""
FEW_ROWS = 20
"""With fewer rows outside the commonest value, two columns may have one pattern by chance."""


def column_patterns(train: Examples, profile: Profile) -> dict[str, str]:
    """Return the name of a column with each pattern. Of a wide array, only the first and last could hold labels."""
    names = train.columns.names
    ends = np.arange(min(len(names), END_COLUMNS if train.columns.kinds or len(names) <= END_COLUMNS else 1))
    chosen = np.union1d(ends, len(names) - 1 - ends)
    if profile.sampled.shape[1] != len(names):  # Given distances are sampled by column too.
        return {}
    columns = zip(chosen, dense_columns(profile.sampled, chosen).T, strict=True)
    return {pattern: names[at] for at, values in columns if (pattern := _pattern(values))}


def column_of_labels(train: Examples, patterns: Mapping[str, str]) -> str | None:
    """Return the name of the column that has the pattern of the labels, if there is one."""
    return patterns.get(_pattern(train.label[random_sample(len(train))]))


def _pattern(values: Array) -> str:
    """Hash which rows share a value; or, if few do, the order of the values. Too little variety has no pattern."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(values) - counts.max() < FEW_ROWS:
        return ""
    codes = pd.factorize(codes)[0] if 2 * len(counts) <= len(values) else codes
    return hashlib.sha256(codes.astype("<i4").tobytes()).hexdigest()[:12]
