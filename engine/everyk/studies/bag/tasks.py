"""What the steps of bagging do.

A replica is a count on each of the trial's training rows, so all replicas that use the same columns share one search.
The members of `Estimates` are the replicas, then the single classifier, and then the closed form of the rule `exact`.
The classes are those of the trial's training rows, since no other can win.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array, concatenate_by_name, in_columns, pieces
from everyk.execution.inputs import TaskInputs
from everyk.execution.splits import Split, in_block
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric, MetricOptions
from everyk.search.duplicates import MIN_ROWS_TO_COLLAPSE, first_copies, row_hashes
from everyk.search.index import Index
from everyk.search.neighbours import Neighbours, TieLabels, expand_tied_rows
from everyk.studies.bag import Bag
from everyk.studies.bag.fusion import (
    FUSION_RULES,
    Entries,
    Estimates,
    empty_places,
    gather_queries,
    join_members,
    member_estimates,
    pick_winners,
    replica_votes,
    vetoed_queries,
)
from everyk.studies.bag.trials import Draw, Trial, count_columns, count_rows, draw_trial
from everyk.voting.votes import code_dtype

OUT_OF_BAG_ROWS = 20_000
"""Replicas are judged on at most this many training rows."""
MOST_DRAWS = 256
"""A process keeps the draws of at most this many trials."""


class TrialSearch(NamedTuple):
    """One of a trial's searches."""

    trial: Trial
    replica: int | None = None
    """The replica in whose own columns it searches, or None for all the trial's columns."""
    out_of_bag: bool = False
    """Whether the queries are the trial's own training rows, on which replicas are judged, and not its test rows."""


class _Drawn(NamedTuple):
    draw: Draw
    classes: Array
    """The classes that the training rows have."""
    label: Array
    """Each training row's class, as a position in `classes`."""


def searched_replicas(settings: Bag) -> list[int | None]:
    """Return the `replica` of each of a trial's searches."""
    return [*range(0 if settings.subspace == "all" else settings.replicas), None]


def search_depth(settings: Bag, trial: Trial, replica: int | None, deviations: int = 4) -> int:
    """Return the depth that holds k of a replica's rows with so many standard `deviations` to spare.

    The number of a replica's rows among the nearest is close to a Poisson count.
    """
    n = trial.train_size
    depth = math.ceil((max(trial.k) ** 0.5 + deviations / 2) ** 2 * n / min(n, count_rows(settings.draw, n)))
    return min(n, max([depth, *map(len, _exact_weights(settings, trial, replica))]))


def _exact_weights(settings: Bag, trial: Trial, replica: int | None) -> list[Array]:
    """Return the neighbours' weights under the rule `exact` at each k, if this search serves that rule."""
    if replica is not None or "exact" not in settings.rules:
        return []
    n = trial.train_size
    return [_cached_empty_places(n, count_rows(settings.draw, n), settings.replace, k) for k in trial.k]


_cached_empty_places = lru_cache(64)(empty_places)


