"""The reduction that lists who voted for each row, and with what weight."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.execution.splits import TrainingRows
from everyk.search.neighbours import Neighbours
from everyk.studies.base.answers import Answering
from everyk.voting.rules import voter_weights


@dataclass(frozen=True)
class VoterLists(Answering):
    further: int = 0
    """The places that are listed beyond the k-th, for rows that tie with it."""

    @property
    def places(self) -> int:
        return self.k[-1] + self.further

    @property
    def depth(self) -> int:
        return self.places + self.sees_next

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 96 * self.depth

    @property
    def computed(self) -> dict[str, Any]:
        return {"voter": np.int32, "voter_distance": np.float64, "weight": np.float64, "voters": np.int64}

    def known(self) -> dict[str, Array]:
        return {"nth": np.arange(1, self.places + 1)}

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        (k,), (rule,), label = self.k, self.rules, training.vector("train_label")
        voters = replace(self, k=(self.places,)).voters(found, label)
        assert voters.edge is not None
        weight, at_edge = voter_weights(rule, k, voters, self.settings)
        if self.settings.class_weight != "none":
            of_class = np.array(self.settings.class_weights(np.bincount(label, minlength=self.classes).tolist()))
            weight *= of_class[voters.label]
            weight /= (weight.sum(axis=1) + at_edge * (voters.edge @ of_class))[:, None]
        row, count = found.row[:, : self.places], np.full(len(asked), k)
        if self.settings.ties != "order":
            votes = (voters.distance <= voters.distance[:, [k - 1]]) & (row >= 0)
            count = votes.sum(axis=1) + votes[:, -1] * voters.edge.sum(axis=1)
        return {"voter": row, "voter_distance": voters.distance, "weight": weight, "voters": count}
