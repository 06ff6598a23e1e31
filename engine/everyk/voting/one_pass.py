"""The kernels that vote at every k in one pass over a query's neighbours, and that break a tie between classes.

They serve the rules whose sums can run on from one k to the next. `votes.py` calls them. In all of them:

- `queries` is (m, 3): each query's true class, its number as an example, and its exclusion group.
- A query gives each class a slot as it meets it, so its cost does not grow with the number of classes. `slot_of` maps
  classes to slots, or to -1, and `class_of` maps back. `slots` is the number in use.
- `table` has a column for each slot, and the rows that are named below.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.options.choices import VOTE_TIES
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import scramble
from everyk.simd.lanes import (
    WIDTH,
    broadcast,
    if_less,
    less_mask,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    store,
)
from everyk.voting.voters import TIES_ORDER, TIES_SHARE, SparseCounts, VoterWeights, listed_weight

TIE_TOLERANCE = 1e-9
"""Scores, and voters' mean distances, are equal if they differ by less than this fraction."""
MAJORITY, INVERSE, INVERSE_SQUARE, DUDANI, SOFTMAX, THRESHOLD = range(6)
"""The rules that these kernels serve."""
NEAREST, ABSTAIN, FIRST, RANDOM = range(len(VOTE_TIES))
"""The values of the option `vote_ties`."""
PLACES, SUMMED_DISTANCE, WEIGHT, TIED, CLASS_WEIGHT, SCORE = range(6)
"""The rows of `table`. The first three sum over voters before the current tie, and TIED counts those in it.

A voter with a weight counts as that in all four.
"""


class VoteSettings(NamedTuple):
    """The options of a vote and the sizes of the classes, as kernels take them."""

    k: Array
    rules: Array
    """Each rule's `Rule.case`."""
    ties: int
    vote_ties: int
    temperature: float
    threshold: float
    seed: int
    class_weight: Array
    sizes: Array
    excluded: SparseCounts
    own_weight: Array
    """If each query weighs the classes anew, a weight for each entry of `excluded`. Otherwise it is empty."""


class VoteResults(NamedTuple):
    """The outcome of m queries' votes."""

    predicted: Array
    """(m, k, rule) the winning class, or -1 if the vote is undecided."""
    support: Array
    """(m, k, rule) the fraction of the vote for the query's true class."""
    listed: SparseCounts
    """The fractions as kernels write them, if asked for: `column` and `value` have a row for each k, and 0 for none."""
    classes: int

    def fractions_at(self, at: int) -> csr_array:
        """Return every class's fraction at one position along k, (m, classes). Those above 0 are stored, unsorted."""
        start, column, value = self.listed
        fractions = csr_array((value[at], column[at], start), (len(start) - 1, self.classes), copy=True)
        fractions.eliminate_zeros()
        return fractions

    @property
    def fractions(self) -> csr_array:
        """(m, classes) the fractions at the last k, with sorted indices."""
        fractions = self.fractions_at(-1)
        fractions.sort_indices()
        return fractions


@kernel
def vote_all(
    config: VoteSettings,
    labels: Array,
    distances: Array,
    edge: SparseCounts,
    weights: VoterWeights,
    queries: Array,
    out: VoteResults,
    done: Array,
) -> None:
    """Write the results of every query that is not `done` already."""
    classes = len(config.sizes)
    slot_of, class_of, table = np.full(classes, -1, np.int64), np.empty(classes, np.int64), np.empty((6, classes))
    for i in range(len(labels)):
        set_class_weights(config, queries[i, 2])
        for r in range(0 if done[i] else len(config.rules)):
            _vote_one(config, i, r, labels[i], distances[i], edge, weights, queries[i], slot_of, class_of, table, out)


@inlined
def set_class_weights(config: VoteSettings, group: int) -> None:
    """Write the weights of a query's exclusion group into `class_weight`, if the groups have weights of their own."""
    if len(config.own_weight):
        for j in range(config.excluded.start[group], config.excluded.start[group + 1]):
            config.class_weight[config.excluded.column[j]] = config.own_weight[j]


