"""Explanations, calibration, coverage and novelty, and what `from_` brings."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.special import softmax

import everyk
from everyk import EverykError
from everyk.studies.predict import explanations


def blobs(rng, n, classes=4):
    """Rows, their classes, and each class's true probability."""
    y, centres = rng.integers(classes, size=n), 1.3 * np.eye(classes)
    X = centres[y] + rng.normal(size=(n, classes))
    return X, y, softmax(X @ centres.T, axis=1)


def covered(answers, y):
    if "set" in answers:
        return np.mean([label in own for label, own in zip(y, answers["set"], strict=True)])
    return np.mean((answers.low <= y) & (y <= answers.high))


@pytest.mark.parametrize("ties", ["share", "order", "all"])
@pytest.mark.parametrize(("rule", "weight"), [("majority", "balanced"), ("inverse", "none"), ("triangular", "none")])
def test_the_voters_weights_add_up_to_the_prediction(ties, rule, weight):
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(460, 2)) * [1.0, 2], rng.choice(3, 460, p=[0.6, 0.3, 0.1])
    X[:230] += rng.integers(2, size=(230, 2)) * rng.integers(1, 5, size=(230, 1)) / 8
    how = {"k": 6, "rule": rule, "ties": ties}
    lines = everyk.explain((X[:-40:2], y[:-40:2]), X[1::12], class_weight=weight, **how)
    answers = everyk.predict((X[:-40:2], y[:-40:2]), X[1::12], class_weight=weight, **how)
    sums = lines.pivot_table("weight", "example", "label", "sum", fill_value=0, observed=False)
    np.testing.assert_allclose(sums, answers.filter(like="p_"), atol=1e-9)
    distance = np.linalg.norm(X[1::12, None] - X[:-40:2], axis=2)
    for at, own in lines.groupby("example"):
        nearest = np.argsort(distance[at], kind="stable")
        count = 6 if ties == "order" else (distance[at] <= distance[at, nearest[5]]).sum()
        assert own.neighbour.tolist() == nearest[:count].tolist()
    lines = everyk.explain((X[::2], y[::2] + 0.5), X[1::12], task="regression", **how)
    answers = everyk.predict((X[::2], y[::2] + 0.5), X[1::12], task="regression", **how)
    np.testing.assert_allclose((lines.weight * lines.target).groupby(lines.example).sum(), answers.predicted)


def test_a_vast_tie_is_cut_short_aloud(monkeypatch, caplog):
    monkeypatch.setattr(explanations, "MOST_TIED", 40)
    lines = everyk.explain((np.zeros((100, 1)), np.arange(100) % 2), [[1.0]], k=2)
    assert lines.weight.tolist() == pytest.approx([0.01] * 42)
    assert "sum to less than 1" in caplog.text


def test_the_columns_that_differ_most_are_those_of_the_scaled_distance():
    train = pd.DataFrame({"name": ["Al", "Bo", "Cy"], "pay": [1000, 9000, 5000], "age": [20, 30, None]})
    train = train.assign(town=["Ely", "Ayr", "Ayr"], born=pd.to_datetime(["2000-01-01", "2000-01-11", "2000-01-05"]))
    new = train[:1].assign(name="Di", pay=1800, age=23, town="Rye", born=pd.Timestamp("2000-01-03"))
    lines = everyk.explain((train, ["a", "b", "b"]), new, k=3, id="name").reset_index(drop=True)
    assert list(lines) == ["example", "id", "neighbour", "neighbour_id", "label", "distance", "weight", "differs"]
    assert lines.loc[0, ["id", "neighbour_id", "label"]].tolist() == ["Di", "Al", "a"]
    assert lines.differs[0] == "town: Rye vs Ely; age: 23 vs 20; born: 2000-01-03 vs 2000-01-01"
    assert lines.differs[1] == "town: Rye vs Ayr; pay: 1800 vs 5000; age: 23 vs ?"


@pytest.mark.parametrize("how", [{"scale": "minmax"}, {"metric": "cosine"}, {"metric": "hamming"}])
def test_sparse_rows_get_the_same_answers(how):
    rng = np.random.default_rng(0)
    X, y = rng.random((90, 400)) * (rng.random((90, 400)) < 0.03), rng.integers(3, size=90)
    for function, more in ((everyk.explain, {}), (everyk.predict, {"coverage": 0.8})):
        dense, sparse = (function((own[:80], y[:80]), own[80:], k=3, **how, **more) for own in (X, csr_array(X)))
        pd.testing.assert_frame_equal(dense, sparse)


