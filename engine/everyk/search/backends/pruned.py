"""Shortlists that give up on most pairs early, for data whose variance lies along a few directions.

Rows are turned onto their principal axes and put in spatial order: leaves of 32 rows, in branches of 32 leaves. A query
skips the branches and leaves whose boxes lie beyond its limit. The queries that are left for a leaf go through its axes
in stages, and each drops out once no row of the leaf can be within its limit. The few pairs that pass every stage are
finished in bytes. An estimate is the largest of these lower bounds; `rotation.py` proves them.
"""

import numpy as np

from everyk.arrays import Array
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.backends.leaves import Leaves
from everyk.search.backends.ordering import spatial_order
from everyk.search.backends.panels import difference_bound
from everyk.search.backends.pruning import collect
from everyk.search.backends.rotation import BOXED, STAGES, Rotated, Rotation
from everyk.search.backends.sampling import QUERIES, SampledPairs, centred_rows
from everyk.search.backends.streamed import StreamedDifferences
from everyk.search.shortlist import Shortlist
from everyk.simd.threads import in_parts

SAMPLE = 2000
LEAST_WORK = 1 << 32
"""With fewer products in the whole search, finding the axes takes longer than it saves."""


class Pruned(Backend):
    name = "pruning along the principal axes"
    prunes = True

    @classmethod
    def serves(cls, metric: FittedMetric) -> bool:
        return metric.plain and metric.definition.norm == "l2"

    @classmethod
    def pays(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        """If the products that sampled pairs would need, with the rotation's, are clearly fewer than all."""
        d, p = size.columns, min(size.columns, STAGES[-1])
        whole = size.rows * (d + 8) / (2 if size.symmetric else 1) / 2  # As 8-bit products would take.
        rotating = 2 * (p + 100) * d * (1 + size.rows / size.queries)
        if size.queries * size.rows * d < LEAST_WORK or len(sample.values) < 4 * QUERIES or rotating > whole:
            return False
        pairs = SampledPairs.of(metric, sample.take(slice(None, None, max(1, len(sample.values) // 1000))), size)
        rotation = Rotation.of(metric, pairs.rows[QUERIES:])
        placed, squares = pairs.rows @ rotation.axes, np.einsum("ij,ij->i", pairs.rows, pairs.rows, dtype=float)
        work, share, done = 0.0, 1.0, 0
        for stage in rotation.stages:
            part, grown = placed[:, :stage], squares * (1 + 2 * rotation.eps)
            rest = np.sqrt((grown - np.einsum("ij,ij->i", part, part)).clip(0))
            products = part[:QUERIES] @ part[QUERIES:].T + rest[:QUERIES, None] * rest[QUERIES:]
            passing = pairs.share_below(
                (2 * squares - grown)[:QUERIES, None] + (2 * squares - grown)[QUERIES:] - 2 * products, scaled=False
            )
            # A leaf stays while any of its rows does, and its box lets about twice as many through.
            work += min(1.0, 4 * share if done else 8 * passing) * (stage - done + 16)
            share, done = passing, stage
        return bool(rotating + size.rows * (work + share * (4 * d + 1500) / pairs.within**0.5) < whole)

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return 4 * min(STAGES[-1], max(BOXED, 2 * columns)) + columns + 128

    @classmethod
    def building_bytes(cls, rows: int, columns: int) -> int:
        return rows * (4 * min(STAGES[-1], max(BOXED, 2 * columns)) + 48) + 16 * min(rows, SAMPLE) * columns

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return float(size.queries) * (size.rows * (size.columns / 8 + 8) + 100 * size.depth * (size.columns + 256))

    @classmethod
    def building_operations(cls, rows: int, columns: int) -> float:
        return 500.0 * (rows + 4 * SAMPLE) * (columns + 64)

    @classmethod
    def capacity(cls, depth: int, columns: int) -> int:
        return 5 * depth + 64

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        n = len(reference.values)
        sample = reference.take(np.sort(np.random.default_rng(0).choice(n, min(n, SAMPLE), replace=False)))
        self.metric, self.rotation = metric, Rotation.of(metric, centred_rows(metric, sample))
        rotated = self.rotation.rotate(reference, threads)
        self.leaves = Leaves.of(
            rotated, spatial_order(rotated.coordinates, BOXED, threads), self.rotation.stages, threads
        )
        self.exact = StreamedDifferences(metric, reference)

    def order(self, queries: Points) -> Array:
        """Queries that lie close together need the same leaves."""
        axes, m = np.ascontiguousarray(self.rotation.axes[:, :BOXED]), len(queries.values)
        parts = in_parts(
            lambda start, stop: centred_rows(self.metric, queries.take(slice(start, stop))) @ axes, m, 2 * len(axes), 1
        )
        return spatial_order(np.concatenate(parts), BOXED)

    def prepare(self, queries: Points) -> Rotated:
        return self.rotation.rotate(queries)

    def shortlist(self, queries: Rotated, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = Shortlist.empty(np.full(len(queries.group), np.inf) if limit is None else limit, capacity)
        collect(self.leaves, queries, lists, depth, self.rotation, guess=limit is None)
        return lists

    def error_bound(self, queries: Rotated, radius: Array) -> Array:
        return difference_bound(self.metric, queries.length, radius)

    def after(self, attempts: int) -> Backend:
        """A first failure is mostly a limit that was guessed too low. A second means that the bounds are too loose."""
        return self if attempts == 1 else self.exact
