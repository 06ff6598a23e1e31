import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import everyk
from studies_in_small import table

SETTINGS = ["--metric", "manhattan", "--scale", "standard", "--class-weight", "balanced", "--drop", "b", "--id", "name"]


@pytest.fixture
def files(command):
    for name, seed in (("train", 0), ("new", 1)):
        frame = table(300, seed).dropna(subset="class").assign(name=lambda frame: [f"={row}" for row in frame.index])
        frame.to_csv(f"{name}.csv", index=False)
    frame.drop(columns="class").iloc[:, ::-1].to_csv("unlabelled.csv", index=False)


def test_predictions_are_those_of_the_sweep_at_its_recommendation(command, files):
    command("sweep", "train.csv", *SETTINGS, "--score", "balanced", "--out", "s.zarr")
    command("sweep", "train.csv", *SETTINGS, "--test", "new.csv", "--out", "tested.zarr")
    command("predict", "train.csv", "unlabelled.csv", "--from", "s.zarr", "--out", "made/p.csv")
    best = everyk.tables.recommend(everyk.open_store("s.zarr"))
    tested, answers = everyk.open_store("tested.zarr").sel(k=best.k, rule=best.rule).load(), pd.read_csv("made/p.csv")
    assert list(answers) == ["example", "id", "predicted", "p_ant", "p_bee", "p_cricket", "distance"]
    assert answers.example.tolist() == list(range(299))
    assert answers.id.tolist() == [f"'{name}" for name in tested.id.values]
    assert answers.predicted.tolist() == tested.class_name.values[tested.predicted].tolist()
    np.testing.assert_allclose(answers.filter(like="p_").to_numpy()[answers.example, tested.label], tested.support)
    np.testing.assert_allclose(answers.distance, tested.distance[:, 0])
    unswept = command("predict", "train.csv", "unlabelled.csv", *SETTINGS, "--score", "balanced")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(unswept.out)), answers)


def test_a_given_k_wins_and_an_undecided_row_stays(caplog):
    caplog.set_level("INFO", "everyk")
    answers = everyk.predict(([[-1.0], [1.0], [9.0]], [7, 5000, 7]), [[0.0], [0.9]], k=1, vote_ties="abstain")
    assert answers.predicted.isna().tolist() == [True, False]
    assert answers.predicted[1] == 5000
    assert answers.p_7.tolist() == [0.5, 0]
    assert "undecided" in caplog.text


def test_mistakes(command, files):
    before = Path("unlabelled.csv").read_text()
    assert "left alone" in command("predict", "train.csv", "unlabelled.csv", "--out", "unlabelled.csv", code=2).err
    assert Path("unlabelled.csv").read_text() == before
    command("bag", "uci:iris", "--repeats", 1, "--replicas", 2, "--out", "bag.zarr")
    assert "from a sweep" in command("predict", "train.csv", "new.csv", "--from", "bag.zarr", code=2).err
    command("sweep", "new.csv", *SETTINGS, "--out", "other.zarr")
    assert (
        "other rows or targets, so it is run again"
        in command("predict", "train.csv", "new.csv", "--from", "other.zarr").err
    )


def test_only_the_batch_needs_identifiers(command):
    Path("known.csv").write_text("weight,class\n1,small\n2,small\n8,large\n9,large\n")
    Path("new.csv").write_text("name,weight\n007,2.5\nBo,7\n")
    lines = command("predict", "known.csv", "new.csv", "--id", "name").out.splitlines()
    assert [line.split(",")[1:3] for line in lines] == [["id", "predicted"], ["007", "small"], ["Bo", "large"]]
    assert "new.csv has no column 'nome'" in command("predict", "known.csv", "new.csv", "--id", "nome", code=2).err


@pytest.mark.parametrize("words", [["audit", "s.zarr"], ["predict", "train.csv", "new.csv", "--from", "s.zarr"]])
def test_an_output_replaces_only_an_earlier_one(command, files, words):
    command("sweep", "train.csv", *SETTINGS, "--k", "1-5", "--out", "s.zarr")
    for _ in range(2):
        command(*words, "--out", "out.csv")
    pd.read_csv("out.csv").assign(checked="yes").to_csv("annotated.csv", index=False)
    for name in ("train.csv", "annotated.csv"):
        before = Path(name).read_text()
        assert "left alone" in command(*words, "--out", name, code=2).err
        assert Path(name).read_text() == before
    assert "local path" in command(*words, "--out", "s3://bucket/out.csv", code=2).err
    command(*words, "--out", Path("by-url.csv").absolute().as_uri())
    assert Path("by-url.csv").read_text() == Path("out.csv").read_text()


def test_a_selection_of_a_sweep_serves_too():
    X, y = everyk.load("uci:iris")
    chosen = everyk.predict((X, y), X, from_=everyk.sweep(X, y).sel(k=3, rule="inverse"))
    pd.testing.assert_frame_equal(chosen, everyk.predict((X, y), X, k=3, rule="inverse"))


def test_options_for_reading_are_inherited_aloud(command):
    np.save("X.npy", X := np.array([[0.0], [1], [8], [9]]))
    np.save("y.npy", y := np.array([0, 0, 1, 1]))
    command("sweep", "X.npy", "--labels", "y.npy", "--out", "s.zarr")
    assert "labels='y.npy'" in command("predict", "X.npy", "X.npy", "--from", "s.zarr").err
    assert everyk.predict((X, y), X, from_="s.zarr").predicted.tolist() == y.tolist()


@pytest.fixture
def embedded(command):
    np.save("X.npy", np.array([[0.0], [1], [8], [9]]))
    Path("rows.csv").write_text("image,patient,label\na,p,cat\nb,q,cat\nc,r,dog\nd,s,dog\n")
    return command("sweep", "X.npy", "--labels", "rows.csv", "--id", "image", "--k", "1", "--out", "s.zarr")


def test_a_column_of_labels_that_may_be_the_group_is_named(embedded):
    assert "Unused columns of rows.csv: 'patient'" in embedded.err


@pytest.mark.parametrize("how", [["--from", "s.zarr"], ["--labels", "rows.csv", "--id", "image"]])
def test_a_bare_batch_takes_its_identifiers_from_a_table(command, embedded, how):
    np.save("new.npy", np.array([[8.6], [0.2]]))
    Path("names.csv").write_text("image\n007\nx\n")
    assert "--test-labels" in command("predict", "X.npy", "new.npy", *how).err
    lines = command("predict", "X.npy", "new.npy", *how, "--test-labels", "names.csv").out.splitlines()
    assert [line.split(",")[1:3] for line in lines] == [["id", "predicted"], ["007", "dog"], ["x", "cat"]]


def test_a_sweep_of_other_features_is_run_again(command, embedded):
    assert "run again" not in command("predict", "./X.npy", "X.npy", "--from", "s.zarr").err
    np.save("wide.npy", np.eye(4))
    assert "so it is run again" in command("predict", "wide.npy", "wide.npy", "--from", "s.zarr").err
    Path("rows.csv").unlink()
    assert "Give --labels" in command("predict", "X.npy", "X.npy", "--from", "s.zarr", code=2).err
