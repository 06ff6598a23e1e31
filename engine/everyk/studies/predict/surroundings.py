"""Predictions that also say what lies around a row beyond its voters, for calibration and coverage."""

from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.execution.splits import TrainingRows
from everyk.search.neighbours import Neighbours
from everyk.studies.base.answers import OneEstimate, OneVote

CLASS_DEPTH, NUMBER_DEPTH = 64, 32
"""The neighbours that are looked at, if k is not larger."""


class WideVote(OneVote):
    """Adds `closeness`: the `_nearness` of each class's nearest row."""

    @property
    def depth(self) -> int:
        return max(super().depth, CLASS_DEPTH)

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 8 * self.classes + 32 * self.depth

    @property
    def computed(self) -> dict[str, Any]:
        return super().computed | {"closeness": np.float64}

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        closeness, label = np.zeros((len(asked), self.classes)), training.vector("train_label")[found.row]
        np.maximum.at(closeness, (np.arange(len(asked))[:, None], label), _nearness(found))
        return super().__call__(training, source, asked, found) | {"closeness": closeness}


class WideEstimate(OneEstimate):
    """Adds `spread`: the root mean square of the neighbours' targets about the estimate, weighted by `_nearness`."""

    @property
    def depth(self) -> int:
        return max(super().depth, NUMBER_DEPTH)

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 48 * self.depth

    @property
    def computed(self) -> dict[str, Any]:
        return super().computed | {"spread": np.float64}

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        answers, values = super().__call__(training, source, asked, found), training.inputs.vector("distinct_targets")
        estimate, weight, edge = answers["estimate"], _nearness(found), found.ties.tocoo()
        alike: Array = weight[:, 0] == 0  # All are equally far, so all count, with the further rows that tie.
        weight[alike], further = found.row[alike] >= 0, edge.data * alike[edge.row]
        squares = (weight * (values[training.vector("train_label")[found.row]] - estimate[:, None]) ** 2).sum(axis=1)
        squares += np.bincount(edge.row, further * (values[edge.col] - estimate[edge.row]) ** 2, len(asked))
        total = weight.sum(axis=1) + np.bincount(edge.row, further, len(asked))
        return answers | {"spread": np.sqrt(squares / total)}


def _nearness(found: Neighbours) -> Array:
    """(m, depth), from 1 at the nearest distance to 0 at the last. So it does not matter which tied rows are listed."""
    distance = np.minimum(found.distance, np.finfo(float).max)
    ahead = (np.where(found.row < 0, 0, distance).max(axis=1, keepdims=True) - distance).clip(0)
    return np.asarray(np.divide(ahead, ahead[:, :1], out=np.zeros_like(ahead), where=ahead[:, :1] > 0))


WIDE = {"classes": WideVote, "numbers": WideEstimate}
"""By `Examples.target_kind`."""
