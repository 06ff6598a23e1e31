"""The vote of classes at one k, under any weights of the places."""

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import helper, inlined, kernel
from everyk.voting.verdicts import EQUAL, PLACES, SCORE, SUMMED_DISTANCE, Verdicts, VoteSettings, break_tie
from everyk.voting.voters import ALL, Tally


@kernel
def slots_of(tally: Tally, classes: int) -> tuple[Array, Array]:
    """Number each query's classes as it meets them: each entry's slot, and from `first[i]` on each slot's class."""
    slot, class_of = np.empty(len(tally.label), np.uint32), np.empty(len(tally.label), np.int64)
    slot_of = np.full(classes, -1, np.int64)
    for i in range(len(tally.first) - 1):
        first, met = tally.first[i], 0
        for e in range(first, tally.first[i + 1]):
            if slot_of[tally.label[e]] < 0:
                slot_of[tally.label[e]], class_of[first + met] = met, tally.label[e]
                met += 1
            slot[e] = slot_of[tally.label[e]]
        for s in range(met):
            slot_of[class_of[first + s]] = -1
    return slot, class_of


@kernel
def vote_weighted(
    how: VoteSettings,
    weights: Array,
    rules: Array,
    tally: Tally,
    slots: tuple[Array, Array],
    distance: Array,
    who: Array,
    at: int,
    verdicts: Verdicts,
) -> None:
    """Write the verdicts at `[:, at, rules]`. `weights` is (rules, m, k)."""
    most = min(len(how.sizes), len(tally.label))
    sums, table = np.zeros((most, len(rules))), np.zeros((6, most))
    _vote_all(how, weights, rules, tally, slots[0], slots[1], distance, who, at, verdicts, sums, table)


@helper
def _vote_all(
    how: VoteSettings,
    weights: Array,
    rules: Array,
    tally: Tally,
    slot: Array,
    classes: Array,
    distance: Array,
    who: Array,
    at: int,
    verdicts: Verdicts,
    sums: Array,
    table: Array,
) -> None:
    k, score = weights.shape[2], table[SCORE]
    for i in range(len(distance)):
        met, stop = _add_up(how, weights, i, tally, slot, sums)
        class_of, own, measured = classes[tally.first[i] :], -1, False
        for s in range(met):
            own = s if class_of[s] == who[i, 0] else own
        for r in range(len(rules)):
            top = second = summed = 0.0
            leader = 0
            for s in range(met):
                score[s] = each = sums[s, r] * how.class_weight[class_of[s]]
                sums[s, r], summed, leader = 0.0, summed + each, s if each > top else leader
                second, top = max(second, min(top, each)), max(top, each)
            winner, level = class_of[leader], top * (1 - EQUAL)
            if second >= level:
                if not measured:
                    for s in range(met):
                        table[PLACES, s] = table[SUMMED_DISTANCE, s] = 0.0
                    for e in range(tally.first[i], stop):
                        part = 1.0 if how.ties == ALL else min(1.0, (k - tally.place[e]) / tally.size[e])
                        table[PLACES, slot[e]] += part * tally.rows[e]
                        table[SUMMED_DISTANCE, slot[e]] += part * tally.rows[e] * distance[i, tally.place[e]]
                winner, measured = break_tie(how, level, 1.0, 0.0, who[i], met, class_of, table), True
            verdicts.predicted[i, at, rules[r]] = winner
            verdicts.support[i, at, rules[r]] = score[own] / summed if own >= 0 else 0.0
            for s in range(met if len(verdicts.shares) else 0):
                verdicts.shares[i, class_of[s]] = (top if score[s] >= level else score[s]) / summed


@inlined
def _add_up(how: VoteSettings, weights: Array, i: int, tally: Tally, slot: Array, sums: Array) -> tuple[int, int]:
    """Add query i's weights to `sums`, (slots, rules). Returns the slots that it uses, and the end of its entries.

    The rules go side by side, since a sum under one rule would wait for each of its own additions.
    """
    k, met, e, end = weights.shape[2], 0, tally.first[i], tally.first[i + 1]
    while e < end and tally.place[e] < k:
        place, size, after = tally.place[e], tally.size[e], e + 1
        if size == 1:
            own = slot[e]
            for r in range(len(weights)):
                sums[own, r] += weights[r, i, np.uint32(place)]
        else:
            while after < end and tally.place[after] == place:
                after += 1
            for r in range(len(weights)):
                weight, stop = 0.0, min(place + size, k)
                for j in range(place, stop):
                    weight += weights[r, i, j]
                weight /= stop - place if how.ties == ALL else size
                for tied in range(e, after):
                    sums[slot[tied], r] += weight * tally.rows[tied]
        while e < after:
            met, e = max(met, int(slot[e]) + 1), e + 1
    return met, e
