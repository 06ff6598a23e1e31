from dataclasses import replace

import numpy as np
import pytest

from everyk.arrays import SparseRows
from everyk.data.examples import Columns, Examples, NumberedColumns
from everyk.data.matrices import Streamed
from everyk.search.duplicates import first_copies, row_hashes
from everyk.studies.base.repeats import repeat_by_chance

RNG, N = np.random.default_rng(0), 600
CODES, MEASURES = RNG.integers(6, size=(N, 3)), RNG.normal(size=(N, 4))
FEW_VALUES = {
    "yes and no": RNG.integers(2, size=(N, 7)),
    "one column": RNG.integers(100, size=(N, 1)),
    "one-hot": np.eye(15)[RNG.integers(15, size=(N, 2))].reshape(N, -1),
    "derived": np.c_[CODES, CODES[:, 0] + CODES[:, 1], np.log1p(CODES)],
    "gaps": np.where(CODES == 3, np.nan, CODES),
    "an atom": MEASURES * (RNG.random((N, 1)) < 0.6),
}
MANY_VALUES = {
    "measures": MEASURES,
    "one measure": MEASURES[:, :1],
    "yes and no": RNG.integers(2, size=(N, 24)),
    "a full grid": np.c_[np.arange(N) // 20, np.arange(N) % 20, (20 * MEASURES).round()],
    "wide, with gaps": np.where(RNG.random((N, 200)) < 0.3, np.nan, RNG.integers(2, size=(N, 200))),
}


def by_chance(X, form=lambda X: X):
    X, rows = X + 0.0, np.arange(len(X))
    examples = Examples("data", X, Columns(NumberedColumns(range(X.shape[1])), {}, False), rows, rows, rows, "class")
    return repeat_by_chance(replace(examples, values=form(X)), first_copies(row_hashes(X)))


@pytest.mark.parametrize("name", FEW_VALUES)
def test_columns_with_few_values_repeat_by_chance(name):
    first = first_copies(row_hashes(FEW_VALUES[name] + 0.0))
    assert by_chance(FEW_VALUES[name]).tolist() == (np.bincount(first)[first] > 1).tolist()


@pytest.mark.parametrize("name", MANY_VALUES)
@pytest.mark.parametrize("copied", [np.arange(N), np.arange(50), RNG.integers(60, size=N)], ids=["all", "few", "often"])
def test_copies_are_not_put_down_to_chance(name, copied):
    assert by_chance(MANY_VALUES[name][np.r_[:N, copied]]).mean() < 0.01


def test_neither_the_form_of_the_rows_nor_their_order_matters():
    X = np.eye(200)[RNG.zipf(1.4, (N, 3)) % 200] * (RNG.random((N, 3, 1)) < 0.6)
    X = X.max(axis=1)[np.r_[:N, :100]]
    expected, order = by_chance(X), RNG.permutation(len(X))
    assert 0.1 < expected.mean() < 0.8
    assert np.array_equal(by_chance(X[order]), expected[order])
    assert np.array_equal(by_chance(X, lambda X: SparseRows.of(X, X.dtype)), expected)
    assert np.array_equal(by_chance(X, lambda X: Streamed(X.shape, X.dtype, lambda a, b: X[a:b])), expected)
