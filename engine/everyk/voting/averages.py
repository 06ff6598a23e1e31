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
from everyk.voting.voters import Tally, Voters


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
            if not rule.same_at_every_k:
                _weighted_means(place_weights(rule, places), tied, ties_all, k, at, at + 1, r, out)
            elif at == len(k) - 1:  # The weights at the largest k serve every k.
                _weighted_means(place_weights(rule, places), tied, ties_all, k, 0, len(k), r, out)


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
                tied.mean[i, start] = values[tally.label[e]] - origin
                tied.start[i, start], tied.size[i, start] = start, 1
                e, start = e + 1, start + 1
                continue
            while rows < size:
                summed = summed + tally.rows[e] * (values[tally.label[e]] - origin)
                rows, e = rows + tally.rows[e], e + 1
            for j in range(start, min(start + size, depth)):
                tied.mean[i, j], tied.start[i, j], tied.size[i, j] = summed / size, start, size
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
    """Write `out[..., r]`: the mean of the lower and the upper median. Weights are whole numbers, so this is exact."""
    inside = np.empty(k[-1], np.int32)  # The labels of the n rows before the last tie, sorted.
    for i in range(len(out)):
        e, n = tally.first[i], 0
        for at in range(len(k)):
            while tally.place[e] + tally.size[e] < k[at]:
                for _ in range(tally.rows[e]):
                    j, n = n, n + 1
                    while j and inside[j - 1] > tally.label[e]:
                        inside[j], j = inside[j - 1], j - 1
                    inside[j] = tally.label[e]
                e += 1
            # A row inside weighs `size`, and a row of the last tie `tie_weight`. Both kinds are merged up to half.
            size = int(np.int64(tally.size[e]))
            tie_weight, lower, upper = size if ties_all else k[at] - n, -1, -1
            total, passed, j, entry, tied_left = size * (n + tie_weight), 0, 0, e, size
            while 2 * passed <= total:
                if j < n and (not tied_left or inside[j] <= tally.label[entry]):
                    upper, passed, j = inside[j], passed + size, j + 1
                else:
                    upper, passed = tally.label[entry], passed + tie_weight * tally.rows[entry]
                    tied_left, entry = tied_left - tally.rows[entry], entry + 1
                lower = upper if lower < 0 and 2 * passed >= total else lower
            out[i, at, r] = (values[lower] + values[upper]) / 2
