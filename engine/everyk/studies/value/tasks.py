"""What the tasks of a valuation do: add up values, order the rows by them, and judge their removal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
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
"""Random orders of removal in each fold."""

Totals = dict[str, Array]
"""int64 sums over some examples. `value` is (rows, k); `fold` is (folds, rows), for all k together."""


class _Side(NamedTuple):
    """Rows or examples: their labels, -1 for those that take no part, and any groups that keep the two apart."""

    label: Array
    group: Array | None

    def only(self, chosen: Array) -> "_Side":
        return _Side(np.where(chosen, self.label, np.int32(-1)), self.group)


@dataclass(frozen=True)
class ValueTasks:
    rankings: Rankings
    examples: int
    block: int
    classes: int
    k: tuple[int, ...]
    depth: int | None
    folds: int
    seed: int

    @property
    def ranked(self) -> int:
        """How deep a ranking is at first for the values, with room for ties and for the rows of a held-out fold."""
        if self.depth is None:
            return self.rankings.rows
        stretch = self.folds / (self.folds - 1) if self.folds and self._leaves_one_out else 1
        return int(stretch * (self.depth + 2 * self.depth**0.5)) + 8

    @property
    def judged(self) -> int:
        """How deep it is at first for the votes after removal."""
        return 4 * self.k[-1] + 40

    def totals(self, at: int) -> Totals:
        """Over the examples of a block."""
        asked = self._asked(at)
        games, places = list(self._games(asked)), HarmonicTables.up_to(self.rankings.rows + 1)

        def use(batch: Array, ranking: Ranking) -> Array:
            within = batch - asked[0]
            radii = [game.radius(within, ranking) for game in games]
            done = ranking.covers(np.max(radii, axis=0))
            for game, radius in zip(games, radii, strict=True):
                game.add(within, ranking, radius, done, places)
            return done

        self.rankings.offer(asked, self.ranked, use)
        whole, *of_folds = (game.total() for game in games)
        return {"value": whole, "fold": np.array(of_folds, np.int64).reshape(self.folds, len(whole))}

    def values(self, rows: slice, totals: Totals) -> dict[str, Array]:
        by_k = totals["value"][rows] / fixed_point_scale(self.examples) / self.examples
        return {"value": by_k.mean(axis=1), "value_by_k": by_k}

    def lifetimes(self, totals: Totals) -> dict[str, Array]:
        """(folds, orders, rows): lowest first by the values that the fold had no part in, and as many at random."""
        of_folds, rng = totals["fold"], np.random.default_rng([self.seed, 1])
        found = np.zeros((self.folds, 1 + DRAWS, self.rankings.rows), np.uint8)
        for fold, own in enumerate(of_folds):
            if self._leaves_one_out:
                rows = np.flatnonzero(self._vector("fold") != fold)
                life = lifetimes(own[rows], np.array(REMOVED))
            else:
                rows, life = np.arange(len(own)), lifetimes(of_folds.sum(axis=0) - own, np.array(REMOVED))
            found[fold][:, rows] = [life, *(rng.permutation(life) for _ in range(DRAWS))]
        return {"lifetime": found}

    def credit(self, at: int, removal: dict[str, Array]) -> dict[str, Array]:
        asked, label = self._asked(at), _plain(self.rankings.training.vector("train_label"))
        credit = np.empty((len(asked), len(REMOVED), 2), np.float32)

        def use(batch: Array, ranking: Ranking) -> Array:
            wanted, fold, lifetime = self._vector("label")[batch], self._vector("fold")[batch], removal["lifetime"]
            each = np.empty((len(batch), len(REMOVED), 1 + DRAWS))
            radius = credit_after_removal(ranking, wanted, fold, label, lifetime, np.array(self.k), self.classes, each)
            credit[batch - asked[0]] = np.stack([each[..., 0], each[..., 1:].mean(axis=2)], axis=2)
            return ranking.covers(radius)

        self.rankings.offer(asked, self.judged, use)
        return {"credit": credit}

    @property
    def _leaves_one_out(self) -> bool:
        return self.rankings.source == "train"

    def _asked(self, at: int) -> Array:
        return np.arange(at * self.block, min((at + 1) * self.block, self.examples))

    def _vector(self, name: str) -> Array:
        """Of the examples."""
        return self.rankings.training.inputs.vector(f"{self.rankings.source}_{name}")

    def _games(self, asked: Array) -> Iterator["_Game"]:
        """That of all examples and rows, and one for each fold.

        Under leave-one-out, a fold's game is without its rows, as examples and as training rows. A fold of a test set
        changes no other example's game, so its own examples are added up, and taken off the whole later.
        """
        training, k = self.rankings.training, np.array(self.k)
        groups: tuple[Array | None, Array | None]
        if training.exclusion:
            groups = training.vector("train_group"), self._vector("group")[asked]
        else:
            groups = (training.rows, asked) if self._leaves_one_out else (None, None)
        rows = _Side(_plain(training.vector("train_label")), groups[0])
        examples, n = _Side(self._vector("label")[asked], groups[1]), len(rows.label)
        yield _Game(rows, examples, k, self.depth, ValueSums.empty(n, len(k), fixed_point_scale(self.examples)))
        for fold in range(self.folds):
            held_out, sums = (
                self._vector("fold") == fold,
                ValueSums.empty(n, 1, fixed_point_scale(self.examples * len(k))),
            )
            if self._leaves_one_out:
                yield _Game(rows.only(~held_out), examples.only(~held_out[asked]), k, self.depth, sums)
            else:
                yield _Game(rows, examples.only(held_out[asked]), k, self.depth, sums)


def added(*parts: Totals) -> Totals:
    return {name: sum((part[name] for part in parts[1:]), first) for name, first in parts[0].items()}


class _Game:
    """The values of some training rows to some of a block's examples, as they are being added up."""

    def __init__(self, rows: _Side, examples: _Side, k: Array, depth: int | None, sums: ValueSums) -> None:
        self.rows, self.examples, self.k, self.depth, self.sums = rows, examples, k, depth, sums
        self.players, self.beyond = np.zeros((2, len(examples.label), 2), np.int64)
        if depth:
            ones = np.ones(len(rows.label), np.int64)
            self.players = np.stack([_met(examples, rows, ones, alike) for alike in (False, True)], axis=1)

    def radius(self, within: Array, ranking: Ranking) -> Array:
        """How far it must see for these of the block's examples."""
        radius = kth_distance(ranking, self.rows.label, self.depth) if self.depth else np.inf
        return np.where(self.examples.label[within] >= 0, radius, 0.0)

    def add(self, within: Array, ranking: Ranking, radius: Array, chosen: Array, places: HarmonicTables) -> None:
        at = np.flatnonzero(chosen & (self.examples.label[within] >= 0))
        queries = Queries(at, self.examples.label[within[at]], radius[at], self.players[within[at]])
        self.beyond[within[at]] = add_values(ranking, queries, self.rows.label, self.k, places, self.sums)

    def total(self) -> Array:
        """(rows, columns of its sums)."""
        common, own, _ = self.sums
        if self.depth:
            if_wrong, if_right = self.beyond.T
            common = common + _met(self.rows, self.examples, if_wrong, alike=False)
            common += _met(self.rows, self.examples, if_right - if_wrong, alike=True)
        own += common[:, None] * (len(self.k) // own.shape[1])
        return own


def _met(one: _Side, other: _Side, amount: Array, alike: bool) -> Array:
    """For each of `one`, the sum of `amount` over those of `other` that it may meet: all, or those of its class."""
    ours, theirs = (side.label.astype(np.int64) * alike for side in (one, other))
    amount = amount * (other.label >= 0)
    total = _by_key(ours, theirs, amount)
    if one.group is not None and other.group is not None:
        total -= _by_key(ours << 32 | one.group, theirs << 32 | other.group, amount)
    return np.asarray(total * (one.label >= 0))


def _by_key(wanted: Array, key: Array, amount: Array) -> Array:
    """The sum of `amount` over the entries whose `key` equals each of `wanted`."""
    order = key.argsort()
    key, running = key[order], np.append(0, amount[order].cumsum())
    return np.asarray(running[key.searchsorted(wanted, "right")] - running[key.searchsorted(wanted, "left")])


def _plain(label: Array) -> Array:
    """Kernels are compiled for one type of array."""
    return np.require(label, np.int32, ["C", "W"])
