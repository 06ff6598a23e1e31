"""How likely each label is to be wrong, by Bayes' rule on the stored neighbours.

The odds of class c for an example labelled y are: how well its neighbourhood fits c, times the share of c, times the
rate at which rows of c get the label y. The fit is per row of c, so a rare class is not suspect for being outnumbered.
The rates are counted among the rows whose neighbourhoods leave least doubt, so they follow the noise that is there.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.scoring.runs import Run, train_positions

DEPTH = 51
"""The most neighbours that vote."""
SOFTENING = 0.05
"""This share of the farthest distance is added to each, so that one duplicate of a row cannot outweigh all the rest."""
FLOOR, SHARPNESS = 0.02, 2
"""A fit f counts as (f + FLOOR) ** SHARPNESS: as two independent votes, neither of which is certain."""
PRIOR_ROWS = 5
"""A class's rates are drawn towards uniform noise by this many imagined rows."""


class LabelNoise(NamedTuple):
    score: Array
    """(examples,) the chance that the label is wrong."""
    rival: Array
    """The likeliest other class among the neighbours; the example's own if there is none."""
    suggested: Array
    """The likeliest class by the neighbours alone, or the rival if the label is more likely wrong than right."""


def label_noise(run: Run) -> LabelNoise:
    return run.keep("label_noise", lambda: _estimate(run))


def audit_depth(run: Run) -> int:
    """How many of each example's neighbours the audit asks."""
    return min(DEPTH, len(run.read("nth")))


def outvoted(run: Run) -> Array:
    """(examples,) whether over half of those neighbours are of one other class. No estimate of noise goes into it."""

    def blocks() -> Iterator[Array]:
        train_label, depth = run.read("train_label"), audit_depth(run)
        for rows, (neighbour,) in run.blocks("neighbour", nth=np.arange(depth)):
            voters = np.sort(train_label[train_positions(run, neighbour)], axis=1)
            middle = voters[:, depth // 2]  # A class that has over half of them has the middle one.
            yield (middle != run.label[rows]) & (2 * np.count_nonzero(voters == middle[:, None], axis=1) > depth)

    return run.keep("outvoted", lambda: np.concatenate(list(blocks())))


def _estimate(run: Run) -> LabelNoise:
    prior = np.bincount(run.read("train_label"), minlength=len(run.classes)).clip(1)
    rates, found = _rates(run, prior), LabelNoise(np.empty(len(run.label)), *np.empty((2, len(run.label)), np.int32))
    for rows, fit in _fits(run, prior):
        label = run.label[rows]
        given, starts = np.repeat(label, np.diff(fit.indptr)), fit.indptr[:-1]
        own = np.add.reduceat(fit.data * (fit.indices == given), starts)
        own = (own + FLOOR) ** SHARPNESS * prior[label] * rates(label, label)
        fit.data = (fit.data + FLOOR) ** SHARPNESS * prior[fit.indices]
        likeliest = _leaders(fit)[0]
        fit.data *= rates(fit.indices, given) * (fit.indices != given)
        others = np.add.reduceat(fit.data, starts)
        found.score[rows], found.rival[rows] = others / (others + own), _leaders(fit)[0]
        found.suggested[rows] = np.where(others > own, found.rival[rows], likeliest)
    return found


def _fits(run: Run, prior: Array) -> Iterator[tuple[slice, csr_array]]:
    """(m, classes): the share of a class-balanced vote, in which the nth neighbour counts for every k from n on."""
    train_label, depth = run.read("train_label"), audit_depth(run)
    by_place = np.cumsum(1 / np.arange(depth, 0, -1))[::-1]
    for rows, (neighbour, distance) in run.blocks("neighbour", "distance", nth=np.arange(depth)):
        voters, farthest = train_label[train_positions(run, neighbour)], distance[:, -1:]
        weight = by_place / (distance / np.where(farthest, farthest, 1) + SOFTENING) / prior[voters]
        weight /= weight.sum(axis=1, keepdims=True)
        fit = csr_array((weight.ravel(), voters.ravel(), depth * np.arange(len(voters) + 1)), (len(voters), len(prior)))
        fit.sum_duplicates()
        yield rows, fit


def _leaders(matrix: csr_array) -> tuple[Array, Array]:
    """The column and the value of each row's largest entry."""
    starts = matrix.indptr[:-1]
    top = np.maximum.reduceat(matrix.data, starts)
    leading = matrix.data == np.repeat(top, np.diff(matrix.indptr))
    return np.minimum.reduceat(np.where(leading, matrix.indices, matrix.shape[1]), starts), top


class _Rates(NamedTuple):
    counts: csr_array
    """(true class, label) counts."""
    noise: float

    def __call__(self, true: Array, label: Array) -> Array:
        uniform = np.where(true == label, 1 - self.noise, self.noise / (self.counts.shape[0] - 1))
        return np.asarray(
            (self.counts[true, label] + PRIOR_ROWS * uniform) / (self.counts.sum(axis=1)[true] + PRIOR_ROWS)
        )


def _rates(run: Run, prior: Array) -> _Rates:
    """Of the examples whose neighbourhood fits a class best, the clearest quarter is taken to belong to it."""
    leader, fit = map(np.concatenate, zip(*(_leaders(fit) for _, fit in _fits(run, prior)), strict=True))
    place = pd.Series(fit.round(12)).groupby(leader).rank(method="min", ascending=False).to_numpy()
    # A balanced vote hands a rare class many more examples than it has.
    clear = place <= np.ceil(np.minimum(np.bincount(leader, minlength=len(prior)), run.sizes) / 4)[leader]
    true, label = leader[clear], run.label[clear]
    counts = csr_array((np.ones(len(true)), (true, label)), (len(prior), len(prior)))
    return _Rates(counts, (np.count_nonzero(true != label) + 1) / (len(true) + 2))
