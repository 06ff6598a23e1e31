"""The sweep as its definitions read, one pair and one vote at a time. It shares no code with the package.

A row is a list of cells: a float, a category's name, or None for a gap. A class is a position among the sorted names.
"""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

EQUAL = 1e-9
MANTISSA_BITS = 32
PARALLEL = 1e-15
"""Unit vectors closer than this differ by their rounding alone."""


@dataclass(frozen=True)
class Settings:
    metric: str = "euclidean"
    p: float = 2
    scale: str = "none"
    missing: str = "impute"
    ties: str = "share"
    vote_ties: str = "nearest"
    class_weight: str = "none"
    temperature: float = 0.07
    threshold: float = 0.5
    columns: int = 0
    votes: tuple = ()
    """What each training row's vote is multiplied by, if not 1."""

    def vote_of(self, row):
        return self.votes[row] if self.votes else 1


@dataclass(frozen=True)
class Verdict:
    allowed: frozenset
    """The right predictions: one, unless a tie is drawn at random. -1 is undecided."""
    shares: dict


def rows_of(X):
    """The rows of a DataFrame or an array, with the numeric columns first."""
    frame = pd.DataFrame(X)
    numeric = [name for name in frame if pd.api.types.is_numeric_dtype(frame[name])]
    columns = [[None if pd.isna(cell) else float(cell) for cell in frame[name]] for name in numeric]
    columns += [[None if pd.isna(cell) else cell for cell in frame[name]] for name in frame if name not in numeric]
    return [list(row) for row in zip(*columns, strict=True)]


def rounded(distance):
    fraction, exponent = math.frexp(distance)
    return math.ldexp(round(math.ldexp(fraction, MANTISSA_BITS + 1)), exponent - MANTISSA_BITS - 1)


class Column:
    """What the training rows say of one column."""

    def __init__(self, cells, settings):
        self.settings = settings
        present = [cell for cell in cells if cell is not None]
        self.is_empty = not present
        self.fill, self.origin, self.unit = None, 0.0, 1.0
        if present and (isinstance(present[0], str) or settings.metric == "hamming"):
            counts = Counter(present)
            commonest = min(counts, key=lambda name: (-counts[name], name))
            self.fill = "(a gap)" if settings.missing == "category" else commonest
        elif present:
            self.fill = statistics.mean(present)
            if settings.scale == "minmax" or settings.metric == "gower":
                self.origin, self.unit = min(present), max(present) - min(present)
            elif settings.scale == "standard":
                self.origin, self.unit = self.fill, statistics.pstdev(present)

    def filled(self, cell):
        return self.fill if cell is None else cell

    def scaled(self, cell):
        return 0.0 if self.is_empty or not self.unit else (self.filled(cell) - self.origin) / self.unit

    def difference(self, a, b):
        if self.settings.missing == "max" and None in (a, b):
            return 1.0
        a, b = self.filled(a), self.filled(b)
        if isinstance(a, str) or isinstance(b, str) or self.settings.metric == "hamming":
            return float(a != b)
        return 0.0 if self.is_empty or not self.unit else abs(a - b) / self.unit


class Space:
    """The distance that a set of training rows defines."""

    def __init__(self, rows, settings):
        self.metric, self.p = settings.metric, settings.p
        self.columns = [Column(cells, settings) for cells in zip(*rows, strict=True)]

    def length(self, row):
        return math.hypot(*map(Column.scaled, self.columns, row))

    def direction(self, row):
        length = self.length(row)
        return [value / length for value in map(Column.scaled, self.columns, row)]

    def distance(self, a, b):
        if self.metric == "cosine":
            if not (self.length(a) and self.length(b)):
                return 1.0
            apart = math.dist(self.direction(a), self.direction(b))
            return 0.0 if apart < PARALLEL else rounded(apart**2 / 2)
        cells = list(zip(self.columns, a, b, strict=True))
        if self.metric == "gower":
            parts = [column.difference(u, v) for column, u, v in cells if None not in (u, v)]
            return rounded(statistics.fmean(parts)) if parts else 1.0
        parts = [column.difference(u, v) for column, u, v in cells]
        if self.metric == "minkowski":
            return rounded(math.fsum(part**self.p for part in parts) ** (1 / self.p))
        combined = {"manhattan": math.fsum, "chebyshev": max, "hamming": statistics.fmean}
        return rounded(math.hypot(*parts) if self.metric == "euclidean" else combined[self.metric](parts))

    def ranked(self, query, rows, candidates):
        """(distance, row number) of each candidate, nearest first."""
        return sorted((self.distance(query, rows[number]), number) for number in candidates)


