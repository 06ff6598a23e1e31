"""Finds near copies before a study runs, by the definition in `scoring/copies.py`.

A sample is searched first. Only if it shows near copies are all rows searched, so clean data costs little. A
sweep that has listed all rows' neighbours already needs neither search, unless its lists show near copies.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from dask.system import CPU_COUNT

from everyk.arrays import Array, in_memory
from everyk.data.examples import Columns, Examples
from everyk.data.matrices import Streamed
from everyk.execution.memory import memory_limit
from everyk.execution.run import execute
from everyk.execution.schedulers import uses_cluster
from everyk.execution.splits import Split
from everyk.metrics.distances import metric_named
from everyk.options import Location
from everyk.options.running import Running
from everyk.options.studies import StudyOptions
from everyk.scoring.copies import (
    CHANCE,
    MAX_DEPTH,
    MIN_DEPTH,
    count_copies,
    covers_half_the_class,
    is_natural_cluster,
    neighbour_pairs,
)
from everyk.scoring.runs import Run, train_positions
from everyk.search.neighbours import Neighbours
from everyk.store.layout import Layout
from everyk.studies.base.approximation import with_recall
from everyk.studies.base.data import Origin, StudyData
from everyk.studies.base.graph import NeighbourGraph
from everyk.studies.neighbours import Nearest

SAMPLED_PAIRS = 1000
"""The sample has this many pairs for each training row. If one row in a hundred has a copy, about ten show it."""
SAMPLED_SHARE, SMALL_SEARCH = 1 / 16, 1e9
"""But it has no more than this share of all pairs, or as many as take this many operations."""
SAMPLE_DEPTH = 10
"""A sample holds few of a row's copies, so it needs only this many neighbours besides its share of `MAX_DEPTH`."""
FEW_ROWS, FEW_SHARE = 3, 0.01
"""Near copies in no more than this many rows, or in less than this share of them, move no score."""
FEW_VALUES = 12
"""A column with no more values than this cuts the rows into cells."""
LISTS_SHARE = 1 / 8
"""Lists of neighbours that would take more of the driver's memory stay in a store, and are read a block at a time."""


class Links(NamedTuple):
    """Pairs of an example and a training row that is its copy, as positions."""

    example: Array
    row: Array
    distance: Array

    def where(self, kept: Array) -> "Links":
        return Links(*(each[kept] for each in self))


def search_near_copies(
    data: StudyData,
    running: Running,
    out: Location | None = None,
    recall: float | None = None,
    sampled: bool = True,
    listed: Links | None = None,
) -> Links | None:
    """Return the near copies among the first rows of the sets of identical ones; or None if there is no sign of any.

    `out` is the store of the run that follows. If that has a `recall`, so has the search of all rows here. Unless
    it is `sampled`, that search is made without a sign of copies too. `listed` takes its place, with the same result.
    """
    if listed and not len(listed.example):
        return None
    distinct = [np.flatnonzero(_is_first(data)), *([np.arange(len(data.test))] if data.test else [])]
    affordable = max(SAMPLED_SHARE, SMALL_SEARCH / (len(distinct[0]) * len(distinct[-1]) * data.width))
    share = math.sqrt(min(SAMPLED_PAIRS / len(distinct[-1]), affordable))
    # Small searches stay in this process, which may lack the GPU that the workers have.
    here = {"scheduler": None, "processes": False, "workers": running.workers or CPU_COUNT, "device": "cpu"}
    local = running.model_copy(update=here)
    if len(distinct[0]) <= MIN_DEPTH:
        return None
    if share >= 1 and len(distinct[0]) <= SAMPLED_PAIRS:
        return _search(data, distinct, MAX_DEPTH, local, listed=listed)
    sample = _Sample(data, distinct, share) if sampled and share < 1 else None
    if sample and not ((listed is None or sample.is_borne_out(listed)) and sample.has_copies(local)):
        return None
    with ExitStack() as stack:
        if out and (uses_cluster(running) or not in_memory(data.train.values)):
            from everyk.store.paths import StorePath
            from everyk.store.writing import scratch_within

            # The rows may have to be staged, as the run's own are.
            running = running.model_copy(update={"scratch": stack.enter_context(scratch_within(StorePath.at(out)))})
        searched = [np.arange(len(data.train)), *distinct[1:]] if _searches_every_row(data) else distinct
        links = _search(data, searched, MAX_DEPTH, running, recall, listed=listed)
        links = links and links.where(_is_first(data)[links.row])
    return None if links and sample and not sample.is_borne_out(links) else links


