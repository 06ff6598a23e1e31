"""What scikit-learn's own neighbours estimators do, ours do: several targets, sparse graphs, and their spellings."""

import logging

import numpy as np
import pytest
from scipy.sparse import save_npz
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor, KNeighborsTransformer
from sklearn.pipeline import make_pipeline

import everyk
from everyk import EveryKClassifier, EverykError, EveryKRegressor, NeighboursTransformer
from everyk.search.searcher import Searcher
from everyk.studies.predict import fitting
from spying import spy

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(120, 3)), RNG.normal(size=(30, 3))
NUMBERS = X + RNG.normal(size=X.shape) * [0.1, 1, 2]
LABELS = (NUMBERS > 0).astype(np.int8)
NAMES = np.array(list("abcde"))[np.column_stack([LABELS[:, 1], 2 + LABELS[:, 0] + LABELS[:, 2]])]
TIED, WEIGHT, GROUP = X.round(), RNG.choice([0, 0.5, 1, 2], 120), np.arange(120) // 3


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    for one, other in zip(ours, theirs, strict=True) if isinstance(ours, list | tuple) else [(ours, theirs)]:
        if other.dtype.kind == "f":
            np.testing.assert_allclose(one, other, atol=1e-9, strict=True)
        else:
            np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("y", [NUMBERS, NUMBERS[:, :1], LABELS, NAMES], ids=["numbers", "column", "labels", "names"])
def test_several_targets_are_scikit_learns_and_can_be_saved(y, tmp_path):
    is_number = y.dtype == float
    ours, theirs = (EveryKRegressor, KNeighborsRegressor) if is_number else (EveryKClassifier, KNeighborsClassifier)
    model, peer = ours(5, "inverse").fit(X, y), theirs(5, weights="distance").fit(X, y)
    model.save(tmp_path / "model.zarr")
    for each in (model, everyk.open_model(tmp_path / "model.zarr")):
        assert_same(each.predict(NEW), peer.predict(NEW))
        if not is_number:
            assert_same(each.predict_proba(NEW), peer.predict_proba(NEW))
            assert_same(each.classes_, peer.classes_)


@pytest.mark.parametrize(
    ("model", "y", "roles"),
    [
        (EveryKRegressor("1-15", ("median", "biweight")), NUMBERS, {"sample_weight": WEIGHT}),
        (EveryKClassifier("1-15", class_weight="balanced"), LABELS, {"groups": GROUP}),
        (EveryKClassifier("1-15"), NAMES, {}),
    ],
)
def test_several_targets_share_one_search_and_the_best_mean_score(model, y, roles, monkeypatch):
    runs = spy(monkeypatch, fitting, "execute")
    model = clone(model).set_params(scale="none", copies="vote").fit(TIED, y, **roles)
    assert len(runs) == 1
    merit, new = 0, np.vstack([NEW.round(), [np.nan] * 3])
    for column, sweep, predicted in zip(y.T, model.sweep_, model.predict(new).T, strict=True):
        alone = clone(model).fit(TIED, column, **roles).sweep_
        name = "estimate" if y is NUMBERS else "correct"
        assert_same(sweep[name].values, alone[name].values)
        if y is NUMBERS:
            merit -= ((alone.estimate - alone.target) ** 2).weighted(alone.sample_weight).mean("example") ** 0.5
        else:
            merit += alone.correct.mean("example")
        fixed = clone(model).set_params(k=model.k_, rules=model.rule_).fit(TIED, column, **roles)
        assert_same(predicted, fixed.predict(new))
    assert merit.sel(k=model.k_, rule=model.rule_).item() == pytest.approx(merit.max().item())


def test_what_needs_one_target_says_so():
    model = EveryKRegressor(3, "majority").fit(X, NUMBERS)
    for refused in (
        lambda: model.predict_table(NEW),
        lambda: model.explain(NEW),
        lambda: model.partial_fit(X, NUMBERS),
        lambda: EveryKRegressor(coverage=0.9).fit(X, NUMBERS),
        lambda: EveryKClassifier(tune=True).fit(X, LABELS),
    ):
        with pytest.raises(EverykError, match="one target, and y has 3"):
            refused()


