"""An approximate graph has the recall that was asked for and exact distances, however the work is cut."""

from functools import cache

import numpy as np
import pytest

import everyk
from everyk.execution import approximate
from everyk.search import cells, links
from everyk.search.shortlist import Shortlist
from everyk.studies.base import graph, planning
from search.brute import distances, nearest
from search.hard_data import TWISTS, drawn
from spying import spy
from studies_in_small import assert_same

ROWS, K = 6000, 7
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def always_pays(monkeypatch):
    monkeypatch.setattr(graph, "approximate_speedup", lambda *_: 1e9)


@cache
def wide_rows():
    return drawn(ROWS, 300, "decaying")[0]


def recall_of(result, X, queries=None, metric="euclidean", group=None):
    """Check every tenth list against brute force, and return their recall."""
    some = np.arange(0, result.sizes["example"], 10)
    apart = distances((X if queries is None else queries)[some], X, metric)
    if queries is None:
        group = np.arange(len(X)) if group is None else group
        apart[group[some, None] == group] = np.inf
    row, distance = result.neighbour.values[some], result.distance.values[some]
    np.testing.assert_allclose(distance, np.take_along_axis(apart, row, axis=1), rtol=2.0**-31)
    assert (np.diff(np.sort(row)) > 0).all()
    assert (np.lexsort((row, distance)) == np.arange(row.shape[1])).all()
    return (distance <= nearest(apart, row.shape[1])[1][:, -1:] * (1 + 2.0**-30)).mean()


@pytest.mark.parametrize(
    ("metric", "recall"),
    [("euclidean", 0.8), ("cosine", 0.95), *(pytest.param("correlation", each, marks=slow) for each in (0.9, 0.99))],
)
def test_it_finds_the_share_that_is_asked_for_and_not_all(metric, recall):
    X, _ = drawn(ROWS, 20)
    found = recall_of(everyk.neighbours(X, k=K, metric=metric, scale="none", recall=recall), X, metric=metric)
    assert recall <= found < 1 - (1 - recall) / 10


QUICK = ("far clusters", "outliers", "sorted")


@pytest.mark.parametrize("twist", [pytest.param(each, marks=() if each in QUICK else slow) for each in TWISTS])
def test_it_reaches_the_recall_on_hard_rows(twist):
    X = drawn(ROWS, 20, twist)[0].astype(float)
    X[np.abs(X) == 1e30] *= 1e15  # Or it is read as the code of a missing value.
    assert recall_of(everyk.neighbours(X, k=K, scale="none", recall=0.9), X) >= 0.9


def test_links_find_what_probes_would_need_more_pairs_for(monkeypatch):
    """The same rows as queries of their own get no links."""
    X, pairs = drawn(ROWS, 20)[0], []
    for name, function in (("probe", cells.probe), ("follow", links.follow)):
        monkeypatch.setattr(approximate, name, lambda *given, function=function: pairs.append(function(*given)))
    assert recall_of(everyk.neighbours(X, k=K, scale="none", recall=0.98), X) >= 0.98
    linked = sum(pairs)
    everyk.neighbours(X, X.copy(), k=K + 1, scale="none", recall=0.98)
    assert 1.5 * linked < sum(pairs) - linked


def test_links_go_both_ways_but_a_hub_links_back_only_to_rows_that_list_it_high():
    n, rng = 300, np.random.default_rng(0)
    best = np.array([rng.permutation(np.arange(1, n))[: links.DEGREE] for _ in range(n)], np.int32)
    best[np.arange(n), np.arange(n) % links.DEGREE], best[7, 5:] = 0, -1  # Row 0 is the hub.
    listings = np.bincount(best[best >= 0])
    expected = [(u, v) for u in range(n) for v in best[u] if v >= 0]
    expected += [(v, u) for u, v in expected if listings[v] * (list(best[u]).index(v) + 1) <= links.DEGREE**2]
    shards = [links.Links.into(*span, np.array_split(best, 7), np.zeros(n), listings) for span in ((0, 111), (111, n))]
    found = [(u, v + first[0]) for start, to, first, _ in shards for u in range(n) for v in to[start[u] : start[u + 1]]]
    assert sorted(found) == sorted(expected)
    assert links.DEGREE < sum(u == 0 for u, _ in found) < 3 * links.DEGREE


