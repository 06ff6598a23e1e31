"""The option `copies`: a row's copies are found before a study plans its splits, and kept from flattering its score.

Clusters of copies join the groups, which every study keeps apart already. Where that cannot be done, as for a test
set, the examples that have a copy among their voters stay in the result, but do not count in its scores.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array, SparseRows, pieces
from everyk.data.examples import Examples
from everyk.data.matrices import Streamed
from everyk.errors import EverykError, option
from everyk.execution.splits import with_own_folds
from everyk.options import Location
from everyk.options.running import Running
from everyk.options.studies import Scored
from everyk.scoring.copies import cluster_pairs, describe_copies, merge_clusters, nearest_pairs
from everyk.scoring.runs import Run
from everyk.search.duplicates import first_copies, row_hashes
from everyk.studies.base.data import StudyData
from everyk.studies.base.given_graph import GraphData
from everyk.studies.base.near_copies import (
    Links,
    are_many,
    finely_measured,
    listed_copies,
    outside_clusters,
    search_near_copies,
)
from everyk.studies.base.repeats import repeat_by_chance

_NO_LINKS = Links(np.empty(0, int), np.empty(0, int), np.empty(0))
FEW_COLUMNS = 64
"""Beside more finely measured columns than this, rare categories weigh too little to feign copies."""


def keep_copies_apart(
    data: StudyData | GraphData,
    settings: Any,
    running: Running,
    whole_folds: bool = False,
    out: Location | None = None,
    listed: Links | None = None,
) -> None:
    """Find the copies of the examples, and change `data` so that they earn no score. A dry run finds only exact ones.

    With `whole_folds`, copies that lie in several of the user's folds move into one of them. `out` is the run's store.
    `listed` holds the copies that a sweep's own lists have shown.
    """
    if getattr(settings, "copies", "vote") == "vote":
        return
    if isinstance(data, GraphData):
        exact, by_chance, near, unsure = _graph_copies(data)
    else:
        exact, by_chance = exact_copies(data, judge=settings.copies == "auto")
        recall, unsure = getattr(settings, "recall", None), False
        near = None if running.dry_run else search_near_copies(data, running, out, recall, listed=listed)
    by_chance &= settings.copies == "auto"
    found, apart = _joined(exact, near or _NO_LINKS), exact.where(~by_chance[exact.example])
    if near and len(near.example) and not unsure:
        unusual = outside_clusters(near.where(~by_chance[near.example]), len(data.train))
        apart = _joined(apart, unusual) if settings.copies == "apart" or are_many(unusual, len(by_chance)) else apart
    if not len(exact.example) and near is None:
        return
    variables = _variables(data, found, complete=near is not None)
    if data.test:
        changes = _leave_uncounted(data, settings, np.isin(np.arange(len(data.test)), apart.example), variables)
    else:
        changes = _join_groups(data, settings, apart, variables, whole_folds or settings.needs_whole_folds)
    data.copy_variables = variables if isinstance(settings, Scored) or not data.test else {}
    if changes:
        data.resolved = data.resolved | {"copies": settings.copies}
        distance = variables["copy_distance"][variables["copy_of"] >= 0]
        count = describe_copies(distance, len(by_chance), "test rows" if data.test else "examples", near is not None)
        affected = len(np.unique(apart.example if data.test else np.r_[apart.example, apart.row]))
        chance = f"Of those, {len(distance) - affected:,} may match by chance and will be treated as usual. The rest"
        subject = chance if affected < len(distance) else "They"
        data.note(f"{count} {subject} {changes}; {option('copies', 'vote', bare=True)} undoes that.")


def find_all_copies(
    data: StudyData, running: Running, out: Location | None, recall: float | None
) -> tuple[dict[str, Array], Links]:
    """Return the variables of the examples' copies, with `by_chance`, and the links that chance does not explain.

    This is for a study that will store deep lists of neighbours, which show the near copies. So those are searched for
    here only where lists cannot do: groups hide some from them, and rare categories feign some.
    """
    exact, by_chance = exact_copies(data)
    searches = not running.dry_run and (data.grouped or 0 < len(finely_measured(data)) <= FEW_COLUMNS)
    near = (search_near_copies(data, running, out, recall, sampled=False) if searches else None) or _NO_LINKS
    variables = _variables(data, _joined(exact, near), complete=searches) | {"by_chance": by_chance}
    unusual = outside_clusters(near.where(~by_chance[near.example]), len(data.train))
    return variables, _joined(exact.where(~by_chance[exact.example]), unusual)


def exact_copies(data: StudyData, judge: bool = True) -> tuple[Links, Array]:
    """Link examples to the first identical training row. With `judge`, also mark those that repeat by chance."""
    rows, first_copy, start = data.train, data.profiles[0].first_copy, 0
    if data.test:
        start, hashes = len(data.train), [profile.hashes for profile in data.profiles]
        if data.train.values.dtype != data.test.values.dtype:
            promoted = pieces(_both_sets(data.train, data.test).values)
            hashes = np.split(np.concatenate([row_hashes(piece) for piece in promoted]), [start])
        if not (data.columns and pd.Series(hashes[0], copy=False).isin(hashes[1]).any()):
            return _NO_LINKS, np.zeros(len(data.test), bool)
        rows, first_copy = _both_sets(data.train, data.test), first_copies(np.concatenate(hashes))
    first = first_copy[start:]
    at = np.flatnonzero(first < (start or np.arange(len(first))))
    by_chance = repeat_by_chance(rows, first_copy)[start:] if judge and len(at) else np.zeros(len(first), bool)
    return Links(at, first[at], np.zeros(len(at))), by_chance


def _both_sets(train: Examples, test: Examples) -> Examples:
    one, other, n, total = train.values, test.values, len(train), len(train) + len(test)

    def read(start: int, stop: int) -> Array:
        return np.concatenate([one[min(start, n) : min(stop, n)], other[max(start - n, 0) : max(stop - n, 0)]])

    values: Any = Streamed((total, one.shape[1]), np.promote_types(one.dtype, other.dtype), read)
    if isinstance(one, SparseRows) and isinstance(other, SparseRows):
        values = SparseRows.joined([one, other])
    return replace(train, values=values, row=np.arange(total), label=np.r_[train.label, test.label], roles={})


def _graph_copies(data: GraphData) -> tuple[Links, Array, Links | None, bool]:
    """Return a graph's exact copies, which of its examples repeat by chance, its near copies, and a doubt of those."""
    lists, m = Run(data.graph), len(data.evaluated)
    row, distance = (lists.read(name, nth=0)[:, 0] for name in ("neighbour", "distance"))
    at = np.flatnonzero(distance == 0)
    exact, near = Links(at, row[at], distance[at]), listed_copies(lists, data.train, data.evaluated)
    near = near.where(near.distance > 0)
    if lists.has("by_chance"):
        by_chance = lists.read("by_chance").copy()
    else:  # Another program's graph has no features to judge by. But columns with few values give few distances.
        farthest = lists.read("distance", nth=data.depth - 1)[:, 0]
        by_chance = (distance == 0) & (2 * len(np.unique(farthest)) < len(np.unique(np.minimum(row, np.arange(m)))))
    if unsure := "nominal" in data.kinds and are_many(outside_clusters(near, len(data.train)), m):
        data.warn(
            "Some rows may be near copies, and they vote: a graph cannot tell those from rows that only share rare "
            "categories. Sweep the rows themselves."
        )
    return exact, by_chance, near if len(near.example) else None, unsure


