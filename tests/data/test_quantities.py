"""Whether a target of whole numbers is read as classes or as a quantity."""

import numpy as np
import pandas as pd
import pytest

import everyk
from data.reading_checks import read, refusal

random = np.random.default_rng(0)
X = random.normal(size=(2000, 6))
SIGNAL, NOISE = X[:, 0] + random.normal(0, 0.4, 2000), random.normal(size=2000)
ZIPF = 1 / np.arange(1, 501) / np.sum(1 / np.arange(1, 501))
QUANTITIES = {
    "prices": 500 * np.round(400 * np.exp(SIGNAL / 2)),
    "prices with some cents": np.round(100 + 20 * SIGNAL) - 0.01 * (NOISE > 1),
    "grades": np.round(11 + 3 * SIGNAL).clip(0, 20),
    "percentiles": np.round(SIGNAL.argsort().argsort() / 20 + NOISE).clip(0, 100),
    "ages that no feature predicts": np.round(45 + 12 * NOISE),
    "counts": random.poisson(np.exp(1.5 + SIGNAL)),
}
CLASSES = {
    "balanced": np.arange(2000) % 1000,
    "few rows each": random.integers(1000, size=2000),
    "numbered by size": random.choice(500, 2000, p=ZIPF),
    "unbalanced": random.choice(500, 2000, p=random.permutation(ZIPF)),
    "scattered codes": random.choice(random.choice(1000, 60, replace=False), 2000),
}


@pytest.mark.parametrize("y", QUANTITIES.values(), ids=QUANTITIES)
def test_a_quantity_is_a_regression_in_any_order_of_rows(y):
    order = np.argsort(y)
    assert read(X, y).is_regression
    assert read(X[order], y[order]).is_regression
    assert "--task classification" in read(X, y).notes[0]
    assert not read(X, y, task="classification").is_regression


@pytest.mark.parametrize("y", CLASSES.values(), ids=CLASSES)
def test_numbered_classes_stay_classes(y):
    rows = X / 2 + np.random.default_rng(1).normal(size=(1000, 6))[y]
    assert read(rows, y).class_names.tolist() == np.unique(y).tolist()


def test_few_values_are_classes_even_in_the_order_of_a_feature():
    assert not read(X, np.round(4 + SIGNAL).clip(1, 7)).is_regression


def test_the_name_settles_what_the_numbers_leave_open():
    y = np.random.default_rng(1).integers(18, 60, 2000)
    assert "--task regression if it is, or --task classification" in refusal(X, y)
    for name, is_regression in {"Age": True, "class_size": True, "ageGroup": False, "label": False}.items():
        assert read(X, pd.Series(y, name=name)).is_regression == is_regression


def test_a_study_of_classes_takes_a_short_scale_and_refuses_a_long_one():
    assert everyk.value(X[:400], QUANTITIES["grades"][:400].clip(3, 19), k=1).class_name.size == 17
    with pytest.raises(everyk.EverykError, match="takes classes only"):
        everyk.value(X, QUANTITIES["prices"])