def test_a_recall_that_no_sample_can_show_ends_in_the_exact_search(tmp_path):
    X, _ = drawn(ROWS, 20)
    assert recall_of(everyk.neighbours(X, k=K, scale="none", recall=0.99999, out=tmp_path / "g.zarr"), X) == 1


def test_it_serves_queries_and_groups():
    X, _ = drawn(ROWS + 3000, 20)
    train, queries, group = X[:ROWS], X[ROWS:], (X[:ROWS, :2] > 0) @ [1, 2]  # A row's nearest rows are in its group.
    assert 0.9 <= recall_of(everyk.neighbours(train, queries, k=K, scale="none", recall=0.9), train, queries) < 1
    grouped = everyk.neighbours(train, k=K, scale="none", group=group, recall=0.9)
    assert 0.9 <= recall_of(grouped, train, group=group) < 1


@pytest.mark.parametrize("scale", [pytest.param("none", marks=slow), "standard"])
def test_it_serves_folds_with_one_metric_or_their_own(scale):
    X, y = drawn(ROWS, 20)
    options = {"k": [1, K], "folds": 2, "scale": scale, "copies": "vote"}
    exact, found = everyk.sweep(X, y, **options), everyk.sweep(X, y, recall=0.9, **options)
    assert (found.distance >= exact.distance).all()
    assert 0.9 <= (found.distance <= exact.distance.max("nth")).mean() < 1


