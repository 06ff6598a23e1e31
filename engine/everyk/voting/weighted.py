"""The vote of classes at one k, under any weights of the places."""

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel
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
    tally: Tally,
    slots: tuple[Array, Array],
    distance: Array,
    who: Array,
    at: int,
    r: int,
    verdicts: Verdicts,
) -> None:
    """Write the verdicts at `[:, at, r]`. `weights` is (m, k), or (1, k) for all queries."""
    k, (slot, classes) = weights.shape[1], slots
    table = np.zeros((6, len(how.sizes)))
    score = table[SCORE]
    for i in range(len(distance)):
        own_weights, e, end, met = weights[min(i, len(weights) - 1)], np.uint64(tally.first[i]), tally.first[i + 1], 0
        class_of, tie, weight = classes[tally.first[i] :], -1, 0.0
        while np.int64(e) < end and tally.place[e] < k:
            place = tally.place[e]
            if tally.size[e] == 1:
                score[slot[e]] += own_weights[np.uint32(place)]
            else:
                if place != tie:
                    tie, weight, stop = place, 0.0, min(place + tally.size[e], k)
                    for j in range(place, stop):
                        weight += own_weights[j]
                    weight /= stop - place if how.ties == ALL else tally.size[e]
                score[slot[e]] += weight * tally.rows[e]
            met, e = max(met, int(slot[e]) + 1), e + np.uint64(1)
        top = second = summed = own = 0.0
        winner = -1
        for s in range(met):
            score[s] *= how.class_weight[class_of[s]]
            summed, own = summed + score[s], score[s] if class_of[s] == who[i, 0] else own
            winner = class_of[s] if score[s] > top else winner
            second, top = max(second, min(top, score[s])), max(top, score[s])
        level = top * (1 - EQUAL)
        if second >= level:
            for s in range(met):
                table[PLACES, s] = table[SUMMED_DISTANCE, s] = 0.0
            for j in range(tally.first[i], np.int64(e)):
                part = 1.0 if how.ties == ALL else min(1.0, (k - tally.place[j]) / tally.size[j])
                table[PLACES, slot[j]] += part * tally.rows[j]
                table[SUMMED_DISTANCE, slot[j]] += part * tally.rows[j] * distance[i, tally.place[j]]
            winner = break_tie(how, level, 1.0, 0.0, who[i], met, class_of, table)
        verdicts.predicted[i, at, r], verdicts.support[i, at, r] = winner, own / summed
        for s in range(met):
            if len(verdicts.shares):
                verdicts.shares[i, class_of[s]] = (top if score[s] >= level else score[s]) / summed
            score[s] = 0.0