@helper
def _vote_one(
    config: VoteSettings,
    i: int,
    r: int,
    labels: Array,
    distances: Array,
    edge: SparseCounts,
    weights: VoterWeights,
    query: Array,
    slot_of: Array,
    class_of: Array,
    table: Array,
    out: VoteResults,
) -> None:
    """Vote for query i under rule r, a tie at a time: the places from `start` to `stop` are equally far.

    Tied rows enter together, as a count for each class, so neither their order nor the largest k matters.
    """
    rule, depth, nearest = config.rules[r], len(labels), distances[0]
    slots = start = at = 0
    while at < len(config.k):
        distance, stop = distances[start], start + 1
        while config.ties != TIES_ORDER and stop < depth and distances[stop] == distance:
            stop += 1
        silent = _is_silenced(rule, distance, nearest)
        size, old_slots = stop - start, slots
        if not silent:
            for j in range(start, stop):
                slots = _add_to_tie(config, labels[j], listed_weight(weights, i, j), slots, slot_of, class_of, table)
            if stop == depth and config.ties != TIES_ORDER:
                for j in range(edge.start[i], edge.start[i + 1]):
                    slots = _add_to_tie(config, edge.column[j], weights.further[j], slots, slot_of, class_of, table)
                    size += int(edge.value[j])
            if size > 1:
                _sort_new_slots(old_slots, slots, slot_of, class_of, table)
        if rule == DUDANI and distance > nearest:
            # Each earlier place gains the step by which d_k grew. The common divisor d_k - d_1 changes no fraction.
            for s in range(slots):
                earlier = table[WEIGHT, s] if distances[start - 1] > nearest else 0.0
                table[WEIGHT, s] = earlier + table[PLACES, s] * (distance - distances[start - 1])
        weight = _relative_weight(rule, distance, nearest, config.temperature)
        while at < len(config.k) and config.k[at] <= stop:  # Each k that ends in this tie.
            part = (config.k[at] - start) / size if config.ties == TIES_SHARE and size > 1 else 1.0
            top = second = summed = 0.0
            leader = 0
            for s in range(slots):
                score = (table[WEIGHT, s] + part * weight * table[TIED, s]) * table[CLASS_WEIGHT, s]
                table[SCORE, s] = score
                summed += score
                leader = s if score > top else leader
                second, top = max(second, min(top, score)), max(top, score)
            winner, level = class_of[leader], top * (1 - TIE_TOLERANCE)
            if rule == THRESHOLD and top <= config.threshold * summed * (1 + TIE_TOLERANCE):
                winner = -1
            elif second >= level:
                winner = break_tie(config, level, part, distance, query, slots, class_of, table)
            true_slot = slot_of[query[0]] if query[0] >= 0 else -1
            out.predicted[i, at, r] = winner
            out.support[i, at, r] = table[SCORE, true_slot] / summed if true_slot >= 0 else 0.0
            if out.listed.value.size:
                list_fractions(out.listed, i, at, slots, class_of, table[SCORE], top, summed)
            at += 1
        if size == 1 and not silent:
            _close_tie(slot_of[labels[start]], weight, distance, table)
        else:
            for s in range(slots):
                _close_tie(s, weight, distance, table)
        start = stop
    for s in range(slots):
        slot_of[class_of[s]] = -1


@inlined
def list_fractions(
    listed: SparseCounts, i: int, at: int, slots: int, class_of: Array, score: Array, top: float, summed: float
) -> None:
    """Write query i's fractions of the vote at one position along k.

    Tied classes get one fraction, so that the first of the largest is the winner under `first`.
    """
    for s in range(slots):
        listed.column[at, listed.start[i] + s] = class_of[s]
        listed.value[at, listed.start[i] + s] = (top if score[s] >= top * (1 - TIE_TOLERANCE) else score[s]) / summed


@inlined
def _relative_weight(rule: int, distance: float, nearest: float, temperature: float) -> float:
    """Return a neighbour's weight over that of the nearest, which cannot overflow.

    Under `dudani` it is the weight while that neighbour is the farthest; the vote raises it as k grows.
    """
    if distance == nearest or rule == MAJORITY or rule == THRESHOLD:  # noqa: SIM109
        return 1.0
    if rule == SOFTMAX:
        return math.exp((nearest - distance) / temperature)
    ratio = 0.0 if rule == DUDANI else nearest / distance
    return ratio * ratio if rule == INVERSE_SQUARE else ratio


@inlined
def _is_silenced(rule: int, distance: float, nearest: float) -> bool:
    """Return whether a row at distance 0 leaves a neighbour no say at all, not even in breaking a tied vote."""
    return nearest == 0 and distance > 0 and (rule == INVERSE or rule == INVERSE_SQUARE)  # noqa: SIM109


