"""Counting the rows that are strictly earlier than a query, and not of its group."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array


@dataclass(frozen=True)
class Pasts:
    """Counts the rows in queries' pasts, by class. Times are ranks."""

    keys: Array
    """Each training row's class and time as one number, rising."""
    grouped_keys: Array | None
    """The same of its group, class and time."""
    shape: tuple[int, int, int]
    """The numbers of groups, classes and times."""

    @classmethod
    def of(cls, label: Array, time: Array, group: Array | None, classes: int) -> "Pasts":
        # One more group and time stand for those that no training row has.
        shape = (1 if group is None else int(group.max()) + 2, classes, int(time.max()) + 2)
        grouped = None if group is None else np.sort(np.ravel_multi_index((group, label, time), shape))
        return cls(np.sort(np.ravel_multi_index((label, time), shape[1:])), grouped, shape)

    def count(self, label: Array, time: Array, group: Array | None) -> Array:
        """For each entry, the rows of the class `label` before `time`, outside `group`."""
        time = time.clip(max=self.shape[2] - 1)
        rows = _between(self.keys, np.ravel_multi_index((label, time), self.shape[1:]), time)
        if self.grouped_keys is not None and group is not None:
            rows -= _between(self.grouped_keys, np.ravel_multi_index((group, label, time), self.shape, "clip"), time)
        return rows


def _between(keys: Array, key: Array, time: Array) -> Array:
    return np.asarray(np.searchsorted(keys, key) - np.searchsorted(keys, key - time))
