"""Sizing a study's searches: the back end, the block size, the plan, and the step that fits a metric."""

import math
import timeit
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from everyk.arrays import PIECE, SPARSE_PIECE, SparseRows
from everyk.execution import approximate
from everyk.execution.plans import Workload
from everyk.execution.process import one_blas_thread
from everyk.execution.splits import Split, SplitSearch
from everyk.execution.steps import Cost, Step
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.transform import KNOTS, SORTED_VALUES
from everyk.search.backends import choose_backend
from everyk.search.backends.backend import Backend, Exhaustive, SearchSize
from everyk.search.backends.float32 import SAMPLED_QUERIES, SampledPairs
from everyk.search.backends.int8 import BYTE_SPEED, Int8Products
from everyk.search.budget import MINUTE, Budget
from everyk.search.index import index_row_bytes
from everyk.search.neighbours import TieLabels
from everyk.search.sparse import searcher_class
from everyk.studies.base.data import StudyData

TIE_BYTES = 40
"""The bytes for one tied row, whose count is copied several times as the counts are added up."""
BEYOND_ESTIMATES = 1.5
"""With rows that come from memory, and with all cores busy, a search takes about so many times as long as a sample."""
MANY_ROWS = 1_000_000
"""A sample cannot see the fine structure of more rows, and to miss it would cost hours. So some is assumed."""


def backend_for(
    data: StudyData, size: SearchSize, device: str = "cpu", metric: FittedMetric | None = None
) -> type[Backend]:
    """Choose the back end for a search of the training rows, or of some of them, by the profile's sample.

    Steps take the back end for their device. Chunks follow the CPU's, so that a store is the same on every device.
    """
    metric = metric or data.metric
    data.note_device(device)
    # A cluster that is connected later may have other processors, so their speed is a part of the key.
    if (key := (size, device, metric.n_columns, BYTE_SPEED.get())) not in data.backends:
        with one_blas_thread():
            data.backends[key] = choose_backend(metric, metric.points(data.profiles[0].sampled), size, device)
    return data.backends[key]


def approximate_speedup(data: StudyData, size: SearchSize, recall: float) -> float | None:
    """Return about how many times as fast as the exact search the approximate one is, or None if it does not serve."""
    if data.sparse or data.timed or not Int8Products.supports(data.metric):
        return None
    if size.rows < 4 * SAMPLED_QUERIES:
        return 0.1
    backend, profile = backend_for(data, size), data.profiles[0]
    exact = exact_operations(backend, size)
    if data.many_duplicates:  # The exact search then takes each distinct row once, but each pair twice.
        distinct = float(np.mean(profile.first_copy == np.arange(len(profile.first_copy))))
        exact = backend.operations(size) * (distinct if data.test else distinct**2)
    with one_blas_thread():
        dimension = _local_dimension(SampledPairs.measure(data.metric, data.metric.points(profile.sampled), size))
    if size.rows > MANY_ROWS:
        dimension = min(dimension, approximate.USUAL_DIMENSION)
    return exact / approximate.operations(size, recall, dimension)


def _local_dimension(pairs: SampledPairs) -> float:
    """Estimate by maximum likelihood in how many dimensions a row's six nearest rows lie.

    Pairs that are too near for bytes to resolve are left out. Where they are many, the rest then looks flat.
    """
    resolved = np.where(pairs.square > pairs.norms / 400, pairs.square, np.finfo(float).max)
    nearest = np.log(np.sort(resolved)[:, :6])
    return 2 / max(float(np.mean((nearest[:, -1:] - nearest[:, :-1]).clip(max=4))), 1e-3)


def exact_operations(backend: type[Backend], size: SearchSize) -> float:
    return backend.operations(size) / (2 if size.symmetric and issubclass(backend, Exhaustive) else 1)


