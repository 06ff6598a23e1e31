"""Classes and categories that differ only in letter case, outer spaces or a closing full stop."""

import numpy as np
import pandas as pd
import pytest

import everyk
from data.reading_checks import read, read_both


def table(names):
    return pd.DataFrame({"u": np.sqrt(np.arange(len(names))), "kind": names, "class": names})


def names_of(examples):
    """Return the class of each row, having checked that its category is the same."""
    classes = examples.class_names[examples.label].tolist()
    assert [examples.columns.nominal["kind"][int(code)] for code in examples.values[:, 1]] == classes
    return classes


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["yes", "Yes", "Yes", " YES.", "no"], ["Yes", "Yes", "Yes", "Yes", "no"]),
        (list("MmFfm"), list("mmFFm")),
        (["A"] * 20 + ["a", "B"], ["A"] * 21 + ["B"]),
        (list("aAbBc"), list("aAbBc")),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["a b", "ab"], ["a b", "ab"]),
        (pd.Categorical(["Yes", "yes", "no"]), ["Yes", "yes", "no"]),
    ],
)
def test_spellings_are_joined_unless_declared_or_in_use(names, expected):
    assert names_of(read(table(names))) == expected
    assert names_of(read(table(names[::-1]))) == expected[::-1]


def test_keep_values_keeps_a_spelling_apart():
    frame = table(["Yes", "Yes", "yes", "no"])
    assert "--keep-values 'yes'" in read(frame).notes[1]
    assert names_of(read(frame, keep_values="yes")) == frame["class"].tolist()
    assert names_of(read(*everyk.load(frame, keep_values="yes"))) == frame["class"].tolist()


@pytest.mark.parametrize("form", [list, pd.Categorical])
def test_a_test_set_takes_the_spellings_of_its_training_set(form):
    train, test = read_both(table(form(["<=50K", ">50K"])), test=table(form([">50K.", ">50K.", "<=50k."])))
    assert names_of(test) == [">50K", ">50K", "<=50K"]
    assert not train.warnings
    assert names_of(read_both(table(form(["a", "B"])), test=table(form(["A", "a."])))[1])[0] == "A"


def test_an_estimator_takes_the_spellings_that_it_was_fitted_to():
    model = everyk.EveryKClassifier(k=1).fit(pd.DataFrame({"kind": ["Red", "Red", "Blue", "Blue"]}), [0, 0, 1, 1])
    assert model.predict(pd.DataFrame({"kind": ["blue.", "RED"]})).tolist() == [1, 0]
