"""What a copy is, and `find_copies`, which gives a run's copies to every table, warning and report.

A copy is at distance 0, or near. A result records those that it kept apart, and any others are among its neighbours.

By default the first j neighbours are near if the next is `factor` times as far as the j-th. Where rows lie at random
in m dimensions, the nearest stands out so with a chance of factor^-m, and several do so more rarely still. So the
factor follows from m, which follows from how the distances grow towards the end of the lists (Levina and Bickel's
estimate), where copies have least say.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from everyk.arrays import Array
from everyk.errors import option
from everyk.options.studies import Near
from everyk.scoring.runs import CELLS, NotApplicable, Run, once_per_run, train_positions
from everyk.scoring.wording import flag

CHANCE = 10_000
"""One example in so many may have a near copy by chance."""
MIN_FACTOR = 3
"""In many dimensions a far smaller factor is no chance either, but it marks a related row, not a copy."""
MIN_CLEANING_FACTORS = dict.fromkeys(("euclidean", "manhattan", "minkowski"), 1.7)
"""The cosine distance is a square, so this is the same jump as 3 is there. A cleaning chooses between such metrics, and
that choice must not decide what a copy is."""
MIN_DEPTH, MAX_DEPTH = 5, 51
"""The stored neighbours that it takes to judge what is near, and the most that are used for that."""
SMALL_CLUSTER, CLUSTER_SHARE = 4, 0.025
"""A row with more near rows than both this number and this share of all rows lies in a natural cluster."""
ALL_EXACT = "All of these are exact copies, at distance 0."

Pairs = tuple[Array, Array, Array]
"""A batch of pairs has three vectors: one row of each pair, the other row, and their distance."""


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


class FoundCopies(NamedTuple):
    """Each example's nearest copy: among the training rows, which without a test set are the examples themselves."""

    row: Array
    """(examples,) that copy's row number, or -1."""
    distance: Array
    cluster: Array
    """(examples,) the first row of those that are joined to it by copies; with a test set, `row`."""


@once_per_run
def find_copies(run: Run, near: Near) -> FoundCopies:
    """Find each example's copy: an identical row, or one within `near`, or with `auto` one that stands out."""
    if run.evaluation == "test":
        row, distance = nearest_pairs(copy_pairs(run, near), run.examples)
        return FoundCopies(row, distance, row)
    example = run.read("example")
    pairs = ((example[at], row, distance) for at, row, distance in copy_pairs(run, near))
    rows = int(run.read("train_row").max()) + 1
    cluster, row, distance = cluster_pairs(chain([identical_pairs(run)], pairs), rows)
    if near == "auto" and run.has("copy_cluster"):
        first = run.read("copy_cluster")
        cluster = merge_clusters(cluster, [np.stack([example, np.where(first < 0, example, first)])])
    return FoundCopies(row[example], distance[example], cluster[example])


def copy_pairs(run: Run, near: Near) -> Iterator[Pairs]:
    """Yield batches of an example's position, a training row that is its copy, and their distance."""
    if run.has("copy_of"):
        row, distance = run.read("copy_of"), run.read("copy_distance")
        at = np.flatnonzero((row >= 0) & (distance <= (np.inf if near == "auto" else near)))
        yield at, row[at], distance[at]
    listed = count_copies(run, near)
    yield from neighbour_pairs(run, listed.exact if near == "auto" and run.has("copy_cluster") else listed.all)


def describe_copies(distance: Array, total: int, noun: str, with_near: bool = True) -> str:
    """Return the sentence that counts the examples with a copy, from the distances to their nearest ones."""
    count, copy = len(distance), "a copy" if with_near else "an exact copy"
    verb, where = "has" if count == 1 else "have", " among the training rows" * (noun != "examples")
    return (
        f"{f'{count:,}' if count else 'None'} of the {total:,} {noun} {verb} {copy}{where}{exact_and_near(distance)}."
    )


def exact_and_near(distance: Array) -> str:
    """Return a bracket such as ` (3 exact, 9 near)` to follow a count of copies, unless all are exact."""
    near = np.count_nonzero(distance)
    return f" ({len(distance) - near:,} exact, {near:,} near)" if near else ""


@once_per_run
def count_copies(run: Run, near: Near) -> Copies:
    """Count each example's copies: the neighbours within the distance `near`, or with `auto` those that stand out."""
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
            last = min(depth, MAX_DEPTH) - 1
            at = np.flatnonzero(distance[:, 0] < distance[:, last] / factor)  # The other lists have no room for one.
            jumps = distance[at, :last] < distance[at, 1 : last + 1] / factor
            count[rows.start + at] = (last - jumps[:, ::-1].argmax(axis=1)) * jumps.any(axis=1)
        else:
            count[rows] = np.count_nonzero(distance <= near, axis=1)
        at = np.flatnonzero(distance[:, 0] == 0)
        exact[rows.start + at] = np.count_nonzero(distance[at] == 0, axis=1)
    if near == "auto" and run.target_kind == "classes":
        count[covers_half_the_class(run, np.where(count > exact, count, 0), run.label, run.train_truth)] = 0
    return Copies(exact, np.maximum(exact, count), meaning)


def stored_depth(run: Run) -> int:
    """Return how many neighbours are stored for each example. A selection must have kept the nearest."""
    nth = run.read("nth")
    if not len(nth) or not np.array_equal(nth, np.arange(1, len(nth) + 1)):
        raise NotApplicable(f"This selection of {run.dataset} lacks some of the nearer neighbours. Keep all of nth.")
    return len(nth)


