"""Weights of columns, the scales `rank` and `robust`, and `missing=category`, against distances worked out by hand."""

import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import rankdata
from sklearn.preprocessing import RobustScaler

import everyk
from everyk import EverykError
from everyk.metrics import transform
from everyk.registry import KINDS
from everyk.report.recipe import command as recipe
from everyk.scoring.runs import Run
from studies_in_small import OPTIONS, run, table

FRAME = table(90).dropna(subset="class").reset_index(drop=True)
FRAME["shape"] = np.random.default_rng(1).choice(np.array(["long", "round", None]), len(FRAME))
X, Y = FRAME.drop(columns="class"), FRAME["class"]
WEIGHTS = {"a": 3.0, "b": 0.0, "colour": 0.2, "shape": 2.5}
SKEWED = np.random.default_rng(2).lognormal(size=(70, 4)).round(1) * [1, 10, 100, 1000]


def assert_distances(graph, apart):
    np.testing.assert_allclose(graph.distance, np.sort(apart)[:, : graph.sizes["nth"]], rtol=1e-9, atol=1e-12)


def steps(missing):
    """(n, n, columns): each pair's scaled differences, with NaN at a gap that remains."""
    numeric, nominal = X[list("abc")], X[["colour", "shape"]]
    if missing != "max":
        numeric, nominal = (
            numeric.fillna(numeric.mean()),
            nominal.fillna(nominal.mode().iloc[0] if missing == "impute" else "?"),
        )
    numbers = (numeric / (numeric.max() - numeric.min())).to_numpy()
    codes = nominal.apply(lambda column: column.factorize()[0]).replace(-1, np.nan).to_numpy()
    return np.dstack([np.abs(numbers[:, None] - numbers), np.abs(codes[:, None] - codes).clip(max=1)])


@pytest.mark.parametrize("missing", ["impute", "category", "max"])
@pytest.mark.parametrize(("metric", "p"), [("euclidean", 2), ("manhattan", 1), ("chebyshev", np.inf), ("minkowski", 3)])
def test_weights_multiply_the_differences_of_numbers_categories_and_gaps(metric, p, missing):
    graph = everyk.neighbours(X, X, k=9, metric=metric, p=3 if p == 3 else None, weights=WEIGHTS, missing=missing)
    weighted = np.nan_to_num(steps(missing), nan=1) * [WEIGHTS.get(name, 1) for name in X]
    assert_distances(graph, np.linalg.norm(weighted, p, axis=2))


@pytest.mark.parametrize("filled", [False, True])
def test_gowers_distance_is_a_weighted_mean(filled):
    rows = X.fillna({**X[list("abc")].mean(), "shape": "other"}) if filled else X
    apart, weights = steps("category" if filled else "max"), [WEIGHTS.get(name, 1) for name in X]
    graph = everyk.neighbours(rows, rows, k=9, metric="gower", weights=WEIGHTS)
    assert_distances(graph, np.nansum(apart * weights, axis=2) / (~np.isnan(apart) * weights).sum(axis=2))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_the_scales_give_what_scaling_by_hand_gives(metric):
    ranks, options = rankdata(SKEWED, axis=0), {"k": 9, "metric": metric}
    for scale, scaled in {
        "rank": (ranks - ranks.min(axis=0)) / np.ptp(ranks, axis=0),
        "robust": RobustScaler().fit_transform(SKEWED),
        "none": SKEWED,
    }.items():
        graph = everyk.neighbours(SKEWED, scale=scale, weights={0: 4, "*": 0.5}, **options)
        assert_distances(graph, everyk.neighbours(scaled * [4, 0.5, 0.5, 0.5], **options).distance)


def test_ranks_are_interpolated_and_stay_level_beyond_the_ends():
    graph = everyk.neighbours([[1.0], [2], [2], [10], [1000]], [[6], [-50], [1e9]], k=5, scale="rank")
    ranks = np.array([0, 1.5, 1.5, 3, 4]) / 4
    assert_distances(graph, np.abs(ranks - np.array([[2.25 / 4], [0], [1]])))


def test_a_column_whose_quartiles_are_equal_goes_by_its_range():
    graph = everyk.neighbours([[0.0, 7]] * 7 + [[50, 7]], k=1, scale="robust")
    assert graph.distance[-1] == 1


