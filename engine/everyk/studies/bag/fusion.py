"""The arithmetic of bagging: each replica's class estimates, and the rules that fuse them into one prediction.

A replica is a count on each training row, so one list of neighbours serves all replicas. An estimate is the
fraction of a query's k places that a class fills.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.options.choices import TIES
from everyk.search.neighbours import Neighbours
from everyk.simd.compiling import inlined, kernel
from everyk.voting.one_pass import TIE_TOLERANCE, random_draw
from everyk.voting.voters import TIES_ALL, TIES_ORDER

FUSION_RULES: dict[str, Callable[[Array, float], Array]] = {
    "sum": lambda estimates, floor: _sum_in_order(estimates),
    "product": lambda estimates, floor: _product(estimates),
    "mproduct": lambda estimates, floor: _product(np.maximum(estimates, floor)),
    "min": lambda estimates, floor: estimates.min(axis=0),
    "max": lambda estimates, floor: estimates.max(axis=0),
    "median": lambda estimates, floor: _median(estimates),
    "vote": lambda estimates, floor: _sum_in_order(replica_votes(np.ascontiguousarray(estimates))),
}
"""Each rule turns estimates, (replica, query, class), into scores, (query, class). Only `mproduct` uses the floor."""


def _sum_in_order(terms: Array) -> Array:
    """Add up the replicas, first to last. NumPy's own sum changes its order with the array's shape."""
    total: Array = terms[0].astype(np.float64)
    for term in terms[1:]:
        total += term
    return total


def _product(estimates: Array) -> Array:
    """Multiply the replicas relative to the best class. Sums of logarithms keep many replicas from underflowing."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = _sum_in_order(np.log(estimates))
        return np.asarray(np.nan_to_num(np.exp(logs - logs.max(axis=1, keepdims=True))))


