"""The reference rows of a search, as a task comes by them: as a kept index if they fit, else a slab at a time."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.backends import backends_for, choose_backend
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.disjoint import index_for
from everyk.search.duplicates import COLLAPSED_FROM, CollapsedSearcher, Duplicates
from everyk.search.gpu import resolve_device
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.search.searcher import Searcher


def row_bytes(inputs: TaskInputs, metric: FittedMetric, backend: type[Backend] | None, all_rows: bool) -> int:
    """What an index takes for each row. It needs no copy of all the rows of an array that is in memory and ready."""
    held, d = inputs.held.get("train"), metric.width
    in_place = metric.by_number or (all_rows and isinstance(held, np.ndarray) and metric.takes_as_it_is(held))
    packed = max(each.row_bytes(d) for each in ([backend] if backend else backends_for(metric)) if each.serves(metric))
    return packed + (not in_place) * d * metric.dtype.itemsize + 8 * metric.definition.unit_rows


@dataclass(frozen=True)
class Reference:
    """Some rows of the matrix `train`. Neighbours are positions in `rows`."""

    inputs: TaskInputs
    metric: FittedMetric
    rows: Array
    """(n,) rising positions in the matrix."""
    labels: TieLabels
    group: Array | None
    """(n,) exclusion groups. None gives each row its own: its position in the matrix."""
    backend: type[Backend] | None
    """None leaves the choice to each index, as for tasks with columns of their own."""
    collapse: bool
    """Whether the rows may have many duplicates."""
    key: Hashable | None = None
    """Names these rows, if several tasks search them."""

    def search(self, queries: Points, depth: int, within: Array | None = None) -> Neighbours:
        """All in the calling task. Plans use this for their parts; a study, only for small or rare searches."""
        n = len(self.rows)
        slab = self.inputs.budget.slab_rows(n, self.row_bytes, shared=self._all_rows and self.key is not None)
        if slab == n:
            return self.index(len(queries.values), depth).search(queries, depth, within)
        found = None
        for start in range(0, n, slab):
            part = self.shard(start, start + slab, kept=False)
            more = part.index(len(queries.values), depth).search(queries, depth, within).shifted(start)
            found = more if found is None else found.merged(more, self.labels)
            within = found.radius if within is None else np.minimum(within, found.radius)
        assert found is not None
        return found

    def shard(self, start: int, stop: int, kept: bool) -> "Reference":
        part, key = slice(start, stop), (self.key, start, stop) if kept and self.key is not None else None
        group = None if self.group is None else self.group[part]
        return Reference(
            self.inputs, self.metric, self.rows[part], self.labels.take(part), group, self.backend, self.collapse, key
        )

    def index(self, queries: int, depth: int) -> Searcher | CollapsedSearcher:
        """Of all the rows. The threads that wait for a kept one help to build it."""
        if self.key is None:
            return self._built(queries, depth, 1)
        threads, size = self.inputs.budget.sharing, len(self.rows) * self.row_bytes
        return self.inputs.keep(("index", self.key), lambda: self._built(queries, depth, threads), size)

    @property
    def row_bytes(self) -> int:
        consecutive = self.rows[-1] - self.rows[0] + 1 == len(self.rows)
        return row_bytes(self.inputs, self.metric, self.backend, consecutive)

    @property
    def _all_rows(self) -> bool:
        return len(self.rows) == self.inputs.matrix("train").shape[0]

    def _built(self, queries: int, depth: int, threads: int) -> Searcher | CollapsedSearcher:
        n, alone = len(self.rows), self.group is None
        points = self.inputs.reference_points(self.rows, self.metric, self.rows if self.group is None else self.group)
        duplicates = Duplicates.find(points, by_group=not alone) if self.collapse and n >= COLLAPSED_FROM else None
        backend, searched = self.backend, points if duplicates is None else duplicates.distinct
        device = resolve_device(self.inputs.budget.device)  # A worker that joined late may have no GPU.
        if backend is None or duplicates is not None or (backend.on_gpu and device == "cpu"):
            sample = searched.take(slice(None, None, max(1, len(searched.values) // 2000)))
            size = SearchSize(queries, len(searched.values), self.metric.width, depth)
            backend = choose_backend(self.metric, sample, size, device)
        if duplicates is None:
            return index_for(self.metric)(self.metric, points, self.labels, backend, threads)
        return CollapsedSearcher(self.metric, points.group, duplicates, self.labels, backend, alone)
