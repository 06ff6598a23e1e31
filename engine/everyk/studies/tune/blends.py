"""Choosing the members of a blend, and blending their answers."""

from collections.abc import Sequence

import numpy as np

from everyk.arrays import Array
from everyk.voting.verdicts import EQUAL


def rank_candidates(errors: Array) -> Array:
    """The candidates by rising mean squared error. `errors` is (candidates, rows).

    One that errs just as an earlier one does comes after all that are distinct, so that it takes no place in a blend.
    """
    return np.lexsort(((errors**2).mean(axis=1).round(12), _repeats(errors)))


def blend_size(ranked: Array, most: int) -> int:
    """How many of the first candidates to average, given their errors, (candidates, rows).

    It is the largest number whose blend is within a standard error of the best number's. Where the rows cannot tell
    blends apart, the larger depends less on luck.
    """
    ranked = ranked[: min(most, np.count_nonzero(~_repeats(ranked)))]
    squares = (ranked.cumsum(axis=0) / np.arange(1, len(ranked) + 1)[:, None]) ** 2
    behind = squares - squares[squares.mean(axis=1).argmin()]
    return int(np.flatnonzero(behind.mean(axis=1) <= behind.std(axis=1) / np.sqrt(ranked.shape[1]))[-1]) + 1


def _repeats(errors: Array) -> Array:
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(own.tobytes(), at) != at for at, own in enumerate(errors)])


def blend_answers(answers: Sequence[Array]) -> Array:
    """The mean of the members' estimates, or of their shares of the vote."""
    return answers[0] if len(answers) == 1 else np.asarray(sum(answers) / len(answers))


def winning_class(shares: Array, preferred: Array) -> Array:
    """(m,) the class with the largest of `shares`, (m, classes). Of equals: the `preferred` one, or else the first."""
    top = shares >= shares.max(axis=1, keepdims=True) * (1 - EQUAL)
    return np.where((preferred >= 0) & top[np.arange(len(top)), preferred], preferred, top.argmax(axis=1))
