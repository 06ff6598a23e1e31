"""Dealing rows into folds that keep groups whole: stratified folds, or the user's own."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from everyk.arrays import Array
from everyk.data.examples import Examples
from everyk.errors import EverykError, option
from everyk.options.studies import StudyOptions

S = TypeVar("S", bound=StudyOptions)


def with_own_folds(settings: S, train: Examples) -> S:
    """Check the user's own folds, if there are any, and return the settings with their number as `folds`."""
    if train.fold is None:
        return settings
    column, count = option("fold_column"), int(train.fold.max()) + 1
    if count < 2:
        raise EverykError(f"{column}: all rows of {train.name} are in one fold. It takes two folds or more.")
    if "folds" in settings.model_fields_set and (wanted := dict(settings)["folds"]) != count:
        raise EverykError(
            f"{column} gives {count} folds, and {option('folds')} asks for {wanted}. Leave {option('folds')} out."
        )
    if train.group is not None:
        is_split = np.bincount(np.unique(train.group.astype(np.int64) * count + train.fold) // count) > 1
        if is_split.any():
            raise EverykError(
                f"{column} splits {is_split.sum():,} of the groups, such as that of row "
                f"{train.row[is_split[train.group].argmax()]}. Give all rows of a group one fold, or use "
                f"{option('folds')}."
            )
    return settings.model_copy(update={"folds": count})


def folds_of(examples: Examples, folds: int, seed: int, repeat: int = 0) -> Array:
    """Return each row's fold: the user's own, or else a stratified one."""
    return stratified_folds(examples, folds, seed, repeat) if examples.fold is None else examples.fold


def stratified_folds(examples: Examples, folds: int, seed: int, repeat: int = 0) -> Array:
    """Return each row's fold. The folds do not depend on the names of the classes.

    A group counts for the class of its first row, and each class's groups are dealt out in turn, the largest first.
    Numeric targets count as up to ten classes of equal size.
    """
    group = np.arange(len(examples)) if examples.group is None else examples.group
    _, first_row, group, size = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
    if folds > len(first_row):
        units = f"{len(first_row)} {'rows' if examples.group is None else 'groups'}"
        raise EverykError(f"{examples.name} has {units}, too few for {folds} folds. Ask for fewer folds.")
    _, first_of_class, class_of = np.unique(_strata(examples, folds), return_index=True, return_inverse=True)
    shuffle = np.random.default_rng([seed, repeat]).permutation(len(examples))[first_row]
    fold = np.empty(len(first_row), np.int32)
    fold[np.lexsort((shuffle, -size, first_of_class[class_of[first_row]]))] = np.arange(len(first_row)) % folds
    return fold[group]


def describe_folds(examples: Examples, folds: int) -> Iterator[str]:
    """Yield notes on the user's own folds, and on classes that are too small to be in every fold."""
    has_classes, sizes = examples.numbers is None, np.bincount(examples.label)
    if examples.fold is not None:
        rows = np.bincount(examples.fold)
        yield f"Your own {folds:,} folds, of {rows.min():,} to {rows.max():,} rows."
        if has_classes:
            folds_of_class = np.bincount(np.unique(examples.label.astype(np.int64) * folds + examples.fold) // folds)
            if alone := np.count_nonzero(folds_of_class == 1):
                yield f"Classes whose rows all lie in one fold, and so count as wrong: {alone}."
    elif has_classes and (small := np.count_nonzero((sizes > 0) & (sizes < folds))):
        yield f"Classes with fewer rows than the {folds} folds: {small}. Some folds hold none of their rows."


def _strata(examples: Examples, folds: int) -> Array:
    if examples.numbers is None:
        return examples.label
    sizes, n = np.bincount(examples.label), len(examples)
    return np.asarray(((sizes.cumsum() - sizes) * min(10, max(1, n // folds // 2)) // n)[examples.label])
