"""What a study that searches starts from: checked examples with their features, and their metric."""

import hashlib
import logging
import math
from collections.abc import Collection, Hashable
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from everyk.arrays import PIECE, SPARSE_PIECE, Array, SparseRows, pieces, width_of
from everyk.data import Examples, limits
from everyk.data.examples import as_dense, as_sparse
from everyk.data.matrices import blank_warning
from everyk.data.table import quote_few
from everyk.errors import EverykError
from everyk.execution.pasts import past_sizes
from everyk.execution.plans import Workload
from everyk.execution.process import one_blas_thread
from everyk.execution.reference import row_bytes
from everyk.execution.steps import Cost
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions
from everyk.metrics.metric import metric_named
from everyk.metrics.quantiles import KNOTS, SORTED_VALUES
from everyk.metrics.sparse_fitting import SparseOptions
from everyk.options.studies import StudyOptions
from everyk.registry import study_named
from everyk.search.backends import choose_backend
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.budget import Budget
from everyk.search.disjoint import index_for
from everyk.search.duplicates import many_duplicates
from everyk.search.neighbours import TieLabels
from everyk.store.layout import Layout
from everyk.studies.base.input_form import in_metric_form, sparse_or_dense
from everyk.studies.base.input_warnings import (
    device_note,
    flattened_columns,
    in_fullest_columns,
    metric_warnings,
    shifted_columns,
)
from everyk.studies.base.profile import Profile, sparse_profile, written_hash
from everyk.studies.base.projection import principal_components
from everyk.studies.base.study_examples import Origin, StudyExamples
from everyk.studies.base.validation import column_weights

_FILLING = {"impute": "imputed", "category": "a category, or imputed if numeric", "max": "1 away from all others"}
TIE_BYTES = 40
"""A tied row's count is copied several times as the counts are added up."""


