"""Bounds, codes, money, times and dates as people write them are read without an option."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import everyk
from data.reading_checks import read, read_both, refusal


@pytest.fixture(autouse=True)
def set_year(monkeypatch):
    def set_year(year):
        monkeypatch.setattr("everyk.data.notation.date", SimpleNamespace(today=lambda: date(year, 7, 1)))

    set_year(2026)
    return set_year


def table(cells, name="a"):
    cells = cells.split("|") if isinstance(cells, str) else list(cells)
    return pd.DataFrame({name: cells, "class": np.resize(["x", "y"], len(cells))})


def born(years, name="a"):
    return table([f"15-Jun-{year % 100:02}" for year in years], name)


def years_in(examples):
    return pd.to_datetime(examples.values[:, 0], unit="D").year.tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1.5|.|.|2", [1.5, np.nan, np.nan, 2]),
        ("0|1|2|3+", [0, 1, 2, 3]),
        ("<1|1|2|20|>20", [0.5, 1, 2, 20, 20.5]),
        ("<0,5|0,7|1,2|3|≥ 65", [0.45, 0.7, 1.2, 3, 65]),
        ("0|0|1|2|3-5|6 to 10", [0, 0, 1, 2, 4, 8]),
        ("$67,349|$0|-$1,200|($12)", [67349, 0, -1200, -12]),
        ("$9.50|$1,200|$100,000+", [9.5, 1200, 100_000]),
        ("1,234,567|2,500", [1234567, 2500]),
        ("1.234.567|2.500", [1234567, 2500]),
        ("$1.459|$2.100", [1.459, 2.1]),
        ("18.00.00|00.30.00|9.00.36", [18, 0.5, 9.01]),
        ("18:30|7:15|24:00", [18.5, 7.25, 24]),
        ("12:30 AM|12:30 PM|6 pm|6.15am", [0.5, 12.5, 18, 6.25]),
        ("19700102T000000|19700103T1200|19700104T060000+0600", [1, 2.5, 3]),
        ("13/01/1970 18.00.00|14/01/1970 06.00.00", [12.75, 13.25]),
        ("13.01.70|14.01.70", [12, 13]),
    ],
)
def test_the_values_in_a_column_and_in_a_test_set(cells, values):
    train, test = read_both(table(cells), test=table(cells)[::-1])
    np.testing.assert_allclose(train.values[:, 0], values)
    np.testing.assert_allclose(test.values[::-1, 0], values)


def test_one_line_names_the_columns_and_the_option_that_undoes_it():
    frame = table("0|1|2|3+").assign(b=["<5", "6", "7", "8"])
    (note,) = read(frame).notes[1:]
    assert "'a', 'b'" in note and "--nominal" in note
    assert read(frame, nominal="a").columns.nominal == {"a": ("0", "1", "2", "3+")}


def test_dollars_keep_their_thousands_beside_decimal_commas():
    frame = table("$67,349|$900").assign(b=["1,5", "2,25"])
    assert read(frame).values.tolist() == [[67349, 1.5], [900, 2.25]]
    assert read(frame, decimal=",").values[0, 0] == 67.349


WHOLE = "|".join(map(str, range(100, 140)))


@pytest.mark.parametrize(
    "cells",
    [
        "1|2|4|1A|1",
        "8|9|10|J|Q",
        f"{WHOLE}|136A",
        f"{WHOLE}|12A|17B",
        f"{WHOLE}|250.83|V57|E849",
        "18-25|26-35|65+",
        "59:10|1:02:03",
    ],
)
def test_codes_and_bands_are_categories(cells):
    assert {*read(table(3 * cells.split("|"))).columns.nominal["a"]} == {*cells.split("|")}


@pytest.mark.parametrize(
    "cells", [f"{WHOLE}|12O", f"{WHOLE}|12KG|14KG", "500|800|900|5K", "1|2|3|9-4", "€1,459|€1,519"]
)
def test_slips_units_and_unclear_marks_are_refused(cells):
    assert "column 'a', row" in refusal(table(cells))


@pytest.mark.parametrize(
    ("name", "years"),
    [("a", range(1950, 1990)), ("a", range(1931, 2021)), ("due", range(2020, 2045)), ("DOB", range(1920, 1945))],
)
def test_two_digit_years_keep_their_order(name, years):
    assert years_in(read(born(years, name))) == list(years)


def test_later_rows_follow_the_century_of_the_training_rows():
    assert years_in(read_both(born(range(2015, 2027)), test=born([2027, 2030]))[1]) == [2027, 2030]
    X = born(range(1920, 1945), "born")[["born"]]
    model = everyk.EveryKClassifier(k=1).fit(X, ["old"] * 10 + ["young"] * 15)
    assert model.predict(X[:1]).tolist() == ["old"]


def test_an_option_gives_the_century():
    assert years_in(read(born([1968, 1969]), latest_year=2068)) == [2068, 1969]


def test_the_passing_years_never_change_the_order_of_dates(set_year):
    recent, births = born(range(2028, 2031)), born(range(1928, 2006))
    assert (years_in(read(recent)), years_in(read(births))) == ([1928, 1929, 1930], [*range(1928, 2006)])
    set_year(2031)
    assert years_in(read(recent)) == [2028, 2029, 2030]
    assert years_in(read(born(range(2015, 2031)))) == [*range(2015, 2031)]
    assert "--latest-year 2005 or --latest-year 2031" in refusal(births)
