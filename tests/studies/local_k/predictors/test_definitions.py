"""The quick code against scikit-learn, or against the definition written out."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

from everyk.studies.local_k import predictors
from everyk.studies.local_k.predictors import regression
from everyk.studies.local_k.predictors.contract import Targets
from everyk.studies.local_k.predictors.neighbourhoods import PerClass
from everyk.studies.local_k.predictors.regression import MAX_BASIS_COLUMNS, Basis, Ridge, round_to_k
from studies.local_k.predictors.planted import K, noise, plant


@pytest.fixture(scope="module")
def case():
    return plant(lambda rows: noise(rows, 0.08), n=250, n_classes=4)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("width", [3, 50], ids=["primal", "dual"])
def test_ridge_agrees_with_scikit_learn(degree, width):
    rng = np.random.default_rng(0)
    x, new, y = rng.random((40, width)), rng.random((33, width)), rng.random(40)
    x -= x.mean(axis=0)

    def terms(x):
        return x if degree == 1 else np.c_[x, (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)]

    peer = RidgeCV([0.3], store_cv_results=True).fit(terms(x), y)
    ridge = Ridge.factorise(x, degree)
    polynomial = ridge.solve(y, 0.3)
    np.testing.assert_allclose(polynomial(new), peer.predict(terms(new)))
    np.testing.assert_allclose((ridge.leave_one_out(y, np.array(0.3)) - y) ** 2, peer.cv_results_[:, 0])
    assert polynomial(new).tolist() == [polynomial(row[None])[0] for row in new]


def test_ridge_multiplies_many_indicators_as_a_sparse_matrix():
    rng = np.random.default_rng(0)
    x, y = np.c_[rng.random(300), np.eye(40)[rng.integers(40, size=300)]], rng.random((2, 300))
    ridge = Ridge.factorise(x := x - x.mean(axis=0), 1)
    assert ridge.operator is not ridge.vectors
    np.testing.assert_allclose(ridge.fitted(y, np.array(0.3)), RidgeCV([0.3]).fit(x, y.T).predict(x).T)


def test_a_fit_with_too_many_terms_and_rows_takes_some_rows(monkeypatch):
    monkeypatch.setattr(regression, "MAX_ORDER", 15)
    case = plant(lambda rows: np.where(rows.nominal[:, :1], 9, 41) == K, n=100, p=0, levels=(2, 2, 2))
    assert case.accuracy("quadratic") == 1


def test_the_basis_keeps_the_commonest_of_many_categories(case):
    codes = np.r_[np.repeat(np.arange(10_000), 2), np.full(50, 9_999)].astype(np.int32)
    basis = Basis.fit(replace(case.held_out[np.zeros(len(codes), int)], nominal=codes[:, None]))
    assert len(basis) == MAX_BASIS_COLUMNS
    assert 9_999 in basis.code


def test_the_nearest_good_k(case):
    targets = Targets.select(case.training)
    values = np.random.default_rng(0).integers(-10, 120, len(targets.good)) / 2
    expected = [min(K[good], key=lambda k: abs(k - value)) for good, value in zip(targets.good, values, strict=True)]
    assert targets.nearest(values).tolist() == expected


def test_a_value_goes_to_the_nearest_k_and_of_two_the_smaller():
    assert round_to_k(np.array([1, 3, 11]), np.array([-np.inf, 2, 2.1, 7, 7.1, 99])).tolist() == [0, 0, 1, 1, 2, 2]


def test_nearest_passes_over_rows_without_a_good_k(case):
    good = case.training.good
    assert not good[case.held_out.neighbour[:, 0]].any(axis=1).all()
    expected = [next(good[row].argmax() for row in near if good[row].any()) for near in case.held_out.neighbour]
    assert predictors.fit("nearest", case.training)(case.held_out, case.training).k_index.tolist() == expected


@pytest.mark.parametrize("name", ["local", "local-pruned"])
def test_local_counts_the_lists_of_its_neighbours(name, case):
    model, good = predictors.fit(name, case.training), case.training.good
    ranked = sorted(range(len(K)), key=lambda k: -good[:, k].sum())
    least = good.sum(axis=0)[model.allowed].min()
    assert model.allowed.all() == (name == "local")
    lists = [[k for k in ranked if row[k]] for row in good]
    lists = [[k for k in own if good[:, k].sum() >= least] or own[:1] for own in lists]
    expected = [
        max(ranked, key=lambda k: sum(k in lists[row] for row in near[: model.size]))
        for near in case.held_out.neighbour
    ]
    assert model(case.held_out, case.training).k_index.tolist() == expected


def test_per_class_takes_the_largest_share_and_of_equals_the_nearest(case):
    k_index = np.array([1, 4, 1, 7])
    expected = [
        max(labels, key=lambda code: np.mean(labels[: K[k_index[code]]] == code))
        for labels in case.training.label[case.held_out.neighbour[:, :15]]
    ]
    assert PerClass(k_index)(case.held_out, case.training).predicted.tolist() == expected


def test_per_class_stops_where_no_change_of_one_k_gains_a_row(case):
    training = case.training

    def right(k_index):
        return np.sum(PerClass(k_index)(training.rows, training).predicted == training.label)

    found = predictors.fit("per-class", training).k_index
    assert right(found) == max(right(np.where(np.arange(4) == c, k, found)) for c in range(4) for k in range(len(K)))
