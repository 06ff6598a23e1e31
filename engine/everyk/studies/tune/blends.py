"""Blends: how `tune` chooses the few best candidate settings, and averages their answers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from everyk.arrays import Array


def rank_candidates(shortfall: Array, errors: Array) -> Array:
    """Order the candidates by their `shortfall` in the score, then by their squared `errors`, (candidates, rows).

    A candidate with the same errors as an earlier one comes after all distinct ones, so it takes no place in a blend.
    """
    return np.lexsort(((errors**2).mean(axis=1).round(12), shortfall, _is_repeat(errors)))


def blend_size(ranked: Array, most: int, losses: Callable[[Array], Array]) -> int:
    """Return how many of the best candidates to average, given their `ranked` answers, (candidates, rows).

    `losses` turns (rows, blends) answers into losses. The size is the largest whose blend is within a standard error of
    the best one's. Where the rows cannot tell blends apart, the larger depends less on luck.
    """
    ranked = ranked[: min(most, np.count_nonzero(~_is_repeat(ranked)))]
    loss = losses(ranked.cumsum(axis=0).T / np.arange(1, len(ranked) + 1))
    excess = loss - loss[:, [loss.mean(axis=0).argmin()]]
    return int(np.flatnonzero(excess.mean(axis=0) <= excess.std(axis=0) / np.sqrt(len(loss)))[-1]) + 1


def _is_repeat(errors: Array) -> Array:
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(row.tobytes(), at) != at for at, row in enumerate(errors)])


def blend_answers(answers: Sequence[Any]) -> Any:
    """Return the mean of the members' estimates, or of their vote fractions, which may be sparse."""
    return answers[0] if len(answers) == 1 else sum(answers) / len(answers)
