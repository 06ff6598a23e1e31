"""The arithmetic of bagging: each replica's class estimates, and the rules that fuse them into one prediction.

A replica is a count on each training row, so one list of neighbours serves all replicas. An estimate is the
fraction of a query's k places that a class fills. Only the classes among a query's neighbours have estimates of their
own, so many classes cost no more than the neighbours do.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.options.choices import TIES
from everyk.search.neighbours import Neighbours
from everyk.simd.compiling import inlined, kernel
from everyk.simd.lanes import lowest_bit
from everyk.voting.one_pass import TIE_TOLERANCE, random_draw
from everyk.voting.voters import TIES_ALL, TIES_ORDER

BATCH_ENTRIES = 1 << 13
"""The entries that are fused at once, so that what the rules work on stays in the processor's cache."""


class Entries(NamedTuple):
    """The classes of m queries, end to end: each query's neighbours' classes, rising, then one entry for the rest."""

    start: Array
    """(m + 1,) query i has the entries from `start[i]` up to `start[i + 1]`."""
    label: Array
    """Each entry's class, or `classes` for the rest."""
    classes: int

    def keys(self) -> Array:
        """Return each entry's query and class as one number. They rise."""
        return np.asarray(np.arange(len(self.start) - 1).repeat(np.diff(self.start)) * (self.classes + 1) + self.label)

    def find(self, label: Array) -> Array:
        """Return the entry that stands for one class of each query."""
        at = np.searchsorted(self.keys(), np.arange(len(label)) * (self.classes + 1) + label)
        return np.where(self.label[at] == label, at, self.start[1:] - 1)


class Estimates(NamedTuple):
    """What some classifiers, the members, estimate for the same queries."""

    entries: Entries
    values: Array
    """(member, k, entry)."""

    def batches(self) -> Iterator[tuple[slice, "Estimates"]]:
        """Yield runs of queries with about BATCH_ENTRIES entries together, and their estimates."""
        start, label, classes = self.entries
        for first, stop in pairwise(
            np.unique([*start.searchsorted(range(0, len(label), BATCH_ENTRIES)), len(start) - 1])
        ):
            own = slice(start[first], start[stop])
            entries = Entries(start[first : stop + 1] - own.start, label[own], classes)
            yield slice(first, stop), Estimates(entries, self.values[..., own])


def gather_queries(parts: Sequence[Estimates], queries: Array) -> Estimates:
    """Return the estimates of some queries, which are numbered through all the `parts`."""
    sizes = np.concatenate([np.diff(part.entries.start) for part in parts])
    if len(parts) == 1 and np.array_equal(queries, np.arange(len(sizes))):
        return parts[0]
    ends, sizes = sizes.cumsum()[queries], sizes[queries]
    at = np.arange(sizes.sum()) + (ends - sizes.cumsum()).repeat(sizes)
    label, (first, *later) = np.concatenate([part.entries.label for part in parts]), (part.values for part in parts)
    values, is_later = first.take(at, 2, mode="clip"), np.flatnonzero(at >= first.shape[2])
    if later:  # Most queries are in the first part, which is copied only once.
        values[..., is_later] = np.dstack(later).take(at[is_later] - first.shape[2], 2)
    return Estimates(Entries(np.append(0, sizes.cumsum()), label[at], parts[0].entries.classes), values)


def join_members(parts: Sequence[Estimates]) -> Estimates:
    """Return the members of several searches together. A query has the classes that any search found for it."""
    if len(parts) == 1:
        return parts[0]
    classes, keys = parts[0].entries.classes, [part.entries.keys() for part in parts]
    joined = np.sort(np.concatenate(keys))
    joined, first = joined[np.diff(joined, prepend=-1) > 0], 0
    values = np.zeros((sum(len(part.values) for part in parts), parts[0].values.shape[1], len(joined)))
    for part, key in zip(parts, keys, strict=True):
        values[first : first + len(part.values), :, np.searchsorted(joined, key)] = part.values
        first += len(part.values)
    label = joined % (classes + 1)
    return Estimates(Entries(np.append(0, np.flatnonzero(label == classes) + 1), label, classes), values)


FUSION_RULES: dict[str, Callable[[Array, Entries, float], Array]] = {
    "sum": lambda estimates, entries, floor: _sum_in_order(estimates),
    "product": lambda estimates, entries, floor: _product(estimates, entries),
    "mproduct": lambda estimates, entries, floor: _product(np.maximum(estimates, floor), entries),
    "min": lambda estimates, entries, floor: estimates.min(axis=0),
    "max": lambda estimates, entries, floor: estimates.max(axis=0),
    "median": lambda estimates, entries, floor: _median(estimates),
    "vote": lambda estimates, entries, floor: _sum_in_order(replica_votes(np.ascontiguousarray(estimates), entries)),
}
"""Each rule turns (replica, entry) estimates into a score for each entry. No class may score less than one without
votes. Only `mproduct` uses the floor."""


