"""Labelled training rows that vote on the neighbours found among them."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.execution.splits import TrainingRows
from everyk.options.studies import Voting
from everyk.search.neighbours import Neighbours, TieLabels, counted
from everyk.studies.base.study_examples import StudyExamples
from everyk.voting.pasts import Pasts
from everyk.voting.rules import sees_next
from everyk.voting.verdicts import Verdicts
from everyk.voting.voters import Voters
from everyk.voting.votes import ClassCounts, vote


@dataclass(frozen=True)
class Votes:
    """The settings of a vote: the part of a reduction that all studies with a target share."""

    settings: Voting
    k: tuple[int, ...]
    rules: tuple[str, ...]
    classes: int
    """In regression, the distinct targets."""
    columns: int
    examples: int

    @classmethod
    def of(cls, data: StudyExamples, settings: Voting, k: tuple[int, ...], rules: tuple[str, ...]) -> Self:
        return cls(settings, k, rules, data.train.label_count, data.columns, len(data.evaluated))

    @property
    def sees_next(self) -> bool:
        return sees_next(self.rules)

    @property
    def depth(self) -> int:
        return self.k[-1] + self.sees_next

    @property
    def tie_labels(self) -> tuple[str, int]:
        return "train_label", self.classes

    @property
    def query_bytes(self) -> int:
        return 16 * self.depth + 16 * len(self.k) * len(self.rules) + 64

    def voters(self, found: Neighbours, label: Array) -> Voters:
        """`label` is that of each row that was searched."""
        return Voters.of(found, TieLabels(label, self.classes), self.k[-1], self.sees_next, self.columns)


@dataclass(frozen=True)
class FittedClassifier:
    training: TrainingRows
    votes: Votes

    @property
    def label(self) -> Array:
        return self.training.vector("train_label")

    def vote(self, found: Neighbours, source: str, asked: Array, shares: bool = False) -> Verdicts:
        """The verdicts on the rows `asked` of the matrix `source`. With `shares`, every class's share too."""
        label = self.training.inputs.vector(f"{source}_label")[asked]
        return self._vote(self.votes.voters(found, self.label), label, source, asked, shares)

    def is_right(self, found: Neighbours, source: str, asked: Array, shuffle: int) -> Array:
        """(m, k, rule) under `ties=order`, in a numbered shuffle of all labels. Shuffle 0 leaves them as they are."""

        def labels(name: str, rows: Array) -> Array:
            vector = self.training.inputs.vector(f"{name}_{'shuffled' if shuffle else 'label'}")
            return vector.take(rows + shuffle, mode="wrap")

        k, label = self.votes.k[-1], labels(source, asked)
        voters = Voters(labels("train", self.training.rows[found.row[:, :k]]), found.distance[:, :k])
        return np.asarray(self._vote(voters, label, source, asked).predicted == label[:, None, None])

    def _vote(self, voters: Voters, label: Array, source: str, asked: Array, shares: bool = False) -> Verdicts:
        training, votes, inputs, without = self.training, self.votes, self.training.inputs, self.training.without
        counts = inputs.keep(("class counts", without, training.exclusion, source), partial(self._counts, source))
        if training.timed:
            group, counts = np.arange(len(asked)), self._in_past(counts.sizes, voters, source, asked)
        elif training.exclusion:
            group = inputs.vector(f"{source}_{training.exclusion}")[asked]
        else:
            is_voter = source == "train" and (without is None or inputs.vector(without[0])[asked] != without[1])
            group = np.where(is_voter, label, votes.classes)
        return vote(
            votes.settings,
            votes.k,
            votes.rules,
            counts,
            voters,
            label=label,
            example=inputs.vector(f"{source}_row")[asked],
            group=group,
            shares=shares,
        )

    def _in_past(self, sizes: Array, voters: Voters, source: str, asked: Array) -> ClassCounts:
        """Each query excludes the rows outside its past, as far as their classes have a vote."""
        training, inputs, classes = self.training, self.training.inputs, self.votes.classes
        own, asking = (inputs.vector(f"{name}_group") if training.exclusion else None for name in ("train", source))
        pasts = inputs.keep("pasts", lambda: Pasts.of(self.label, training.vector("train_time"), own, classes))
        m, depth = voters.label.shape
        voting = counted(np.arange(m).repeat(depth), voters.label.ravel(), (m, classes))
        voting = voting if voters.edge is None else voting + voters.edge
        query, label = asked.repeat(np.diff(voting.indptr)), voting.indices
        earlier = pasts.count(label, inputs.vector(f"{source}_time")[query], None if asking is None else asking[query])
        return ClassCounts(sizes, csr_array((sizes[label] - earlier, label, voting.indptr), voting.shape))

    def _counts(self, source: str) -> ClassCounts:
        training, classes = self.training, self.votes.classes
        sizes = np.bincount(self.label, minlength=classes)
        if training.exclusion is None:  # A query that is one of the rows excludes one row of its class.
            return ClassCounts(sizes, counted(np.arange(classes), np.arange(classes), (classes + 1, classes)))
        group, asking = (training.inputs.vector(f"{name}_{training.exclusion}") for name in ("train", source))
        shape = (max(group.max(), asking.max()) + 1, classes)
        return ClassCounts(sizes, counted(group[training.rows], self.label, shape))