def _median(estimates: Array) -> Array:
    ordered, n = np.sort(np.moveaxis(estimates, 0, -1).copy()), len(estimates)
    return np.asarray((ordered[..., (n - 1) // 2] + ordered[..., n // 2]) / 2)


@kernel
def replica_votes(estimates: Array) -> Array:
    """Return each replica's one vote, split among the classes that it ranks first."""
    votes = np.empty_like(estimates)
    replicas, m, classes = estimates.shape
    for r in range(replicas):
        for i in range(m):
            top, leaders = 0.0, 0
            for c in range(classes):
                top = max(top, estimates[r, i, c])
            for c in range(classes):
                leaders += estimates[r, i, c] >= top * (1 - TIE_TOLERANCE)
            for c in range(classes):
                votes[r, i, c] = (estimates[r, i, c] >= top * (1 - TIE_TOLERANCE)) * (1 / leaders)
    return votes


def vetoed_queries(estimates: Array) -> Array:
    """Return whether, for each query, every class got no vote from some replica."""
    return np.asarray(estimates.min(axis=0).max(axis=1) == 0)


def pick_winners(
    scores: Array, known: Array, label: Array, example: Array, vote_ties: str, seed: int
) -> tuple[Array, Array]:
    """Return each query's winning class, and the fraction of its scores that goes to its own `label`.

    The columns of `scores` are the `known` classes. A query that abstains gets the class -1.
    """
    return _pick_winners(
        np.ascontiguousarray(scores), known, label, example, vote_ties == "random", vote_ties == "abstain", seed
    )


@kernel
def _pick_winners(
    scores: Array, known: Array, label: Array, example: Array, random: bool, abstain: bool, seed: int
) -> tuple[Array, Array]:
    m, classes = scores.shape
    winner, support = np.empty(m, np.int32), np.zeros(m)
    for i in range(m):
        top = total = 0.0
        for c in range(classes):
            top = max(top, scores[i, c])
            total += scores[i, c]
        leaders, best = 0, -1.0
        for c in range(classes):
            if known[c] == label[i]:
                support[i] = scores[i, c] / total if total else 1 / classes
            if scores[i, c] >= top * (1 - TIE_TOLERANCE):
                leaders += 1
                priority = random_draw(seed, example[i], known[c]) if random else 0.0
                if priority > best:
                    winner[i], best = known[c], priority
        if abstain and leaders > 1:
            winner[i] = -1
    return winner, support


def replica_estimates(
    found: Neighbours, label: Array, classes: int, counts: Array, k: Array, ties: str
) -> tuple[Array, Array]:
    """Return the estimates, (replica, query, k, class), and whether each query's list ran out before k places.

    `counts` is (training row, replica). The ties of `found` must count single rows.
    """
    estimates = np.empty((counts.shape[1], len(found.row), len(k), classes))
    return estimates, _fill_places(*_kernel_lists(found), label, counts, k, list(TIES).index(ties), estimates)


def empty_places(n: int, drawn: int, replace: bool, k: int) -> Array:
    """Return, for j from 0, the fraction of a replica's k places that the nearest j of n rows leave empty on average.

    If S of a replica's rows are among those j, that is E[max(k - S, 0)] / k, with S binomial or hypergeometric
    (Steele, 2009). The list ends with a 0 where the fraction is too small for float64 to add it to 1.
    """
    from scipy.stats import binom, hypergeom

    j = np.arange(1, min(n, int((k + 15 * k**0.5 + 60) * n / drawn)) + 1)
    if replace:
        below_k, others_below = binom.cdf(k - 1, drawn, j / n), binom.cdf(k - 2, drawn - 1, j / n)
    else:
        below_k, others_below = hypergeom.cdf(k - 1, n, j, drawn), hypergeom.cdf(k - 2, max(n - 1, 1), j - 1, drawn - 1)
    empty = np.minimum.accumulate(below_k - drawn * j / n * others_below / k)[:-1]
    return np.concatenate([[1.0], empty[empty > 1e-17], [0.0]])


def limit_estimates(found: Neighbours, label: Array, classes: int, empty: Array, ties: str) -> Array:
    """Return the mean estimates of infinitely many replicas, (query, class). `found` must be as deep as `empty`."""
    estimates = np.zeros((len(found.row), classes))
    _add_limit_weights(*_kernel_lists(found), label, empty, list(TIES).index(ties), estimates)
    return estimates


def _kernel_lists(found: Neighbours) -> tuple[Array, Array, Array, Array]:
    """Return the lists, and the further rows that tie with each one's last: where they start, and their numbers."""
    found.ties.eliminate_zeros()
    found.ties.sort_indices()
    return found.row, found.distance, found.ties.indptr.astype(np.int64), found.ties.indices.astype(np.int32)


@inlined
def _tie_extent(rows: Array, distance: Array, start: int, ties: int, past_list: Array) -> tuple[int, int]:
    """Return where the tie that begins at `start` stops in the list, and its size with the rows past the list."""
    stop = start + 1
    while ties != TIES_ORDER and stop < len(rows) and distance[stop] == distance[start]:
        stop += 1
    return stop, stop - start + (len(past_list) if stop == len(rows) and ties != TIES_ORDER else 0)


@inlined
def _row_at(rows: Array, past_list: Array, place: int) -> Any:
    return rows[place] if place < len(rows) else past_list[place - len(rows)]


@kernel
def _fill_places(
    row: Array,
    distance: Array,
    tied_start: Array,
    tied_row: Array,
    label: Array,
    counts: Array,
    k: Array,
    ties: int,
    out: Array,
) -> Array:
    """Fill each replica's k places from the front of each list. Return which lists left places empty."""
    replicas, m, _, classes = out.shape
    ran_out = np.zeros(m, np.bool_)
    vacant, drawn, fraction = np.empty(replicas, np.int32), np.empty(replicas, np.int32), np.empty(replicas)
    places = np.empty((classes, replicas))
    for i in range(m):
        rows, past_list = row[i], tied_row[tied_start[i] : tied_start[i + 1]]
        for at in range(len(k)):
            places[:], vacant[:] = 0.0, k[at]
            start, unfilled = 0, True
            while unfilled and start < len(rows) and rows[start] >= 0:
                stop, size = _tie_extent(rows, distance[i], start, ties, past_list)
                if size == 1 and ties != TIES_ALL:  # The common case needs no division.
                    count, of_class, most_vacant = counts[rows[start]], places[label[rows[start]]], np.int32(0)
                    for r in range(replicas):
                        taken = min(vacant[r], np.int32(count[r]))
                        of_class[r] += taken
                        vacant[r] -= taken
                        most_vacant = max(most_vacant, vacant[r])
                    unfilled = bool(most_vacant > 0)
                else:
                    drawn[:] = 0
                    for place in range(start, start + size):
                        count = counts[_row_at(rows, past_list, place)]
                        for r in range(replicas):
                            drawn[r] += count[r]
                    unfilled = False
                    for r in range(replicas):
                        fraction[r] = (
                            1.0
                            if vacant[r] > 0 and (ties == TIES_ALL or drawn[r] <= vacant[r])
                            else vacant[r] / max(drawn[r], 1)
                        )
                        vacant[r] = max(vacant[r] - drawn[r], 0)
                        unfilled |= vacant[r] > 0
                    for place in range(start, start + size):
                        member = _row_at(rows, past_list, place)
                        count, of_class = counts[member], places[label[member]]
                        for r in range(replicas):
                            of_class[r] += count[r] * fraction[r]
                start = stop
            ran_out[i] |= unfilled
            for r in range(replicas):
                filled = 0.0
                for c in range(classes):
                    filled += places[c, r]
                for c in range(classes):
                    out[r, i, at, c] = places[c, r] / filled if filled else 0.0
    return ran_out


@kernel
def _add_limit_weights(
    row: Array,
    distance: Array,
    tied_start: Array,
    tied_row: Array,
    label: Array,
    empty: Array,
    ties: int,
    out: Array,
) -> None:
    for i in range(len(row)):
        rows, past_list = row[i], tied_row[tied_start[i] : tied_start[i + 1]]
        start = 0
        while start < min(len(empty) - 1, len(rows)) and rows[start] >= 0:
            stop, size = _tie_extent(rows, distance[i], start, ties, past_list)
            weight = (empty[start] - empty[min(start + size, len(empty) - 1)]) / size
            for place in range(start, start + size):
                out[i, label[_row_at(rows, past_list, place)]] += weight
            start = stop
