"""Finds the faults that come from copies of a row: duplicates, leakage into a test set, and label conflicts.

All three read the stored neighbours, and `everyk.scoring.copies` decides which of those are near enough to be copies.
`tables.py` holds their public functions and their layouts.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from everyk.arrays import Array
from everyk.errors import option, with_flags
from everyk.options.studies import Near
from everyk.scoring.copies import count_copies, neighbour_pairs
from everyk.scoring.findings import Finding, count_of_examples, describe_rows, exact_and_near
from everyk.scoring.runs import CELLS, NO_CLASSES, NotApplicable, Run, train_positions
from everyk.scoring.wording import counted

TEST_SET_WARNING = (
    "The stored neighbours are training rows, so only identical rows of the second input show. For near duplicates, or "
    "those among the training rows, run on that input alone."
)
EXCLUSION_WARNING = "Rows that may not be neighbours, as in one group, fold or time, show only if they are identical."

Pairs = tuple[Array, Array, Array]
"""A batch of pairs has three vectors: one row of each pair, the other row, and their distance."""


def find_duplicates(run: Run) -> Finding:
    """Find the examples that have a copy in their own input, in clusters of rows that copy each other."""
    example, has_test_set = run.read("example"), run.evaluation == "test"
    batches: Iterable[Pairs] = [_identical_pairs(run)]
    if has_test_set:
        row_count, meaning, warnings = int(example.max()) + 1, "Only identical rows count.", [TEST_SET_WARNING]
    else:
        near = count_copies(run, run.near_or("auto"))
        batches = chain(batches, ((example[at], row, distance) for at, row, distance in neighbour_pairs(run, near.all)))
        row_count, meaning = int(run.read("train_row").max()) + 1, near.meaning
        warnings = [near.warning] if near.warning else []
        if run.evaluation != "leave-one-out" or run.has("group"):
            warnings.append(EXCLUSION_WARNING)

    cluster, neighbour, distance = (by_row[example] for by_row in _cluster_pairs(batches, row_count))
    at = np.flatnonzero(neighbour >= 0)
    size = np.bincount(cluster[at], minlength=row_count)[cluster]
    at = at[np.lexsort((example[at], cluster[at], -size[at]))]
    columns = {"example": example, "neighbour": neighbour, "distance": distance, "cluster": cluster, "size": size}
    columns = {name: column[at] for name, column in columns.items()} | describe_rows(run, at)
    if has_test_set:
        columns |= describe_rows(run, pd.Index(example).get_indexer(pd.Index(neighbour[at])), "", "neighbour_")
    else:
        columns |= describe_rows(run, train_positions(run, neighbour[at]), "train_", "neighbour_")
        if np.array_equal(near.all, near.exact):  # Otherwise near copies may have joined clusters of exact ones.
            meaning = near.meaning_for(distance[at])

    headline = f"{count_of_examples(len(at), run, 'has', 'have')} a duplicate{_exact_and_near(distance[at])}"
    if len(at):
        headline += f", in {counted(len(np.unique(cluster[at])), 'cluster')}"
    return Finding(pd.DataFrame(columns), f"{headline}.", meaning, tuple(warnings))


def find_leakage(run: Run) -> Finding:
    """Find the examples whose nearest training row is a copy of them. The nearest come first."""
    near = count_copies(run, run.near_or("auto"))
    no_pairs = (np.empty(0, int), np.empty(0, np.int32), np.empty(0))
    at, row, distance = map(np.concatenate, zip(no_pairs, *neighbour_pairs(run, near.all.clip(max=1)), strict=True))
    order = np.argsort(distance, kind="stable")
    at, row, distance = at[order], row[order], distance[order]
    columns = {"example": run.read("example")[at], "neighbour": row.astype(np.int64), "distance": distance}
    columns |= describe_rows(run, at) | describe_rows(run, train_positions(run, row), "train_", "neighbour_")
    original = "a training row" if run.evaluation == "test" else "a row that may be their neighbour"
    headline = f"{count_of_examples(len(at), run, 'copies', 'copy')} {original}{_exact_and_near(distance)}."
    return Finding(pd.DataFrame(columns), headline, near.meaning_for(distance), (near.warning,) if near.warning else ())


def find_conflicts(run: Run, default_near: Near = 0) -> Finding:
    """Find the examples that have a copy with another label or target. The run's own `near` overrides the default."""
    if not run.labelled:
        raise NotApplicable(NO_CLASSES)
    limit = run.near_or(default_near)
    near, conflicts = count_copies(run, limit), label_conflicts(run, limit)
    at, distance = conflicts.index.to_numpy(), conflicts["distance"].to_numpy()
    examples = pd.DataFrame({"example": run.read("example")[at], **describe_rows(run, at)})
    frame = examples.join(conflicts.reset_index(drop=True))
    count = count_of_examples(len(at), run, "has", "have")
    headline = f"{count} a copy with another {run.truth_name}{_exact_and_near(distance)}."
    if limit:
        meaning = near.meaning_for(distance)
    else:
        meaning = with_flags(f"{near.meaning} {option('near', 'auto', bare=True)} adds near ones.")
    return Finding(frame, headline, meaning, (near.warning,) if near.warning else ())