def test_duplicates_tie_as_whole_sets_and_cost_no_square(monkeypatch):
    """Half of the rows are one row, and the others come in sets of five."""
    X = drawn(ROWS, 20)[0][np.where(np.arange(ROWS) % 2, 0, np.arange(ROWS) // 10)]
    pairs = []
    monkeypatch.setattr(approximate, "probe", lambda *given: pairs.append(cells.probe(*given)) or pairs[-1])
    exact, found = (everyk.neighbours(X, k=K, scale="none", recall=recall) for recall in (None, 0.95))
    same = (found.distance == exact.distance).all("nth").values
    assert same.mean() > 0.9
    assert (found.neighbour[same] == exact.neighbour[same]).all()
    assert (found.tied[same] == exact.tied[same]).all()
    assert 0 < sum(pairs) < (ROWS / 2) ** 2


def test_the_graph_depends_on_the_seed_and_not_on_workers_blocks_or_memory(monkeypatch, tmp_path):
    options = {"k": K, "metric": "correlation", "recall": 0.97}
    followed = spy(monkeypatch, approximate._Tasks, "_shortlist", lambda *given: given[-1]["width"])
    expected = everyk.neighbours(wide_rows(), workers=1, **options)
    assert min(followed) > 1
    assert (everyk.neighbours(wide_rows(), seed=1, **options).neighbour != expected.neighbour).any()
    monkeypatch.setattr(approximate, "SHARDS_IN_MEMORY", 12)
    shards, linked = (spy(monkeypatch, approximate._Tasks, name) for name in ("pack", "link"))
    streamed = everyk.neighbours(wide_rows(), workers=2, block=150, memory="16MB", out=tmp_path / "g.zarr", **options)
    assert min(len(shards), len(linked)) > 2
    assert_same(streamed.load(), expected)


@slow
def test_worker_processes_give_the_same_graph():
    options = {"k": K, "recall": 0.8, "workers": 2}
    assert_same(everyk.neighbours(wide_rows(), processes=True, **options), everyk.neighbours(wide_rows(), **options))


def test_it_resumes_without_searching_again(monkeypatch, tmp_path):
    X, options = drawn(ROWS, 20)[0], {"k": K, "recall": 0.8, "workers": 1, "block": 1500}
    expected, search, begun = everyk.neighbours(X, **options), approximate._Tasks.search_blocks, []

    def interrupted(*given):
        begun.append(True)
        if len(begun) == 3:
            raise KeyboardInterrupt
        return search(*given)

    monkeypatch.setattr(approximate._Tasks, "search_blocks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        everyk.neighbours(X, out=tmp_path / "g.zarr", **options)
    repeated = spy(monkeypatch, approximate, "k_means")
    assert_same(everyk.neighbours(X, out=tmp_path / "g.zarr", **options).load(), expected)
    assert (len(begun), repeated) == (5, [])


@slow
def test_only_the_queries_that_rounding_blurs_are_searched_exactly(monkeypatch):
    X, _ = drawn(ROWS, 20, "one small far cluster")
    exactly = spy(monkeypatch, approximate._Tasks, "_rank", lambda *given: given[2].values[given[3][:, 0] < 0, 0])
    result = everyk.neighbours(X, k=K, scale="none", recall=0.8)
    assert (np.concatenate(exactly) > 1e6).sum() == len(np.concatenate(exactly)) == ROWS // 20
    assert 0.8 <= recall_of(result, X) < 1


def test_no_sum_of_products_overflows_16_bits():
    """Processors without VNNI add the products of the columns 4i and 4i + 1 of a run in 16 bits, and of the others."""
    X = np.random.default_rng(0).normal(size=(500, 48)) ** 3
    X[:3] = np.ones(48), -np.ones(48), np.arange(48) % 4 < 2
    points = cells.Points(cells.frozen(X), np.empty(0), np.zeros(len(X), np.int32))
    rows = cells._round(points, np.zeros(48), np.ones(48), cells.RoundedRows.empty(*X.shape))
    integers = rows.integers.reshape(-1, 4, 2, 2).astype(int)
    halves = integers.transpose(0, 2, 1, 3).reshape(-1, 8)
    assert np.abs(halves).max() < cells.OFFSET
    assert 2**14 < np.abs((halves + cells.OFFSET) @ halves.T).max() < 2**15


@pytest.mark.parametrize("columns", [16, 48, 64, 208])
def test_a_link_gives_a_row_the_estimate_that_a_probe_does(columns):
    X, n = np.random.default_rng(0).normal(size=(links.DEGREE, columns)), links.DEGREE
    points, every = cells.Points(cells.frozen(X), np.empty(0), np.arange(n, dtype=np.int32)), np.arange(n)
    rows = cells._round(points, np.zeros(columns), np.ones(columns), cells.RoundedRows.empty(*X.shape))
    probed, followed = (Shortlist.empty(np.full(n, np.inf), 2 * n) for _ in range(2))
    cell, best = np.zeros(n, np.uint16), np.tile(every.astype(np.int32), (n, 1))
    cells.probe(rows, cell, np.ones((n, 1), np.uint32), np.array([0, 1]), cells.Tiles.of(rows), probed)
    linked, unprobed = links.Links.into(0, n, [best], cell, np.full(n, n)), np.zeros((n, 1), np.uint32)
    links.follow(rows, best, best[:, :0].copy(), unprobed, linked, rows, followed)
    assert (followed.filled == n - 1).all()
    np.testing.assert_array_equal(np.sort(followed.keys[:, : n - 1]), np.sort(probed.keys[:, : n - 1]))


def test_the_cost_model_prefers_it_only_for_many_rows_that_have_structure(monkeypatch):
    monkeypatch.setattr(graph, "approximate_speedup", planning.approximate_speedup)
    rng = np.random.default_rng(0)
    flat = rng.standard_normal((100_000, 128), np.float32)
    clustered = flat + rng.standard_normal((200, 128), np.float32)[np.arange(len(flat)) % 200]
    plans = [everyk.neighbours(X, k=15, recall=0.95, dry_run=True).search for X in (clustered, clustered[:8000], flat)]
    assert ["approximate" in plan for plan in plans] == [True, False, False]
