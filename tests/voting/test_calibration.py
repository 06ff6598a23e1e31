"""Calibration, conformal sets and cutoffs, on votes that are simulated without a search."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import balanced_accuracy_score, f1_score, precision_score, recall_score

from everyk.errors import EverykError
from everyk.voting.calibration import Calibration, Probabilities
from everyk.voting.conformal import ClassSets, Intervals, Novelty
from everyk.voting.cutoffs import Cutoff


def votes(rng, label, frequency, right=0.3, k=7):
    """Return fractions and closeness. A voter has the row's class with the chance `right`, and else any class."""
    shape = len(label), len(frequency)
    voter = np.where(
        rng.random((len(label), k)) < right, label[:, None], rng.choice(shape[1], (len(label), k), p=frequency)
    )
    row = np.arange(len(label)).repeat(k)
    fractions = csr_array((np.full(len(row), 1 / k), (row, voter.ravel())), shape)
    return fractions, csr_array((rng.random(len(row)) / k, (row, voter.ravel())), shape)


def drawn(rng, rows, frequency, **how):
    label = rng.choice(len(frequency), rows, p=frequency)
    return label, *votes(rng, label, frequency, **how)


def fitted(rng, rows, frequency, coverage=0.9, **how):
    label, *evidence = drawn(rng, rows, frequency, **how)
    sizes = np.bincount(label, minlength=len(frequency))
    calibration = Calibration.fit(*evidence, label, sizes)
    return calibration, ClassSets.fit(calibration(*evidence), label, coverage, sizes)


def covered(sets, probabilities, label):
    start, codes = sets(probabilities, probabilities.likeliest(np.full(len(label), -1)))
    row = np.arange(len(label)).repeat(np.diff(start))
    return np.bincount(row, codes == label[row]) > 0, np.diff(start)


def test_probabilities_are_calibrated_and_read_alike_in_every_way():
    rng, frequency = np.random.default_rng(0), np.array([0.5, 0.3] + [0.02] * 10)
    calibration, _ = fitted(rng, 4000, frequency, right=0.1)
    label, fractions, closeness = drawn(rng, 10_000, frequency, right=0.1)
    probabilities = calibration(fractions, closeness)
    dense = probabilities.dense()
    np.testing.assert_allclose(dense.sum(axis=1), 1)
    exact = frequency * (1 + 0.1 / 0.9 / frequency) ** (7 * fractions.toarray())  # By Bayes's rule.
    assert np.log(exact / exact.sum(axis=1, keepdims=True) / dense)[np.arange(len(label)), label].mean() < 0.05
    codes, top = probabilities.top(5, np.full(len(label), -1))
    np.testing.assert_array_equal(codes, np.argsort(-dense, axis=1, kind="stable")[:, :5])
    np.testing.assert_array_equal(top, -np.sort(-dense)[:, :5])
    np.testing.assert_array_equal(probabilities.column(3), dense[:, 3])
    for row in range(20):
        np.testing.assert_array_equal(calibration(fractions[[row]], closeness[[row]]).dense(), dense[[row]])


def test_an_added_class_keeps_its_votes_and_changes_no_other_row():
    calibration, sets = fitted(np.random.default_rng(0), 500, np.array([0.5, 0.5]))
    old, new = csr_array([[0.25, 0.75]]), csr_array([[0.25, 0.75, 0], [0.125, 0.375, 0.5], [0, 0, 1]])
    before = calibration(old, 0 * old).dense()
    after = Calibration(calibration.slopes, np.append(calibration.base, 0))(new, 0 * new)
    np.testing.assert_allclose(after.dense(), [[*before[0], 0], [*before[0] / 2, 0.5], [0, 0, 1]])
    start, codes = ClassSets(np.append(sets.thresholds, np.finfo(float).max))(after, np.array([1, 1, 2]))
    assert [2 in each for each in np.split(codes, start[1:-1])] == [False, True, True]


