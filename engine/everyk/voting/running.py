"""The votes at every k in one pass over a query's neighbours, for the rules whose sums can run on from k to k."""

import math

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import helper, inlined, kernel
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
from everyk.voting.verdicts import (
    CLASS_WEIGHT,
    EQUAL,
    PLACES,
    SCORE,
    SUMMED_DISTANCE,
    TIED,
    WEIGHT,
    Verdicts,
    VoteSettings,
    break_tie,
)
from everyk.voting.voters import ORDER, SHARE, Sparse

MAJORITY, INVERSE, INVERSE_SQUARE, DUDANI, SOFTMAX, THRESHOLD = range(6)


@inlined
def weight_of(rule: int, far: float, nearest: float, temperature: float) -> float:
    """The weight of a neighbour at the distance `far`, over that of the nearest, so that it cannot overflow.

    Under `dudani` it is the weight while that neighbour is the farthest; the vote raises it as k grows.
    """
    if far == nearest or rule == MAJORITY or rule == THRESHOLD:  # noqa: SIM109
        return 1.0
    if rule == SOFTMAX:
        return math.exp((nearest - far) / temperature)
    ratio = 0.0 if rule == DUDANI else nearest / far
    return ratio * ratio if rule == INVERSE_SQUARE else ratio


@inlined
def is_silenced(rule: int, far: float, nearest: float) -> bool:
    """Whether a neighbour has no say at all, not even in breaking a tied vote."""
    return nearest == 0 and far > 0 and (rule == INVERSE or rule == INVERSE_SQUARE)  # noqa: SIM109


@kernel
def vote_all(
    how: VoteSettings, voters: Array, distance: Array, edge: Sparse, who: Array, verdicts: Verdicts, done: Array
) -> None:
    classes = len(how.sizes)
    slot_of, class_of, table = np.full(classes, -1, np.int64), np.empty(classes, np.int64), np.empty((6, classes))
    for i in range(len(voters)):
        for r in range(0 if done[i] else len(how.rules)):
            _vote(how, i, r, voters[i], distance[i], edge, who[i], slot_of, class_of, table, verdicts)