def test_ranks_of_many_values_depend_on_no_order_and_no_pass(monkeypatch):
    rows, options = np.random.default_rng(0).lognormal(size=(3 * transform.KNOTS, 3)), {"k": 1, "scale": "rank"}
    graph = everyk.neighbours(rows, **options)
    ranks = (rankdata(rows, axis=0) - 1) / (len(rows) - 1)
    np.testing.assert_allclose(graph.distance, everyk.neighbours(ranks, k=1).distance, atol=4 / transform.KNOTS)
    monkeypatch.setattr(transform, "SORTED_VALUES", 2 * len(rows))
    np.testing.assert_array_equal(everyk.neighbours(rows[::-1], **options).distance[::-1], graph.distance)


def test_under_hamming_gaps_are_equal_if_they_are_a_category():
    graph = everyk.neighbours([[0, np.nan], [0, np.nan], [0, 1], [1, 1]], k=2, metric="hamming", missing="category")
    assert graph.distance[0].values.tolist() == [0, 0.5]


@pytest.mark.parametrize("kind", ["sweep", "local-k", "neighbours"])
def test_a_weight_of_nought_is_as_good_as_dropping_the_column(kind):
    options = OPTIONS[kind] | {"scale": "rank"} | ({"predictors": "local"} if kind == "local-k" else {})
    weighted, dropped = (run(kind, FRAME, options=options | own) for own in ({"weights": "B=0"}, {"drop": "b"}))
    name = "distance" if kind == "neighbours" else "predicted"
    np.testing.assert_array_equal(weighted[name], dropped[name])


@pytest.mark.parametrize("kind", KINDS)
def test_weights_reach_every_study(kind):
    plain, weighted = (
        run(kind, FRAME, options=OPTIONS[kind] | {"scale": "rank"} | own) for own in ({}, {"weights": "colour=50"})
    )
    assert not weighted.drop_vars("projection", errors="ignore").equals(plain.drop_vars("projection", errors="ignore"))


def test_weights_travel_through_flags_stores_graphs_and_estimators(command):
    frame = FRAME.rename(columns={"a": "width, in mm"})
    frame.to_csv("insects.csv", index=False)
    weights = {"width, in mm": 3.0, "*": 0.5}
    result = everyk.sweep("insects.csv", k=[3], rules="inverse", weights=pd.Series(weights), scale="rank")
    command(*shlex.split(recipe(Run(result)))[1:], "--out", "s.zarr")
    assert everyk.open_store("s.zarr").support.equals(result.support)
    assert (
        "other settings (weights)"
        in command(
            "sweep", "insects.csv", "--k", 3, "--rules", "inverse", "--scale", "rank", "--out", "s.zarr", code=2
        ).err
    )
    graph = everyk.neighbours("insects.csv", k=3, weights=weights, scale="rank")
    assert everyk.sweep(graph, Y, rules="inverse").support.sel(k=[3]).equals(result.support)
    rows, model = frame.drop(columns="class"), everyk.EveryKClassifier(3, "inverse", weights=weights, scale="rank")
    shares = everyk.predict(frame, rows[:9], from_=result).filter(like="p_")
    np.testing.assert_allclose(model.fit(rows, Y).predict_proba(rows[:9]), shares)


def test_a_column_of_vectors_has_one_name():
    frame = pd.DataFrame({"v": list(SKEWED[:, :3]), "w": SKEWED[:, 3]})
    graph = everyk.neighbours(frame, k=3, scale="none", weights={"v[1]": 0, "v": 2})
    assert_distances(graph, everyk.neighbours(SKEWED * [2, 0, 2, 1], k=3).distance)


def test_sparse_rows_are_written_out_for_them():
    rows = np.where(np.random.default_rng(0).random((60, 200)) < 0.02, SKEWED[:60, :1], 0)
    for options in ({"scale": "rank"}, {"weights": {3: 9}}):
        assert everyk.neighbours(csr_array(rows), **options).distance.equals(
            everyk.neighbours(rows, **options).distance
        )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights": "color=2"}, r"no feature 'color'\. Did you mean 'colour'"),
        ({"weights": "a=-1"}, "'a' has the weight '-1'"),
        ({"weights": {"a": np.nan}}, "'a' has the weight nan"),
        ({"weights": "a=1,a=2"}, "named twice"),
        ({"weights": "*=0"}, "every column has the weight 0"),
        ({"weights": [1, 2]}, "does not name its columns"),
        ({"weights": "a"}, "is not understood"),
        ({"weights": "distance"}, "use the rule 'inverse'"),
        ({"weights": "a=2", "metric": "hamming"}, "hamming takes no weights"),
    ],
)
def test_bad_weights_are_refused(options, words):
    with pytest.raises(EverykError, match=words):
        everyk.sweep(X, Y, **options)
