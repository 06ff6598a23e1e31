"""The estimators' groups, and the roles that `load` remembered."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import everyk
from everyk import EverykError

each_estimator = pytest.mark.parametrize(
    ("estimator", "task"), [(everyk.EveryKClassifier, "classification"), (everyk.EveryKRegressor, "regression")]
)


def visits():
    """The features are noise, and each patient has one outcome."""
    rng, patient = np.random.default_rng(0), np.arange(60) // 4
    frame = pd.DataFrame(rng.random((60, 2)), columns=["a", "b"])
    described = {"patient": [f"p{each}" for each in patient], "day": rng.integers(20, size=60), "site": patient % 3}
    return frame.assign(**described, visit=np.arange(60), outcome=rng.integers(2, size=15)[patient])


@each_estimator
@pytest.mark.parametrize("roles", [{"group": "patient"}, {"time": "day", "id": "visit"}, {"fold_column": "site"}])
def test_remembered_roles_are_no_features_and_decide_who_votes(estimator, task, roles):
    others = {"patient", "day", "site", "visit"} - {*roles.values()}
    X, y = everyk.load(visits(), task=task, drop=others, **roles)
    model = pickle.loads(pickle.dumps(estimator(k="1-5").fit(X, y)))
    expected = everyk.sweep(X, y, task=task, k="1-5", scale=model.scale_)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    np.testing.assert_array_equal(model.sweep_.neighbour, expected.neighbour)
    plain = (
        estimator(k=model.k_, rules=model.rule_, scale=model.scale_).fit(X[["a", "b"]], y).predict(X[["a", "b"]] + 0.01)
    )
    for batch in (X, X[["a", "b"]]):
        np.testing.assert_array_equal(model.predict(batch.assign(a=X.a + 0.01, b=X.b + 0.01)), plain)


def test_the_transformer_leaves_them_out_too():
    X, _ = everyk.load(visits()[["a", "b", "patient", "outcome"]], group="patient")
    graphs = [everyk.NeighboursTransformer().fit_transform(each).toarray() for each in (X, X[["a", "b"]])]
    np.testing.assert_array_equal(*graphs)


@each_estimator
def test_groups_are_routed_to_fit(estimator, task):
    frame = visits()
    X, y, groups = frame[["a", "b"]].to_numpy(), frame.outcome.to_numpy(), frame.patient.to_numpy()
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_pipeline(StandardScaler(), estimator(k=9).set_fit_request(groups=True))
        tried = cross_validate(
            model, X, y, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True, return_indices=True
        )
    for fitted, rows in zip(tried["estimator"], tried["indices"]["train"], strict=True):
        assert (groups[rows][fitted[-1].sweep_.neighbour.values] != groups[rows, None]).all()
    with pytest.raises(EverykError, match="groups has 59 values"):
        estimator().fit(X, y, groups=groups[1:])
    with pytest.raises(EverykError, match="Row 0 of X has no group"):
        estimator().fit(X, y, groups=[None, *groups[1:]])
