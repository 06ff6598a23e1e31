"""Bagging as its definitions read: each replica is built row by row, and searched. Estimates are exact fractions."""

import itertools
import math
import statistics
from collections import Counter
from dataclasses import replace
from fractions import Fraction

from reference import EQUAL, Space, Verdict, settled


def estimate(ranked, labels, classes, k, ties):
    """Each class's share of the places that the k nearest of `ranked` fill."""
    last = ranked[k - 1][0]
    inside = Counter(labels[row] for distance, row in ranked if distance < last)
    tied = [labels[row] for distance, row in ranked if distance == last]
    left = k - inside.total()
    tied = tied[:left] if ties == "order" else tied
    part = Fraction(left, len(tied)) if ties == "share" else Fraction(1)
    return {label: (inside[label] + part * tied.count(label)) / (k - left + part * len(tied)) for label in classes}


def leaders(scores):
    least = max(scores.values()) * (1 - Fraction(EQUAL))
    return sorted(label for label, score in scores.items() if score >= least)


def fuse(estimates, rule, floor):
    """Each class's score, from the replicas' estimates."""
    if rule == "vote":
        firsts = [leaders(one) for one in estimates]
        return {label: sum(Fraction(label in first, len(first)) for first in firsts) for label in estimates[0]}
    function = {
        "sum": sum,
        "product": math.prod,
        "mproduct": lambda values: math.prod(max(value, floor) for value in values),
        "min": min,
        "max": max,
        "median": statistics.median,
    }[rule]
    return {label: function([one[label] for one in estimates]) for label in estimates[0]}


def verdict(scores, vote_ties):
    total = sum(scores.values())
    shares = {label: float(score / total) if total else 1 / len(scores) for label, score in scores.items()}
    return Verdict(settled(leaders(scores), vote_ties), shares)


class Classifier:
    """The rows `members`, which may repeat, in some columns of the space of a trial's rows `train`."""

    def __init__(self, problem, settings, train, members, columns):
        self.problem, self.settings, self.members, self.columns = problem, settings, list(members), list(columns)
        self.classes = sorted({problem.labels[row] for row in train})
        self.rows = {row: self.with_columns(problem.rows[row]) for row in train}
        self.space = Space(list(self.rows.values()), settings)

    def with_columns(self, row):
        return [row[column] for column in self.columns]

    def ranked(self, problem, example):
        voters = [row for row in self.members if problem.may_vote(row, example)]
        return self.space.ranked(self.with_columns(problem.queries.rows[example]), self.rows, voters)

    def estimate(self, ranked, k):
        return estimate(ranked, self.problem.labels, self.classes, k, self.settings.ties)

    def out_of_bag_accuracy(self, k):
        credits, training = [], replace(self.problem, test=None)
        for row in self.rows.keys() - set(self.members):
            first = leaders(self.estimate(self.ranked(training, row), k))
            credits.append(Fraction(self.problem.labels[row] in first, len(first)))
        return statistics.mean(credits) if credits else 0

    def limit(self, ranked, k, size, replacing):
        """The mean estimate over every replica of `size` rows that can be drawn from `ranked`."""
        draws = itertools.product(ranked, repeat=size) if replacing else itertools.combinations(ranked, size)
        replicas = Counter(tuple(sorted(drawn)) for drawn in draws)
        weighted = [(Fraction(ways, replicas.total()), self.estimate(rows, k)) for rows, ways in replicas.items()]
        return {label: sum(chance * one[label] for chance, one in weighted) for label in self.classes}


def replicas_of(problem, settings, draw):
    return [
        Classifier(problem, settings, draw.train.tolist(), draw.train.repeat(counts).tolist(), columns)
        for counts, columns in zip(draw.counts, draw.subspaces, strict=True)
    ]


def best_replicas(replicas, k, keep):
    """The positions of the `keep` replicas with the best out-of-bag accuracy; of equals, the first."""
    return sorted(sorted(range(len(replicas)), key=lambda at: -replicas[at].out_of_bag_accuracy(k))[:keep])
