"""One trial's replicas at work: their estimates from a shared search, the best of them, and their fused verdicts."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from everyk.arrays import Array, in_columns, pieces
from everyk.execution.reference import Reference
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.points import Points
from everyk.search.duplicates import COLLAPSED_FROM, first_copies, row_hashes, with_tied_rows
from everyk.search.neighbours import Neighbours, TieLabels
from everyk.studies.bag import Bag
from everyk.studies.bag.fusion import (
    FUSION_RULES,
    empty_places,
    limit_estimates,
    pick_winners,
    replica_estimates,
    replica_votes,
    vetoed_queries,
)
from everyk.studies.bag.trials import Draw, Trial, count_rows

OUT_OF_BAG_ROWS = 20_000
"""Replicas are judged on at most this many training rows."""


def searches_of(settings: Bag) -> list[int | None]:
    """A trial's searches: one for each replica with columns of its own, then None, for all the trial's columns."""
    return [*range(0 if settings.subspace == "all" else settings.replicas), None]


def depth_of(settings: Bag, trial: Trial, replica: int | None, deviations: int = 4) -> int:
    """How deep a search must go to fill a replica's places, which are nearly Poisson, by so many `deviations`."""
    n = trial.train_size
    depth = math.ceil((max(trial.k) ** 0.5 + deviations / 2) ** 2 * n / min(n, count_rows(settings.draw, n)))
    return min(n, max([depth, *map(len, _limit_weights(settings, trial, replica))]))


def _limit_weights(settings: Bag, trial: Trial, replica: int | None) -> list[Array]:
    """For each k, what the rule `exact` weighs the neighbours by, if this search serves it."""
    n, wanted = trial.train_size, replica is None and "exact" in settings.rules
    return [_empty_places(n, count_rows(settings.draw, n), settings.replace, k) for k in trial.k if wanted]


_empty_places = lru_cache(64)(empty_places)