@kernel
def vote_untied(
    how: VoteSettings, voters: Array, distance: Array, edge: Sparse, who: Array, verdicts: Verdicts
) -> Array:
    """The same sums in the same order as `_vote`, with a lane for each k. Returns the queries that it could serve.

    Those are the ones with no two neighbours at one distance and none at 0, as is usual for measured data.
    """
    (m, depth), classes, most = voters.shape, len(how.sizes), how.k[-1]
    done, slot, slot_of = np.zeros(m, np.bool_), np.empty(most, np.int64), np.full(classes, -1, np.int64)
    class_of, table, weight = np.empty(most, np.int64), np.zeros((6, most)), np.empty(most)
    score, line = np.empty((most, WIDTH)), np.empty((3, WIDTH))
    counts = np.zeros(((len(how.k) + WIDTH - 1) // WIDTH, most, WIDTH))  # 1 where the neighbour is among the lane's k.
    for at in range(len(how.k)):
        for j in range(how.k[at]):
            counts[at // WIDTH, j, at % WIDTH] = 1
    for i in range(m):
        far, own_voters, tied = distance[i], voters[i], int(distance[i, 0] == 0) + edge.start[i + 1] - edge.start[i]
        for j in range(1, min(depth, most + 1)):
            tied += far[j] == far[j - 1]
        if tied:
            continue
        met, done[i] = 0, True
        for j in range(most):
            voter = np.uint64(own_voters[j])
            is_new = slot_of[voter] < 0
            slot[j] = slot_of[voter] = met if is_new else slot_of[voter]
            class_of[np.uint64(slot[j])], met = voter, met + is_new
        own = slot_of[who[i, 0]] if who[i, 0] >= 0 else -1
        for r in range(len(how.rules)):
            rule, zero = how.rules[r], broadcast(0.0)
            for j in range(most):
                weight[j] = weight_of(rule, far[j], far[0], how.temperature)
            for first in range(0, len(how.k), WIDTH):
                for s in range(met):
                    store(score, s * WIDTH, zero)
                for j in range(most):  # Products with 0 and 1 are exact, so it does not matter whether this is fused.
                    sums = multiply_add(
                        load(counts, first * most + j * WIDTH), broadcast(weight[j]), load(score, slot[j] * WIDTH)
                    )
                    store(score, slot[j] * WIDTH, sums)
                top = second = summed = leader = zero
                for s in range(met):
                    scores = load(score, s * WIDTH) * broadcast(how.class_weight[class_of[s]])
                    store(score, s * WIDTH, scores)
                    summed, leader = summed + scores, if_less(top, scores, broadcast(float(class_of[s])), leader)
                    second, top = maximum(second, minimum(top, scores)), maximum(top, scores)
                level = top * broadcast(1 - EQUAL)
                undecided = ~less_mask(second, level)
                if rule == THRESHOLD:
                    passing = broadcast(how.threshold) * summed * broadcast(1 + EQUAL)
                    leader, undecided = (
                        if_less(passing, top, leader, broadcast(-1.0)),
                        undecided & less_mask(passing, top),
                    )
                store(line, 0, leader)
                store(line, WIDTH, load(score, own * WIDTH) / summed if own >= 0 else zero)
                store(line, 2 * WIDTH, level)
                predicted, support = verdicts.predicted[i, first:], verdicts.support[i, first:]
                for lane in range(min(WIDTH, len(how.k) - first)):
                    predicted[lane, r], support[lane, r] = line[0, lane], line[1, lane]
                undecided &= (1 << min(WIDTH, len(how.k) - first)) - 1
                for s in range(met if undecided else 0):
                    table[PLACES, s] = table[SUMMED_DISTANCE, s] = 0.0
                counted = 0
                while undecided:
                    lane = lowest_bit(undecided)
                    undecided &= undecided - 1
                    for j in range(counted, how.k[first + lane]):
                        table[PLACES, np.uint64(slot[j])] += 1
                        table[SUMMED_DISTANCE, np.uint64(slot[j])] += far[j]
                    counted = how.k[first + lane]
                    for s in range(met):
                        table[SCORE, s] = score[s, lane]
                    predicted[lane, r] = break_tie(how, line[2, lane], 1.0, 0.0, who[i], met, class_of, table)
        for s in range(met):
            slot_of[class_of[s]] = -1
    return done


@helper
def _vote(
    how: VoteSettings,
    i: int,
    r: int,
    voters: Array,
    distance: Array,
    edge: Sparse,
    who: Array,
    slot_of: Array,
    class_of: Array,
    table: Array,
    verdicts: Verdicts,
) -> None:
    """Tied rows enter together, as a count for each class, so neither their order nor the largest k matters."""
    rule, depth, nearest = how.rules[r], len(voters), distance[0]
    met = start = at = 0
    while at < len(how.k):
        far, stop = distance[start], start + 1
        while how.ties != ORDER and stop < depth and distance[stop] == far:
            stop += 1
        silent = is_silenced(rule, far, nearest)
        size, known = stop - start, met
        if not silent:
            for j in range(start, stop):
                met = _enter(how, voters[j], 1, met, slot_of, class_of, table)
            if stop == depth and how.ties != ORDER:
                for j in range(edge.start[i], edge.start[i + 1]):
                    met = _enter(how, edge.column[j], edge.value[j], met, slot_of, class_of, table)
                    size += edge.value[j]
            if size > 1:
                _sort_new(known, met, slot_of, class_of, table)
        if rule == DUDANI and far > nearest:
            # Each earlier place gains the step by which d_k grew. The common divisor d_k - d_1 changes no share.
            for s in range(met):
                earlier = table[WEIGHT, s] if distance[start - 1] > nearest else 0.0
                table[WEIGHT, s] = earlier + table[PLACES, s] * (far - distance[start - 1])
        weight = weight_of(rule, far, nearest, how.temperature)
        while at < len(how.k) and how.k[at] <= stop:
            part = (how.k[at] - start) / size if how.ties == SHARE and size > 1 else 1.0
            top = second = summed = 0.0
            leader = 0
            for s in range(met):
                score = (table[WEIGHT, s] + part * weight * table[TIED, s]) * table[CLASS_WEIGHT, s]
                table[SCORE, s] = score
                summed += score
                leader = s if score > top else leader
                second, top = max(second, min(top, score)), max(top, score)
            winner, level = class_of[leader], top * (1 - EQUAL)
            if rule == THRESHOLD and top <= how.threshold * summed * (1 + EQUAL):
                winner = -1
            elif second >= level:
                winner = break_tie(how, level, part, far, who, met, class_of, table)
            own = slot_of[who[0]] if who[0] >= 0 else -1
            verdicts.predicted[i, at, r] = winner
            verdicts.support[i, at, r] = table[SCORE, own] / summed if own >= 0 else 0.0
            at += 1
        if size == 1 and not silent:
            _admit(slot_of[voters[start]], weight, far, table)
        else:
            for s in range(met):
                _admit(s, weight, far, table)
        start = stop
    for s in range(met):
        if len(verdicts.shares):
            # Tied classes get one share, so that the first of the largest is the winner under `first`.
            verdicts.shares[i, class_of[s]] = (top if table[SCORE, s] >= level else table[SCORE, s]) / summed
        slot_of[class_of[s]] = -1


@inlined
def _enter(how: VoteSettings, voter: int, count: int, met: int, slot_of: Array, class_of: Array, table: Array) -> int:
    if slot_of[voter] < 0:
        slot_of[voter], class_of[met] = met, voter
        table[PLACES, met] = table[SUMMED_DISTANCE, met] = table[WEIGHT, met] = table[TIED, met] = 0.0
        table[CLASS_WEIGHT, met] = how.class_weight[voter]
        met += 1
    table[TIED, slot_of[voter]] += count
    return met


@helper
def _sort_new(known: int, met: int, slot_of: Array, class_of: Array, table: Array) -> None:
    """Order the classes that one tie brought in, so that scores add up alike wherever the list of neighbours ends."""
    for s in range(known + 1, met):
        while s > known and class_of[s - 1] > class_of[s]:
            class_of[s - 1], class_of[s] = class_of[s], class_of[s - 1]
            slot_of[class_of[s - 1]], slot_of[class_of[s]] = s - 1, s
            for line in (TIED, CLASS_WEIGHT):
                table[line, s - 1], table[line, s] = table[line, s], table[line, s - 1]
            s -= 1


@inlined
def _admit(s: int, weight: float, far: float, table: Array) -> None:
    """The tied rows of one class take whole places."""
    table[PLACES, s] += table[TIED, s]
    table[SUMMED_DISTANCE, s] += table[TIED, s] * far
    table[WEIGHT, s] += table[TIED, s] * weight
    table[TIED, s] = 0.0
