"""Training rows that a step searches by itself, many times over, under metrics of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.sparse import vstack

from everyk.arrays import Array, pieces
from everyk.execution.reference import Reference
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions
from everyk.options.studies import Voting
from everyk.search.backends import BACKENDS
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.voting.averages import estimate
from everyk.voting.rules import sees_next
from everyk.voting.verdicts import Verdicts
from everyk.voting.voters import Voters
from everyk.voting.votes import ClassCounts, vote

SMALL = 1 << 30
"""A search of fewer differences is over before the best back end could be chosen and built."""


@dataclass(frozen=True)
class LabelledRows:
    """The matrix `train` with its targets. Rows are given as rising positions in it."""

    inputs: TaskInputs
    voting: Voting
    labels: int
    """The classes, or the distinct targets."""
    is_regression: bool
    grouped: bool
    """Whether `train_unit` holds exclusion groups. Otherwise a row excludes only itself."""
    collapse: bool

    @property
    def label(self) -> Array:
        return self.inputs.vector("train_label")

    @property
    def unit(self) -> Array | None:
        return self.inputs.vector("train_unit") if self.grouped else None

    def target(self, rows: Array) -> Array:
        """Classes as integers, or numbers as floats."""
        return self.inputs.vector("distinct_targets")[self.label[rows]] if self.is_regression else self.label[rows]

    def worth(self, training: Array, rows: Array) -> Array:
        """The class weight of each of `rows`, with a mean of 1."""
        if self.is_regression:
            return np.ones(len(rows))
        weight = np.array(self.voting.class_weights(self._sizes(training).tolist()))[self.label[rows]]
        return np.asarray(weight / weight.mean())

    def values(self, rows: Array) -> Array:
        return np.concatenate(list(pieces(self.inputs.matrix("train"), rows)))

    def loaded(self, rows: Array) -> Self:
        """Just these rows, in memory, at the positions from 0."""
        names = ("train_row", "train_label", *["train_unit"] * self.grouped)
        held = {"train": self.values(rows), **{name: self.inputs.vector(name)[rows] for name in names}}
        held |= {"distinct_targets": self.inputs.vector("distinct_targets")} if self.is_regression else {}
        return replace(self, inputs=TaskInputs(self.inputs.budget, held, run=self.inputs.run))

    def fit(self, options: MetricOptions, rows: Array) -> FittedMetric:
        return options.fit(partial(pieces, self.inputs.matrix("train"), rows))

    def search(self, metric: FittedMetric, reference: Array, asked: Array, depth: int) -> Neighbours:
        """Neighbours are positions in `reference`."""
        unit, labels = self.unit, TieLabels(self.label[reference], self.labels)
        is_small = len(reference) * len(asked) * (metric.n_columns + 16) < SMALL
        is_plain = is_small and self.inputs.budget.device != "cuda"
        backend = [each for each in BACKENDS if each.serves(metric)][-1] if is_plain else None
        group, asking = (None, asked) if unit is None else (unit[reference], unit[asked])
        searched = Reference(self.inputs, metric, reference, labels, group, backend, self.collapse)
        return searched.search(self.inputs.points("train", asked, metric, asking), depth)

    def voters(self, metric: FittedMetric, reference: Array, asked: Array, k: int, rules: Sequence[str]) -> Voters:
        found = self.search(metric, reference, asked, k + sees_next(rules))
        return Voters.of(found, TieLabels(self.label[reference], self.labels), k, sees_next(rules), metric.n_columns)

    def vote(
        self,
        voters: Voters,
        k: tuple[int, ...],
        rules: tuple[str, ...],
        training: Array,
        asked: Array,
        shares: bool = False,
    ) -> Verdicts:
        counts, example = ClassCounts(self._sizes(training)), self.inputs.vector("train_row")[asked]
        return vote(self.voting, k, rules, counts, voters, label=self.label[asked], example=example, shares=shares)

    def estimate(self, voters: Voters, k: tuple[int, ...], rules: tuple[str, ...]) -> Array:
        return estimate(self.voting, k, rules, voters, self.inputs.vector("distinct_targets"))

    def _sizes(self, rows: Array) -> Array:
        return np.bincount(self.label[rows], minlength=self.labels)


def under(metric: FittedMetric, weights: Array) -> FittedMetric:
    """The metric with weights. Columns that count for nothing are left out, where that changes no distance."""
    if (weights == 1).all():
        return metric
    if weights.all() or metric.definition.takes == "varied numbers":  # A column of zeros moves a row's mean.
        return metric.weighted(weights)
    return metric.weighted(weights).narrowed(np.flatnonzero(weights))


def joined(parts: Sequence[Voters]) -> Voters:
    """The voters of several searches, one after the other."""
    following = [part.next_distance for part in parts if part.next_distance is not None]
    return Voters(
        np.concatenate([part.label for part in parts]),
        np.concatenate([part.distance for part in parts]),
        vstack([part.edge for part in parts], "csr"),
        np.concatenate(following) if following else None,
        parts[0].columns,
    )