@inlined
def _add_to_tie(
    config: VoteSettings, label: int, count: float, slots: int, slot_of: Array, class_of: Array, table: Array
) -> int:
    """Add `count` rows of a class to the current tie, and return the new number of slots."""
    if slot_of[label] < 0:
        slot_of[label], class_of[slots] = slots, label
        table[PLACES, slots] = table[SUMMED_DISTANCE, slots] = table[WEIGHT, slots] = table[TIED, slots] = 0.0
        table[CLASS_WEIGHT, slots] = config.class_weight[label]
        slots += 1
    table[TIED, slot_of[label]] += count
    return slots


@helper
def _sort_new_slots(old_slots: int, slots: int, slot_of: Array, class_of: Array, table: Array) -> None:
    """Order the classes that one tie brought in, so that scores add up alike wherever the list of neighbours ends."""
    for s in range(old_slots + 1, slots):
        while s > old_slots and class_of[s - 1] > class_of[s]:
            class_of[s - 1], class_of[s] = class_of[s], class_of[s - 1]
            slot_of[class_of[s - 1]], slot_of[class_of[s]] = s - 1, s
            for row in (TIED, CLASS_WEIGHT):
                table[row, s - 1], table[row, s] = table[row, s], table[row, s - 1]
            s -= 1


@inlined
def _close_tie(s: int, weight: float, distance: float, table: Array) -> None:
    """Give whole places to the tied rows of the class in slot s, since every further k lies beyond the tie."""
    table[PLACES, s] += table[TIED, s]
    table[SUMMED_DISTANCE, s] += table[TIED, s] * distance
    table[WEIGHT, s] += table[TIED, s] * weight
    table[TIED, s] = 0.0


