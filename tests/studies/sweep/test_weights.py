"""Row weights in a sweep: against rows that are really repeated, against the reference, and against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.sparse import csr_array
from sklearn import metrics

import everyk
import reference
from everyk import EverykError, tables
from everyk.scoring.candidates import main_candidates
from everyk.scoring.runs import NotApplicable, Run
from everyk.scoring.scores import SCORES
from studies.awkward import CLASS_RULES, NUMBER_RULES

FRACTIONS = np.array([1e-3, 0.1, 0.3, 1, 1.4, 2.5, 3.7])


def table(n=40, classes=3, seed=0):
    """Rows with many ties and some gaps, and whole weights from 0."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(4, size=(n, 2)) ** 2.0, columns=["a", "b"]).assign(c=rng.choice(list("pqr"), n))
    return X.mask(rng.random(X.shape) < 0.1), rng.integers(classes, size=n), rng.integers(5, size=n)


def both(X, y, weight, roles=None, **options):
    """Sweep with weights, and with copies that do not vote for each other. Return each row's first copy of those."""
    roles, row, options = roles or {}, np.arange(len(y)).repeat(weight), {"copies": "vote"} | options
    weighted = everyk.sweep(X, y, sample_weight=weight, **roles, **options)
    roles = {"group": row} | {name: values[row] for name, values in roles.items()}
    rows = X.iloc[row].reset_index(drop=True) if isinstance(X, pd.DataFrame) else X[row]
    repeated = everyk.sweep(rows, y[row], **roles, **options)
    return weighted, repeated, repeated.sel(example=np.searchsorted(row, weighted.example))


@pytest.mark.parametrize(
    ("options", "role"),
    [
        ({"scale": "standard", "class_weight": "balanced"}, None),
        ({"scale": "robust", "ties": "order"}, None),
        ({"scale": "rank", "ties": "all"}, "group"),
        ({"scale": "standard", "class_weight": "balanced"}, "fold_column"),
        ({"metric": "hamming"}, None),
    ],
)
def test_whole_weights_give_the_bits_of_copies(options, role):
    X, y, weight = table()
    roles = {role: np.arange(len(y)) % 4} if role else {}
    rules = [*CLASS_RULES, {"own": lambda distance: 1 / (1 + distance)}]
    weighted, _, first = both(X, y, weight, roles, k="1-12", rules=rules, **options)
    assert weighted.example.values.tolist() == np.flatnonzero(weight).tolist()
    for name in ("predicted", "support", "next_distance"):
        np.testing.assert_array_equal(weighted[name], first[name])
    np.testing.assert_array_equal(weighted.shuffled[..., 0], first.shuffled[..., 0])
    if options.get("ties") == "order":
        bound = tables.bound(weighted)
        np.testing.assert_allclose(bound.revoted, bound.unclassifiable)
    options = {name: value for name, value in options.items() if name != "class_weight"}
    weighted, _, first = both(X, y + 0.5, weight, roles, k="1-12", rules=NUMBER_RULES, task="regression", **options)
    np.testing.assert_array_equal(weighted.estimate, first.estimate)


def test_by_time_and_sparse_and_collapsed():
    rng, (_, y, weight) = np.random.default_rng(0), table(2400)
    X = rng.integers(3, size=(len(y), 3)) * 1.0
    time = {"time": rng.integers(30, size=300)}
    sparse = csr_array(np.where(rng.random((400, 30)) < 0.005, np.nan, rng.random((400, 30)) < 0.05))
    for n, rows, target, options in [
        (2400, X, y, {}),
        (300, X[:300], y, {"roles": time, "class_weight": "balanced"}),
        (400, sparse, y, {"scale": "standard"}),
        (400, sparse, rng.random(400), {"metric": "manhattan"}),
    ]:
        weighted, _, first = both(rows, target[:n], weight[:n], k="1-9", **options)
        name = "support" if "support" in weighted else "estimate"
        np.testing.assert_array_equal(weighted[name], first[name])


@pytest.mark.parametrize("ties", ["share", "order", "all"])
def test_fractional_weights_agree_with_the_reference(ties):
    X, y, _ = table(16)
    weight = np.resize(FRACTIONS, len(y))
    copies = np.resize([1, 1, 1, 1, 1, 3, 4], len(y))
    row = np.arange(len(y)).repeat(copies)
    problem = reference.Problem(reference.rows_of(X.iloc[row]), y[row].tolist(), row.tolist())
    options, k = {"scale": "standard", "ties": ties}, [1, 2, 5, 20]
    voting = {"class_weight": "balanced"} if ties == "order" else {}
    settings = reference.Settings(**options, **voting, columns=3, votes=tuple((weight / copies)[row]))
    options |= {"sample_weight": weight, "k": k, "copies": "vote"}
    classes = everyk.sweep(X, y, rules=CLASS_RULES, **options, **voting)
    numbers = everyk.sweep(X, y, rules=NUMBER_RULES, task="regression", **options)
    predicted, support, estimate = classes.predicted.values, classes.support.values, numbers.estimate.values
    searches = list(reference.searches(problem, settings))
    for example, at in np.ndindex(len(y), len(k)):
        _, training, ranked = searches[np.searchsorted(row, example)]
        for r, rule in enumerate(CLASS_RULES):
            verdict = reference.vote(ranked, problem.labels, training, k[at], rule, settings)
            assert predicted[example, at, r] in verdict.allowed
            assert abs(support[example, at, r] - verdict.shares.get(y[example], 0)) < 1e-7
        expected = [reference.estimate(ranked, problem.labels, k[at], rule, settings) for rule in NUMBER_RULES]
        np.testing.assert_allclose(estimate[example, at], expected, atol=1e-7)