def places(ranked, k, ties):
    """(distance, row number, the part of a place that it fills) of each row that is among the k."""
    last = ranked[k - 1][0]
    if ties == "order":
        return [(distance, row, 1.0) for distance, row in ranked[:k]]
    inside = [(distance, row, 1.0) for distance, row in ranked if distance < last]
    tied = [row for distance, row in ranked if distance == last]
    part = 1.0 if ties == "all" else (k - len(inside)) / len(tied)
    return inside + [(last, row, part) for row in tied]


def weight(rule, distance, first, last, settings):
    if rule in ("inverse", "inverse-square") and distance > 0:
        return 1 / distance if rule == "inverse" else 1 / distance**2
    if rule == "dudani" and last > first:
        return (last - distance) / (last - first)
    if rule == "softmax":
        return math.exp(-(distance - first) / settings.temperature)
    return 1.0


def place_weight(rule, place, distances, k, settings):
    """Of one of the k places, counted from 1. `distances` are those of all rows that may vote, rising."""
    distance, p = distances[place - 1], settings.columns
    u = min(max(distance / max(distances[min(k, len(distances) - 1)], 1e-6), 1e-6), 1 - 1e-6)
    kernels = {
        "triangular": lambda: 1 - u,
        "epanechnikov": lambda: 1 - u**2,
        "biweight": lambda: (1 - u**2) ** 2,
        "triweight": lambda: (1 - u**2) ** 3,
        "cos": lambda: math.cos(math.pi * u / 2),
        "gaussian": lambda: math.exp(-((u * statistics.NormalDist().inv_cdf(1 / (2 * (k + 1)))) ** 2) / 2),
        "rank": lambda: k + 1 - place,
        "optimal": lambda: 1 + p / 2 - p / (2 * k ** (2 / p)) * (place ** (1 + 2 / p) - (place - 1) ** (1 + 2 / p)),
    }
    if rule in kernels:
        return kernels[rule]()
    assert rule in ("majority", "inverse", "inverse-square", "dudani", "softmax", "threshold", "median")
    return weight(rule, distance, distances[0], distances[k - 1], settings)


def weighed(ranked, k, rule, settings):
    """The `places` that have a say, and each one's weight. Tied rows share the weights of their places."""
    voters, distances = places(ranked, k, settings.ties), [distance for distance, _ in ranked]
    if rule in ("inverse", "inverse-square") and distances[0] == 0:
        voters = [voter for voter in voters if voter[0] == 0]
    by_place, weights = [place_weight(rule, place, distances, k, settings) for place in range(1, k + 1)], []
    for at, (distance, _, part) in enumerate(voters):
        shared = [at] if settings.ties == "order" else [j for j in range(k) if distances[j] == distance]
        weights.append(part * statistics.fmean(by_place[j] for j in shared))
    votes = [settings.vote_of(row) for _, row, _ in voters]
    return [(d, row, part * own) for (d, row, part), own in zip(voters, votes, strict=True)], np.multiply(
        weights, votes
    ).tolist()


def estimate(ranked, targets, k, rule, settings):
    """The number that the k nearest of `ranked` give."""
    voters, weights = weighed(ranked, k, rule, settings)
    values = [targets[row] for _, row, _ in voters]
    if rule != "median":
        return statistics.fmean(values, weights)
    parts = [Fraction(each).limit_denominator(100_000) for each in weights]
    pairs = list(zip(values, parts, strict=True))
    lower = min(value for value in values if 2 * sum(part for other, part in pairs if other <= value) >= sum(parts))
    upper = max(value for value in values if 2 * sum(part for other, part in pairs if other >= value) >= sum(parts))
    return (lower + upper) / 2


