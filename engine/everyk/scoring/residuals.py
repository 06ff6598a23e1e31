"""The scores of a regression, each with the influence of an example on it. See `scores.py`."""

from collections.abc import Callable, Iterable

import numpy as np

from everyk.arrays import Array
from everyk.scoring.blocks import Block, Scoring

BITS = 30
"""Of each of the two whole numbers into which a term of a sum is cut."""


def rmse(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    mse, n = _mean(blocks, _squared)
    score = np.sqrt(mse)
    return score, lambda block: (_squared(block) - mse) / (2 * n * np.where(score, score, 1))


def mae(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    score, n = _mean(blocks, absolute)
    return score, lambda block: (absolute(block) - score) / n


def r2(blocks: Iterable[Block], classes: int, positive: int | None) -> Scoring:
    """NaN if all targets are equal."""
    least = min(block.truth.min() for block in blocks)
    above, n = _mean(blocks, lambda block: block.truth[:, None] - least)

    def spread(block: Block) -> Array:
        return np.asarray((block.truth[:, None] - least - above) ** 2)

    variance = _mean(blocks, spread)[0].item() or np.nan
    unexplained = _mean(blocks, _squared)[0] / variance
    return 1 - unexplained, lambda block: (unexplained * spread(block) - _squared(block)) / variance / n


def mean_target(targets: Array) -> float:
    least = targets.min()
    return float(least + _mean([Block(targets, targets, targets[:, None] - least)], lambda block: block.values)[0][0])


def absolute(block: Block) -> Array:
    return np.asarray(np.abs(block.values - block.truth[:, None]))


def _squared(block: Block) -> Array:
    return np.asarray((block.values - block.truth[:, None]) ** 2)


def _mean(blocks: Iterable[Block], terms: Callable[[Block], Array]) -> tuple[Array, int]:
    """Each column's mean of terms that are not negative, and their number.

    The terms are summed as whole multiples of 2^-60 of the largest, so the order of the examples changes no bit.
    """
    exponent = np.frexp(np.max([terms(block).max(axis=0) for block in blocks], axis=0))[1].clip(-900)
    scale, n = np.ldexp(1.0, BITS - exponent), 0
    high, low = np.zeros((2, len(scale)), np.int64)
    for block in blocks:
        scaled = terms(block) * scale
        whole = scaled.astype(np.int64)
        high += whole.sum(axis=0)
        low += np.rint((scaled - whole) * 2.0**BITS).astype(np.int64).sum(axis=0)
        n += len(scaled)
    return (high + low / 2.0**BITS) / n / scale, n
