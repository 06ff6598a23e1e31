"""What a study starts from: its examples, checked against its options, with the notes and provenance of its result.

`StudyExamples` needs no features, so it also serves a neighbour graph that stands in for the rows. `StudyData` adds the
features, their profile and their metric.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from importlib.metadata import version
from typing import Any, Self

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows, pieces, width_of
from everyk.data import limits
from everyk.data.examples import Examples, as_dense, as_sparse
from everyk.data.matrices import blank_warning
from everyk.data.table import quote_few
from everyk.errors import EverykError, option, with_flags
from everyk.execution.inputs import TaskInputs
from everyk.execution.process import one_blas_thread
from everyk.execution.splits import Split, count_earlier, goes_by_time, with_copies
from everyk.metrics.distances import metric_named
from everyk.metrics.fitted import FittedMetric, MetricOptions
from everyk.metrics.sparse import SparseOptions
from everyk.options.studies import Scored, StudyOptions
from everyk.registry import study_named
from everyk.schema import FORMAT_VERSION
from everyk.search.backends.backend import Backend
from everyk.search.duplicates import has_many_duplicates
from everyk.store.layout import Layout, LazyAttributes
from everyk.studies.base.features_hash import features_hash
from everyk.studies.base.input_form import in_metric_form, refuse_sparse_distances, sparse_or_dense
from everyk.studies.base.input_warnings import (
    device_note,
    flattened_columns,
    in_fullest_columns,
    shifted_columns,
)
from everyk.studies.base.profile import Profile, is_condensed, sparse_profile, written_hash
from everyk.studies.base.projection import principal_components
from everyk.studies.base.validation import check_score, column_weights
from everyk.voting.counts import copies_of
from everyk.voting.votes import code_dtype
from everyk.voting.weights import RowWeights

log = logging.getLogger("everyk")

_FILLING = {"impute": "imputed", "category": "a category, or imputed if numeric", "max": "1 away from all others"}


@dataclass(frozen=True)
class Origin:
    """Where a run comes from. A store keeps this, so that its report can say how to repeat the run."""

    study: str | None = None
    source: Mapping[str, Any] = field(default_factory=dict)
    published: Iterable[Mapping[str, Any]] = ()
    graph: Mapping[str, Any] | None = None
    """The attribute `graph`, for a neighbour graph and its sweeps."""


class StudyExamples:
    """The training rows and the evaluated examples of one run. A `quiet` one logs its notes only for debugging."""

    input_hash: str | Callable[[], str]
    """The hash of the input, or a function that waits for it."""
    resolved: dict[str, Any]
    """The settings that the input decides, such as what `scale=auto` comes to."""

    def __init__(
        self, train: Examples, test: Examples | None, settings: StudyOptions, origin: Origin, quiet: bool = False
    ) -> None:
        self.train, self.test, self.origin, self.quiet = train, test, origin, quiet
        if train.weight is not None and "sample_weight" not in study_named(settings.kind).supports:
            raise EverykError(
                f"{settings.kind} cannot weigh rows; a sweep and its predictions can. Leave {option('sample_weight')} "
                f"out, and name any such column under {option('drop')}."
            )
        self.evaluated = test or train
        self.positions: Array | None = None
        """The positions of the evaluated examples in their matrix, if only some of its rows are evaluated."""
        self.given_groups = train.group
        """The user's groups. Clusters of copies may join those of `train`."""
        self.copy_variables: dict[str, Array] = {}
        """What `copies.py` has found, for each row of the examples' matrix."""
        self.timed = goes_by_time(train, test)
        self.classes = len(train.class_names)
        self.columns = 0 if settings.metric == "precomputed" else len(train.columns.names)
        """The number of features that count. Given distances do not tell it, and have 0."""
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.note(*train.notes)
        self.warn(*train.warnings)
        if isinstance(settings, Scored):
            check_score(settings, train)

    @property
    def grouped(self) -> bool:
        """Whether both the training rows and the evaluated examples have groups."""
        return self.train.group is not None and self.evaluated.group is not None

    @cached_property
    def row_weights(self) -> RowWeights | None:
        train = self.train
        if train.targets is not None:  # Ties are then counted by all targets at once, as if those were one label.
            lines, line = np.unique(train.targets, axis=0, return_inverse=True)
            return RowWeights.of(line, np.ones(len(train)) if train.weight is None else train.weight, len(lines))
        return None if train.weight is None else RowWeights.of(train.label, train.weight, train.label_count)

    @property
    def copies_cross_folds(self) -> bool:
        """Whether the user's own folds may part a row from its copies, so that the groups must be kept apart too."""
        return self.train.fold is not None and "apart" in self.copy_variables

    def silent(self) -> Self:
        """Return a quiet copy for a draft or one part of a study, whose notes are its own."""
        part = copy(self)
        part.quiet, part.notes, part.warnings = True, [], []
        return part

    def note(self, *texts: str, level: int = logging.INFO) -> None:
        """Log some notes, and keep them in the result."""
        for text in texts:
            self.notes.append(with_flags(text))
            self.log(text, level)

    def warn(self, *texts: str, beside_scores: bool = True) -> None:
        """Note some warnings. Tables repeat them beside the scores, unless they have their own words for them."""
        self.note(*texts, level=logging.WARNING)
        if beside_scores:
            self.warnings += map(with_flags, texts)

    def log(self, text: str, level: int) -> None:
        """Log a message that the result does not keep."""
        log.log(logging.DEBUG if self.quiet else level, "%s", text, extra={"dataset": self.train.name})

    def evaluate_only(self, positions: Array) -> None:
        """Evaluate only the examples at these rising positions. The other training rows still vote."""
        self.positions, self.evaluated = positions.astype(np.int32), self.evaluated.take(positions, features=False)

    def arrays(self) -> dict[str, Matrix]:
        """Return the arrays that tasks read, by the names that `TaskInputs` and `Split` know them by."""
        arrays: dict[str, Matrix] = {}
        unread = {"id", "fold"} if self.timed else {"id", "fold", "time"}  # A study with folds adds its own.
        for name, examples in (("train", self.train), ("test", self.test)):
            if examples:
                arrays |= {name: examples.values, f"{name}_row": examples.row, f"{name}_label": examples.label}
                arrays |= {f"{name}_{role}": values for role, values in examples.roles.items() if role not in unread}
        if self.positions is not None:
            arrays["examples"] = self.positions
        if self.train.numbers is not None:
            arrays["distinct_targets"] = self.train.numbers
        return arrays | (self.row_weights.arrays() if self.row_weights else {})

    def split(self, inputs: TaskInputs, block: int) -> Split:
        """Return the split of the input as it was given: the test set or else leave-one-out, with groups and times."""
        return Split(
            inputs,
            "test" if self.test else "train",
            block=block,
            apart="group" if self.grouped else None,
            timed=self.timed,
            examples=None if self.positions is None else "examples",
            weighted=self.train.weight is not None,
        )

    def layout(
        self, settings: StudyOptions, evaluation: str, known: Mapping[str, Array | None], computed: dict[str, Any]
    ) -> Layout:
        """Return the layout of the result, from the variables that are `known` and the types of those to be `computed`.

        It adds the variables that all studies share, such as `example` and `label`, if the study declares them.
        """
        examples, declared = self.evaluated, study_named(settings.kind).variables
        shared = {"example": examples.row, **target_variable(examples), "id": examples.id, "group": examples.group}
        if examples.numbers is None:
            shared["class_name"] = examples.class_names
        at = slice(None) if self.positions is None else self.positions
        shared |= {name: values[at] for name, values in self.copy_variables.items()}
        if "apart" in shared:
            shared["group"] = None if self.given_groups is None else self.given_groups[at]
            if known.get("train_group") is not None:
                known = {**known, "train_group": self.given_groups, "train_apart": self.train.group}
        arrays = {name: array for name, array in shared.items() if name in declared} | dict(known)
        if self.train.target_kind == "classes" and "correct" in declared:
            computed = {"correct": bool, "predicted": code_dtype(self.classes)} | computed
        return Layout(
            declared,
            LazyAttributes(self._attributes(settings, evaluation)),
            {name: array for name, array in arrays.items() if array is not None},
            {name: np.dtype(dtype) for name, dtype in computed.items()},
        )

    def _attributes(self, settings: StudyOptions, evaluation: str) -> dict[str, Any]:
        train, origin = self.train, self.origin
        resolved = settings.model_dump(mode="json")
        sought = {} if resolved.get("copies", "vote") == "vote" else {"copies": resolved["copies"]}
        resolved |= ({"copies": "vote"} if "copies" in resolved else {}) | self.resolved
        resolved |= {} if train.numbers is None else {"task": "regression"}
        resolved |= {} if train.fold is None else {"own_folds": True}
        features = dict(train.columns.kinds)
        names: dict[str, Any] = {"features": features, "roles": dict(train.role_columns)} if features else {}
        return {
            "format_version": FORMAT_VERSION,
            "kind": settings.kind,
            "dataset": train.name,
            "study": origin.study or settings.kind,
            "target": train.target,
            "evaluation": evaluation,
            "settings": json.dumps(resolved),
            **sought,
            "source": json.dumps(dict(origin.source)),
            "notes": json.dumps(self.notes),
            "warnings": json.dumps(self.warnings),
            "published": json.dumps(list(origin.published)),
            "columns": self.columns,
            "column_names": json.dumps(names | ({"found": train.found_roles} if train.found_roles else {})),
            "input_hash": partial(self._hash_with_targets, self.input_hash),
            "features_hash": self.features_hash(),
            "versions": _versions(),
            **({} if origin.graph is None else {"graph": json.dumps(origin.graph)}),
        }

    def features_hash(self) -> str:
        """Return the hash of the training features, or an empty string if they are not at hand."""
        return ""

    def _hash_with_targets(self, of_rows: str | Callable[[], str]) -> str:
        """Add a regression's targets to the hash, which otherwise covers only their ranks."""
        text, numbers = of_rows() if callable(of_rows) else of_rows, self.train.numbers
        return text if numbers is None else hashlib.sha256(text.encode() + numbers.tobytes()).hexdigest()


