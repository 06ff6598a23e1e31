"""What the steps of `value` do, each with its cost: add up the values, order the rows by them, and judge removal.

Values are added up as whole numbers, so that no order of the blocks changes them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.execution.plans import Workload
from everyk.execution.splits import Split
from everyk.execution.steps import Cost
from everyk.search.full_ranking import Ranking
from everyk.studies.value.rankings import Rankings
from everyk.studies.value.shapley import (
    HarmonicTables,
    Queries,
    ValueSums,
    add_values,
    credit_after_removal,
    fixed_point_scale,
    kth_distance,
    lifetimes,
)

REMOVED = (0, 1, 2, 5, 10, 15, 20, 30, 40, 50)
"""The percentages of the training rows at which removal is judged."""
DRAWS = 3
"""The number of random orders of removal in each fold."""

Totals = dict[str, Array]
"""int64 sums over some examples. `value` is (row, k), and `fold` is (fold, row), for all k together."""


@dataclass(frozen=True)
class ValueTasks:
    rankings: Rankings
    examples: int
    classes: int
    k: tuple[int, ...]
    depth: int | None
    folds: int
    seed: int

    @property
    def value_depth(self) -> int:
        """The first depth of the rankings for the values, with room for ties and for the rows of a held-out fold."""
        if self.depth is None:
            return self.rankings.rows
        stretch = self.folds / (self.folds - 1) if self.folds and self._leaves_one_out else 1
        return int(stretch * (self.depth + 2 * self.depth**0.5)) + 8

    @property
    def removal_depth(self) -> int:
        """The first depth of the rankings for the votes after removal."""
        return 4 * self.k[-1] + 40

    def sums(self, block: int) -> Totals:
        """Add up the value of every training row to the examples of one block."""
        queries = self._split.queries_in(block)
        games, places = list(self._games(queries)), HarmonicTables.up_to(self.rankings.rows + 1)

        def add(batch: Array, ranking: Ranking) -> Array:
            in_block = batch - queries[0]
            radii = [game.radius(in_block, ranking) for game in games]
            is_deep_enough = ranking.covers(np.max(radii, axis=0))
            for game, radius in zip(games, radii, strict=True):
                game.add(in_block, ranking, radius, is_deep_enough, places)
            return is_deep_enough

        self.rankings.offer(queries, self.value_depth, add)
        whole, *by_fold = (game.total() for game in games)
        return {"value": whole, "fold": np.array(by_fold, np.int64).reshape(self.folds, len(whole))}

    def sums_cost(self, work: Workload | None) -> Cost:
        cost = self.rankings.cost(self._split.block, self.value_depth, work)
        games = 3 * self._totals_bytes + 96 * self.rankings.rows + 48 * self._split.block * (1 + self.folds)
        return replace(cost, memory=cost.memory + games, result=self._totals_bytes)

    def values(self, rows: slice, totals: Totals) -> dict[str, Array]:
        """Turn some rows' sums into their values."""
        by_k = totals["value"][rows] / fixed_point_scale(self.examples) / self.examples
        return {"value": by_k.mean(axis=1), "value_by_k": by_k}

    def values_cost(self, rows: int) -> Cost:
        return Cost(self._totals_bytes + 24 * rows * len(self.k))

    def removal_orders(self, totals: Totals) -> dict[str, Array]:
        """Return, by (fold, order, row), how many of the `REMOVED` percentages each row survives.

        The first order removes the lowest by the values that the fold had no part in. The others are random.
        """
        by_fold, rng = totals["fold"], np.random.default_rng([self.seed, 1])
        survived = np.zeros((self.folds, 1 + DRAWS, self.rankings.rows), np.uint8)
        for fold, sums in enumerate(by_fold):
            if self._leaves_one_out:
                rows = np.flatnonzero(self._of_examples("fold") != fold)
                by_value = lifetimes(sums[rows], np.array(REMOVED))
            else:
                rows, by_value = np.arange(len(sums)), lifetimes(by_fold.sum(axis=0) - sums, np.array(REMOVED))
            survived[fold][:, rows] = [by_value, *(rng.permutation(by_value) for _ in range(DRAWS))]
        return {"lifetime": survived}

    def removal_orders_cost(self) -> Cost:
        return Cost(self._totals_bytes + self._orders_bytes + 48 * self.rankings.rows, self._orders_bytes)

    def credit(self, block: int, orders: dict[str, Array]) -> dict[str, Array]:
        """Let the rows that remain at each percentage vote on a block's examples."""
        queries, train_label = self._split.queries_in(block), _for_kernels(self._split.vector("train_label"))
        credit, k = np.empty((len(queries), len(REMOVED), 2), np.float32), np.array(self.k)

        def vote(batch: Array, ranking: Ranking) -> Array:
            label, fold = self._of_examples("label")[batch], self._of_examples("fold")[batch]
            by_order = np.empty((len(batch), len(REMOVED), 1 + DRAWS))
            radius = credit_after_removal(
                ranking, label, fold, train_label, orders["lifetime"], k, self.classes, by_order
            )
            credit[batch - queries[0]] = np.stack([by_order[..., 0], by_order[..., 1:].mean(axis=2)], axis=2)
            return ranking.covers(radius)

        self.rankings.offer(queries, self.removal_depth, vote)
        return {"credit": credit}

    def credit_cost(self, work: Workload | None) -> Cost:
        cost = self.rankings.cost(self._split.block, self.removal_depth, work)
        return replace(cost, memory=cost.memory + self._orders_bytes + 8 * self._split.block * len(REMOVED))

    @property
    def _totals_bytes(self) -> int:
        return 8 * self.rankings.rows * (len(self.k) + self.folds)

    @property
    def _orders_bytes(self) -> int:
        return self.rankings.rows * self.folds * (1 + DRAWS)

    @property
    def _split(self) -> Split:
        return self.rankings.search.split

    @property
    def _leaves_one_out(self) -> bool:
        return self._split.source == "train"

    def _of_examples(self, name: str) -> Array:
        return self._split.inputs.vector(f"{self._split.source}_{name}")

    def _games(self, queries: Array) -> Iterator["_Game"]:
        """Yield the game of all examples and rows, and then one for each fold.

        Under leave-one-out, a fold's game lacks the fold's rows, both as examples and as training rows. A fold of a
        test set changes no other example's game, so its own examples are added up, and taken off the whole later.
        """
        split, k = self._split, np.array(self.k)
        groups = split.training_groups() if split.apart else split.rows if self._leaves_one_out else None
        rows = _Side(_for_kernels(split.vector("train_label")), groups)
        examples, n = _Side(split.of_queries("label", queries), split.query_groups(queries)), len(rows.label)
        yield _Game(rows, examples, k, self.depth, ValueSums.empty(n, len(k), fixed_point_scale(self.examples)))
        for fold in range(self.folds):
            held_out, sums = (
                self._of_examples("fold") == fold,
                ValueSums.empty(n, 1, fixed_point_scale(self.examples * len(k))),
            )
            if self._leaves_one_out:
                yield _Game(rows.only(~held_out), examples.only(~held_out[queries]), k, self.depth, sums)
            else:
                yield _Game(rows, examples.only(held_out[queries]), k, self.depth, sums)


