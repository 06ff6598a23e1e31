"""Rows that share an id or a subject form a group."""

import numpy as np
import pandas as pd
import pytest

import everyk
from data.reading_checks import read, read_both
from everyk.report.recipe import command
from everyk.scoring.runs import Run

WHO = np.arange(400) // 4
NAMES = np.array([f"P{who}" for who in WHO])


def visits(seed=0, **columns):
    """Return four near rows for each of 100 patients, whose class is a coin toss."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(100, 5))[WHO] + random.normal(0, 0.2, (400, 5))).add_prefix("x")
    return table.assign(**columns, ill=random.choice(["yes", "no"], 100)[WHO])


def assert_grouped(group, expected=WHO):
    np.testing.assert_array_equal(pd.factorize(group)[0], pd.factorize(expected)[0])


@pytest.mark.parametrize(
    ("name", "values"), [("who", NAMES), ("who", WHO + 1), ("file", 10**6 + WHO * 7919 % 10**5), ("patientID", WHO * 9)]
)
def test_a_subject_is_found_in_any_order_of_the_rows(name, values):
    table = visits(**{name: values}).sample(frac=1, random_state=0)
    found = read(table)
    assert name not in found.columns.names
    assert_grouped(found.group, WHO[table.index])
    for undo in ({"group": "none"}, {"nominal": name}):
        assert (kept := read(table, **undo)).group is None
        assert name in kept.columns.names


@pytest.mark.parametrize(
    "columns",
    [
        {"postcode": NAMES},
        {"shop": np.random.default_rng(1).permutation(NAMES)},
        {"years": np.random.default_rng(1).integers(20, 60, 100)[WHO]},
        {"earnings": np.random.default_rng(1).integers(9000, 90000, 100)[WHO]},
        {"level": (visits().x0.rank() // 4).astype(int)},
    ],
)
def test_a_feature_with_many_values_stays_one(columns):
    found = read(visits(**columns))
    assert found.group is None
    assert {*columns} < {*found.columns.names}


def test_the_score_is_that_of_new_patients_and_the_recipe_needs_no_option(tmp_path):
    visits(who=NAMES).to_csv(path := tmp_path / "t.csv")
    result = everyk.sweep(path, k=1)
    assert result.correct.mean() < 0.65
    assert command(Run(result)).startswith("everyk sweep")
    assert_grouped(read(*everyk.load(path)).group)
    assert read(*everyk.load(path, group="none")).group is None


def test_rows_without_an_id_stand_alone():
    found = read(visits(who=np.where(WHO < 10, None, NAMES)), id="who")
    assert_grouped(found.group, np.where(WHO < 10, -1 - np.arange(400), WHO))


def test_a_test_set_shares_patients_or_merely_counts_alike():
    table = visits(who=WHO + 1)
    train, test = read_both(table.iloc[::2], test=table.iloc[1::2], id="who")
    np.testing.assert_array_equal(train.group, test.group)
    train, test = read_both(table, test=visits(1, who=WHO + 1), id="who")
    assert not np.isin(test.group, train.group).any()
    assert read_both(table, test=table, unlabelled_test=True, id="who")[1].group is None


def test_bagging_keeps_shared_patients_apart():
    table = visits(who=NAMES)
    result = everyk.bag(table.iloc[::2], test=table.iloc[1::2], k=1, replicas=3)
    assert result.correct.mean() < 0.65


def test_other_roles_come_first():
    table, turn = visits(who=NAMES), np.arange(400) % 4
    assert_grouped(read(table.assign(site=WHO // 10), id="who", group="site", target="ill").group, WHO // 10)
    assert read(table.assign(turn=turn), id="who", time="turn").group is None
    assert_grouped(read(table.assign(part=WHO % 3), id="who", fold_column="part").group)
    split = read(table.assign(part=turn), id="who", fold_column="part")
    assert split.group is None
    assert "Your folds split" in split.warnings[-1]


def test_subjects_that_are_the_classes_make_no_groups():
    assert read(visits(who=NAMES).assign(ill=np.char.lower(NAMES))).group is None


@pytest.mark.parametrize("names", [NAMES, WHO])
def test_an_estimator_chooses_k_for_new_patients(names):
    X = visits(who=names, row=np.arange(400))
    y = X.pop("ill")
    model = everyk.EveryKClassifier().fit(X, y)
    assert_grouped(model.sweep_.group.values)
    np.testing.assert_array_equal(model.predict(X), model.predict(X.drop(columns=["who", "row"])))
    assert "group" not in everyk.EveryKClassifier().fit(X, y, groups="none").sweep_