def relative_speed(data: StudyData, backend: type[Backend]) -> float:
    """Return how many times as fast as `MINUTE` says this processor searches, by timing the sample against itself.

    A back end that prunes takes its time from the whole data, so it is not timed.
    """
    if not issubclass(backend, Exhaustive):
        return 1.0
    n = len(data.profiles[0].sample)
    built = backend(data.metric, data.metric.points(data.profiles[0].sampled, np.arange(n)))
    seconds = min(timeit.repeat(partial(built.shortlist, built.reference, 1, 2, np.zeros(n)), number=1, repeat=4))
    return backend.operations(SearchSize(n, n, data.width, 1)) / MINUTE * 60 / (BEYOND_ESTIMATES * seconds)


def block_size(
    data: StudyData, budget: Budget, size: SearchSize, backend: type[Backend], query_bytes: int, per_thread: int
) -> int:
    """Return the number of queries in a block. `query_bytes` is the memory that the study adds to each query's."""
    query_bytes += 8 * data.width + 24 * size.depth + 96
    least = 128 if backend.prunes else 1024
    return budget.block_rows(size.queries, query_bytes, backend.operations(replace(size, queries=1)), per_thread, least)


def workload(data: StudyData, search: SplitSearch, size: SearchSize, searches: int = 1, blocks: int = 0) -> Workload:
    """Describe a search to the plans. The study runs so many `searches` like it side by side.

    The queries are spread over all blocks of the examples, or over so many `blocks`.
    """
    assert search.backend is not None
    inputs, block, examples = search.split.inputs, search.split.block, len(data.evaluated)
    blocks = blocks or math.ceil(examples / block)
    queries = block if size.queries == examples else min(block, math.ceil(size.queries / blocks))
    row_bytes = index_row_bytes(inputs.held.get("train"), data.metric, search.backend, size.rows == len(data.train))
    return Workload(size, blocks, queries, search.backend, row_bytes, inputs.budget, searches, search.collapse)


def tie_bytes(data: StudyData, depth: int, rows: int) -> int:
    """Estimate the bytes of one query's ties among so many sparse `rows`, if each tied row is counted on its own."""
    if not data.sparse:
        return 0
    n, metric = len(data.profiles[0].sample), data.metric
    sample, labels = metric.points(data.profiles[0].sampled, np.arange(n)), TieLabels.with_rest(np.arange(n), n)
    searcher = searcher_class(metric)(
        metric, sample, labels, choose_backend(metric, sample, SearchSize(n, n, 1, depth))
    )
    neighbours = searcher.search(sample.take(slice(None, None, n // 256 + 1)), min(n, math.ceil(depth * n / rows)))
    return math.ceil(TIE_BYTES * float(neighbours.ties.sum(axis=1).mean()) * rows / n)


def fit_step(data: StudyData, split: Split) -> Step:
    """Return the step that fits the study's metric to the training rows of a split."""
    return Step(partial(split.fit, data.metric_options), fit_cost(data, split.key))


def fit_cost(data: StudyData, key: Hashable = None) -> Cost:
    """Return the cost of fitting the metric a piece at a time. The rows' positions and labels stay under `key`."""
    matrix, n, cached = data.train.values, len(data.train), ((("rows", key), 12 * len(data.train)),)
    if isinstance(matrix, SparseRows):
        columns = len(data.profiles[0].extent.present) * data.metric_options.learns
        return Cost(96 * min(SPARSE_PIECE, matrix.entries) + 32 * n + 256 * columns, 48 * columns, cached)
    piece = min(PIECE // matrix.dtype.itemsize, n * data.d)
    takes_means = data.metric.fill is not None or data.scale == "standard"
    sorted_values = min(n * data.metric_options.n_numeric, max(n, SORTED_VALUES))
    sorting = 16 * sorted_values + 24 * n if data.scale in ("rank", "robust") else 0
    return Cost(
        piece * (48 if takes_means else 16) + sorting, 48 * data.d + 16 * KNOTS * len(data.metric.ranks), cached
    )
