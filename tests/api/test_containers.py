"""The estimators answer by the numbers, whatever holds them, and let the numbers choose the scale."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from sklearn.ensemble import BaggingClassifier
from sklearn.neighbors import KNeighborsTransformer

from everyk import EveryKClassifier, EveryKRegressor, NeighboursTransformer
from everyk.studies.predict import scales
from everyk.studies.predict.fitting import Fitting
from spying import spy

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=200)
LOUD_NOISE = np.c_[Y + RNG.normal(0, 0.3, 200), RNG.normal(0, 5000, 200), RNG.integers(2, size=200)]
QUIET_NOISE = np.c_[Y + RNG.normal(0, 0.3, 200), RNG.normal(0, 0.01, (200, 30))]


def containers(X):
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).astype({"c": bool})
    return X, frame, frame.convert_dtypes(), pa.table(frame), X.tolist(), csr_array(X)


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        (EveryKClassifier(), "predict_proba"),
        (EveryKRegressor(5, "majority"), "predict"),
        (EveryKRegressor(3, "majority", missing="max"), "predict"),
    ],
)
def test_every_container_gives_the_same_answers(model, answer):
    pairs = zip(containers(LOUD_NOISE[:150]), containers(LOUD_NOISE[150:]), strict=True)
    first, *others = (getattr(model.fit(train, Y[:150]), answer)(new) for train, new in pairs)
    for other in others:
        np.testing.assert_allclose(other, first)


def test_an_ensemble_does_as_well_as_one_model_also_with_categories():
    frame = pd.DataFrame(LOUD_NOISE[:, :2], columns=["a", "b"])
    for X in (frame, frame.assign(town=RNG.choice(["Ayr", "Ely"], 200))):
        bag = BaggingClassifier(EveryKClassifier(), 2, random_state=0)
        assert bag.fit(X[:150], Y[:150]).score(X[150:], Y[150:]) > 0.85


@pytest.mark.parametrize("estimator", [EveryKClassifier, EveryKRegressor])
def test_the_data_chooses_the_scale(estimator):
    assert estimator().fit(LOUD_NOISE, Y).scale_ != "none"
    assert estimator().fit(pd.DataFrame(QUIET_NOISE), Y).scale_ == "none"
    assert estimator(scale="rank").fit(QUIET_NOISE, Y).scale_ == "rank"


def test_an_embedding_is_swept_once_and_many_rows_are_tried_on_a_sample(monkeypatch):
    runs = spy(monkeypatch, Fitting, "run")
    assert EveryKClassifier().fit(RNG.normal(size=(200, 64)) * RNG.uniform(0.8, 1.2, 64), Y).scale_ == "none"
    assert len(runs) == 1
    monkeypatch.setattr(scales, "TRIAL_ROWS", 60)
    samples = []
    for rows, order in ((LOUD_NOISE, np.arange(200)), (csr_array(LOUD_NOISE), RNG.permutation(200))):
        model = EveryKClassifier("1-5").fit(rows[order], Y[order])
        assert (model.scale_ != "none", model.sweep_.sizes["example"]) == (True, 200)
        samples.append(sorted(order[scales.scale_trials(model._model.train, model._settings(model._options()))[1].row]))
    assert samples[0] == samples[1]
    assert len(samples[0]) in (60, 61)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_the_transformer_is_scikit_learns_on_a_frame_and_for_any_power(p):
    frame = pd.DataFrame(QUIET_NOISE[:, :3] * [1, 70, 300], columns=["a", "b", "c"])
    ours, theirs = (each(p=p).fit_transform(frame) for each in (NeighboursTransformer, KNeighborsTransformer))
    np.testing.assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-7)


def test_columns_of_numbers_keep_their_names():
    frame = pd.DataFrame(LOUD_NOISE, columns=["a", "b", "c"])
    graph = NeighboursTransformer(weights={"b": 0}).fit_transform(pa.table(frame))
    np.testing.assert_allclose(graph.toarray(), NeighboursTransformer().fit_transform(frame[["a", "c"]]).toarray())


def test_all_rows_vote_alike_for_a_row_without_features():
    X, new = [[0, 0], [1, 1], [2, 2], [9, 9]], [[np.nan, np.nan], [9, np.nan]]
    classifier = EveryKClassifier(1, scale="none").fit(X, [0, 0, 0, 1])
    assert classifier.predict_proba(new).tolist() == [[0.75, 0.25], [0, 1]]
    assert EveryKRegressor(1, scale="none").fit(X, [1, 2, 3, 10]).predict(new).tolist() == [4, 10]
    assert EveryKRegressor(1, scale="none", missing="category").fit(X, [1, 2, 3, 10]).predict(new[:1]) == 3