def _sum_in_order(terms: Array) -> Array:
    """Add up the replicas, first to last. NumPy's own sum changes its order with the array's shape."""
    total: Array = terms[0].astype(np.float64)
    for term in terms[1:]:
        total += term
    return total


def _product(estimates: Array, entries: Entries) -> Array:
    """Multiply the replicas relative to the best class. Sums of logarithms keep many replicas from underflowing."""
    logs, has_no_zero = np.full(estimates.shape[1], -np.inf), estimates.all(axis=0)
    logs[has_no_zero] = _sum_in_order(np.log(estimates if has_no_zero.all() else estimates[:, has_no_zero]))
    best = np.maximum.reduceat(logs, entries.start[:-1])
    return np.asarray(np.exp(logs - np.nan_to_num(best).repeat(np.diff(entries.start))))


def _median(estimates: Array) -> Array:
    ordered, n = estimates.T.copy(), len(estimates)
    ordered.sort()
    return np.asarray((ordered[:, (n - 1) // 2] + ordered[:, n // 2]) / 2)


@kernel
def replica_votes(estimates: Array, entries: Entries) -> Array:
    """Return each replica's one vote, split among the classes that it ranks first."""
    votes = np.empty_like(estimates)
    for r in range(len(estimates)):
        for i in range(len(entries.start) - 1):
            first, stop = np.uint64(entries.start[i]), np.uint64(entries.start[i + 1])
            top, leaders = 0.0, 0
            for e in range(first, stop):
                top = max(top, estimates[r, e])
            for e in range(first, stop):
                leaders += estimates[r, e] >= top * (1 - TIE_TOLERANCE)
            for e in range(first, stop):
                votes[r, e] = (estimates[r, e] >= top * (1 - TIE_TOLERANCE)) * (
                    1 / (leaders if top else entries.classes)
                )
    return votes


def vetoed_queries(estimates: Array, entries: Entries) -> Array:
    """Return whether, for each query, every class got no vote from some replica."""
    return np.asarray(~np.logical_or.reduceat(estimates.all(axis=0), entries.start[:-1]))


def pick_winners(
    scores: Array, entries: Entries, known: Array, label: Array, example: Array, vote_ties: str, seed: int
) -> tuple[Array, Array]:
    """Return each query's winning class under each rule, and the fraction of its scores that goes to its own `label`.

    `scores` is (rule, entry), and the entries' classes are positions in `known`. A query that abstains gets -1.
    """
    position = np.searchsorted(known, label).clip(max=len(known) - 1)
    winner, support = _pick_winners(
        scores, entries, known, entries.find(position), example, vote_ties == "random", vote_ties == "abstain", seed
    )
    return winner, support * (known[position] == label)[:, None]


@kernel
def _pick_winners(
    scores: Array, entries: Entries, known: Array, own: Array, example: Array, random: bool, abstain: bool, seed: int
) -> tuple[Array, Array]:
    m, rules, classes = len(own), len(scores), entries.classes
    winner, support, every_class = np.empty((m, rules), np.int32), np.empty((m, rules)), np.arange(classes)
    leaders = np.empty(classes, np.int64)
    for i in range(m):
        first, rest, of_all = entries.start[i], entries.start[i + 1] - 1, -1
        for r in range(rules):
            score = scores[r]
            top, total, like_rest, count = score[rest], 0.0, classes, 0
            for e in range(first, rest):
                # Entries that score like the rest are summed with it, so it changes no bit how deep the list was.
                if score[e] != score[rest]:
                    top, total, like_rest = max(top, score[e]), total + score[e], like_rest - 1
            total += like_rest * score[rest]
            support[i, r] = score[own[i]] / total if total else 1 / classes
            if score[rest] >= top * (1 - TIE_TOLERANCE):  # All classes tie, which every rule settles alike.
                if of_all < 0:
                    of_all = _settle_tie(every_class, known, example[i], random, abstain, seed)
                winner[i, r] = of_all
                continue
            for e in range(first, rest):
                leaders[count] = entries.label[e]
                count += score[e] >= top * (1 - TIE_TOLERANCE)
            winner[i, r] = _settle_tie(leaders[:count], known, example[i], random, abstain, seed)
    return winner, support


@inlined
def _settle_tie(leaders: Array, known: Array, example: int, random: bool, abstain: bool, seed: int) -> Any:
    winner, best = known[leaders[0]], -1.0
    for at in range(len(leaders) if random else 0):
        priority = random_draw(seed, example, known[leaders[at]])
        if priority > best:
            winner, best = known[leaders[at]], priority
    return -1 if abstain and len(leaders) > 1 else winner


def member_estimates(
    found: Neighbours, label: Array, classes: int, counts: Array, k: Array, empty: Sequence[Array], ties: str
) -> tuple[Estimates, Array]:
    """Return the estimates, and whether each query's list ran out before k places.

    `counts` is (training row, member). If `empty` has the `empty_places` of each k, a last member is the mean of
    infinitely many replicas, and `found` must be as deep as those. The ties of `found` must count single rows.
    """
    found.ties.eliminate_zeros()
    found.ties.sort_indices()
    lists = _Lists(found.row, found.distance, found.ties.indptr.astype(np.int64), found.ties.indices.astype(np.int32))
    entries, tie_rule = _list_classes(lists, label, classes), list(TIES).index(ties)
    values = np.zeros((counts.shape[1] + bool(empty), len(k), len(entries.label)))
    ran_out = _fill_places(lists, label, counts, k, tie_rule, entries, values)
    for at, weights in enumerate(empty):
        _add_limit_weights(lists, label, weights, tie_rule, entries, values[-1, at])
    return Estimates(entries, values), ran_out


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


class _Lists(NamedTuple):
    """The lists of neighbours, and the further rows that tie with each one's last: where they start, and which."""

    row: Array
    distance: Array
    tied_start: Array
    tied_row: Array


@kernel
def _list_classes(lists: _Lists, label: Array, classes: int) -> Entries:
    (m, depth), e = lists.row.shape, 0
    room = min(m * depth + len(lists.tied_row), m * classes) + m
    start, listed = np.zeros(m + 1, np.int64), np.empty(room, np.int64)
    seen = np.zeros(classes // 32 + 1, np.int64)  # A bit for each class, which is quicker than to sort them.
    for i in range(m):
        rows, past_list = lists.row[i], lists.tied_row[lists.tied_start[i] : lists.tied_start[i + 1]]
        for place in range(depth + len(past_list)):
            row = _row_at(rows, past_list, place)
            if row >= 0:
                seen[label[row] >> 5] |= 1 << (label[row] & 31)
        for word in range(len(seen)):
            while seen[word]:
                listed[e], e = 32 * word + lowest_bit(seen[word]), e + 1
                seen[word] &= seen[word] - 1
        listed[e], e = classes, e + 1
        start[i + 1] = e
    return Entries(start, listed[:e].copy(), classes)


@inlined
def _set_slots(entries: Entries, i: int, slot_of: Array) -> Any:
    """Write each of query i's classes' position among its entries, and return the number of its classes."""
    for e in range(entries.start[i], entries.start[i + 1] - 1):
        slot_of[entries.label[e]] = e - entries.start[i]
    return entries.start[i + 1] - 1 - entries.start[i]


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
    lists: _Lists, label: Array, counts: Array, k: Array, ties: int, entries: Entries, out: Array
) -> Array:
    """Fill each replica's k places from the front of each list. Return which lists left places empty."""
    m, replicas, distance = len(lists.row), counts.shape[1], lists.distance
    ran_out, slot_of = np.zeros(m, np.bool_), np.empty(entries.classes, np.int64)
    vacant, drawn, fraction = np.empty(replicas, np.int32), np.empty(replicas, np.int32), np.empty(replicas)
    places, filled = np.empty((entries.classes, replicas)), np.empty(replicas)
    for i in range(m):
        rows, past_list = lists.row[i], lists.tied_row[lists.tied_start[i] : lists.tied_start[i + 1]]
        slots = _set_slots(entries, i, slot_of)
        for at in range(len(k)):
            places[:slots], vacant[:], filled[:] = 0.0, k[at], 0.0
            start, unfilled = 0, True
            while unfilled and start < len(rows) and rows[start] >= 0:
                stop, size = _tie_extent(rows, distance[i], start, ties, past_list)
                if size == 1 and ties != TIES_ALL:  # The common case needs no division.
                    count, of_class, most_vacant = counts[rows[start]], places[slot_of[label[rows[start]]]], np.int32(0)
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
                        count, of_class = counts[member], places[slot_of[label[member]]]
                        for r in range(replicas):
                            of_class[r] += count[r] * fraction[r]
                start = stop
            ran_out[i] |= unfilled
            for s in range(slots):
                for r in range(replicas):
                    filled[r] += places[s, r]
            for r in range(replicas):
                estimates = out[r, at, entries.start[i] :]
                for s in range(slots if filled[r] else 0):
                    estimates[s] = places[s, r] / filled[r]
    return ran_out


@kernel
def _add_limit_weights(lists: _Lists, label: Array, empty: Array, ties: int, entries: Entries, out: Array) -> None:
    distance, slot_of = lists.distance, np.empty(entries.classes, np.int64)
    for i in range(len(distance)):
        rows, past_list = lists.row[i], lists.tied_row[lists.tied_start[i] : lists.tied_start[i + 1]]
        _set_slots(entries, i, slot_of)
        start = 0
        while start < min(len(empty) - 1, len(rows)) and rows[start] >= 0:
            stop, size = _tie_extent(rows, distance[i], start, ties, past_list)
            weight = (empty[start] - empty[min(start + size, len(empty) - 1)]) / size
            for place in range(start, start + size):
                out[entries.start[i] + slot_of[label[_row_at(rows, past_list, place)]]] += weight
            start = stop
