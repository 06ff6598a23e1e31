"""Finding the nth smallest key."""

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import helper


@helper
def select(keys: Array, n: int, nth: int) -> None:
    """Reorder `keys[:n]`, which are distinct, so that `keys[nth]` is in its sorted place. The loop has no branch."""
    low, high = 0, n - 1
    while low < high:
        middle = (low + high) >> 1
        a, b, c = keys[low], keys[middle], keys[high]
        pivot = max(min(a, b), min(max(a, b), c))
        keys[low if a == pivot else middle if b == pivot else high] = c
        split = np.uint64(low)
        for at in range(np.uint64(low), np.uint64(high)):
            key = keys[at]
            keys[at] = keys[split]
            keys[split] = key
            split += np.uint64(key < pivot)
        place = np.int64(split)
        keys[high] = keys[place]
        keys[place] = pivot
        if place == nth:
            return
        low, high = (place + 1, high) if place < nth else (low, place - 1)  # type: ignore[assignment]