def label_conflicts(run: Run, near: Near = 0) -> pd.DataFrame:
    """Return the nearest copy with another label or target, in a row for each example that has such a copy.

    The index holds the examples' positions, and the columns call the copy `twin`. At equal distances, an identical
    example comes before a stored neighbour.
    """

    def describe(at: Array, copy_at: Array, distance: Array, source: str, among: str) -> pd.DataFrame:
        details, truth = describe_rows(run, copy_at, among, "twin_"), f"twin_{run.truth_name}"
        row = run.read("train_row" if among else "example")[copy_at]
        columns = {"twin": row, truth: details.pop(truth), "twin_in": source, **details, "distance": distance}
        return pd.DataFrame(columns, index=at)

    def find() -> pd.DataFrame:
        at, copy_at = _conflicts_among_examples(run)
        frames = [describe(at, copy_at, np.zeros(len(at)), "test" if run.evaluation == "test" else "train", "")]
        frames += [describe(*batch, "train", "train_") for batch in _conflicts_with_neighbours(run, near)]
        nearest_first = pd.concat(frames).sort_values("distance", kind="stable")
        return nearest_first[~nearest_first.index.duplicated()].sort_index()

    return run.cached(("label_conflicts", near), find)


def _exact_and_near(distance: Array) -> str:
    return exact_and_near(int((distance == 0).sum()), len(distance))


def _identical_pairs(run: Run) -> Pairs:
    """Pair each example with the first example that is identical to it, whether or not they may be neighbours."""
    example = run.read("example")
    first = pd.Series(example).groupby(run.read("first_copy")).transform("min").to_numpy()
    is_copy = first != example
    return example[is_copy], first[is_copy], np.zeros(is_copy.sum())


def _cluster_pairs(batches: Iterable[Pairs], row_count: int) -> tuple[Array, Array, Array]:
    """Return for each row number: the first row of its cluster, its nearest partner or -1, and their distance."""
    cluster, partner, partner_distance = np.arange(row_count), np.full(row_count, -1), np.full(row_count, np.inf)
    links: list[Array] = []
    for left, right, pair_distance in batches:
        row, other, distance = np.r_[left, right], np.r_[right, left], np.r_[pair_distance, pair_distance]
        order = np.lexsort((other, distance, row))
        nearest = order[np.diff(row[order], prepend=-1) > 0]
        row, other, distance = row[nearest], other[nearest], distance[nearest]
        better = (distance < partner_distance[row]) | ((distance == partner_distance[row]) & (other < partner[row]))
        partner[row[better]], partner_distance[row[better]] = other[better], distance[better]
        links.append(np.stack([left, right]))
        if sum(batch.shape[1] for batch in links) > max(CELLS, row_count):  # Merging now bounds the memory.
            cluster, links = _merge_clusters(cluster, links), []
    return _merge_clusters(cluster, links), partner, partner_distance


def _merge_clusters(cluster: Array, links: list[Array]) -> Array:
    """Return the first row of each row's cluster, once the (2, m) arrays of `links` have joined the given clusters."""
    from scipy.sparse.csgraph import connected_components

    ends = np.hstack([np.stack([np.arange(len(cluster)), cluster]), *links])
    _, component = connected_components(coo_array((np.ones(ends.shape[1]), ends), (len(cluster),) * 2), directed=False)
    return np.asarray(np.unique(component, return_index=True)[1][component])


def _conflicts_among_examples(run: Run) -> tuple[Array, Array]:
    """Return the positions of the examples that have an identical one with another label, and of one such copy."""
    first_copy = run.read("first_copy")
    at = np.flatnonzero(np.isin(first_copy, first_copy[first_copy != run.read("example")]))
    identical = pd.Series(run.truth[at], at).groupby(first_copy[at])
    # If the labels of identical rows differ at all, each differs from their least or from their greatest.
    least, greatest = (identical.transform(end).to_numpy(int) for end in ("idxmin", "idxmax"))
    copy_at = np.where(run.truth[at] == run.truth[least], greatest, least)
    differs = run.truth[copy_at] != run.truth[at]
    return at[differs], copy_at[differs]


def _conflicts_with_neighbours(run: Run, near: Near) -> Iterator[Pairs]:
    """Yield batches that pair an example's position with that of its nearest conflicting training row."""
    for at, row, distance in neighbour_pairs(run, count_copies(run, near).all):
        train_at = train_positions(run, row)
        conflicting = np.flatnonzero(run.train_truth[train_at] != run.truth[at])
        first = conflicting[np.diff(at[conflicting], prepend=-1) > 0]
        yield at[first], train_at[first], distance[first]
