"""Each predictor recovers a pattern of its own form, which one fixed k cannot follow."""

from dataclasses import replace

import numpy as np
import pytest

from everyk.studies.local_k import predictors
from everyk.studies.local_k.predictors import Training
from studies.local_k.predictors.planted import K, around, majority_votes, noise, plant, search


def plane(rows):
    return 6 + 30 * rows.numeric[:, 0] + 10 * rows.numeric[:, 1]


def saddle(rows):
    return 26 + 90 * (rows.numeric[:, 0] - 0.5) * (rows.numeric[:, 1] - 0.5)


def quotient(rows):
    return (4 + rows.numeric[:, 1]) / (1 - 0.9 * rows.numeric[:, 0])


def exactly(k):
    return around(k, 1)


def with_decoys(rows, k):
    """A good k of 1 for half of the rows at random, which spoils the smallest good k as a target."""
    return around(k, 2) | (noise(rows, 0.5) & (K == 1))


def boxes(rows):
    return exactly(np.where(rows.numeric[:, 0] > 0.4, np.array([5, 45, 21])[rows.nominal[:, 0]], 33))


def checkers(rows):
    return exactly(7 + 12 * ((3 * rows.numeric).astype(int).sum(axis=1) % 3))


def categories(rows):
    return exactly(np.array([5, 45, 21, 33])[rows.nominal[:, 0]])


def enemy_ratio(rows):
    ratio = rows.distance[:, 0] / rows.enemy
    return exactly(np.array([3, 41, 11, 25])[np.searchsorted(np.quantile(ratio, [0.25, 0.5, 0.75]), ratio)])


# The predictor, its pattern, the columns, and a predictor of a simpler form that should fall short.
PLANTED = [
    ("linear", lambda rows: exactly(plane(rows)), {}, "fixed"),
    ("linear", categories, {"p": 0, "levels": (4, 3)}, "fixed"),
    ("quadratic", lambda rows: exactly(saddle(rows)), {}, "linear"),
    ("c45", boxes, {"levels": (3, 5)}, "linear"),
    ("nearest", checkers, {}, "linear"),
    ("set-linear", lambda rows: with_decoys(rows, plane(rows)), {}, "linear"),
    ("set-quadratic", lambda rows: with_decoys(rows, saddle(rows)), {}, "quadratic"),
    ("set-rational", lambda rows: with_decoys(rows, quotient(rows)), {}, "set-linear"),
    ("local", lambda rows: checkers(rows) | noise(rows), {}, "nearest"),
    ("local-pruned", lambda rows: checkers(rows) | noise(rows), {}, "nearest"),
    ("per-cluster", lambda rows: categories(rows) | noise(rows), {"levels": (4,)}, "nearest"),
    ("enemy", enemy_ratio, {}, "local"),
]


@pytest.mark.parametrize(("name", "pattern", "columns", "simpler"), PLANTED, ids=[row[0] for row in PLANTED])
def test_recovers_a_pattern_of_its_own_form(name, pattern, columns, simpler):
    case = plant(pattern, **columns)
    accuracy = case.accuracy(name)
    assert accuracy > 0.85
    assert accuracy > case.accuracy("fixed") + 0.25
    assert accuracy > case.accuracy(simpler) + 0.25


def test_genetic_follows_a_crease():
    """The search is short, so it comes near the formula rather than to it."""
    case = plant(lambda rows: around(3 + 48 * np.abs(rows.numeric[:, 0] - rows.numeric[:, 1])))
    assert case.accuracy("genetic") > max(case.accuracy("fixed"), case.accuracy("linear")) + 0.3


def test_quadratic_finds_one_product_with_more_terms_than_rows():
    case = plant(lambda rows: exactly(9 + 30 * (rows.nominal[:, 0] ^ rows.nominal[:, 1])), n=500, p=0, levels=(2,) * 16)
    assert case.accuracy("quadratic") > 0.95
    assert case.accuracy("set-quadratic") > 0.95
    assert case.accuracy("linear") < 0.6


def test_local_beats_fixed_on_real_votes_where_half_is_fine_grained_and_half_is_noisy():
    rng = np.random.default_rng(0)
    x = rng.random((3000, 2))
    noisy = (x[:, 1] > 0.5) ^ (rng.random(3000) < 0.3)
    case = majority_votes(x, np.where(x[:, 0] < 0.5, (16 * x).astype(int).sum(axis=1) % 2, noisy), n=1800)
    assert case.accuracy("local") > case.accuracy("fixed") + 0.02


def test_per_class_finds_a_class_of_small_islands_in_a_noisy_sea():
    """Class 2 comes in tight groups of four, which only a small k sees. The noise in 0 and 1 needs a large k."""
    rng = np.random.default_rng(0)
    sea = rng.random((1200, 2))
    islands = np.repeat(rng.random((100, 2)), 4, axis=0) + rng.normal(0, 1e-4, (400, 2))
    order = rng.permutation(1600)
    label = np.r_[(sea[:, 0] > 0.5) ^ (rng.random(1200) < 0.25), np.full(400, 2)][order]
    rows = search(np.r_[sea, islands][order], np.empty((1600, 0), np.int32), label[:1200])
    votes = np.eye(3)[label[rows.neighbour]].cumsum(axis=1)[:, K - 1]
    good = votes.argmax(axis=2) == label[:, None]
    training = Training(K, good[:1200], label[:1200], 3, np.arange(1200), rows[:1200], seed=0)
    model = predictors.fit("per-class", training)
    choice = model(rows[1200:], training)
    assert np.array_equal(choice.k_index, model.k_index[choice.predicted])
    assert model.k_index[2] < model.k_index[:2].min()
    assert np.mean(choice.predicted == label[1200:]) > good[1200:].mean(axis=0).max() + 0.04


@pytest.mark.parametrize("name", ["linear", "c45", "local", "per-cluster"])
def test_learns_from_a_sample_of_the_training_rows(name):
    case = plant(categories, levels=(4,))
    sample = np.arange(599, 0, -3)
    training = replace(case.training, sample=sample, rows=case.training.rows[sample])
    assert replace(case, training=training).accuracy(name) > 0.95
