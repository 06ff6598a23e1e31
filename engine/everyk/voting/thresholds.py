"""Placing vote fractions among the thresholds of their own classes, as AUC needs it with more than two classes."""

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel


@kernel
def find_bins(start: Array, thresholds: Array, label: Array, value: Array) -> Array:
    """Return each value's bin: 2j if it equals threshold j, and 2j + 1 if that is the last of its class below it.

    Class c has the rising thresholds from `start[c]` up to `start[c + 1]`, and no value lies below the first.
    """
    bins = np.empty(len(value), np.int64)
    for e in range(len(value)):
        at, count = start[label[e]], start[label[e] + 1] - start[label[e]]
        while count > 1:
            half = count >> 1
            at += half * (thresholds[np.uint64(at + half)] <= value[e])
            count -= half
        bins[e] = 2 * at + (thresholds[at] < value[e])
    return bins
