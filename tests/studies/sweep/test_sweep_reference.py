"""The sweep against the slow reference, and against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier

import everyk
import reference
from studies.awkward import CLASS_RULES, cases, seeded, votings

STEP = 2.0**-31
"""Two formulas may round one distance to neighbouring numbers of 32 mantissa bits."""
BLUR = 1e-20
"""A cosine distance errs by 1e-16 times the angle, which passes STEP only at angles below 1e-5."""


def assert_agrees(result, problem, settings, folds, least=0):
    """Examples that fewer than `least` rows may vote for are left out."""
    fold = dict(zip(result.example.values, result.fold.values, strict=True)) if folds else None
    searches = [each for each in reference.searches(problem, settings, fold) if len(each[2]) >= least]
    assert result.example.values.tolist() == [example for example, _, _ in searches]
    assert result.train_row.values.tolist() == problem.labelled
    assert result.k.values.tolist() == list(range(1, (least or min(len(ranked) for _, _, ranked in searches)) + 1))
    rules, got = result.rule.values.tolist(), {name: values.values for name, values in result.items()}
    for i, (example, training, ranked) in enumerate(searches):
        own, (distances, rows) = problem.queries.labels[example], zip(*ranked[: len(result.k)], strict=True)
        assert got["label"][i] == own
        assert got["distance"][i].tolist() == pytest.approx(
            distances, rel=STEP, abs=BLUR * (settings.metric == "cosine")
        )
        assert tuple(got["neighbour"][i]) == rows
        for at, r in np.ndindex(got["predicted"].shape[1:]):
            verdict = reference.vote(ranked, problem.labels, training, at + 1, rules[r], settings)
            assert got["predicted"][i, at, r] in verdict.allowed
            assert abs(got["support"][i, at, r] - verdict.shares.get(own, 0)) < 1e-7
    np.testing.assert_array_equal(result.correct, result.predicted == result.label)


@pytest.mark.parametrize(
    ("evaluation", "grouped"),
    [
        ("leave-one-out", False),
        ("leave-one-out", True),
        ("folds", True),
        ("test", False),
        pytest.param("folds", False, marks=pytest.mark.slow),
        pytest.param("test", True, marks=pytest.mark.slow),
    ],
)
@seeded(40)
@given(data=st.data(), voting=votings(), block=st.sampled_from([None, 5, 7]))
def test_sweep_agrees_with_the_reference(evaluation, grouped, data, voting, block):
    case = data.draw(cases(test=evaluation == "test", grouped=grouped, rows=(8, 18)))
    folds = data.draw(st.integers(2, 5)) if evaluation == "folds" else None
    rules = data.draw(st.permutations(CLASS_RULES))[:6]
    result = case.run(everyk.sweep, rules=rules, folds=folds, block=block, **voting)
    assert_agrees(result, case.problem(), case.settings(voting), folds)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_scikit_learn_agrees_on_data_without_ties(metric):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(260, 5)), rng.integers(0, 3, 260)
    result = everyk.sweep(X[:200], y[:200], test=(X[200:], y[200:]), k=[1, 4, 9], metric=metric, vote_ties="first")
    for k in result.k.values:
        for rule, weights in (("majority", "uniform"), ("inverse", "distance")):
            peer = KNeighborsClassifier(k, weights=weights, metric=metric, algorithm="brute").fit(X[:200], y[:200])
            mine = result.sel(k=k, rule=rule)
            np.testing.assert_array_equal(mine.predicted, peer.predict(X[200:]))
            np.testing.assert_allclose(mine.support, peer.predict_proba(X[200:])[np.arange(60), y[200:]], atol=1e-8)
    distance, neighbour = peer.kneighbors(X[200:])
    np.testing.assert_array_equal(result.neighbour, neighbour)
    np.testing.assert_allclose(result.distance, distance, rtol=1e-9)