@kernel
def vote_untied(
    config: VoteSettings, labels: Array, distances: Array, edge: SparseCounts, queries: Array, out: VoteResults
) -> Array:
    """Take the sums of `_vote_one` in the same order, with a vector lane for each k. Return which queries are done.

    Those are the ones with no two neighbours at one distance and none at 0, as is usual for measured data.
    """
    (m, depth), classes, max_k = labels.shape, len(config.sizes), config.k[-1]
    done, slot, slot_of = np.zeros(m, np.bool_), np.empty(max_k, np.int64), np.full(classes, -1, np.int64)
    class_of, table, weight = np.empty(max_k, np.int64), np.zeros((6, max_k)), np.empty(max_k)
    score, lanes = np.empty((max_k, WIDTH)), np.empty((3, WIDTH))  # `lanes` takes the leader, support and level.
    within_k = np.zeros(((len(config.k) + WIDTH - 1) // WIDTH, max_k, WIDTH))  # 1 where a place is among a lane's k.
    for at in range(len(config.k)):
        for j in range(config.k[at]):
            within_k[at // WIDTH, j, at % WIDTH] = 1
    for i in range(m):
        distance, label, tied = distances[i], labels[i], int(distances[i, 0] == 0) + edge.start[i + 1] - edge.start[i]
        for j in range(1, min(depth, max_k + 1)):
            tied += distance[j] == distance[j - 1]
        if tied:
            continue
        slots, done[i] = 0, True
        set_class_weights(config, queries[i, 2])
        for j in range(max_k):
            voter = np.uint64(label[j])
            is_new = slot_of[voter] < 0
            slot[j] = slot_of[voter] = slots if is_new else slot_of[voter]
            class_of[np.uint64(slot[j])], slots = voter, slots + is_new
        true_slot = slot_of[queries[i, 0]] if queries[i, 0] >= 0 else -1
        for r in range(len(config.rules)):
            rule, zero = config.rules[r], broadcast(0.0)
            for j in range(max_k):
                weight[j] = _relative_weight(rule, distance[j], distance[0], config.temperature)
            for first in range(0, len(config.k), WIDTH):
                for s in range(slots):
                    store(score, s * WIDTH, zero)
                for j in range(max_k):  # Products with 0 and 1 are exact, so it does not matter whether this is fused.
                    sums = multiply_add(
                        load(within_k, first * max_k + j * WIDTH), broadcast(weight[j]), load(score, slot[j] * WIDTH)
                    )
                    store(score, slot[j] * WIDTH, sums)
                top = second = summed = leader = zero
                for s in range(slots):
                    scores = load(score, s * WIDTH) * broadcast(config.class_weight[class_of[s]])
                    store(score, s * WIDTH, scores)
                    summed, leader = summed + scores, if_less(top, scores, broadcast(float(class_of[s])), leader)
                    second, top = maximum(second, minimum(top, scores)), maximum(top, scores)
                level = top * broadcast(1 - TIE_TOLERANCE)
                undecided = ~less_mask(second, level)  # A bit for each lane in which classes tie.
                if rule == THRESHOLD:
                    passing = broadcast(config.threshold) * summed * broadcast(1 + TIE_TOLERANCE)
                    leader, undecided = (
                        if_less(passing, top, leader, broadcast(-1.0)),
                        undecided & less_mask(passing, top),
                    )
                store(lanes, 0, leader)
                store(lanes, WIDTH, load(score, true_slot * WIDTH) / summed if true_slot >= 0 else zero)
                store(lanes, 2 * WIDTH, level)
                predicted, support = out.predicted[i, first:], out.support[i, first:]
                for lane in range(min(WIDTH, len(config.k) - first)):
                    predicted[lane, r], support[lane, r] = lanes[0, lane], lanes[1, lane]
                # The lanes in which classes tie are settled one by one.
                undecided &= (1 << min(WIDTH, len(config.k) - first)) - 1
                for s in range(slots if undecided else 0):
                    table[PLACES, s] = table[SUMMED_DISTANCE, s] = 0.0
                counted = 0
                while undecided:
                    lane = lowest_bit(undecided)
                    undecided &= undecided - 1
                    for j in range(counted, config.k[first + lane]):
                        table[PLACES, np.uint64(slot[j])] += 1
                        table[SUMMED_DISTANCE, np.uint64(slot[j])] += distance[j]
                    counted = config.k[first + lane]
                    for s in range(slots):
                        table[SCORE, s] = score[s, lane]
                    predicted[lane, r] = break_tie(config, lanes[2, lane], 1.0, 0.0, queries[i], slots, class_of, table)
        for s in range(slots):
            slot_of[class_of[s]] = -1
    return done


@helper
def break_tie(
    config: VoteSettings,
    level: float,
    part: float,
    distance: float,
    query: Array,
    slots: int,
    class_of: Array,
    table: Array,
) -> int:
    """Return the winner, by `vote_ties`, among the classes whose scores reach `level`; or -1 if there is none.

    The rows that `table` counts as TIED lie at `distance`, and each has `part` of a place.
    """
    if config.vote_ties == ABSTAIN:
        return -1
    least = np.inf
    if config.vote_ties == NEAREST:
        for s in range(slots):
            if table[SCORE, s] >= level:
                least = min(least, _mean_distance(s, part, distance, table))
    winner, best = -1, -np.inf
    for s in range(slots):
        if table[SCORE, s] < level:
            continue
        if config.vote_ties == FIRST:
            priority = -float(class_of[s])
        elif config.vote_ties == RANDOM:
            priority = random_draw(config.seed, query[1], class_of[s])
        elif _mean_distance(s, part, distance, table) * (1 - TIE_TOLERANCE) > least:
            continue
        else:  # Of the nearest classes, the one with most rows outside the query's exclusion group wins.
            priority = config.sizes[class_of[s]] - _count_at(config.excluded, query[2], class_of[s])
        if priority >= best:
            winner, best = class_of[s] if priority > best else -1, priority
    return winner


@inlined
def _count_at(counts: SparseCounts, row: int, column: int) -> float:
    """Return one entry, by bisection: a large group may hold every class."""
    low, high = counts.start[row], counts.start[row + 1]
    while low < high:
        middle = (low + high) // 2
        if counts.column[middle] == column:
            return float(counts.value[middle])
        low, high = (middle + 1, high) if counts.column[middle] < column else (low, middle)
    return 0.0


@inlined
def _mean_distance(s: int, part: float, distance: float, table: Array) -> float:
    places = part * table[TIED, s]
    return (table[SUMMED_DISTANCE, s] + places * distance) / (table[PLACES, s] + places)  # type: ignore[no-any-return]


@inlined
def random_draw(seed: int, example: int, contender: int) -> float:
    """Return a random number that depends on its arguments alone. In a tie, the class with the highest wins."""
    bits = scramble(scramble(scramble(np.uint64(seed) + np.uint64(1)) + np.uint64(example)) + np.uint64(contender))
    return float(bits >> np.uint64(11))
