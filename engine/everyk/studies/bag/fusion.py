"""Fusion rules: from the replicas' estimates (replica, query, class) to one score for each query and class."""

from collections.abc import Callable
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.options.choices import TIES
from everyk.search.neighbours import Neighbours
from everyk.simd.compiling import inlined, kernel
from everyk.voting.verdicts import EQUAL, random_draw
from everyk.voting.voters import ALL, ORDER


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
def replica_votes(estimates: Array) -> Array:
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


FUSION_RULES: dict[str, Callable[[Array, float], Array]] = {
    "sum": lambda estimates, floor: _in_order(estimates),
    "product": lambda estimates, floor: _product(estimates),
    "mproduct": lambda estimates, floor: _product(np.maximum(estimates, floor)),
    "min": lambda estimates, floor: estimates.min(axis=0),
    "max": lambda estimates, floor: estimates.max(axis=0),
    "median": lambda estimates, floor: _median(estimates),
    "vote": lambda estimates, floor: _in_order(replica_votes(np.ascontiguousarray(estimates))),
}


def vetoed_queries(estimates: Array) -> Array:
    """The queries for which every class got no vote from some replica."""
    return np.asarray(estimates.min(axis=0).max(axis=1) == 0)


def pick_winners(
    scores: Array, known: Array, label: Array, example: Array, vote_ties: str, seed: int
) -> tuple[Array, Array]:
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


# JOINED Class estimates of resampled training sets, from one list of neighbours. A replica is a count on each row.


def replica_estimates(
    found: Neighbours, label: Array, classes: int, counts: Array, k: Array, ties: str
) -> tuple[Array, Array]:
    """Replica, query, k, class: the class's share of the places; and the queries for which some places stayed empty.

    `counts` is training row by replica, and the ties of `found` count single rows.
    """
    shares = np.empty((counts.shape[1], len(found.row), len(k), classes))
    return shares, _fill(*_lists(found), label, counts, k, list(TIES).index(ties), shares)


def empty_places(n: int, drawn: int, replace: bool, k: int) -> Array:
    """For j from 0: the share of k places that the nearest j of n rows are expected to leave empty in a replica.

    If S of a replica's rows are among those j, that is E[max(k - S, 0)] / k, with S binomial or hypergeometric
    (Steele, 2009). The list ends with a 0 where the share is too small for float64 to add it to 1.
    """
    from scipy.stats import binom, hypergeom

    j = np.arange(1, min(n, int((k + 15 * k**0.5 + 60) * n / drawn)) + 1)
    if replace:
        few, fewer = binom.cdf(k - 1, drawn, j / n), binom.cdf(k - 2, drawn - 1, j / n)
    else:
        few, fewer = hypergeom.cdf(k - 1, n, j, drawn), hypergeom.cdf(k - 2, max(n - 1, 1), j - 1, drawn - 1)
    empty = np.minimum.accumulate(few - drawn * j / n * fewer / k)[:-1]
    return np.concatenate([[1.0], empty[empty > 1e-17], [0.0]])


def limit_estimates(found: Neighbours, label: Array, classes: int, empty: Array, ties: str) -> Array:
    """Query, class: the mean estimate of infinitely many replicas. `found` must be as deep as `empty` is long."""
    shares = np.zeros((len(found.row), classes))
    _weigh(*_lists(found), label, empty, list(TIES).index(ties), shares)
    return shares


def _lists(found: Neighbours) -> tuple[Array, Array, Array, Array]:
    found.ties.eliminate_zeros()
    found.ties.sort_indices()
    return found.row, found.distance, found.ties.indptr.astype(np.int64), found.ties.indices.astype(np.int32)


@inlined
def _tie(rows: Array, distance: Array, start: int, ties: int, edge: Array) -> tuple[int, int]:
    """Where the tie that begins at `start` stops, and its size with the rows past the list."""
    stop = start + 1
    while ties != ORDER and stop < len(rows) and distance[stop] == distance[start]:
        stop += 1
    return stop, stop - start + (len(edge) if stop == len(rows) and ties != ORDER else 0)


@inlined
def _member(rows: Array, edge: Array, place: int) -> Any:
    return rows[place] if place < len(rows) else edge[place - len(rows)]


@kernel
def _fill(
    row: Array,
    distance: Array,
    edge_start: Array,
    edge_row: Array,
    label: Array,
    counts: Array,
    k: Array,
    ties: int,
    shares: Array,
) -> Array:
    replicas, m, _, classes = shares.shape
    short = np.zeros(m, np.bool_)
    left, drawn, part = np.empty(replicas, np.int32), np.empty(replicas, np.int32), np.empty(replicas)
    places = np.empty((classes, replicas))
    for i in range(m):
        rows, edge = row[i], edge_row[edge_start[i] : edge_start[i + 1]]
        for at in range(len(k)):
            places[:], left[:] = 0.0, k[at]
            start, wanting = 0, True
            while wanting and start < len(rows) and rows[start] >= 0:
                stop, size = _tie(rows, distance[i], start, ties, edge)
                if size == 1 and ties != ALL:  # The common case needs no division.
                    count, line, most = counts[rows[start]], places[label[rows[start]]], np.int32(0)
                    for r in range(replicas):
                        taken = min(left[r], np.int32(count[r]))
                        line[r] += taken
                        left[r] -= taken
                        most = max(most, left[r])
                    wanting = bool(most > 0)
                else:
                    drawn[:] = 0
                    for place in range(start, start + size):
                        count = counts[_member(rows, edge, place)]
                        for r in range(replicas):
                            drawn[r] += count[r]
                    wanting = False
                    for r in range(replicas):
                        part[r] = (
                            1.0 if left[r] > 0 and (ties == ALL or drawn[r] <= left[r]) else left[r] / max(drawn[r], 1)
                        )
                        left[r] = max(left[r] - drawn[r], 0)
                        wanting |= left[r] > 0
                    for place in range(start, start + size):
                        member = _member(rows, edge, place)
                        count, line = counts[member], places[label[member]]
                        for r in range(replicas):
                            line[r] += count[r] * part[r]
                start = stop
            short[i] |= wanting
            for r in range(replicas):
                filled = 0.0
                for c in range(classes):
                    filled += places[c, r]
                for c in range(classes):
                    shares[r, i, at, c] = places[c, r] / filled if filled else 0.0
    return short


@kernel
def _weigh(
    row: Array,
    distance: Array,
    edge_start: Array,
    edge_row: Array,
    label: Array,
    empty: Array,
    ties: int,
    shares: Array,
) -> None:
    for i in range(len(row)):
        rows, edge = row[i], edge_row[edge_start[i] : edge_start[i + 1]]
        start = 0
        while start < min(len(empty) - 1, len(rows)) and rows[start] >= 0:
            stop, size = _tie(rows, distance[i], start, ties, edge)
            weight = (empty[start] - empty[min(start + size, len(empty) - 1)]) / size
            for place in range(start, start + size):
                shares[i, label[_member(rows, edge, place)]] += weight
            start = stop
