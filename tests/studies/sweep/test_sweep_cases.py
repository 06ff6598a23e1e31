"""Small inputs that trip other kNN tools, each with its right result."""

import numpy as np
import pandas as pd
import pytest

import everyk
from everyk.search.searcher import Searcher
from peak_memory import peak_of
from spying import spy
from studies.awkward import CLASS_RULES


def asked(values, labels, query, dtype=float, **options):
    """The sweep of one query, of the first row's class."""
    train, test = (np.array(rows, dtype).reshape(n, -1) for rows, n in ((values, len(labels)), (query, 1)))
    return everyk.sweep(train, list(labels), test=(test, [labels[0]]), **options, copies="vote").isel(example=0)


def winners(result):
    names = result.class_name.values.tolist()
    return {names[code] if code >= 0 else None for code in result.predicted.values.ravel()}


@pytest.mark.parametrize(("values", "labels"), [([-1, 1], "ab"), ([1, -1], "ba")])
def test_row_order_decides_only_when_asked_to(values, labels):
    assert winners(asked(values, labels, 0, k=1)) == {None}
    assert winners(asked(values, labels, 0, k=1, ties="order")) == {labels[0]}


@pytest.mark.parametrize("labels", ["zb", "bz"])
def test_the_nearer_class_wins_a_tied_vote_whatever_its_name(labels):
    assert winners(asked([1, 2], labels, 0, k=2)) == {labels[0]}


def test_a_smaller_k_is_a_prefix_even_inside_a_tie():
    for largest in (2, 3):
        result = asked([1, -1, 1, -1], "baaa", 0, k=[2, largest]).sel(k=2)
        assert winners(result) == {"a"}
        assert (result.support == 0.25).all()


def test_leave_one_out_skips_a_row_by_its_number_not_its_copy():
    result = everyk.sweep(np.array([[0], [0], [5], [5], [9], [9]]), list("ababab"), k=1)
    assert not result.correct.any()
    assert result.neighbour.values.ravel().tolist() == [1, 0, 3, 2, 5, 4]


def test_a_large_tie_is_counted_whole_and_searched_once(monkeypatch):
    pairs = spy(monkeypatch, Searcher, "search", lambda index, queries, *rest: len(queries[0]) * len(index.points[0]))
    result = everyk.sweep(np.ones((5000, 1)), ["b"] * 2000 + ["a"] * 3000, k=1)
    assert winners(result) == {"a"}
    np.testing.assert_allclose(result.support[:, 0, 0], np.repeat([1999 / 4999, 2999 / 4999], [2000, 3000]))
    assert 0 < sum(pairs) < 5000


@pytest.mark.parametrize(("offset", "dtype"), [(1e4, np.float32), (1e9, float)])
@pytest.mark.parametrize("elsewhere", [[], [-1, -2, -3]])
def test_large_offsets_do_not_cancel(offset, dtype, elsewhere):
    values = [offset + 3, offset + 1, *(value - offset for value in elsewhere)]
    result = asked(values, "abaaa"[: len(values)], offset, dtype, k=[1, 2])
    assert result.distance.values.tolist() == [1, 3]
    assert winners(result) == {"b"}


def test_decimals_that_are_equally_far_tie():
    assert winners(asked([0.1, 0.3], "ab", 0.2, k=1)) == {None}


def test_a_copy_outvotes_all_others_under_inverse():
    result = asked([0, 0.1, 0.2], "abb", 0, k=3, rules=["inverse", "inverse-square"])
    assert winners(result) == {"a"}
    assert (result.support == 1).all()


@pytest.mark.parametrize("columns", [1, 2, 3, 40, 768])
def test_parallel_rows_are_at_cosine_distance_zero(columns):
    vector, multiples = np.random.default_rng(0).random(columns), [1, 1, 2, 3, 49, 0.1, 1e140, 1e-160, 1e-250]
    result = asked(np.outer(multiples, vector), "abababbab", vector, metric="cosine")
    assert (result.distance == 0).all()
    assert result.neighbour.values.tolist() == list(range(9))


def test_softmax_does_not_underflow_far_away():
    result = asked([101, 100], "ab", 0, k=2, rules=["softmax"])
    assert winners(result) == {"b"}
    assert result.support.item() == pytest.approx(1 / (1 + np.exp(1 / 0.07)))


@pytest.mark.parametrize("scale", ["minmax", "standard"])
@pytest.mark.parametrize("unit", [1e-250, 1e-160, 1e140])
def test_scaling_takes_out_any_unit(scale, unit):
    values = np.array([1.0, 2, 4, 9])
    size = np.ptp(values) if scale == "minmax" else values.std()
    np.testing.assert_allclose(asked(values * unit, "abab", 0, scale=scale).distance, values / size, rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-140, 1e-160, 1e-300])
