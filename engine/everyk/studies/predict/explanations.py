"""The table that `explain` returns: a line for each new row and each training row that voted for it."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.errors import option
from everyk.execution.splits import Split
from everyk.search.neighbours import Neighbours
from everyk.studies.predict.differences import describe_differences
from everyk.studies.predict.steps import Predictor, PredictReduction
from everyk.voting.rules import voter_weights

log = logging.getLogger("everyk")

MOST_TIED = 1000
"""At most this many rows beyond the k-th are listed for one new row because they tie with the k-th."""


def explanation(predictor: Predictor) -> pd.DataFrame:
    """List the voters. A blend's are listed for each `member`, and a row's weights sum to 1 over all members."""
    frames = [_explain_member(replace(predictor, members=[member])) for member in predictor.members]
    if len(frames) == 1:
        return frames[0]
    for number, frame in enumerate(frames, 1):
        frame.insert(frame.columns.tolist().index("neighbour"), "member", number)
        frame["weight"] /= len(frames)
    return pd.concat(frames).sort_values("example", kind="stable", ignore_index=True)


def _explain_member(predictor: Predictor) -> pd.DataFrame:
    data, lines = predictor.data, _find_voters(predictor)
    train, batch, query, voter = data.train, data.evaluated, lines["query"].to_numpy(), lines["voter"].to_numpy()
    columns: dict[str, Any] = {"example": batch.row[query]}
    columns |= {} if batch.id is None else {"id": batch.id[query]}
    columns["neighbour"] = train.row[voter]
    columns |= {} if train.id is None else {"neighbour_id": train.id[voter]}
    if train.numbers is None:
        columns["label"] = pd.Categorical.from_codes(train.label[voter], train.class_names.tolist())
    else:
        columns["target"] = train.numbers[train.label[voter]]
    columns |= {"distance": lines["voter_distance"].to_numpy(), "weight": lines["weight"].to_numpy()}
    if data.metric.definition.takes != "distances":
        columns["differs"] = describe_differences(data, query, voter)
    return pd.DataFrame(columns)


def _find_voters(predictor: Predictor) -> pd.DataFrame:
    """Rows with more than k voters are searched again, deeply enough to name them, and apart if they have many."""
    (result,), data = predictor.run_members(_ListVoters.of), predictor.data
    tied = result.voters.values - result.sizes["nth"]
    parts = [_as_lines(result, np.arange(len(tied)), tied == 0)]
    for least, most in ((1, 32), (33, np.inf)):
        if len(queries := np.flatnonzero((least <= tied) & (tied <= most))):
            again = predictor.on(data.train, data.evaluated.take(queries))
            (deeper,) = again.run_members(partial(_ListVoters.deeper, int(min(tied[queries].max(), MOST_TIED))))
            parts.append(_as_lines(deeper, queries, np.ones(len(queries), bool)))
    if cut := np.count_nonzero(tied > MOST_TIED):
        log.warning(
            "For %d rows, over %d further rows tie with the k-th. Only the first are listed, so their weights sum to "
            "less than 1. Under %s just k rows vote.",
            *(cut, MOST_TIED, option("ties", "order", bare=True)),
        )
    return pd.concat(parts).sort_values("query", kind="stable")


def _as_lines(result: xr.Dataset, queries: Array, chosen: Array) -> pd.DataFrame:
    """List the voters of the `chosen` examples of a result. `queries` are its examples' positions in the batch."""
    votes = (result.nth.values <= result.voters.values[:, None]) & chosen[:, None]
    columns = {name: result[name].values[votes] for name in ("voter", "voter_distance", "weight")}
    return pd.DataFrame({"query": queries[votes.nonzero()[0]], **columns})


@dataclass(frozen=True)
class _ListVoters(PredictReduction):
    """The reduction that lists who voted for each row, and with what weight."""

    beyond: int = 0
    """The places that are listed beyond the k-th, for rows that tie with it."""

    @classmethod
    def deeper(cls, beyond: int, *arguments: Any) -> Self:
        return replace(cls.of(*arguments), beyond=beyond)

    @property
    def places(self) -> int:
        return self.k[-1] + self.beyond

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

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        (k,), (rule,), label = self.k, self.rules, split.vector("train_label")
        voters = replace(self, k=(self.places,)).voters(neighbours, label)
        assert voters.edge is not None
        weight, unlisted_weight = voter_weights(rule, k, voters, self.settings)
        if self.settings.class_weight != "none":
            class_weight = np.array(self.settings.class_weights(np.bincount(label, minlength=self.classes).tolist()))
            weight *= class_weight[voters.label]
            weight /= (weight.sum(axis=1) + unlisted_weight * (voters.edge @ class_weight))[:, None]
        row, count = neighbours.row[:, : self.places], np.full(len(queries), k)
        if self.settings.ties != "order":
            votes = (voters.distance <= voters.distance[:, [k - 1]]) & (row >= 0)
            count = votes.sum(axis=1) + votes[:, -1] * voters.edge.sum(axis=1)
        return {"voter": row, "voter_distance": voters.distance, "weight": weight, "voters": count}
