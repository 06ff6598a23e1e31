"""Every rule's weights against the reference, and rules of one's own."""

import functools

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import everyk
import reference
from everyk import EverykError, tables
from everyk.options import choices
from everyk.options.studies import Voting
from everyk.report.recipe import command as recipe
from everyk.scoring.runs import Run
from everyk.voting.rules import RULES, voter_weights
from everyk.voting.voters import Voters

RNG = np.random.default_rng(0)
X, NUMBERS = RNG.normal(size=(150, 3)), RNG.normal(size=150)
CLASSES = (X[:, 0] + NUMBERS > 0).astype(int) + (X[:, 1] > 1)


def gaussian(distance):
    return np.exp(-((distance / distance.mean(axis=1, keepdims=True)) ** 2))


def test_each_name_has_its_entry():
    assert list(RULES) == list(choices.RULES)


@pytest.mark.parametrize("ties", choices.TIES)
@pytest.mark.parametrize("rule", RULES)
def test_the_weights_of_the_voters(rule, ties):
    distance = np.sort(RNG.integers(0, 9, (20, 9)) / 4)
    further = (distance[:, 6:] == distance[:, 5:6]).sum(axis=1)
    voters = Voters(np.zeros((20, 6), int), distance[:, :6], csr_array(further[:, None]), distance[:, 6], columns=3)
    for k in (1, 4, 6):
        listed, of_edge = voter_weights(rule, k, voters, Voting(ties=ties, temperature=2))
        for i, own in enumerate(distance.tolist()):
            settings, expected = reference.Settings(ties=ties, temperature=2, columns=3), np.zeros(9)
            places, weights = reference.weighed(list(zip(own, range(9), strict=True)), k, rule, settings)
            expected[[row for _, row, _ in places]] = weights
            ours = np.pad([*listed[i], *[of_edge[i]] * further[i]], (0, 3 - further[i]))
            np.testing.assert_allclose(ours, expected / expected.sum(), atol=1e-12)


@pytest.mark.parametrize(
    ("ours", "peer", "y", "method"),
    [
        (everyk.EveryKClassifier, KNeighborsClassifier, CLASSES, "predict_proba"),
        (everyk.EveryKRegressor, KNeighborsRegressor, NUMBERS, "predict"),
    ],
)
def test_a_function_weighs_as_in_scikit_learn(ours, peer, y, method):
    for rule, weights in ((gaussian, gaussian), ("majority", "uniform"), ("inverse", "distance")):
        models = ours(k=7, rules=rule).fit(X[:100], y[:100]), peer(7, weights=weights).fit(X[:100], y[:100])
        np.testing.assert_allclose(*(getattr(model, method)(X[100:]) for model in models), atol=1e-8)


def test_infinite_weights_silence_the_others_and_zeros_count_alike():
    rules = ["inverse", "majority", {"steep": lambda d: 1 / d, "mute": lambda d: d < 0}]
    estimate = everyk.sweep(X.round(), NUMBERS, k="1-9", rules=rules).estimate
    np.testing.assert_allclose(estimate[..., 2:], estimate[..., :2], atol=1e-12)


def test_functions_get_names_of_their_own():
    rules = [gaussian, "gaussian", lambda d: d, lambda d: d + 1, functools.partial(np.power, 2.0), {"mine": np.exp}]
    names = everyk.sweep(X, NUMBERS, k=2, rules=rules).rule.values.tolist()
    assert names == ["own-gaussian", "gaussian", "own", "own-2", "power", "mine"]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda d: -d, "0 or more"), (lambda d: d * np.nan, "weight nan"), (lambda d: d[0], "shape"), (str, "a number")],
)
def test_bad_weights_are_refused(function, message):
    with pytest.raises(EverykError, match=message):
        everyk.sweep(X, CLASSES, k=3, rules=function)


def test_a_store_alone_serves_every_table_and_knows_its_function(command):
    options = {"k": "1-9", "rules": ["inverse", "cos", {"mine": lambda d: 1 / d}], "out": "s.zarr"}
    everyk.sweep(X, CLASSES, **options)
    stored = everyk.open_store("s.zarr")
    bound = tables.bound(stored, k="2-7").set_index("rule")
    np.testing.assert_allclose(bound.revoted, bound.unclassifiable)
    assert bound.shuffled["mine"] == pytest.approx(bound.shuffled["inverse"], abs=0.05)
    assert bound.shuffled["mine"] > bound.revoted["mine"] + 0.05
    assert "{'mine': function}" in recipe(Run(stored))
    assert "mine" in command("table", "s.zarr", "bound").out
    assert "mine" in command("audit", "s.zarr", "--rule", "mine").out

    everyk.sweep(X, CLASSES, **options | {"rules": ["inverse", "cos", {"mine": np.reciprocal}]})
    with pytest.raises(EverykError, match=r"other settings \(own_rules\)"):
        everyk.sweep(X, CLASSES, **options | {"rules": ["inverse", "cos", {"mine": lambda d: 1 / (d + 0.01)}]})
    with pytest.raises(EverykError, match="'mine', was a function"):
        everyk.predict((X, CLASSES), X[:3], from_=stored.sel(rule=["mine"]))
    answers = [everyk.predict((X, CLASSES), X[:9] + 1, from_=stored, rule=rule) for rule in options["rules"][::2]]
    np.testing.assert_allclose(answers[0].p_1, answers[1].p_1)


def test_a_name_that_nobody_knows_only_lacks_the_shuffled_bound():
    result = everyk.sweep(X, CLASSES, k=[1, 3], rules="inverse").assign_coords(rule=["renamed"])
    assert tables.bound(result)[["unclassifiable", "shuffled"]].isna().values.tolist() == [[False, True]]
    page = everyk.report.render(result)
    assert "renamed" in page
    assert "still reaches" not in page


def test_the_bound_takes_a_mapping_of_class_weights():
    sweep = everyk.EveryKClassifier(k="3-9", class_weight={2: 20}).fit(X, CLASSES).sweep_
    bound = tables.bound(sweep)
    np.testing.assert_allclose(bound.revoted, bound.unclassifiable)
    assert (bound.revoted != tables.bound(everyk.sweep(X, CLASSES, k="3-9", vote_ties="first")).revoted).all()
