"""A transform learns from the training rows alone, whatever their order and their pieces."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everyk.metrics.transform import TransformOptions, column_means, learn_transform
from studies.awkward import seeded


@seeded(100)
@given(st.lists(st.floats(-1e150, 1e150), min_size=1, max_size=30), st.randoms(use_true_random=True), st.booleans())
def test_means_are_those_of_exact_sums_in_any_order(values, random, cancelling):
    values = values + [-value for value in values[1:]] * cancelling
    largest, found = np.abs(values).max(keepdims=True), set()
    for _ in range(3):
        column = np.array(random.sample([*values, np.nan], len(values) + 1))[:, None]
        found.add(column_means(np.split(column, [random.randrange(len(column))]), largest, np.array([len(values)]))[0])
    [mean] = found
    assert mean == pytest.approx(math.fsum(values) / len(values), rel=2.0**-51, abs=largest[0] * 2.0**-119 + 5e-324)


def test_new_rows_get_the_training_rows_means_modes_and_ranges():
    train = np.array([[0, 10, 1], [4, np.nan, 1], [2, 30, 0]])
    options = TransformOptions(
        "euclidean", "minmax", "impute", n_numeric=2, n_columns=3, has_missing=True, compact=False
    )
    transform = learn_transform(options, lambda: np.split(train, [1]), weights=(2.0, 1.0, 1.0))
    assert transform.weight.tolist() == [2 / 4, 1 / 20]
    new = np.array([[np.nan, 99, np.nan], [7, np.nan, 0]])
    assert transform.points(new).values.tolist() == [[2, 99, 1], [7, 20, 0]]
    assert transform.with_columns(np.array([1, 2])).points(new).values.tolist() == [[99, 1], [20, 0]]
