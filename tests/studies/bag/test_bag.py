"""Bagging's small cases, identities and draws."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import binom, hypergeom

import everyk
from everyk.options.choices import FUSIONS, TIES
from everyk.search.duplicates import MIN_ROWS_TO_COLLAPSE, CollapsedSearcher
from everyk.search.index import Index
from everyk.search.neighbours import Neighbours
from everyk.studies.bag.fusion import FUSION_RULES, Entries, member_estimates, pick_winners, vetoed_queries
from search.brute import distances
from spying import spy
from studies.awkward import assert_same
from studies.bag.reference import estimate


def noisy(n, classes=2, columns=3):
    rng = np.random.default_rng(n)
    y = rng.integers(0, classes, n)
    return rng.normal(size=(n, columns)) + y[:, None] / 2, y


def one_query(shares):
    """The estimates and the entries of a query that lists every class."""
    classes = len(shares[0])
    entries = Entries(np.array([0, classes + 1]), np.arange(classes + 1), classes)
    return np.pad(np.array(shares, float), ((0, 0), (0, 1))), entries


def winner(shares, rule):
    (estimates, entries), zero = one_query(shares), np.zeros(1, np.int64)
    scores, known = FUSION_RULES[rule](estimates, entries, 0.1), np.arange(entries.classes, dtype=np.int32)
    return pick_winners(scores[None], entries, known, zero, zero, "abstain", 0)[0].item()


def test_a_row_drawn_twice_fills_two_places_and_only_the_neighbours_classes_are_listed():
    found = Neighbours(np.array([[0, 1, 2]], np.int32), np.array([[1.0, 2, 3]]), csr_array((1, 3), dtype=np.int32))
    (entries, shares), short = member_estimates(
        found, np.array([700, 5, 5]), 1000, np.array([[2], [1], [1]], np.uint8), np.array([3]), [], "share"
    )
    assert (entries.label.tolist(), shares.ravel().tolist()) == ([5, 700, 1000], [1 / 3, 2 / 3, 0])
    assert not short.any()


def test_a_total_veto_ties_product_but_not_mproduct():
    shares = [(0, 1, 0), (0, 0, 1), (0, 0, 1)]
    assert vetoed_queries(*one_query(shares)).all()
    assert (winner(shares, "product"), winner(shares, "mproduct")) == (-1, 2)


@pytest.mark.parametrize("seed", range(3))
def test_a_product_of_thousands_does_not_underflow(seed):
    places = 1 + np.random.default_rng(seed).multinomial(7, [1 / 3] * 3, 2000)
    exact = [math.prod(Fraction(count, 10) for count in column) for column in places.T.tolist()]
    assert float(max(exact)) == 0
    assert winner(places / 10, "product") == exact.index(max(exact))


def test_with_two_classes_median_is_vote_and_min_is_max():
    result = everyk.bag(*noisy(200), sizes=[30], repeats=3, k=[1, 5, 9], ties="order", vote_ties="abstain")
    median, vote, least, most = (result.predicted.sel(rule=rule).values for rule in ("median", "vote", "min", "max"))
    np.testing.assert_array_equal(median, vote)
    np.testing.assert_array_equal(least, most)
    assert (least >= 0).sum() > 100
    assert (least != vote).any()


def test_training_sets_of_two_rows_or_one_class_run():
    X, y = noisy(30)
    options = {"sizes": [1, 2], "repeats": 8}
    result, seen = everyk.bag(X, y, **options, rules=list(FUSIONS)), set()
    for number, draw in enumerate(everyk.bag_draws(X, y, **options)):
        classes, trial = set(y[draw.train]), result.isel(trial=number, example=draw.test)
        assert set(trial.predicted.values.ravel()) <= classes
        assert (trial.one_class == 1) == (len(classes) == 1)
        seen.add((len(draw.train), len(classes)))
    assert seen == {(1, 1), (2, 1), (2, 2)}


def test_single_is_the_sweep_of_the_same_rows():
    X, y = noisy(90, classes=3)
    options = {"test": (X[60:].round(), y[60:]), "k": [1, 4], "vote_ties": "first", "scale": "standard"}
    bagged = everyk.bag(X[:60].round(), y[:60], **options).sel(trial=0, rule="single")
    swept = everyk.sweep(X[:60].round(), y[:60], **options).sel(rule="majority")
    assert_same(bagged, swept, ["predicted", "correct"])


def assert_sum_agrees(X, y, queries, **options):
    """The support under `sum`, against each replica's own sorted rows."""
    options["test"] = (queries, y[: len(queries)])
    result, [draw] = everyk.bag(X, y, **options).sel(trial=0, rule="sum"), everyk.bag_draws(X, y, **options)
    for apart, own, support in zip(distances(queries, X), y, result.support.values, strict=False):
        order = np.argsort(apart, kind="stable")
        replicas = [order.repeat(counts[order]) for counts in draw.counts]
        shares = [
            estimate(
                list(zip(apart[rows].tolist(), rows.tolist(), strict=True)), y, [own], options["k"], options["ties"]
            )[own]
            for rows in replicas
        ]
        assert support[0] == pytest.approx(float(sum(shares) / len(shares)), abs=1e-12)