def test_sets_cover_each_class():
    rng, frequency, found = np.random.default_rng(0), np.array([0.85, 0.12, 0.03]), []
    label = np.arange(900) % 3
    for _ in range(20):
        calibration, sets = fitted(rng, 600, frequency)
        inside, _ = covered(sets, calibration(*votes(rng, label, frequency)), label)
        found.append(np.bincount(label, inside) / 300)
    assert np.min(np.mean(found, axis=0)) > 0.885


def test_many_small_classes_are_covered_together_by_small_sets_or_refused():
    rng, frequency = np.random.default_rng(0), np.full(3000, 1 / 3000)
    calibration, sets = fitted(rng, 6000, frequency, right=0.4)
    label, *evidence = drawn(rng, 3000, frequency, right=0.4)
    inside, sizes = covered(sets, calibration(*evidence), label)
    assert inside.mean() > 0.88 and sizes.mean() < 4
    with pytest.raises(EverykError, match=r"would need sets of about [\d,]+ classes, since only 5\d\.\d%"):
        fitted(rng, 6000, frequency, right=0.1)


def test_weights_and_groups_count_in_intervals_and_novelty():
    errors, spread = np.arange(1.0, 100), np.zeros(99)
    assert Intervals.fit(errors, spread, 0.9)(spread[:1]) == pytest.approx(90)
    assert Intervals.fit(errors, spread, 0.9, weight=1.0 * (errors < 20))(spread[:1]) == pytest.approx(18)
    assert Intervals.fit(errors, spread, 0.9, unit=np.arange(99) % 9)(spread[:1]) == pytest.approx(99)
    with pytest.raises(EverykError, match="at least 9 groups"):
        Intervals.fit(errors, spread, 0.9, unit=np.arange(99) % 8)
    novelty = Novelty.fit(np.array([2.0, 1.0]), np.array([1.0, 3.0]))
    assert novelty(np.array([1, 1.5, 3])).tolist() == [0, 0.75, 1]


def scored(rng, rows):
    probability = rng.beta(0.7, 3, rows)
    return probability, rng.random(rows) < probability


@pytest.mark.parametrize(("wanted", "score"), [("f1", f1_score), ("balanced", balanced_accuracy_score)])
def test_the_best_cutoff_and_its_table_agree_with_scikit_learn(wanted, score):
    rng = np.random.default_rng(0)
    (probability, truth), weight = scored(rng, 300), rng.integers(3, size=300).astype(float)
    probability = probability.round(1)
    cutoff = Cutoff.fit(probability, truth, wanted, 1, weight)
    best = max(score(truth, probability >= each, sample_weight=weight) for each in np.unique(probability))
    assert score(truth, probability >= cutoff.value, sample_weight=weight) == pytest.approx(best)
    table = cutoff.table()
    assert cutoff.value in table["cutoff"]
    for name, peer in {wanted: score, "precision": precision_score, "recall": recall_score}.items():
        theirs = [peer(truth, probability >= each, sample_weight=weight) for each in table["cutoff"]]
        np.testing.assert_allclose(table[name], theirs)


def test_a_recall_or_a_precision_holds_on_fresh_rows():
    rng = np.random.default_rng(0)
    new, truth = scored(rng, 50_000)
    recall, precision = (
        [new >= Cutoff.fit(*scored(rng, 500), wanted, 1).value for _ in range(100)]
        for wanted in ("recall=0.8", "precision=0.4")
    )
    assert 0.79 < np.mean([flagged[truth].mean() for flagged in recall]) < 0.82
    assert 0.4 < np.mean([truth[flagged].mean() for flagged in precision]) < 0.46
    with pytest.raises(EverykError, match="out of reach"):
        Cutoff.fit(*scored(rng, 500), "precision=0.99", 1)
    with pytest.raises(EverykError, match="at least 999 rows of the positive class"):
        Cutoff.fit(*scored(rng, 500), "recall=0.999", 1)


def test_below_the_cutoff_a_row_gets_the_likeliest_other_class():
    probabilities = Probabilities.of_votes(csr_array([[0.6, 0.1, 0.3], [0.7, 0.3, 0], [0.5, 0.5, 0], [0, 0.5, 0.5]]))
    assert Cutoff(0.7, 0, np.empty(0))(probabilities, np.array([0, 0, -1, 2])).tolist() == [2, 0, 1, 2]
