"""Warnings about misleading columns, about columns without names, and about rows without any value."""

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
AT = np.arange(200)
SMALL, WORDS, SERIAL = AT * 7 % 10, np.where(AT % 3, "P", "Q"), 1_000_000 + AT * 1377 % 9973
X = np.array([[1, 0.1], [1, 0.2], [np.nan, 0.3], [1, 0.4], [0.1, 1], [0.2, 1]])
Y, BLANK = list("aaaabb"), np.array([[np.nan, np.nan], [np.nan, 1], [np.nan, np.nan]])


def warnings(tmp_path, *columns, **options):
    pd.DataFrame(dict(enumerate(columns))).to_csv(tmp_path / "t.data", header=False, index=False)
    return read(tmp_path / "t.data", **options).warnings


@pytest.mark.parametrize(
    ("columns", "option", "column"),
    [
        ((SERIAL, SMALL, AT % 3), "id", 0),
        ((AT * 3, SMALL, AT % 3), "id", 0),
        ((WORDS, SMALL, AT % 11), "target", 0),
        ((WORDS, SMALL, np.sin(AT)), "target", 0),
        ((SMALL, WORDS, AT % 11), "target", 1),
        ((AT % 3, SMALL, AT * 7 % 43 * 5), "target", 0),
    ],
)
def test_the_warning_names_the_option_that_ends_it(columns, option, column, tmp_path):
    (warning,) = warnings(tmp_path, *columns)
    assert f"Give --{option} {column} " in warning
    assert warnings(tmp_path, *columns, **{option: column}) == ()


@pytest.mark.parametrize(
    "columns",
    [
        (SMALL, SERIAL, AT % 3),
        (SERIAL % 3000, SMALL, AT % 3),
        (SERIAL + 0.5, SMALL, AT % 3),
        (WORDS, SMALL, np.where(AT % 11 > 5, "x", "y")),
        (WORDS, np.where(SMALL > 5, "x", "y"), AT % 11),
        (AT % 3, SMALL, AT % 11),
        (AT % 3, SMALL, AT % 26),
    ],
)
def test_ordinary_columns_without_names_get_none(columns, tmp_path):
    assert warnings(tmp_path, *columns) == ()


def test_a_named_sample_number_is_an_identifier():
    assert "--id 'Sample code number'" in read(pd.DataFrame({"Sample code number": SERIAL, "y": AT % 3})).warnings[0]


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
        ("Unnamed: 0", random.permutation(100), "identifier"),
        ("n", np.arange(100) + 1, "identifier"),
        ("person", [f"p{at}" for at in range(100)], "identifier"),
        ("outcome", NOISE["class"].str.upper(), "gives the class away"),
        ("score", (NOISE["class"] == "x") + NOISE["a"] / 2, "gives the class away"),
        ("patient_id", np.arange(100) // 4, "--group 'patient_id'"),
        ("patient", NOISE["class"] + (NOISE.groupby("class").cumcount() // 2).astype(str), "--group 'patient'"),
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
