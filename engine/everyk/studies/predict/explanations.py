"""The table that `explain` returns: a line for each new row and each training row that voted for it.

Each line also names the columns in which the two rows differ most, under their metric.
"""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from everyk.arrays import Array, SparseRows, pieces, position_in, width_of
from everyk.data import Examples
from everyk.errors import option
from everyk.execution.schedulers import Progress
from everyk.execution.splits import Split
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.sparse import SparseMetric, sparse_values
from everyk.options.running import Running
from everyk.options.studies import VotingByClass
from everyk.search.neighbours import Neighbours
from everyk.studies.predict.model import Model, Queries
from everyk.studies.predict.reductions import BlockReduction, Output
from everyk.studies.predict.steps import reduce_batch
from everyk.studies.predict.targets import require_one_target
from everyk.voting.counts import class_sizes, copies_of, listed_copies
from everyk.voting.rules import voter_weights
from everyk.voting.voters import Voters
from everyk.voting.weights import RowWeights

log = logging.getLogger("everyk")

MOST_TIED = 1000
"""At most this many rows beyond the k-th are listed for one new row because they tie with the k-th."""

MAX_NAMED = 3
"""The most columns that are named for one pair."""
BATCH_CELLS = 1 << 20
"""The most values that are compared at once."""


def explanation(model: Model, batch: Examples, running: Running, progress: Progress | None = None) -> pd.DataFrame:
    """List the voters. A blend's are listed for each `member`, and a row's weights sum to 1 over all members."""
    require_one_target(model.train, "Explanations are for")
    frames = [
        describe_voters(model.examples(at).train, *find_voters(model, at, batch, running, progress))
        for at in range(len(model.members))
    ]
    if len(frames) == 1:
        return frames[0]
    for number, frame in enumerate(frames, 1):
        frame.insert(frame.columns.tolist().index("neighbour"), "member", number)
        frame["weight"] /= len(frames)
    return pd.concat(frames).sort_values("example", kind="stable", ignore_index=True)


def describe_voters(train: Examples, queries: Queries, lines: pd.DataFrame, with_columns: bool = True) -> pd.DataFrame:
    """Return the table for lines such as `find_voters` gives."""
    batch, query, voter = queries.rows, lines["query"].to_numpy(), lines["voter"].to_numpy()
    columns: dict[str, Any] = {"example": batch.row[query]}
    columns |= {} if batch.id is None else {"id": batch.id[query]}
    columns["neighbour"] = train.row[voter]
    columns |= {} if train.id is None else {"neighbour_id": train.id[voter]}
    if train.numbers is None:
        columns["label"] = pd.Categorical.from_codes(train.label[voter], train.class_names.tolist())
    else:
        columns["target"] = train.numbers[train.label[voter]]
    columns |= {"distance": lines["voter_distance"].to_numpy(), "weight": lines["weight"].to_numpy()}
    if with_columns and queries.metric.definition.takes != "distances":
        columns["differs"] = describe_differences(train, queries, query, voter) if len(query) else []
    return pd.DataFrame(columns)


def find_voters(
    model: Model, at: int, batch: Examples, running: Running, progress: Progress | None = None
) -> tuple[Queries, pd.DataFrame]:
    """Return the batch as one member searches it, and a line of `query`, `voter`, `voter_distance` and `weight`.

    Rows with more than k voters are searched again, deeply enough to name them, and apart if they have many.
    """
    ((queries, result),) = reduce_batch(model, batch, _ListVoters.of_member, running, progress, [at])
    tied = (result["voters"] - model.members[at].k).clip(0)  # Fewer than k rows vote if they have weights.
    tied[model.unanswered(queries)] = -1  # So they are neither listed nor searched again.
    parts = [_as_lines(result, np.arange(len(tied)), tied == 0)]
    for least, most in ((1, 32), (33, np.inf)):
        if len(again := np.flatnonzero((least <= tied) & (tied <= most))):
            deeper = partial(_ListVoters.of_member, beyond=int(min(tied[again].max(), MOST_TIED)))
            ((_, result),) = reduce_batch(model, batch.take(again), deeper, running, progress, [at])
            parts.append(_as_lines(result, again, np.ones(len(again), bool)))
    if cut := np.count_nonzero(tied > MOST_TIED):
        log.warning(
            "For %d rows, over %d further rows tie with the k-th. Only the first are listed, so their weights sum to "
            "less than 1. Under %s just k rows vote.",
            *(cut, MOST_TIED, option("ties", "order", bare=True)),
        )
    return queries, pd.concat(parts).sort_values("query", kind="stable")


