"""The leave-one-out record: training rows as a batch, each to be answered as if it were new."""

import numpy as np

from everyk.arrays import Array
from everyk.data import Examples
from everyk.errors import EverykError
from everyk.execution.pasts import past_sizes

MOST = 20_000
"""Rows. That many fix any coverage to within a point."""


def record_of(train: Examples, k: int, seed: int) -> tuple[Examples, Examples, int]:
    """The training set and the batch, and the number of independent rows or groups in the batch.

    A row gets no vote from itself, its group or its fold. With times only earlier rows vote, and the batch is the
    later half, which is the more like the future.
    """
    unit = np.arange(len(train), dtype=np.int32) if train.group is None else train.group
    apart = unit if train.fold is None else train.fold
    train = train.with_roles(group=apart, fold=None)
    voters = len(train) - np.bincount(apart)[apart] if train.time is None else past_sizes(train, train)
    if not len(rows := np.flatnonzero(voters >= k)):
        raise EverykError(
            f"--calibrate, --coverage and --novelty try k={k} on the rows of {train.name} themselves, and none has "
            f"more than {voters.max()} rows that may vote for it. Give a smaller --k, or more rows."
        )
    if train.time is not None:
        rows = rows[train.time[rows] >= np.median(train.time[rows])]
    if len(rows) > MOST:
        rows = np.sort(np.random.default_rng(seed).choice(rows, MOST, replace=False))
    return train, train.take(rows), _count(unit[rows])


def _count(units: Array) -> int:
    """Groups of unequal size count for less than their number (Kish's effective sample size)."""
    sizes = np.bincount(units).astype(float)
    return round(float(sizes.sum() ** 2 / (sizes**2).sum()))
