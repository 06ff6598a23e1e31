"""A neighbour graph that stands in for the rows, as a second source of `Neighbours`.

`GraphData` checks the graph and gives its rows their labels. `GivenGraph` then hands a reduction the very neighbours
that `NeighbourGraph` would have found, without a search.
"""

import hashlib
import json
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from everyk.arrays import PIECE, Array, Matrix, concatenate_by_name
from everyk.data.examples import Examples
from everyk.data.labels import fixed_width_bytes
from everyk.data.matrices import Streamed
from everyk.data.preparation import labelled_graph_rows
from everyk.data.readers.memory import refuse_unknown_container
from everyk.data.sources import is_location, safe_name
from everyk.data.table import normalise_name
from everyk.errors import EverykError, option, redact_url
from everyk.execution.inputs import TaskInputs
from everyk.execution.splits import Split
from everyk.execution.steps import Cost, Step
from everyk.metrics.distances import metric_named
from everyk.options.reading import NO_GROUPS, Reading
from everyk.options.studies import StudyOptions
from everyk.registry import study_named
from everyk.schema import APPROXIMATE_NOTE, EXACT, UNCHECKED_WARNING, is_checked
from everyk.scoring.runs import Run
from everyk.search.budget import Budget
from everyk.search.neighbours import Neighbours, TieLabels, tie_batches
from everyk.store.layout import Layout
from everyk.store.legacy import settings_of, upgrade_result
from everyk.studies.base.data import Origin, StudyExamples
from everyk.studies.base.graph import Reduction
from everyk.studies.base.label_features import column_of_labels
from everyk.studies.base.profile import as_first_read
from everyk.studies.neighbours.ties import TiedSets, estimate_tie_counts
from everyk.voting.rules import needs_next_neighbour

LISTS = {"neighbour": np.int32, "distance": np.float64, "tied": object}
"""The variables of a graph that tasks read a block at a time."""
SET_BYTES = 96
"""The memory that `TiedSets` takes for each training row."""
OPERATIONS = 50
"""About as many operations as a reduction spends on one neighbour."""
_AGAIN = "Make another graph with `everyk neighbours`, or sweep the rows themselves."


@dataclass(frozen=True)
class Labelling:
    """What the user says about a graph's rows: their targets, those of its queries, and how to read them."""

    y: Any
    """The targets, or the rows as `Examples` that have theirs already."""
    y_test: Any
    reading: Reading
    arrays: Mapping[str, Any]
    """The roles that were given as arrays."""


