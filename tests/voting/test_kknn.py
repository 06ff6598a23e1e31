"""The kernels against the answers of R's kknn, which `kknn.R` wrote."""

from pathlib import Path

import numpy as np
import pandas as pd

import everyk

HERE = Path(__file__).parent
ROWS, ANSWERS = pd.read_csv(HERE / "kknn-rows.csv"), pd.read_csv(HERE / "kknn.csv")
X, RULES = ROWS[["a", "b", "c"]].to_numpy(), ANSWERS.rule.unique().tolist()


def beside_r(target):
    y = ROWS[target].to_numpy()
    result = everyk.sweep(X[:58], y[:58], test=(X[58:], y[58:]), k=ANSWERS.k.unique(), rules=RULES)
    return result.sel({dim: ANSWERS[dim].to_xarray() for dim in ("example", "k", "rule")})


def test_numbers():
    np.testing.assert_allclose(beside_r("number").estimate, ANSWERS.estimate, rtol=0, atol=1e-8)


def test_classes():
    ours = beside_r("class")
    np.testing.assert_allclose(ours.support, ANSWERS.support, rtol=0, atol=1e-8)
    decided = ANSWERS.support != 0.5
    np.testing.assert_array_equal(ours.predicted.values[decided], ANSWERS.predicted[decided])


def test_leave_one_out_up_to_the_last_row():
    theirs = pd.read_csv(HERE / "kknn-left-out.csv", index_col=0)
    result = everyk.sweep(X[:58], ROWS.number[:58], k=theirs.index, rules=RULES)
    ours = everyk.tables.error(result).pivot(index="k", columns="rule", values="rmse")
    np.testing.assert_allclose(ours[RULES] ** 2, theirs[RULES], rtol=1e-7)
