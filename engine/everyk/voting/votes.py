"""Classification: every rule's vote on the class, at every k.

The common rules go to the kernels of `one_pass.py`, which serve every k in one pass. Any other rule is voted one k
at a time from its weights, by the kernels at the end of this file.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.options.choices import TIES, VOTE_TIES
from everyk.options.studies import Voting
from everyk.search.neighbours import count_pairs
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.lanes import WIDTH
from everyk.voting import one_pass
from everyk.voting.counts import TemporalCounts
from everyk.voting.one_pass import (
    PLACES,
    SCORE,
    SUMMED_DISTANCE,
    TIE_TOLERANCE,
    VoteResults,
    VoteSettings,
    break_tie,
    list_fractions,
    set_class_weights,
)
from everyk.voting.rules import Places, Rule, rule_named
from everyk.voting.voters import TIES_ALL, SparseCounts, Tally, Voters

VECTORS_FROM = 1 << 16
"""With fewer neighbours in all, voting in vectors saves less time than it takes to load its kernel."""


@dataclass(frozen=True)
class ClassCounts:
    """How many training rows each class has. A tied vote may go to the larger class."""

    sizes: Array
    """(classes,) the number of rows. Here and below, rows with weights count as those."""
    excluded: csr_array | None = None
    """(exclusion groups, classes) the number of rows that may not vote for a query of that group."""
    timed: bool = False
    """Whether each query is a group of its own, whose balanced class weights count only the rows that may vote."""

    @classmethod
    def earlier(cls, sizes: Array, rows: TemporalCounts, voters: Voters, time: Array, group: Array | None) -> Self:
        """Exclude for each query the rows that are not earlier. Only the classes among its voters matter."""
        m, depth = voters.label.shape
        voting = count_pairs(np.arange(m).repeat(depth), voters.label.ravel(), (m, len(sizes)))
        voting = voting if voters.further_ties is None else voting + voters.further_ties
        query, label = np.arange(m).repeat(np.diff(voting.indptr)), voting.indices
        earlier = rows.count(label, time[query], None if group is None else group[query])
        return cls(sizes, csr_array((sizes[label] - earlier, label, voting.indptr), voting.shape), timed=True)


def code_dtype(classes: int) -> np.dtype[np.signedinteger]:
    """Return the smallest type that holds the codes of so many classes, and -1."""
    return np.min_scalar_type(-classes)


def vote(
    settings: Voting,
    k: tuple[int, ...],
    rules: tuple[str, ...],
    counts: ClassCounts,
    voters: Voters,
    *,
    label: Array,
    example: Array,
    group: Array | None = None,
    shares: bool = False,
) -> VoteResults:
    """Let each of m queries' neighbours vote, at each k and under each rule.

    `label` (m,) is each query's own class, `example` its number, which seeds random tie-breaks, and `group` its row of
    `counts.excluded`. `shares` asks for every class's fraction of the vote, and is for one rule.
    """
    m, sizes, definitions = len(voters), counts.sizes.astype(np.float64), list(map(rule_named, rules))
    fast = [r for r, rule in enumerate(definitions) if rule.case is not None]
    excluded, weighs_anew = SparseCounts.from_csr(counts.excluded, 1), counts.timed and settings.class_weight != "none"
    may_vote = sizes[excluded.column] - excluded.value if weighs_anew else np.empty(0)
    config = VoteSettings(
        np.array(k, np.int64),
        np.array([definitions[r].case for r in fast], np.int64),
        list(TIES).index(settings.ties),
        list(VOTE_TIES).index(settings.vote_ties),
        settings.temperature,
        settings.threshold,
        settings.seed,
        np.array(settings.class_weights(sizes.tolist())),
        sizes,
        excluded,
        1 / np.where(may_vote, may_vote, 1),
    )
    queries = np.stack([label, example, np.zeros(m, int) if group is None else group], axis=1).astype(np.int64)
    if len(fast) == len(rules):
        return _vote_in_one_pass(config, voters, queries, shares)
    results = _empty_results(config, voters, len(rules), shares)
    if fast:
        results.predicted[..., fast], results.support[..., fast] = _vote_in_one_pass(config, voters, queries)[:2]
    others = {r: rule for r, rule in enumerate(definitions) if rule.case is None}
    for rows, batch in voters.batches():
        listed = results.listed._replace(start=results.listed.start[rows])
        out = results._replace(predicted=results.predicted[rows], support=results.support[rows], listed=listed)
        _vote_k_by_k(config, settings, others, batch, queries[rows], out)
    return results


def _empty_results(config: VoteSettings, voters: Voters, rules: int, shares: bool) -> VoteResults:
    """With `shares`, a query has room for a class for each of its voters, or for all classes if those are fewer."""
    (m, depth), classes = voters.label.shape, len(config.sizes)
    shape, start = (m, len(config.k), rules), np.zeros(1 + m * shares, np.int64)
    if shares:
        further = np.zeros(m, int) if voters.further_ties is None else np.diff(voters.further_ties.indptr)
        start[1:] = np.minimum(depth + further, classes).cumsum()
    listed = SparseCounts(start, *(np.zeros((len(config.k), start[-1]), dtype) for dtype in (np.int64, np.float64)))
    return VoteResults(np.empty(shape, np.int32), np.empty(shape), listed, classes)


def _vote_in_one_pass(config: VoteSettings, voters: Voters, queries: Array, shares: bool = False) -> VoteResults:
    m = len(voters)
    results = _empty_results(config, voters, len(config.rules), shares)
    label, distance, edge, weights = voters.for_kernels()
    vectors_pay = len(config.k) <= 2 * WIDTH and m * config.k[-1] >= VECTORS_FROM
    in_vectors = vectors_pay and not shares and one_pass.DUDANI not in config.rules and voters.weight is None
    done = one_pass.vote_untied(config, label, distance, edge, queries, results) if in_vectors else np.zeros(m, bool)
    one_pass.vote_all(config, label, distance, edge, weights, queries, results, done)
    return results


def _vote_k_by_k(
    config: VoteSettings, settings: Voting, rules: dict[int, Rule], voters: Voters, queries: Array, out: VoteResults
) -> None:
    tally, distance = voters.tally(settings.ties), np.require(voters.distance, np.float64, ["C", "W"])
    slots, buffer = _assign_slots(tally, len(config.sizes)), np.empty(len(rules) * len(voters) * config.k[-1])
    for at, k in enumerate(config.k.tolist()):
        places, weights = Places(voters, k, settings), buffer[: len(rules) * len(voters) * k].reshape(len(rules), -1, k)
        for rule_weights, rule in zip(weights, rules.values(), strict=True):
            rule_weights[:] = rule.weights(places)
        _vote_at_k(config, weights, np.array(list(rules)), tally, slots, distance, queries, at, out)


@kernel
def _assign_slots(tally: Tally, classes: int) -> tuple[Array, Array]:
    """Number each query's classes as it meets them. Return each entry's slot, and from `first[i]` each slot's class."""
    slot, class_of = np.empty(len(tally.label), np.uint32), np.empty(len(tally.label), np.int64)
    slot_of = np.full(classes, -1, np.int64)
    for i in range(len(tally.first) - 1):
        first, slots = tally.first[i], 0
        for e in range(first, tally.first[i + 1]):
            if slot_of[tally.label[e]] < 0:
                slot_of[tally.label[e]], class_of[first + slots] = slots, tally.label[e]
                slots += 1
            slot[e] = slot_of[tally.label[e]]
        for s in range(slots):
            slot_of[class_of[first + s]] = -1
    return slot, class_of