def _is_first(data: StudyData) -> Array:
    """Say of each training row whether it is the first of those that are identical to it."""
    return np.asarray(data.profiles[0].first_copy == np.arange(len(data.train)))


def _searches_every_row(data: StudyData) -> bool:
    """Say whether no training rows are identical, or too few to crowd a test row's list and hide a near copy."""
    is_first = _is_first(data)
    is_few = is_first.sum() > max(SAMPLED_PAIRS, (1 - FEW_SHARE) * len(is_first))
    has_room = bool(data.test) and is_few and np.bincount(data.profiles[0].first_copy).max() <= MAX_DEPTH // 2
    return bool(has_room or is_first.all())


class _Sample:
    """A share of the `distinct` training rows, and of any test rows. Hashes choose it, so order does not matter."""

    def __init__(self, data: StudyData, distinct: list[Array], share: float) -> None:
        self.data, self.depth = data, min(MAX_DEPTH, SAMPLE_DEPTH + int(share * MAX_DEPTH))
        self.rows: list[Array] = []
        for rows, profile in zip(distinct, data.profiles, strict=True):
            count = min(len(rows), max(MAX_DEPTH, math.ceil(share * len(rows))))
            self.rows.append(np.sort(rows[np.argpartition(profile.hashes[rows], count - 1)[:count]]))
        self.fewest = (1.5 + 2 * len(self.rows[-1]) / CHANCE) * (1 if data.test else 2)
        """Chance may give a near row to fewer of its examples. Among the same rows, a pair shows twice."""

    def has_copies(self, running: Running) -> bool:
        links = _search(self.data, self.rows, self.depth, running, fewest=self.fewest)
        return links is not None and len(np.unique(outside_clusters(links, len(self.rows[0])).example)) >= self.fewest

    def is_borne_out(self, links: Links) -> bool:
        """Say whether the `links` among all rows may move a score, or lie in the sample as often as a sign takes."""
        if getattr(self.data.settings, "copies", "") == "apart" or are_many(links, len(self.data.evaluated)):
            return True
        is_sampled = np.isin(links.example, self.rows[-1]) & np.isin(links.row, self.rows[0])
        return len(np.unique(links.example[is_sampled])) >= self.fewest


def lists_all_rows(data: StudyData, layout: Layout) -> bool:
    """Say whether a sweep with this layout keeps the very lists that the search of all rows here would make."""
    bars_rows = data.grouped or data.timed or layout.attrs["evaluation"] == "folds"
    is_plain = data.train.weight is None and "checked" not in layout.known and not bars_rows
    return is_plain and len(layout.known["nth"]) >= MAX_DEPTH and _searches_every_row(data)


def swept_copies(data: StudyData, sweep: xr.Dataset) -> Links:
    """Return what the search of all rows would list, given a sweep that `lists_all_rows`."""
    graph = sweep.isel(nth=slice(MAX_DEPTH)).assign_attrs(kind=Nearest.kind)
    return listed_copies(Run(graph), data.train, data.evaluated)


def listed_copies(lists: Run, train: Examples, examples: Examples) -> Links:
    """Return the copies in some lists of neighbours, without tight classes."""
    count = count_copies(lists, "auto").all.copy()
    if train.target_kind == "classes":
        count[covers_half_the_class(lists, count, examples.label, train.label)] = 0
    empty = (np.empty(0, int), np.empty(0, int), np.empty(0))
    at, row, distance = map(np.concatenate, zip(empty, *neighbour_pairs(lists, count), strict=True))
    return Links(at, train_positions(lists, row), distance)


def outside_clusters(links: Links, rows: int) -> Links:
    """Drop the links of examples that lie in a natural cluster of so many training `rows`, as new rows will too."""
    return links.where(~is_natural_cluster(np.bincount(links.example)[links.example], rows))


def are_many(links: Links, examples: int) -> bool:
    """Say whether so many examples have near copies that chance is no explanation, and the score may move."""
    count = len(np.unique(links.example))
    return count > FEW_ROWS and count >= FEW_SHARE * examples


