"""What a model makes of one block's neighbours. Each result has a row for each query, which depends on no other query.

Whatever has a value for each class is a CSR matrix, so that its cost follows the neighbours and not the classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.execution.splits import Split
from everyk.search.neighbours import Neighbours
from everyk.studies.base.data import StudyExamples
from everyk.studies.base.votes import Votes
from everyk.studies.sweep import Sweep
from everyk.voting.weights import RowWeights

CLASS_DEPTH, NUMBER_DEPTH = 64, 32
"""The calibration features look at this many neighbours, unless k is larger."""

MakeReduction = Callable[[StudyExamples, Sweep], "BlockReduction"]
"""Makes a member's reduction from its rows and its settings, as `BlockReduction.of_member` does."""


class Output(NamedTuple):
    """The type of one variable of a reduction. By default it has one value for each query."""

    dtype: Any
    by_place: bool = False
    """Whether it has a value for each of the reduction's `places`."""
    is_sparse: bool = False
    """Whether it is a CSR matrix of (queries, classes), with sorted indices."""


NUMBER, BY_CLASS = Output(np.float64), Output(np.float64, is_sparse=True)


class BlockReduction(Votes, ABC):
    """The reduction of one member, with its one k and one rule."""

    @classmethod
    def of_member(cls, data: StudyExamples, settings: Sweep, **own: Any) -> Self:
        """Make the reduction for a member's settings. `own` has the fields that a subclass adds."""
        assert settings.k is not None
        return replace(cls.of(data, settings, settings.k, settings.rules), **own)

    @property
    @abstractmethod
    def variables(self) -> dict[str, Output]:
        """The variables that it returns."""

    @property
    def places(self) -> int:
        return self.k[-1]

    @abstractmethod
    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Nearest(BlockReduction):
    """Gives the `count` nearest rows' positions and distances."""

    count: int = 1

    @property
    def places(self) -> int:
        return self.count

    @property
    def depth(self) -> int:
        return self.count

    @property
    def variables(self) -> dict[str, Output]:
        return {"voter": Output(np.int32, by_place=True), "voter_distance": Output(np.float64, by_place=True)}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Any]:
        return {"voter": neighbours.row, "voter_distance": neighbours.distance}


class Classes(BlockReduction):
    """Gives the winning class, or -1 if the vote is undecided; the classes' `fractions`; and the least `distance`."""

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 48 * self.depth

    @property
    def variables(self) -> dict[str, Output]:
        return {"predicted": Output(np.int32), "fractions": BY_CLASS, "distance": NUMBER}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Any]:
        voters, nearest = self.voters(neighbours, self.rows_of(split)), neighbours.distance[:, 0].copy()
        # A row's nearest neighbour seeds its random tie-break, since its place in the batch must not.
        seeds, label = nearest.view(np.int64) + neighbours.row[:, 0], split.of_queries("label", queries)
        verdicts = self.count_votes(split, queries, voters, label, shares=True, seeds=seeds)
        return {"predicted": verdicts.predicted[:, 0, 0], "fractions": verdicts.fractions, "distance": nearest}


class Numbers(BlockReduction):
    """Gives the estimate as `predicted`, and the least `distance`."""

    @property
    def variables(self) -> dict[str, Output]:
        return {"predicted": NUMBER, "distance": NUMBER}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Any]:
        return {"predicted": self.estimate(split, neighbours)[:, 0, 0], "distance": neighbours.distance[:, 0].copy()}


class ClassesWithCloseness(Classes):
    """Adds the calibration feature `closeness`: the `_nearness` of each class's nearest row."""

    @property
    def depth(self) -> int:
        return max(super().depth, CLASS_DEPTH)

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 64 * self.depth

    @property
    def variables(self) -> dict[str, Output]:
        return super().variables | {"closeness": BY_CLASS}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Any]:
        rows = self.rows_of(split)
        copies = rows.repeat(neighbours) if isinstance(rows, RowWeights) else neighbours
        nearness, m = _nearness(copies), len(queries)
        query, place = nearness.nonzero()
        label = split.vector("train_label")[copies.row[query, place]]
        cell, nearest = np.unique(query * self.classes + label, return_index=True)  # The first of a class is nearest.
        start = np.searchsorted(cell, np.arange(m + 1) * self.classes)
        closeness = csr_array((nearness[query[nearest], place[nearest]], label[nearest], start), (m, self.classes))
        return super().__call__(split, queries, neighbours) | {"closeness": closeness}


class NumbersWithSpread(Numbers):
    """Adds the calibration feature `spread`: the root mean square of the neighbours' targets about the estimate.

    The neighbours are weighted by `_nearness`. If all are equally far, all count alike, and so do further tied rows.
    """

    @property
    def depth(self) -> int:
        return max(super().depth, NUMBER_DEPTH)

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 48 * self.depth

    @property
    def variables(self) -> dict[str, Output]:
        return super().variables | {"spread": NUMBER}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Any]:
        answers, targets = super().__call__(split, queries, neighbours), split.inputs.vector("distinct_targets")
        rows = self.rows_of(split)
        copies = rows.repeat(neighbours) if isinstance(rows, RowWeights) else neighbours
        voters = replace(self, k=(self.depth,), rules=()).voters(neighbours, rows)
        estimate, weight, ties = answers["predicted"], _nearness(copies), voters.tied_weight.tocoo()
        equally_far: Array = weight[:, 0] == 0
        weight[equally_far], tied = copies.row[equally_far] >= 0, ties.data * equally_far[ties.row]
        weight *= 1 if voters.weight is None else voters.weight
        deviation = targets[voters.label] - estimate[:, None]
        squares = (weight * deviation**2).sum(axis=1)
        squares += np.bincount(ties.row, tied * (targets[ties.col] - estimate[ties.row]) ** 2, len(queries))
        total = weight.sum(axis=1) + np.bincount(ties.row, tied, len(queries))
        return answers | {"spread": np.sqrt(squares / total)}


def _nearness(neighbours: Neighbours) -> Array:
    """Weigh neighbours from 1 at the nearest to 0 at the last, so it does not matter which tied rows are listed."""
    distance = np.minimum(neighbours.distance, np.finfo(float).max)
    lead = (np.where(neighbours.row < 0, 0, distance).max(axis=1, keepdims=True) - distance).clip(0)
    return np.asarray(np.divide(lead, lead[:, :1], out=np.zeros_like(lead), where=lead[:, :1] > 0))
