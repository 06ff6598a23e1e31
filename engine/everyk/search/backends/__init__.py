"""The back ends that shortlist candidate neighbours, and the choice among them.

`backend.py` states what a back end must do, and `float32.py` holds what most of them share. To add one, write a module
here and list its class in `BACKENDS`.
"""

from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.backends.bits import ListedBits, PackedBits
from everyk.search.backends.differences import ChebyshevDifferences, Differences, MinkowskiDifferences
from everyk.search.backends.float16 import Float16Products
from everyk.search.backends.haversine_tree import HaversineTree
from everyk.search.backends.int8 import Int8Products
from everyk.search.backends.inverted_index import InvertedIndex
from everyk.search.backends.kd_tree import KdTree
from everyk.search.backends.precomputed import PrecomputedLookup
from everyk.search.backends.products import Float32Products
from everyk.search.backends.pruned import PrunedProducts

BACKENDS: list[type[Backend]] = [
    KdTree,
    Float16Products,
    PrunedProducts,
    Int8Products,
    Float32Products,
    Differences,
    ChebyshevDifferences,
    MinkowskiDifferences,
    ListedBits,
    PackedBits,
    HaversineTree,
    PrecomputedLookup,
]
"""The back ends for dense rows, in order of preference. The last one that serves a metric always pays."""
SPARSE_BACKENDS: list[type[Backend]] = [InvertedIndex]
"""The back ends for sparse rows. They list only the rows that share a column with the query."""


def backends_for(metric: FittedMetric) -> list[type[Backend]]:
    """Return the back ends for a metric's kind of rows, dense or sparse."""
    return SPARSE_BACKENDS if isinstance(metric, SparseMetric) else BACKENDS


def choose_backend(metric: FittedMetric, sample: Points, size: SearchSize, device: str = "cpu") -> type[Backend]:
    """Return the first back end that serves the metric and pays for this search.

    If `device` is `cpu`, GPU back ends are ruled out. If it is `cuda`, one is chosen whether it pays or not.
    """
    supported = [
        backend
        for backend in backends_for(metric)
        if backend.supports(metric) and not (backend.on_gpu and device == "cpu")
    ]
    on_gpu = [backend for backend in supported if backend.on_gpu]
    if on_gpu and device == "cuda":
        return on_gpu[0]
    return next(backend for backend in supported if backend.is_worthwhile(metric, sample, size))