class GraphData(StudyExamples):
    """The examples of a graph. Options that would change its neighbours are refused."""

    def __init__(
        self,
        graph: xr.Dataset,
        labelling: Labelling,
        settings: StudyOptions,
        origin: Origin,
        name: str | None,
        quiet: bool = False,
    ) -> None:
        _require_whole(graph := upgrade_result(graph))
        self.graph, self.depth, self.is_own = graph, graph.sizes["nth"], is_checked(graph)
        self.source = json.loads(graph.attrs["source"])
        made_with = settings_of(graph)
        self.resolved = {name: made_with[name] for name in StudyOptions.model_fields}
        self._refuse_other_distances(settings)
        self.resolved["recall"] = recall = made_with["recall"]
        self.checked = self._read("checked") if recall else None
        """The positions of the examples whose exact neighbours an approximate graph holds too."""
        self._refuse_other_rows(labelling)
        train, test = self._label(labelling, safe_name(name or graph.attrs["dataset"]))
        self._refuse_labels_among_features(train, labelling)
        origin = replace(origin, graph={"checked": self.is_own, "source": self.source})
        super().__init__(train, test, settings, origin, quiet)
        self.columns = int(graph.attrs["columns"])
        self.kinds = set(json.loads(graph.attrs["column_names"]).get("features", {}).values())
        """The kinds of the columns, if the graph is of a table."""
        self.barred = 0
        """The most neighbours of an example that are its copies, and so may not vote."""
        if self.is_own:
            self.note(f"No search: the graph holds each example's {self.depth:,}{' exact' * (not recall)} neighbours.")
            if recall:
                self.log(APPROXIMATE_NOTE.format(recall), logging.INFO)
            self.notes += [f"The graph: {note}" for note in json.loads(graph.attrs["notes"])]
            self.warnings += [f"The graph: {text}" for text in json.loads(graph.attrs["warnings"])]
        else:
            self.warn(UNCHECKED_WARNING, beside_scores=False)
        self.lists = {
            prefix + name: _as_matrix(graph[prefix + name], np.dtype(dtype))
            for name, dtype in LISTS.items()
            for prefix in (("", EXACT) if recall else ("",))
        }
        self.input_hash = self._check_and_hash()

    def arrays(self) -> dict[str, Matrix]:
        """Return the arrays that tasks read, with the graph's lists in place of the features."""
        vectors = {name: array for name, array in super().arrays().items() if name not in ("train", "test")}
        return vectors | self.lists | {"train_first_copy": self.train_first_copy}

    @cached_property
    def train_first_copy(self) -> Array:
        return self._read("train_first_copy")

    def overview(self) -> dict[str, Array]:
        """Return the variables `first_copy`, `sample` and `projection`, as far as the graph has them."""
        return {name: self._read(name) for name in ("first_copy", "sample", "projection") if name in self.graph}

    def bar(self, group: Array, settings: Any) -> bool:
        """Pass over the listed neighbours in an example's own `group`, if enough others remain. Say whether they do."""
        lists = Run(self.graph).blocks("neighbour")
        most = max(int((group[row] == group[rows, None]).sum(axis=1).max()) for rows, (row,) in lists)
        needed = (settings.k[-1] if settings.k else max(1, self.depth // 2)) + needs_next_neighbour(settings.rules)
        self.barred = most if self.depth - most >= needed else self.barred
        return self.barred == most

    def resolve_k(self, wanted: tuple[int, ...] | None, default: range, sees_next: bool) -> tuple[int, ...]:
        """Return the values of k. They stay within the graph's depth, and below it if a rule sees neighbour k + 1."""
        most = self.depth - self.barred - sees_next
        holds = f"only {self.depth - self.barred} neighbours of each example" + " besides copies" * bool(self.barred)
        holds += ", and a kernel needs one more than k" * sees_next
        if (largest := wanted[-1] if wanted else 1) > most:
            remedy = f"Keep k at {most} or less, or make" if most else "Make"
            raise EverykError(
                f"k={largest} is too large: the graph of {self.train.name} holds {holds}. {remedy} a deeper graph."
            )
        if not wanted and default[-1] > most:
            self.note(f"The graph holds {holds}, so k goes no higher.")
        return wanted or tuple(k for k in default if k <= most)

    def _read(self, name: str) -> Array:
        values = _as_matrix(self.graph[name], self.graph[name].dtype)[:]
        return values.astype(object) if values.dtype.kind == "T" else values

    def _refuse_other_distances(self, settings: StudyOptions) -> None:
        for name, stored in self.resolved.items():
            if name not in settings.model_fields_set or (wanted := getattr(settings, name)) in (stored, "auto"):
                continue
            if not self.is_own:
                raise EverykError(f"{name}={wanted} cannot change the distances of a given graph. Leave it out.")
            if name != "scale" or not metric_named(self.resolved["metric"]).scale:
                raise EverykError(
                    f"The graph was made with {name}={stored}, so it cannot give {name}={wanted}. {_AGAIN}"
                )

    def _refuse_other_rows(self, labelling: Labelling) -> None:
        """The options that chose the graph's features and groups may be repeated, but not changed."""
        given = labelling.reading.model_dump(mode="json", exclude_defaults=True)
        if "sample_weight" in {*given, *labelling.arrays}:
            raise EverykError(
                f"{option('sample_weight')} changes the scaling and leaves rows out, and the graph has its neighbours "
                "already. Sweep the rows themselves."
            )
        if given.get("group") == NO_GROUPS and "train_group" not in self.graph:
            del given["group"]
        for name in ("group", "time", "fold_column", "drop", "numeric", "array"):
            is_array = name != "group" and name in labelling.arrays
            if is_array or (name in given and given[name] != self.source.get(name)):
                remedy = "Sweep the rows themselves." if name in ("time", "fold_column") else _AGAIN
                raise EverykError(
                    f"{option(name)} decides who the neighbours are, and the graph has them already. {remedy}"
                )
        if "group" in labelling.arrays:
            refuse_unknown_container(labelling.arrays["group"], "group")
            codes = pd.factorize(np.ravel(np.asarray(labelling.arrays["group"], object)))[0]
            if "train_group" not in self.graph or not np.array_equal(codes, pd.factorize(self._read("train_group"))[0]):
                raise EverykError(f"The graph was not made with these groups, which decide the neighbours. {_AGAIN}")

    def _refuse_labels_among_features(self, train: Examples, labelling: Labelling) -> None:
        """Know such labels by their values, or as a column of the graph's own input."""
        column = column_of_labels(train, json.loads(self.graph.attrs.get("graph", "{}")).get("patterns", {}))
        features = json.loads(self.graph.attrs.get("column_names", "{}")).get("features", {})
        if self._has_own_input(labelling) and train.target in features:
            column = train.target
        if column is not None:
            raise EverykError(
                f"The labels are column {column!r}, which was among the graph's features, so each row's label chose "
                f"its neighbours. Make the graph again with {option('target', column)}, which leaves it out."
            )

    def _has_own_input(self, labelling: Labelling) -> bool:
        """Tell whether the file of labels is the one that the graph was made from."""
        labels = labelling.y if is_location(labelling.y) else labelling.reading.labels
        return bool(redact_url(str(labels)) == self.source.get("data"))

    def _label(self, labelling: Labelling, name: str) -> tuple[Examples, Examples | None]:
        """Return the training rows and any queries, with the user's targets and the graph's groups."""
        if isinstance(labelling.y, Examples):
            return labelling.y, None
        queries = self.graph.sizes["example"] if self.graph.attrs["evaluation"] == "test" else None
        _require_labels(labelling, queries)
        keeps_ids = "id" not in labelling.arrays and labelling.reading.id in (None, self.source.get("id"))
        reading = self._inherit_reading(labelling)
        id = None if keeps_ids else labelling.arrays.get("id", reading.role_files.get("id"))
        train, test = labelled_graph_rows(
            name, self.graph.sizes["train_row"], labelling.y, queries, labelling.y_test, reading, id
        )
        if not keeps_ids and train.id is None:
            raise EverykError(f"{option('id')}: neither the graph nor the file of labels has a column {reading.id!r}.")
        if not (keeps_ids or test or reading.group == NO_GROUPS or "train_group" in self.graph):
            ids = pd.Series(train.id)
            if (ids.duplicated() & (ids != "")).any():
                raise EverykError(
                    f"Rows that share an {option('id')} form a group, but they are neighbours in this graph. Make it "
                    f"with those groups, or give {option('group', NO_GROUPS, bare=True)} to let them vote."
                )
        allowed = {normalise_name(column) for column in (*self.source.get("nominal", ()), train.target)}
        if others := [column for column in reading.nominal if normalise_name(column) not in allowed]:
            raise EverykError(
                f"{option('nominal', others[0])} would change the distances, which the graph has. {_AGAIN}"
            )

        def with_graph_roles(examples: Examples, prefix: str) -> Examples:
            group, id = (self._read(name) if name in self.graph else None for name in (f"{prefix}group", f"{prefix}id"))
            return examples.with_roles(group=group, id=id if keeps_ids else examples.id)

        return with_graph_roles(train, "train_"), test and with_graph_roles(test, "")

    def _inherit_reading(self, labelling: Labelling) -> Reading:
        """The file of labels may be the graph's own input. It is then read as before, so that no role is the class."""
        reading, is_input = labelling.reading, self._has_own_input(labelling)
        inheritable = Reading.model_fields.keys() - {*Reading.paths} if is_input else {"group", "id"}
        inherited = {name: self.source[name] for name in (inheritable & self.source.keys()) - reading.model_fields_set}
        return Reading.parse(inherited | reading.model_dump(exclude_unset=True))

    def _check_and_hash(self) -> str:
        """Hash the graph and the labels. On the way, refuse lists that a user's changes have spoilt."""
        identity = [self.graph.attrs["input_hash"], self.train.class_names.tolist()]
        checksum, step = hashlib.sha256(json.dumps(identity).encode()), max(1, PIECE // (8 * self.depth))
        for name in ("neighbour", "distance"):
            self.lists[name] = as_first_read(self.lists[name], f"The graph of {self.train.name}")
        for start in range(0, len(self.evaluated), step):
            row, distance = (self.lists[name][start : start + step] for name in ("neighbour", "distance"))
            is_valid = ((row >= 0) & (row < len(self.train)) & (distance >= 0)).all(axis=1)
            is_valid &= (distance[:, 1:] >= distance[:, :-1]).all(axis=1)
            if not is_valid.all():
                raise EverykError(
                    f"In the graph of {self.train.name}, example {start + is_valid.argmin()} has a neighbour that is "
                    "no row, or distances that do not rise from 0. Give a changed graph to `from_neighbours`."
                )
            checksum.update(row.data)
            checksum.update(distance.data)
        for examples in filter(None, (self.train, self.test)):
            for vector in (examples.label, examples.id):
                for part in [b"-"] if vector is None else fixed_width_bytes(vector):
                    checksum.update(part)
        return checksum.hexdigest()


@dataclass(frozen=True)
class GivenGraph:
    """The steps that reduce a given graph. It offers what `NeighbourGraph` offers."""

    data: GraphData
    reduction: Reduction

    def chunks(self, budget: Budget) -> dict[str, int]:
        operations = OPERATIONS * self.reduction.depth
        return {"example": budget.block_rows(len(self.data.evaluated), self._query_bytes, operations, 1)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, size = self.data, layout.chunks["example"]
        prefix = "" if data.positions is None else EXACT  # Only the checked examples are ever evaluated alone.
        exact = data.is_own and (data.checked is None or bool(prefix))
        reduce = partial(_reduce_block, data.split(inputs, size), self.reduction, prefix, exact)
        cached = (("tied sets", SET_BYTES * len(data.train)),)
        cost = Cost(size * self._query_bytes, cached=cached, operations=OPERATIONS * self.reduction.depth * size)
        return {
            f"block-{block}": Step(
                partial(reduce, block),
                cost,
                writes=tuple(layout.chunk(name, example=block) for name in layout.computed),
                method="none: the graph holds the neighbours",
            )
            for block in range(math.ceil(len(data.evaluated) / size))
        }

    @property
    def _query_bytes(self) -> int:
        return 48 * self.data.depth + self.reduction.query_bytes


def _reduce_block(split: Split, reduction: Reduction, prefix: str, exact: bool, block: int) -> dict[str, Array]:
    queries, parts = split.queries_in(block), []
    start = block * split.block
    row, distance, tied = (split.inputs.matrix(prefix + name)[start : start + len(queries)] for name in LISTS)
    tied = tied.astype(object)  # NumPy 2.0 fails in indexing its own strings of variable length.
    barred = np.zeros(row.shape, bool)
    if split.apart:  # The graph lists copies, though they are in the example's group. They go last.
        barred = split.vector("train_group")[row] == split.of_queries("group", queries)[:, None]
        order = np.argsort(barred, axis=1, kind="stable")
        row, distance, barred = (np.take_along_axis(each, order, axis=1) for each in (row, distance, barred))
    for batch in tie_batches(estimate_tie_counts(tied, reduction.tie_labels[1])):
        ties = _count_ties(split, reduction, queries[batch], row[batch], distance[batch], tied[batch], barred[batch])
        neighbours = Neighbours(row[batch, : reduction.depth], distance[batch, : reduction.depth], ties, exact)
        parts.append(reduction(split, queries[batch], neighbours))
    return concatenate_by_name(parts)


def _count_ties(
    split: Split, reduction: Reduction, queries: Array, row: Array, distance: Array, tied: Array, barred: Array
) -> csr_array:
    """Count the rows that tie with the last neighbour that the reduction sees: those listed, and those beyond."""
    depth, (name, size) = reduction.depth, reduction.tie_labels
    at_edge = distance[:, depth - 1 :] == distance[:, depth - 1 : depth]
    ties = TieLabels(split.vector(name), size).count_where(row[:, depth:], (at_edge & ~barred[:, depth - 1 :])[:, 1:])
    tied = np.where(distance.max(axis=1) == distance[:, depth - 1], tied, "")
    if not tied.any():
        return ties
    group = split.vector("train_group") if split.apart else split.rows
    make_sets = partial(TiedSets.of, split.vector("train_first_copy"), split.vector(name), size, group)
    sets = split.inputs.keep("tied sets", make_sets, SET_BYTES * len(split.rows))
    return ties + sets.count_unlisted(tied, row, barred, split.query_groups(queries))


def _require_whole(graph: xr.Dataset) -> None:
    """Refuse a selection of a graph, since its ties were recorded for all its rows and at its full depth."""
    of_sample = ["checked", *(EXACT + name for name in LISTS)] if settings_of(graph)["recall"] else []
    for name in ("example", "nth", "train_row", "train_first_copy", "first_copy", *LISTS, *of_sample):
        if name not in graph.variables:
            raise EverykError(f"This graph lacks the variable {name!r}. Pass the whole Dataset.")
    declared = study_named("neighbours").variables
    sizes = {dim: graph.sizes.get(dim, 0) for dim in ("example", "train_row")}
    is_whole = (
        all(graph[name].dims == variable.dims for name, variable in declared.items() if name in graph.variables)
        and np.array_equal(graph["nth"], np.arange(1, settings_of(graph)["k"] + 1))
        and all(n and np.array_equal(graph[dim], np.arange(n)) for dim, n in sizes.items())
        and (graph.attrs["evaluation"] == "test" or sizes["example"] == sizes["train_row"])
    )
    if not is_whole:
        raise EverykError(
            "This is a selection or a rearrangement of a graph. Pass the whole Dataset, and choose the depth with k."
        )


def _require_labels(labelling: Labelling, queries: int | None) -> None:
    reading, y_test = labelling.reading, labelling.y_test
    for_queries = f"with a file under {option('test_labels')}, or as test=y_test in Python."
    if labelling.y is None and reading.labels is None:
        raise EverykError(
            f"A neighbour graph holds no classes or numbers. Give them with a file under {option('labels')}, or as y "
            "in Python."
        )
    if queries is None and (y_test is not None or reading.test_labels):
        raise EverykError(
            "The graph was made without queries, so it cannot be tested on other rows. Make it with queries, "
            "or leave the test set out."
        )
    refuse_unknown_container(y_test, "test")
    if is_location(y_test) or (isinstance(y_test, tuple) and len(y_test) == 2 and np.ndim(y_test[1])):
        raise EverykError(
            f"The graph holds the neighbours of its queries already, and needs only their classes. "
            f"Give those {for_queries}"
        )
    if queries is not None and y_test is None and reading.test_labels is None:
        raise EverykError(f"The graph has {queries:,} queries. Give their classes {for_queries}")


def _as_matrix(variable: xr.DataArray, dtype: np.dtype[Any]) -> Matrix:
    """Wrap a stored variable so that the calling thread reads it, even while a Dask Client is active."""
    if variable.chunks is None:
        return np.ascontiguousarray(variable.values, dtype)

    def read(start: int, stop: int) -> Array:
        return np.ascontiguousarray(variable.variable[start:stop].compute(scheduler="synchronous").values, dtype)

    return Streamed(variable.shape, dtype, read)
