"""Warnings stand beside the figures that they bear on, with the score of a run that does not have the fault."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

import everyk
from everyk import tables
from everyk.render.formats import render_sheets
from everyk.report.page import answers
from everyk.scoring import candidates, runs
from everyk.scoring.runs import Run, as_runs
from everyk.store.legacy import FORMER_VALUES
from everyk.studies.clean.audit import full_audit_sheets
from everyk.studies.sweep.tables_recommendation import recommendation_sentences
from everyk.tables.ranking import COMPARISON
from everyk.tables.registry import summary


def sample(rows, seed=0, signal=1.0):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 2, rows)
    return rng.normal(size=(rows, 6)) + signal * y[:, None] * np.eye(6)[0], y


def words(text):
    return " ".join(text.split())


def best_of(result):
    best = tables.recommend(result)
    value = f"accuracy {best.value:.2%}" if best.score == "accuracy" else f"RMSE {best.value:.3f}"
    return f"k={best.k}, rule {best.rule}, {value}"


def cards(*results):
    return {answer.section: answer for answer in answers(as_runs(results))}


@pytest.fixture(scope="module")
def visits():
    X, y = sample(80, signal=0)
    frame = pd.DataFrame(X.repeat(3, axis=0) + np.random.default_rng(1).normal(0, 0.4, (240, 6)), columns=[*"abcdef"])
    return frame.assign(patient=[f"p{row // 3}" for row in range(240)], label=y.repeat(3))


def test_test_rows_that_copy_training_rows(caplog):
    (X, y), (X_new, y_new) = sample(200), sample(100, seed=1)
    clean = everyk.sweep(X, y, test=(X_new, y_new), k="1-9")
    assert (tables.recommend(clean).warnings, caplog.messages) == ("", [])
    leaky = everyk.sweep(X, y, test=(np.r_[X_new, X[:50]], np.r_[y_new, y[:50]]), k="1-9")
    (warning,) = tables.recommend(leaky).warnings.splitlines()
    assert warning.startswith(
        f"50 of the 150 test rows copy a training row. Without them, the best is {best_of(clean)}"
    )
    assert caplog.messages == [warning]
    assert f"picked the best. Warning: {warning}" in words(summary(leaky))
    card = cards(leaky)["score"]
    assert card.headline.endswith(f", or {tables.recommend(clean).honest:.2%} without the copies")
    assert f"Warning: {warning}" in card.details
    assert cards(leaky)["faults"].headline == "50 rows have an exact copy in the training set"
    assert "No score is left" in tables.recommend(everyk.sweep(X, y, test=(X, y), k=1)).warnings


@pytest.mark.parametrize(("task", "noise"), [("classification", 0), ("classification", 0.01), ("regression", 0)])
def test_the_score_without_copies_is_that_of_grouping_them(task, noise, monkeypatch):
    (X, y), source = sample(120), np.r_[0:120, 0:90, 0:30]
    y = y if task == "classification" else (3 * X[:, 0] + np.random.default_rng(2).normal(0, 3, 120)).round(2)
    X = X[source] + np.random.default_rng(1).normal(0, noise, (240, 6))
    options = {"task": task, "rules": "majority,inverse"}
    result, grouped = (
        everyk.sweep(X, y[source], k="1-9,40", **options),
        everyk.sweep(X, y[source], group=source, k="1-9", **options),
    )
    for module in (runs, candidates):
        monkeypatch.setattr(module, "CELLS", 1000)
    (warning,) = tables.recommendation(result, k="1-9")["warnings"]
    assert warning.startswith("210 of the 240 examples have a copy among the voters")
    assert best_of(grouped) in warning
    assert not tables.recommend(grouped).warnings


def test_copies_that_do_not_move_the_score_get_no_warning(glass):
    for result in (glass, everyk.sweep("uci:vote"), everyk.sweep("uci:soybean")):
        assert len(tables.duplicates(result))
        others = summary(result).replace("Warning: Every feature is missing", "")  # As in one row of vote.
        assert "Warning" not in others


def test_a_shallow_sweep_and_a_rule_of_ones_own_leave_the_copied_examples_out():
    (X, y), source = sample(150), np.r_[0:150, 0:100]
    shallow = tables.recommend(everyk.sweep(X[source], y[source], k=1)).warnings
    assert "leaves out the 200 that have no other stored neighbour" in shallow
    own = everyk.sweep(X[source], y[source], k="1-5", rules={"flat": np.ones_like})
    assert "Without those examples" in tables.recommend(own).warnings


def test_a_repeating_id_names_group_and_the_comparison_shows_it(visits, caplog):
    leaky, fair = (everyk.sweep(visits, id="patient", group=group, k="1-9") for group in (None, "patient"))
    assert "Identifiers repeat" in caplog.messages[0]
    assert len(caplog.messages) == 2
    (warning,) = tables.recommend(leaky).warnings.splitlines()
    assert warning.startswith("240 of the 240 examples share their id")
    assert warning.endswith("give --group 'patient'.")
    ranking = tables.compare(leaky, fair)
    assert ranking[["settings", "tested_alike", "warnings"]].values.tolist() == [
        ["group=none", True, ranking["warnings"][0]],
        ["group=patient", False, ""],
    ]
    assert all(said in words(COMPARISON.text(ranking)) for said in ("not tested alike", "share their id"))
    assert cards(leaky, fair)["ranking-sweep"].headline == "The runs were not tested alike"
    for other in (
        everyk.bag(visits, id="patient", repeats=2, replicas=2),
        everyk.local_k(visits, id="patient", k="1,3", folds=2, predictors="nearest"),
    ):
        assert "--group 'patient'" in words(summary(other))
        assert any("share their id" in line for card in cards(other).values() for line in card.details)


def test_ids_in_two_files_count_if_they_leak_and_not_if_they_number_the_rows(visits):
    assert "share their id" in summary(everyk.sweep(visits[::3], test=visits[1::3], id="patient", k="1-9"))
    numbered = [part.assign(patient=range(40)) for part in (visits[:120:3], visits[120::3])]
    assert "share their id" not in summary(everyk.sweep(numbered[0], test=numbered[1], id="patient", k="1-9"))


def test_a_warning_of_the_input_stands_beside_the_score_and_offers_no_id_that_repeats(visits):
    (warning,) = tables.recommend(
        everyk.sweep(visits.rename(columns={"patient": "patient_id"}), k=1)
    ).warnings.splitlines()
    assert "give --group 'patient_id'" in warning
    assert "--id" not in warning


def test_a_comparison_shows_an_option_that_an_older_store_does_not_know(glass, monkeypatch):
    monkeypatch.setitem(FORMER_VALUES["sweep"], "shade", 1)
    newer = glass.assign_attrs(settings=json.dumps(json.loads(glass.attrs["settings"]) | {"shade": 2}))
    assert tables.compare(glass, newer)["settings"].tolist() == ["shade=1", "shade=2"]
    dropped = tables.compare(glass, everyk.sweep("uci:glass", drop="Fe", folds=5, k="1-9"))
    assert set(dropped["settings"]) == {
        "evaluation=leave-one-out drop=none k=1-51 folds=none",
        "evaluation=folds drop=Fe k=1-9 folds=5",
    }


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_weak_features_give_no_headline_on_wrong_labels(task, caplog):
    for signal in (0, 4):
        X, y = sample(300, signal=signal)
        result = everyk.sweep(X, y, task=task, k="1-15")
        caplog.clear()
        assert len(tables.audit(result)) == 300
        said = [caplog.text, render_sheets(full_audit_sheets(Run(result), None, 3))]
        said += [card.headline for section, card in cards(result).items() if section.startswith("suspect")]
        assert ["too weak" in text for text in said] == [not signal] * 3


def test_a_rare_class_that_the_features_find_can_be_audited():
    X, y = sample(2000, signal=3)
    rare = (y == 0) | (np.arange(2000) < 60)
    assert "too weak" not in cards(everyk.sweep(X[rare], y[rare], k="1-15"))["suspects"].headline


def test_a_bound_at_chance_is_no_headline(glass):
    noise = everyk.sweep(*sample(300, signal=0))
    assert cards(noise)["map"].headline == "The bound says nothing here"
    assert "this bound says nothing" in summary(noise)
    assert cards(glass, noise)["map"].headline == cards(glass)["map"].headline


def test_the_k_that_are_as_good_read_as_a_range(glass):
    best = tables.recommend(glass)
    k = everyk.options.studies.k_list(best.as_good_k)
    assert set(everyk.options.studies.k_list(best.worse_k)) == set(range(k[0], k[-1])) - set(k)
    said = " ".join(recommendation_sentences(asdict(best) | {"as_good_k": "1-7:2,8,13-15", "worse_k": "2-6:2,9-12"}))
    assert "k from 1 to 15, except 2, 4, 6 and 9 to 12." in said


def test_the_baseline_names_the_answer_that_suits_the_score():
    X, y = sample(100, signal=0)[0], np.arange(100) < 40
    said = words(summary(everyk.sweep(X, np.where(y, "ill", "well"), k="1-5", score="f1")))
    assert "always answering 'ill' scores 57.14%. The best is not clearly better." in said
    said = words(summary(everyk.sweep(X, 1 + 10.0 * y, task="regression", k=3, rules="majority", score="mae")))
    assert "always answering the median, 1.000, scores 4.000." in said
    assert "rule majority (the plain mean)" in said


def test_wrong_labels_with_low_scores_are_counted_and_named():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    y = y.to_numpy(copy=True)
    y[flipped := [361, 290, 482]] ^= 1
    result = everyk.sweep(X, y)
    count = np.count_nonzero((y[result["neighbour"].values[:, :51]] != y[:, None]).sum(axis=1) > 25)
    card, audit = cards(result)["suspects"], tables.audit(result)
    assert audit["score"].max() < 0.5 and set(flipped) < set(audit["example"][:5])
    assert card.headline.startswith(f"{count} of 569 labels outvoted")
    assert ", ".join(map(str, audit["example"][:5])) in card.details[0]
    by_class = next(sheet for sheet in full_audit_sheets(Run(result), None, 3) if sheet.title == "By class")
    assert sum(int(row[by_class.rows[0].index("outvoted")]) for row in by_class.rows[1:]) == count


@pytest.mark.parametrize(("task", "card"), [("classification", "suspects"), ("regression", "suspect-targets")])
def test_an_audit_that_counts_nothing_points_to_its_ranking(task, card):
    result = everyk.sweep(*sample(60, signal=50), task=task, k="1-9", scale="none")
    assert cards(result)[card].headline == "Check the top of the ranking"


@pytest.mark.parametrize("table", [tables.duplicates, tables.leakage, tables.conflicts])
def test_what_near_means_is_not_said_of_exact_copies(table):
    X, y = sample(60)
    for offset in (0, 1e-6):
        found = table(everyk.sweep(np.r_[X, X[:2] + offset], np.r_[y, 1 - y[:2]], k="1-9"), near="auto")
        assert len(found) == 4
        assert found.attrs["notes"][0]["meaning"].startswith("Near:" if offset else "All of these are exact")
