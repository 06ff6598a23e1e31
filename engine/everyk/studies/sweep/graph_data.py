"""What a study starts from when a neighbour graph stands in for the rows: the graph, checked, and their labels."""

import hashlib
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import PIECE, Array, Matrix
from everyk.data import Examples
from everyk.data.labels import fixed_width_bytes
from everyk.data.preparation import labelled_graph_rows
from everyk.data.sources import is_location, safe_name
from everyk.data.table import normalise_name
from everyk.errors import EverykError, redact_url
from everyk.metrics.metric import metric_named
from everyk.options.reading import Reading
from everyk.options.studies import StudyOptions
from everyk.registry import study_named
from everyk.schema import UNCHECKED_WARNING, is_checked
from everyk.store.legacy import settings_of
from everyk.studies.base.study_examples import Origin, StudyExamples

LISTS = {"neighbour": np.int32, "distance": np.float64, "tied": object}
"""The variables that tasks read a block at a time."""
_AGAIN = "Make another graph with `everyk neighbours`, or sweep the rows themselves."


@dataclass(frozen=True)
class Labelling:
    """What a user says of a graph's rows, in the forms that `prepare` takes."""

    y: Any
    y_test: Any
    reading: Reading
    arrays: Mapping[str, Any]
    """Any `ROLES` that were given as arrays."""


