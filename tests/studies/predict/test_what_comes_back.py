"""The index and the types of the answers, rows without features, and training rows that changed after their sweep."""

import logging

import numpy as np
import pandas as pd
import pytest

import everyk
from everyk import EverykError

TRAIN = pd.DataFrame({"a": [0, 0.5, 1, 8, 8.5, 9], "town": ["Ayr"] * 3 + ["Ely"] * 3, "kind": [2, 2, 2, 10, 10, 10]})
NEW = pd.DataFrame({"a": [8.2, np.nan, 0.2], "town": ["Ely", None, None]}, index=pd.Index(["z", "y", "x"], name="who"))
TUNING = {"scale": "none", "metric": "manhattan", "k": "1,5,15", "folds": 2, "peers": "none", "leave_out": "none"}


def test_the_answers_have_the_index_of_the_new_rows():
    new = NEW.loc[["z", "x"]]
    assert new.assign(kind=everyk.predict(TRAIN, new, k=1).predicted).kind.tolist() == [10, 2]
    assert everyk.explain(TRAIN, new, k=2).index.tolist() == ["z", "z", "x", "x"]


@pytest.mark.parametrize(
    ("names", "expected"), [(["2", "10"], [10, 2]), (["-1", "+1"], [1, -1]), (["002", "010"], ["010", "002"])]
)
def test_numbered_classes_from_a_text_file_are_numbers(names, expected, tmp_path):
    train, new = TRAIN.assign(kind=np.repeat(names, 3)), NEW.loc[["z", "x"]]
    train.to_csv(file := tmp_path / "train.csv", index=False)
    answers = everyk.predict(file, new, k=1, top=1, coverage=0.5)
    assert answers.predicted.tolist() == answers.top1.tolist() == [own[0] for own in answers["set"]] == expected
    assert (answers.predicted.dtype == np.int64) == isinstance(expected[0], int)
    assert everyk.explain(file, new, k=1).label.tolist() == expected
    assert everyk.predict(train, new, k=1).predicted.tolist() == names[::-1]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_row_without_features_gets_no_answer(task, caplog):
    answers = everyk.predict(TRAIN, NEW, k=1, task=task, coverage=0.5)
    assert answers.predicted.dropna().to_dict() == {"z": 10, "x": 2}
    assert answers.drop(columns=["example", "set"], errors="ignore").loc["y"].isna().all()
    assert task == "regression" or answers["set"]["y"] == []
    assert "Every feature" not in caplog.text
    assert everyk.explain(TRAIN, NEW, k=1, task=task).index.tolist() == ["z", "x"]
    assert everyk.explain(TRAIN, NEW[1:2], k=1, task=task).empty
    assert everyk.predict(TRAIN, NEW, k=1, task=task, missing="category").distance.notna().all()


@pytest.mark.parametrize(
    ("text", "answered"),
    [
        ("a,town\n8.2,Ely\n,\n\n0.2,Ayr\n,\n", {0: 10, 2: 2}),
        ('a,town\n,\n8.2,Ely\n"",""\n0.2,Ayr\n', {1: 10, 3: 2}),
        ("8.2,Ely\n,\n0.2,Ayr\n", {0: 10, 2: 2}),
        ('a,town,note\n8.2,Ely,"x\n,,\ny"\n,,\n0.2,Ayr,z\n', {0: 10, 2: 2}),
    ],
)
def test_a_line_of_bare_separators_keeps_its_place_in_a_batch(text, answered, tmp_path):
    (file := tmp_path / "new.csv").write_text(text)
    answers = everyk.predict(TRAIN, file, k=1).set_index("example")
    assert answers.index.tolist() == list(range(max(answered) + 1))
    assert answers.predicted.dropna().to_dict() == answered


@pytest.mark.parametrize(("study", "options"), [(everyk.sweep, {}), (everyk.tune, TUNING)])
def test_the_choice_is_made_again_if_the_features_changed(study, options, caplog, tmp_path):
    caplog.set_level(logging.INFO, "everyk")
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=120)
    X = pd.DataFrame({"a": y + rng.normal(0, 0.1, 120), "b": rng.normal(size=120), "c": rng.choice(["p", "q"], 120)})
    run, new = study(X, y, **options), X[:20].assign(a=X.a + 0.3, c="new")
    X.assign(kind=y)[["b", "c", "a", "kind"]].to_csv(tmp_path / "same.csv", index=False)
    for same in ((X, y), tmp_path / "same.csv"):
        everyk.predict(same, new, from_=run)
    assert "run again" not in caplog.text
    changed = X.assign(a=X.a + rng.normal(size=120))
    answers = everyk.predict((changed, y), new, from_=run)
    assert "other values of the features" in caplog.text
    pd.testing.assert_frame_equal(answers, everyk.predict((changed, y), new, from_=study(changed, y, **options)))


def test_copies_that_came_after_the_sweep_do_not_choose_k():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 3)), rng.integers(2, size=150)
    twice = np.r_[X, X], np.r_[y, y]
    answers = everyk.predict(twice, X[:20] + 0.1, from_=everyk.sweep(X, y))
    pd.testing.assert_frame_equal(answers, everyk.predict(twice, X[:20] + 0.1))
    voting = everyk.predict(twice, X[:20] + 0.1, from_=everyk.sweep(*twice, copies="vote"), novelty=True)
    assert (voting.novelty == 1).all()


def test_k_is_not_chosen_again_without_the_sweeps_groups():
    run = everyk.sweep(TRAIN, group=[0, 0, 1, 2, 2, 3])
    with pytest.raises(EverykError, match=r"run with `group`\. Give it here too"):
        everyk.predict(TRAIN[1:], NEW, from_=run)
    assert len(everyk.predict(TRAIN[1:], NEW, from_=run, k=1, rule="majority")) == 3
