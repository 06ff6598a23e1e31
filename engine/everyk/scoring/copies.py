"""Which of an example's stored neighbours are copies of it: those at distance 0, and those that are near.

By default the first j neighbours are near if the next is `factor` times as far as the j-th. Where rows lie at random
in m dimensions, the nearest stands out so with a chance of factor^-m, and several do so more rarely still. So the
factor follows from m, which follows from how the distances grow towards the end of the lists (Levina and Bickel's
estimate), where copies have least say.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.errors import option
from everyk.options.studies import Near
from everyk.scoring.runs import NotApplicable, Run, train_positions
from everyk.scoring.wording import flag

CHANCE = 10_000
"""One example in so many may have a near copy by chance."""
MIN_FACTOR = 3
"""In many dimensions a far smaller factor is no chance either, but it marks a related row, not a copy."""
MIN_DEPTH, MAX_DEPTH = 5, 51
"""The stored neighbours that it takes to judge what is near, and the most that are used for that."""
ALL_EXACT = "All of these are exact copies, at distance 0."


class Copies(NamedTuple):
    """How many copies each example has. Copies come first among its neighbours, so a count says which they are."""

    exact: Array
    """(examples,) the number of stored neighbours at distance 0."""
    all: Array
    """(examples,) the number of exact and near copies."""
    meaning: str
    """A sentence that says what counted as near."""
    warning: str = ""
    """A warning, if the result has too few neighbours to judge what is near. It names an `option`."""

    def meaning_for(self, distance: Array) -> str:
        """Return the sentence for a list of copies at these distances. If all are exact, nearness needs no words."""
        return ALL_EXACT if len(distance) and not distance.any() else self.meaning


def count_copies(run: Run, near: Near) -> Copies:
    """Count each example's copies: the neighbours within the distance `near`, or with `auto` those that stand out."""
    return run.cached(("copies", near), lambda: _count_copies(run, near))


def stored_depth(run: Run) -> int:
    """Return how many neighbours are stored for each example. A selection must have kept the nearest."""
    nth = run.read("nth")
    if not len(nth) or not np.array_equal(nth, np.arange(1, len(nth) + 1)):
        raise NotApplicable(f"This selection of {run.dataset} lacks some of the nearer neighbours. Keep all of nth.")
    return len(nth)


def neighbour_pairs(run: Run, count: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Pair each example with its first `count` neighbours. Yield batches of its position, the row and the distance."""
    if depth := int(count.max()):
        for rows, (neighbour, distance) in run.blocks("neighbour", "distance", nth=np.arange(depth)):
            at, nth = np.nonzero(np.arange(depth) < count[rows, None])
            yield rows.start + at, neighbour[at, nth], distance[at, nth]


def _count_copies(run: Run, near: Near) -> Copies:
    depth = stored_depth(run)
    if near != "auto":
        meaning = f"Near: within a distance of {near:g}." if near else "Only rows at distance 0 count as copies."
    elif depth < MIN_DEPTH:
        return count_copies(run, 0)._replace(
            warning=f"It takes {MIN_DEPTH} stored neighbours to judge what is near, and this result has {depth}. "
            f"Give {option('near')} a distance, or run again with a larger k."
        )
    else:
        factor = _jump_factor(run, min(depth, MAX_DEPTH))
        meaning = (
            f"Near: an example's closest rows are near copies if all other rows are over {factor:,.10g} times as far "
            f"away. In this data, that happens by chance to at most one example in {CHANCE:,}. {flag('near')} sets a "
            "distance instead."
        )
    exact, count = np.zeros((2, run.examples), np.int32)
    for rows, (distance,) in run.blocks("distance"):
        if near == "auto":  # All neighbours before the last jump in distance are near.
            jumps = distance[:, : min(depth, MAX_DEPTH) - 1] < distance[:, 1:MAX_DEPTH] / factor
            at = np.flatnonzero(jumps.any(axis=1))
            count[rows.start + at] = jumps.shape[1] - jumps[at, ::-1].argmax(axis=1)
        else:
            count[rows] = np.count_nonzero(distance <= near, axis=1)
        at = np.flatnonzero(distance[:, 0] == 0)
        exact[rows.start + at] = np.count_nonzero(distance[at] == 0, axis=1)
    if near == "auto" and run.target_kind == "classes":
        count[_covers_half_the_class(run, np.where(count > exact, count, 0))] = 0
    return Copies(exact, np.maximum(exact, count), meaning)


def _jump_factor(run: Run, depth: int) -> float:
    """Return the factor by which the distance must jump, from one neighbour to the next, to be no chance.

    In m dimensions, the logarithm of the distance grows by 1 / (m j) from the j-th neighbour to the next, on average.
    """
    inner, growth, n = 4 * depth // 5, 0.0, 0
    for _, (distance,) in run.blocks("distance", nth=np.array([inner - 1, depth - 1])):
        usable = distance[(distance[:, 0] > 0) & np.isfinite(distance[:, 1])]
        growth, n = growth + np.diff(np.log(usable)).sum(), n + len(usable)
    inverse_dimension = min(growth / max(n, 1) / (1 / np.arange(inner, depth)).sum(), 10)
    return max(MIN_FACTOR, float(f"{CHANCE**inverse_dimension:.2g}"))


def _covers_half_the_class(run: Run, count: Array) -> Array:
    """Say whether each example's first `count` neighbours include at least half of its class.

    A small, tight class stands out from the other rows just as copies do, but its rows are no copies of each other.
    """
    classmates, sizes = np.zeros(run.examples, np.int32), np.bincount(run.train_truth, minlength=len(run.classes))
    for at, row, _ in neighbour_pairs(run, count):
        np.add.at(classmates, at[run.train_truth[train_positions(run, row)] == run.label[at]], np.int32(1))
    return np.asarray(2 * classmates >= sizes.clip(1)[run.label])
