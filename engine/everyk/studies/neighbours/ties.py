"""The variable `tied` of a neighbour graph: the rows that tie with an example's last neighbour, written as text.

Rows with the same features form a set, which is named by its first row. An example's text lists the sets that have a
further row as far away as its last neighbour. That stays short however many duplicates there are, and serves any
labels that a later sweep brings. If all further rows tie, as sparse rows do that share no column with the example,
the text is `*`.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.search.neighbours import count_pairs

ALL_TIED = "*"


def ties_as_text(ties: csr_array) -> Array:
    """Return (m,) Python strings: the columns in which each row of `ties` is not 0, rising, between spaces."""
    sets = csr_array(ties > 0)
    sets.sort_indices()
    spans = pairwise(sets.indptr.tolist())
    texts = [" ".join(map(str, sets.indices[start:stop].tolist())) if stop > start else "" for start, stop in spans]
    return np.array(texts, object)


def estimate_tie_counts(tied: Array, labels: int) -> Array:
    """Estimate from above how many counts each example's ties will take, among so many `labels`."""
    return np.where(tied == ALL_TIED, labels, np.fromiter(map(len, tied), np.int64, len(tied)) // 2)


@dataclass(frozen=True)
class TiedSets:
    """How many training rows of each set have each class, or each value of another label."""

    first_copy: Array
    label: Array
    whole: csr_array
    """(n + 1, classes) the counts of each set, at its first row; and last, the counts of all rows."""
    parts: Array
    """Rising keys, `group * (n + 1) + set`, of the parts into which exclusion groups divide the sets."""
    in_part: csr_array
    """(parts, classes) the counts of each part."""

    @classmethod
    def of(cls, first_copy: Array, label: Array, classes: int, group: Array) -> "TiedSets":
        """Count the sets of the training rows. All arrays are (n,)."""
        n = len(label)
        # Each row counts twice: in its own set, and in the set n of all rows.
        sets, twice = np.append(first_copy, np.full(n, n)), np.tile(label, 2)
        parts, part = np.unique(np.tile(group, 2).astype(np.int64) * (n + 1) + sets, return_inverse=True)
        in_part = count_pairs(part, twice, (len(parts), classes))
        return cls(first_copy, label, count_pairs(sets, twice, (n + 1, classes)), parts, in_part)

    def count_unlisted(self, tied: Array, listed: Array, barred: Array, group: Array | None) -> csr_array:
        """Count by class the `tied` sets' rows that are neither `listed` (m, depth) nor in the example's `group`.

        `barred` marks the listed rows that are in that group too.
        """
        m, n = len(tied), len(self.label)
        example, sets = _parse_ties(tied, n)
        counts = count_pairs(example, sets, (m, n + 1)) @ self.whole
        with_ties = np.unique(example)
        in_sets = np.isin(with_ties[:, None] * (n + 1) + self.first_copy[listed[with_ties]], example * (n + 1) + sets)
        at, place = np.nonzero((in_sets | (tied[with_ties, None] == ALL_TIED)) & ~barred[with_ties])
        counts -= count_pairs(with_ties[at], self.label[listed[with_ties[at], place]], counts.shape)
        if group is None:
            return counts
        keys = group[example].astype(np.int64) * (n + 1) + sets
        part = np.searchsorted(self.parts, keys).clip(max=len(self.parts) - 1)
        in_group = self.parts[part] == keys
        return counts - count_pairs(example[in_group], part[in_group], (m, len(self.parts))) @ self.in_part


def _parse_ties(tied: Array, rows: int) -> tuple[Array, Array]:
    """Return pairs of a position in `tied` and a set. Of so many training `rows`, `*` is the set numbered `rows`."""
    all_tied = np.flatnonzero(tied == ALL_TIED)
    words: list[list[str]] = [[] if text == ALL_TIED else text.split() for text in tied.tolist()]
    try:
        sets = np.array([int(word) for of_example in words for word in of_example], np.int64)
    except (ValueError, OverflowError):
        sets = np.array([-1])
    if ((sets < 0) | (sets >= rows)).any():
        raise EverykError("The graph's variable 'tied' names rows that it does not have. Make the graph again.")
    example = np.repeat(np.arange(len(words)), [len(of_example) for of_example in words])
    return np.append(example, all_tied), np.append(sets, np.full(len(all_tied), rows))