def test_tiny_differences_are_not_lost_in_their_squares(unit):
    result = asked(np.array([[5, 12], [3, 4], [0, 0]]) * unit, "abb", [0, 0])
    np.testing.assert_allclose(result.distance, np.array([0, 5, 13]) * unit, rtol=1e-9)


def test_a_tiny_range_beside_an_outlier_loses_no_row():
    values = [[1e100, 1e-250], [4, 0], [3, 0], [2, 0], [1, 0], [0, 0]]
    assert asked(values, "ababab", [0, 0], scale="minmax", k=3).neighbour.values.tolist() == [5, 4, 3]


@pytest.mark.parametrize("ties", ["share", "order"])
def test_distances_that_overflow_still_vote(ties):
    result = asked([0, 1e-200, 2e-200], "aab", 1e140, scale="minmax", k=3, rules=CLASS_RULES, ties=ties)
    by_place = ["rank", "optimal"] * (ties == "order")
    np.testing.assert_allclose(result.support.drop_sel(rule=by_place), 2 / 3)


def test_gower_mixes_columns_and_takes_an_unseen_category():
    train = pd.DataFrame({"colour": ["red", "blue"], "size": [0, 10]})
    test = pd.DataFrame({"colour": ["green"], "size": [2]})
    result = everyk.sweep(train, ["a", "b"], test=(test, ["a"]), metric="gower")
    np.testing.assert_allclose(result.distance, [[0.6, 0.9]], rtol=1e-9)


def test_no_category_is_imputed_where_training_has_none():
    X = pd.DataFrame({"size": [1.0, 1, 1, 1, 1, 1], "colour": ["blue", "red", None, None, None, None]})
    result = everyk.sweep(X, list("ababab"), group=[0, 0, 1, 1, 1, 1], folds=2, k=1)
    assert result.distance[:2, 0].values.tolist() == [1, 1]


def test_a_column_that_training_lacks_does_not_turn_a_query():
    assert asked([[1, np.nan], [-1, np.nan]], "ab", [1, 5], metric="cosine").distance.values.tolist() == [0, 2]


def test_a_query_with_a_gap_keeps_its_place():
    train, test = np.array([[0.0], [4], [11]]), np.array([[10], [np.nan], [1]])
    result = everyk.sweep(train, list("abc"), test=(test, list("cba")), k=1)
    assert result.example.values.tolist() == [0, 1, 2]
    assert result.neighbour.values.ravel().tolist() == [2, 1, 0]


@pytest.mark.parametrize("names", [[7, 5000], ["007", "NA", "None"]])
def test_class_names_come_back_as_given(names):
    result = everyk.sweep(np.arange(len(names)).repeat(2)[:, None], np.repeat(names, 2), k=1)
    assert result.class_name.values.tolist() == names
    assert result.correct.all()


def test_a_class_unseen_in_training_is_wrong():
    result = everyk.sweep(np.array([[0], [1]]), ["a", "c"], test=(np.array([[0], [0]]), ["a", "b"]), k=1)
    assert result.correct[:, 0, 0].values.tolist() == [True, False]
    assert winners(result) == {"a"}
    assert (result.support[1] == 0).all()


def test_k_may_reach_all_other_rows_and_no_further():
    X, y = np.arange(5)[:, None], list("aabbb")
    assert everyk.sweep(X, y, k=4).support[:, 0, 0].values.tolist() == [0.25, 0.25, 0.5, 0.5, 0.5]
    with pytest.raises(everyk.EverykError, match=r"k=5 .* 4 or less"):
        everyk.sweep(X, y, k=5)
    default = everyk.sweep(X, y)
    assert default.k.values.tolist() == [1, 2, 3, 4]
    assert "Only 4 rows" in default.attrs["notes"]


def test_random_tie_breaks_are_fair_and_follow_the_seed():
    test = (np.zeros((900, 1)), ["a"] * 900)
    first, again, other = (
        everyk.sweep(np.ones((3, 1)), list("abc"), test=test, k=3, vote_ties="random", seed=seed).predicted[:, 0, 0]
        for seed in (0, 0, 1)
    )
    assert np.abs(np.bincount(first) - 300).max() < 60
    assert (first == again).all()
    assert 0.25 < (first == other).mean() < 0.42


def test_many_levels_and_classes_take_little_memory():
    rng, n = np.random.default_rng(0), 10_000
    X = pd.DataFrame({"code": [f"c{level}" for level in range(n)], "size": rng.random(n)})
    y = np.char.add("class", (np.arange(n) % 1000).astype(str))
    options = {"k": [1, 5], "workers": 1, "nominal": ["code"]}
    everyk.sweep(X[::100], y[::100], **options)  # Loading the kernels is not what is measured.
    result, peak = peak_of(lambda: everyk.sweep(X, y, **options))
    assert result.distance.min() >= 1
    assert peak < n * 1000 * 4  # One float32 for each row and class; one for each row and level is ten times that.
