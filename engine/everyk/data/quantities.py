"""Telling whether the numbers of a target measure something, as prices and ages do, or only name classes."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.data.labels import FEW_CLASSES

ALWAYS_CLASSES = 10
"""Up to this many values are classes, even if they have an order, as ratings do."""
CLASS_WORDS = re.compile(
    r"class|category|cat|cluster|group|type|kind|species|id|idx|code|zip|zipcode|postcode|digit|letter|character|"
    r"topic|intent|speaker|subject|person|identity|author|writer|user|diag|diagnosis|region|state|district"
)
QUANTITY_WORDS = re.compile(
    r"(price|cost|amount|salary|wage|income|revenue|sale|rent|fare|age|grade|score|mark|point|count|cnt|total|"
    r"quantity|duration|year|month|day|hour|minute|weight|mass|height|length|area|distance|speed|temperature|"
    r"time|rate|rating|percent|frequency|size|population)s?"
)
FIRST_CLASS_BELOW = 5
"""Classes are numbered from 0 or 1, though the first few may have no rows."""
CLASS_ROWS = 3
"""If most values have fewer rows than this, they are classes only on some evidence."""
SIGNIFICANT = 3.0
"""The number of standard errors from which a statistic counts as evidence."""
MOST_COLUMNS, OUTLIER = 200, 3
"""The features are judged by this many columns, which are clipped at this many standard deviations."""
UNRELATED, RELATED = 0.3, 0.6
"""The likeness of rows with consecutive targets, as a part of that of rows with equal ones, is about 0 for classes and
about 1 for a quantity. It lies between these limits where classes are numbered by family."""


def is_quantity(values: Array, name: str, sample: Callable[[], tuple[Array, Array]]) -> bool | None:
    """Tell whether a target is a quantity, or return None if nothing shows what it is.

    `values` has NaN for a row without a target. `sample` returns the numbers of some rows, and their features.
    """
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    fractions = np.count_nonzero(distinct != np.round(distinct))
    if fractions and (len(distinct) > max(2, 0.9 * counts.sum()) or FEW_CLASSES < len(distinct) < 2 * fractions):
        return True
    if len(distinct) <= ALWAYS_CLASSES:
        return False
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]
    if CLASS_WORDS.fullmatch(words[-1]):  # As in `age_group`, but not in `class_size`.
        return False
    if any(map(QUANTITY_WORDS.fullmatch, words)):
        return True
    is_consecutive = not fractions and np.ptp(distinct) == len(distinct) - 1
    if is_consecutive and np.ptp(counts) <= 1 < counts.max():
        return False  # Only a design gives each value the same number of rows.
    rows, features = sample()
    by_features = _judge_by_features(values[rows], features)
    if by_features or (by_features is None and words[-1] == "label"):
        return bool(by_features)
    is_numbered = not fractions and -1 <= distinct[0] < FIRST_CLASS_BELOW and np.ptp(distinct) < 2 * len(distinct)
    # Classes may be numbered by size, but then no number is left out, as some in the tail of a count are.
    is_by_size = is_consecutive and counts.argmax() < len(counts) / 10
    if _favours_round_numbers(distinct, counts):
        return True
    if is_numbered and (by_features is False or is_by_size):
        return False
    if _is_smooth(distinct, counts):
        return True
    if is_numbered or by_features is False:
        return False
    if np.median(counts) < CLASS_ROWS:
        return True
    return False if len(distinct) <= FEW_CLASSES else None


def _judge_by_features(values: Array, features: Array) -> bool | None:
    """Tell whether rows with consecutive targets are about as alike as those with equal ones, if the features show it.

    Two rows' likeness is the product of their standardised features, which is 0 on average. Its mean over all
    pairs follows from each target's mean row, so that no neighbours need be found.
    """
    present = np.isfinite(values)
    _, label, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    if len(counts) < 3 or not features.shape[1]:
        return None
    rows = features[:, :: features.shape[1] // MOST_COLUMNS + 1][present].astype(float)
    with np.errstate(all="ignore"):
        rows = np.nan_to_num(_standardise(_standardise(rows).clip(-OUTLIER, OUTLIER)))
    means = pd.DataFrame(rows).groupby(label).mean().to_numpy()
    chance = np.linalg.norm(rows.T @ rows) / len(rows)  # The standard deviation of an unrelated pair's likeness.

    def average(likeness: Array, pairs: Array) -> tuple[float, float]:
        """Return the mean over the targets, in which common ones count for more, and the limit of what chance gives."""
        weights = np.sqrt(pairs) / np.sqrt(pairs).sum()
        return float(weights @ likeness), SIGNIFICANT * chance * float(np.sqrt(np.sum(weights**2 / pairs)))

    consecutive, by_chance = average((means[1:] * means[:-1]).sum(axis=1), counts[1:] * counts[:-1])
    # The commonest value may be a case of its own, as 0 is among counts.
    repeats = (counts > 1) & (np.arange(len(counts)) != counts.argmax())
    if not repeats.any():
        return True if consecutive > by_chance else None
    own, count = np.bincount(label, (rows**2).sum(axis=1))[repeats], counts[repeats]
    products = count**2 * (means[repeats] ** 2).sum(axis=1) - own
    equal, equal_by_chance = average(products / (count * (count - 1)), count * (count - 1) / 2)
    if consecutive > max(by_chance, RELATED * equal):
        return True
    return False if equal > equal_by_chance and consecutive + by_chance / 2 < UNRELATED * equal else None


def _standardise(rows: Array) -> Array:
    """Return each column with a mean of 0 and a variance of 1. A missing value becomes the mean."""
    present = np.isfinite(rows)
    centred = np.where(present, rows - rows.sum(axis=0, where=present) / present.sum(axis=0), 0)
    return np.asarray(centred / np.sqrt(np.mean(centred**2, axis=0)))


def _is_smooth(distinct: Array, counts: Array) -> bool:
    """Tell whether the histogram rises and falls smoothly. The size of one class says nothing of the next."""
    density = pd.Series(counts[:-1] / np.diff(distinct)).rank().to_numpy()
    density = density - density.mean()
    return bool(density[1:] @ density[:-1] * np.sqrt(len(density)) > SIGNIFICANT * (density @ density))


def _favours_round_numbers(distinct: Array, counts: Array) -> bool:
    """Tell whether multiples of 5 are commoner than the values beside them, as when people state an age or a price."""
    is_round = distinct % 5 == 0
    at = 1 + np.flatnonzero(is_round[1:-1] & ~is_round[:-2] & ~is_round[2:])
    peaks = np.sum(counts[at] > np.maximum(counts[at - 1], counts[at + 1]))
    return bool(peaks - len(at) / 3 > SIGNIFICANT * np.sqrt(len(at) * 2 / 9) + 0.5)
