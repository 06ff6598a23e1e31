"""Whether everyk chooses the fastest Euclidean back end: python benchmarks/choice.py

Each back end is built on all the rows, and timed on one thread for a sample of the queries. From that follows its time
for as many new queries as there are rows, and for leave-one-out, where an exhaustive one estimates each pair once.
"""

import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from race import machine

from everyk.execution.process import one_blas_thread
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric, MetricOptions
from everyk.search.backends import choose_backend
from everyk.search.backends.backend import Backend, Exhaustive, SearchSize, Side
from everyk.search.backends.differences import Differences
from everyk.search.backends.int8 import Int8Products
from everyk.search.backends.kd_tree import KdTree
from everyk.search.backends.products import Float32Products
from everyk.search.backends.pruned import PrunedProducts
from everyk.search.neighbours import TieLabels
from everyk.search.searcher import Searcher
from everyk.search.shortlist import Shortlist

NAMES = {
    KdTree: "tree",
    PrunedProducts: "pruned",
    Int8Products: "int8",
    Float32Products: "products",
    Differences: "differences",
}
SHAPES = [(25_000, 51), (150_000, 15)]
"""The rows, and the neighbours to find for each."""
COLUMNS = (8, 12, 20, 48, 128, 384)
SPECTRA = ("flat", "1/i", "1/i^2", "clusters")
"""The variance along the i-th axis of Gaussian rows; or 100 flat clusters, about twice their width apart."""
RUNS, RUN = 3, 256
"""The queries are so many runs of so many, in the order in which the back end would take a block of them."""


def drawn(rows: int, columns: int, spectrum: str) -> tuple[FittedMetric, Points]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns), np.float32)
    if spectrum == "clusters":
        X += 2 * rng.standard_normal((100, columns), np.float32)[rng.integers(100, size=rows)]
    elif spectrum != "flat":
        X *= np.arange(1, columns + 1) ** (-0.5 if spectrum == "1/i" else -1.0)
        X = X @ np.linalg.qr(rng.standard_normal((columns, columns), np.float32)).Q
    metric = MetricOptions("euclidean", "none", "max", columns, columns, False, True).fit([X].copy)
    return metric, metric.points(X, np.arange(rows))


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start, result = time.thread_time(), call(*arguments)
    return time.thread_time() - start, result


def seconds(kind: type[Backend], metric: FittedMetric, points: Points, depth: int) -> tuple[float, float]:
    """Return the time for new queries, and that for leave-one-out."""
    n = len(points.values)
    building, searcher = timed(Searcher, metric, points, TieLabels(np.zeros(n, np.int32), 1), kind)
    backend = searcher.backend
    runs = np.array_split(backend.order(points.take(slice(min(n // 4, 1 << 15)))), RUNS)
    queries, scale = points.take(np.concatenate([run[:RUN] for run in runs])), n / (RUNS * RUN)
    first, *later = (timed(searcher.search, queries, depth)[0] for _ in range(3))
    searching = min(first, *later)
    building += first - searching  # A back end may put off some of its building until it is used.
    if not isinstance(backend, Exhaustive):
        return (building + scale * searching,) * 2

    def side(rows: Any, first: int) -> Side:
        lists = Shortlist.empty(backend.limits(rows, depth), backend.capacity(depth, metric.width))
        lists.keys[:] = 0  # Fresh pages would be paid for once, but counted `scale` times.
        return Side(rows, lists, first)

    prepared, reference = backend.prepare(queries), side(backend.reference, 0)
    one_way, both_ways = (
        min(timed(backend.offer, side(prepared, n), reference, both)[0] for _ in range(3)) for both in (False, True)
    )
    return building + scale * searching, building + scale * (searching - one_way + both_ways / 2)


def measure(metric: FittedMetric, points: Points, depth: int) -> dict[str, tuple[float, float]]:
    kinds = [kind for kind in NAMES if kind not in (KdTree, Differences) or metric.width <= 20]
    return {NAMES[kind]: seconds(kind, metric, points, depth) for kind in kinds}


def chosen(metric: FittedMetric, points: Points, depth: int, symmetric: bool) -> str:
    n = len(points.values)
    size = SearchSize(n, n, metric.width, depth, symmetric)
    return NAMES[choose_backend(metric, points.take(slice(2000)), size)]


if __name__ == "__main__":
    print(machine(), end="\n\n")
    print("| rows | k | columns | spectrum | new queries: chosen, over best | leave-one-out: chosen, over best |")
    print("| --: | --: | --: | --- | --- | --- |")
    ratios = []
    with one_blas_thread():
        measure(*drawn(8000, 20, "1/i"), 15)  # This compiles the kernels.
        for (rows, depth), columns, spectrum in itertools.product(SHAPES, COLUMNS, SPECTRA):
            search, cells = (*drawn(rows, columns, spectrum), depth), []
            times = measure(*search)
            for symmetric in (False, True):
                name, best = chosen(*search, symmetric), min(times, key=lambda name: times[name][symmetric])
                ratios.append(times[name][symmetric] / times[best][symmetric])
                cells.append(f"{name} {ratios[-1]:.2f}" + (f" ({best})" if best != name else ""))
            print(f"| {rows:,} | {depth} | {columns} | {spectrum} | {' | '.join(cells)} |", flush=True)
    close = sum(ratio <= 1.2 for ratio in ratios)
    print(
        f"\n{close} of {len(ratios)} choices are within a fifth of the best. The worst takes {max(ratios):.2f} times."
    )
