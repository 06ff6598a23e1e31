"""The rows that tie with an example's last neighbour, as a graph keeps them.

Rows with the same features form a set, which its first row names. An example's text lists the sets that have a
further row as far as its last neighbour. That stays short however many duplicates there are, and suits any labels.
If all further rows tie, as sparse rows do that share no column with the example, the text is `*`.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.search.neighbours import counted

ALL_TIED = "*"


def ties_as_text(ties: csr_array) -> Array:
    """(m,) Python strings: the columns of each row of `ties` that are not 0, rising, between spaces."""
    sets = csr_array(ties > 0)
    sets.sort_indices()
    each = (sets.indices[start:stop].tolist() if stop > start else () for start, stop in pairwise(sets.indptr.tolist()))
    return np.array([" ".join(map(str, own)) for own in each], object)


def estimate_tie_counts(tied: Array, labels: int) -> Array:
    """(m,) about as many counts as each example's ties come to, or more."""
    return np.where(tied == ALL_TIED, labels, np.fromiter(map(len, tied), np.int64, len(tied)) // 2)


def from_text(tied: Array, rows: int) -> tuple[Array, Array]:
    """Pairs of an example's position in `tied` and a set, among so many training `rows`. `ALL` is the set `rows`."""
    whole = np.flatnonzero(tied == ALL_TIED)
    words: list[list[str]] = [[] if text == ALL_TIED else text.split() for text in tied.tolist()]
    try:
        sets = np.array([int(word) for own in words for word in own], np.int64)
    except (ValueError, OverflowError):
        sets = np.array([-1])
    if ((sets < 0) | (sets >= rows)).any():
        raise EverykError("The graph's variable 'tied' names rows that it does not have. Make the graph again.")
    example = np.repeat(np.arange(len(words)), [len(own) for own in words])
    return np.append(example, whole), np.append(sets, np.full(len(whole), rows))


@dataclass(frozen=True)
class TiedSets:
    """How many training rows of each set have each class, or each value of another label."""

    first_copy: Array
    label: Array
    whole: csr_array
    """(n + 1, classes) counts, by each set's first row; and last, those of all rows."""
    parts: Array
    """Rising keys, `group * (n + 1) + set`, of the parts into which exclusion groups divide the sets."""
    in_part: csr_array
    """(parts, classes) counts."""

    @classmethod
    def of(cls, first_copy: Array, label: Array, classes: int, group: Array) -> "TiedSets":
        """All arrays are (n,), over the training rows."""
        n = len(label)
        sets, twice = np.append(first_copy, np.full(n, n)), np.tile(label, 2)
        parts, part = np.unique(np.tile(group, 2).astype(np.int64) * (n + 1) + sets, return_inverse=True)
        in_part = counted(part, twice, (len(parts), classes))
        return cls(first_copy, label, counted(sets, twice, (n + 1, classes)), parts, in_part)

    def further(self, tied: Array, listed: Array, group: Array | None) -> csr_array:
        """(m, classes): the `tied` sets' rows that are neither `listed` (m, depth) nor in the example's `group`."""
        m, n = len(tied), len(self.label)
        example, sets = from_text(tied, n)
        counts = counted(example, sets, (m, n + 1)) @ self.whole
        some = np.unique(example)
        in_sets = np.isin(some[:, None] * (n + 1) + self.first_copy[listed[some]], example * (n + 1) + sets)
        at, place = np.nonzero(in_sets | (tied[some, None] == ALL_TIED))
        counts -= counted(some[at], self.label[listed[some[at], place]], counts.shape)
        if group is None:
            return counts
        keys = group[example].astype(np.int64) * (n + 1) + sets
        part = np.searchsorted(self.parts, keys).clip(max=len(self.parts) - 1)
        own = self.parts[part] == keys
        return counts - counted(example[own], part[own], (m, len(self.parts))) @ self.in_part
