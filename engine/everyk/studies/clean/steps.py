"""How a cleaning runs: a sweep of the training rows, the neighbours of the test rows, and a linear model's opinions.

Before those steps, `surveyed` chooses the space on a sample, and finds the copies that the search must know of.
"""

import hashlib
import json
import math
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from everyk.arrays import Array, pieces, read_rows
from everyk.errors import EverykError, option
from everyk.execution.inputs import TaskInputs
from everyk.execution.splits import stratified_folds
from everyk.execution.steps import Cost, Step, with_prefix
from everyk.metrics.fitted import MetricOptions
from everyk.options import Location
from everyk.options.running import Running
from everyk.options.studies import StudyOptions
from everyk.scoring.copies import MAX_DEPTH, merge_clusters
from everyk.search.budget import Budget
from everyk.store.layout import Layout, LazyAttributes
from everyk.studies.base.copies import find_all_copies
from everyk.studies.base.data import StudyData, target_variable
from everyk.studies.base.graph import NeighbourGraph
from everyk.studies.base.near_copies import ListStudy
from everyk.studies.base.repeats import repeat_by_chance
from everyk.studies.clean import SPACE, TEST, VARIABLES, Clean
from everyk.studies.clean.labels.evidence import TOP, opinions_from
from everyk.studies.clean.labels.linear import AXES, PIECE, LinearModel, assign_folds, can_fit, fit_linear, sample_rows
from everyk.studies.clean.labels.probabilities import read_probabilities
from everyk.studies.clean.labels.space import choose_space
from everyk.studies.sweep import Sweep
from everyk.studies.sweep.steps import SweepStudy

T = TypeVar("T")

K = (1, 3, 5, 7, 11, 15, 21, 31, MAX_DEPTH)
"""The values of k that the training rows are swept at."""
MAX_TABLE_COLUMNS = 256
"""Rows of more columns than this do not coincide by nature, unless they are empty."""
MODEL_BYTES = 150_000_000
"""What the fit of a linear model takes, besides its rows."""
FIFTHS, SCORED_ROWS = 5, 5000
"""Without a test set, one fifth of the rows after another scores the cleaning, until so many rows have."""


def surveyed(data: StudyData, settings: Clean, running: Running, out: Location | None) -> "CleanStudy":
    """Return the study in the space that suits the labels, with copies kept from voting for each other."""
    settings = settings.model_copy(update={"recall": data.resolved.get("recall", settings.recall)})
    train = _without_test(data)
    of_train, links = find_all_copies(train, running, out, settings.recall)
    if not data.sparse and data.d <= MAX_TABLE_COLUMNS and len(data.profiles[0].sampled):
        of_train["commonness"] = _commonness(data)
    copies = {"": of_train}
    if data.test:
        copies[TEST], _ = find_all_copies(data, running, out, settings.recall)
        copies[TEST]["by_chance"] |= repeat_by_chance(data.test, data.profiles[1].first_copy)

    sets = [data.train, data.test]
    if len(links.example):  # Clusters of copies join the groups, whose numbers a test set shares.
        given = np.arange(len(data.train)) if data.train.group is None else data.train.group
        groups = [given, data.test.group if data.test and data.grouped else None]
        count = 1 + max(int(group.max()) for group in groups if group is not None)
        joined = merge_clusters(np.arange(count), [np.stack([given[links.example], given[links.row]])]).astype(np.int32)
        of_train["apart"] = joined[given]
        sets = [
            each if group is None else each and each.with_roles(group=joined[group])
            for each, group in zip(sets, groups, strict=True)
        ]
    searched, space = copy(data), {}
    searched.train, searched.test = sets[0] or data.train, sets[1]
    searched.evaluated = searched.test or searched.train
    if _open_options(data, settings):
        space = choose_space(_without_test(searched), settings.seed)
    if space:
        chosen = settings.model_copy(update=space | {"empty_rows": "keep"})
        searched = StudyData(searched.train, searched.test, chosen, data.origin, quiet=True)
        data.note(f"The neighbours fit the labels better under {_spelt(space)}, so the run takes that.")
    return CleanStudy(data, settings, searched, copies, space)


def _spelt(space: dict[str, Any]) -> str:
    return " ".join(option(name, value, bare=True) for name, value in space.items())


def _open_options(data: StudyData, settings: Clean) -> list[str]:
    """Return those of `SPACE` that are left to the run. Without labels it has nothing to choose by."""
    return [name for name in SPACE if name not in settings.model_fields_set and data.train.target_kind != "none"]


def _commonness(data: StudyData) -> Array:
    """Sum, for each training row, the logarithms of how many distinct rows of the sample have each of its values."""
    sample = pd.DataFrame(data.profiles[0].sampled, dtype=float).drop_duplicates()
    counts = [column.value_counts().map(math.log) for _, column in sample.items()]
    parts = (
        sum(
            count.reindex(column, fill_value=0).to_numpy()
            for count, column in zip(counts, piece.T.astype(float), strict=True)
        )
        for piece in pieces(data.train.values)
    )
    return np.concatenate([*parts], dtype=np.float32)


