"""Column means do not depend on the order of the rows."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everyk.metrics.moments import means
from studies.awkward import seeded


@seeded(100)
@given(st.lists(st.floats(-1e150, 1e150), min_size=1, max_size=30), st.randoms(use_true_random=True), st.booleans())
def test_means_are_those_of_exact_sums_in_any_order(values, random, cancelling):
    values = values + [-value for value in values[1:]] * cancelling
    largest, found = np.abs(values).max(keepdims=True), set()
    for _ in range(3):
        column = np.array(random.sample([*values, np.nan], len(values) + 1))[:, None]
        found.add(means(np.split(column, [random.randrange(len(column))]), largest, np.array([len(values)]))[0])
    [mean] = found
    assert mean == pytest.approx(math.fsum(values) / len(values), rel=2.0**-51, abs=largest[0] * 2.0**-119 + 5e-324)
