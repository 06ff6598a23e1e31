"""Warnings about misleading columns and about rows without any value."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import everyk
from data.reading_checks import read
from everyk.data import inspect
from everyk.options.reading import Reading

random = np.random.default_rng(0)
NOISE = pd.DataFrame({"a": random.random(100), "class": random.choice(["x", "y"], 100)})
X = np.array([[1, 0.1], [1, 0.2], [np.nan, 0.3], [1, 0.4], [0.1, 1], [0.2, 1]])
Y, BLANK = list("aaaabb"), np.array([[np.nan, np.nan], [np.nan, 1], [np.nan, np.nan]])


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, csr_array])
def test_blank_new_rows_are_counted(form, caplog):
    model = everyk.EveryKClassifier(k=1).fit(form(X), Y)
    assert "Every feature" not in caplog.text
    for ask in (
        lambda: everyk.neighbours(form(X), form(BLANK), k=1),
        lambda: everyk.sweep(form(X), Y, test=(form(BLANK), Y[:3]), k=1),
        lambda: model.kneighbors(form(BLANK)),
    ):
        caplog.clear()
        ask()
        assert caplog.text.count("missing (NaN) in 2 of the 3 new rows: rows 0, 2.") == 1


def test_blank_training_rows_go_by_their_numbers_in_the_input(tmp_path, caplog):
    np.save(tmp_path / "x.npy", rows := np.vstack([X, BLANK]))
    y = [None, *Y[1:], *"aab"]
    assert "2 of the 8 rows: rows 6, 8." in everyk.sweep(tmp_path / "x.npy", y, k=1).attrs["warnings"]
    table = pd.DataFrame(rows).assign(colour=["red"] * 7 + [None] * 2, label=y)
    assert "1 of the 8 rows: row 8." in inspect(table, Reading())
    everyk.NeighboursTransformer(1).fit(rows)
    assert "2 of the 9 rows: rows 6, 8." in caplog.text


@pytest.mark.parametrize(
    ("column", "values", "warning"),
    [
        ("outcome", NOISE["class"].str.upper(), "gives the class away"),
        ("score", (NOISE["class"] == "x") + NOISE["a"] / 2, "gives the class away"),
        ("weight", [f"{at % 40} kg" for at in range(100)], "plain numbers"),
    ],
)
def test_a_misleading_column_gets_one_warning(column, values, warning):
    (found,) = read(NOISE.assign(**{column: values})).warnings
    assert warning in found
    assert column in found


def test_ordinary_columns_get_no_warning():
    assert read(NOISE.assign(paid=random.integers(0, 10**6, 100))).warnings == read("uci:iris").warnings == ()


def test_na_among_codes_is_no_warning_once_it_is_settled():
    frame = NOISE.assign(region=["EU", "NA"] * 50)
    assert read(frame, keep_values="NA").warnings == read(frame, na_values="NA").warnings == ()
    assert read(NOISE.assign(sex=["F", "M", "NA", "F"] * 25)).warnings == ()