@kernel
def _vote_at_k(
    config: VoteSettings,
    weights: Array,
    rules: Array,
    tally: Tally,
    slots: tuple[Array, Array],
    distance: Array,
    queries: Array,
    at: int,
    out: VoteResults,
) -> None:
    """Write the results at `[:, at, rules]`. `weights` is (rules, m, k). This only allocates, as a helper may not."""
    most_slots = min(len(config.sizes), len(tally.label))
    sums, table = np.zeros((most_slots, len(rules))), np.zeros((6, most_slots))
    _vote_by_weights(config, weights, rules, tally, slots[0], slots[1], distance, queries, at, out, sums, table)


@helper
def _vote_by_weights(
    config: VoteSettings,
    weights: Array,
    rules: Array,
    tally: Tally,
    slot: Array,
    classes: Array,
    distance: Array,
    queries: Array,
    at: int,
    out: VoteResults,
    sums: Array,
    table: Array,
) -> None:
    k, score = weights.shape[2], table[SCORE]
    for i in range(len(distance)):
        set_class_weights(config, queries[i, 2])
        slots, stop = _add_weights(config, weights, i, tally, slot, sums)
        class_of, true_slot, has_distances = classes[tally.first[i] :], -1, False
        for s in range(slots):
            true_slot = s if class_of[s] == queries[i, 0] else true_slot
        for r in range(len(rules)):
            top = second = summed = 0.0
            leader = 0
            for s in range(slots):
                score[s] = value = sums[s, r] * config.class_weight[class_of[s]]
                sums[s, r], summed, leader = 0.0, summed + value, s if value > top else leader
                second, top = max(second, min(top, value)), max(top, value)
            winner, level = class_of[leader], top * (1 - TIE_TOLERANCE)
            if second >= level:
                if not has_distances:  # Only a tied vote needs them, and all rules share them.
                    for s in range(slots):
                        table[PLACES, s] = table[SUMMED_DISTANCE, s] = 0.0
                    for e in range(tally.first[i], stop):
                        part = 1.0 if config.ties == TIES_ALL else min(1.0, (k - tally.place[e]) / tally.size[e])
                        table[PLACES, slot[e]] += part * tally.weight[e]
                        table[SUMMED_DISTANCE, slot[e]] += part * tally.weight[e] * distance[i, tally.place[e]]
                winner, has_distances = break_tie(config, level, 1.0, 0.0, queries[i], slots, class_of, table), True
            out.predicted[i, at, rules[r]] = winner
            out.support[i, at, rules[r]] = score[true_slot] / summed if true_slot >= 0 else 0.0
            if out.listed.value.size:
                list_fractions(out.listed, i, at, slots, class_of, score, top, summed)


@inlined
def _add_weights(
    config: VoteSettings, weights: Array, i: int, tally: Tally, slot: Array, sums: Array
) -> tuple[int, int]:
    """Add query i's weights to `sums`, (slots, rules). Return the number of its slots, and the end of its entries.

    The rules go side by side, since a sum under one rule would wait for each of its own additions.
    """
    k, slots, e, end = weights.shape[2], 0, tally.first[i], tally.first[i + 1]
    while e < end and tally.place[e] < k:
        place, size, tie_end = tally.place[e], tally.size[e], e + 1
        if size == 1:
            s, own = slot[e], tally.weight[e]
            for r in range(len(weights)):
                sums[s, r] += weights[r, i, np.uint32(place)] * own
        else:
            while tie_end < end and tally.place[tie_end] == place:
                tie_end += 1
            for r in range(len(weights)):
                weight, stop = 0.0, min(place + size, k)
                for j in range(place, stop):
                    weight += weights[r, i, j]
                weight /= stop - place if config.ties == TIES_ALL else size
                for tied in range(e, tie_end):
                    sums[slot[tied], r] += weight * tally.weight[tied]
        while e < tie_end:
            slots, e = max(slots, int(slot[e]) + 1), e + 1
    return slots, e
