"""The great-circle distance in kilometres, between rows of latitude and longitude in degrees."""

import math

import numpy as np

from everyk.arrays import Array
from everyk.metrics.metric import ColumnWeights, Metric, Pairs
from everyk.metrics.points import Points
from everyk.metrics.sums import next_row, rounded
from everyk.simd.compiling import inlined, kernel

RADIUS = 6371.0088
"""The Earth's mean radius, in kilometres."""
DEGREE = math.pi / 180


@kernel
def _measure(columns: ColumnWeights, queries: Array, b: Points, pairs: Pairs, out: Array) -> None:
    """Differences are taken in degrees, so that equal steps east and west tie, and 180 is the same as -180."""
    for i in range(len(queries)):
        latitude, longitude, circle = queries[i, 0], queries[i, 1], _circle(queries[i, 0])
        for at in range(pairs.start[i], pairs.start[i + 1]):
            other = b.values[next_row(b, pairs, at)]
            north, east = other[0] - latitude, other[1] - longitude
            north, east = math.sin(north * (DEGREE / 2)), math.sin((east - 360 * np.rint(east / 360)) * (DEGREE / 2))
            square = north * north + circle * _circle(np.float64(other[0])) * (east * east)
            out[at] = rounded(2 * RADIUS * math.asin(math.sqrt(min(square, 1.0))))


@inlined
def _circle(latitude: float) -> float:
    """The cosine of a latitude, which is exactly 0 at the poles."""
    return math.sin((90 - abs(latitude)) * DEGREE)


def _chord(distance: Array, columns: float, gaps: bool) -> Array:
    """The straight line through a globe of radius 1. The constant covers the rounding of two places on it."""
    return np.asarray(2 * np.sin(np.minimum(distance / (2 * RADIUS), math.pi / 2)) + 1e-14)


METRIC = Metric(_measure, norm="sphere", in_norm=_chord, scale="none", takes="places", needs_all_columns=True)
