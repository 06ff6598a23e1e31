"""Labelled training rows that vote on the neighbours found among them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.options.studies import Voting
from everyk.search.neighbours import Neighbours, counted
from everyk.studies.training_rows import TrainingRows
from everyk.voting.votes import ClassCounts, Verdicts, vote


@dataclass(frozen=True)
class Votes:
    """The settings of a vote: the part of a reduction that all classifying studies share."""

    settings: Voting
    k: tuple[int, ...]
    rules: tuple[str, ...]
    classes: int

    @property
    def depth(self) -> int:
        return self.k[-1]

    @property
    def tie_labels(self) -> tuple[str, int]:
        return "train_label", self.classes

    @property
    def query_bytes(self) -> int:
        return 16 * self.depth + 16 * len(self.k) * len(self.rules) + 64


@dataclass(frozen=True)
class FittedClassifier:
    training: TrainingRows
    votes: Votes

    @property
    def label(self) -> Array:
        return self.training.vector("train_label")

    def vote(self, found: Neighbours, source: str, asked: Array, shares: bool = False) -> Verdicts:
        """The verdicts on the rows `asked` of the matrix `source`. With `shares`, every class's share too."""
        training, votes, inputs = self.training, self.votes, self.training.inputs
        label, without = inputs.vector(f"{source}_label")[asked], training.without
        if training.exclusion:
            group = inputs.vector(f"{source}_{training.exclusion}")[asked]
        else:
            is_voter = source == "train" and (without is None or inputs.vector(without[0])[asked] != without[1])
            group = np.where(is_voter, label, votes.classes)
        counts = inputs.keep(("class counts", without, training.exclusion, source), partial(self._counts, source))
        return vote(
            votes.settings,
            votes.k,
            votes.rules,
            counts,
            self.label.take(found.row),
            found.distance,
            label=label,
            example=inputs.vector(f"{source}_row")[asked],
            edge=found.ties,
            group=group,
            shares=shares,
        )

    def _counts(self, source: str) -> ClassCounts:
        training, classes = self.training, self.votes.classes
        sizes = np.bincount(self.label, minlength=classes)
        if training.exclusion is None:  # A query that is one of the rows excludes one row of its class.
            return ClassCounts(sizes, counted(np.arange(classes), np.arange(classes), (classes + 1, classes)))
        group, asking = (training.inputs.vector(f"{name}_{training.exclusion}") for name in ("train", source))
        shape = (max(group.max(), asking.max()) + 1, classes)
        return ClassCounts(sizes, counted(group[training.rows], self.label, shape))