def _as_lines(result: dict[str, Array], queries: Array, chosen: Array) -> pd.DataFrame:
    """List the voters of the `chosen` rows of a result. `queries` are its rows' positions in the batch."""
    votes = (np.arange(result["voter"].shape[1]) < result["voters"][:, None]) & chosen[:, None]
    columns = {name: result[name][votes] for name in ("voter", "voter_distance", "weight")}
    return pd.DataFrame({"query": queries[votes.nonzero()[0]], **columns})


@dataclass(frozen=True)
class _ListVoters(BlockReduction):
    """The reduction that lists who voted for each row, and with what weight."""

    beyond: int = 0
    """The places that are listed beyond the k-th, for rows that tie with it."""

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
    def variables(self) -> dict[str, Output]:
        by_place = {"voter": np.int32, "voter_distance": np.float64, "weight": np.float64}
        return {name: Output(dtype, by_place=True) for name, dtype in by_place.items()} | {"voters": Output(np.int64)}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        (k,), (rule,), rows = self.k, self.rules, self.rows_of(split)
        voters = replace(self, k=(self.places,)).voters(neighbours, rows)
        weight, unlisted_weight = voter_weights(rule, k, voters, self.settings)
        row, count, kth = neighbours.row[:, : self.places], np.full(len(queries), k), voters.distance[:, [k - 1]]
        if isinstance(rows, RowWeights):  # The places hold copies, but each row is listed once, for all its copies.
            edge, by_pair = voters.distance[:, -1:], Voters.of(neighbours, rows.pairs, self.places, self.sees_next, 0)
            voters, own = rows.labelled(by_pair, are_copies=False), rows.weight[by_pair.label]
            copies = np.where(row < 0, self.places, copies_of(own))
            placed, tied = listed_copies(copies, self.places), (voters.distance == edge) * unlisted_weight[:, None]
            summed = np.bincount(np.arange(row.size).repeat(placed.ravel()), weight.ravel(), row.size)
            weight = (summed.reshape(row.shape) + (copies - placed) * tied) * own / copies
            unlisted_weight, count = tied[:, -1], np.count_nonzero(placed, axis=1)
        if self.settings.class_weight != "none" or isinstance(self.settings, VotingByClass) or self.pairs:
            weight = self._with_class_weights(split, queries, voters, weight, unlisted_weight)
        if self.settings.ties != "order":
            assert voters.further_ties is not None
            votes = (voters.distance <= kth) & (row >= 0)
            count = votes.sum(axis=1) + votes[:, -1] * voters.further_ties.sum(axis=1)
        return {"voter": row, "voter_distance": voters.distance, "weight": weight, "voters": count}

    def _with_class_weights(self, split: Split, queries: Array, voters: Voters, weight: Array, tied: Array) -> Array:
        """Return the voters' shares once their classes are weighed. `tied` is the weight of each unlisted row."""
        sizes = class_sizes(split.vector("train_label"), split.weights(), self.classes)
        by_class, excluded = np.array(self.settings.class_weights(sizes.tolist())), None
        if split.timed and self.settings.class_weight != "none":
            excluded = self.earlier_counts(split, queries, voters).excluded

        def class_weight(query: Array, label: Array) -> Array:
            if excluded is None or not len(label):
                return np.asarray(by_class[label])
            may_vote = sizes[label] - excluded[query, label]
            return np.asarray(1 / np.where(may_vote, may_vote, 1))

        m, ties = len(weight), voters.tied_weight.tocoo()
        weight = weight * class_weight(np.arange(m).repeat(weight.shape[1]), voters.label.ravel()).reshape(m, -1)
        unlisted = np.bincount(ties.row, ties.data * class_weight(ties.row, ties.col), m)
        # A running sum adds in one order, however deeply the other rows of the batch make this one be searched.
        return np.asarray(weight / (weight.cumsum(axis=1)[:, -1] + tied * unlisted)[:, None])


