"""The two pieces of arithmetic that exactness rests on: the error bound of estimates, and order-independent sums."""

import itertools
import math
from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everyk.kernels import panels, tiles
from everyk.kernels.distance import reach
from everyk.kernels.fitting import Recipe
from everyk.kernels.moments import means
from everyk.kernels.panels import Panel
from everyk.kernels.shortlist import Shortlist
from kernels.brute import distances
from studies.awkward import seeded

N = 48
HOSTILE = {
    "tight clusters": lambda rng, d: rng.normal(size=(3, d))[np.arange(N) % 3] * 1e4 + rng.normal(size=(N, d)),
    "errors of one sign": lambda rng, d: np.ones(d) * (np.arange(N) % 2 * 1000 + 1 + rng.random(N) * 1e-3)[:, None],
    "halfway between float32s": lambda rng, d: 2.0**24 * rng.choice([-1, 1], (N, 1)) + rng.integers(1, 4, (N, d)),
    "one large column": lambda rng, d: rng.random((N, d)) * np.append(2.0**12, np.ones(d - 1)),
    "all magnitudes": lambda rng, d: rng.normal(size=(N, d)) * 10.0 ** rng.integers(-45, 45, (N, 1)),
    "underflow": lambda rng, d: rng.normal(size=(N, d)) * np.where(np.arange(N) % 3, 1, 1e-22)[:, None],
    "nearly parallel": lambda rng, d: (1 + rng.random((N, d)) * 1e-12) * rng.integers(1, 99, (N, 1)),
}


@numba.njit
def bounding(form, d, length, radius):
    """Only compiled code can call `reach`."""
    return reach(form, d, length, radius)


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize(
    ("metric", "product"),
    [*itertools.product(["euclidean", "cosine"], [None, "own", "blas"]), ("manhattan", None)],
)
def test_no_estimate_passes_the_reach_of_its_distance(metric, product, name, monkeypatch):
    monkeypatch.setattr(panels, "BLAS", product == "blas")
    for d in (2, 33, 700):
        X = HOSTILE[name](np.random.default_rng(d), d).astype(float)
        space = Recipe(metric, "none", "impute", d, d, gaps=False, compact=False).fit([X].copy)
        form = space.form._replace(product=bool(product))
        panel = Panel.of(replace(space, form=form), space.points(X, np.arange(N)))
        lists = Shortlist.empty(np.full(N, np.inf), N)
        tiles.collect(form, panel, panel, lists)
        assert (lists.filled == N - 1).all()
        keys, exact = lists.keys[:, : N - 1], distances(X, X, metric)
        estimate, row = (keys >> 32).astype(np.int32).view(np.float32), keys & 0xFFFFFFFF
        bound = [[bounding(form, d, panel.length[i], exact[i, j]) for j in row[i]] for i in range(N)]
        assert (estimate <= np.array(bound)).all()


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
