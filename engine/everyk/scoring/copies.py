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
from everyk.options.studies import Near
from everyk.scoring.runs import NotApplicable, Run, train_positions

CHANCE = 10_000
"""One example in so many may have a near copy by chance."""
LEAST_FACTOR = 3
"""In many dimensions a far smaller step is no chance either, but it marks a related row, not a copy."""
SHALLOWEST, DEEPEST = 5, 51
"""The stored neighbours that it takes to judge what is near, and the most that are used for that."""
ALL_EXACT = "All of these are exact copies, at distance 0."


class Copies(NamedTuple):
    """Copies come first among an example's neighbours, so a count says which they are."""

    exact: Array
    """(examples,) the stored neighbours at distance 0."""
    all: Array
    """(examples,) those and the near ones."""
    meaning: str
    """A sentence on what counted as near."""
    lacks: str = ""
    """What the result has too little data for."""

    def meaning_under(self, distance: Array) -> str:
        """`meaning`, unless there are copies and all are at a `distance` of 0."""
        return ALL_EXACT if len(distance) and not distance.any() else self.meaning


def copies(run: Run, near: Near) -> Copies:
    return run.keep(("copies", near), lambda: _counted(run, near))


def depth_of(run: Run) -> int:
    """How many neighbours are stored."""
    if not len(nth := run.read("nth")) or not np.array_equal(nth, np.arange(1, len(nth) + 1)):
        raise NotApplicable(f"This selection of {run.dataset} lacks some of the nearer neighbours. Keep all of nth.")
    return len(nth)


def pairs(run: Run, count: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Batches of an example's position, a row among its first `count` neighbours, and their distance, in that order."""
    if deepest := int(count.max()):
        for rows, (neighbour, distance) in run.blocks("neighbour", "distance", nth=np.arange(deepest)):
            at, place = np.nonzero(np.arange(deepest) < count[rows, None])
            yield rows.start + at, neighbour[at, place], distance[at, place]


def _counted(run: Run, near: Near) -> Copies:
    depth, (exact, count) = depth_of(run), np.zeros((2, run.examples), np.int32)
    if near == "auto" and depth < SHALLOWEST:
        return copies(run, 0)._replace(
            lacks=f"It takes {SHALLOWEST} stored neighbours to judge what is near, and this result has {depth}. "
            "Give --near a distance, or run again with a larger k."
        )
    factor, meaning = _factor(run, min(depth, DEEPEST)) if near == "auto" else (0.0, _within(near))
    for rows, (distance,) in run.blocks("distance"):
        if near == "auto":
            steps = distance[:, : DEEPEST - 1][:, : depth - 1] < distance[:, 1:DEEPEST] / factor
            some = np.flatnonzero(steps.any(axis=1))
            count[rows.start + some] = steps.shape[1] - steps[some, ::-1].argmax(axis=1)
        else:
            count[rows] = np.count_nonzero(distance <= near, axis=1)
        some = np.flatnonzero(distance[:, 0] == 0)
        exact[rows.start + some] = np.count_nonzero(distance[some] == 0, axis=1)
    if near == "auto" and run.target_kind == "classes":
        count[_is_the_class(run, np.where(count > exact, count, 0))] = 0
    return Copies(exact, np.maximum(exact, count), meaning)


def _within(near: float) -> str:
    return f"Near: within a distance of {near:g}." if near else "Only rows at distance 0 count as copies."


def _factor(run: Run, depth: int) -> tuple[float, str]:
    """The logarithm of the distance grows by 1 / (m j) from the j-th neighbour to the next, on average."""
    inner, growth, n = 4 * depth // 5, 0.0, 0
    for _, (distance,) in run.blocks("distance", nth=np.array([inner - 1, depth - 1])):
        sound = distance[(distance[:, 0] > 0) & np.isfinite(distance[:, 1])]
        growth, n = growth + np.diff(np.log(sound)).sum(), n + len(sound)
    per_dimension = min(growth / max(n, 1) / (1 / np.arange(inner, depth)).sum(), 10)
    factor = max(LEAST_FACTOR, float(f"{CHANCE**per_dimension:.2g}"))
    return factor, (
        f"Near: an example's closest rows are near copies if all other rows are over {factor:,.10g} times as far away. "
        f"In this data, that happens by chance to at most one example in {CHANCE:,}. --near sets a distance instead."
    )


def _is_the_class(run: Run, count: Array) -> Array:
    """Whether an example's near rows hold half of its class or more. A small, tight class is no set of copies."""
    own, sizes = np.zeros(run.examples, np.int32), np.bincount(run.train_truth, minlength=len(run.classes))
    for at, row, _ in pairs(run, count):
        np.add.at(own, at[run.train_truth[train_positions(run, row)] == run.label[at]], np.int32(1))
    return np.asarray(2 * own >= sizes.clip(1)[run.label])