def leaders(scores):
    """The keys with the greatest score, sorted."""
    best = max(scores.values())
    return sorted(key for key, score in scores.items() if math.isclose(score, best, rel_tol=EQUAL))


def settled(tied, vote_ties):
    """What may be predicted when the classes `tied` lead, and nothing else tells them apart."""
    if len(tied) == 1 or vote_ties == "random":
        return frozenset(tied)
    return frozenset([tied[0] if vote_ties == "first" else -1])


def vote(ranked, labels, training, k, rule, settings):
    """The verdict of the k nearest of `ranked`. `training` has the row numbers that give the classes' shares."""
    voters, weights = weighed(ranked, k, rule, settings)
    sizes = Counter()
    for row in training:
        sizes[labels[row]] += settings.vote_of(row)
    scores = defaultdict(float)
    for (_, row, _), own in zip(voters, weights, strict=True):
        share = sizes[labels[row]] / len(training) if settings.class_weight == "balanced" else 1
        scores[labels[row]] += own / share
    shares = {label: score / sum(scores.values()) for label, score in scores.items()}

    if rule == "threshold" and max(shares.values()) <= settings.threshold * (1 + EQUAL):
        return Verdict(frozenset([-1]), shares)
    tied = leaders(scores)
    if settings.vote_ties == "nearest":
        tied = leaders({label: -mean_distance(voters, labels, label) for label in tied})
        tied = leaders(
            {label: sum(settings.vote_of(row) for _, row in ranked if labels[row] == label) for label in tied}
        )
    return Verdict(settled(tied, settings.vote_ties), shares)


def mean_distance(voters, labels, label):
    distances, parts = zip(*[(distance, part) for distance, row, part in voters if labels[row] == label], strict=True)
    return np.average(distances, weights=parts)


@dataclass(frozen=True)
class Problem:
    """Training rows, with None as the class of an unlabelled one, and the rows to classify: by default the same."""

    rows: list
    labels: list
    groups: list | None = None
    test: "Problem | None" = None
    times: list | None = None

    @property
    def labelled(self):
        return [number for number, label in enumerate(self.labels) if label is not None]

    @property
    def queries(self):
        return self.test or self

    def may_vote(self, row, example):
        if self.groups and self.queries.groups and self.groups[row] == self.queries.groups[example]:
            return False
        if self.times and not self.times[row] < self.queries.times[example]:
            return False
        return self.test is not None or row != example


def learnt_from(problem, example):
    """By time, the rows that scale an example's distances: its past, as it was when it had last grown by an eighth."""
    time = problem.times
    past = sorted(time[row] for row in problem.labelled if time[row] < problem.queries.times[example])
    count = 1
    while (grown := count + math.ceil(count / 8)) <= len(past):
        count = grown
    if len(past) in (0, len(problem.labelled)):
        return tuple(problem.labelled)
    return tuple(row for row in problem.labelled if time[row] <= past[count - 1])


def searches(problem, settings, folds=None):
    """For each labelled example: its number, the rows that give the classes' shares, and its voters, ranked."""
    spaces = {}
    for example in problem.queries.labelled:
        training = tuple(row for row in problem.labelled if not folds or folds[row] != folds[example])
        candidates, learnt = [row for row in training if problem.may_vote(row, example)], training
        if problem.times and max(problem.times[row] for row in training) >= min(
            problem.queries.times[each] for each in problem.queries.labelled
        ):
            training, learnt = candidates, learnt_from(problem, example)
        if learnt not in spaces:
            spaces[learnt] = Space([problem.rows[row] for row in learnt], settings)
        yield example, training, spaces[learnt].ranked(problem.queries.rows[example], problem.rows, candidates)
