"""The folds of a tuning: outer ones that judge it, and inner ones by which it chooses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.data import Examples
from everyk.errors import EverykError
from everyk.execution.folds import stratified_folds

INNER = 4
UNUSED, PAST = -2, -1
"""Besides its fold, a row can be marked as taking no part, or as too early ever to be asked about."""


class Split(NamedTuple):
    """One inner fold, as rising positions."""

    number: int
    teaching: Array
    """The rows from whose targets weights are learnt."""
    asked: Array
    reference: Array
    """The rows that vote. Without times they include those asked, which never vote for themselves or their group."""


def splits_of(inner: Array, unit: Array | None) -> Iterator[tuple[Split, int]]:
    """The inner folds that have rows to ask and to vote, each with the fewest voters that one of its rows has."""
    used, by_time = np.flatnonzero(inner != UNUSED), (inner == PAST).any()
    for number in range(INNER):
        teaching = used[inner[used] < number if by_time else inner[used] != number]
        split = Split(number, teaching, np.flatnonzero(inner == number), teaching if by_time else used)
        if len(teaching) and len(split.asked) and (voters := fewest_voters(split.reference, split.asked, unit)):
            yield split, voters


def fewest_voters(reference: Array, asked: Array, unit: Array | None) -> int:
    if unit is None:
        return len(reference) - int(np.isin(asked, reference).any())
    return len(reference) - int(np.bincount(unit[reference], minlength=unit.max() + 1)[unit[asked]].max())


def inner_folds(train: Examples, rows: Array, unit: Array | None, time: Array | None, seed: int) -> Array:
    """(n,) int8: the inner fold of each of the training `rows`, and `UNUSED` for the others.

    By time, the later half of the rows is asked about. Rows that all have one time are dealt out as usual.
    """
    inner, group = np.full(len(train), UNUSED, np.int8), None if unit is None else unit[rows]
    if time is not None and time[rows].min() < time[rows].max():
        inner[rows] = _periods(time[rows], np.linspace(0.5, 1, INNER, endpoint=False))
    elif (folds := min(INNER, len(rows) if group is None else len(np.unique(group)))) > 1:
        inner[rows] = stratified_folds(train.take(rows, features=False).with_roles(group=group), folds, seed, 1)
    return inner


def forward_folds(train: Examples, time: Array, folds: int) -> tuple[Array, list[Array]]:
    """By time: each row's outer fold, or -1 if it is never tested; and each fold's training rows, which are earlier.

    They hold no group that is tested. If that would cost over half of them, only every other group is tested.
    """
    period = _periods(time, np.arange(1, folds + 1) / (folds + 1))
    if period.max() < 0:
        raise EverykError(f"All rows of {train.name} have the same time. Is --time the right column?")
    fold, training = period.copy(), []
    for number in range(period.max() + 1):
        past = np.flatnonzero(period < number)
        if (group := train.group) is not None:
            tested = np.unique(group[period == number])
            if 2 * np.isin(group[past], tested).sum() > len(past):
                tested = tested[number % min(2, len(tested)) :: 2]
            fold[(period == number) & ~np.isin(group, tested)] = -1
            past = past[~np.isin(group[past], tested)]
        training.append(past)
    return fold, training


def _periods(time: Array, shares: Array) -> Array:
    """-1 for the earliest rows, and then 0, 1, ... from about each of the `shares` on. Equal times stay together."""
    rising = np.sort(time)
    later = rising[rising > rising[0]]
    starts = np.unique(rising[(shares * len(time)).astype(int)].clip(later[0])) if len(later) else later
    return np.asarray(np.searchsorted(starts, time, "right") - 1, np.int32)
