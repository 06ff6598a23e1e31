"""What a predictor of k may know of a row: its columns, its neighbours and its nearest enemy, but not its class."""

from dataclasses import replace

import numpy as np

from everyk.arrays import Array
from everyk.execution.splits import TrainingRows
from everyk.metrics.fitted import FittedMetric
from everyk.search.neighbours import Neighbours
from everyk.studies.local_k.predictors import MetaFeatures


def meta_features(
    training: TrainingRows, metric: FittedMetric, plain: FittedMetric, asked: Array, found: Neighbours
) -> MetaFeatures:
    """Of the rows `asked` of `train`. `plain` imputes and scales the columns by `minmax`, whatever the metric."""
    values, p = training.queries(plain, "train", asked).values, plain.n_numeric
    numeric = (values[:, :p] - plain.least) * plain.weight
    enemy = _enemies(training, metric, asked, found)
    return MetaFeatures(numeric, values[:, p:].astype(np.int32), found.row, found.distance, enemy)


def _enemies(training: TrainingRows, metric: FittedMetric, asked: Array, found: Neighbours) -> Array:
    """The distance to the nearest row of another class than the nearest neighbour's, however far down it lies."""
    label = training.vector("train_label")
    classes = label[found.row]
    enemy = np.where(classes != classes[:, :1], found.distance, np.inf).min(axis=1)
    unseen, everyone = np.isinf(enemy), training.reference(metric)
    for friend in np.unique(classes[unseen, 0]):
        others, lonely = label != friend, unseen & (classes[:, 0] == friend)
        if others.any():
            group = None if everyone.group is None else everyone.group[others]
            labels = everyone.labels.take(others)
            enemies = replace(everyone, rows=everyone.rows[others], labels=labels, group=group, backend=None, key=None)
            enemy[lonely] = enemies.search(training.queries(metric, "train", asked[lonely]), 1).distance[:, 0]
    return np.asarray(enemy)
