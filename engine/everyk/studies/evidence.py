"""What a predictor of k may know of a row: its columns, its neighbours and its nearest enemy, but not its class."""

from dataclasses import replace

import numpy as np

from everyk.arrays import Array
from everyk.kernels.neighbours import Neighbours
from everyk.kernels.space import Space
from everyk.predictors import Rows
from everyk.studies.jury import Jury


def describe(jury: Jury, space: Space, plain: Space, asked: Array, found: Neighbours) -> Rows:
    """`plain` imputes and scales the columns by `minmax`, whatever the metric."""
    values, p = jury.queries(plain, "train", asked).values, plain.form.n_numeric
    numeric = (values[:, :p] - plain.least) * plain.weight
    return Rows(numeric, values[:, p:].astype(np.int32), found.row, found.distance, _enemies(jury, space, asked, found))


def _enemies(jury: Jury, space: Space, asked: Array, found: Neighbours) -> Array:
    """The distance to the nearest row of another class than the nearest neighbour's, however far down it lies."""
    classes = jury.label[found.row]
    enemy = np.where(classes != classes[:, :1], found.distance, np.inf).min(axis=1)
    unseen, everyone = np.isinf(enemy), jury.reference(space)
    for friend in np.unique(classes[unseen, 0]):
        others, lonely = jury.label != friend, unseen & (classes[:, 0] == friend)
        if others.any():
            circle = None if everyone.circle is None else everyone.circle[others]
            enemies = replace(everyone, rows=jury.rows[others], kind=jury.label[others], circle=circle, key=None)
            enemy[lonely] = enemies.search(jury.queries(space, "train", asked[lonely]), 1).distance[:, 0]
    return np.asarray(enemy)