class GraphData(StudyExamples):
    def __init__(
        self, graph: xr.Dataset, labelling: Labelling, settings: StudyOptions, origin: Origin, name: str | None
    ) -> None:
        _require_whole(graph)
        self.graph, self.depth, self.checked = graph, graph.sizes["nth"], is_checked(graph)
        self.source = json.loads(graph.attrs["source"])
        made = settings_of(graph)  # A graph that is older than an option had its default.
        self.resolved = {option: made.get(option, each.default) for option, each in StudyOptions.model_fields.items()}
        self._refuse_other_distances(settings)
        self._refuse_other_rows(labelling)
        train, test = self._examples(labelling, safe_name(name or graph.attrs["dataset"]))
        super().__init__(train, test, settings, replace(origin, graph={"checked": self.checked, "source": self.source}))
        self.columns = int(graph.attrs.get("columns", 0))
        if self.checked:
            self.note(f"No search: the graph holds each example's {self.depth:,} exact neighbours.")
            self.notes += [f"The graph: {note}" for note in json.loads(graph.attrs["notes"])]
            self.warnings += [f"The graph: {text}" for text in json.loads(graph.attrs.get("warnings", "[]"))]
        else:
            self.note(UNCHECKED_WARNING, logging.WARNING, again=False)
        self.lists = {name: _matrix(graph[name], np.dtype(dtype)) for name, dtype in LISTS.items()}
        self.input_hash = self._checked_hash()

    def arrays(self) -> dict[str, Matrix]:
        """What tasks read: as for the rows, but with the graph in place of their features."""
        vectors = {name: array for name, array in super().arrays().items() if name not in ("train", "test")}
        return vectors | self.lists | {"train_first_copy": self._read("train_first_copy")}

    def overview(self) -> dict[str, Array]:
        """The variables `first_copy`, `sample` and `projection`, as far as the graph has them."""
        return {name: self._read(name) for name in ("first_copy", "sample", "projection") if name in self.graph}

    def k_within(self, asked: tuple[int, ...] | None, default: range, sees_next: bool) -> tuple[int, ...]:
        """The k list, which may not go beyond the graph's depth, nor reach it if a rule sees the next neighbour."""
        most, held = self.depth - sees_next, f"only {self.depth} neighbours of each example"
        held += ", and a kernel needs one more than k" * sees_next
        if (largest := asked[-1] if asked else 1) > most:
            remedy = f"Keep k at {most} or less, or make" if most else "Make"
            raise EverykError(
                f"k={largest} is too large: the graph of {self.train.name} holds {held}. {remedy} a deeper graph."
            )
        if not asked and default[-1] > most:
            self.note(f"The graph holds {held}, so k goes no higher.")
        return asked or tuple(k for k in default if k <= most)

    def _read(self, name: str) -> Array:
        values = _matrix(self.graph[name], self.graph[name].dtype)[:]
        return values.astype(object) if values.dtype.kind == "T" else values

    def _refuse_other_distances(self, settings: StudyOptions) -> None:
        for option, own in self.resolved.items():
            if option not in settings.model_fields_set or (asked := getattr(settings, option)) in (own, "auto"):
                continue
            if not self.checked:
                raise EverykError(f"{option}={asked} cannot change the distances of a given graph. Leave it out.")
            if option != "scale" or not metric_named(self.resolved["metric"]).scale:
                raise EverykError(
                    f"The graph was made with {option}={own}, so it cannot give {option}={asked}. {_AGAIN}"
                )

    def _refuse_other_rows(self, labelling: Labelling) -> None:
        """The options that chose the features and the groups may only be repeated."""
        given = labelling.reading.model_dump(mode="json", exclude_defaults=True)
        for option in ("group", "time", "fold_column", "drop", "numeric", "array"):
            is_array = option != "group" and option in labelling.arrays
            if is_array or (option in given and given[option] != self.source.get(option)):
                remedy = "Sweep the rows themselves." if option in ("time", "fold_column") else _AGAIN
                raise EverykError(
                    f"--{option.replace('_', '-')} decides who the neighbours are, and the graph has them already. "
                    + remedy
                )
        if "group" in labelling.arrays:
            asked = pd.factorize(np.ravel(np.asarray(labelling.arrays["group"], object)))[0]
            if "train_group" not in self.graph or not np.array_equal(asked, pd.factorize(self._read("train_group"))[0]):
                raise EverykError(f"The graph was not made with these groups, which decide the neighbours. {_AGAIN}")

    def _examples(self, labelling: Labelling, name: str) -> tuple[Examples, Examples | None]:
        y, y_test, reading = labelling.y, labelling.y_test, labelling.reading
        queries = self.graph.sizes["example"] if self.graph.attrs["evaluation"] == "test" else None
        _require_labels(labelling, queries)
        own_ids = "id" not in labelling.arrays and reading.id in (None, self.source.get("id"))
        # A file of labels may be the data itself, whose other columns must not be taken for the class.
        is_data = redact_url(str(y if is_location(y) else reading.labels)) == self.source.get("data")
        inherited = self.source.keys() & (
            Reading.model_fields.keys() - {*Reading.paths} if is_data else {"group", "id"}
        )
        taken = {option: self.source[option] for option in inherited - reading.model_fields_set}
        reading = Reading.parse(taken | reading.model_dump(exclude_unset=True))
        rows = self.graph.sizes["train_row"]
        id = None if own_ids else labelling.arrays.get("id", reading.role_files.get("id"))
        train, test = labelled_graph_rows(name, rows, y, queries, y_test, reading, id)
        if not own_ids and train.id is None:
            raise EverykError(f"--id: neither the graph nor the file of labels has a column {reading.id!r}.")
        known = {*self.source.get("nominal", ()), train.target}
        if other := [column for column in reading.nominal if normalise_name(column) not in map(normalise_name, known)]:
            raise EverykError(f"--nominal {other[0]!r} would change the distances, which the graph has. {_AGAIN}")

        def described(examples: Examples, prefix: str) -> Examples:
            group, id = (self._read(name) if name in self.graph else None for name in (f"{prefix}group", f"{prefix}id"))
            return examples.with_roles(group=group, id=id if own_ids else examples.id)

        return described(train, "train_"), test and described(test, "")

    def _checked_hash(self) -> str:
        """Of the graph and the labels. On the way, it refuses lists that a user's changes have spoilt."""
        checksum = hashlib.sha256(
            json.dumps([self.graph.attrs["input_hash"], self.train.class_names.tolist()]).encode()
        )
        step = max(1, PIECE // (8 * self.depth))
        for start in range(0, len(self.evaluated), step):
            row, distance = (self.lists[name][start : start + step] for name in ("neighbour", "distance"))
            sound = ((row >= 0) & (row < len(self.train)) & (distance >= 0)).all(axis=1)
            if not (sound := sound & (distance[:, 1:] >= distance[:, :-1]).all(axis=1)).all():
                raise EverykError(
                    f"In the graph of {self.train.name}, example {start + sound.argmin()} has a neighbour that is no "
                    "row, or distances that do not rise from 0. Give a changed graph to `from_neighbours`."
                )
            checksum.update(row.data)
            checksum.update(distance.data)
        for examples in filter(None, (self.train, self.test)):
            for vector in (examples.label, examples.id):
                for part in [b"-"] if vector is None else fixed_width_bytes(vector):
                    checksum.update(part)
        return checksum.hexdigest()


def _require_whole(graph: xr.Dataset) -> None:
    """The ties were noted for all of its rows, at its full depth."""
    declared = study_named("neighbours").variables
    for name in ("example", "nth", "train_row", "train_first_copy", "first_copy", *LISTS):
        if name not in graph.variables:
            raise EverykError(f"This graph lacks the variable {name!r}. Pass the whole Dataset.")
    whole = {"example": graph.sizes.get("example", 0), "train_row": graph.sizes.get("train_row", 0)}
    is_whole = (
        all(graph[name].dims == each.dims for name, each in declared.items() if name in graph.variables)
        and np.array_equal(graph["nth"], np.arange(1, settings_of(graph)["k"] + 1))
        and all(n and np.array_equal(graph[dim], np.arange(n)) for dim, n in whole.items())
        and (graph.attrs["evaluation"] == "test" or whole["example"] == whole["train_row"])
    )
    if not is_whole:
        raise EverykError(
            "This is a selection or a rearrangement of a graph. Pass the whole Dataset, and choose the depth with k."
        )


def _require_labels(labelling: Labelling, queries: int | None) -> None:
    reading, y_test = labelling.reading, labelling.y_test
    if labelling.y is None and reading.labels is None:
        raise EverykError(
            "A neighbour graph holds no classes or numbers. Give them with --labels FILE, or as y in Python."
        )
    if queries is None and (y_test is not None or reading.test_labels):
        raise EverykError(
            "The graph was made without queries, so it cannot be tested on other rows. Make it with queries, "
            "or leave the test set out."
        )
    if is_location(y_test) or (isinstance(y_test, tuple) and len(y_test) == 2 and np.ndim(y_test[1])):
        raise EverykError(
            "The graph holds the neighbours of its queries already, and needs only their classes. Give those with "
            "--test-labels FILE, or as test=y_test in Python."
        )
    if queries is not None and y_test is None and reading.test_labels is None:
        raise EverykError(
            f"The graph has {queries:,} queries. Give their classes with --test-labels FILE, or as test=y_test in "
            "Python."
        )


def _matrix(variable: xr.DataArray, dtype: np.dtype[Any]) -> Matrix:
    if variable.chunks is None:
        return np.ascontiguousarray(variable.values, dtype)
    return _Lazy(variable.variable, variable.shape, dtype)


@dataclass(frozen=True)
class _Lazy:
    """A stored variable, which the calling thread reads even while a Dask Client is active."""

    variable: xr.Variable
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice, /) -> Array:
        return np.ascontiguousarray(self.variable[rows].compute(scheduler="synchronous").values, self.dtype)
