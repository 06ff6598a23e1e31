"""The trials of a bagging study, and the random draws of each.

A trial is one training set, of some size and with some columns, from which the replicas are then drawn.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.studies.bag import Bag


@dataclass(frozen=True)
class Trial:
    """One combination of a size, a number of columns, a repeat and a fold."""

    size_choice: str
    """The size as the user gave it, such as `50%`."""
    train_size: int
    features: str
    """The number of columns as the user gave it, such as `half`."""
    n_features: int
    repeat: int
    fold: int
    k: tuple[int, ...]


@dataclass(frozen=True)
class Draw:
    """The rows and columns that were drawn for one trial, as rising positions."""

    train: Array
    test: Array
    columns: Any
    """An array, or a range if they are all: sparse rows may have too many to list."""
    counts: Array
    """(replica, row of `train`): how often the replica drew the row."""
    subspaces: Any
    """For each replica, those of `columns` that it uses."""


def count_rows(size: str, available: int) -> int:
    """Return the rows that a size means: a count, or a percentage of `available` with halves rounded up."""
    if not size.endswith("%"):
        return int(size)
    return max(1, math.floor(Fraction(size[:-1]) * available / 100 + Fraction(1, 2)))


def count_columns(option: str, choice: str, available: int) -> int:
    """Return the columns that the `choice` of an option means: `all`, `half` or a count."""
    named = {"all": available, "half": max(1, available // 2)}
    count = named[choice] if choice in named else int(choice)
    if count > available:
        raise EverykError(f"{option}={choice} is more than the {available} columns. Ask for fewer.")
    return count


def plan_trials(settings: Bag, pools: list[int], columns: int, separate_test: bool) -> list[Trial]:
    """List a trial for every size, choice of columns, repeat and fold. Each fold may train on `pools[fold]` rows."""
    trials, held_out = [], 0 if separate_test else 1
    for size in settings.sizes or ():
        sizes = [count_rows(size, pool) for pool in pools]
        if any(n > pool - held_out for n, pool in zip(sizes, pools, strict=True)):
            problem = "is more than the training rows" if separate_test else "leaves no test rows"
            raise EverykError(f"The size {size} {problem}. Keep it at {min(pools) - held_out} or less.")
        ks = [_values_of_k(settings, n) for n in sizes]
        for features in settings.features:
            width = count_columns("features", features, columns)
            count_columns("subspace", settings.subspace, width)
            trials += [
                Trial(size, n, features, width, repeat, fold, ks[fold])
                for repeat in range(settings.repeats or 0)
                for fold, n in enumerate(sizes)
            ]
    return trials


def _values_of_k(settings: Bag, n: int) -> tuple[int, ...]:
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
    """Draw training rows from the positions `pool`, and replicas from those. Without `test`, the rest are tested.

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
    chosen_columns = _sample(rng, range(columns), trial.n_features)
    test = _sample(rng, np.sort(test), settings.test_size or len(test))
    strata = _rows_by_class(label[train]) if settings.stratify else [np.arange(n)]
    quotas = _apportion(np.array([len(stratum) for stratum in strata]), count_rows(settings.draw, n))
    counts, subspaces = [], []
    for replica in range(settings.replicas):
        rng = stream(1 + replica)
        drawn = [rng.choice(stratum, quota, settings.replace) for stratum, quota in zip(strata, quotas, strict=True)]
        count = np.bincount(np.concatenate(drawn), minlength=n)
        counts.append(count.astype(np.uint8 if count.max() < 256 else np.int32))
        subspaces.append(
            _sample(rng, chosen_columns, count_columns("subspace", settings.subspace, len(chosen_columns)))
        )
    return Draw(train, test, chosen_columns, np.array(counts), subspaces)


def _sample(rng: np.random.Generator, items: Any, count: int) -> Any:
    """Return at most `count` random items, rising, of a sorted array or of a range from 0."""
    if count >= len(items):
        return items
    return np.sort(rng.choice(len(items) if isinstance(items, range) else items, count, replace=False))


def _rows_by_class(label: Array) -> list[Array]:
    """Return the rows of each class. Classes come in the order of their first rows, so their names do not matter."""
    code, _ = pd.factorize(label)
    return np.split(np.argsort(code, kind="stable"), np.bincount(code).cumsum()[:-1])


def _apportion(sizes: Array, total: int) -> Array:
    """Divide `total` draws in proportion to `sizes`, by largest remainders. Each class gets one first, if it can."""
    minimum = int(len(sizes) <= total <= sizes.sum())
    quotas, remainders = np.divmod((sizes - minimum) * (total - minimum * len(sizes)), max((sizes - minimum).sum(), 1))
    quotas += minimum
    quotas[np.argsort(-remainders, kind="stable")[: total - quotas.sum()]] += 1
    return np.asarray(quotas)