@pytest.mark.parametrize("metric", ["hamming", "tanimoto"])
def test_unequal_bits_are_named(metric):
    lines = everyk.explain(([[1, 1, 0, 0], [0, 0, 1, 1]], ["a", "b"]), [[1, 1, 1, 0]], k=1, metric=metric)
    assert lines.differs.tolist() == ["2: 1 vs 0"]


def test_given_distances_have_no_columns_to_name():
    X, y, _ = blobs(np.random.default_rng(0), 60)
    given = np.linalg.norm(X[:, None] - X[:50], axis=2)
    for function, more in ((everyk.explain, {}), (everyk.predict, {"coverage": 0.8})):
        plain = function((X[:50], y[:50]), X[50:], k=3, **more).drop(columns="differs", errors="ignore")
        pd.testing.assert_frame_equal(
            function((given[:50], y[:50]), given[50:], k=3, metric="precomputed", **more), plain
        )


@pytest.mark.parametrize(("k", "weight"), [(1, "none"), (15, "balanced")])
def test_probabilities_are_calibrated_and_sets_cover(k, weight):
    rng = np.random.default_rng(1)
    (X, y, _), (new, truth, chance) = blobs(rng, 2000), blobs(rng, 4000)
    raw = everyk.predict((X, y), new, k=k, class_weight=weight)
    answers = everyk.predict((X, y), new, k=k, class_weight=weight, calibrate=True, coverage=0.9)
    assert list(answers) == [*list(raw)[:-1], "set", "novelty", "distance"]
    said = answers.filter(like="p_").to_numpy()
    assert answers.distance.equals(raw.distance) and (answers.predicted == said.argmax(axis=1)).all()
    np.testing.assert_allclose(said.sum(axis=1), 1)
    gaps = pd.Series((said - chance).ravel()).groupby(pd.qcut(said.ravel(), 5)).mean()
    assert gaps.abs().max() < 0.03
    assert covered(answers, truth) == pytest.approx(0.9, abs=0.02)
    assert all(own[0] == first for own, first in zip(answers["set"], answers.predicted, strict=True))


def test_intervals_cover_and_widen_with_the_noise(monkeypatch):
    monkeypatch.setattr("everyk.studies.predict.uncertainty.CALIBRATION_ROWS", 1500)
    rng = np.random.default_rng(2)
    X = rng.random((6000, 2))
    y = 3 * X[:, 1] + rng.normal(size=6000) * (0.1 + X[:, 0])
    answers = everyk.predict((X[:2000], y[:2000]), X[2000:], k=20, coverage=0.8)
    assert list(answers) == ["example", "predicted", "low", "high", "novelty", "distance"]
    assert covered(answers, y[2000:]) == pytest.approx(0.8, abs=0.025)
    assert np.corrcoef(answers.high - answers.low, X[2000:, 0])[0, 1] > 0.7


@pytest.mark.parametrize("role", ["group", "time", "fold_column"])
def test_repeated_visits_promise_too_much_unless_they_are_kept_apart(role):
    rng = np.random.default_rng(3)
    (X, y, _), (new, truth, _) = blobs(rng, 600), blobs(rng, 3000)
    patient = np.arange(600).repeat(3)
    visits = (X[patient] + 0.01 * rng.normal(size=(1800, 4)), y[patient])
    assert covered(everyk.predict(visits, new, k=1, coverage=0.9, copies="vote"), truth) < 0.6
    answers = everyk.predict(
        visits, new, k=1, coverage=0.9, **{role: patient % 10 if role == "fold_column" else patient}
    )
    assert covered(answers, truth) == pytest.approx(0.9, abs=0.04)
    assert 0.4 < answers.novelty.mean() < 0.55  # By time, the record's rows had fewer voters, and so lie farther out.


