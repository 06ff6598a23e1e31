"""Bits, places, given distances and correlation in every study, against SciPy; and what each refuses or warns of."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances
from sklearn.model_selection import cross_val_predict

import everyk
from everyk import EveryKClassifier, EverykError
from everyk.metrics.distances import METRICS
from everyk.options import choices
from studies.awkward import assert_same

RNG = np.random.default_rng(0)
N = 60
X, Y = RNG.normal(size=(N + 12, 5)), RNG.integers(0, 3, N + 12)
BITS = RNG.random((N + 12, 70)) < 0.1
BITS[[3, 8, 65]] = False
PLACES = RNG.uniform([-90, -180], [90, 180], (N + 12, 2))
D = cdist(X[:N], X[:N])
CASES = {
    "jaccard": (BITS, lambda a, b: cdist(a, b, "jaccard")),
    "hamming": (BITS, lambda a, b: cdist(a, b, "hamming")),
    "correlation": (X, lambda a, b: cdist(a, b, "correlation")),
    "haversine": (PLACES, lambda a, b: 6371.0088 * haversine_distances(np.radians(a), np.radians(b))),
}
"""Rows, and their distances by another library."""


def changed(matrix, row, column, value):
    matrix = matrix.astype(float)
    matrix[row, column] = value
    return matrix


def notes(result):
    return " ".join(json.loads(result.attrs["notes"]))


def assert_alike(ours, given):
    """The same answers. Two formulas may round a distance apart, and pictures and draws depend on the columns."""
    others = {"projection", "first_copy", "train_first_copy", "tied", "vetoed", "n_features", "by_chance"}
    for name in ours.data_vars.keys() - others:
        np.testing.assert_allclose(ours[name], given[name], rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("metric", CASES)
def test_every_study_gives_what_it_gives_for_scipys_distances(metric):
    rows, apart = CASES[metric]
    (train, new), (square, later), (y, y_new) = (np.split(each, [N]) for each in (rows, apart(rows, rows[:N]), Y))
    graph = everyk.neighbours(train, new, k=9, metric=metric)
    np.testing.assert_allclose(graph.distance, np.sort(later)[:, :9], rtol=1e-9)
    assert_alike(graph, everyk.neighbours(square, later, k=9, metric="precomputed"))
    for study, options in (
        (everyk.sweep, {"group": np.arange(N) // 2, "block": 25}),
        (everyk.sweep, {"folds": 3, "class_weight": "balanced"}),
        (everyk.bag, {"folds": 3, "rules": "exact"}),
        (everyk.local_k, {"folds": 2, "k": "1-5", "predictors": "local,enemy"}),
    ):
        options["copies"] = "vote"  # A matrix has no features by which to judge the empty rows, which are identical.
        assert_alike(study(train, y, metric=metric, **options), study(square, y, metric="precomputed", **options))
    held_out = everyk.sweep(train, y, test=(new, y_new), metric=metric, copies="vote")
    assert_alike(held_out, everyk.sweep(square, y, test=(later, y_new), metric="precomputed", copies="vote"))
    for name, fitted, asked in ((metric, train, new), ("precomputed", square, later)):
        predicted = everyk.predict((fitted, y), asked, k=3, metric=name).distance
        model = everyk.NeighboursTransformer(9, metric=name).fit(fitted)
        np.testing.assert_allclose(predicted, graph.distance[:, 0], rtol=1e-9)
        np.testing.assert_array_equal(model.kneighbors(asked)[1], graph.neighbour)


@pytest.mark.parametrize("metric", ["tanimoto", "hamming", "correlation"])
def test_drawn_columns_are_those_that_count(metric):
    rows, options = X if metric == "correlation" else BITS, {"metric": metric, "repeats": 1, "features": 4, "k": 3}
    (draw,) = everyk.bag_draws(rows, Y, **options)
    options["copies"] = "vote"  # Copies are judged by all columns.
    scrambled = rows[::-1].copy()
    scrambled[:, draw.columns] = rows[:, draw.columns]
    assert_same(everyk.bag(rows, Y, **options), everyk.bag(scrambled, Y, **options))


def test_minkowski_at_one_and_two_is_the_named_metric():
    for p, name in ((1, "manhattan"), (2, "euclidean")):
        assert_same(everyk.sweep(X, Y, metric="minkowski", p=p), everyk.sweep(X, Y, metric=name))


@pytest.mark.parametrize("size", [1e-140, 1e140])
def test_powers_neither_overflow_nor_vanish(size):
    found = everyk.neighbours(X * size, k=3, metric="minkowski", p=7.5).distance
    np.testing.assert_allclose(found, size * np.sort(cdist(X, X, "minkowski", p=7.5))[:, 1:4], rtol=1e-9)


def test_a_frame_of_flags_is_its_bits_and_is_not_scaled():
    for metric in ("tanimoto", "hamming"):
        result = everyk.sweep(pd.DataFrame(BITS), Y, metric=metric)
        assert_alike(result, everyk.sweep(BITS, Y, metric=metric))
        assert json.loads(result.attrs["settings"])["scale"] == "none"


@pytest.mark.parametrize(("share", "name"), [(0.02, "lists of bits"), (0.3, "packed bits")])
def test_the_back_end_follows_the_share_of_bits(share, name):
    bits = np.random.default_rng(0).random((300, 512)) < share
    assert name in str(everyk.neighbours(bits, metric="tanimoto", dry_run=True))


def test_a_kept_index_of_bits_takes_later_gaps_and_third_values():
    new = changed(changed(BITS[N:], slice(None), 2, 0.1), slice(None, None, 2), 5, np.nan)
    for missing, filled in (("max", new), ("impute", np.nan_to_num(new))):
        model = everyk.NeighboursTransformer(metric="hamming", missing=missing).fit(BITS[:N])
        model.kneighbors(BITS[N:])
        np.testing.assert_allclose(model.kneighbors(new)[0], np.sort(cdist(filled, BITS[:N], "hamming"))[:, :5])


def test_poles_the_date_line_and_equal_steps_are_exact():
    places = [[90, 0], [90, 77], [10, 180], [10, -180], [51.5, 0.3], [51.5, 0.1], [51.5, 0.2], [-10, 0]]
    distance = everyk.neighbours(np.array(places), k=7, metric="haversine").distance.values
    assert distance[0, 0] == distance[2, 0] == 0
    assert distance[6, 0] == distance[6, 1] == pytest.approx(6.922, abs=1e-3)
    assert distance[2, -1] == pytest.approx(np.pi * 6371.0088)


def test_named_columns_may_have_the_longitude_first():
    frame = pd.DataFrame(PLACES[:, ::-1], columns=["pickup_lon", "Latitude"])
    assert_same(everyk.sweep(frame, Y, metric="haversine"), everyk.sweep(PLACES, Y, metric="haversine"))


def test_constant_rows_can_be_kept():
    graph = everyk.neighbours(changed(X, [4, 9], slice(None), 0.1), metric="correlation", empty_rows="keep")
    assert (graph.distance[[4, 9]] == 1).all()
    assert "Constant rows, each 1 away from every other row: 2." in notes(graph)


def test_a_matrix_on_disk_is_read_in_parts_and_skips_unlabelled_rows(tmp_path):
    np.save(tmp_path / "apart.npy", D)
    y = np.where(np.isin(np.arange(N), [0, 17, N - 1]), None, Y[:N])
    given = everyk.sweep(tmp_path / "apart.npy", y, metric="precomputed", block=16)
    assert_alike(given, everyk.sweep(X[:N], y))


def test_equal_rows_of_a_matrix_need_not_have_equal_columns():
    apart = np.tile([3.0, 1, 2, 1, -0.0], (5, 1))
    graph = everyk.neighbours(apart, k=2, metric="precomputed")
    assert graph.neighbour.values.tolist() == [[4, 1], [4, 3], [4, 1], [4, 1], [1, 3]]
    y, options = list("aabba"), {"k": "1-2", "copies": "vote"}
    assert_alike(everyk.sweep(graph, y, **options), everyk.sweep(apart, y, metric="precomputed", **options))


def test_cross_validation_splits_a_matrix_both_ways():
    given = cross_val_predict(EveryKClassifier(3, metric="precomputed"), D, Y[:N], cv=2)
    np.testing.assert_array_equal(given, cross_val_predict(EveryKClassifier(3), X[:N], Y[:N], cv=2))


NAMED = pd.DataFrame(D).add_prefix("s").assign(name=[f"s{at}" for at in range(N)])
REFUSED = {
    "has 60 rows and 59 columns": (D[:, 1:], {"metric": "precomputed"}),
    "has 59 rows and 60 columns": (D[1:], {"metric": "precomputed"}),
    "column '7', row 3 is negative, -1e-16": (changed(D, 3, 7, -1e-16), {"metric": "precomputed"}),
    r"column '7', row 3 is missing \(NaN\)": (changed(D, 3, 7, np.nan), {"metric": "precomputed"}),
    "column '7', row 3 is inf.* large distance": (changed(D, 3, 7, np.inf), {"metric": "precomputed"}),
    "the new rows, column '0', row 0 is negative": (D, {"metric": "precomputed", "test": (D - 1, Y[:N])}),
    "nominal column 'name'.*id": (NAMED.assign(name=np.resize(["u", "v"], N)), {"metric": "precomputed"}),
    "in another order": (NAMED[::-1], {"metric": "precomputed", "id": "name"}),
    "two columns, latitude and longitude, and data has 5": (X, {"metric": "haversine"}),
    "column '0', row 2 is 91. .*latitude": (changed(PLACES, 2, 0, 91), {"metric": "haversine"}),
    "column '1', row 2 is missing": (changed(PLACES, 2, 1, np.nan), {"metric": "haversine"}),
    "row 2 is missing.*hamming": (changed(BITS, 2, 1, np.nan), {"metric": "tanimoto"}),
    "nominal column 'name'.*hamming": (NAMED.assign(name=np.resize(["u", "v"], N)), {"metric": "tanimoto"}),
    "Row 4 .* constant.* 2 of its 72 rows": (changed(X, [4, 9], slice(None), 0.1), {"metric": "correlation"}),
    "p: .*greater than 0": (X, {"metric": "minkowski", "p": 0}),
    "p=0.001 is too small for 5 columns.* 0.007 or more": (X, {"metric": "minkowski", "p": 0.001}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_unsuited_input_is_refused_by_name(message):
    rows, options = REFUSED[message]
    with pytest.raises(EverykError, match=message):
        everyk.sweep(rows, Y[: len(rows)], **options)


def test_a_fault_in_a_file_is_found_as_it_is_read(tmp_path):
    np.save(tmp_path / "apart.npy", changed(D, 50, 2, -3))
    with pytest.raises(EverykError, match="In apart, column '2', row 50 is negative, -3"):
        everyk.neighbours(tmp_path / "apart.npy", metric="precomputed")


@pytest.mark.parametrize("option", ["features", "subspace"])
def test_bagging_draws_no_columns_of_places_or_distances(option):
    for rows, metric in ((PLACES[:N], "haversine"), (D, "precomputed")):
        with pytest.raises(EverykError, match=f"{metric} needs all its columns"):
            everyk.bag(rows, Y[:N], metric=metric, **{option: "half"})


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (D + np.triu(D), {}, "looks like a matrix of distances"),
        (np.exp(-20 * D / D.max()) ** 0.2 - np.eye(N), {}, "looks like a matrix of distances"),
        (np.corrcoef(X), {}, "looks like a matrix of similarities"),
        (X[:, :2] @ X[:, :2].T, {}, "looks like a matrix of similarities"),
        (np.exp(-D), {"metric": "precomputed"}, "looks like similarities"),
        (np.radians(PLACES), {"metric": "haversine"}, "looks like radians"),
        (np.packbits(np.random.default_rng(0).random((N, 256)) < 0.1, axis=1), {"metric": "tanimoto"}, "packed"),
    ],
)
def test_rows_in_the_form_for_another_metric_are_refused(rows, options, message):
    with pytest.raises(EverykError, match=message):
        everyk.sweep(rows, Y[: len(rows)], k=1, **options)


@pytest.mark.parametrize(
    ("rows", "options", "metric"),
    [
        (D, {}, "precomputed"),
        (D**2, {}, "precomputed"),
        (NAMED, {"id": "name"}, "precomputed"),
        (D, {"metric": "euclidean"}, "euclidean"),
        (RNG.random((N, N)), {}, "euclidean"),
        (np.eye(N), {}, "euclidean"),
    ],
)
def test_a_matrix_of_distances_is_precomputed_unless_a_metric_is_given(rows, options, metric):
    found = everyk.neighbours(rows, k=3, **options)
    assert f'"metric": "{metric}"' in found.attrs["settings"] and found.attrs["warnings"] == "[]"
    if metric == "precomputed":
        np.testing.assert_array_equal(found.neighbour, D.argsort(axis=1)[:, 1:4])


@pytest.mark.parametrize(
    "names", ["pickupLon pickupLat", "lon1 lat1", "Longtitude Lattitude", "GPSLON GPSLAT", "x y", "lng_x lat_x"]
)
def test_names_tell_the_longitude_from_the_latitude(names):
    places = pd.DataFrame([[24.5, 60], [25.5, 60]], columns=names.split())
    for rows in places, places.iloc[:, ::-1]:
        assert everyk.neighbours(rows, metric="haversine", k=1).distance[0, 0] == pytest.approx(55.6, abs=0.01)


def test_each_name_has_its_entry():
    assert list(METRICS) == list(choices.METRICS)


def test_an_estimator_takes_no_distances_for_features():
    with pytest.raises(EverykError, match="metric='precomputed'"):
        everyk.EveryKClassifier(k=1).fit(D, Y[:N])
