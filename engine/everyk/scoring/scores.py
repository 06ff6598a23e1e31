"""Each score, with the influence of an example on it: the derivative by that example's weight.

Influences sum to zero, their squares sum to the score's variance, and two candidates' influences pair up. So one
method gives every score its interval and its paired test.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.scoring import of_shares, residuals
from everyk.scoring.blocks import Block, Scoring
from everyk.scoring.intervals import ERROR, EXPLAINED, SHARE, Scale
from everyk.scoring.of_shares import STEPS, OfShares

LEVELS = 1 << 21
"""Thresholds that a ranking keeps, over all candidates. It is exact while every positive example has its own."""
LEAST_SHARE = float(np.finfo(float).eps)
"""What log loss takes a share of 0 for, as scikit-learn does."""


class Tally(NamedTuple):
    sizes: Array
    hits: Array
    """(classes, candidates) the examples of the class that were classified correctly."""
    claims: Array
    """(classes + 1, candidates) the examples that were predicted to be of the class; last, the undecided."""


def tally(blocks: Iterable[Block], classes: int) -> Tally:
    sizes, hits, claims = np.zeros(classes, int), np.zeros((), int), np.zeros((), int)
    for _, label, predicted in blocks:
        sizes += np.bincount(label, minlength=classes)
        code = np.where(predicted < 0, np.intp(classes), predicted)
        claims = claims + _histogram(code, classes + 1)
        hits = hits + _histogram(np.where(code == label[:, None], code, classes), classes + 1)[:-1]
    return Tally(sizes, hits, claims)


def _histogram(code: Array, bins: int) -> Array:
    """(bins, candidates): how often each code occurs in each column of `code`, which is (m, candidates)."""
    width = code.shape[1]
    return np.bincount((code * width + np.arange(width)).ravel(), minlength=bins * width).reshape(bins, width)


def _hit(block: Block) -> Array:
    return np.asarray(block.values == block.truth[:, None])


def _mean(terms: Callable[[Block], Array], blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    n, total = 0, 0
    for block in blocks:
        n, total = n + len(block.truth), total + terms(block).sum(axis=0)
    score = np.asarray(total / n)
    return score, lambda block: (terms(block) - score) / n


def _surprise(block: Block) -> Array:
    return np.asarray(-np.log(block.values.astype(float).clip(LEAST_SHARE, 1 - LEAST_SHARE)))


def _balanced(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    sizes, hits, _ = tally(blocks, classes)
    recall, present = hits / sizes.clip(1)[:, None], np.count_nonzero(sizes)
    return recall.sum(axis=0) / present, lambda b: (_hit(b) - recall[b.truth]) / (present * sizes[b.truth, None])


def _f1(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    sizes, hits, claims = tally(blocks, classes)
    counted = sizes > 0 if positive is None else np.arange(classes) == positive
    rate = (counted / counted.sum())[:, None] / (sizes[:, None] + claims[:-1]).clip(1)
    f1 = 2 * hits / (sizes[:, None] + claims[:-1]).clip(1)
    cost = np.vstack([rate * f1, np.zeros(f1.shape[1])])

    def influence(block: Block) -> Array:
        claimed = np.take_along_axis(cost, block.values, axis=0)
        return np.asarray(2 * _hit(block) * rate[block.truth] - cost[block.truth] - claimed)

    return f1[counted].mean(axis=0), influence


def _macro_f1(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    return _f1(blocks, classes, None)


def _ranking(
    measure: Callable[[Array, Array], tuple[Array, Array, Array]],
    blocks: Iterable[Block],
    classes: int,
    positive: int | None,
) -> Scoring:
    """A score that ranks examples by their share of the vote, such as AUC.

    The thresholds are the positive examples' shares, or an even sample of them. `measure` gets the counts of negative
    and of positive examples on and between those, each of shape (bins, candidates).
    """

    def keys(block: Block) -> Array:
        own = np.rint(block.values * STEPS).astype(np.int64)
        share = np.where(block.truth[:, None] == positive, own, STEPS - own)
        return np.asarray(share + 2 * STEPS * np.arange(own.shape[1]))  # Each candidate has a range of its own.

    kept, stride, seen = np.empty((0, 0), np.int64), 1, 0
    for block in blocks:
        found = keys(block)[block.truth == positive]
        kept = np.vstack([kept.reshape(-1, found.shape[1]), found[-seen % stride :: stride]])
        seen += len(found)
        while kept.size > LEVELS and len(kept) > 1024:
            kept, stride = kept[::2], 2 * stride
    (depth, width), edges = kept.shape, np.append(np.sort(kept, axis=None), -1)

    def bins(block: Block) -> Array:
        key = keys(block)
        at = np.searchsorted(edges[:-1], key.T).T
        rank = 2 * (at - depth * np.arange(width)) + (edges[at] == key)
        return np.asarray(rank + (2 * depth + 1) * (block.truth[:, None] == positive))

    negatives, positives = np.split(np.asarray(sum(_histogram(bins(block), 4 * depth + 2) for block in blocks)), 2)
    with np.errstate(invalid="ignore", divide="ignore"):
        score, *by_bin = measure(negatives, positives)
    table = np.vstack(by_bin)
    return score, lambda block: np.take_along_axis(table, bins(block), axis=0)


def _ap(negatives: Array, positives: Array) -> tuple[Array, Array, Array]:
    p, found = positives.sum(axis=0), positives[::-1].cumsum(axis=0)[::-1]
    claimed = (found + negatives[::-1].cumsum(axis=0)[::-1]).clip(1)
    precision = found / claimed
    score = (positives * precision).sum(axis=0) / p
    harm, aid = ((positives * share / claimed).cumsum(axis=0) for share in (precision, 1 - precision))
    return score, -harm / p, (precision - score + aid) / p


class Score(NamedTuple):
    title: str
    variable: str
    of: Callable[[Iterable[Block], int, int | None], Scoring]
    """From blocks that can be gone through several times, the number of classes, and the positive class."""
    target: str = "classes"
    scale: Scale = SHARE
    of_many: OfShares | None = None
    """What takes the place of `of` with more than two classes, where `support` does not tell enough."""

    def needs_shares(self, classes: int) -> bool:
        return self.of_many is not None and classes > 2


SCORES = {
    "accuracy": Score("accuracy", "predicted", partial(_mean, _hit)),
    "balanced": Score("balanced accuracy", "predicted", _balanced),
    "f1": Score("F1", "predicted", _f1),
    "macro-f1": Score("macro F1", "predicted", _macro_f1),
    "auc": Score("AUC", "support", partial(_ranking, of_shares.area), of_many=of_shares.auc),
    "ap": Score("average precision", "support", partial(_ranking, _ap)),
    "top5": Score("top-5 accuracy", "support", partial(_mean, lambda b: b.values >= 0), of_many=of_shares.top5),
    "brier": Score(
        "Brier score", "support", partial(_mean, lambda b: (1 - b.values) ** 2), scale=ERROR, of_many=of_shares.brier
    ),
    "log-loss": Score("log loss", "support", partial(_mean, _surprise), scale=ERROR),
    "rmse": Score("RMSE", "estimate", residuals.rmse, "numbers", ERROR),
    "mae": Score("MAE", "estimate", residuals.mae, "numbers", ERROR),
    "r2": Score("R2", "estimate", residuals.r2, "numbers", EXPLAINED),
}
