"""One row centred, scaled and rounded to float32, for the back ends that work on a row at a time."""

import math

import numpy as np

from everyk.arrays import Array
from everyk.metrics.points import Points, factor_of
from everyk.search.backends.panels import CLIP
from everyk.simd.compiling import inlined
from everyk.simd.lanes import WIDTH, larger, load, multiply_add, narrow, smaller, spread, store, total, widen


@inlined
def centre_row(points: Points, i: int, centre: Array, weight: Array, out: Array, at: int) -> tuple[float, float]:
    """Write row i into `out` from the element `at`, with the values that a `Panel` would hold.

    Returns the squared norm of what is written, and the norm of the row before it was clipped and rounded.
    """
    d, factor = len(centre), factor_of(points, i)
    squares = lengths = spread(0.0)
    for c in range(0, d - WIDTH + 1, WIDTH):
        values = (widen(load(points.values, i * d + c)) * spread(factor) - load(centre, c)) * load(weight, c)
        small = narrow(smaller(larger(values, spread(-CLIP)), spread(CLIP)))
        store(out, at + c, small)
        squares, lengths = multiply_add(widen(small), widen(small), squares), multiply_add(values, values, lengths)
    square, length = total(squares), total(lengths)
    for c in range(d - d % WIDTH, d):
        value = (points.values[i, c] * factor - centre[c]) * weight[c]
        out[at + c] = min(max(value, -CLIP), CLIP)
        square, length = square + np.float64(out[at + c]) ** 2, length + value * value
    return square, math.sqrt(length)