class StudyData(StudyExamples):
    """Examples with their features, in the form that the metric takes, and profiled in one pass."""

    def __init__(
        self,
        train: Examples,
        test: Examples | None,
        settings: StudyOptions,
        origin: Origin,
        quiet: bool = False,
        sparse: bool | None = None,
    ) -> None:
        """By default the rows' density decides whether they are searched as `sparse` ones."""
        self.settings, self.scale = settings, _resolve_scale(train, settings)
        definition, keeps_empty = metric_named(settings.metric), settings.empty_rows == "keep"
        train = sparse_or_dense(train, settings, self.scale) if sparse is None else train if sparse else as_dense(train)
        train = in_metric_form(train, settings, training=True)
        self.sparse = isinstance(train.values, SparseRows)
        test = self.like_training(test) if test else None
        super().__init__(train, test, settings, origin, quiet)
        self.d = len(train.columns.names)
        self.refuses_empty = definition.unit_rows and self.scale == "none" and not keeps_empty
        profile = sparse_profile if self.sparse else partial(Profile.of, distances=definition.takes == "distances")
        self.profiles = [profile(examples, self.refuses_empty) for examples in (train, test) if examples]
        """The profile of the training rows, and then that of any test set."""
        weights = column_weights(train, settings)
        self.columns -= weights.count(0) if weights else 0
        self.metric_options = (SparseOptions if self.sparse else MetricOptions)(
            settings.metric,
            self.scale,
            settings.missing,
            n_numeric=len(train.columns.numeric),
            n_columns=self.d,
            has_missing=any(profile.has_missing for profile in self.profiles),
            compact=all(examples.values.dtype.itemsize <= 4 for examples in (train, self.evaluated)),
            keeps_empty=keeps_empty,
            p=settings.p,
            weights=weights,
        )
        checksums = [profile.checksum for profile in self.profiles]
        self.input_hash = lambda: hashlib.sha256(b"".join(each.result() for each in checksums)).hexdigest()
        self._as_hashed = train, test
        """The sets before any copies have changed their groups."""
        self.resolved = {"scale": self.scale}
        self.backends: dict[Any, type[Backend]] = {}
        """The back ends that were chosen, by all that decides them. A study's draft shares them with the study."""
        self._device_noted = False
        self._describe()

    def like_training(self, examples: Examples) -> Examples:
        """Bring a test set or a batch into the form of the training rows, and refuse what the metric cannot take."""
        examples = refuse_sparse_distances(examples, self.settings)
        return in_metric_form((as_sparse if self.sparse else as_dense)(examples), self.settings, training=False)

    def layout(self, *arguments: Any, **named: Any) -> Layout:
        layout = super().layout(*arguments, **named)
        was_dense = self.sparse and self.d <= limits.COLUMNS and self.train.numbers is None
        if was_dense or any(is_condensed(each) for each in self._as_hashed if each):
            of_rows = partial(written_hash, *self._as_hashed)
            return replace(layout, former_hash=cache(partial(self._hash_with_targets, of_rows)))
        return layout

    def features_hash(self) -> str:
        return self._features_hash

    @cached_property
    def _features_hash(self) -> str:
        return features_hash(self.train.columns, self.profiles[0])

    def fit(self, options: MetricOptions) -> FittedMetric:
        """Fit a metric to all training rows, on the driver. The profile saves one pass over them."""
        return with_copies(options, self.train.weight).fit(partial(pieces, self.train.values), self.profiles[0].extent)

    @cached_property
    def metric(self) -> FittedMetric:
        """The study's metric, fitted to all training rows."""
        return self.fit(self.metric_options)

    @cached_property
    def width(self) -> int:
        """The number of values that a row takes in a search."""
        return max(width_of(each.values) for each in (self.train, self.evaluated)) if self.sparse else self.metric.width

    @cached_property
    def many_duplicates(self) -> bool:
        return has_many_duplicates(self.profiles[0].first_copy)

    @cached_property
    def train_first_copy(self) -> Array:
        """For each training row, the position of the first one whose features equal its own."""
        return self.profiles[0].first_copy.astype(np.int32)

    def overview(self) -> dict[str, Array]:
        """Return the variables `first_copy`, `sample` and `projection` of the evaluated examples."""
        row, profile = self.evaluated.row, self.profiles[-1]
        profile = profile if self.positions is None else profile.take(self.positions)
        if not len(profile.sample):
            return {"first_copy": row[profile.first_copy]}
        projection = self._projection if self.positions is None else self._project(profile)
        return {"first_copy": row[profile.first_copy], "sample": row[profile.sample], "projection": projection}

    @cached_property
    def _projection(self) -> Array:
        return self._project(self.profiles[-1])

    def _project(self, profile: Profile) -> Array:
        with one_blas_thread():
            return principal_components(self.metric, profile.sampled)

    def fewest_voters(self, fold: Array | None = None) -> int:
        """Return the least number of training rows that may be the neighbours of any one example."""
        n, ours, theirs = len(self.train), self.train.group, self.evaluated.group
        if fold is not None:
            crossing = np.bincount(self.copy_variables["apart"]).max() - 1 if self.copies_cross_folds else 0
            return n - int(np.bincount(fold).max() + crossing)
        if self.timed:
            return int(count_earlier(self.train, self.evaluated).min())
        if ours is None or theirs is None:
            return n if self.test else n - 1
        return n - int(np.bincount(ours, minlength=theirs.max() + 1)[theirs].max())

    def most_k(self, fold: Array | None = None) -> int:
        """Return the largest k that every example can have. Copies count if no row is kept from voting for another."""
        if self.train.weight is None or fold is not None or self.timed or self.grouped:
            return self.fewest_voters(fold)
        copies = copies_of(self.train.weight)
        return int(copies.sum() - (0 if self.test else copies.max()))

    def resolve_k(self, wanted: tuple[int, ...] | None, default: range, voters: int) -> tuple[int, ...]:
        """Return the values of k, given that some example has only so many `voters`. The default is cut to fit."""
        if voters < 1:
            raise EverykError(
                f"Some example of {self.train.name} has no row that may vote for it. "
                + ("None is earlier." if self.timed else "It needs more rows, or more than one group.")
            )
        if wanted and wanted[-1] > voters:
            raise EverykError(
                f"k={wanted[-1]} is too large: only {voters} rows of {self.train.name} may vote for an example. "
                f"Keep k at {voters} or less."
            )
        if not wanted and default[-1] > voters:
            self.note(f"Only {voters} rows may vote for an example, so k goes no higher.")
        return wanted or tuple(k for k in default if k <= voters)

    def note_device(self, device: str) -> None:
        """Say once if the GPU will be of little use. The result does not keep this, as it is the same on any device."""
        if device != "cpu" and not self._device_noted:
            self._device_noted = True
            if text := device_note(self.metric, self.profiles[0].sampled, device):
                self.log(text, logging.WARNING if device == "cuda" else logging.INFO)

    def _describe(self) -> None:
        """Note the metric, and warn of rows that do not suit it."""
        settings, definition = self.settings, metric_named(self.settings.metric)
        power = f" with p={settings.p:g}" * (settings.metric == "minkowski")
        scale = "" if definition.scale else f", scale {self.scale}"
        weighted = ", with weights of the columns" * bool(settings.weights)
        filling = "left out" if definition.skips_missing else _FILLING[settings.missing]
        missing = f"; missing values are {filling}" * self.metric_options.has_missing
        self.note(f"Metric {settings.metric}{power}{scale}{weighted}{missing}.")
        is_predicting = isinstance(settings, Scored) and self.evaluated.label[0] < 0
        for profile, noun in zip(self.profiles, ("training rows" if self.test else "rows", "new rows"), strict=False):
            if len(profile.blank) and not (noun == "new rows" and is_predicting):  # Those get no answer.
                self.warn(blank_warning(profile.blank, len(profile.first_copy), noun))
        zero_rows = sum(profile.empty for profile in self.profiles)
        if zero_rows and definition.takes == "numbers" and self.scale == "none":
            self.note(f"Rows of zeros, each 1 away from every other row: {zero_rows:,}.")
        compares_sets = bool(self.test) and self.train.columns.tabular and definition.takes != "distances"
        if compares_sets or self.scale == "minmax" or self.metric_options.has_missing:
            self._describe_columns(compares_sets)

    def _describe_columns(self, compares_sets: bool) -> None:
        """Warn of columns that are empty, squeezed by outliers, or in other units in the test set."""
        columns, profiles = in_fullest_columns(self.profiles) if self.sparse else (np.arange(self.d), self.profiles)
        extent, numeric = profiles[0].extent, int(np.searchsorted(columns, self.metric_options.n_numeric))

        def named(chosen: Array) -> str:
            names = self.train.columns.names
            return (
                f"column{'s' * (len(columns[chosen]) > 1)} {quote_few([names[column] for column in columns[chosen]])}"
            )

        if (empty := extent.present == 0).any():
            self.note(f"No training row has a value in {named(empty)}.")
        if self.scale == "minmax" and len(squeezed := flattened_columns(profiles[0], numeric)):
            self.warn(
                f"Outliers flatten {named(squeezed)} under minmax: nine rows in ten lie within 2% of the range. "
                f"Check those values, or try {option('scale', 'standard', bare=True)}."
            )
        if compares_sets and (empty := (profiles[1].extent.present == 0) & (extent.present > 0)).any():
            self.warn(f"No new row has a value in {named(empty)}. Fill it in, or use {option('drop')}.")
        if compares_sets and len(moved := shifted_columns(extent, profiles[1], numeric)):
            self.warn(
                f"Most new rows lie far outside the training range in {named(moved)}. "
                "Check that both sets have the same units."
            )


def target_variable(examples: Examples, prefix: str = "") -> dict[str, Array]:
    """Return the variable `label`, or in regression `target`, under a prefix such as `train_`."""
    if examples.numbers is None:
        return {f"{prefix}label": examples.label}
    return {f"{prefix}target": np.where(examples.label < 0, np.nan, examples.numbers[examples.label])}


def _resolve_scale(train: Examples, settings: StudyOptions) -> str:
    definition = metric_named(settings.metric)
    if definition.scale:
        return definition.scale
    automatic = "minmax" if train.columns.tabular and not definition.unit_rows else "none"
    scale = automatic if settings.scale == "auto" else settings.scale
    if settings.missing == "max" and (definition.unit_rows or scale != "minmax"):
        raise EverykError(
            "missing=max needs scale=minmax and a metric other than cosine or correlation, since it counts a missing "
            "value as the whole range."
        )
    return scale


@cache
def _versions() -> str:
    return json.dumps({name: version(name) for name in ("everyk", "numpy", "numba", "dask", "xarray", "zarr")})
