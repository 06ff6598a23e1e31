"""Hashes of numbers and of rows."""

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import inlined, kernel


@inlined
def scramble(bits: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@kernel
def row_hashes(values: Array) -> Array:
    """64 bits for each row, equal for equal rows."""
    hashes = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        summed = np.uint64(0)
        for c in range(values.shape[1]):
            value = np.float64(values[i, c]) + 0.0 if values[i, c] == values[i, c] else np.inf
            summed += scramble(np.float64(value).view(np.uint64) + np.uint64(c + 1) * np.uint64(0x9E3779B97F4A7C15))
        hashes[i] = summed
    return hashes
