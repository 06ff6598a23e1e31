"""One trial's replicas at work: their estimates from a shared search, the best of them, and their fused verdicts."""

import math
from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.cluster.inputs import Inputs
from everyk.cluster.reference import Reference
from everyk.kernels.fusion import FUSE, decide, first_places, vetoed
from everyk.kernels.replicas import empty_places, estimates, limit_estimates
from everyk.kernels.space import Space
from everyk.options.studies import Bag
from everyk.studies.trials import Draw, Trial, rows_of

OUT_OF_BAG_ROWS = 20_000
"""Replicas are judged on at most this many training rows."""


@dataclass(frozen=True)
class Ensemble:
    """Estimates are member by query by k by known class. The members are the replicas, then `single`, then `exact`."""

    inputs: Inputs
    settings: Bag
    trial: Trial
    draw: Draw
    space: Space
    """Fitted on the trial's training rows, in all columns."""
    known: Array
    """The classes of the training rows. No other can win."""
    label: Array
    """The training rows' classes, as positions in `known`."""
    group: Array | None
    kept: bool
    """Whether several tasks search this trial's rows."""

    def estimates(self, source: str, asked: Array) -> Array:
        """Of all members."""
        if self.settings.subspace == "all":
            return self._search(source, asked, self.draw.columns, self.draw.counts, whole=True)
        return np.concatenate(
            [self.of_replicas(source, asked, range(self.settings.replicas)), self.of_single(source, asked)]
        )

    def of_replicas(self, source: str, asked: Array, replicas: range) -> Array:
        """Of replicas with columns, and so searches, of their own."""
        return np.concatenate(
            [self._search(source, asked, self.draw.subspaces[r], self.draw.counts[r : r + 1]) for r in replicas]
        )

    def of_single(self, source: str, asked: Array) -> Array:
        return self._search(source, asked, self.draw.columns, self.draw.counts[:0], whole=True)

    def best(self, block: int) -> Array:
        """For each k, the `keep` replicas with the best out-of-bag accuracy; of equals, the first."""
        n, replicas = self.trial.train_size, self.settings.replicas
        judged = np.sort(np.random.default_rng(self.settings.seed).choice(n, min(n, OUT_OF_BAG_ROWS), replace=False))
        credit = np.empty((replicas, len(self.trial.k), len(judged)))
        for start in range(0, len(judged), block):
            part = judged[start : start + block]
            shares = self.estimates("train", self.draw.train[part])
            for at in range(len(self.trial.k)):
                votes = first_places(np.ascontiguousarray(shares[:replicas, :, at]))
                credit[:, at, start : start + block] = votes[:, np.arange(len(part)), self.label[part]]
        out = self.draw.counts[:, None, judged] == 0
        accuracy = (credit * out).sum(axis=2) / out.sum(axis=2).clip(1)
        return np.sort(np.argsort(-accuracy.round(9).T, axis=1, kind="stable")[:, : self.settings.keep], axis=1)

    def one_class(self, best: Array | None) -> float:
        lonely = np.array([np.ptp(self.label[count > 0]) == 0 for count in self.draw.counts])
        return float((lonely if best is None else lonely[best]).mean())

    def fused(self, shares: Array, best: Array | None, source: str, asked: Array) -> dict[str, Array]:
        """The variables that have a value for each query."""
        settings, shape = self.settings, (len(asked), len(self.trial.k), len(self.settings.rules))
        label, example = (self.inputs.vector(f"{source}_{name}")[asked] for name in ("label", "row"))
        predicted, support, vetoes = np.empty(shape, np.int32), np.empty(shape), np.empty(shape[:2], bool)
        for at, k in enumerate(self.trial.k):
            replicas = shares[: settings.replicas, :, at] if best is None else shares[best[at], :, at]
            whole = dict(zip(("single", "exact"), shares[settings.replicas :, :, at], strict=False))
            vetoes[:, at] = vetoed(replicas)
            for r, rule in enumerate(settings.rules):
                scores = whole[rule] if rule in whole else FUSE[rule](replicas, settings.floor or 0.5 / k)
                predicted[:, at, r], support[:, at, r] = decide(
                    scores, self.known, label, example, settings.vote_ties, settings.seed
                )
        return {
            "predicted": predicted,
            "support": support,
            "vetoed": vetoes,
            "correct": predicted == label[:, None, None],
        }

    def _search(self, source: str, asked: Array, columns: Array, counts: Array, whole: bool = False) -> Array:
        """Estimates of the replicas `counts`; with `whole`, of the members that take the whole training set too."""
        settings, n, k = self.settings, self.trial.train_size, np.array(self.trial.k)
        space = self.space if len(columns) == self.inputs.matrix("train").shape[1] else self.space.narrowed(columns)
        key = (self.trial, tuple(columns)) if self.kept else None
        reference = Reference(self.inputs, space, self.draw.train, np.arange(n, dtype=np.int32), n, self.group, key)
        if source == "test":
            own = np.full(len(asked), -1)
        else:
            own = asked if self.group is None else self.inputs.vector("train_group")[asked]
        queries, drawn = self.inputs.points(source, asked, space, own), rows_of(settings.draw, n)
        counts = np.ascontiguousarray((np.vstack([counts, np.ones(n, np.uint8)]) if whole else counts).T)
        limits = (
            [empty_places(n, drawn, settings.replace, each) for each in k]
            if whole and "exact" in settings.rules
            else []
        )
        shares = np.empty((counts.shape[1] + bool(limits), len(asked), len(k), len(self.known)))
        # The places that a replica fills are nearly Poisson, so (sqrt(k) + 2)^2 is four deviations past k.
        depth = min(n, max(math.ceil((k.max() ** 0.5 + 2) ** 2 * n / min(n, drawn)), *map(len, limits), 1))
        pending, room = np.arange(len(asked)), self.inputs.budget.memory // 8
        tied = n
        while len(pending):
            again = []
            while len(pending):  # A tie can hold every row, so batches grow only as ties prove small.
                part, pending = np.split(pending, [max(16, room // (72 * depth + 24 * tied))])
                found = reference.search(queries.take(part), depth)
                tied = max(tied // 16, found.tail.nnz // len(part))
                shares[: counts.shape[1], part], short = estimates(
                    found, self.label, len(self.known), counts, k, settings.ties
                )
                for at, empty in enumerate(limits):
                    shares[-1, part, at] = limit_estimates(found, self.label, len(self.known), empty, settings.ties)
                again.append(part[short & (depth < n)])
            pending, depth = np.concatenate(again), min(n, 4 * depth)
        return shares
