"""Every rule's estimate of a number, at every k.

Sums run over a `Tally`, whose order is that of the distances and the targets, so the order of the rows changes no bit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.options.studies import Voting
from everyk.simd.compiling import kernel
from everyk.voting.rules import Places, Rule, in_cache, place_weights, rule_named
from everyk.voting.voters import Tally, Voters


def estimate(settings: Voting, k: tuple[int, ...], rules: tuple[str, ...], voters: Voters, values: Array) -> Array:
    """(m, k, rule) estimates. `values` are the distinct targets, rising, to which the voters' labels point."""
    found, values = np.empty((len(voters), len(k), len(rules))), np.require(values, np.float64, ["C", "W"])
    averaging: dict[str, dict[int, Rule]] = {}
    for r, rule in enumerate(map(rule_named, rules)):
        averaging.setdefault(rule.average, {})[r] = rule
    for queries, some in in_cache(voters):
        tally = some.tally(settings.ties)
        for average, own in averaging.items():
            AVERAGES[average](settings, np.array(k, np.int64), own, some, tally, values, found[queries])
    return found


def _mean(
    settings: Voting, k: Array, rules: dict[int, Rule], voters: Voters, tally: Tally, values: Array, found: Array
) -> None:
    tied, whole = _tie_means(tally, values, k[-1]), settings.ties == "all"
    for at, depth in enumerate(k.tolist()):
        places = Places(voters, depth, settings)
        for r, rule in rules.items():
            if not rule.steady or at == len(k) - 1:
                _weighted_means(place_weights(rule, places), tied, whole, k, 0 if rule.steady else at, at + 1, r, found)


def _median(
    settings: Voting, k: Array, rules: dict[int, Rule], voters: Voters, tally: Tally, values: Array, found: Array
) -> None:
    for r in rules:
        _medians(tally, values, settings.ties == "all", k, r, found)


AVERAGES: dict[str, Callable[[Voting, Array, dict[int, Rule], Voters, Tally, Array, Array], None]] = {
    "mean": _mean,
    "median": _median,
}
"""Each writes `found[..., r]` for its rules r."""


class _TieMeans(NamedTuple):
    """To share their places' weights is for tied rows to put their mean target in each of those places."""

    origin: Array
    """(m,) a target of the nearest tie. Means are taken about it, so that equal targets give just that target."""
    mean: Array
    """(m, depth) the mean target of each place's tie, less the origin."""
    start: Array
    size: Array
    """(m, depth) that tie's first place, and its rows."""


@kernel
def _tie_means(tally: Tally, values: Array, depth: int) -> _TieMeans:
    m = len(tally.first) - 1
    tied = _TieMeans(np.empty(m), np.empty((m, depth)), np.empty((m, depth), np.int32), np.empty((m, depth), np.int32))
    for i in range(m):
        e, start = tally.first[i], 0
        tied.origin[i] = origin = values[tally.label[e]]
        while start < depth:
            size, summed, rows = tally.size[e], 0.0, 0
            if size == 1:
                tied.mean[i, start], tied.start[i, start], tied.size[i, start] = (
                    values[tally.label[e]] - origin,
                    start,
                    1,
                )
                e, start = e + 1, start + 1
                continue
            while rows < size:
                summed, rows, e = (
                    summed + tally.rows[e] * (values[tally.label[e]] - origin),
                    rows + tally.rows[e],
                    e + 1,
                )
            for j in range(start, min(start + size, depth)):
                tied.mean[i, j], tied.start[i, j], tied.size[i, j] = summed / size, start, size
            start += size
    return tied


@kernel
def _weighted_means(
    weights: Array, tied: _TieMeans, whole: bool, k: Array, first: int, stop: int, r: int, found: Array
) -> None:
    """Write `found[:, first:stop, r]`. With `whole`, the rows of the last tie that have no place count as well."""
    for i in range(len(found)):
        own, mean, j, total, mass = weights[min(i, len(weights) - 1)], tied.mean[i], np.uint64(0), 0.0, 0.0
        for at in range(first, stop):
            while np.int64(j) < k[at]:
                total, mass, j = total + own[j] * mean[j], mass + own[j], j + np.uint64(1)
            more, last = 0.0, k[at] - 1
            if whole:
                for place in range(tied.start[i, last], k[at]):
                    more += own[place]
                more *= tied.size[i, last] / (k[at] - tied.start[i, last]) - 1
            found[i, at, r] = tied.origin[i] + (total + more * mean[last]) / (mass + more)


@kernel
def _medians(tally: Tally, values: Array, whole: bool, k: Array, r: int, found: Array) -> None:
    """Write `found[..., r]`: the mean of the lower and the upper median. Weights are whole numbers, so exact."""
    inside = np.empty(k[-1], np.int32)  # The labels of the rows before the last tie, sorted.
    for i in range(len(found)):
        e, n = tally.first[i], 0
        for at in range(len(k)):
            while tally.place[e] + tally.size[e] < k[at]:
                for _ in range(tally.rows[e]):
                    j, n = n, n + 1
                    while j and inside[j - 1] > tally.label[e]:
                        inside[j], j = inside[j - 1], j - 1
                    inside[j] = tally.label[e]
                e += 1
            # A row inside weighs `size`, and a row of the last tie `part`.
            size = int(np.int64(tally.size[e]))
            part, lower, upper = size if whole else k[at] - n, -1, -1
            total, passed, j, tied, left = size * (n + part), 0, 0, e, size
            while 2 * passed <= total:
                if j < n and (not left or inside[j] <= tally.label[tied]):
                    upper, passed, j = inside[j], passed + size, j + 1
                else:
                    upper, passed = tally.label[tied], passed + part * tally.rows[tied]
                    left, tied = left - tally.rows[tied], tied + 1
                lower = upper if lower < 0 and 2 * passed >= total else lower
            found[i, at, r] = (values[lower] + values[upper]) / 2
