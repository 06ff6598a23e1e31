"""Full rankings, measured or multiplied, against NumPy's sort of the exact distances."""

import numpy as np
import pytest
from scipy.stats import rankdata

from everyk.search.full_ranking import ProductRanking, can_rank_by_products, measure_all, rank_all
from everyk.studies.base.request import Request

ROWS = {
    "plain": lambda X: X,
    "whole numbers": lambda X: X.round(),
    "tenths, which tie only once rounded": lambda X: (2 * X).round() / 10 + 0.3,
    "copies, some nearly": lambda X: X[np.arange(len(X)) % 40] + 1e-13 * X * (X[:, :1] > 0),
    "multiples": lambda X: X[np.arange(len(X)) % 40] * np.arange(1, len(X) + 1)[:, None],
    "clusters far apart": lambda X: X + 1e8 * np.sign(X[:, :1]),
    "one pair very close, and one row very far": lambda X: np.vstack(
        [X[:1] * 1e-99, X[1:2] * 1e-99, 1e90 * X[2], X[3:] + 99]
    ),
    "tiny": lambda X: X * 1e-160,
    "huge": lambda X: X * 2e149,
}


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("rows", ROWS)
def test_every_row_has_its_place_and_its_ties(rows, metric):
    X, group = ROWS[rows](np.random.default_rng(0).normal(size=(300, 40))), np.arange(300, dtype=np.int32) // 3
    fitted = Request("neighbours", X, {"metric": metric}).study_data()[0].metric
    assert can_rank_by_products(fitted)
    points, exact = fitted.points(X, group), np.empty((300, 300))
    measure_all(fitted, points, points, exact)
    allowed = group[:, None] != group
    expected = rankdata(np.where(allowed, exact, np.inf), "min", axis=1)
    for ranking in (rank_all(exact.copy(), group, group), ProductRanking(fitted, points).rank(points)):
        listed, places = ranking.row[:, :297], rankdata(ranking.distance, "min", axis=1)
        assert (np.sort(listed) == allowed.nonzero()[1].reshape(300, 297)).all()
        assert (ranking.row[:, 297:] == -1).all()
        assert (np.diff(places) >= 0).all()
        np.testing.assert_array_equal(places[:, :297], np.take_along_axis(expected, listed, axis=1))