def _has_few_values(data: StudyData) -> bool:
    """Say whether no column has more values in the sample than twice the root of its rows."""
    if data.sparse or not len(sample := data.profiles[0].sampled):
        return False
    rising = np.sort(sample, axis=0)
    return bool(np.count_nonzero(rising[1:] > rising[:-1], axis=0).max(initial=0) < 2 * math.sqrt(len(rising)))


def _has_test_labels(data: StudyData) -> bool:
    return data.test is not None and bool(data.test.label[0] >= 0)


def _without_test(data: StudyData) -> StudyData:
    part = data.silent()
    part.test, part.evaluated, part.profiles, part.timed = None, data.train, data.profiles[:1], False
    return part


class CleanStudy:
    """A cleaning. Without the findings of `surveyed` it is a draft, which checks the input and sizes a dry run."""

    def __init__(
        self,
        data: StudyData,
        settings: Clean,
        searched: StudyData | None = None,
        copies: dict[str, dict[str, Array]] | None = None,
        space: dict[str, Any] | None = None,
    ) -> None:
        """`data` is the input as given, and `searched` is the same in the chosen `space`, with `copies` as groups."""
        is_draft, searched = searched is None, searched or data
        train = _without_test(searched)
        if is_draft:  # Its notes, as on an approximate search, are the study's.
            train.quiet, train.notes = data.quiet, data.notes
        if train.fewest_voters() < 1:
            raise EverykError(
                f"All rows of {data.train.name} are copies of each other, or of one group, so none has a neighbour."
            )
        self.train = _sweep(train, settings) if data.train.target_kind != "none" else _lists(train, settings)
        self.graph, depth = cast(NeighbourGraph, self.train.graph), len(self.train.layout.known["nth"])
        self.test = _lists(searched.silent(), settings, depth) if searched.test else None
        self.models = _Models(searched, settings)
        self.arrays = self.train.arrays | (self.test.arrays if self.test else {}) | self.models.arrays

        known = self.train.layout.known | {"train_id": data.train.id, "group": data.train.group}
        known |= {"first_copy": data.train.row[data.profiles[0].first_copy]} | self.models.known
        computed = self.train.layout.computed | self.models.computed
        if self.test and (test := data.test):
            of_test = {"example": test.row, "id": test.id, "group": test.group}
            of_test |= target_variable(test) if _has_test_labels(data) else {}
            of_test["first_copy"] = test.row[data.profiles[1].first_copy]
            known |= {TEST + name: values for name, values in of_test.items()}
            known["train_first_copy"] = data.train_first_copy
            computed |= {TEST + name: dtype for name, dtype in self.test.layout.computed.items()}
        for prefix, variables in (copies or {}).items():
            known |= {prefix + name: values for name, values in variables.items()}
        if data.train.target_kind == "none":
            known.pop("label", None)

        if is_draft:  # It settles whether the search is approximate, since a finished store is known by that too.
            data.resolved = data.resolved | {"recall": self.graph.recall}
        resolved = {"chooses": _open_options(data, settings), "probabilities_hash": self.models.checksum}
        resolved |= {"numbers": {"score": "rmse"}, "none": {"task": "none"}}.get(data.train.target_kind, {})
        data.resolved = data.resolved | resolved
        own = {"space": json.dumps(space or {}), "few_values": _has_few_values(data)}
        attrs = data.layout(settings, "leave-one-out", {}, {}).attrs
        self.layout = Layout(
            VARIABLES,
            LazyAttributes(attrs.data | own),  # type: ignore[attr-defined]
            {name: values for name, values in known.items() if name in VARIABLES and values is not None},
            {name: np.dtype(dtype) for name, dtype in computed.items()},
        )

    def chunks(self, budget: Budget) -> dict[str, int]:
        of_test = {TEST + "example": self.test.chunks(budget)["example"]} if self.test else {}
        return self.train.chunks(budget) | of_test | ({"check": 1} if self.models.checks else {})

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        steps = self.train.steps(inputs, replace(self.train.layout, chunks=layout.chunks))
        if self.test:
            of_test = replace(self.test.layout, chunks={"example": layout.chunks[TEST + "example"]})
            steps |= with_prefix(self.test.steps(_TestInputs(**vars(inputs)), of_test), TEST)
        return steps | self.models.steps(inputs, layout)