def test_novelty_is_a_share_of_the_training_rows_and_shows_a_missing_class():
    X, y = everyk.load("uci:iris")
    known = (y != "Iris-setosa") & (y.index % 2 == 0)
    answers = everyk.predict((X[known], y[known]), X[~known], k=3, novelty=True)
    own = everyk.neighbours(X[known], k=1).distance.values
    np.testing.assert_allclose(answers.novelty, (own < answers.distance.to_numpy()).mean(axis=0))
    assert answers.novelty[:50].min() > 0.95 > 0.6 > answers.novelty[50:].mean()


def test_top_lists_each_rows_likeliest_classes():
    answers = everyk.predict(([[0], [1], [2], [9]], list("cbba")), [[0.1], [9]], k=2, top=3)
    assert list(answers)[1:-1] == ["predicted", "top1", "p_top1", "top2", "p_top2", "top3", "p_top3"]
    assert answers.loc[0, ["top1", "p_top1", "top2", "p_top2", "p_top3"]].tolist() == ["c", 0.5, "b", 0.5, 0]
    assert answers.top3.isna().all()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"coverage": 0.99}, "at least 99 rows"),
        ({"coverage": 0.9, "group": np.arange(40) % 5}, "at least 9 groups"),
        ({"coverage": 90}, "less than 1"),
        ({"novelty": True, "group": np.zeros(40)}, "more than 0 rows that may vote"),
        ({"calibrate": True, "task": "regression"}, "`calibrate` is for classes"),
        ({"top": 2, "task": "regression"}, "`top` is for classes"),
    ],
)
def test_what_cannot_be_promised_is_refused(how, message):
    X, y, _ = blobs(np.random.default_rng(0), 40)
    with pytest.raises(EverykError, match=message):
        everyk.predict((X, y), X, k=1, **how)


def test_a_sweeps_groups_cannot_be_forgotten():
    X, y, _ = blobs(np.random.default_rng(0), 40)
    with pytest.raises(EverykError, match=r"run with `group`\. Give it here too"):
        everyk.predict((X, y), X, from_=everyk.sweep(X, y, k=1, group=np.arange(40) // 2), coverage=0.8)


def test_a_store_made_in_python_reads_the_file_as_it_was_swept(command):
    X, y, _ = blobs(rng := np.random.default_rng(0), 60)
    frame = pd.DataFrame({"kind": y, "a": X[:, 0], "ward": y // 2 + 10, "patient": np.arange(60) // 2})
    frame.assign(noise=rng.random(60)).to_csv("all.csv", index=False)
    frame[["a", "ward"]][:9].assign(ward=12).to_csv("new.csv", index=False)
    rows = (frame[["a", "ward"]].astype({"ward": str}).astype({"ward": "category"}), frame.kind)
    result = everyk.sweep(*rows, group=frame.patient, k="1-5", out="s.zarr")
    printed = command("predict", "all.csv", "new.csv", "--from", "s.zarr", "--novelty")
    expected = everyk.predict(rows, "new.csv", from_=result, group=frame.patient, novelty=True)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed.out)), expected.astype(float))
    assert "target='kind'" in printed.err


def test_the_command_takes_a_folders_best_run_and_explains_it(command):
    X, y = everyk.load("uci:glass")
    X[::9].to_csv("new.csv", index=False)
    command(
        "sweep",
        "uci:glass",
        "--scale",
        "minmax,standard",
        "--k",
        "1,3",
        "--out",
        "runs",
    )
    command("sweep", "uci:iris", "--k", "1", "--out", "runs/iris.zarr")
    best = everyk.compare([each for each in everyk.open_stores("runs") if each.dataset == "glass"]).study[0]
    words = ["predict", "uci:glass", "new.csv", "--coverage", "0.9", "--top", "2", "--explain", "why.csv"]
    printed = command(*words, "--from", "runs")
    assert f"{best}.zarr" in printed.err
    assert printed.out == command(*words, "--from", f"runs/{best}.zarr").out
    assert set(json.loads(pd.read_csv(io.StringIO(printed.out))["set"][0])) <= set(y)
    np.testing.assert_allclose(pd.read_csv("why.csv").groupby("example").weight.sum(), 1)
    before = Path("new.csv").read_text()
    assert "another --explain" in command(*words[:-1], "new.csv", code=2).err
    assert Path("new.csv").read_text() == before
    command("sweep", "uci:glass", "--k", "1", "--folds", "2", "--out", "runs/folds.zarr")
    assert "same way" in command(*words, "--from", "runs", code=2).err
