"""What the steps of `local-k` do in one fold.

A k is good for a row if the vote of its k neighbours is right. A predictor learns the good values from a row's
meta-features: its columns, its neighbours, and the distance to its nearest enemy, but never its class.
"""

from collections import ChainMap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyk.arrays import Array, concatenate_by_name
from everyk.execution.splits import Split, SplitSearch, in_block
from everyk.metrics.fitted import FittedMetric, MetricOptions
from everyk.search.neighbours import Neighbours
from everyk.studies.base.votes import Votes
from everyk.studies.local_k.predictors import SAMPLE, MetaFeatures, Model, Training

SAMPLE_VALUES = 1 << 23
"""On wide data the predictors see fewer rows, so that a fit holds at most this many feature values."""

Trained = tuple[Training, tuple[Model, ...]]


def sample_size(columns: int) -> int:
    """Return the most training rows whose meta-features the predictors see."""
    return min(SAMPLE, max(1000, SAMPLE_VALUES // columns))


@dataclass(frozen=True)
class FoldTasks:
    """The functions of a fold's steps. `metric` is the study's; `plain` scales the columns for the predictors."""

    search: SplitSearch
    votes: Votes
    options: MetricOptions
    names: tuple[str, ...]
    """The names of the predictors."""

    @property
    def split(self) -> Split:
        return self.search.split

    def sampled(self, block: int) -> Array:
        """Return the training rows of a block that are in the sample."""
        return in_block(self.split.rows[self._sample()], block, self.split.block)

    def unsampled(self, block: int) -> Array:
        return np.setdiff1d(self._training_rows(block), self.sampled(block), assume_unique=True)

    def look_up(self, block: int, neighbours: Neighbours) -> dict[str, Array]:
        """Return a block's leave-one-out predictions at every k."""
        return {"predicted": self._predict_every_k(self.split.queries_in(block), neighbours)}

    def fit_plain(self, metric: FittedMetric) -> FittedMetric:
        """Fit min-max scaling and imputation, whatever the study's metric is."""
        plain = replace(self.options, metric="euclidean", scale="minmax", missing="impute", weights=None)
        return metric if plain == self.options else self.split.fit(plain)

    def learn(
        self, block: int, metric: FittedMetric, plain: FittedMetric, of_sample: Neighbours, other: Any = None
    ) -> dict[str, Array]:
        """Find which k are good for a block's training rows, and the meta-features of those that are in the sample.

        `other` holds the looked-up predictions, or else the neighbours of the rows outside the sample.
        """
        rows, sampled = self._training_rows(block), self.sampled(block)
        if isinstance(other, dict):
            predicted = other["predicted"][rows - block * self.split.block]
        else:
            predicted, in_sample = np.empty((len(rows), len(self.votes.k)), np.int32), np.isin(rows, sampled)
            for part, neighbours in ((in_sample, of_sample), (~in_sample, other)):
                if part.any():
                    predicted[part] = self._predict_every_k(rows[part], neighbours)
        features = vars(self._meta_features(metric, plain, sampled, of_sample)) if len(sampled) else {}
        return features | {"good": predicted == self.split.of_queries("label", rows)[:, None]}

    def training_set(self, *learned: dict[str, Array]) -> Training:
        """Join what was learned from each block."""
        features, votes, label = concatenate_by_name(learned), self.votes, self.split.vector("train_label")
        good, k = features.pop("good"), np.array(votes.k)
        return Training(k, good, label, votes.classes, self._sample(), MetaFeatures(**features), votes.settings.seed)

    def test(
        self,
        block: int,
        metric: FittedMetric,
        plain: FittedMetric,
        neighbours: Neighbours,
        trained: Trained,
        looked_up: dict[str, Array] | None = None,
    ) -> dict[str, Array]:
        """Return every predictor's k and class for a block's held-out rows."""
        rows, (training, models) = self.split.queries_in(block), trained
        if not len(rows):
            return {}
        if looked_up:
            by_k = looked_up["predicted"][rows - block * self.split.block]
        else:
            by_k = self._predict_every_k(rows, neighbours)
        label, each = self.split.of_queries("label", rows), np.arange(len(rows))
        features = self._meta_features(metric, plain, rows, neighbours)
        choices = [model(features, training) for model in models]
        chosen_k = [training.k[choice.k_index] for choice in choices]
        predicted = [by_k[each, choice.k_index] if choice.predicted is None else choice.predicted for choice in choices]
        good, oracle = by_k == label[:, None], self.names.index("oracle")
        chosen_k.insert(oracle, np.where(good.any(axis=1), training.k[good.argmax(axis=1)], 0))
        predicted.insert(oracle, np.where(good.any(axis=1), label, -1))
        answers = np.stack(predicted, axis=1)
        correct = answers == label[:, None]
        return {"row": rows, "chosen_k": np.stack(chosen_k, axis=1), "predicted": answers, "correct": correct}

    def _predict_every_k(self, rows: Array, neighbours: Neighbours) -> Array:
        return self.votes.classify(self.split, rows, neighbours).predicted[..., 0]

    def _meta_features(
        self, metric: FittedMetric, plain: FittedMetric, rows: Array, neighbours: Neighbours
    ) -> MetaFeatures:
        values, p = self.split.points(plain, rows).values, plain.n_numeric
        numeric, nominal = (values[:, :p] - plain.least) * plain.weight, values[:, p:].astype(np.int32)
        enemy = self._enemy_distances(metric, rows, neighbours)
        return MetaFeatures(numeric, nominal, neighbours.row, neighbours.distance, enemy)

    def _enemy_distances(self, metric: FittedMetric, rows: Array, neighbours: Neighbours) -> Array:
        """Find the distance to each row's nearest enemy: a row of another class than its nearest neighbour's.

        If all its listed neighbours have one class, the rows of the other classes are searched for it.
        """
        label = self.split.vector("train_label")
        classes = label[neighbours.row]
        distance = np.where(classes != classes[:, :1], neighbours.distance, np.inf).min(axis=1)
        unlisted, index = np.isinf(distance), replace(self.search.index(metric), backend=None)
        for friend in np.unique(classes[unlisted, 0]):
            enemies, lacking = label != friend, unlisted & (classes[:, 0] == friend)
            if enemies.any():
                queries = self.split.points(metric, rows[lacking])
                distance[lacking] = index.take(enemies).search(queries, 1).distance[:, 0]
        return np.asarray(distance)

    def _training_rows(self, block: int) -> Array:
        return in_block(self.split.rows, block, self.split.block)

    def _sample(self) -> Array:
        """Return the sample's positions among the training rows."""
        n, rng = len(self.split.rows), np.random.default_rng(self.votes.settings.seed)
        return np.sort(rng.choice(n, min(n, sample_size(self.options.n_columns)), replace=False))


def bundle_models(names: tuple[str, ...], training: Training, *fitted: dict[str, Model]) -> Trained:
    """Return the fitted models, and their training set without the meta-features, which they no longer need."""
    models = ChainMap(*fitted)
    return replace(training, rows=None), tuple(models[name] for name in names if name != "oracle")


def join_folds(*tested: dict[str, Array]) -> dict[str, Array]:
    """Return a block's chunks, from each fold's answers for its own rows."""
    whole = concatenate_by_name(tested)
    order = np.argsort(whole.pop("row"))
    return {name: values[None, order] for name, values in whole.items()}
