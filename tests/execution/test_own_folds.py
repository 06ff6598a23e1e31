"""The option `fold_column`."""

import shlex

import numpy as np
import pytest

import everyk
import reference
from everyk import EverykError
from everyk.report.recipe import command as recipe
from everyk.scoring.runs import Run
from studies.sweep.test_sweep_reference import assert_agrees
from studies_in_small import assert_same, table

SITES = np.repeat(["west", "east", "north"], [8, 10, 12])


@pytest.mark.parametrize("scale", ["minmax", "none"])
def test_each_value_is_held_out_in_turn(scale):
    frame = table(30).fillna({"a": 0, "b": 0, "c": 0})
    result = everyk.sweep(frame.assign(site=SITES), fold_column="site", scale=scale)
    assert result.attrs["evaluation"] == "folds"
    np.testing.assert_array_equal(np.unique(SITES)[result.fold], SITES[result.example])
    labels = [{"ant": 0, "bee": 1, "cricket": 2}.get(name) for name in frame["class"]]
    problem = reference.Problem(reference.rows_of(frame.drop(columns="class")), labels)
    assert_agrees(result, problem, reference.Settings(scale=scale), folds=True)


def test_bagging_and_local_k_take_them():
    frame, fold = table(30), np.delete(np.unique(SITES, return_inverse=True)[1], 5)
    np.testing.assert_array_equal(everyk.bag(frame, fold_column=SITES, replicas=2).tested, fold == np.c_[:3])
    np.testing.assert_array_equal(everyk.local_k(frame, fold_column=SITES, predictors="nearest").fold, [fold])


def test_the_command_and_its_recipe(command):
    table(30).assign(site=SITES).to_csv("sites.csv", index=False)
    assert "Your own 3 folds" in command("sweep", "sites.csv", "--fold-column", "site", "--out", "s.zarr").err
    words = shlex.split(recipe(Run(stored := everyk.open_store("s.zarr"))))
    assert "--folds" not in words
    command(*words[1:], "--out", "again.zarr")
    assert_same(everyk.open_store("again.zarr"), stored)
    assert_same(everyk.sweep(*everyk.load("sites.csv", fold_column="site")), stored)


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        (everyk.sweep, {"folds": 5}, "gives 3 folds, and `folds` asks for 5"),
        (everyk.sweep, {"test": table(30, seed=1)}, "either folds or a test set"),
        (everyk.sweep, {"group": np.arange(30) // 4}, "splits 1 of the groups, such as that of row 16"),
        (everyk.sweep, {"fold_column": np.ones(30)}, "in one fold"),
        (everyk.sweep, {"fold_column": [*SITES[:-1], None]}, "row 29: the fold is missing"),
        (everyk.sweep, {"fold_column": "site"}, "fold_column: .* has no column 'site'"),
        (everyk.local_k, {"repeats": 2}, "Each repeat needs new folds"),
        (everyk.neighbours, {}, "neighbours cannot go by `fold_column`. Use sweep or "),
    ],
)
def test_refusals(study, options, message):
    with pytest.raises(EverykError, match=message):
        study(table(30), **{"fold_column": SITES} | options)
