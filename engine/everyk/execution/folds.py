"""Folds that keep groups whole: stratified ones, or the user's own."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from everyk.arrays import Array
from everyk.data import Examples
from everyk.errors import EverykError
from everyk.options.studies import StudyOptions

S = TypeVar("S", bound=StudyOptions)


def with_own_folds(settings: S, train: Examples) -> S:
    """The settings of a study that has the option `folds`, with the number of the user's own folds if there are any."""
    if train.fold is None:
        return settings
    if (count := int(train.fold.max()) + 1) < 2:
        raise EverykError(f"--fold-column: all rows of {train.name} are in one fold. It takes two folds or more.")
    if "folds" in settings.model_fields_set and (asked := dict(settings)["folds"]) != count:
        raise EverykError(f"--fold-column gives {count} folds, and --folds asks for {asked}. Leave --folds out.")
    if train.group is not None:
        spread = np.bincount(np.unique(train.group.astype(np.int64) * count + train.fold) // count) > 1
        if spread.any():
            raise EverykError(
                f"--fold-column splits {spread.sum():,} of the groups, such as that of row "
                f"{train.row[spread[train.group].argmax()]}. Give all rows of a group one fold, or use --folds."
            )
    return settings.model_copy(update={"folds": count})


def folds_of(examples: Examples, folds: int, seed: int, repeat: int = 0) -> Array:
    """Each row's fold: the user's, or else a stratified one."""
    return stratified_folds(examples, folds, seed, repeat) if examples.fold is None else examples.fold


def stratified_folds(examples: Examples, folds: int, seed: int, repeat: int = 0) -> Array:
    """Each row's fold. It does not depend on the classes' names.

    A group goes with the class of its first row, and groups are dealt out by class, the largest first. Numbers
    count as up to ten classes, of equal size and rising targets.
    """
    unit = np.arange(len(examples)) if examples.group is None else examples.group
    _, first, unit, size = np.unique(unit, return_index=True, return_inverse=True, return_counts=True)
    if folds > len(first):
        what = "rows" if examples.group is None else "groups"
        raise EverykError(f"{examples.name} has {len(first)} {what}, too few for {folds} folds. Ask for fewer folds.")
    _, first_of_class, class_of = np.unique(_strata(examples, folds), return_index=True, return_inverse=True)
    luck = np.random.default_rng([seed, repeat]).permutation(len(examples))[first]
    fold = np.empty(len(first), np.int32)
    fold[np.lexsort((luck, -size, first_of_class[class_of[first]]))] = np.arange(len(first)) % folds
    return fold[unit]


def _strata(examples: Examples, folds: int) -> Array:
    if examples.numbers is None:
        return examples.label
    sizes, n = np.bincount(examples.label), len(examples)
    return np.asarray(((sizes.cumsum() - sizes) * min(10, max(1, n // folds // 2)) // n)[examples.label])


def note_small_classes(examples: Examples, folds: int, note: Callable[[str], None]) -> None:
    sizes = np.bincount(examples.label)
    if examples.fold is not None:
        rows = np.bincount(examples.fold)
        note(f"Your own {folds:,} folds, of {rows.min():,} to {rows.max():,} rows.")
        if examples.numbers is None:
            holding = np.bincount(np.unique(examples.label.astype(np.int64) * folds + examples.fold) // folds)
            if alone := np.count_nonzero(holding == 1):
                note(f"Classes whose rows all lie in one fold, and so count as wrong: {alone}.")
    elif examples.numbers is None and (small := int(((sizes > 0) & (sizes < folds)).sum())):
        note(f"Classes with fewer rows than the {folds} folds: {small}. Some folds hold none of their rows.")
