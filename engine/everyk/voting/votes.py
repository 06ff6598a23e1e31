"""Every rule's vote on classes, at every k."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.options.choices import TIES, VOTE_TIES
from everyk.options.studies import Voting
from everyk.simd.lanes import WIDTH
from everyk.voting import running
from everyk.voting.rules import Places, Rule, in_cache, rule_named
from everyk.voting.verdicts import Verdicts, VoteSettings
from everyk.voting.voters import Sparse, Voters
from everyk.voting.weighted import slots_of, vote_weighted

VECTORS_FROM = 1 << 16
"""With fewer neighbours in all, voting in vectors saves less time than it takes to load its kernel."""


@dataclass(frozen=True)
class ClassCounts:
    """How many training rows each class has. A tied vote may go to the larger class."""

    sizes: Array
    """Rows of each class."""
    excluded: csr_array | None = None
    """(exclusion groups, classes): the rows that may not vote for a query of that group."""


def code_dtype(classes: int) -> np.dtype[np.signedinteger]:
    """The smallest type for class codes and -1."""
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
) -> Verdicts:
    """Let each of m queries' neighbours vote, at each k and under each rule. `shares` is for one k and one rule.

    `label` (m,) is each query's own class, `example` its number, which seeds random tie-breaks, and `group` its row of
    `counts.excluded`.
    """
    m, sizes, entries = len(voters), counts.sizes.astype(np.int64), list(map(rule_named, rules))
    in_one_pass = [r for r, rule in enumerate(entries) if rule.case is not None]
    how = VoteSettings(
        np.array(k, np.int64),
        np.array([entries[r].case for r in in_one_pass], np.int64),
        list(TIES).index(settings.ties),
        list(VOTE_TIES).index(settings.vote_ties),
        settings.temperature,
        settings.threshold,
        settings.seed,
        np.array(settings.class_weights(sizes.tolist())),
        sizes,
        Sparse.of(counts.excluded, 1),
    )
    who = np.stack([label, example, np.zeros(m, int) if group is None else group], axis=1).astype(np.int64)
    if len(in_one_pass) == len(rules):
        return _in_one_pass(how, voters, who, shares)
    verdicts = _blank(how, m, len(rules), shares)
    if in_one_pass:
        verdicts.predicted[..., in_one_pass], verdicts.support[..., in_one_pass], _ = _in_one_pass(how, voters, who)
    others = {r: rule for r, rule in enumerate(entries) if rule.case is None}
    for queries, some in in_cache(voters):
        _k_by_k(how, settings, others, some, who[queries], Verdicts(*(each[queries] for each in verdicts)))
    return verdicts


def _blank(how: VoteSettings, m: int, rules: int, shares: bool) -> Verdicts:
    shape = (m, len(how.k), rules)
    return Verdicts(np.empty(shape, np.int32), np.empty(shape), np.zeros((m if shares else 0, len(how.sizes))))


def _in_one_pass(how: VoteSettings, voters: Voters, who: Array, shares: bool = False) -> Verdicts:
    m = len(voters)
    given = (how, *voters.arrays(), who, verdicts := _blank(how, m, len(how.rules), shares))
    plain = len(how.k) <= 2 * WIDTH and m * how.k[-1] >= VECTORS_FROM and running.DUDANI not in how.rules
    running.vote_all(*given, running.vote_untied(*given) if plain and not shares else np.zeros(m, bool))
    return verdicts


def _k_by_k(
    how: VoteSettings, settings: Voting, rules: dict[int, Rule], voters: Voters, who: Array, verdicts: Verdicts
) -> None:
    tally, distance = voters.tally(settings.ties), np.require(voters.distance, np.float64, ["C", "W"])
    slots, room = slots_of(tally, len(how.sizes)), np.empty(len(rules) * len(voters) * how.k[-1])
    for at, k in enumerate(how.k.tolist()):
        places, weights = Places(voters, k, settings), room[: len(rules) * len(voters) * k].reshape(len(rules), -1, k)
        for own, rule in zip(weights, rules.values(), strict=True):
            own[:] = rule.weights(places)
        vote_weighted(how, weights, np.array(list(rules)), tally, slots, distance, who, at, verdicts)
