"""The short form of `explain`, on rows in which the columns that decide the answer are planted."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import everyk

rng = np.random.default_rng(0)
ROWS = pd.DataFrame(rng.normal(size=(1560, 8)), columns=[*"abcdefgh"]).assign(kind=rng.choice([*"uvw"], 1560))
TRAIN, NEW = ROWS[:1500], ROWS[1500:]
PLANTED = {
    "a slope": (lambda rows: np.where(rows.c + rows.f > 0, "yes", "no"), {"c", "f"}),
    "a checkerboard": (lambda rows: np.where(rows.b * rows.g > 0, "yes", "no"), {"b", "g"}),
    "a rare category": (lambda rows: np.where((rows.kind == "u") & (rows.d > 0.5), "yes", "no"), {"kind", "d"}),
    "a number": (lambda rows: 3 * rows.e.to_numpy() + 2 * rows.h.to_numpy(), {"e", "h"}),
}


def first_named(table):
    return table.groupby("example").favoured_by.first().str.partition(":")[0]


@pytest.mark.parametrize("name", PLANTED)
def test_the_planted_columns_are_named_first(name):
    target, planted = PLANTED[name]
    table = everyk.explain((TRAIN, target(TRAIN)), NEW, k=15, scale="standard", short=True)
    assert first_named(table).isin(planted).mean() >= 0.75  # Chance would give 2 in 9.


def test_the_voters_are_the_weightiest_of_the_full_list():
    train, options = (TRAIN, PLANTED["a slope"][0](TRAIN)), {"k": 9, "rule": "inverse"}
    short, full = (everyk.explain(train, NEW, short=short, **options) for short in (True, False))
    pd.testing.assert_frame_equal(short[full.columns], full.groupby("example").head(5))
    assert short.predicted.tolist() == everyk.predict(train, NEW, **options).predicted.repeat(5).tolist()


def test_a_blend_lists_each_voter_once():
    X, y = everyk.load("uci:iris")
    model = everyk.EveryKClassifier(tune=True).fit(X, y)
    short, full = model.explain(X[::40], short=True), model.explain(X[::40])
    assert full.member.max() > 1
    assert not {"member", "distance"} & {*short.columns}
    total = full.groupby(["example", "neighbour"]).weight.sum()
    np.testing.assert_allclose(short.weight, total.groupby("example").nlargest(5))
    np.testing.assert_allclose(short.weight, total[[*zip(short.example, short.neighbour, strict=True)]])


def test_an_embedding_has_no_columns_to_name_and_words_have():
    X = (np.random.default_rng(1).random((400, 300)) < 0.02) * 1.0
    X[:, 7] = y = np.arange(400) % 2
    assert not {"favoured_by", "differs"} & {*everyk.explain((X, y), X[:2], k=3, short=True).columns}
    words = everyk.explain((csr_array(X), y), csr_array(X[1:20:2]), k=3, short=True)
    assert (first_named(words).str.lstrip("x") == "7").all()


def test_the_command_prints_the_short_form(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.assign(y=PLANTED["a slope"][0](TRAIN)).to_csv("known.csv", index=False)
    NEW[:7].to_csv("new.csv", index=False)
    words = ["predict", "known.csv", "new.csv", "--k", "21", "--explain"]
    lines = command(*words).out.splitlines()
    assert len(lines) == 7 * 6
    assert lines[6].startswith("Row 1: ")
    assert "favoured by" in lines[6]
    with_file = command(*words, "why.csv")
    assert "\n".join(lines[:30]) in with_file.err
    assert lines[30] not in with_file.err
    assert with_file.out.startswith("example,predicted")
    assert len(pd.read_csv("why.csv")) == 7 * 21