@dataclass(frozen=True)
class Ensemble:
    """Estimates are (member, query, k, known class). The members are the replicas, then `single`, then `exact`.

    A `source` is the matrix that holds the queries: `test` or `train`; or it is `out-of-bag`, for the trial's own rows.
    """

    inputs: TaskInputs
    settings: Bag
    trial: Trial
    draw: Draw
    metric: FittedMetric
    """Fitted on the trial's training rows, in all columns."""
    known: Array
    """The classes of the training rows. No other can win."""
    label: Array
    """The training rows' classes, as positions in `known`."""
    grouped: bool
    duplicates: bool
    """Whether the input's rows have many duplicates."""
    kept: bool
    """Whether several tasks search this trial's rows."""

    def reference(self, replica: int | None, source: str) -> Reference:
        # Tested rows share no group with the trial's, and a replica never holds a row that is out of its bag.
        group = self._group(source, self.draw.train)
        metric, key = self._metric(replica), (self.trial, replica, group is None) if self.kept else None
        collapse = self.duplicates or metric.columns is not None
        return Reference(self.inputs, metric, self.draw.train, self._tie_labels(replica), group, None, collapse, key)

    def queries(self, replica: int | None, source: str, asked: Array) -> Points:
        matrix = "test" if source == "test" else "train"
        return self.inputs.points(matrix, asked, self._metric(replica), self._group(source, asked))

    def estimates(self, replica: int | None, source: str, asked: Array, found: Neighbours | None = None) -> Array:
        """The estimates of the members that one search serves. It is made here, unless its result is given."""
        settings, n, k, classes = self.settings, self.trial.train_size, np.array(self.trial.k), len(self.known)
        counts = self.draw.counts[replica : replica + 1] if replica is not None else self._shared_counts()
        counts, limits = np.ascontiguousarray(counts.T), _limit_weights(settings, self.trial, replica)
        shares = np.empty((counts.shape[1] + bool(limits), len(asked), len(k), classes))
        if not len(asked):
            return shares
        reference, queries = self.reference(replica, source), self.queries(replica, source, asked)
        found = found or reference.search(queries, depth_of(settings, self.trial, replica))
        # A tie can hold a large part of the rows, so identical queries share the work of counting it.
        alike = first_copies(row_hashes(queries.values) + queries.group.astype(np.uint64)) if found.ties.nnz else None
        pending = np.arange(len(asked)) if alike is None else np.unique(alike)
        found = found if len(pending) == len(asked) else found.take(pending)
        while True:
            short = np.empty(len(pending), bool)
            for part, some in with_tied_rows(found, reference.labels, reference.group, queries.group[pending]):
                at = pending[part]
                shares[: counts.shape[1], at], short[part] = replica_estimates(
                    some, self.label, classes, counts, k, settings.ties
                )
                for place, empty in enumerate(limits):
                    shares[-1, at, place] = limit_estimates(some, self.label, classes, empty, settings.ties)
            if (depth := found.row.shape[1]) == n or not short.any():
                return shares if alike is None else shares[:, alike]
            pending = pending[short]
            found = reference.search(queries.take(pending), min(n, 4 * depth))

    def judged(self) -> Array:
        """The positions among the trial's training rows of those on which replicas are judged."""
        n = self.trial.train_size
        return np.sort(np.random.default_rng(self.settings.seed).choice(n, min(n, OUT_OF_BAG_ROWS), replace=False))

    def credit(self, judged: Array, shares: Array) -> Array:
        """(replica, k, row): the part of each replica's vote that goes to the own class of some judged rows."""
        replicas, each = shares[: self.settings.replicas], np.arange(len(judged))
        votes = (replica_votes(np.ascontiguousarray(replicas[:, :, at])) for at in range(len(self.trial.k)))
        return np.stack([vote[:, each, self.label[judged]] for vote in votes], axis=1)

    def best(self, credit: Array) -> Array:
        """(k, keep): for each k, the replicas with the best out-of-bag accuracy; of equals, the first."""
        out = self.draw.counts[:, None, self.judged()] == 0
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
            vetoes[:, at] = vetoed_queries(replicas)
            for r, rule in enumerate(settings.rules):
                scores = whole[rule] if rule in whole else FUSION_RULES[rule](replicas, settings.floor or 0.5 / k)
                predicted[:, at, r], support[:, at, r] = pick_winners(
                    scores, self.known, label, example, settings.vote_ties, settings.seed
                )
        return {
            "predicted": predicted,
            "support": support,
            "vetoed": vetoes,
            "correct": predicted == label[:, None, None],
        }

    def _shared_counts(self) -> Array:
        """(member, training row): the replicas that use all the trial's columns, then the single classifier."""
        replicas = self.draw.counts[: None if self.settings.subspace == "all" else 0]
        return np.vstack([replicas, np.ones(self.trial.train_size, np.uint8)])

    def _metric(self, replica: int | None) -> FittedMetric:
        columns = self.draw.columns if replica is None else self.draw.subspaces[replica]
        return self.metric if len(columns) == self.metric.n_columns else self.metric.narrowed(columns)

    def _group(self, source: str, rows: Array) -> Array | None:
        return self.inputs.vector("train_group")[rows] if self.grouped and source == "out-of-bag" else None

    def _tie_labels(self, replica: int | None) -> TieLabels:
        """Ties are counted by sets of rows that are identical in the search's columns."""
        rows, columns = self.draw.train, self._metric(replica).columns

        def find() -> TieLabels:
            if len(rows) < COLLAPSED_FROM:
                return TieLabels.with_rest(np.arange(len(rows)), len(rows))
            if columns is None:
                first_copy = self.inputs.vector("train_first_copy")
                return TieLabels.with_rest(first_copy[rows], len(first_copy))
            hashes = [row_hashes(in_columns(piece, columns)) for piece in pieces(self.inputs.matrix("train"), rows)]
            return TieLabels.with_rest(first_copies(np.concatenate(hashes)), len(rows))

        return self.inputs.keep(("tie labels", self.trial, replica), find, 8 * len(rows)) if self.kept else find()
