"""The folds of a tuning: outer folds, which judge it, and inner folds, by which it chooses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.data.examples import Examples
from everyk.errors import EverykError, option
from everyk.execution.splits import describe_folds, folds_of, stratified_folds
from everyk.studies.base.data import StudyData
from everyk.studies.tune import Tune

INNER = 4
MOST_FOLDS = 100
UNUSED, EARLY = -2, -1
"""In place of an inner fold, a row may be marked as taking no part, or as too early ever to be a query."""


class InnerFold(NamedTuple):
    """The rows of one inner fold, as rising positions."""

    number: int
    learning: Array
    """The rows from whose targets the weights of the columns are learnt."""
    queries: Array
    voters: Array
    """Without times these include the queries, which never vote for themselves or their group."""


def outer_folds(data: StudyData, settings: Tune) -> tuple[Array, list[Array]]:
    """Return each row's outer fold, or -1 if it is never tested; and each fold's training rows."""
    train = data.train
    if settings.folds > MOST_FOLDS:
        raise EverykError(f"Each of the {settings.folds:,} folds would repeat the search. Use at most {MOST_FOLDS}.")
    if train.time is None:
        fold = folds_of(train, settings.folds, settings.seed)
        data.note(*describe_folds(train, settings.folds))
        return fold, [np.flatnonzero(fold != number) for number in range(settings.folds)]
    if train.fold is not None:
        raise EverykError(
            f"Give either {option('fold_column')} or {option('time')}, not both: folds let later rows vote."
        )
    fold, training = _forward_folds(train, train.time, settings.folds)
    data.note(
        f"Each of {len(training)} periods is tested after tuning on the earlier rows"
        f"{' of other groups' * data.grouped}. Not tested: {np.count_nonzero(fold < 0):,} of {len(train):,} rows."
    )
    return fold, training


def assign_inner_folds(train: Examples, rows: Array, unit: Array | None, seed: int) -> Array:
    """Return an int8 for each row: the inner fold of the training `rows`, and `UNUSED` for all others.

    Rows of one `unit` share a fold. By time, only the later half of the rows are queries, unless all have one time.
    """
    inner, group, time = np.full(len(train), UNUSED, np.int8), None if unit is None else unit[rows], train.time
    if time is not None and time[rows].min() < time[rows].max():
        inner[rows] = _periods(time[rows], np.linspace(0.5, 1, INNER, endpoint=False))
    elif (folds := min(INNER, len(rows) if group is None else len(np.unique(group)))) > 1:
        inner[rows] = stratified_folds(train.take(rows, features=False).with_roles(group=group), folds, seed, 1)
    return inner


def is_by_time(inner: Array) -> bool:
    return bool((inner == EARLY).any())


def inner_folds(inner: Array, unit: Array | None) -> Iterator[tuple[InnerFold, int]]:
    """Yield the inner folds that have both queries and voters, each with the fewest voters of any of its queries."""
    used, by_time = np.flatnonzero(inner != UNUSED), is_by_time(inner)
    for number in range(INNER):
        learning = used[inner[used] < number if by_time else inner[used] != number]
        fold = InnerFold(number, learning, np.flatnonzero(inner == number), learning if by_time else used)
        if len(learning) and len(fold.queries) and (voters := fewest_voters(fold.voters, fold.queries, unit)):
            yield fold, voters


def fewest_voters(voters: Array, queries: Array, unit: Array | None) -> int:
    """Return the least number of the `voters` that may vote for any one of the `queries`."""
    if unit is None:
        return len(voters) - int(np.isin(queries, voters).any())
    return len(voters) - int(np.bincount(unit[voters], minlength=unit.max() + 1)[unit[queries]].max())


def _forward_folds(train: Examples, time: Array, folds: int) -> tuple[Array, list[Array]]:
    """Test successive periods, each on the rows before it.

    The training rows hold no group that is tested. If that would cost over half of them, only every other group is
    tested.
    """
    period = _periods(time, np.arange(1, folds + 1) / (folds + 1))
    if period.max() < 0:
        raise EverykError(f"All rows of {train.name} have the same time. Is {option('time')} the right column?")
    fold, training = period.copy(), []
    for number in range(period.max() + 1):
        earlier = np.flatnonzero(period < number)
        if (group := train.group) is not None:
            tested = np.unique(group[period == number])
            if 2 * np.isin(group[earlier], tested).sum() > len(earlier):
                tested = tested[number % min(2, len(tested)) :: 2]
            fold[(period == number) & ~np.isin(group, tested)] = -1
            earlier = earlier[~np.isin(group[earlier], tested)]
        training.append(earlier)
    return fold, training


def _periods(time: Array, quantiles: Array) -> Array:
    """Number the periods that begin near some `quantiles` of time from 0, after -1. Equal times stay together."""
    rising = np.sort(time)
    later = rising[rising > rising[0]]
    starts = np.unique(rising[(quantiles * len(time)).astype(int)].clip(later[0])) if len(later) else later
    return np.asarray(np.searchsorted(starts, time, "right") - 1, np.int32)
