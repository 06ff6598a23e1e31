"""How strongly an example's stored neighbours contradict its label or its target. `audit.py` ranks by these scores.

Labels are judged by Bayes' rule. The odds of class c for an example labelled y are: how well its neighbourhood fits c,
times the share of c, times the rate at which rows of c get the label y. The fit is per row of c, so a rare class is not
suspect for being outnumbered. The rates are counted among the rows whose neighbourhoods leave least doubt, so they
follow the noise that is in the data.

Targets are judged by how far they lie from the median of their neighbours' targets.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.scoring.recommendation import choose_best
from everyk.scoring.runs import CELLS, Run, once_per_run, train_positions

MAX_DEPTH = 51
"""At most this many neighbours judge a label or a target."""
MIN_TARGET_DEPTH = 9
"""A target is judged by as many neighbours as the best k, but by at least this many if they are stored."""
SOFTENING = 0.05
"""This share of the farthest distance is added to each, so that one duplicate of a row cannot outweigh all the rest."""
FLOOR, SHARPNESS = 0.02, 2
"""A fit f counts as (f + FLOOR) ** SHARPNESS: as two independent votes, neither of which is certain."""
PRIOR_ROWS = 5
"""A class's noise rates are drawn towards uniform noise by this many imagined rows."""
MAD_TO_SIGMA = 1.4826
"""This is the standard deviation of a normal distribution, divided by its median absolute deviation."""
SUSPECT_SCORE = 4.0
"""A target counts as suspect if its score is above this."""


class LabelNoise(NamedTuple):
    """What the neighbours say about each example's label. Every field has one value for each example."""

    score: Array
    """The probability that the label is wrong."""
    rival: Array
    """The likeliest other class among the neighbours, or the example's own class if there is no other."""
    suggested: Array
    """The likeliest class by the neighbours alone, or the rival if the label is more likely wrong than right."""


class TargetNoise(NamedTuple):
    """What the neighbours say about each example's target in a regression."""

    score: Array
    """For each example, how many typical errors its target lies from `suggested`."""
    suggested: Array
    """The median of the neighbours' targets. Unlike a mean, it is not dragged along by a wrong one among them."""
    depth: int
    """How many neighbours were used."""


@once_per_run
def label_noise(run: Run) -> LabelNoise:
    """Estimate a sweep's label noise."""
    prior = np.bincount(run.read("train_label"), minlength=len(run.classes)).clip(1)
    # The fits are needed twice. Unless they are too many to keep, they are made once.
    is_small = run.examples * min(len(prior), audit_depth(run)) <= 8 * CELLS
    kept = list(_class_fits(run, prior)) if is_small else []
    noise_rate = _estimate_noise_rates(run, prior, kept or _class_fits(run, prior))
    score = np.empty(len(run.label))
    rival, suggested = np.empty((2, len(run.label)), np.int32)
    for rows, fit in kept or _class_fits(run, prior):
        label = run.label[rows]
        entry_label, starts = np.repeat(label, np.diff(fit.indptr)), fit.indptr[:-1]
        label_fit = np.add.reduceat(fit.data * (fit.indices == entry_label), starts)
        odds_right = (label_fit + FLOOR) ** SHARPNESS * prior[label] * noise_rate(label, label)
        # The fits are turned into odds in place: first by the neighbours alone, then given that the label is wrong.
        fit.data = (fit.data + FLOOR) ** SHARPNESS * prior[fit.indices]
        likeliest, _ = _row_maxima(fit)
        fit.data *= noise_rate(fit.indices, entry_label) * (fit.indices != entry_label)
        odds_wrong = np.add.reduceat(fit.data, starts)
        score[rows] = odds_wrong / (odds_wrong + odds_right)
        rival[rows], _ = _row_maxima(fit)
        suggested[rows] = np.where(odds_wrong > odds_right, rival[rows], likeliest)
    return LabelNoise(score, rival, suggested)


@once_per_run
def target_noise(run: Run) -> TargetNoise:
    """Estimate a regression's target noise."""
    depth = min(int(np.clip(choose_best(run).k, MIN_TARGET_DEPTH, MAX_DEPTH)), len(run.read("nth")))
    suggested, local_spread = np.empty((2, run.examples))
    for rows, (neighbour,) in run.blocks("neighbour", nth=slice(depth)):
        targets = run.train_truth[train_positions(run, neighbour)]
        suggested[rows] = np.median(targets, axis=1)
        local_spread[rows] = np.median(np.abs(targets - suggested[rows, None]), axis=1)
    error = np.abs(run.truth - suggested)
    overall_spread = np.median(error) or error.mean() or 1.0  # The median is 0 where most targets are met exactly.
    # The variance of a typical error is the mean of two: that of all examples, and that of this one's neighbours.
    typical_error = MAD_TO_SIGMA * np.hypot(local_spread, overall_spread) / np.sqrt(2)
    return TargetNoise(error / typical_error, suggested, depth)