@pytest.mark.parametrize(("classes", "score"), [(2, "ap"), (6, "auc"), (6, "mae")])
def test_scores_and_tables_are_those_of_copies(classes, score):
    X, y, weight = table(60, classes)
    task = {"task": "regression"} if score == "mae" else {}
    weighted, repeated, _ = both(X, y, weight, k="1-7", score=score, **task)
    ours, theirs = (main_candidates(Run(result)) for result in (weighted, repeated))
    for name in SCORES:
        if SCORES[name].target == SCORES[score].target and (name != "ap" or classes == 2):
            np.testing.assert_allclose(ours.scores(name), theirs.scores(name), rtol=1e-12)
            # A row and its copies are one independent part, so the variances are the same too.
            variances = ((each.intervals(name).parts ** 2).sum(axis=0) for each in (ours, theirs))
            np.testing.assert_allclose(*variances, rtol=1e-5, atol=1e-20)
    uncertain = ["low", "high", "honest", "as_good_k", "worse_k", "warnings", "shuffled", "revoted", "sampled"]
    of_classes = [tables.recall, tables.confusion, tables.scorecard, tables.bound, tables.bayes, tables.common_k]
    for function in [tables.recommendation, *([] if task else of_classes)]:
        frames = (function(result).drop(columns=uncertain, errors="ignore") for result in (weighted, repeated))
        pd.testing.assert_frame_equal(*frames, check_dtype=False)


def test_small_weights_and_a_test_set_are_scored_as_by_scikit_learn():
    X, y, _ = table(90)
    X["w"] = weight = np.resize(FRACTIONS, len(y)) / 1000
    options = {"sample_weight": "w", "k": 5, "rules": "inverse", "vote_ties": "first", "copies": "vote"}
    result = everyk.sweep(X[:60], y[:60], test=(X[60:], y[60:]), score="brier", **options)
    assert result.sizes["nth"] == 5
    card, answers = tables.scorecard(result).set_index("score").value, (y[60:], result.predicted[:, 0, 0])
    assert card["balanced"] == pytest.approx(metrics.balanced_accuracy_score(*answers, sample_weight=weight[60:]))
    assert card["f1"] == pytest.approx(metrics.f1_score(*answers, average="macro", sample_weight=weight[60:]))
    larger = X.assign(w=weight * 100)
    scaled = everyk.sweep(larger[:60], y[:60], test=(larger[60:], y[60:]), score="brier", **options)
    pd.testing.assert_frame_equal(tables.scorecard(result), tables.scorecard(scaled))
    assert {"auc", "brier"} < {*card.index}


def test_weights_of_one_and_of_zero_change_nothing():
    X, y, _ = table(60, classes=4)
    kept = y != 1
    weighted, plain = everyk.sweep(X, y, sample_weight=kept), everyk.sweep(X[kept], y[kept])
    np.testing.assert_array_equal(weighted.support, plain.support)
    pd.testing.assert_frame_equal(tables.accuracy(weighted), tables.accuracy(plain))


def test_the_command_stores_the_weights_and_reports_them(command):
    X, y, weight = table(20)
    X.assign(count=weight * 2.5, label=y).to_csv("rows.csv", index=False)
    printed = command("sweep", "rows.csv", "--sample-weight", "count", "--copies", "vote", "--out", "run.zarr")
    assert "without a weight above zero in column 'count'" in printed.out
    stored = everyk.open_store("run.zarr")
    np.testing.assert_array_equal(stored.train_weight, weight[weight > 0] * 2.5)
    assert stored.sizes["k"] == 51 > stored.sizes["nth"] == np.count_nonzero(weight) - 1
    loaded = everyk.sweep(*everyk.load("rows.csv", sample_weight="count"), copies="vote")
    xr.testing.assert_equal(loaded.support, stored.support)
    assert "whatever its weight" in command("table", "run.zarr", "outliers").out
    with pytest.raises(NotApplicable, match="cannot weigh"):
        tables.retrieval(stored)
    with pytest.raises(EverykError):
        everyk.sweep(X, y, sample_weight=weight, copies="vote", out="run.zarr")


@pytest.mark.parametrize(
    ("weight", "message"),
    [(-1, "is -1 in"), (np.inf, "finite"), ("heavy", "not numbers"), (0, "above zero"), (1e9, "Divide the weights")],
)
def test_bad_weights_are_refused(weight, message):
    X, y, _ = table()
    with pytest.raises(EverykError, match=message):
        everyk.sweep(X, y, sample_weight=[weight] * len(y))


def test_what_cannot_weigh_rows_refuses():
    X, y, weight = table()
    with pytest.raises(EverykError, match="cannot weigh"):
        everyk.sweep(X, y, sample_weight=weight, shots=1)
    with pytest.raises(EverykError, match="Sweep the rows"):
        everyk.sweep(everyk.neighbours(X), y, sample_weight=weight)
