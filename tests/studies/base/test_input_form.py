"""What cosine makes of rows of zeros, and of columns of true and false."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import cosine_distances

import everyk
from everyk import EverykError


def with_empty_rows(n, d=6):
    X = np.random.default_rng(0).normal(size=(n, d))
    X[3::10] = 0
    return X


def test_all_empty_rows_are_counted_and_the_way_on_is_named():
    with pytest.raises(EverykError, match=r"Row 3 .* 8 of its 80 rows are: 3, 13, .*3 more.*empty_rows"):
        everyk.neighbours(with_empty_rows(80), metric="cosine")


@pytest.mark.parametrize(("n", "k"), [(40, 39), (1600, 5)])
def test_a_kept_empty_row_is_one_away_from_all(n, k):
    X = with_empty_rows(n)
    graph = everyk.neighbours(X, metric="cosine", empty_rows="keep", k=k)
    apart = cosine_distances(X) + np.diag(np.full(n, np.inf))
    np.testing.assert_array_equal(graph.neighbour, apart.argsort(kind="stable")[:, :k])
    np.testing.assert_allclose(graph.distance, np.sort(apart)[:, :k], atol=1e-9)
    assert f"every other row: {n // 10}." in graph.attrs["notes"]


def test_an_empty_new_row_gets_the_shares_of_the_classes():
    X, y = with_empty_rows(40), np.arange(40) % 4 == 0
    model = everyk.EveryKClassifier(k=3, rules="majority", metric="cosine", empty_rows="keep").fit(X, y)
    np.testing.assert_allclose(model.predict_proba(np.zeros((1, 6))), [[0.75, 0.25]])


def test_a_boolean_frame_gives_what_its_array_gives():
    X, y = np.random.default_rng(0).random((60, 12)) < 0.5, np.arange(60) % 3
    X[:, 0], X[:40, 1], X[:40, 2] = True, False, True  # The training rows do not show both values.
    frame = pd.DataFrame(X)
    assert everyk.sweep(frame, y, metric="cosine").equals(everyk.sweep(X, y, metric="cosine"))
    found = [everyk.NeighboursTransformer(metric="cosine").fit(A[:40]).kneighbors(A[40:]) for A in (frame, X)]
    np.testing.assert_array_equal(*found)
