"""The search of a tuning on one set of training rows: those outside an outer fold, or all of them.

The first round tries every space on a sample of the rows. If there are more rows than that round can use as queries, a
second round tries the best spaces again, with all rows voting. A trial of a space keeps its best k and rule, and each
query's answer under those, from which the blend is chosen.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk.arrays import Array, concatenate_by_name
from everyk.errors import EverykError
from everyk.metrics.fitted import FittedMetric, MetricOptions
from everyk.studies.tune.blends import blend_size, rank_candidates
from everyk.studies.tune.folds import INNER, UNUSED, InnerFold, fewest_voters, inner_folds, is_by_time
from everyk.studies.tune.judging import Judge, shortfalls
from everyk.studies.tune.knn import Knn, stack_voters, with_weights
from everyk.studies.tune.spaces import Space, candidate_weights, fit_diagonal_nca, mutual_information, weighting_names

SAMPLE, SAMPLE_VALUES = 8000, 1 << 22
"""The first round sees at most this many rows, and this many values."""
FIRST_QUERIES, SECOND_QUERIES = 2000, 8000
"""The most rows by whose errors each round judges."""
SURVIVORS = 16
"""The number of spaces in the second round, unless the blend may be larger."""
NCA_ROWS, NCA_DEPTH = 600, 64
"""Weights are learnt from this many rows, each with this many neighbours."""
DEFAULT_K, DEFAULT_RULES = 51, ("majority", "inverse")
"""What the default kNN chooses from, as a plain sweep would."""

Arrays = dict[str, Array]


def sample_size(columns: int) -> int:
    return min(SAMPLE, max(FIRST_QUERIES, SAMPLE_VALUES // columns))


@dataclass(frozen=True)
class SpaceSearch:
    """The functions of the search's steps. Trials are arrays by space: `space`, `weights` and those of `Judge.best`."""

    knn: Knn
    folds: str
    """The name of the vector of its inner folds."""
    options: MetricOptions
    """The user's own metric."""
    spaces: tuple[Space, ...]
    k: tuple[int, ...]
    rules: tuple[str, ...]
    blend: int
    start: Array
    """The weights from which all weightings start."""
    score: str | None
    positive: int | None

    @property
    def training(self) -> Array:
        return np.flatnonzero(self._inner != UNUSED)

    @property
    def user_weights(self) -> Array:
        return np.array(self.options.weights or np.ones(self.options.n_columns))

    def metric(self, space: Space | None) -> FittedMetric:
        """Return a space's metric without weights, fitted to all training rows. None stands for the user's own."""
        options = self._options(space)
        fit = partial(self.knn.split(self.training).fit, options)
        return self.knn.inputs.keep(("tuned metric", self.folds, options), fit, self.metric_bytes(space))

    def metric_bytes(self, space: Space | None) -> int:
        return self.options.n_columns * (16_500 if self._options(space).scale == "rank" else 64)

    def subsample(self, rows: Array, most: int) -> Array:
        """Draw at most so many of `rows`, which still rise."""
        rng = np.random.default_rng([self.knn.voting.seed, most])
        return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))

    def measure_information(self, missing: str) -> Arrays:
        """Return each column's mutual information with the target: without each inner fold, and then on all rows."""
        knn, inner, learning = self._sample()
        by_fold = [
            mutual_information(plain.transformed(knn.features(rows)), plain.n_numeric, knn.targets(rows))
            for rows, plain in zip(
                learning, self._fit(knn, inner, Space("none", missing, "manhattan", "")), strict=True
            )
        ]
        return {"information": np.array(by_fold)}

    def first_round(self, scale: str, missing: str, measured: Arrays) -> Arrays:
        """Try the spaces of one scale. Each query is judged under weights that were learnt without its target."""
        knn, inner, learning = self._sample()
        plain = self._fit(knn, inner, Space(scale, missing, "manhattan", ""))
        by_fold = [
            candidate_weights(self.start, mutual, partial(_learn_weights, knn, metric, rows))
            for rows, metric, mutual in zip(learning, plain, measured["information"], strict=True)
        ]
        names = weighting_names(int(np.count_nonzero(self.start)))
        weights = dict(zip(names, np.stack(by_fold, axis=1), strict=True))
        folds, metrics, trials = self._folds(knn, inner, FIRST_QUERIES), {"manhattan": plain}, []
        for number, space in enumerate(self.spaces):
            if (space.scale, space.missing) == (scale, missing):
                if space.metric not in metrics:
                    metrics[space.metric] = self._fit(knn, inner, space)
                trials.append(self._try(knn, inner, folds, number, metrics[space.metric], weights[space.weighting]))
        return concatenate_by_name(trials)

    def rank(self, *trials: Arrays) -> Arrays:
        """Join trials, and sort them with the best first."""
        whole = concatenate_by_name(trials)
        by_space = np.argsort(whole["space"])
        order = by_space[rank_candidates(shortfalls(self.score, whole["score"][by_space]), whole["errors"][by_space])]
        return {name: values[order] for name, values in whole.items()}

    def second_round(self, place: int, ranked: Arrays) -> Arrays:
        """Try the space in one place of the first round again, on more queries and with all rows voting."""
        number, folds = int(ranked["space"][place]), self._folds(self.knn, self._inner, SECOND_QUERIES)
        metrics = self._fit(self.knn, self._inner, self.spaces[number])
        return self._try(self.knn, self._inner, folds, number, metrics, ranked["weights"][place])

    def choose(self, first: Arrays, *second: Arrays) -> Arrays:
        """Return the variables that the result has for each space, from the trials of both rounds."""
        last = self.rank(*second) if second else first
        dropped = ~np.isin(first["space"], last["space"])
        names = ("space", "k", "rule", "weights", "score")
        ranked = {name: np.concatenate([last[name], first[name][dropped]]) for name in names}
        loss = np.concatenate([(last["errors"] ** 2).mean(axis=1), (first["errors"][dropped] ** 2).mean(axis=1)])
        place = np.argsort(ranked["space"])
        knn, inner = (self.knn, self._inner) if second else self._sample()[:2]
        folds, _ = self._folds(knn, inner, SECOND_QUERIES if second else FIRST_QUERIES)
        judge = self._judge(knn, inner, np.concatenate([fold.queries for fold in folds]))
        return {
            "place": place + 1,
            "blended": place < blend_size(last["answers"], self.blend, judge.losses),
            "dropped": place >= len(last["space"]),
            "loss": loss[place],
            "inner_score": ranked["score"][place],
            "best_k": ranked["k"][place],
            "best_rule": ranked["rule"][place],
            "weight": ranked["weights"][place, -1],
        }

    def choose_default(self) -> Arrays:
        """Return the `k` and `rule` that a sweep would find best under the user's own metric."""
        knn, inner, (folds, most) = self.knn, self._inner, self._folds(self.knn, self._inner, SECOND_QUERIES)
        k, queries = tuple(range(1, min(most, DEFAULT_K) + 1)), np.concatenate([fold.queries for fold in folds])
        metrics = [with_weights(metric, self.user_weights) for metric in self._fit(knn, inner, None)]
        voters = [knn.voters(metrics[fold.number], fold.voters, fold.queries, k[-1], DEFAULT_RULES) for fold in folds]
        judge = Judge(knn, self.score or ("rmse" if knn.is_regression else "accuracy"), self.positive, inner, queries)
        best = judge.best(stack_voters(voters), k, DEFAULT_RULES, break_ties=False)
        return {"k": best["k"], "rule": best["rule"]}

    def _judge(self, knn: Knn, inner: Array, queries: Array) -> Judge:
        return Judge(knn, self.score, self.positive, inner, queries)

    def _fit(self, knn: Knn, inner: Array, space: Space | None) -> list[FittedMetric]:
        """Return a space's metric for each inner fold and then for all rows. By time, each is fitted to its past."""
        options = self._options(space)
        whole = self.metric(space) if knn is self.knn else knn.split(np.arange(len(inner))).fit(options)
        folds = inner_folds(inner, knn.unit) if is_by_time(inner) and options.learns else ()
        own = {fold.number: knn.split(fold.learning).fit(options) for fold, _ in folds}
        return [own.get(number, whole) for number in range(INNER + 1)]

    @property
    def _inner(self) -> Array:
        return self.knn.inputs.vector(self.folds)

    def _try(
        self,
        knn: Knn,
        inner: Array,
        folds_and_most: tuple[list[InnerFold], int],
        space: int,
        metrics: list[FittedMetric],
        weights: Array,
    ) -> Arrays:
        """Return the trial of one space. Each inner fold has its metric and its weights; the last are for all rows."""
        folds, most = folds_and_most
        k, queries = tuple(k for k in self.k if k <= most) or (most,), np.concatenate([fold.queries for fold in folds])
        weighted = (with_weights(metrics[fold.number], weights[fold.number]) for fold in folds)
        voters = [
            knn.voters(metric, fold.voters, fold.queries, k[-1], self.rules)
            for fold, metric in zip(folds, weighted, strict=True)
        ]
        best = self._judge(knn, inner, queries).best(stack_voters(voters), k, self.rules, break_ties=True)
        trial = {"space": space, "weights": weights, **best}
        return {name: np.array([value]) for name, value in trial.items()}

    def _options(self, space: Space | None) -> MetricOptions:
        """Rows of zeros are kept, because leaving out a column can make one."""
        options = replace(self.options, weights=None, keeps_empty=True)
        if space is None:
            return options
        return replace(options, metric=space.metric, scale=space.scale, missing=space.missing)

    def _sample(self) -> tuple[Knn, Array, list[Array]]:
        """Load the first round's rows. Also return their inner folds, and the learning rows of each fold and of all."""
        sampled = self.subsample(self.training, sample_size(self.options.n_columns))
        knn, inner, every_row = self.knn.in_memory(sampled), self._inner[sampled], np.arange(len(sampled))
        learning = {fold.number: fold.learning for fold, _ in inner_folds(inner, knn.unit)}
        return knn, inner, [learning.get(number, every_row) for number in range(INNER + 1)]

    def _folds(self, knn: Knn, inner: Array, most_queries: int) -> tuple[list[InnerFold], int]:
        """Return the inner folds with at most so many queries in all, and the largest k that every query allows."""
        if not (usable := list(inner_folds(inner, knn.unit))):
            raise EverykError("Nearly all rows have one group or one time, so a sample of them cannot be tuned.")
        folds, voters = zip(*usable, strict=True)
        queries = self.subsample(np.sort(np.concatenate([fold.queries for fold in folds])), most_queries)
        narrowed = (fold._replace(queries=queries[inner[queries] == fold.number]) for fold in folds)
        return [fold for fold in narrowed if len(fold.queries)], min(voters)


