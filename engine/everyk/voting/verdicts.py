"""What the kernels of a vote share: its settings, its results, and how a tie between classes is broken."""

from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.options.choices import VOTE_TIES
from everyk.simd.compiling import helper, inlined
from everyk.simd.integers import scramble
from everyk.voting.voters import Sparse

EQUAL = 1e-9
"""Scores, and voters' mean distances, are equal if they differ by less than this share."""

NEAREST, ABSTAIN, FIRST, RANDOM = range(len(VOTE_TIES))
# Rows of the table that a query's vote keeps, with a column for each class that it has met.
PLACES, SUMMED_DISTANCE, WEIGHT, TIED, CLASS_WEIGHT, SCORE = range(6)


class Verdicts(NamedTuple):
    predicted: Array
    """(m, k, rule) the winning class, or -1."""
    support: Array
    """(m, k, rule) the share of the vote for the query's own class."""
    shares: Array
    """(m, classes) the shares at the last k under the last rule, if asked for."""


class VoteSettings(NamedTuple):
    k: Array
    rules: Array
    """The cases of `running.weight_of`."""
    ties: int
    vote_ties: int
    temperature: float
    threshold: float
    seed: int
    class_weight: Array
    sizes: Array
    excluded: Sparse


@helper
def break_tie(
    how: VoteSettings, level: float, part: float, far: float, who: Array, met: int, class_of: Array, table: Array
) -> int:
    """The winner among the classes whose scores reach `level`, or -1."""
    if how.vote_ties == ABSTAIN:
        return -1
    least = np.inf
    if how.vote_ties == NEAREST:
        for s in range(met):
            if table[SCORE, s] >= level:
                least = min(least, _mean_distance(s, part, far, table))
    winner, best = -1, -np.inf
    for s in range(met):
        if table[SCORE, s] < level:
            continue
        if how.vote_ties == FIRST:
            claim = -float(class_of[s])
        elif how.vote_ties == RANDOM:
            claim = random_draw(how.seed, who[1], class_of[s])
        elif _mean_distance(s, part, far, table) * (1 - EQUAL) > least:
            continue
        else:
            claim = float(how.sizes[class_of[s]])
            for j in range(how.excluded.start[who[2]], how.excluded.start[who[2] + 1]):
                claim -= how.excluded.value[j] * (how.excluded.column[j] == class_of[s])
        if claim >= best:
            winner, best = class_of[s] if claim > best else -1, claim
    return winner


@inlined
def _mean_distance(s: int, part: float, far: float, table: Array) -> float:
    places = part * table[TIED, s]
    return (table[SUMMED_DISTANCE, s] + places * far) / (table[PLACES, s] + places)  # type: ignore[no-any-return]


@inlined
def random_draw(seed: int, example: int, contender: int) -> float:
    """A random number that depends on its arguments alone. In a tie, the class with the highest wins."""
    bits = scramble(scramble(scramble(np.uint64(seed) + np.uint64(1)) + np.uint64(example)) + np.uint64(contender))
    return float(bits >> np.uint64(11))
