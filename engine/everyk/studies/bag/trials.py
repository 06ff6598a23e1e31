"""The trials of a bagging study, and the random draws of each."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.studies.bag import Bag


@dataclass(frozen=True)
class Trial:
    size_choice: str
    train_size: int
    features: str
    n_features: int
    repeat: int
    fold: int
    k: tuple[int, ...]


@dataclass(frozen=True)
class Draw:
    """One trial's rows and columns. All numbers rise."""

    train: Array
    test: Array
    columns: Any
    """An array, or a range if they are all: sparse rows may have too many to list."""
    counts: Array
    """Replica by row of `train`: how often the replica drew it."""
    subspaces: Any
    """Replica by column: those of `columns` that the replica uses."""


def count_rows(size: str, available: int) -> int:
    """A count, or a percentage of `available`, with halves rounded up."""
    return (
        max(1, math.floor(Fraction(size[:-1]) * available / 100 + Fraction(1, 2))) if size.endswith("%") else int(size)
    )


def count_columns(option: str, choice: str, available: int) -> int:
    count = available if choice == "all" else max(1, available // 2) if choice == "half" else int(choice)
    if count > available:
        raise EverykError(f"{option}={choice} is more than the {available} columns. Ask for fewer.")
    return count


def plan_trials(settings: Bag, pools: list[int], columns: int, separate_test: bool) -> list[Trial]:
    """Every size, choice of columns, repeat and fold. `pools` holds the rows that each fold may train on."""
    trials = []
    for size in settings.sizes or ():
        sizes = [count_rows(size, pool) for pool in pools]
        if any(n > pool - (not separate_test) for n, pool in zip(sizes, pools, strict=True)):
            problem = "is more than the training rows" if separate_test else "leaves no test rows"
            raise EverykError(f"The size {size} {problem}. Keep it at {min(pools) - (not separate_test)} or less.")
        ks = [_k_for(settings, n) for n in sizes]
        for features in settings.features:
            width = count_columns("features", features, columns)
            count_columns("subspace", settings.subspace, width)
            trials += [
                Trial(size, n, features, width, repeat, fold, ks[fold])
                for repeat in range(settings.repeats or 0)
                for fold, n in enumerate(sizes)
            ]
    return trials


def _k_for(settings: Bag, n: int) -> tuple[int, ...]:
    k = tuple(round(math.sqrt(n)) if choice == "sqrt" else int(choice) for choice in settings.k)
    drawn = count_rows(settings.draw, n)
    if not settings.replace and drawn > n:
        raise EverykError(
            f"draw={settings.draw} is more than the {n} training rows. Lower it, or draw with replacement."
        )
    if settings.keep and not settings.replace and drawn == n:
        raise EverykError("keep needs out-of-bag rows, and a whole draw without replacement leaves none. Lower draw.")
    if max(k) > min(n, drawn):
        holder = f"a training set of {n}" if max(k) > n else f"a replica of {drawn}"
        raise EverykError(f"k={max(k)} is too large for {holder} rows. Keep k at {min(n, drawn)} or less.")
    return k


def draw_trial(
    settings: Bag, trial: Trial, label: Array, group: Array | None, pool: Array, test: Array | None, columns: int
) -> Draw:
    """Training rows from the positions `pool`; without `test`, the rest are the test rows.

    Each random stream is seeded by the trial's own numbers, so no draw depends on what else the study holds.
    """

    def stream(number: int) -> np.random.Generator:
        return np.random.default_rng(
            [settings.seed, trial.train_size, trial.n_features, trial.repeat, trial.fold, number]
        )

    rng, n = stream(0), trial.train_size
    if group is None or test is not None:
        shuffled = rng.permutation(pool)
        train, rest = shuffled[:n], shuffled[n:]
    else:  # Whole groups train. What is left of the last one is not tested either.
        shuffled = pool[np.lexsort((rng.random(len(pool)), rng.permutation(group.max() + 1)[group[pool]]))]
        train, rest = shuffled[:n], shuffled[n:][group[shuffled[n:]] != group[shuffled[n - 1]]]
    train, test = np.sort(train), rest if test is None else test
    chosen = _some(rng, range(columns), trial.n_features)
    test = _some(rng, np.sort(test), settings.test_size or len(test))
    strata = (
        [np.flatnonzero(label[train] == each) for each in _classes_in_order(label[train])]
        if settings.stratify
        else [np.arange(n)]
    )
    quotas = _apportion(np.array([len(stratum) for stratum in strata]), count_rows(settings.draw, n))
    counts, subspaces = [], []
    for replica in range(settings.replicas):
        rng = stream(1 + replica)
        drawn = [rng.choice(stratum, quota, settings.replace) for stratum, quota in zip(strata, quotas, strict=True)]
        count = np.bincount(np.concatenate(drawn), minlength=n)
        counts.append(count.astype(np.uint8 if count.max() < 256 else np.int32))
        subspaces.append(_some(rng, chosen, count_columns("subspace", settings.subspace, len(chosen))))
    return Draw(train, test, chosen, np.array(counts), subspaces)


def _some(rng: np.random.Generator, items: Any, count: int) -> Any:
    """Of an array, or of a range from 0."""
    return (
        items
        if count >= len(items)
        else np.sort(rng.choice(len(items) if isinstance(items, range) else items, count, replace=False))
    )


def _classes_in_order(label: Array) -> Array:
    return label[np.sort(np.unique(label, return_index=True)[1])]


def _apportion(sizes: Array, total: int) -> Array:
    """`total` draws in proportion to `sizes`, by largest remainders. Each class gets one first, if it can."""
    first = int(len(sizes) <= total <= sizes.sum())
    quotas, remainders = np.divmod((sizes - first) * (total - first * len(sizes)), max((sizes - first).sum(), 1))
    quotas += first
    quotas[np.argsort(-remainders, kind="stable")[: total - quotas.sum()]] += 1
    return np.asarray(quotas)
