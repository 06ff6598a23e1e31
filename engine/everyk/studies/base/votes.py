"""Letting the neighbours that were found in a split vote on classes, or estimate numbers."""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.execution.splits import Split
from everyk.options.studies import Voting
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.studies.base.data import StudyExamples
from everyk.voting.averages import estimate
from everyk.voting.counts import TemporalCounts, class_sizes, summable
from everyk.voting.one_pass import VoteResults
from everyk.voting.rules import needs_next_neighbour
from everyk.voting.voters import Voters
from everyk.voting.votes import ClassCounts, vote
from everyk.voting.weights import RowWeights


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
    pairs: int = field(default=0, kw_only=True)
    """If the rows have weights, the number of distinct pairs of a label and a weight."""

    @classmethod
    def of(cls, data: StudyExamples, settings: Voting, k: tuple[int, ...], rules: tuple[str, ...]) -> Self:
        pairs = data.row_weights.pairs.size if data.row_weights else 0
        return cls(settings, k, rules, data.train.label_count, data.columns, len(data.evaluated), pairs=pairs)

    @property
    def sees_next(self) -> bool:
        """Whether any rule needs the distance to neighbour k + 1."""
        return needs_next_neighbour(self.rules)

    @property
    def depth(self) -> int:
        return self.k[-1] + self.sees_next

    @property
    def tie_labels(self) -> tuple[str, int]:
        return ("train_pair", self.pairs) if self.pairs else ("train_label", self.classes)

    @property
    def query_bytes(self) -> int:
        return (112 if self.pairs else 16) * self.depth + 16 * len(self.k) * len(self.rules) + 64

    def voters(self, neighbours: Neighbours, rows: Array | RowWeights) -> Voters:
        """Return the neighbours as the rules see them. `rows` holds the label, and any weight, of each searched row."""
        if isinstance(rows, RowWeights):
            return rows.voters(neighbours, self.k[-1], self.sees_next, self.columns)
        return Voters.of(neighbours, TieLabels(rows, self.classes), self.k[-1], self.sees_next, self.columns)

    def rows_of(self, split: Split) -> Array | RowWeights:
        """Return a split's training rows as `voters` takes them."""
        if not self.pairs:
            return split.vector("train_label")
        pairs, vector = TieLabels(split.vector("train_pair"), self.pairs), split.inputs.vector
        return RowWeights(pairs, vector("pair_label"), vector("pair_weight"), self.classes)

    def estimate(self, split: Split, neighbours: Neighbours) -> Array:
        """Return the (query, k, rule) estimates of a numeric target."""
        voters = self.voters(neighbours, self.rows_of(split))
        return estimate(self.settings, self.k, self.rules, voters, split.inputs.vector("distinct_targets"))

    def classify(self, split: Split, queries: Array, neighbours: Neighbours, shares: bool = False) -> VoteResults:
        """Return the verdicts on some queries. With `shares`, they include every class's fraction of the vote."""
        voters = self.voters(neighbours, self.rows_of(split))
        return self.count_votes(split, queries, voters, split.of_queries("label", queries), shares)

    def count_votes(
        self,
        split: Split,
        queries: Array,
        voters: Voters,
        label: Array,
        shares: bool = False,
        seeds: Array | None = None,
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
            own = split.of_queries("pair", queries) if self.pairs and split.source == "train" else label
            excluded = np.where(split.is_training(queries), own, self.pairs or self.classes)
        example = split.of_queries("row", queries) if seeds is None else seeds  # It seeds a random tie-break.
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
        classes, label, weight = self.classes, split.vector("train_label"), split.weights()
        sizes, weight = class_sizes(label, weight, classes), np.ones(len(label)) if weight is None else summable(weight)
        if split.apart:
            ours, theirs = (split.inputs.vector(f"{matrix}_{split.apart}") for matrix in ("train", split.source))
            shape = (max(ours.max(), theirs.max()) + 1, classes)
            return ClassCounts(sizes, csr_array((weight, (ours[split.rows], label)), shape))
        # A query that is a training row excludes one row with its own tie label; the others exclude none.
        name, count = self.tie_labels
        row = np.zeros(count, np.intp)
        row[split.vector(name)] = np.arange(len(label))
        return ClassCounts(sizes, csr_array((weight[row], (np.arange(count), label[row])), (count + 1, classes)))

    def earlier_counts(self, split: Split, queries: Array, voters: Voters) -> ClassCounts:
        """Count the classes among the rows that may vote for each query of a split by time."""
        rows = (split.vector("train_label"), split.vector("train_time"), split.training_groups(), self.classes)
        earlier_rows = split.inputs.keep("earlier rows", partial(TemporalCounts.of, *rows, split.weights()))
        sizes = split.inputs.keep("class sizes", partial(class_sizes, rows[0], split.weights(), self.classes))
        group = split.of_queries(split.apart, queries) if split.apart else None
        return ClassCounts.earlier(sizes, earlier_rows, voters, split.of_queries("time", queries), group)
