"""Letting the neighbours that were found in a split vote on classes, or estimate numbers."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from everyk.arrays import Array
from everyk.execution.splits import Split
from everyk.options.studies import Voting
from everyk.search.neighbours import Neighbours, TieLabels, count_pairs
from everyk.studies.base.data import StudyExamples
from everyk.voting.averages import estimate
from everyk.voting.counts import TemporalCounts
from everyk.voting.one_pass import VoteResults
from everyk.voting.rules import needs_next_neighbour
from everyk.voting.voters import Voters
from everyk.voting.votes import ClassCounts, vote


@dataclass(frozen=True)
class Votes:
    """The values of k and the rules that a study tries. The reductions of sweeps and predictions derive from it."""

    settings: Voting
    k: tuple[int, ...]
    rules: tuple[str, ...]
    classes: int
    """The number of classes, or in regression of distinct targets."""
    columns: int
    examples: int

    @classmethod
    def of(cls, data: StudyExamples, settings: Voting, k: tuple[int, ...], rules: tuple[str, ...]) -> Self:
        return cls(settings, k, rules, data.train.label_count, data.columns, len(data.evaluated))

    @property
    def sees_next(self) -> bool:
        """Whether any rule needs the distance to neighbour k + 1."""
        return needs_next_neighbour(self.rules)

    @property
    def depth(self) -> int:
        return self.k[-1] + self.sees_next

    @property
    def tie_labels(self) -> tuple[str, int]:
        return "train_label", self.classes

    @property
    def query_bytes(self) -> int:
        return 16 * self.depth + 16 * len(self.k) * len(self.rules) + 64

    def voters(self, neighbours: Neighbours, label: Array) -> Voters:
        """Return the neighbours as the rules see them. `label` holds the label of each row that was searched."""
        return Voters.of(neighbours, TieLabels(label, self.classes), self.k[-1], self.sees_next, self.columns)

    def estimate(self, split: Split, neighbours: Neighbours) -> Array:
        """Return the (query, k, rule) estimates of a numeric target."""
        voters = self.voters(neighbours, split.vector("train_label"))
        return estimate(self.settings, self.k, self.rules, voters, split.inputs.vector("distinct_targets"))

    def classify(self, split: Split, queries: Array, neighbours: Neighbours, shares: bool = False) -> VoteResults:
        """Return the verdicts on some queries. With `shares`, they include every class's fraction of the vote."""
        voters = self.voters(neighbours, split.vector("train_label"))
        return self.count_votes(split, queries, voters, split.of_queries("label", queries), shares)

    def count_votes(
        self, split: Split, queries: Array, voters: Voters, label: Array, shares: bool = False
    ) -> VoteResults:
        """Return the verdicts of some voters on queries that have the classes `label`.

        A tied vote may go to the larger class, and class weights depend on the classes' sizes. Ties, and by time the
        weights, count only the rows that may vote for the query, so each names its own row of `ClassCounts.excluded`.
        """
        counts = split.inputs.keep(("class counts", split.key, split.source), partial(self._class_counts, split))
        if split.timed:
            excluded, counts = np.arange(len(queries)), self.earlier_counts(split, queries, voters)
        elif split.apart:
            excluded = split.of_queries(split.apart, queries)
        else:
            excluded = np.where(split.is_training(queries), label, self.classes)
        example = split.of_queries("row", queries)
        return vote(
            self.settings,
            self.k,
            self.rules,
            counts,
            voters,
            label=label,
            example=example,
            group=excluded,
            shares=shares,
        )

    def _class_counts(self, split: Split) -> ClassCounts:
        classes, label = self.classes, split.vector("train_label")
        sizes = np.bincount(label, minlength=classes)
        if (
            split.apart is None
        ):  # A query that is a training row excludes one row of its class; the others exclude none.
            return ClassCounts(sizes, count_pairs(np.arange(classes), np.arange(classes), (classes + 1, classes)))
        ours, theirs = (split.inputs.vector(f"{matrix}_{split.apart}") for matrix in ("train", split.source))
        return ClassCounts(sizes, count_pairs(ours[split.rows], label, (max(ours.max(), theirs.max()) + 1, classes)))

    def earlier_counts(self, split: Split, queries: Array, voters: Voters) -> ClassCounts:
        """Count the classes among the rows that may vote for each query of a split by time."""
        rows = (split.vector("train_label"), split.vector("train_time"), split.training_groups(), self.classes)
        earlier_rows = split.inputs.keep("earlier rows", partial(TemporalCounts.of, *rows))
        sizes = split.inputs.keep("class sizes", partial(np.bincount, rows[0], minlength=self.classes))
        group = split.of_queries(split.apart, queries) if split.apart else None
        return ClassCounts.earlier(sizes, earlier_rows, voters, split.of_queries("time", queries), group)
