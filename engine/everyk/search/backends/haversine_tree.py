"""A back end for the haversine distance: a k-d tree of points on the unit sphere.

The straight chord between two points grows with the arc between them. So latitudes and longitudes become points in
three dimensions, a Euclidean k-d tree shortlists those, and its error bound is taken at the chord of the radius.
"""

from dataclasses import replace

import numpy as np

from everyk.arrays import Array, frozen
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import SearchSize
from everyk.search.backends.float32 import Panel
from everyk.search.backends.kd_tree import KdTree


class HaversineTree(KdTree):
    """Estimates the squared chord between two points on the globe."""

    name = "a haversine tree"

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return metric.definition.norm == "sphere"

    @classmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        return True

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return super().row_bytes(3)

    @classmethod
    def building_bytes(cls, rows: int, columns: int) -> int:
        return super().building_bytes(rows, 3) + 24 * rows

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return super().operations(replace(size, columns=3))

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.sphere_metric, centre = replace(metric, gain=1.0), _to_cartesian(metric.centre[None])[0]
        euclidean = FittedMetric("euclidean", 3, False, np.ones(3), np.zeros(3), centre, np.dtype(np.float64))
        super().__init__(euclidean, reference._replace(values=_to_cartesian(reference.values)), threads)

    def prepare(self, queries: Points) -> Panel:
        return super().prepare(queries._replace(values=_to_cartesian(queries.values)))

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        return super().error_bound(queries, self.sphere_metric.in_norm(radius))


def _to_cartesian(coordinates: Array) -> Array:
    """Convert (n, 2) latitudes and longitudes, in degrees, to (n, 3) points on the unit sphere."""
    latitude, longitude = np.radians(coordinates.T, dtype=np.float64)
    cos_latitude = np.cos(latitude)
    return frozen(
        np.column_stack([cos_latitude * np.cos(longitude), cos_latitude * np.sin(longitude), np.sin(latitude)])
    )
