"""The ways to make shortlists. A back end is a module here, and an entry in `BACKENDS`."""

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
"""In order of preference. The last that serves a metric always pays."""
SPARSE_BACKENDS: list[type[Backend]] = [InvertedIndex]
"""The same for sparse rows. They list only the rows that share a column with the query."""


def backends_for(metric: FittedMetric) -> list[type[Backend]]:
    return SPARSE_BACKENDS if isinstance(metric, SparseMetric) else BACKENDS


def choose_backend(metric: FittedMetric, sample: Points, size: SearchSize, device: str = "cpu") -> type[Backend]:
    """The first that serves and pays. The `device` cpu rules out a GPU's, and cuda takes one whether it pays or not."""
    serving = [each for each in backends_for(metric) if each.serves(metric) and not (each.on_gpu and device == "cpu")]
    demanded = next((each for each in serving if each.on_gpu and device == "cuda"), None)
    return demanded or next(each for each in serving if each.pays(metric, sample, size))
