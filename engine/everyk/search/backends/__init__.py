"""The ways to make shortlists. A back end is a module here, and an entry in `BACKENDS`."""

from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.metrics.sparse import SparseMetric
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.backends.bits import Bits
from everyk.search.backends.bytes import ByteProducts
from everyk.search.backends.differences import Differences
from everyk.search.backends.few_bits import FewBits
from everyk.search.backends.globe import Globe
from everyk.search.backends.halves import HalfProducts
from everyk.search.backends.lookup import Lookup
from everyk.search.backends.other_norms import LargestDifferences, PoweredDifferences
from everyk.search.backends.postings import Postings
from everyk.search.backends.products import Products
from everyk.search.backends.pruned import Pruned
from everyk.search.backends.tree import KdTree

BACKENDS: list[type[Backend]] = [
    KdTree,
    HalfProducts,
    Pruned,
    ByteProducts,
    Products,
    Differences,
    LargestDifferences,
    PoweredDifferences,
    FewBits,
    Bits,
    Globe,
    Lookup,
]
"""In order of preference. The last that serves a metric always pays."""
SPARSE_BACKENDS: list[type[Backend]] = [Postings]
"""The same for sparse rows. They list only the rows that share a column with the query."""


def backends_for(metric: FittedMetric) -> list[type[Backend]]:
    return SPARSE_BACKENDS if isinstance(metric, SparseMetric) else BACKENDS


def choose_backend(metric: FittedMetric, sample: Points, size: SearchSize, device: str = "cpu") -> type[Backend]:
    """The first that serves and pays. The `device` cpu rules out a GPU's, and cuda takes one whether it pays or not."""
    serving = [each for each in backends_for(metric) if each.serves(metric) and not (each.on_gpu and device == "cpu")]
    demanded = next((each for each in serving if each.on_gpu and device == "cuda"), None)
    return demanded or next(each for each in serving if each.pays(metric, sample, size))
