"""The training rows of a fitted estimator, with an index that lasts from call to call."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from everyk.arrays import Array, SparseRows, pieces
from everyk.data import Examples
from everyk.execution.process import one_blas_thread
from everyk.execution.reference import Reference
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.options.studies import StudyOptions
from everyk.search.budget import Budget
from everyk.search.duplicates import CollapsedSearcher
from everyk.search.many_ties import MANY_LABELS, with_rest_counted
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.search.searcher import Searcher
from everyk.studies.base.profile import LARGEST, Profile, check_sparse_values
from everyk.studies.base.study_data import StudyData
from everyk.studies.base.study_examples import Origin

T = TypeVar("T")
QUERIES = 1024
"""The back end is chosen as for a batch of this many, since building it is paid once for all batches."""
FEW = 8
LEAST_BLOCK = 64
"""Fewer queries are not worth a thread."""
SMALL = 1 << 28
"""A search of fewer multiplications takes milliseconds, and runs in the calling thread."""


class KeptIndex:
    """Finds what a study would find with each batch as its test set. Threads may share it.

    A batch can change how rows are compared: by having gaps where the training rows have none, or by being float64
    where they are float32. The index for such batches is built when the first one comes, and is kept as well.
    """

    def __init__(self, train: Examples, settings: StudyOptions, data: StudyData | None = None) -> None:
        """`data`, if it is at hand, is that of `train` and `settings`."""
        self.train, self.settings, self._lock = train, settings, threading.Lock()
        self._metrics: dict[tuple[bool, bool], FittedMetric] = {}
        self._indexes: dict[tuple[bool, str, str], Searcher | CollapsedSearcher] = {}
        if data is not None:
            self.data = data

    @cached_property
    def data(self) -> StudyData:
        return StudyData(self.train, None, self.settings, Origin(), quiet=True)

    def is_small(self, batch: Examples) -> bool:
        return len(batch) <= LEAST_BLOCK or len(batch) * len(self.train) * (self.data.width + 64) <= SMALL

    def search(
        self, batch: Examples | None, depth: int, budget: Budget, reduce: Callable[[Array, Neighbours], T]
    ) -> list[T]:
        """`reduce(positions, their neighbours)` for consecutive blocks of `batch`, on the threads of `budget`.

        Without a batch, each training row is searched for among the others. Ties are counted by label.
        """
        asking, train = self.data.suited(batch) if batch else self.data.train, self.data.train
        metric = self._metric(asking)
        held = {"train": train.values, "train_row": train.row, "test": asking.values, "test_row": asking.row}
        inputs = TaskInputs(budget, held)
        searched = self._index(inputs, metric, depth)

        def search_block(asked: Array) -> list[T]:
            queries: Points = inputs.points("test", asked, metric, None if batch else asked)
            parts = with_rest_counted(searched.search(queries, depth), searched.labels, train.row, queries.group)
            return [reduce(asked[part], found) for part, found in parts]

        m = len(asking)
        block = budget.block_rows(m, 8 * self.data.width + 40 * depth + 8 * self.data.classes + 96, 1.0, 2, LEAST_BLOCK)
        if block == m or self.is_small(asking):
            # Setting the limit starts two threads, which takes longer than BLAS has to work for a few queries.
            with one_blas_thread() if m > FEW else nullcontext():
                return search_block(np.arange(m))
        blocks = [np.arange(start, min(start + block, m)) for start in range(0, m, block)]
        with one_blas_thread(), ThreadPoolExecutor(budget.threads, "everyk") as pool:
            return [each for own in pool.map(one_blas_thread()(search_block), blocks) for each in own]

    def _metric(self, batch: Examples) -> FittedMetric:
        """Refuses the values that a study refuses."""
        data, own, values = self.data, self.data.metric_options, batch.values
        if isinstance(values, SparseRows):
            check_sparse_values(batch, data.refuses_empty)
            gaps = bool(np.isnan(values.value).any())
        else:
            gaps = not all(map(self._is_plain, pieces(values))) and Profile.of(batch, data.refuses_empty).gaps
        options = replace(own, gaps=own.gaps or gaps, compact=own.compact and values.dtype.itemsize <= 4)
        if options == own:
            return data.metric
        if (key := (options.gaps, options.compact)) not in self._metrics:
            self._metrics[key] = options.fit(partial(pieces, data.train.values), data.profiles[0].extent)
        return self._metrics[key]

    def _is_plain(self, rows: Array) -> bool:
        bounded = -LARGEST <= float(rows.min()) <= float(rows.max()) <= LARGEST
        return bounded and not (self.data.refuses_empty and not rows.any(axis=1).all())

    def _index(self, inputs: TaskInputs, metric: FittedMetric, depth: int) -> Searcher | CollapsedSearcher | Reference:
        """If an index would not fit in memory, none is kept, and the rows are searched a slab at a time."""
        # Metrics that differ only in what they would impute share an index, since then no training row has a gap.
        key = (metric.gaps, metric.dtype.name, inputs.budget.device)
        with self._lock:
            if key not in self._indexes:
                data, rows = self.data, np.arange(len(self.train), dtype=np.int32)
                data.note_device(inputs.budget.device)
                with_rest = data.sparse and self.train.label_count > MANY_LABELS
                labels = (TieLabels.with_rest if with_rest else TieLabels)(self.train.label, self.train.label_count)
                reference = Reference(inputs, metric, rows, labels, None, None, data.many_duplicates)
                if len(rows) * reference.row_bytes > inputs.budget.kept:
                    return reference
                with one_blas_thread():
                    self._indexes[key] = reference.index(QUERIES, depth)
            return self._indexes[key]
