"""Where a batch's neighbours are found and reduced: in the calling thread, on threads, or as the steps of a run.

All three call the same `BlockReduction` with the same exact neighbours, so they give the same bits. The first two use
an index that the model keeps from batch to batch.
"""

import logging
from base64 import b64decode, b64encode
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import xarray as xr
from scipy.sparse import csr_array, vstack

from everyk.arrays import Array, SparseRows, in_memory, width_of
from everyk.data.examples import Examples
from everyk.execution.inputs import TaskInputs
from everyk.execution.process import one_blas_thread
from everyk.execution.run import execute
from everyk.execution.schedulers import Progress, local_budget, uses_cluster
from everyk.execution.splits import Split, SplitSearch, goes_by_time
from everyk.metrics.distances import Points
from everyk.metrics.sparse import SparseMetric
from everyk.options.running import Running
from everyk.schema import Variable
from everyk.search.index import Index
from everyk.search.neighbours import MANY_LABELS, Neighbours
from everyk.search.threads import searching_on
from everyk.studies.base.data import Origin, StudyData
from everyk.studies.base.graph import NeighbourGraph
from everyk.studies.base.input_warnings import device_note
from everyk.studies.base.profile import SAMPLE_SIZE
from everyk.studies.predict.graphs import is_graph, listed_neighbours
from everyk.studies.predict.model import Derived, Model, Queries
from everyk.studies.predict.reductions import BlockReduction, MakeReduction
from everyk.studies.predict.segments import extended, search_segments

T = TypeVar("T")

log = logging.getLogger("everyk")

USUAL_BATCH = 1024
"""The back end is chosen as for a batch of this many queries, since one index serves all batches."""
FEW_QUERIES = 8
"""Limiting BLAS to one thread takes longer than BLAS works for this many queries."""
LEAST_BLOCK = 64
"""Fewer queries are not worth a thread."""
SMALL_SEARCH = 1 << 28
"""A search of fewer multiplications takes milliseconds, and runs in the calling thread."""
_ENTRY = np.dtype([("column", "<i4"), ("value", "<f8")])
_ENTRY_LETTERS = 16
"""An entry's twelve bytes are this many letters of Base64, with no padding."""


class Reduced(NamedTuple):
    """What one member made of a batch."""

    queries: Queries
    values: dict[str, Any]
    """Each of the reduction's variables, as an array or a CSR matrix with a row for each query."""


def reduce_batch(
    model: Model,
    batch: Examples,
    make: MakeReduction,
    running: Running,
    progress: Progress | None = None,
    members: Iterable[int] | None = None,
) -> list[Reduced]:
    """Find a batch's neighbours for all members, or for those at some positions, and reduce them block by block."""
    chosen = range(len(model.members)) if members is None else members
    ready = {at: model.queries(at, batch) for at in chosen}
    # Even a small batch goes to a cluster that was asked for, or for its GPUs, since this machine may have none.
    if not (running.scheduler or running.processes or (running.device == "cuda" and uses_cluster(running))):
        searches = [KeptSearch(model, at, queries, make, running) for at, queries in ready.items()]
        if not any(search.needs_steps for search in searches):
            return [Reduced(search.queries, search.run(progress)) for search in searches]
    studies = [PredictStudy(model, at, batch, queries, make) for at, queries in ready.items()]
    results = execute([(study, None) for study in studies], running, progress)
    parts = zip(ready.values(), studies, results, strict=True)
    return [Reduced(queries, study.values(result)) for queries, study, result in parts]


# In this process, with the model's own index


