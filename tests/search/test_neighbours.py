"""Neighbours that derive from others are exact only if those are."""

from dataclasses import replace

import numpy as np
import pytest

from everyk.metrics.fitted import MetricOptions
from everyk.search.backends.products import Float32Products
from everyk.search.duplicates import CollapsedSearcher, Duplicates
from everyk.search.full_ranking import Ranking
from everyk.search.neighbours import Neighbours, TieLabels, expand_rest_label, expand_tied_rows
from everyk.search.searcher import Searcher

ROWS, GROUP = np.repeat([[0.0], [1], [3]], 6, axis=0), np.arange(18, dtype=np.int32)
METRIC = MetricOptions("euclidean", "none", "impute", 1, 1, has_missing=False, compact=False).fit(lambda: [ROWS])
LABELS = TieLabels.with_rest(GROUP // 6 * 6, len(ROWS))
"""Each row is labelled by its first duplicate."""


def search(depth):
    points = METRIC.points(ROWS, GROUP)
    return Searcher(METRIC, points, LABELS, Float32Products).search(points, depth)


@pytest.mark.parametrize("depth", [2, 5], ids=["ties", "no ties"])
@pytest.mark.parametrize("exact", [True, False])
def test_derived_neighbours_inherit_exactness(exact, depth):
    assert search(depth).exact
    neighbours, none = replace(search(depth), exact=exact), Neighbours.none(len(ROWS), depth, LABELS.size)
    derived = [
        neighbours.take(slice(3)),
        neighbours.shifted(5),
        neighbours.merged(none, LABELS),
        none.merged(neighbours, LABELS),
        Neighbours.unpacked(none.packed("a") | neighbours.packed("b"), "b"),
        next(expand_rest_label(neighbours, LABELS, GROUP, GROUP))[1],
        next(expand_tied_rows(neighbours, LABELS, GROUP, GROUP))[1],
    ]
    assert [each.exact for each in derived] == [exact] * len(derived)


def test_only_exact_neighbours_cover_a_radius():
    neighbours, radius = search(8), np.full(len(ROWS), 0.5)
    assert Ranking.of(neighbours).covers(radius).all()
    assert not Ranking.of(replace(neighbours, exact=False)).covers(radius).any()


@pytest.mark.parametrize("leave_one_out", [True, False])
@pytest.mark.parametrize("exact", [True, False])
def test_duplicates_inherit_the_exactness_of_the_distinct_rows(exact, leave_one_out, monkeypatch):
    points, real_search = METRIC.points(ROWS, GROUP), Searcher.search
    monkeypatch.setattr(Searcher, "search", lambda *given: replace(real_search(*given), exact=exact))
    searcher = CollapsedSearcher(METRIC, GROUP, Duplicates.find(points, False), LABELS, Float32Products, leave_one_out)
    assert searcher.search(points if leave_one_out else METRIC.points(ROWS), 3).exact == exact