def _learn_weights(knn: Knn, metric: FittedMetric, rows: Array, start: Array, rounds: tuple[int, ...]) -> list[Array]:
    """Learn weights of the columns from the neighbours that some `rows` have under the weights `start`."""
    queries, columns = rows[:: math.ceil(len(rows) / NCA_ROWS)], np.flatnonzero(start)
    if not (depth := min(NCA_DEPTH, fewest_voters(rows, queries, knn.unit))):
        return [start] * len(rounds)
    nearest = rows[knn.neighbours(with_weights(metric, start), rows, queries, depth).row]
    narrow = metric.with_columns(columns)
    values, p = narrow.transformed(knn.inputs.matrix("train")[:]).astype(np.float64), narrow.n_numeric
    values[:, :p] = (values[:, :p] - narrow.centre) * narrow.weight
    largest = float(np.nanmax(np.abs(values[:, :p]), initial=0))
    values = (values / max(1.0, largest / 1e15)).astype(np.float32)  # Their squares must fit in float32.
    differences = np.abs(values[nearest] - values[queries, None])
    differences[..., p:] = differences[..., p:] != 0
    differences = np.nan_to_num(differences, copy=False, nan=1) if narrow.has_missing else differences
    learnt = np.zeros((len(rounds), len(start)))
    learnt[:, columns] = fit_diagonal_nca(
        differences, knn.targets(queries), knn.targets(nearest), start[columns], rounds
    )
    return list(learnt)
