"""Stratified folds that keep groups whole."""

from collections.abc import Callable

import numpy as np

from everyk.arrays import Array
from everyk.datasets import Examples
from everyk.errors import EverykError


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
    if examples.numbers is None and (small := int(((sizes > 0) & (sizes < folds)).sum())):
        note(f"Classes with fewer rows than the {folds} folds: {small}. Some folds hold none of their rows.")
