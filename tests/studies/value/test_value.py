"""Shapley values against all subsets, and removal against valuing each fold's rows by themselves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import everyk
from everyk import EverykError, tables
from everyk.studies.value import rankings
from everyk.studies.value import steps as study
from peak_memory import peak_of
from studies.value import reference as reference_value
from studies_in_small import assert_same, table


def grid(rows, seed, levels=3, classes=3):
    """Rows on a small grid, so that many tie. Every class occurs."""
    rng = np.random.default_rng(seed)
    return rng.integers(levels, size=(rows, 2)).astype(float), rng.permutation(np.arange(rows) % classes)


def noisy(rows, seed=0, wrong=0.2):
    """Two classes apart, and the rows whose labels are flipped."""
    rng = np.random.default_rng(seed)
    y, flipped = np.arange(rows) % 2, rng.random(rows) < wrong
    return rng.normal(size=(rows, 2)) + 3 * y[:, None], y ^ flipped, flipped


@pytest.mark.parametrize("depth", [None, 3])
@pytest.mark.parametrize("evaluation", ["test", "leave-one-out", "groups"])
@pytest.mark.parametrize("levels", [2, 4, 1000])
def test_the_values_are_those_over_all_subsets(levels, evaluation, depth):
    X, y = grid(7, levels, levels)
    queries, wanted = grid(3, 9, levels) if evaluation == "test" else (X, y)
    group = np.array([0, 0, 0, 1, 1, 2, 3]) if evaluation == "groups" else np.arange(7)
    allowed = np.ones((3, 7), bool) if evaluation == "test" else group[:, None] != group
    given = {"test": {"test": (queries, wanted)}, "groups": {"group": group}}.get(evaluation, {})
    result = everyk.value(X, y, k=[1, 3], depth=depth, **given)
    for k in (1, 3):
        expected = reference_value.values(cdist(queries, X), y, wanted, allowed, k, depth)
        np.testing.assert_allclose(result.value_by_k.sel(k=k), expected, atol=1e-14, rtol=0)
    assert result.value.dims == ("train_row",)
    np.testing.assert_array_equal(result.value, result.value_by_k.mean("k"))


@pytest.mark.parametrize(
    ("metric", "in_scipy", "form"),
    [
        ("euclidean", "euclidean", np.asarray),
        ("manhattan", "cityblock", np.asarray),
        ("correlation", "correlation", np.asarray),
        ("tanimoto", "jaccard", np.asarray),
        ("cosine", "cosine", csr_array),
    ],
)
def test_a_metric_gives_the_values_of_its_matrix_of_distances(metric, in_scipy, form):
    rng, y = np.random.default_rng(0), np.arange(80) % 3
    X = rng.permuted(np.arange(300) % 100 < rng.integers(1, 4, (80, 1)), axis=1).astype(float)
    distances = cdist(X, X, in_scipy).round(9).clip(0)
    for depth in (None, 7):
        expected = everyk.value(distances, y, k=[1, 7], metric="precomputed", depth=depth)
        assert everyk.value(form(X), y, k=[1, 7], metric=metric, depth=depth).equals(expected)


@pytest.mark.parametrize("depth", [None, 12])
def test_no_bit_depends_on_order_blocks_memory_or_the_other_k(depth, monkeypatch):
    (X, y), order = grid(400, 0, 12), np.random.default_rng(0).permutation(400)
    options = {"k": [2, 5, 9], "depth": depth, "group": np.arange(400) // 3}
    whole = everyk.value(X, y, **options, workers=1)
    shuffled = everyk.value(X[order], y[order], **options | {"group": options["group"][order], "k": 5})
    np.testing.assert_array_equal(shuffled.value, whole.value_by_k.sel(k=5)[order])
    monkeypatch.setattr(study, "CHUNK_VALUES", 450)
    monkeypatch.setattr(rankings.Rankings, "_slab", 170)
    assert_same(everyk.value(X, y, **options, block=37, workers=2), whole)
    monkeypatch.setattr(rankings, "SEARCHED_FROM", 0)
    monkeypatch.setattr(rankings, "SEARCHED_SHARE", 0.5)
    assert "direct" in everyk.value(X, y, **options | {"depth": 12}, dry_run=True).search
    assert_same(everyk.value(X, y, **options), whole)


def test_equal_rows_get_equal_values():
    X, y = grid(200, 0)
    frame = pd.DataFrame(X).assign(y=y, value=everyk.value(X, y).value.values)
    assert (frame.groupby([0, 1, "y"]).value.nunique() == 1).all()


def test_a_depth_keeps_its_bound_where_the_classes_lie_in_layers():
    X, y, test = np.arange(500.0)[:, None], (np.arange(500) >= 20) & (np.arange(500) < 60), ([[0.0]], [True])
    exact, cut = (everyk.value(X, y, test=test, k=3, depth=depth) for depth in (None, 20))
    assert tables.class_values(cut).error_bound.tolist() == [1 / 20] * 2
    assert 1 / 80 < abs(cut.value - exact.value).max() < 1 / 20


@pytest.mark.parametrize("depth", [None, 6])
@pytest.mark.parametrize("tested", [False, True])
def test_removal_is_judged_on_examples_that_set_no_value(tested, depth):
    X, y = grid(24, 1, 5)
    queries, wanted = grid(9, 2, 5) if tested else (X, y)
    options = {"k": [1, 4], "depth": depth}
    result = everyk.value(X, y, test=(queries, wanted) if tested else None, folds=3, **options)
    distances, fold, lowest = cdist(queries, X), result.fold.values, result.credit.sel(order="lowest")
    for held_out in range(3):
        others = fold != held_out
        rows, test = (np.arange(24), (queries[others], wanted[others])) if tested else (np.flatnonzero(others), None)
        value = everyk.value(X[rows], y[rows], test=test, folds=0, **options).value.values.round(12)
        for removed in (0, 10, 50):
            kept = rows[value >= np.sort(value)[len(rows) * removed // 100]]
            for at in np.flatnonzero(~others):
                expected = np.mean([reference_value.credit(distances[at], y, wanted[at], kept, k) for k in (1, 4)])
                assert lowest.sel(example=at, removed=removed) == pytest.approx(expected)
    np.testing.assert_array_equal(*result.credit.sel(removed=0).T)


def test_wrong_labels_come_first_and_removing_them_helps(command):
    X, y, flipped = noisy(600)
    pd.DataFrame(X).add_prefix("x").assign(name=[f"={at}" for at in range(600)], label=y).to_csv("t.csv", index=False)
    printed = command("value", "t.csv", "--k", 1, "--id", "name", "--out", "s.zarr").out
    result = everyk.open_store("s.zarr")
    assert flipped[tables.values(result).train_row[:60]].mean() > 0.9
    best = tables.removal(result).sort_values("gain").iloc[-1]
    assert best.gain > best.low > 0
    assert best.lead_low > 0
    assert len(printed.splitlines()) < 45
    assert f"Removing the lowest {best.removed:.0%} helps" in printed
    for remove, count in (
        (None, round(600 * best.removed)),
        ("negative", (result.value < 0).sum()),
        (7, 7),
        ("5%", 30),
    ):
        command("keep", "s.zarr", "--out", "keep.csv", *(["--remove", remove] if remove else []))
        kept = pd.read_csv("keep.csv")
        assert kept.train_row.tolist() == sorted(np.argsort(result.value.values)[int(count) :])
    assert kept.id.str.startswith("'=").all()
    assert "left alone" in command("keep", "s.zarr", "--out", "t.csv", code=2).err
    assert command("keep", "s.zarr", "--remove", "5%").out == Path("keep.csv").read_text()
    assert len(command("table", "s.zarr", "values", "--format", "csv").out.splitlines()) == 601


def test_removal_does_not_help_with_labels_that_mean_nothing():
    """Judged on the rows that set the values, it would seem to."""
    X, y, _ = noisy(600, wrong=0.5)
    result = everyk.value(X, y, k=1)
    assert (tables.removal(result).low <= 0).all()
    assert len(tables.keep(result)) == 600
    kept = tables.keep(result, remove="30%").train_row
    assert everyk.sweep(X[kept], y[kept], k=1).correct.mean() > 0.65


def test_memory_does_not_grow_with_the_examples():
    X, y = grid(2000, 0, 1000)

    def peak(examples):
        options = {"test": (X[:examples], y[:examples]), "folds": 0, "workers": 1, "copies": "vote"}
        _, found = peak_of(lambda: everyk.value(X, y, **options))
        assert found < everyk.value(X, y, **options, dry_run=True).process_memory
        return found

    everyk.value(X[:50], y[:50])  # Compiling takes memory too.
    assert peak(2000) < 1.2 * peak(524)


def test_rows_keep_their_numbers_and_one_example_is_not_judged():
    frame = table(30)
    result = everyk.value(frame, test=frame[:1], copies="vote")
    assert 5 not in result.train_row
    assert "credit" not in result
    assert "cannot be judged" in everyk.report.render(result)
    with pytest.raises(EverykError, match="Give `remove`"):
        tables.keep(result)
    with pytest.raises(EverykError, match="leave none of the 29"):
        tables.keep(result, remove="100%")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"k": 150, "copies": "vote"}, "only 149"),
        ({"k": 148}, "only 147"),  # Three rows of iris are copies of each other.
        ({"k": 9, "depth": 8}, "less than k=9"),
        ({"folds": 1}, "2 or more"),
        ({"group": [0] * 150}, "more than one group"),
        ({"target": "petallength", "task": "regression"}, "regression"),
    ],
)
def test_refusals(options, said):
    with pytest.raises(EverykError, match=said):
        everyk.value("uci:iris", **options)
