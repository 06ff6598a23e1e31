"""Every score, with the influence of an example on it: the derivative of the score by that example's weight.

Influences sum to zero, their squares sum to the score's variance, and two candidates' influences pair up. So one
method, in `intervals.py`, gives every score its interval and its paired test. Where examples have weights, they count
as those in a score, and the caller multiplies each influence by its example's. `SCORES`, at the end, lists the scores.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.scoring.intervals import ERROR, EXPLAINED, FRACTION, Scale
from everyk.voting.counts import summable

MAX_THRESHOLDS = 1 << 21
"""The thresholds that AUC and average precision keep, over all candidates. Both are exact while every positive example
has its own."""
STEPS = 10**12
"""Vote fractions are ranked to twelve decimals, so that 1/3 and 1 - 2/3 tie."""
LEAST_FRACTION = float(np.finfo(float).eps)
"""Log loss takes a vote fraction of 0 for this, as scikit-learn does."""
TOP_CLASSES = 5
"""The 5 of top-5 accuracy."""
BITS = 30
"""The bits in each of the two whole numbers into which `_exact_mean` cuts a term."""


class Block(NamedTuple):
    """Some examples, with every candidate's answer for each."""

    at: Array
    """The examples' positions."""
    truth: Array
    """Their labels, or in regression their targets."""
    values: Array
    """(m, candidates) values of the score's variable, such as `predicted`, `support` or `estimate`."""
    weight: Array | None = None
    """(m,) their weights, if they have any."""

    @property
    def size(self) -> float:
        """The number of examples, or their summed weights."""
        return len(self.at) if self.weight is None else float(self.weight.sum())

    def weighed(self, terms: Array) -> Array:
        """Multiply (m, candidates) terms by the examples' weights."""
        return terms if self.weight is None else np.asarray(terms * self.weight[:, None])


Scoring = tuple[Array, Callable[[Block], Array]]
"""Each candidate's score, and the function that gives a block's (m, candidates) influences."""
MulticlassScore = Callable[[csr_array, Array, Array], tuple[float, Array]]
"""Takes one candidate's (n, classes) vote fractions, the labels and the weights. Returns the score and influences."""


class Score(NamedTuple):
    """The declaration of one score."""

    title: str
    variable: str
    """The variable of a result from which it is computed."""
    compute: Callable[[Iterable[Block], int, int | None], Scoring]
    """Takes blocks that can be gone through several times, the number of classes, and the positive class."""
    target: str = "classes"
    scale: Scale = FRACTION
    multiclass: MulticlassScore | None = None
    """Replaces `compute` with more than two classes, where the right class's vote fraction does not tell enough."""

    def needs_all_fractions(self, classes: int) -> bool:
        """Say whether the score needs every class's fraction of the vote, which a result does not store."""
        return self.multiclass is not None and classes > 2


# Scores of the predicted class.


class ClassTally(NamedTuple):
    """The counts from which each class's recall and precision follow."""

    sizes: Array
    """(classes,) the examples of the class."""
    hits: Array
    """(classes, candidates) the examples of the class that were classified correctly."""
    predictions: Array
    """(classes + 1, candidates) the examples that were predicted to be of the class; last, the undecided."""


def count_classes(blocks: Iterable[Block], classes: int) -> ClassTally:
    sizes = hits = predictions = np.zeros((), int)
    for _, label, predicted, weight in blocks:
        sizes = sizes + np.bincount(label, weight, classes)
        code = np.where(predicted < 0, np.intp(classes), predicted)
        predictions = predictions + _histogram(code, classes + 1, weight)
        hits = hits + _histogram(np.where(code == label[:, None], code, classes), classes + 1, weight)[:-1]
    return ClassTally(sizes, hits, predictions)


def _histogram(code: Array, bins: int, weight: Array | None) -> Array:
    """Count how often each code occurs in each column: from (m, candidates) codes to (bins, candidates) counts."""
    width = code.shape[1]
    cells, weights = (code * width + np.arange(width)).ravel(), None if weight is None else weight.repeat(width)
    return np.bincount(cells, weights, bins * width).reshape(bins, width)


def _or_one(counts: Array) -> Array:
    """Return counts that can divide: 1 in place of 0."""
    return np.where(counts, counts, 1)


def _is_correct(block: Block) -> Array:
    return np.asarray(block.values == block.truth[:, None])


