"""Shapley values and removal from their definitions, in fractions, on a matrix of distances."""

from collections import Counter
from fractions import Fraction
from itertools import combinations
from math import comb

import numpy as np


def places(distance, rows, k):
    """The part of a place that each of `rows` has among the k nearest. Tied rows share."""
    found = {}
    for row in rows:
        nearer, tied = (sum(test(distance[other], distance[row]) for other in rows) for test in (np.less, np.equal))
        found[row] = Fraction(int(min(tied, max(0, k - nearer))), int(tied))
    return found


def shapley(distance, right, players, k):
    """Of one query, over all subsets of `players`."""
    n, value = len(players), np.zeros(len(distance), object)
    worth = {
        rows: sum((part for row, part in places(distance, rows, k).items() if right[row]), Fraction(0)) / k
        for size in range(n + 1)
        for rows in combinations(players, size)
    }
    for rows, with_them in worth.items():
        for row in rows:
            others = tuple(other for other in rows if other != row)
            value[row] += (with_them - worth[others]) / (n * comb(n - 1, len(others)))
    return value.astype(float)


def values(distances, labels, wanted, allowed, k, depth=None):
    """The mean over the queries. `allowed` is (queries, rows). The rows farther than the `depth`-th all tie."""
    found = []
    for distance, label, players in zip(distances, wanted, map(np.flatnonzero, allowed), strict=True):
        if depth and depth < len(players):
            distance = np.where(distance > np.sort(distance[players])[depth - 1], np.inf, distance)
        found.append(shapley(distance, labels == label, players.tolist(), k))
    return np.mean(found, axis=0)


def credit(distance, labels, wanted, rows, k):
    """1 if `wanted` wins the vote of the k nearest of `rows`, and its part if the vote is tied."""
    votes = Counter()
    for row, part in places(distance, rows, k).items():
        votes[labels[row]] += part
    leaders = [label for label, count in votes.items() if count == max(votes.values())]
    return (wanted in leaders) / max(1, len(leaders))