def _joined(one: Links, other: Links) -> Links:
    return Links(*map(np.concatenate, zip(one, other, strict=True)))


def _variables(data: StudyData | GraphData, links: Links, complete: bool) -> dict[str, Array]:
    """Return what the result keeps of each example's copies. Only a `complete` search gives their clusters."""
    m, number = len(data.evaluated), data.train.row
    if data.test:
        copy, distance = nearest_pairs([links], m)
        cluster = copy
    else:
        cluster, copy, distance = cluster_pairs([links], m)
    variables = {"copy_of": np.where(copy < 0, -1, number[copy]), "copy_distance": distance}
    return variables | ({"copy_cluster": np.where(copy < 0, -1, number[cluster])} if complete else {})


def _join_groups(
    data: StudyData | GraphData, settings: Any, links: Links, variables: dict[str, Array], whole_folds: bool
) -> str:
    """Join the clusters of copies with the groups. Return a sentence's end on what that changes, if anything."""
    train, n = data.train, len(data.train)
    given = np.arange(n) if train.group is None else _first_rows(train.group)
    links = links.where(given[links.example] != given[links.row])
    if not len(links.example):
        return ""
    first = merge_clusters(given, [np.stack([links.example, links.row])])
    group = np.unique(first, return_inverse=True)[1].astype(np.int32)
    fold, moved = train.fold, 0
    if fold is not None:
        with_own_folds(settings, train)  # This refuses folds that split the user's own groups.
        moved = int(np.count_nonzero(fold != fold[first]))
        fold = np.unique(fold[first], return_inverse=True)[1].astype(np.int32) if whole_folds else fold
    is_giant = np.bincount(group).max() > max(n / 2, np.bincount(given).max())
    loses_folds = fold is not None and train.fold is not None and fold.max() < train.fold.max()
    if is_giant or loses_folds or (isinstance(data, GraphData) and not data.bar(group, settings)):
        return _leave_uncounted(data, settings, np.isin(np.arange(n), np.r_[links.example, links.row]), variables)
    data.given_groups = train.group
    data.train = data.evaluated = train.with_roles(group=group, fold=fold, cluster=group)
    variables["apart"] = group
    moves = f" ({moved:,} rows join their copies' fold)" * bool(moved and whole_folds)
    return f"get no vote from their copies{moves}"


def _first_rows(group: Array) -> Array:
    _, first, code = np.unique(group, return_index=True, return_inverse=True)
    return np.asarray(first[code])


def _leave_uncounted(data: StudyData | GraphData, settings: Any, copied: Array, variables: dict[str, Array]) -> str:
    """Keep the `copied` examples out of the scores. A valuation has no scores, so it leaves such test rows out."""
    if not copied.any():
        return ""
    is_scored = isinstance(settings, Scored)
    if copied.all() or not (is_scored or data.test):
        raise EverykError(
            f"In {data.train.name}, {'every' if copied.all() else 'some'} {'test row' if data.test else 'example'} "
            f"has a copy among the rows that vote for it, so no score would hold on new rows. Remove the copies, or "
            f"give {option('copies', 'vote', bare=True)} if new rows will repeat old ones too."
        )
    if is_scored or not data.test:
        variables["counted"] = ~copied
        return "do not count in the scores"
    data.test = data.evaluated = data.test.take(np.flatnonzero(~copied))
    return "are left out"