class StudyData(StudyExamples):
    def __init__(
        self, train: Examples, test: Examples | None, settings: StudyOptions, origin: Origin, quiet: bool = False
    ) -> None:
        self._settings, metric, takes = settings, settings.metric, metric_named(settings.metric).takes
        self.scale, keeps_empty = _scale(train, settings), settings.empty_rows == "keep"
        train = in_metric_form(sparse_or_dense(train, settings, self.scale), settings, training=True)
        self.sparse = isinstance(train.values, SparseRows)
        test = self.suited(test) if test else None
        super().__init__(train, test, settings, origin, quiet)
        self.d = len(train.columns.names)
        self.refuses_empty = metric_named(metric).unit_rows and self.scale == "none" and not keeps_empty
        profile = sparse_profile if self.sparse else partial(Profile.of, distances=takes == "distances")
        self.profiles = [profile(each, self.refuses_empty) for each in (train, test) if each]
        compact = all(examples.values.dtype.itemsize <= 4 for examples in (train, self.evaluated))
        gaps = any(profile.gaps for profile in self.profiles)
        self.metric_options = (SparseOptions if self.sparse else MetricOptions)(
            metric,
            self.scale,
            settings.missing,
            len(train.columns.numeric),
            self.d,
            gaps,
            compact,
            keeps_empty,
            settings.p,
            weights := column_weights(train, settings),
        )
        self.columns -= weights.count(0) if weights else 0
        checksums = [profile.checksum for profile in self.profiles]
        self.input_hash = lambda: hashlib.sha256(b"".join(each.result() for each in checksums)).hexdigest()
        self.resolved = {"scale": self.scale}
        self._device_noted = False
        self._describe(settings)

    def suited(self, examples: Examples) -> Examples:
        """Later rows, in the form that the metric takes. Refuses what does not suit it."""
        return in_metric_form((as_sparse if self.sparse else as_dense)(examples), self._settings, training=False)

    def layout(self, *arguments: Any, **named: Any) -> Layout:
        hashed_otherwise = self.sparse and self.d <= limits.COLUMNS and self.train.numbers is None
        former_hash = cache(partial(written_hash, self.train, self.test)) if hashed_otherwise else None
        return replace(super().layout(*arguments, **named), former_hash=former_hash)

    @cached_property
    def metric(self) -> FittedMetric:
        """Fitted on all training rows."""
        return self.metric_options.fit(partial(pieces, self.train.values), self.profiles[0].extent)

    @cached_property
    def width(self) -> int:
        """The room that a row takes in a search, in values."""
        return max(width_of(each.values) for each in (self.train, self.evaluated)) if self.sparse else self.metric.width

    def overview(self) -> dict[str, Array]:
        """The variables `first_copy`, `sample` and `projection` of the evaluated examples."""
        row, profile = self.evaluated.row, self.profiles[-1]
        profile = profile if self.asked is None else profile.of_rows(self.asked)
        if not len(profile.sample):
            return {"first_copy": row[profile.first_copy]}
        with one_blas_thread():
            projection = principal_components(self.metric, profile.sampled)
        return {"first_copy": row[profile.first_copy], "sample": row[profile.sample], "projection": projection}

    def k_within(self, asked: tuple[int, ...] | None, default: range, limit: int) -> tuple[int, ...]:
        """The k list, given that some example has only `limit` rows that may vote for it."""
        if limit < 1:
            raise EverykError(
                f"Some example of {self.train.name} has no row that may vote for it. "
                + ("None is earlier." if self.timed else "It needs more rows, or more than one group.")
            )
        if asked and asked[-1] > limit:
            raise EverykError(
                f"k={asked[-1]} is too large: only {limit} rows of {self.train.name} may vote for an example. "
                f"Keep k at {limit} or less."
            )
        if not asked and default[-1] > limit:
            self.note(f"Only {limit} rows may vote for an example, so k goes no higher.")
        return asked or tuple(k for k in default if k <= limit)

    @cached_property
    def many_duplicates(self) -> bool:
        return many_duplicates(self.profiles[0].first_copy)

    def most_excluded(self, fold: Array | None = None) -> int:
        """The most training rows that may not be the neighbours of one example."""
        own, asking = self.train.group, self.evaluated.group
        if fold is not None:
            return int(np.bincount(fold).max())
        if self.timed:
            return len(self.train) - int(past_sizes(self.train, self.evaluated).min())
        if own is None or asking is None:
            return 0 if self.test else 1
        return int(np.bincount(own, minlength=asking.max() + 1)[asking].max())

    def backend(self, size: SearchSize, metric: FittedMetric | None = None, device: str = "cpu") -> type[Backend]:
        """The back end for a search of these training rows, or of a part of them.

        Steps take the one for their budget's `device`. Chunks follow the CPU's, so that a store is the same on each.
        """
        metric = metric or self.metric
        self.note_device(device)
        with one_blas_thread():
            return choose_backend(metric, metric.points(self.profiles[0].sampled), size, device)

    def note_device(self, device: str) -> None:
        """Say once if the GPU will be of little or no use. It is no part of the stored notes."""
        if device != "cpu" and not self._device_noted:
            self._device_noted = True
            if text := device_note(self.metric, self.profiles[0].sampled, device):
                self.say(text, logging.WARNING if device == "cuda" else logging.INFO)

    def tie_bytes(self, depth: int, rows: int) -> int:
        """What a query's ties take among so many sparse `rows` if each is counted alone, to judge by the sample."""
        if not self.sparse:
            return 0
        n, metric = len(self.profiles[0].sample), self.metric
        sample, labels = metric.points(self.profiles[0].sampled, np.arange(n)), TieLabels.with_rest(np.arange(n), n)
        index = index_for(metric)(metric, sample, labels, choose_backend(metric, sample, SearchSize(n, n, 1, depth)))
        found = index.search(sample.take(slice(None, None, n // 256 + 1)), min(n, math.ceil(depth * n / rows)))
        return math.ceil(TIE_BYTES * float(found.ties.sum(axis=1).mean()) * rows / n)

    def block_rows(self, budget: Budget, size: SearchSize, backend: type[Backend], query_bytes: int, each: int) -> int:
        """The queries in a block, with `each` blocks for every thread. `query_bytes` is what the study adds to one."""
        query_bytes += 8 * self.width + 24 * size.depth + 96
        least = 128 if backend.prunes else 1024
        return budget.block_rows(size.queries, query_bytes, backend.operations(replace(size, queries=1)), each, least)

    def workload(
        self, inputs: TaskInputs, size: SearchSize, backend: type[Backend], blocks: int, block: int, searches: int
    ) -> Workload:
        """Of a search whose queries are spread over `blocks` blocks of `block` examples."""
        queries = block if size.queries == len(self.evaluated) else min(block, math.ceil(size.queries / blocks))
        each = row_bytes(inputs, self.metric, backend, all_rows=size.rows == len(self.train))
        return Workload(size, blocks, queries, backend, each, inputs.budget, searches, self.many_duplicates)

    def fitting_cost(self, fold: Hashable) -> Cost:
        """Of fitting the metric to some of the rows, a piece at a time. Their positions and labels are kept."""
        rows, keeps = self.train.values, ((("rows", fold), 12 * len(self.train)),)
        if isinstance(rows, SparseRows):
            learnt = len(self.profiles[0].extent.present) * self.metric_options.learns
            return Cost(96 * min(SPARSE_PIECE, rows.entries) + 32 * len(rows) + 256 * learnt, 48 * learnt, keeps)
        piece = min(PIECE // rows.dtype.itemsize, len(self.train) * self.d)
        sums = self.metric.fill is not None or self.scale == "standard"
        n, p = len(self.train), self.metric_options.n_numeric
        sorting = 16 * min(n * p, max(n, SORTED_VALUES)) + 24 * n if self.scale in ("rank", "robust") else 0
        return Cost(piece * (48 if sums else 16) + sorting, 48 * self.d + 16 * KNOTS * len(self.metric.ranks), keeps)

    def _describe(self, settings: StudyOptions) -> None:
        definition = metric_named(settings.metric)
        filling = _FILLING[settings.missing]
        gaps = f"; missing values are {'left out' if definition.skips_missing else filling}"
        scale = "" if definition.scale else f", scale {self.scale}"
        power = f" with p={settings.p:g}" * (settings.metric == "minkowski")
        weighted = ", with weights of the columns" * bool(settings.weights)
        self.note(f"Metric {settings.metric}{power}{scale}{weighted}{gaps if self.metric_options.gaps else ''}.")
        for profile, noun in zip(self.profiles, ("training rows" if self.test else "rows", "new rows"), strict=False):
            if len(profile.blank):
                self.note(blank_warning(profile.blank, len(profile.first_copy), noun), logging.WARNING)
        for warning in metric_warnings(self.train, self.profiles[0].extent, settings):
            self.note(warning, logging.WARNING)
        if (
            definition.takes == "numbers"
            and self.scale == "none"
            and (count := sum(each.empty for each in self.profiles))
        ):
            self.note(f"Rows of zeros, each 1 away from every other row: {count:,}.")
        is_study = hasattr(settings, "kind")  # The transformer's options are no study's.
        if (
            is_study and not self.test and "neighbour" not in study_named(settings.kind).variables
        ):  # Its tables cannot tell.
            first_copy = self.profiles[0].first_copy
            if (copied := np.count_nonzero(np.bincount(first_copy)[first_copy] > 1)) > len(first_copy) / 100:
                self.note(f"{copied:,} rows have an exact copy. `everyk sweep` tells whether that moves the score.")
        compared = bool(self.test) and self.train.columns.tabular and definition.takes != "distances"
        if compared or self.scale == "minmax" or self.metric_options.gaps:
            self._describe_columns(compared)

    def _describe_columns(self, compared: bool) -> None:
        columns, profiles = in_fullest_columns(self.profiles) if self.sparse else (np.arange(self.d), self.profiles)
        names, extent = self.train.columns.names, profiles[0].extent
        p = int(np.searchsorted(columns, self.metric_options.n_numeric))

        def named(chosen: Array) -> str:
            return _columns([names[column] for column in columns[chosen]])

        if (empty := extent.present == 0).any():
            self.note(f"No training row has a value in {named(empty)}.")
        if self.scale == "minmax" and len(squeezed := flattened_columns(profiles[0], p)):
            self.note(
                f"Outliers flatten {named(squeezed)} under minmax: nine rows in ten lie within "
                "2% of the range. Check those values, or try --scale standard.",
                logging.WARNING,
            )
        if compared and (empty := (profiles[1].extent.present == 0) & (extent.present > 0)).any():
            self.note(f"No new row has a value in {named(empty)}. Fill it in, or use --drop.", logging.WARNING)
        if compared and len(moved := shifted_columns(extent, profiles[1], p)):
            self.note(
                f"Most new rows lie far outside the training range in {named(moved)}. "
                "Check that both sets have the same units.",
                logging.WARNING,
            )


def _scale(train: Examples, settings: StudyOptions) -> str:
    """What `auto` comes to."""
    definition = metric_named(settings.metric)
    if definition.scale:
        return definition.scale
    unit = definition.unit_rows
    scale = settings.scale if settings.scale != "auto" else "minmax" if train.columns.tabular and not unit else "none"
    if settings.missing == "max" and (unit or scale != "minmax"):
        raise EverykError(
            "missing=max needs scale=minmax and a metric other than cosine or correlation, since it counts a gap as "
            "the whole range."
        )
    return scale


def _columns(names: Collection[str]) -> str:
    return f"column{'s' * (len(names) > 1)} {quote_few(names)}"