def _mean(terms: Callable[[Block], Array], blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    """Compute a score that is the mean of a term for each example, such as accuracy."""
    n, total = 0.0, 0
    for block in blocks:
        n, total = n + block.size, total + block.weighed(terms(block)).sum(axis=0)
    score = np.asarray(total / n)
    return score, lambda block: (terms(block) - score) / n


def _balanced_accuracy(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    sizes, hits, _ = count_classes(blocks, classes)
    recall, present = hits / _or_one(sizes)[:, None], np.count_nonzero(sizes)

    def influence(block: Block) -> Array:
        return np.asarray((_is_correct(block) - recall[block.truth]) / (present * sizes[block.truth, None]))

    return recall.sum(axis=0) / present, influence


def _f1(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    """Compute the F1 of the positive class, or without one its mean over the classes that have examples."""
    sizes, hits, predictions = count_classes(blocks, classes)
    included = sizes > 0 if positive is None else np.arange(classes) == positive
    denominator = _or_one(sizes[:, None] + predictions[:-1])
    rate, f1 = (included / included.sum())[:, None] / denominator, 2 * hits / denominator
    # What one more example or prediction of a class costs. An undecided vote, -1, finds the row of zeros.
    cost = np.vstack([rate * f1, np.zeros(f1.shape[1])])

    def influence(block: Block) -> Array:
        prediction_cost = np.take_along_axis(cost, block.values, axis=0)
        return np.asarray(2 * _is_correct(block) * rate[block.truth] - cost[block.truth] - prediction_cost)

    return f1[included].mean(axis=0), influence


def _macro_f1(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    return _f1(blocks, classes, None)


# Scores of the right class's fraction of the vote, `support`.


def _log_losses(block: Block) -> Array:
    return np.asarray(-np.log(block.values.astype(float).clip(LEAST_FRACTION, 1 - LEAST_FRACTION)))


def _ranking_score(
    measure: Callable[[Array, Array], tuple[Array, Array, Array]],
    blocks: Iterable[Block],
    classes: int,
    positive: int | None,
) -> Scoring:
    """Compute a score that ranks the examples of two classes by the positive class's vote fraction, such as AUC.

    The thresholds are the positive examples' fractions, or an even sample of them. `measure` takes the counts of
    negative and of positive examples on and between those, each of shape (bins, candidates). It returns the score,
    and the influence of a negative and of a positive example in each bin.
    """

    def keys(block: Block) -> Array:
        support = np.rint(block.values * STEPS).astype(np.int64)
        fraction = np.where(block.truth[:, None] == positive, support, STEPS - support)
        return np.asarray(fraction + 2 * STEPS * np.arange(support.shape[1]))  # Each candidate has a range of its own.

    thresholds, stride, seen = np.empty((0, 0), np.int64), 1, 0
    for block in blocks:
        new = keys(block)[block.truth == positive]
        thresholds = np.vstack([thresholds.reshape(-1, new.shape[1]), new[-seen % stride :: stride]])
        seen += len(new)
        while thresholds.size > MAX_THRESHOLDS and len(thresholds) > 1024:
            thresholds, stride = thresholds[::2], 2 * stride
    (depth, width), edges = thresholds.shape, np.append(np.sort(thresholds, axis=None), -1)

    def bins(block: Block) -> Array:
        key = keys(block)
        at = np.searchsorted(edges[:-1], key.T).T
        rank = 2 * (at - depth * np.arange(width)) + (edges[at] == key)
        return np.asarray(rank + (2 * depth + 1) * (block.truth[:, None] == positive))

    counts = sum(_histogram(bins(block), 4 * depth + 2, block.weight) for block in blocks)
    negatives, positives = np.split(np.asarray(counts), 2)
    with np.errstate(invalid="ignore", divide="ignore"):
        score, *by_bin = measure(negatives, positives)
    influences = np.vstack(by_bin)
    return score, lambda block: np.take_along_axis(influences, bins(block), axis=0)


def _auc_of_counts(negatives: Array, positives: Array) -> tuple[Array, Array, Array]:
    """Return the AUC of counts in rising bins, and the influences of a negative and a positive example (DeLong's)."""
    n, p = negatives.sum(axis=0), positives.sum(axis=0)
    below, above = (negatives.cumsum(axis=0) - negatives / 2) / n, 1 - (positives.cumsum(axis=0) - positives / 2) / p
    score = (positives * below).sum(axis=0) / p
    return score, (above - score) / n, (below - score) / p


def _average_precision_of_counts(negatives: Array, positives: Array) -> tuple[Array, Array, Array]:
    p, true_positives = positives.sum(axis=0), positives[::-1].cumsum(axis=0)[::-1]
    retrieved = _or_one(true_positives + negatives[::-1].cumsum(axis=0)[::-1])
    precision = true_positives / retrieved
    score = (positives * precision).sum(axis=0) / p
    harm, aid = ((positives * part / retrieved).cumsum(axis=0) for part in (precision, 1 - precision))
    return score, -harm / p, (precision - score + aid) / p


# Scores of every class's fraction of the vote. Each is a `MulticlassScore`.


def _multiclass_brier(fractions: csr_array, label: Array, weight: Array) -> tuple[float, Array]:
    row, support = _rows_and_support(fractions, label)
    return _mean_with_influence(np.bincount(row, fractions.data**2, len(label)) - 2 * support + 1, weight)


def _multiclass_top5(fractions: csr_array, label: Array, weight: Array) -> tuple[float, Array]:
    """Among classes with equal fractions, even of 0, the later class ranks first, as in scikit-learn."""
    row, support = _rows_and_support(fractions, label)
    is_later = fractions.indices > label[row]
    is_ahead = (fractions.data > support[row]) | ((fractions.data == support[row]) & is_later)
    ahead = np.bincount(row, is_ahead, len(label))
    later_without_votes = fractions.shape[1] - 1 - label - np.bincount(row, is_later, len(label))
    return _mean_with_influence(1.0 * (ahead + (support == 0) * later_without_votes < TOP_CLASSES), weight)


def _multiclass_auc(fractions: csr_array, label: Array, weight: Array) -> tuple[float, Array]:
    """Average the AUC of each class against the rest, over the classes that have examples.

    A class's thresholds are 0 and its own examples' fractions, and all classes' bins lie end to end. Fractions of 0 are
    counted and never listed, so the work follows the neighbours and not the classes.
    """
    from everyk.voting.thresholds import find_bins

    (n, classes), sizes = fractions.shape, np.bincount(label, weight, fractions.shape[1])
    if (present := np.count_nonzero(sizes)) < 2:
        return np.nan, np.zeros(n)
    support = np.append(np.zeros(classes), fractions[np.arange(n), label])
    levels, level = np.unique(np.rint(support * STEPS), return_inverse=True)
    keys, threshold = np.unique(np.append(np.arange(classes), label) * len(levels) + level, return_inverse=True)
    (at_zero, own), class_of = np.split(2 * threshold, [classes]), (keys // len(levels)).repeat(2)
    start, thresholds = np.append(at_zero // 2, len(keys)), levels[keys % len(levels)]
    bins = find_bins(start, thresholds, fractions.indices.astype(np.int64, copy=False), np.rint(fractions.data * STEPS))
    in_bin = csr_array((np.ones(len(bins)), bins, fractions.indptr), (n, len(class_of)))
    positives, examples, others = np.bincount(own, weight, len(class_of)), weight @ in_bin, sizes.sum() - sizes
    examples[at_zero] += sizes.sum() - np.bincount(class_of, examples)

    def fraction_below(counts: Array, totals: Array) -> Array:
        """Return the fraction of a class's positives, or negatives, that lie below each bin, with ties as halves."""
        earlier_classes = totals.cumsum() - totals
        return np.asarray((counts.cumsum() - earlier_classes[class_of] - counts / 2) / _or_one(totals)[class_of])

    negatives_below = fraction_below(examples - positives, others)
    score = np.bincount(class_of, positives * negatives_below) / _or_one(sizes)
    # DeLong's influences. Each example is first taken as a negative of every class; then its own class is put right.
    as_negative = (1 - fraction_below(positives, sizes) - score[class_of]) * ((sizes > 0) / others)[class_of]
    as_positive = (negatives_below - score[class_of]) / _or_one(sizes)[class_of]
    influence = as_negative[at_zero].sum() + in_bin @ (as_negative - as_negative[at_zero[class_of]])
    return float(score.sum() / present), (influence + (as_positive - as_negative)[own]) / present


def _rows_and_support(fractions: csr_array, label: Array) -> tuple[Array, Array]:
    """Return the example of each stored entry, and each example's vote fraction for its own class."""
    row = np.arange(len(label)).repeat(np.diff(fractions.indptr))
    return row, np.bincount(row, fractions.data * (fractions.indices == label[row]), len(label))


def _mean_with_influence(terms: Array, weight: Array) -> tuple[float, Array]:
    mean = np.average(terms, weights=weight)
    return float(mean), (terms - mean) / weight.sum()


# Scores of a regression's estimates.


def absolute_errors(block: Block) -> Array:
    return np.asarray(np.abs(block.values - block.truth[:, None]))


def _squared_errors(block: Block) -> Array:
    return np.asarray((block.values - block.truth[:, None]) ** 2)


def _rmse(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    mse, n = _exact_mean(blocks, _squared_errors)
    score = np.sqrt(mse)
    return score, lambda block: (_squared_errors(block) - mse) / (2 * n * np.where(score, score, 1))


def _mae(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    score, n = _exact_mean(blocks, absolute_errors)
    return score, lambda block: (absolute_errors(block) - score) / n


def _r2(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    """R2 is NaN if all targets are equal."""
    least = min(block.truth.min() for block in blocks)
    mean_above_least, n = _exact_mean(blocks, lambda block: block.truth[:, None] - least)

    def spread(block: Block) -> Array:
        return np.asarray((block.truth[:, None] - least - mean_above_least) ** 2)

    variance = _exact_mean(blocks, spread)[0].item() or np.nan
    unexplained = _exact_mean(blocks, _squared_errors)[0] / variance
    return 1 - unexplained, lambda block: (unexplained * spread(block) - _squared_errors(block)) / variance / n


def mean_target(targets: Array, weight: Array | None = None) -> float:
    """Return the mean of `targets`, which does not depend on their order."""
    least, weight = targets.min(), None if weight is None else summable(weight)
    mean, _ = _exact_mean([Block(targets, targets, targets[:, None] - least, weight)], lambda block: block.values)
    return float(least + mean[0])


def median_target(targets: Array, weight: Array | None = None) -> float:
    """Return the mean of the lower and the upper median."""
    weight = None if weight is None else summable(weight)
    lower, upper = (sign * np.quantile(sign * targets, 0.5, weights=weight, method="inverted_cdf") for sign in (1, -1))
    return float((lower + upper) / 2)


def _exact_mean(blocks: Iterable[Block], terms: Callable[[Block], Array]) -> tuple[Array, float]:
    """Return each column's mean of terms that are not negative, and the examples' summed `Block.size`.

    The terms are summed as whole multiples of 2^-60 of the largest, so the order of the examples changes no bit.
    """
    exponent = np.frexp(np.max([block.weighed(terms(block)).max(axis=0) for block in blocks], axis=0))[1].clip(-900)
    scale, n = np.ldexp(1.0, BITS - exponent), 0.0
    high, low = np.zeros((2, len(scale)), np.int64)
    for block in blocks:
        scaled = block.weighed(terms(block)) * scale
        whole = scaled.astype(np.int64)
        high += whole.sum(axis=0)
        low += np.rint((scaled - whole) * 2.0**BITS).astype(np.int64).sum(axis=0)
        n += block.size
    return (high + low / 2.0**BITS) / n / scale, n


SCORES = {
    "accuracy": Score("accuracy", "predicted", partial(_mean, _is_correct)),
    "balanced": Score("balanced accuracy", "predicted", _balanced_accuracy),
    "f1": Score("F1", "predicted", _f1),
    "macro-f1": Score("macro F1", "predicted", _macro_f1),
    "auc": Score("AUC", "support", partial(_ranking_score, _auc_of_counts), multiclass=_multiclass_auc),
    "ap": Score("average precision", "support", partial(_ranking_score, _average_precision_of_counts)),
    # Of two classes, the right one is always among the first five.
    "top5": Score("top-5 accuracy", "support", partial(_mean, lambda b: b.values >= 0), multiclass=_multiclass_top5),
    "brier": Score(
        "Brier score",
        "support",
        partial(_mean, lambda block: (1 - block.values) ** 2),
        scale=ERROR,
        multiclass=_multiclass_brier,
    ),
    "log-loss": Score("log loss", "support", partial(_mean, _log_losses), scale=ERROR),
    "rmse": Score("RMSE", "estimate", _rmse, "numbers", ERROR),
    "mae": Score("MAE", "estimate", _mae, "numbers", ERROR),
    "r2": Score("R2", "estimate", _r2, "numbers", EXPLAINED),
}
