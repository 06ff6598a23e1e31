"""Regression: every rule's estimate of a number, at every k.

Sums run over a `Tally`, whose order is that of the distances and the targets, so the order of the rows changes no bit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.options.studies import Voting
from everyk.simd.compiling import kernel
from everyk.voting.rules import Places, Rule, place_weights, rule_named
from everyk.voting.voters import POSITION, Tally, Voters, insert_by_label

HALF_TOLERANCE = 1e-13
"""A sum of fractional weights that is this near to half of them all is taken for half."""


def estimate(settings: Voting, k: tuple[int, ...], rules: tuple[str, ...], voters: Voters, values: Array) -> Array:
    """Return (m, k, rule) estimates. `values` are the distinct targets, rising, to which the voters' labels point."""
    estimates, values = np.empty((len(voters), len(k), len(rules))), np.require(values, np.float64, ["C", "W"])
    rules_by_average: dict[str, dict[int, Rule]] = {}
    for r, rule in enumerate(map(rule_named, rules)):
        rules_by_average.setdefault(rule.average, {})[r] = rule
    for queries, batch in voters.batches():
        tally = batch.tally(settings.ties)
        for average, its_rules in rules_by_average.items():
            AVERAGES[average](settings, np.array(k, np.int64), its_rules, batch, tally, values, estimates[queries])
    return estimates


def _write_means(
    settings: Voting, k: Array, rules: dict[int, Rule], voters: Voters, tally: Tally, values: Array, out: Array
) -> None:
    tied, ties_all = _tie_means(tally, values, k[-1]), settings.ties == "all"
    for at, depth in enumerate(k.tolist()):
        places = Places(voters, depth, settings)
        for r, rule in rules.items():
            if rule.same_at_every_k and at < len(k) - 1:  # The weights at the largest k serve every k.
                continue
            weights = place_weights(rule, places)
            weights = weights if voters.weight is None else weights * tied.weight[:, :depth]
            _weighted_means(weights, tied, ties_all, k, 0 if rule.same_at_every_k else at, at + 1, r, out)


def _write_medians(
    settings: Voting, k: Array, rules: dict[int, Rule], voters: Voters, tally: Tally, values: Array, out: Array
) -> None:
    for r in rules:
        _medians(tally, values, settings.ties == "all", k, r, out)


AVERAGES: dict[str, Callable[[Voting, Array, dict[int, Rule], Voters, Tally, Array, Array], None]] = {
    "mean": _write_means,
    "median": _write_medians,
}
"""Each writes `out[..., r]` for its rules r."""


class _TieMeans(NamedTuple):
    """Tied rows share the weights of their places. That is the same as putting their mean target in each place."""

    origin: Array
    """(m,) a target of the nearest tie. Means are taken about it, so that equal targets give just that target."""
    mean: Array
    """(m, depth) the mean target of each place's tie, less the origin."""
    start: Array
    """(m, depth) that tie's first place."""
    size: Array
    """(m, depth) its number of rows."""
    weight: Array
    """(m, depth) their mean weight."""


@kernel
def _tie_means(tally: Tally, values: Array, depth: int) -> _TieMeans:
    m = len(tally.first) - 1
    shape = (m, depth)
    tied = _TieMeans(
        np.empty(m), np.empty(shape), np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape)
    )
    for i in range(m):
        e, start = tally.first[i], 0
        tied.origin[i] = origin = values[tally.label[e]]
        while start < depth:
            size, summed, weight = tally.size[e], 0.0, 0.0
            if size == 1:
                tied.mean[i, start], tied.weight[i, start] = values[tally.label[e]] - origin, tally.weight[e]
                tied.start[i, start], tied.size[i, start] = start, 1
                e, start = e + 1, start + 1
                continue
            while e < tally.first[i + 1] and tally.place[e] == start:
                summed = summed + tally.weight[e] * (values[tally.label[e]] - origin)
                weight, e = weight + tally.weight[e], e + 1
            for j in range(start, min(start + size, depth)):
                tied.mean[i, j], tied.weight[i, j] = summed / weight, weight / size
                tied.start[i, j], tied.size[i, j] = start, size
            start += size
    return tied


@kernel
def _weighted_means(
    weights: Array, tied: _TieMeans, ties_all: bool, k: Array, first: int, stop: int, r: int, out: Array
) -> None:
    """Write `out[:, first:stop, r]`. With `ties_all`, the rows of the last tie that have no place count as well."""
    for i in range(len(out)):
        weight, mean, j, total, mass = weights[min(i, len(weights) - 1)], tied.mean[i], np.uint64(0), 0.0, 0.0
        for at in range(first, stop):
            while np.int64(j) < k[at]:
                total, mass, j = total + weight[j] * mean[j], mass + weight[j], j + np.uint64(1)
            extra_mass, last = 0.0, k[at] - 1
            if ties_all:
                for place in range(tied.start[i, last], k[at]):
                    extra_mass += weight[place]
                extra_mass *= tied.size[i, last] / (k[at] - tied.start[i, last]) - 1
            out[i, at, r] = tied.origin[i] + (total + extra_mass * mean[last]) / (mass + extra_mass)


@kernel
def _medians(tally: Tally, values: Array, ties_all: bool, k: Array, r: int, out: Array) -> None:
    """Write `out[..., r]`: the mean of the lower and the upper median."""
    inside = np.empty(k[-1], np.int64)  # The n entries before the last tie, sorted by label.
    for i in range(len(out)):
        e, n, before, weight = tally.first[i], 0, 0.0, tally.weight[tally.first[i] :]
        for at in range(len(k)):
            while tally.place[e] + tally.size[e] < k[at]:
                insert_by_label(inside, n, tally.label[e], n)
                e, n, before = e + 1, n + 1, before + weight[n]
            end, tied = e, 0.0
            while end < tally.first[i + 1] and tally.place[end] == tally.place[e]:
                end, tied = end + 1, tied + tally.weight[end]
            # A row inside counts `size` times, and a row of the last tie `part` times. Both are merged up to half.
            size = float(tally.size[e])
            part, lower, upper = size if ties_all else float(k[at] - tally.place[e]), -1, -1
            half, passed, j, entry = (size * before + part * tied) / 2, 0.0, 0, e
            while passed <= half * (1 + HALF_TOLERANCE):
                if j < n and (entry == end or inside[j] >> 32 <= tally.label[entry]):
                    upper, passed, j = inside[j] >> 32, passed + size * weight[inside[j] & POSITION], j + 1
                else:
                    upper, passed, entry = tally.label[entry], passed + part * tally.weight[entry], entry + 1
                lower = upper if lower < 0 and passed >= half * (1 - HALF_TOLERANCE) else lower
            out[i, at, r] = (values[lower] + values[upper]) / 2
