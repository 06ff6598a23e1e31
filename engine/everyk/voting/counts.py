"""Counts that a study and its tables must work out alike: of earlier rows, of tied rows, and of label shuffles.

This file imports no Numba, since printing a table must not.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array

SHUFFLED_ROWS, MOST_SHUFFLES = 2_500, 50


@dataclass(frozen=True)
class TemporalCounts:
    """Counts, by class, the training rows that are strictly earlier than a query and not of its group.

    Times are ranks.
    """

    keys: Array
    """Each training row's class and time as one number, rising."""
    grouped_keys: Array | None
    """Each training row's group, class and time as one number, rising; None if there are no groups."""
    shape: tuple[int, int, int]
    """The numbers of groups, classes and times."""

    @classmethod
    def of(cls, label: Array, time: Array, group: Array | None, classes: int) -> "TemporalCounts":
        """Index the training rows with these labels, times and groups."""
        # One more group and time stand for those that no training row has.
        shape = (1 if group is None else int(group.max()) + 2, classes, int(time.max()) + 2)
        grouped = None if group is None else np.sort(np.ravel_multi_index((group, label, time), shape))
        return cls(np.sort(np.ravel_multi_index((label, time), shape[1:])), grouped, shape)

    def count(self, label: Array, time: Array, group: Array | None) -> Array:
        """Return, for each entry, the number of rows of the class `label` before `time` and outside `group`."""
        time = time.clip(max=self.shape[2] - 1)
        rows = _count_earlier(self.keys, np.ravel_multi_index((label, time), self.shape[1:]), time)
        if self.grouped_keys is not None and group is not None:
            key = np.ravel_multi_index((group, label, time), self.shape, "clip")
            rows -= _count_earlier(self.grouped_keys, key, time)
        return rows


def _count_earlier(keys: Array, key: Array, time: Array) -> Array:
    """Count the keys that differ from `key` only by an earlier time. `key - time` is the same key at time 0."""
    return np.asarray(np.searchsorted(keys, key) - np.searchsorted(keys, key - time))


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
    """Read the strings of `ties_to_text` back into (m, labels) counts."""
    lines = texts.tolist()
    label, count = np.array(" ".join(lines).replace(":", " ").split(), np.int64).reshape(-1, 2).T
    return csr_array((count, label, np.cumsum([0, *(line.count(":") for line in lines)])), (len(lines), labels))


def shuffle_count(examples: int) -> int:
    """Return how often labels are shuffled, to learn what trying every k gets right by luck.

    They are shuffled until `SHUFFLED_ROWS` examples have voted, for a standard error near one point.
    """
    return min(MOST_SHUFFLES, math.ceil(SHUFFLED_ROWS / examples))