def add_sums(first: Totals, *others: Totals) -> Totals:
    return {name: sum((other[name] for other in others), sums) for name, sums in first.items()}


class _Side(NamedTuple):
    """The training rows or the examples of a game."""

    label: Array
    """Their classes, with -1 for those that take no part."""
    group: Array | None
    """A row and an example of the same group never meet."""

    def only(self, chosen: Array) -> "_Side":
        return _Side(np.where(chosen, self.label, np.int32(-1)), self.group)


class _Game:
    """The running sums of one Shapley game, in which training rows are the players and serve some examples.

    If rankings are cut at a `depth`, all rows beyond it get one value from an example if they have its class, and
    another if they do not. Those two are kept for each example, and dealt out to the rows at the end.
    """

    def __init__(self, rows: _Side, examples: _Side, k: Array, depth: int | None, sums: ValueSums) -> None:
        self.rows, self.examples, self.k, self.depth, self.sums = rows, examples, k, depth, sums
        self.players, self.beyond = np.zeros((2, len(examples.label), 2), np.int64)
        if depth:
            ones = np.ones(len(rows.label), np.int64)
            self.players = np.stack([_sum_over_met(examples, rows, ones, alike) for alike in (False, True)], axis=1)

    def radius(self, batch: Array, ranking: Ranking) -> Array:
        """Return the distance up to which it needs the ranking of each example in a batch."""
        radius = kth_distance(ranking, self.rows.label, self.depth) if self.depth else np.inf
        return np.where(self.examples.label[batch] >= 0, radius, 0.0)

    def add(self, batch: Array, ranking: Ranking, radius: Array, chosen: Array, places: HarmonicTables) -> None:
        """Add the values to the `chosen` examples of a batch."""
        at = np.flatnonzero(chosen & (self.examples.label[batch] >= 0))
        queries = Queries(at, self.examples.label[batch[at]], radius[at], self.players[batch[at]])
        self.beyond[batch[at]] = add_values(ranking, queries, self.rows.label, self.k, places, self.sums)

    def total(self) -> Array:
        """Return each row's sum for each k, or for all k together in a fold's game."""
        at_every_k, by_k, _ = self.sums
        if self.depth:
            if_wrong, if_right = self.beyond.T
            at_every_k = at_every_k + _sum_over_met(self.rows, self.examples, if_wrong, same_class=False)
            at_every_k += _sum_over_met(self.rows, self.examples, if_right - if_wrong, same_class=True)
        by_k += at_every_k[:, None] * (len(self.k) // by_k.shape[1])
        return by_k


def _sum_over_met(one: _Side, other: _Side, amount: Array, same_class: bool) -> Array:
    """For each member of `one`, sum `amount` over the members of `other` that it meets: all, or those of its class."""
    ours, theirs = (side.label.astype(np.int64) * same_class for side in (one, other))
    amount = amount * (other.label >= 0)
    total = _sum_by_key(ours, theirs, amount)
    if one.group is not None and other.group is not None:
        total -= _sum_by_key(ours << 32 | one.group, theirs << 32 | other.group, amount)
    return np.asarray(total * (one.label >= 0))


def _sum_by_key(wanted: Array, key: Array, amount: Array) -> Array:
    """For each of the `wanted` keys, sum `amount` over the entries that have it."""
    order = key.argsort()
    key, running = key[order], np.append(0, amount[order].cumsum())
    return np.asarray(running[key.searchsorted(wanted, "right")] - running[key.searchsorted(wanted, "left")])


def _for_kernels(label: Array) -> Array:
    """Each type of array would compile the kernels again."""
    return np.require(label, np.int32, ["C", "W"])
