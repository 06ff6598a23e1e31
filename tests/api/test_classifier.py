import pickle

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import everyk
from everyk import EveryKClassifier
from studies_in_small import table


@pytest.mark.parametrize(
    "estimator",
    [
        EveryKClassifier(),
        everyk.EveryKRegressor(scale="none"),
        pytest.param(everyk.EveryKRegressor(), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_scikit_learns_own_checks_pass(estimator):
    assert {check["status"] for check in check_estimator(estimator, on_skip=None)} <= {"passed", "skipped"}


def test_it_picks_the_best_of_its_sweep_and_predicts_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=400)
    X = rng.normal(size=(400, 5)) + y[:, None] / 2
    model = EveryKClassifier().fit(X[:300], y[:300])
    accuracy = everyk.sweep(X[:300], y[:300], vote_ties="first").correct.mean("example")
    assert accuracy.sel(k=model.k_, rule=model.rule_) == accuracy.max()
    peer = KNeighborsClassifier(model.k_, weights={"majority": "uniform", "inverse": "distance"}[model.rule_]).fit(
        X[:300], y[:300]
    )
    np.testing.assert_allclose(model.predict_proba(X[300:]), peer.predict_proba(X[300:]), atol=1e-8)
    assert cross_val_score(make_pipeline(StandardScaler(), EveryKClassifier()), X, y, cv=3).mean() > 0.5


def test_dataframes_with_categories_and_gaps():
    X = table().dropna(subset="class")
    y = X.pop("class")
    model = pickle.loads(pickle.dumps(make_pipeline(EveryKClassifier(k="2-8:2")).fit(X[:400], y[:400])))
    new = X[400:].replace({"red": "never seen"})
    chosen = {"k": model[0].k_, "rules": model[0].rule_, "scale": model[0].scale_}
    tested = everyk.sweep(X[:400], y[:400], test=(new, y[400:]), vote_ties="first", **chosen)
    assert model.predict(new).tolist() == tested.class_name.values[tested.predicted.values.ravel()].tolist()


def test_class_weights_multiply_the_votes():
    model = EveryKClassifier(3, "majority", class_weight={"rare": 3}).fit(
        [[0], [1], [2], [9]], ["common", "common", "rare", "rare"]
    )
    assert model.predict_proba([[1]]).tolist() == [[0.4, 0.6]]
    with pytest.raises(ValueError, match="undecided"):
        EveryKClassifier(rules="threshold").fit([[0], [1]], [0, 1])