@dataclass(frozen=True)
class BagTasks:
    """The functions of the steps. A `metric` is the trial's: fitted to its training rows, in all columns."""

    inputs: TaskInputs
    settings: Bag
    options: MetricOptions
    classes: int
    source: str
    grouped: bool
    test_grouped: bool
    """Whether there is a test set with groups, which it may share with the training set."""
    duplicates: bool
    """Whether the input has many duplicates."""
    examples: int
    block: int

    @property
    def blocks(self) -> int:
        return math.ceil(self.examples / self.block)

    def out_of_bag_blocks(self, trial: Trial) -> int:
        return math.ceil(min(trial.train_size, OUT_OF_BAG_ROWS) / self.block)

    def draw(self, trial: Trial) -> Draw:
        label = self.inputs.vector("train_label")
        pool, test = np.arange(len(label)), np.arange(self.examples) if self.source == "test" else None
        if self.settings.folds:
            held_out = self.inputs.vector("train_fold") == trial.fold
            pool, test = pool[~held_out], pool[held_out]
        group = self.inputs.vector("train_group") if self.grouped else None
        return draw_trial(self.settings, trial, label, group, pool, test, self.options.n_columns)

    def draw_bytes(self, trial: Trial) -> int:
        replicas, subspace = self.settings.replicas, self.settings.subspace
        columns = trial.n_features * (trial.features != "all")
        columns += (subspace != "all") * replicas * count_columns("subspace", subspace, trial.n_features)
        return 8 * (self.examples + columns) + (16 + replicas) * trial.train_size

    def run_whole(self, trials: tuple[Trial, ...]) -> dict[str, Array]:
        """Run several small trials from start to end. All their examples are in one block."""
        return concatenate_by_name([self._run_trial(trial) for trial in trials])

    def fit(self, trial: Trial) -> FittedMetric:
        return self.split(TrialSearch(trial)).fit(self.options)

    def estimates(
        self, search: TrialSearch, block: int, metric: FittedMetric, neighbours: Neighbours | None = None
    ) -> Estimates:
        """Return the estimates of the members that one search serves. It searches now, unless a plan has done so.

        A query whose neighbours hold fewer than k rows of some replica is searched again, four times as deep.
        """
        settings, trial, drawn = self.settings, search.trial, self._drawn(search.trial)
        n, k, classes = trial.train_size, np.array(trial.k), len(drawn.classes)
        counts, exact_weights = self._member_counts(search), _exact_weights(settings, trial, search.replica)
        if not len(positions := self.queries_in(search, block)):
            return Estimates(Entries(np.zeros(1, int), positions, classes), np.empty((0, len(k), 0)))
        index = self.index(search, metric)
        queries = self.split(search).points(index.metric, positions)
        neighbours = neighbours or index.search(queries, search_depth(settings, trial, search.replica))
        pending = first_copy = np.arange(len(positions))
        if neighbours.ties.nnz:  # A tie can hold many of the rows, so identical queries share the work of counting it.
            first_copy = first_copies(row_hashes(queries.values) + queries.group.astype(np.uint64))
            pending = np.unique(first_copy)
            neighbours = neighbours if len(pending) == len(positions) else neighbours.take(pending)
        parts, latest, done = [], np.empty(len(positions), int), 0  # `latest` says where a query is in `parts`.
        while True:
            too_short = np.empty(len(pending), bool)
            for part, listed in expand_tied_rows(neighbours, index.labels, index.group, queries.group[pending]):
                estimates, too_short[part] = member_estimates(
                    listed, drawn.label, classes, counts, k, exact_weights, settings.ties
                )
                parts.append(estimates)
            latest[pending], done, depth = done + np.arange(len(pending)), done + len(pending), neighbours.row.shape[1]
            if depth == n or not too_short.any():
                return gather_queries(parts, latest[first_copy])
            pending = pending[too_short]
            neighbours = index.search(queries.take(pending), min(n, 4 * depth))

    def credit(self, trial: Trial, block: int, *by_search: Estimates) -> Array:
        """Return, by (replica, k, row), how much of a replica's vote goes to the class of each judged row."""
        judged = self._judged(trial)[block * self.block : (block + 1) * self.block]
        entries, members = join_members(by_search)
        own, by_k = entries.find(self._drawn(trial).label[judged]), members[: self.settings.replicas].swapaxes(0, 1)
        return np.stack([replica_votes(np.ascontiguousarray(each), entries)[:, own] for each in by_k], axis=1)

    def best_replicas(self, trial: Trial, *credit: Array) -> Array:
        """Return, for each k, the `keep` replicas with the best out-of-bag accuracy. The first of equals wins."""
        out_of_bag = self._drawn(trial).draw.counts[:, None, self._judged(trial)] == 0
        accuracy = (np.concatenate(credit, axis=2) * out_of_bag).sum(axis=2) / out_of_bag.sum(axis=2).clip(1)
        return np.sort(np.argsort(-accuracy.round(9).T, axis=1, kind="stable")[:, : self.settings.keep], axis=1)

    def fuse(self, trial: Trial, block: int, *needed: Any) -> dict[str, Array]:
        """Return a block's chunks. It takes the best replicas, if only those are kept, and each search's estimates."""
        best, by_search = (needed[0], needed[1:]) if self.settings.keep else (None, needed)
        start, queries = block * self.block, self.queries_in(TrialSearch(trial), block)
        shape = (1, min(self.block, self.examples - start), len(trial.k), len(self.settings.rules))
        chunks: dict[str, Array] = {
            "correct": np.zeros(shape, bool),
            "predicted": np.full(shape, -1, code_dtype(self.classes)),
            "support": np.full(shape, np.nan),
            "vetoed": np.zeros(shape[:3], bool),
            "tested": np.zeros(shape[:2], bool),
        }
        for part, estimates in join_members(by_search).batches():
            for name, values in self._verdicts(trial, queries[part], estimates, best).items():
                chunks[name][0, queries[part] - start] = values
        if block == 0:
            drawn = self._drawn(trial)
            has_one_class = np.array([np.ptp(drawn.label[count > 0]) == 0 for count in drawn.draw.counts])
            chunks["one_class"] = np.array([(has_one_class if best is None else has_one_class[best]).mean()])
        return chunks

    def split(self, search: TrialSearch) -> Split:
        """Return the split of a search.

        Held-out rows share no group with the trial's rows. An out-of-bag query need not be kept from itself, since the
        replicas that it judges do not hold it.
        """
        return Split(
            self.inputs,
            "train" if search.out_of_bag else self.source,
            training=self._drawn(search.trial).draw.train,
            apart="group" if (self.grouped if search.out_of_bag else self.test_grouped) else None,
            leaves_self_out=False,
            name=(search.trial, search.replica) if self.blocks > 1 else None,
        )

    def queries_in(self, search: TrialSearch, block: int) -> Array:
        draw = self._drawn(search.trial).draw
        if search.out_of_bag:
            return draw.train[self._judged(search.trial)[block * self.block : (block + 1) * self.block]]
        return in_block(draw.test, block, self.block)

    def narrow(self, search: TrialSearch, metric: FittedMetric) -> FittedMetric:
        """Narrow the trial's metric to the columns of one search."""
        draw = self._drawn(search.trial).draw
        columns = draw.columns if search.replica is None else draw.subspaces[search.replica]
        return metric if len(columns) == metric.n_columns else metric.with_columns(columns)

    def index(self, search: TrialSearch, metric: FittedMetric) -> Index:
        split, metric = self.split(search), self.narrow(search, metric)
        label_ties = partial(self._tie_labels, split.rows, metric.columns)
        labels = (
            self.inputs.keep(("tie labels", split.name), label_ties, 8 * len(split.rows))
            if split.name
            else label_ties()
        )
        return split.index(metric, labels, collapse=self.duplicates or metric.columns is not None)

    def _run_trial(self, trial: Trial) -> dict[str, Array]:
        metric = self.fit(trial)

        def by_search(block: int, out_of_bag: bool) -> list[Estimates]:
            searches = (TrialSearch(trial, replica, out_of_bag) for replica in searched_replicas(self.settings))
            return [self.estimates(search, block, metric) for search in searches]

        if not self.settings.keep:
            return self.fuse(trial, 0, *by_search(0, False))
        credit = [self.credit(trial, block, *by_search(block, True)) for block in range(self.out_of_bag_blocks(trial))]
        return self.fuse(trial, 0, self.best_replicas(trial, *credit), *by_search(0, False))

    def _verdicts(self, trial: Trial, queries: Array, estimates: Estimates, best: Array | None) -> dict[str, Array]:
        settings, classes, (entries, members) = self.settings, self._drawn(trial).classes, estimates
        label, example = (self.inputs.vector(f"{self.source}_{name}")[queries] for name in ("label", "row"))
        shape = (len(queries), len(trial.k), len(settings.rules))
        predicted, support, vetoes = np.empty(shape, np.int32), np.empty(shape), np.empty(shape[:2], bool)
        for at, k in enumerate(trial.k):
            replicas = members[: settings.replicas, at] if best is None else members[best[at], at]
            unfused = dict(zip(("single", "exact"), members[settings.replicas :, at], strict=False))
            vetoes[:, at], floor = vetoed_queries(replicas, entries), settings.floor or 0.5 / k
            scores = [
                unfused[rule] if rule in unfused else FUSION_RULES[rule](replicas, entries, floor)
                for rule in settings.rules
            ]
            predicted[:, at], support[:, at] = pick_winners(
                np.array(scores), entries, classes, label, example, settings.vote_ties, settings.seed
            )
        correct = predicted == label[:, None, None]
        return {
            "predicted": predicted,
            "support": support,
            "vetoed": vetoes,
            "correct": correct,
            "tested": np.array(True),
        }

    def _drawn(self, trial: Trial) -> _Drawn:
        def make() -> _Drawn:
            draw = self.draw(trial)
            return _Drawn(draw, *np.unique(self.inputs.vector("train_label")[draw.train], return_inverse=True))

        size = max(self.inputs.budget.cache_bytes // MOST_DRAWS, self.draw_bytes(trial))  # Tiny draws must not pile up.
        return self.inputs.keep(("draw", trial), make, size)

    def _judged(self, trial: Trial) -> Array:
        """Return the positions, among the trial's training rows, of those on which replicas are judged."""
        n = trial.train_size
        return np.sort(np.random.default_rng(self.settings.seed).choice(n, min(n, OUT_OF_BAG_ROWS), replace=False))

    def _member_counts(self, search: TrialSearch) -> Array:
        """Return, by (training row, member), how often each member that the search serves holds each row."""
        counts = self._drawn(search.trial).draw.counts
        if search.replica is not None:
            return np.ascontiguousarray(counts[search.replica : search.replica + 1].T)
        replicas = counts if self.settings.subspace == "all" else counts[:0]
        return np.ascontiguousarray(np.vstack([replicas, np.ones(search.trial.train_size, np.uint8)]).T)

    def _tie_labels(self, rows: Array, columns: Array | None) -> TieLabels:
        """Count ties by sets of rows that are identical in the searched columns."""
        if len(rows) < MIN_ROWS_TO_COLLAPSE:
            return TieLabels.with_rest(np.arange(len(rows)), len(rows))
        if columns is None:
            first_copy = self.inputs.vector("train_first_copy")
            return TieLabels.with_rest(first_copy[rows], len(first_copy))
        hashes = [row_hashes(in_columns(piece, columns)) for piece in pieces(self.inputs.matrix("train"), rows)]
        return TieLabels.with_rest(first_copies(np.concatenate(hashes)), len(rows))


@dataclass(frozen=True)
class PlannedSearch:
    """One of a trial's searches, in the form that a plan takes. The step that it needs returns the trial's metric."""

    tasks: BagTasks
    search: TrialSearch

    def index(self, *needed: FittedMetric) -> Index:
        return self.tasks.index(self.search, needed[0])

    def queries(self, block: int, *needed: FittedMetric) -> Points:
        tasks, search = self.tasks, self.search
        return tasks.split(search).points(tasks.narrow(search, needed[0]), tasks.queries_in(search, block))