def describe_differences(train: Examples, batch: Queries, example: Array, voter: Array) -> list[str]:
    """Return text such as `age: 54 vs 31; sex: f vs m` for each pair of a query's and a training row's position."""
    query_rows, example = load_rows(batch.rows, example)
    voter_rows, voter = load_rows(train, voter)
    step = max(1, BATCH_CELLS // max(width_of(query_rows), width_of(voter_rows)))
    is_sparse = isinstance(voter_rows, SparseRows)
    phrases: list[list[str]] = [[] for _ in example]
    for start in range(0, len(example), step):
        queries, voters = query_rows[example[start : start + step]], voter_rows[voter[start : start + step]]
        pairs, columns = largest_entries(difference_sizes(batch.metric, queries, voters))
        if not len(pairs):
            continue
        values = ((rows.csr() if is_sparse else rows)[pairs, columns] for rows in (queries, voters))
        for pair, column, one, other in zip((pairs + start).tolist(), columns.tolist(), *values, strict=True):
            phrases[pair].append(_comparison(batch.rows, column, one, other))
    return ["; ".join(of_pair) for of_pair in phrases]


def load_rows(examples: Examples, wanted: Array) -> tuple[Any, Array]:
    """Return the `wanted` rows in memory, once each, and where each entry of `wanted` is among them."""
    distinct, at = np.unique(wanted, return_inverse=True)
    parts = list(pieces(examples.values, distinct))
    return (SparseRows.joined(parts) if isinstance(examples.values, SparseRows) else np.concatenate(parts)), at


def difference_sizes(metric: FittedMetric, queries: Any, voters: Any) -> Any:
    """Return, as (pairs, columns), how much each pair's differences count under the metric. Sparse rows give COO."""
    if isinstance(voters, SparseRows):
        return _sparse_differences(metric, queries, voters)
    takes = metric.definition.takes
    if takes == "bits":
        sizes = ((queries != 0) != (voters != 0)) * 1.0
    elif takes == "places":
        sizes = np.abs((queries - voters + 180.0) % 360 - 180)
        sizes[:, 1] *= np.cos(np.radians(queries[:, 0]))
    elif metric.name == "hamming":
        if metric.fill is not None:
            queries, voters = (np.where(np.isnan(rows), metric.fill, rows) for rows in (queries, voters))
        sizes = (queries != voters) * 1.0
    else:
        a, b, p = metric.points(queries), metric.points(voters), metric.n_numeric
        sizes = np.abs(np.hstack([metric.numeric(a) - metric.numeric(b), a.values[:, p:] - b.values[:, p:]]))
        importance = np.ones(sizes.shape[1]) if metric.importance is None else metric.importance
        sizes = np.hstack([sizes[:, :p] * metric.weight, sizes[:, p:].clip(0, 1) * importance[p:]])
        sizes = np.where(np.isnan(sizes), 0 if metric.definition.skips_missing else importance, sizes)
    return sizes


def _sparse_differences(metric: Any, queries: Any, voters: Any) -> coo_array:
    assert isinstance(metric, SparseMetric)
    differences = coo_array(
        abs(sparse_values(metric.points(queries)).csr() - sparse_values(metric.points(voters)).csr())
    )
    size = differences.data
    if metric.scaled and metric.rescale is None:
        size = size * np.append(metric.weight, 0)[position_in(metric.known, differences.col)]
    is_nominal = (differences.col >= metric.numeric_columns) | (metric.name == "hamming")
    size = np.where(is_nominal, differences.data != 0, size)
    size = np.where(np.isnan(differences.data), not metric.definition.skips_missing, size)
    return coo_array((size, differences.coords), differences.shape)


def largest_entries(sizes: Any) -> tuple[Array, Array]:
    """Return the row and the column of each row's largest positive entries, in order. Of equals, the first columns."""
    if isinstance(sizes, np.ndarray):
        column = np.argsort(-sizes, axis=1, kind="stable")[:, :MAX_NAMED]
        pair = np.arange(len(sizes)).repeat(column.shape[1])
        sizes = coo_array((sizes[pair, column.ravel()], (pair, column.ravel())), sizes.shape)
    order = np.lexsort((sizes.col, -sizes.data, sizes.row))
    order = order[sizes.data[order] > 0]
    pair = sizes.row[order]
    named = np.arange(len(pair)) - np.searchsorted(pair, pair) < MAX_NAMED
    return pair[named], sizes.col[order[named]]


def value_text(examples: Examples, column: int, value: Any, digits: int = 6) -> str:
    """Write one value of a column as the user knows it."""
    columns, nominal = examples.columns, column - len(examples.columns.numeric)
    name = columns.names[column]
    if value != value:
        return "?"
    if nominal >= 0:
        counts_from_omitted = columns.omitted and isinstance(examples.values, SparseRows)
        return columns.nominal[name][int(value) + (columns.omitted[nominal] if counts_from_omitted else 0)]
    if columns.kinds.get(name) == "date":
        return str(pd.Timestamp(round(value * 86400), unit="s")).removesuffix(" 00:00:00")
    return f"{value:z.{digits}g}"


def _comparison(examples: Examples, column: int, one: Any, other: Any) -> str:
    """Write two values of a column as `name: one vs other`."""
    left, right = value_text(examples, column, one), value_text(examples, column, other)
    if left == right and one != other:
        left, right = value_text(examples, column, one, 15), value_text(examples, column, other, 15)
    return f"{examples.columns.names[column]}: {left} vs {right}"