@pytest.mark.parametrize("ties", TIES)
def test_a_query_that_a_replica_does_not_fill_is_searched_deeper(monkeypatch, ties):
    depths = spy(monkeypatch, Index, "search", lambda self, queries, depth: depth)
    X, y = np.arange(2000.0)[:, None], np.arange(2000) // 3 % 2
    options = {"k": 1, "replicas": 400, "ties": ties, "draw": "10%", "copies": "vote"}
    [draw] = everyk.bag_draws(X, y, test=(X[:1], y[:1]), **options)
    # The query lies in the longest stretch that some replica left undrawn.
    drawn = max(map(np.flatnonzero, draw.counts), key=lambda rows: np.diff(rows).max())
    at = np.diff(drawn).argmax()
    assert_sum_agrees(X, y, np.array([[drawn[at : at + 2].mean()], [0.25]]), **options)
    assert len(set(depths)) > 1


@pytest.mark.parametrize("ties", TIES)
def test_replicas_count_collapsed_copies_row_by_row(monkeypatch, ties):
    collapsed = spy(monkeypatch, CollapsedSearcher, "search")
    X, y = noisy(MIN_ROWS_TO_COLLAPSE + 1)
    assert_sum_agrees(X.round(), y, X[:8].round(1), k=30, replicas=3, ties=ties)
    assert collapsed


@pytest.mark.parametrize(("replace", "size"), [(True, 900), (True, 40), (False, 300)])
def test_exact_weighs_far_ranks_as_the_distribution_does(replace, size):
    n, k = 900, 12
    y, nearer, taken = np.random.default_rng(0).integers(0, 2, n), np.arange(n + 1)[:, None], np.arange(k)
    options = {"k": k, "rules": ["exact"], "draw": size, "replace": replace, "replicas": 1}
    result = everyk.bag(np.arange(n)[:, None], y, test=(np.array([[-1]]), [1]), **options)
    chance = binom.pmf(taken, size, nearer / n) if replace else hypergeom.pmf(taken, n, nearer, size)
    assert result.support.sel(rule="exact").item() == pytest.approx(-np.diff(chance @ (k - taken)) @ y / k, abs=1e-12)


@pytest.mark.parametrize("replace", [True, False])
def test_draws_have_the_sizes_and_proportions_asked_for(replace):
    X, y = noisy(80, columns=8)[0], np.repeat([0, 1, 2], [56, 20, 4])
    options = {"sizes": ["50%"], "features": ["half"], "subspace": 2, "draw": "50%", "test_size": 15}
    draws = list(everyk.bag_draws(X, y, **options, stratify=True, replace=replace))
    assert len({tuple(draw.train) for draw in draws}) == len(draws) == 10
    for draw in draws:
        assert (len(set(draw.train)), len(set(draw.test) - set(draw.train)), len(set(draw.columns))) == (40, 15, 4)
        assert draw.subspaces.shape == (25, 2) and np.isin(draw.subspaces, draw.columns).all()
        assert (draw.counts.sum(axis=1) == 20).all() and (draw.counts.max() > 1) == replace
        assert len(np.unique(draw.counts, axis=0)) == 25
        for label in set(y[draw.train]):
            held = draw.counts[:, y[draw.train] == label].sum(axis=1)
            assert held.min() >= 1 and np.abs(held - (y[draw.train] == label).sum() / 2).max() <= 1


def test_folds_test_each_row_once():
    result = everyk.bag(*noisy(50), folds=4, replicas=2)
    assert (result.tested.sum("trial") == 1).all()
    assert (result.train_size + result.tested.sum("example") == 50).all()