@dataclass(frozen=True)
class _KeptInputs(TaskInputs):
    """Inputs whose cache is the model's, and so outlasts the batch. `run_id` tells apart what cannot be shared."""

    derived: Derived = field(default_factory=Derived)

    def keep(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        return self.derived.get((self.run_id, key), make)


class KeptSearch:
    """One member's search of a batch in this process. Without `queries`, each training row looks for the others."""

    def __init__(self, model: Model, at: int, queries: Queries | None, make: MakeReduction, running: Running) -> None:
        member, data, budget = model.members[at], model.examples(at), local_budget(running)
        self.at, self.running, self.train, self.segments = at, running, data.train, model.segments
        self.queries = queries or Queries(data.train, member.metric, np.empty(0, int))
        rows, metric, _ = self.queries
        self.reduction = reduction = make(data, member.settings)
        held = data.arrays() | {"test": rows.values, "test_row": rows.row, "test_label": rows.label}
        # An index of dense rows serves queries of either float, and imputed ones, as then no training row has a gap.
        is_alike = type(metric) is type(member.metric) and metric.has_missing == member.metric.has_missing
        metric = member.metric if is_alike and not member.sparse else metric
        name = f"{at} {metric.has_missing} {metric.dtype.char} {budget.device}"
        inputs = _KeptInputs(budget, held, run_id=name, derived=model.derived)
        split = Split(inputs, "test" if queries else "train", weighted=data.train.weight is not None)
        with_rest = member.sparse and reduction.tie_labels[1] > MANY_LABELS
        self.search = SplitSearch(split, reduction.tie_labels, None, member.many_duplicates, metric, with_rest)
        self.index = self.search.index()
        # The model keeps the indexes of all its members.
        self.fits = len(model.members) * len(self.train) * self.index.row_bytes <= budget.cache_bytes
        width = max(metric.width, width_of(rows.values)) if member.sparse else metric.width
        self.is_listed = is_graph(rows, metric.name)
        if self.is_listed:  # Sorting takes a few arrays as wide as the longest list.
            width = 8 * int(cast(SparseRows, rows.values).lengths.max())
        query_bytes = 8 * width + 24 * reduction.depth + 96 + reduction.query_bytes
        self.block = budget.block_rows(len(rows), query_bytes, 1.0, 2, LEAST_BLOCK)
        self.block_fits = self.block * query_bytes <= budget.memory // 2
        self.is_small = len(rows) <= LEAST_BLOCK or len(rows) * len(self.train) * (width + 64) <= SMALL_SEARCH

    @property
    def needs_steps(self) -> bool:
        """Whether the search needs a plan: to keep groups or later rows from voting, for memory, or for a cluster."""
        running, rows = self.running, self.queries.rows
        if self.is_listed or is_graph(self.train, self.queries.metric.name):
            return False
        if (self.train.group is not None and rows.group is not None) or goes_by_time(self.train, rows):
            return True
        if not (self.fits and self.block_fits) or (self.queries.metric.by_number and not in_memory(rows.values)):
            return True
        return not self.is_small and uses_cluster(running)

    def run(self, progress: Progress | None = None) -> dict[str, Any]:
        """Return the reduction's variables. Only a block of the batch is read at a time."""
        inputs, m, depth = self.search.split.inputs, len(self.queries.rows), self.reduction.depth
        index, rows, size, split = self.index, self.queries.rows, self.block, self.search.split
        search = self._kept_search() if self.fits and not self.is_listed else index.search

        def reduce_block(start: int) -> list[dict[str, Any]]:
            queries = np.arange(start, min(start + size, m))
            if self.is_listed:
                lists, own = rows.values[start : start + size], split.query_groups(queries)
                neighbours = listed_neighbours(cast(SparseRows, lists), self.train.row, own, index.labels, depth)
            else:
                with searching_on(inputs.budget.threads // len(starts)):  # Threads without a block help to search.
                    neighbours = search(split.points(self.queries.metric, queries), depth)
            parts = self.search.count_rest(neighbours, queries)
            return [self.reduction(split, queries[part], nearest) for part, nearest in parts]

        starts, parts = range(0, m, size), list[dict[str, Any]]()
        with ExitStack() as stack:
            if m > FEW_QUERIES:
                stack.enter_context(one_blas_thread())
            blocks: Iterator[list[dict[str, Any]]] = map(reduce_block, starts)
            if len(starts) > 1 and not self.is_small:
                pool = ThreadPoolExecutor(inputs.budget.threads, "everyk")
                stack.callback(pool.shutdown, wait=False, cancel_futures=True)  # Ctrl-C waits for no block.
                blocks = pool.map(one_blas_thread()(reduce_block), starts)
            for done, block in enumerate(blocks, 1):
                parts += block
                if progress:
                    progress(done, len(starts))
        return parts[0] if len(parts) == 1 else {name: _stack([part[name] for part in parts]) for name in parts[0]}

    def _kept_search(self) -> Callable[[Points, int], Neighbours]:
        """Return the search of the model's own index, with each of its segments ready for this batch."""
        index, inputs, metric = self.index, self.search.split.inputs, self.index.metric
        # A model's index serves the models that are grown from it, as long as they search rows of the same form.
        form: tuple[Any, ...] = inputs.run_id, type(metric), self.search.tie_labels[0]
        if self.search.with_rest and isinstance(metric, SparseMetric):  # These bounds decide when all rows tie.
            form = form, metric.largest_size, metric.most_entries, *map(len, metric.signed_columns or ())
        segments = inputs.keep("segments", lambda: extended(self.segments.get(form, ()), index))
        self.segments[form], may_scan = segments, self.search.split.source == "test" and inputs.budget.device == "cpu"
        for segment in segments:
            segment.prepare(index, len(self.queries.rows), may_scan, self._build)
        return partial(search_segments, segments, index)

    def _build(self, index: Index) -> Any:
        device = index.cache.budget.device
        with one_blas_thread():
            if device != "cpu" and (note := device_note(index.metric, self.train.values[:SAMPLE_SIZE], device)):
                log.log(logging.WARNING if device == "cuda" else logging.INFO, "%s", note)
            return index.searcher(USUAL_BATCH, self.reduction.depth)


def _stack(parts: Sequence[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else vstack(parts, "csr")


# As the steps of a run


class PredictStudy:
    """One member's search of a batch as a study, with the batch for its test set."""

    def __init__(self, model: Model, at: int, batch: Examples, queries: Queries, make: MakeReduction) -> None:
        member = model.members[at]
        data = StudyData(model.train, batch, member.settings, Origin(), quiet=True, sparse=member.sparse)
        data.metric, self.arrays = queries.metric, data.arrays()
        data.resolve_k((member.k,), range(1, 2), data.most_k())  # Groups or times may leave too few rows to vote.
        self.reduction = reduction = make(data, member.settings)
        kinds = reduction.variables
        computed = {name: object if kind.is_sparse else kind.dtype for name, kind in kinds.items()}
        declared = {name: Variable(("example", "nth")[: 1 + kind.by_place], name) for name, kind in kinds.items()}
        layout = data.layout(member.settings, "test", {"nth": np.arange(1, reduction.places + 1)}, computed)
        own = {name: layout.computed[name] for name in kinds}
        self.layout = replace(layout, variables={**layout.variables, **declared}, computed=own)
        graph = NeighbourGraph(data, _SparseAsText(reduction))
        self.chunks, self.steps = graph.chunks, graph.steps

    def values(self, result: xr.Dataset) -> dict[str, Any]:
        """Return the variables of the result as the reduction gave them."""
        return {
            name: _from_text(result[name].values, self.reduction.classes) if kind.is_sparse else result[name].values
            for name, kind in self.reduction.variables.items()
        }


@dataclass(frozen=True)
class _SparseAsText:
    """A reduction whose CSR matrices become a text for each row, since only text can vary in length in a result."""

    reduction: BlockReduction

    @property
    def depth(self) -> int:
        return self.reduction.depth

    @property
    def tie_labels(self) -> tuple[str, int]:
        return self.reduction.tie_labels

    @property
    def query_bytes(self) -> int:
        return 2 * self.reduction.query_bytes

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        values = self.reduction(split, queries, neighbours)
        return {name: each if isinstance(each, np.ndarray) else _as_text(each) for name, each in values.items()}


def _as_text(matrix: csr_array) -> Array:
    text = b64encode(np.rec.fromarrays([matrix.indices, matrix.data], _ENTRY).tobytes()).decode()
    edges = (_ENTRY_LETTERS * matrix.indptr.astype(np.int64)).tolist()
    return np.array([text[start:stop] for start, stop in pairwise(edges)], object)


def _from_text(rows: Array, columns: int) -> csr_array:
    texts = rows.tolist()
    entries, start = np.frombuffer(b64decode("".join(texts)), _ENTRY), np.cumsum([0, *map(len, texts)])
    return csr_array((entries["value"].copy(), entries["column"].copy(), start // _ENTRY_LETTERS), (len(rows), columns))