def audit_depth(run: Run) -> int:
    """Return how many of each example's neighbours judge its label."""
    return min(MAX_DEPTH, len(run.read("nth")))


@once_per_run
def outvoted(run: Run) -> Array:
    """Return whether over half of each example's neighbours have one other class. This uses no estimate of noise."""
    is_outvoted, depth = np.empty(run.examples, bool), audit_depth(run)
    for rows, (neighbour,) in run.blocks("neighbour", nth=slice(depth)):
        votes = np.sort(run.train_truth[train_positions(run, neighbour)], axis=1)
        middle = votes[:, depth // 2]  # A class that has over half of the sorted votes has the middle one.
        is_outvoted[rows] = (middle != run.label[rows]) & (2 * (votes == middle[:, None]).sum(axis=1) > depth)
    return is_outvoted


def _class_fits(run: Run, prior: Array) -> Iterator[tuple[slice, csr_array]]:
    """Yield blocks of examples, each with a sparse (examples, classes) matrix of how well their neighbours fit a class.

    The fit is the fraction of a class-balanced vote, in which the nth neighbour counts for every k from n on.
    """
    train_label, depth = run.read("train_label"), audit_depth(run)
    rank_weight = np.cumsum(1 / np.arange(depth, 0, -1))[::-1]
    for rows, (neighbour, distance) in run.blocks("neighbour", "distance", nth=slice(depth)):
        votes, farthest = train_label[train_positions(run, neighbour)], distance[:, -1:]
        weight = rank_weight / (distance / np.where(farthest, farthest, 1) + SOFTENING) / prior.take(votes)
        weight /= weight.sum(axis=1, keepdims=True)
        fit = csr_array((weight.ravel(), votes.ravel(), depth * np.arange(len(votes) + 1)), (len(votes), len(prior)))
        fit.sum_duplicates()
        yield rows, fit


def _row_maxima(matrix: csr_array) -> tuple[Array, Array]:
    """Return the column and the value of each row's largest entry. Of equal entries, the first counts."""
    starts = matrix.indptr[:-1]
    largest = np.maximum.reduceat(matrix.data, starts)
    is_largest = matrix.data == np.repeat(largest, np.diff(matrix.indptr))
    return np.minimum.reduceat(np.where(is_largest, matrix.indices, matrix.shape[1]), starts), largest


class _NoiseRates(NamedTuple):
    """Call this with true classes and labels, to get the rate at which rows of that class are given that label."""

    counts: csr_array
    """The examples that were counted, by true class and label."""
    overall: float
    """The share of wrong labels over all classes."""

    def __call__(self, true_class: Array, label: Array) -> Array:
        uniform = np.where(true_class == label, 1 - self.overall, self.overall / (self.counts.shape[0] - 1))
        class_rows = self.counts.sum(axis=1)[true_class]
        return np.asarray((self.counts[true_class, label] + PRIOR_ROWS * uniform) / (class_rows + PRIOR_ROWS))


def _estimate_noise_rates(run: Run, prior: Array, fits: Iterable[tuple[slice, csr_array]]) -> _NoiseRates:
    """Count the labels of each class's clearest members: the top quarter of the examples that fit this class best."""
    maxima = (_row_maxima(fit) for _, fit in fits)
    best_class, fit = map(np.concatenate, zip(*maxima, strict=True))
    rank = pd.Series(fit.round(12)).groupby(best_class).rank(method="min", ascending=False).to_numpy()
    # A balanced vote hands a rare class many more examples than it has, so its size caps their number.
    members = np.minimum(np.bincount(best_class, minlength=len(prior)), run.sizes)
    is_clear = rank <= np.ceil(members / 4)[best_class]
    true_class, label = best_class[is_clear], run.label[is_clear]
    counts = csr_array((np.ones(len(label)), (true_class, label)), (len(prior), len(prior)))
    return _NoiseRates(counts, (np.count_nonzero(true_class != label) + 1) / (len(label) + 2))
