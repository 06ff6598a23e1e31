"""Counts that a study and its tables must work out alike: of copies, earlier rows, tied rows and label shuffles.

This file imports no Numba, since printing a table must not.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array

SHUFFLED_ROWS, MOST_SHUFFLES = 2_500, 50


def copies_of(weight: Array) -> Array:
    """Return how many copies rows of these weights stand for: the nearest whole number, and at least one."""
    return np.asarray(np.floor(weight + 0.5).clip(1).astype(np.int64))


def listed_copies(copies: Array, depth: int) -> Array:
    """Return how many of the first `depth` places each neighbour fills, from the (m, neighbours) numbers of copies."""
    return np.asarray((depth - (copies.cumsum(axis=1) - copies)).clip(0, copies))


def summable(weight: Array) -> Array:
    """Round weights to 52 bits of their sum. Any sum or difference of them is then exact, so equal classes tie."""
    unit = np.ldexp(1.0, np.frexp(weight.sum())[1] - 52)
    return np.asarray(np.rint(weight / unit).clip(1) * unit)


def effective_size(weight: Array) -> float:
    """Return Kish's effective sample size: the number of equal rows whose mean is as certain as the weighted one."""
    return float(weight.sum() ** 2 / (weight @ weight))


def class_sizes(label: Array, weight: Array | None, classes: int) -> Array:
    """Return each class's number of rows, or their summed weights."""
    return np.bincount(label, None if weight is None else summable(weight), classes)


@dataclass(frozen=True)
class TemporalCounts:
    """Counts, by class, the training rows that are strictly earlier than a query and not of its group.

    Times are ranks. Rows with weights count as those.
    """

    rows: "_Keyed"
    """The training rows by their class and time."""
    grouped: "_Keyed | None"
    """The training rows by their group, class and time; None if there are no groups."""
    shape: tuple[int, int, int]
    """The numbers of groups, classes and times."""

    @classmethod
    def of(
        cls, label: Array, time: Array, group: Array | None, classes: int, weight: Array | None = None
    ) -> "TemporalCounts":
        """Index the training rows with these labels, times and groups."""
        # One more group and time stand for those that no training row has.
        shape = (1 if group is None else int(group.max()) + 2, classes, int(time.max()) + 2)
        grouped = None if group is None else _Keyed.of(np.ravel_multi_index((group, label, time), shape), weight)
        return cls(_Keyed.of(np.ravel_multi_index((label, time), shape[1:]), weight), grouped, shape)

    def count(self, label: Array, time: Array, group: Array | None) -> Array:
        """Return, for each entry, the number of rows of the class `label` before `time` and outside `group`."""
        time = time.clip(max=self.shape[2] - 1)
        rows = self.rows.earlier(np.ravel_multi_index((label, time), self.shape[1:]), time)
        if self.grouped is not None and group is not None:
            rows -= self.grouped.earlier(np.ravel_multi_index((group, label, time), self.shape, "clip"), time)
        return rows


class _Keyed(NamedTuple):
    """The rows' rising keys, whose last digit is the time, and the summed weight of the rows before each."""

    keys: Array
    before: Array | None

    @classmethod
    def of(cls, keys: Array, weight: Array | None) -> "_Keyed":
        return cls(np.sort(keys), None if weight is None else np.append(0, summable(weight)[keys.argsort()].cumsum()))

    def earlier(self, key: Array, time: Array) -> Array:
        """Count the keys that differ from `key` only by an earlier time. `key - time` is the same key at time 0."""
        start, stop = np.searchsorted(self.keys, key - time), np.searchsorted(self.keys, key)
        return np.asarray(stop - start if self.before is None else self.before[stop] - self.before[start])


def ties_to_text(ties: csr_array) -> Array:
    """Write (m, classes) counts of tied rows as m strings, such as `0:2 3:1`, for the variable `tied_classes`.

    Most of the strings are empty, so they take little room.
    """
    ties = csr_array(ties, copy=True)
    ties.sum_duplicates()
    ties.eliminate_zeros()
    words = list(map("{}:{}".format, ties.indices.tolist(), ties.data.tolist()))
    return np.array([" ".join(words[start:stop]) for start, stop in pairwise(ties.indptr.tolist())], object)


def ties_from_text(texts: Array, labels: int) -> csr_array:
    """Read the strings of `ties_to_text` back into (m, labels) counts, as floats."""
    lines = texts.tolist()
    label, count = np.array(" ".join(lines).replace(":", " ").split(), float).reshape(-1, 2).T
    start = np.cumsum([0, *(line.count(":") for line in lines)])
    return csr_array((count, label.astype(np.int64), start), (len(lines), labels))


def shuffle_count(examples: int) -> int:
    """Return how often labels are shuffled, to learn what trying every k gets right by luck.

    They are shuffled until `SHUFFLED_ROWS` examples have voted, for a standard error near one point.
    """
    return min(MOST_SHUFFLES, math.ceil(SHUFFLED_ROWS / examples))