def _search(
    data: StudyData,
    rows: list[Array],
    depth: int,
    running: Running,
    recall: float | None = None,
    fewest: float = 1,
    listed: Links | None = None,
) -> Links | None:
    """Search some training rows for themselves, or for some test rows. Return None unless `fewest` have a near row."""
    given = [each for each in (data.train, data.test) if each]
    sets = [replace(each, roles={}, notes=(), warnings=()).take(at) for each, at in zip(given, rows, strict=True)]
    options = {name: getattr(data.settings, name) for name in StudyOptions.model_fields}
    settings = Nearest.model_construct(None, **options | {"scale": data.scale, "empty_rows": "keep", "recall": recall})
    links, metric = listed or _links(sets, settings, depth, running), metric_named(settings.metric)
    if metric.takes != "distances" and not metric.unit_rows:  # The metric ignores what tells these rows apart.
        links = links.where(links.distance > 0)
    if len(np.unique(links.example)) < fewest:
        return None
    if len(columns := finely_measured(data)):
        # The rows of a small cell stand out from all others, as copies do. But copies do so without the cells too.
        settings = settings.model_copy(update={"metric": "euclidean", "weights": None})
        fine, n = _links([_only(each, columns) for each in sets], settings, depth, running), len(sets[0])
        links = links.where(np.isin(links.example * n + links.row, fine.example * n + fine.row))
    return Links(rows[-1][links.example], rows[0][links.row], links.distance)


class _UnhashedData(StudyData):
    def features_hash(self) -> str:
        """No prediction follows from these lists, so the hash would be time lost."""
        return ""


def _links(sets: list[Examples], settings: Nearest, depth: int, running: Running) -> Links:
    data = _UnhashedData(sets[0], sets[1] if len(sets) > 1 else None, settings, Origin(), quiet=True)
    study, store = ListStudy(data, min(depth, data.fewest_voters()), dict(settings)), None
    with ExitStack() as stack:
        if study.layout.nbytes > LISTS_SHARE * memory_limit():
            from everyk.store.paths import temporary_store

            store = stack.enter_context(temporary_store(running.scratch)).url
        return listed_copies(Run(execute([(study, store)], running)[0]), data.train, data.evaluated)


def finely_measured(data: StudyData) -> Array:
    """Return the numeric columns with many values, if there are other columns too."""
    if data.sparse or metric_named(data.settings.metric).takes in ("bits", "places", "distances"):
        return np.empty(0, int)
    sample = data.profiles[0].sampled[:, : data.metric_options.n_numeric]
    values = _count_values(sample[: 8 * FEW_VALUES])
    values[values <= FEW_VALUES] = _count_values(sample[:, values <= FEW_VALUES])
    columns = np.flatnonzero(values > FEW_VALUES)
    return columns if len(columns) + np.count_nonzero(values == 1) < data.d else columns[:0]


def _count_values(rows: Array) -> Array:
    ordered = np.sort(rows, axis=0)
    return np.asarray(1 + np.count_nonzero(ordered[1:] > ordered[:-1], axis=0))


def _only(examples: Examples, columns: Array) -> Examples:
    matrix, names = examples.values, [examples.columns.names[column] for column in columns]
    values = Streamed((len(examples), len(columns)), matrix.dtype, lambda start, stop: matrix[start:stop][:, columns])
    return replace(examples, values=values, columns=Columns(names, {}, examples.columns.tabular))


class ListStudy:
    """A search that keeps only the neighbours and their distances."""

    def __init__(self, data: StudyData, depth: int, options: dict[str, Any]) -> None:
        settings = Nearest.model_construct(None, **options)
        known = {"nth": np.arange(1, depth + 1), "train_row": data.train.row, "train_first_copy": data.train_first_copy}
        computed = {"neighbour": np.int32, "distance": np.float64}
        self.layout = data.layout(settings, "test" if data.test else "leave-one-out", known, computed)
        graph = NeighbourGraph(data, _KeepLists(depth))
        self.graph = graph = with_recall(graph, settings.recall, settings.seed)
        self.arrays = data.arrays() | {"train_alike": np.zeros(len(data.train), np.int32)}
        self.chunks, self.steps = graph.chunks, graph.steps


@dataclass(frozen=True)
class _KeepLists:
    depth: int
    tie_labels = ("train_alike", 1)
    """Ties are not kept, so all rows have one tie label."""

    @property
    def query_bytes(self) -> int:
        return 12 * self.depth

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        return {"neighbour": split.row_numbers(neighbours.row), "distance": neighbours.distance}