@pytest.mark.parametrize("transformer", [NeighboursTransformer, KNeighborsTransformer])
@pytest.mark.parametrize(
    ("estimator", "y", "roles"),
    [
        (EveryKClassifier, LABELS[:, 1], {"groups": GROUP}),
        (EveryKRegressor, NUMBERS, {"sample_weight": WEIGHT}),
    ],
)
def test_a_sparse_graph_gives_the_choice_and_the_answers_of_its_rows(transformer, estimator, y, roles, tmp_path):
    lists, new = transformer(n_neighbors=30).fit(X), np.vstack([NEW, X[:5]])  # A training row lists a distance of 0.
    model = estimator("1-9", metric="precomputed").fit(lists.transform(X), y, **roles)
    direct = estimator("1-9", scale="none").fit(X, y, **roles)
    assert (model.k_, model.rule_) == (direct.k_, direct.rule_)
    model.save(tmp_path / "model.zarr")
    for each in (model, everyk.open_model(tmp_path / "model.zarr")):
        assert_same(each.predict(lists.transform(new)), direct.predict(new))
        assert_same(each.predict(np.linalg.norm(new[:, None] - X, axis=2)), direct.predict(new))
        assert_same(each.kneighbors(), direct.kneighbors())


def test_a_sparse_graph_shares_its_ties_and_refuses_what_it_lacks(tmp_path):
    y, lists = LABELS[:, 0], NeighboursTransformer(119)
    model = make_pipeline(lists, EveryKClassifier(4, "majority", metric="precomputed")).fit(TIED, y)
    assert_same(model.predict_proba(TIED), EveryKClassifier(4, "majority").fit(TIED, y).predict_proba(TIED))
    graph = NeighboursTransformer(3).fit_transform(X)
    with pytest.raises(EverykError, match="5 neighbours are needed, but a row of the sparse graph lists only 4"):
        EveryKClassifier(5, "majority", metric="precomputed").fit(graph, y).predict(graph)
    for options, rows, message in (({"k": "1-5"}, graph, "k=5 is"), ({"calibrate": True}, graph, "need more than")):
        with pytest.raises(EverykError, match=message):
            EveryKClassifier(metric="precomputed", **options).fit(rows, y)
    with pytest.raises(EverykError, match="negative"):
        model[1].predict(-graph)
    save_npz(tmp_path / "graph.npz", graph)
    with pytest.raises(EverykError, match="is sparse"):
        model[1].predict(tmp_path / "graph.npz")


@pytest.mark.parametrize(
    "options",
    [{"metric": name} for name in ("l1", "l2", "cityblock", "infinity")] + [{"p": np.inf}, {"n_jobs": -2}],
    ids=str,
)
def test_scikit_learns_spellings_give_its_graph(options):
    ours, theirs = EveryKRegressor(4, "majority", **options), KNeighborsRegressor(4, **options)
    for arguments in ((), (NEW, 2, "distance")):
        graph, expected = (each.fit(X, X[:, 0]).kneighbors_graph(*arguments) for each in (ours, theirs))
        assert type(graph) is type(expected)
        assert_same(graph.toarray(), expected.toarray())


def test_n_jobs_is_the_number_of_workers():
    assert NeighboursTransformer(n_jobs=3)._running().workers == 3
    for options in ({"n_jobs": 0}, {"n_jobs": 1.5}, {"n_jobs": 2, "workers": 1}):
        with pytest.raises(EverykError, match="n_jobs"):
            NeighboursTransformer(**options).fit(X)


def test_one_k_and_one_rule_need_no_search_and_may_take_every_row(monkeypatch):
    searches = spy(monkeypatch, Searcher, "search")
    model = EveryKRegressor(120, "inverse").fit(X, NUMBERS[:, 0])
    assert not searches
    assert EveryKRegressor(3).fit(X[:3], [1, 2, 6]).predict(NEW[:1]) == 3
    assert_same(model.predict(NEW), KNeighborsRegressor(120, weights="distance").fit(X, NUMBERS[:, 0]).predict(NEW))


def test_a_class_weight_may_name_a_class_that_a_fold_lacks(caplog):
    def fitted(weights):
        return EveryKClassifier(5, "majority", class_weight=weights).fit(X, LABELS[:, 0])

    with caplog.at_level(logging.WARNING, "everyk"):
        assert_same(fitted({1: 2, 2: 9}).predict_proba(NEW), fitted({1: 2}).predict_proba(NEW))
    assert "class_weight names" in caplog.text
    with pytest.raises(EverykError, match="class_weight must"):
        fitted({"1": 2})
