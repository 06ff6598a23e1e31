"""The kNN model that a tuning tries many times over, each time within one step and under another metric."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import vstack

from everyk.arrays import Array, read_rows
from everyk.execution.inputs import TaskInputs
from everyk.execution.splits import Split
from everyk.metrics.fitted import FittedMetric
from everyk.options.studies import Voting
from everyk.search.backends import BACKENDS
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.voting.averages import estimate
from everyk.voting.counts import TemporalCounts
from everyk.voting.one_pass import VoteResults
from everyk.voting.rules import needs_next_neighbour
from everyk.voting.voters import Voters
from everyk.voting.votes import ClassCounts, vote

SMALL_SEARCH = 1 << 30
"""A search of fewer differences is over before the best back end could be chosen and built."""


@dataclass(frozen=True)
class Knn:
    """Searches and votes among the rows of `train`, which are always given as rising positions."""

    inputs: TaskInputs
    voting: Voting
    labels: int
    """The number of classes, or of distinct targets."""
    is_regression: bool
    grouped: bool
    """Whether the vector `train_unit` holds groups or folds whose rows must not vote for each other."""
    collapse: bool
    """Whether the rows have many duplicates."""

    @property
    def label(self) -> Array:
        return self.inputs.vector("train_label")

    @property
    def unit(self) -> Array | None:
        return self.inputs.vector("train_unit") if self.grouped else None

    def split(self, training: Array) -> Split:
        return Split(self.inputs, training=training, apart="unit" if self.grouped else None)

    def features(self, rows: Array) -> Array:
        return np.asarray(read_rows(self.inputs.matrix("train"), rows))

    def targets(self, rows: Array) -> Array:
        """Return the rows' classes as integers, or their numbers as floats."""
        return self.inputs.vector("distinct_targets")[self.label[rows]] if self.is_regression else self.label[rows]

    def class_weights(self, training: Array, rows: Array) -> Array:
        """Return the weight of each row's class among the `training` rows, scaled to a mean of 1."""
        if self.is_regression:
            return np.ones(len(rows))
        weight = np.array(self.voting.class_weights(self._class_sizes(training).tolist()))[self.label[rows]]
        return np.asarray(weight / weight.mean())

    def in_memory(self, rows: Array) -> Self:
        """Return the model of just these rows, copied into memory, where their positions count from 0."""
        names = ("train_row", "train_label", *["train_unit"] * self.grouped)
        held = {"train": self.features(rows), **{name: self.inputs.vector(name)[rows] for name in names}}
        held |= {"distinct_targets": self.inputs.vector("distinct_targets")} if self.is_regression else {}
        return replace(self, inputs=TaskInputs(self.inputs.budget, held, run_id=self.inputs.run_id))

    def neighbours(self, metric: FittedMetric, training: Array, queries: Array, depth: int) -> Neighbours:
        """Find the queries' neighbours, as positions in `training`."""
        split, backend = self.split(training), None
        if (
            len(training) * len(queries) * (metric.n_columns + 16) < SMALL_SEARCH
            and self.inputs.budget.device != "cuda"
        ):
            backend = [each for each in BACKENDS if each.supports(metric)][-1]
        index = split.index(metric, self._tie_labels(training), backend, self.collapse)
        return index.search(split.points(metric, queries), depth)

    def voters(self, metric: FittedMetric, training: Array, queries: Array, k: int, rules: Sequence[str]) -> Voters:
        neighbours = self.neighbours(metric, training, queries, k + needs_next_neighbour(rules))
        return Voters.of(neighbours, self._tie_labels(training), k, needs_next_neighbour(rules), metric.n_columns)

    def classify(
        self,
        voters: Voters,
        k: tuple[int, ...],
        rules: tuple[str, ...],
        training: Array,
        queries: Array,
        shares: bool = False,
        period: Array | None = None,
    ) -> VoteResults:
        """Let the voters decide. Given each row's `period`, the classes' sizes count only those of earlier periods."""
        counts, group = ClassCounts(self._class_sizes(training)), None
        if period is not None:
            rows = TemporalCounts.of(self.label[training], period[training], None, self.labels)
            counts = ClassCounts.earlier(counts.sizes, rows, voters, period[queries], None)
            group = np.arange(len(queries))
        label, example = self.label[queries], self.inputs.vector("train_row")[queries]
        return vote(self.voting, k, rules, counts, voters, label=label, example=example, group=group, shares=shares)

    def estimate(self, voters: Voters, k: tuple[int, ...], rules: tuple[str, ...]) -> Array:
        return estimate(self.voting, k, rules, voters, self.inputs.vector("distinct_targets"))

    def _tie_labels(self, training: Array) -> TieLabels:
        return TieLabels(self.label[training], self.labels)

    def _class_sizes(self, rows: Array) -> Array:
        return np.bincount(self.label[rows], minlength=self.labels)


def with_weights(metric: FittedMetric, weights: Array) -> FittedMetric:
    """Weigh a metric's columns. Those of weight 0 are left out, wherever that changes no distance."""
    if (weights == 1).all():
        return metric
    if weights.all() or metric.definition.takes == "varied numbers":  # A column of zeros moves a row's mean.
        return metric.with_weights(weights)
    return metric.with_weights(weights).with_columns(np.flatnonzero(weights))


def stack_voters(parts: Sequence[Voters]) -> Voters:
    """Put the queries of several searches one after the other."""
    next_distance = [part.next_distance for part in parts if part.next_distance is not None]
    return Voters(
        np.concatenate([part.label for part in parts]),
        np.concatenate([part.distance for part in parts]),
        vstack([part.further_ties for part in parts], "csr"),
        np.concatenate(next_distance) if next_distance else None,
        parts[0].columns,
    )