def neighbour_pairs(run: Run, count: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Pair each example with its first `count` neighbours. Yield batches of its position, the row and the distance."""
    if depth := int(count.max()):
        for rows, (neighbour, distance) in run.blocks("neighbour", "distance", nth=slice(depth)):
            at, nth = np.nonzero(np.arange(depth) < count[rows, None])
            yield rows.start + at, neighbour[at, nth], distance[at, nth]


def _jump_factor(run: Run, depth: int) -> float:
    """Return the factor by which the distance must jump, from one neighbour to the next, to be no chance.

    In m dimensions, the logarithm of the distance grows by 1 / (m j) from the j-th neighbour to the next, on average.
    """
    inner, growth, n = 4 * depth // 5, 0.0, 0
    for _, (distance,) in run.blocks("distance", nth=np.array([inner - 1, depth - 1])):
        usable = distance[(distance[:, 0] > 0) & np.isfinite(distance[:, 1])]
        growth, n = growth + np.diff(np.log(usable)).sum(), n + len(usable)
    inverse_dimension = min(growth / max(n, 1) / (1 / np.arange(inner, depth)).sum(), 10)
    return max(_least_factor(run), float(f"{CHANCE**inverse_dimension:.2g}"))


def _least_factor(run: Run) -> float:
    if run.kind != "clean":
        return MIN_FACTOR
    settings = run.settings | json.loads(run.result.attrs["space"])
    return MIN_CLEANING_FACTORS.get(settings["metric"], MIN_FACTOR)


def covers_half_the_class(run: Run, count: Array, label: Array, train_label: Array) -> Array:
    """Say whether each example's first `count` neighbours include at least half of its class.

    A small, tight class stands out from the other rows just as copies do, but its rows are no copies of each other.
    A test row goes by the class of its nearest row, since its own label must not decide whether it is scored.
    Identical training rows count once, so that a repeated row does not pass for a tight class.
    """
    if not count.any():
        return np.zeros(run.examples, bool)
    if run.evaluation == "test":
        label = train_label[train_positions(run, run.read("neighbour", nth=[0])[:, 0])]
    train_label = np.where(_repeats_earlier_row(run), label.max() + 1, train_label)
    classmates, sizes = np.zeros(run.examples, np.int32), np.bincount(train_label, minlength=label.max() + 1)
    for at, row, _ in neighbour_pairs(run, count):
        np.add.at(classmates, at[train_label[train_positions(run, row)] == label[at]], np.int32(1))
    return np.asarray(2 * classmates >= sizes.clip(1)[label])


def _repeats_earlier_row(run: Run) -> Array:
    """Say of each training row whether the result shows an earlier one that is identical to it."""
    repeats = np.zeros(len(run.read("train_row")), bool)
    if run.has("train_first_copy"):
        repeats |= pd.Index(run.read("train_first_copy")).duplicated()
    elif run.evaluation != "test":
        repeats[train_positions(run, identical_pairs(run)[0])] = True
    if run.evaluation != "test":  # Another program's graph has no features, so only its distances can tell.
        row, distance = (run.read(name, nth=[0])[:, 0] for name in ("neighbour", "distance"))
        example = run.read("example")
        repeats[train_positions(run, example[(distance == 0) & (row < example)])] = True
    return repeats


def is_natural_cluster(near_rows: Array, rows: int) -> Array:
    """Say whether examples have so many near rows, among so many training `rows`, that new rows will lie there too."""
    return near_rows > max(SMALL_CLUSTER, CLUSTER_SHARE * rows)


def identical_pairs(run: Run) -> Pairs:
    """Pair each example with the first example that is identical to it, whether or not they may be neighbours."""
    example = run.read("example")
    first = pd.Series(example).groupby(run.read("first_copy")).transform("min").to_numpy()
    is_copy = first != example
    return example[is_copy], first[is_copy], np.zeros(is_copy.sum())


def nearest_pairs(batches: Iterable[Pairs], count: int) -> tuple[Array, Array]:
    """Return the nearest partner or -1, and its distance, for each of `count` rows that may come first in a pair."""
    partner, least = np.full(count, -1), np.full(count, np.inf)
    for row, other, distance in batches:
        order = np.lexsort((other, distance, row))
        nearest = order[np.diff(row[order], prepend=-1) > 0]
        row, other, distance = row[nearest], other[nearest], distance[nearest]
        better = (distance < least[row]) | ((distance == least[row]) & (other < partner[row]))
        partner[row[better]], least[row[better]] = other[better], distance[better]
    return partner, least


def cluster_pairs(batches: Iterable[Pairs], count: int) -> tuple[Array, Array, Array]:
    """Return for each of `count` rows: the first row of its cluster, its nearest partner or -1, and their distance."""
    cluster, links = np.arange(count), list[Array]()

    def both_ways() -> Iterator[Pairs]:
        for left, right, distance in batches:
            links.append(np.stack([left, right]))
            if sum(batch.shape[1] for batch in links) > max(CELLS, count):  # Merging now bounds the memory.
                cluster[:] = merge_clusters(cluster, links)
                links.clear()
            yield np.r_[left, right], np.r_[right, left], np.r_[distance, distance]

    partner, distance = nearest_pairs(both_ways(), count)
    return merge_clusters(cluster, links), partner, distance


def merge_clusters(cluster: Array, links: list[Array]) -> Array:
    """Return the first row of each row's cluster, once the (2, m) arrays of `links` have joined the given clusters."""
    from scipy.sparse.csgraph import connected_components

    ends = np.hstack([np.stack([np.arange(len(cluster)), cluster]), *links])
    _, component = connected_components(coo_array((np.ones(ends.shape[1]), ends), (len(cluster),) * 2), directed=False)
    return np.asarray(np.unique(component, return_index=True)[1][component])