class _TestInputs(TaskInputs):
    """The inputs of the test rows' search. It has its own plan and back end, and so shares no index."""

    def keep(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        return super().keep((TEST, key), make, size)


def _shared_options(data: StudyData, settings: Clean) -> dict[str, Any]:
    distance = {name: getattr(data.settings, name) for name in StudyOptions.model_fields}
    return distance | {"recall": settings.recall, "seed": settings.seed}


def _sweep(data: StudyData, settings: Clean) -> SweepStudy:
    depth = min(MAX_DEPTH, data.fewest_voters())
    own = {"k": (*(k for k in K if k < depth), depth), "rules": ("majority",), "copies": "vote"}
    return SweepStudy(data, Sweep.model_construct(None, **_shared_options(data, settings), **own))


def _lists(data: StudyData, settings: Clean, depth: int | None = None) -> ListStudy:
    if depth and data.fewest_voters() < depth:
        raise EverykError(
            f"Some test row has only {data.fewest_voters():,} training rows outside its group. Check {option('group')}."
        )
    return ListStudy(data, depth or min(MAX_DEPTH, data.fewest_voters()), _shared_options(data, settings))


class _Models:
    """The second opinions on the labels: the user's own or the linear model's, and those that the checks need."""

    def __init__(self, data: StudyData, settings: Clean) -> None:
        self.data, self.seed, train = data, settings.seed, data.train
        self.known: dict[str, Array] = {}
        self.computed: dict[str, Any] = {}
        self.arrays: dict[str, Any] = {}
        self.checks, self.checksum = 0, None
        own = None if settings.probabilities is None else read_probabilities(settings.probabilities.value, train)
        if train.target_kind == "none":
            return
        self.known["model_nth"] = np.arange(1, np.clip(data.classes, 1, TOP) + 1)
        if own is not None:
            self.known["model_class"], self.known["model_score"] = opinions_from(own)
            self.checksum = hashlib.sha256(own.tobytes()).hexdigest()
        units = len(train) if train.group is None else len(np.unique(train.group))
        if not _has_test_labels(data) and units >= 2 * FIFTHS:
            self.checks = min(FIFTHS, math.ceil(SCORED_ROWS * FIFTHS / len(train)))
            self.arrays["train_held_out"] = stratified_folds(train, FIFTHS, self.seed)
            self.known |= {"check": np.arange(self.checks), "held_out": self.arrays["train_held_out"]}
        if can_fit(settings.metric, data.classes):
            self.arrays["train_model_fold"] = assign_folds(len(train), train.group, self.seed)
            outputs = (
                ["model"] * (own is None) + [TEST + "model"] * _has_test_labels(data) + ["check"] * bool(self.checks)
            )
            for output in outputs:
                self.computed |= {f"{output}_class": np.int32, f"{output}_score": np.float32 if data.classes else float}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, steps = self.data, {}
        sampled = len(sample_rows(np.arange(len(data.train)), data.width, self.seed)) if self.computed else 0
        fit_cost = Cost(MODEL_BYTES + 4 * sampled * (2 * data.width + AXES), 1 << 22)
        for output in (name.removesuffix("_class") for name in self.computed if name.endswith("_class")):
            source, dim = ("test", TEST + "example") if output.startswith(TEST) else ("train", "example")
            size = layout.chunks[dim]
            for check in range(self.checks) if output == "check" else [None]:
                model = _Model(inputs, data.metric_options, data.width, data.classes, self.seed, check)
                steps[fit := f"model-{check}"] = Step(model.fit, fit_cost)
                for block in range(math.ceil(len(layout.known[dim]) / size)):
                    at = {dim: block, "check": check or 0}
                    steps[f"opinions-{output}-{check}-{block}"] = Step(
                        partial(model.opinions, output, source, block * size, (block + 1) * size),
                        Cost(MODEL_BYTES // 8 + 24 * PIECE * data.width + size * 8 * TOP),
                        needs=(fit,),
                        writes=tuple(layout.chunk(f"{output}_{part}", **at) for part in ("class", "score")),
                    )
        return steps


@dataclass(frozen=True)
class _Model:
    """The tasks of one linear model. That of a `check` never sees the rows that are held out for it."""

    inputs: TaskInputs
    options: MetricOptions
    width: int
    classes: int
    """It is 0 for numbers."""
    seed: int
    check: int | None

    def fit(self) -> LinearModel:
        vector = self.inputs.vector
        label = vector("train_label")
        rows = np.arange(len(label)) if self.check is None else np.flatnonzero(vector("train_held_out") != self.check)
        rows = sample_rows(rows, self.width, self.seed)
        target = label[rows] if self.classes else vector("distinct_targets")[label[rows]]
        sample = read_rows(self.inputs.matrix("train"), rows)
        return fit_linear(self.options, sample, target, vector("train_model_fold")[rows], self.seed, self.classes)

    def opinions(self, output: str, source: str, start: int, stop: int, model: LinearModel) -> dict[str, Array]:
        matrix = self.inputs.matrix(source)
        fold = self.inputs.vector("train_model_fold") if source == "train" else np.full(matrix.shape[0], -1)
        code, score = model.opinions(matrix, fold, start, stop)
        shape = (slice(None),) if self.check is None else (slice(None), None)
        return {f"{output}_class": code[shape], f"{output}_score": score[shape]}
