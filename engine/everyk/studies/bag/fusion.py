"""Fusion rules: from the replicas' estimates (replica, query, class) to one score for each query and class."""

from collections.abc import Callable

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel
from everyk.voting.verdicts import EQUAL, random_draw


def _in_order(terms: Array) -> Array:
    """The sum over replicas, first to last. NumPy's own sum changes its order with the array's shape."""
    total: Array = terms[0].astype(np.float64)
    for term in terms[1:]:
        total += term
    return total


def _product(estimates: Array) -> Array:
    """Relative to the best class's, from sums of logarithms, so that many replicas do not underflow."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = _in_order(np.log(estimates))
        return np.asarray(np.nan_to_num(np.exp(logs - logs.max(axis=1, keepdims=True))))


def _median(estimates: Array) -> Array:
    ordered, n = np.sort(np.moveaxis(estimates, 0, -1).copy()), len(estimates)
    return np.asarray((ordered[..., (n - 1) // 2] + ordered[..., n // 2]) / 2)


@kernel
def first_places(estimates: Array) -> Array:
    """Each replica's one vote, split among the classes that it ranks first."""
    votes = np.empty_like(estimates)
    replicas, m, classes = estimates.shape
    for r in range(replicas):
        for i in range(m):
            top, leaders = 0.0, 0
            for c in range(classes):
                top = max(top, estimates[r, i, c])
            for c in range(classes):
                leaders += estimates[r, i, c] >= top * (1 - EQUAL)
            for c in range(classes):
                votes[r, i, c] = (estimates[r, i, c] >= top * (1 - EQUAL)) * (1 / leaders)
    return votes


FUSE: dict[str, Callable[[Array, float], Array]] = {
    "sum": lambda estimates, floor: _in_order(estimates),
    "product": lambda estimates, floor: _product(estimates),
    "mproduct": lambda estimates, floor: _product(np.maximum(estimates, floor)),
    "min": lambda estimates, floor: estimates.min(axis=0),
    "max": lambda estimates, floor: estimates.max(axis=0),
    "median": lambda estimates, floor: _median(estimates),
    "vote": lambda estimates, floor: _in_order(first_places(np.ascontiguousarray(estimates))),
}


def vetoed(estimates: Array) -> Array:
    """The queries for which every class got no vote from some replica."""
    return np.asarray(estimates.min(axis=0).max(axis=1) == 0)


def decide(scores: Array, known: Array, label: Array, example: Array, vote_ties: str, seed: int) -> tuple[Array, Array]:
    """The winners, and the own classes' shares. The columns of `scores` are the `known` classes."""
    return _decide(
        np.ascontiguousarray(scores), known, label, example, vote_ties == "random", vote_ties == "abstain", seed
    )


@kernel
def _decide(
    scores: Array, known: Array, label: Array, example: Array, random: bool, abstain: bool, seed: int
) -> tuple[Array, Array]:
    m, classes = scores.shape
    winner, support = np.empty(m, np.int32), np.zeros(m)
    for i in range(m):
        top = summed = 0.0
        for c in range(classes):
            top = max(top, scores[i, c])
            summed += scores[i, c]
        leaders, best = 0, -1.0
        for c in range(classes):
            if known[c] == label[i]:
                support[i] = scores[i, c] / summed if summed else 1 / classes
            if scores[i, c] >= top * (1 - EQUAL):
                leaders += 1
                claim = random_draw(seed, example[i], known[c]) if random else 0.0
                if claim > best:
                    winner[i], best = known[c], claim
        if abstain and leaders > 1:
            winner[i] = -1
    return winner, support
