"""The recall of approximate neighbours, by which their search stops and their result is judged."""

import numpy as np

from everyk.arrays import Array


def recall_of(listed: Array, exact: Array) -> Array:
    """Return the share of its exact neighbours that each query's list holds, from their (m, depth) distances.

    Rows that tie with the last exact neighbour are as good as each other, but none makes up for a nearer row.
    """
    radius = exact[:, -1:]
    at_radius = np.minimum((listed == radius).sum(axis=1), (exact == radius).sum(axis=1))
    return np.asarray(((listed < radius).sum(axis=1) + at_radius) / exact.shape[1])
