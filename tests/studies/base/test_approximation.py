"""The option `recall` as users meet it. Most tests replace the approximate search by one whose losses are known."""

import json
import logging
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

import everyk
from everyk.errors import EverykError
from everyk.report.recipe import command as recipe
from everyk.scoring.runs import Run
from everyk.search.backends.differences import Differences
from everyk.search.budget import MINUTE
from everyk.search.neighbours import Neighbours
from everyk.search.recall import recall_of
from everyk.studies.base import approximation, planning
from everyk.studies.base.graph import NeighbourGraph
from everyk.tables.approximation import sample_interval
from everyk.tables.registry import summary_of_all

ROWS, CHECKED = 600, 150
rng = np.random.default_rng(0)
Y = rng.integers(3, size=ROWS)
X = rng.normal(size=(ROWS, 6)) + np.eye(6)[Y]


@dataclass(frozen=True)
class Lossy:
    """A reduction that every third example's nearest row is hidden from."""

    reduction: Any

    def __getattr__(self, name):
        return self.reduction.depth + 1 if name == "depth" else getattr(self.reduction, name)

    def __call__(self, split, queries, neighbours):
        places = np.arange(self.reduction.depth) + (queries % 3 == 0)[:, None]
        row, distance = (np.take_along_axis(each, places, axis=1) for each in (neighbours.row, neighbours.distance))
        return self.reduction(split, queries, Neighbours(row, distance, neighbours.ties, exact=False))


@pytest.fixture
def lossy(monkeypatch):
    steps = NeighbourGraph.steps

    def lossy_steps(graph, *arguments):
        return steps(
            replace(graph, reduction=Lossy(graph.reduction), recall=None) if graph.recall else graph, *arguments
        )

    monkeypatch.setattr(NeighbourGraph, "steps", lossy_steps)
    monkeypatch.setattr(NeighbourGraph, "speedup", lambda graph, recall: 100)
    monkeypatch.setattr(approximation, "CHECKED", CHECKED)


def stored_recall(result):
    return json.loads(result.attrs["settings"])["recall"]


SWEEPS = {
    "leave-one-out": {},
    "test": {"test": (X[:400] + 0.3 * rng.normal(size=(400, 6)), Y[:400]), "copies": "vote"},
    "groups": {"group": np.arange(ROWS) // 4, "score": "balanced", "block": 64},
    "refitted folds": {"folds": 3, "scale": "standard", "score": "log-loss"},
    "all fractions": {"score": "brier", "rules": "triangular", "sample_weight": rng.uniform(0.5, 1, ROWS)},
    "regression": {"y": X[:, 0] + Y},
}


@pytest.mark.parametrize("options", SWEEPS.values(), ids=SWEEPS)
def test_the_table_compares_a_sample_with_the_exact_sweep(options, lossy):
    options = {"y": Y, "k": "1-5"} | options
    exact, result = everyk.sweep(X, **options), everyk.sweep(X, recall=0.9, **options)
    sample, row = result.checked.values, everyk.tables.approximation(result).iloc[0]
    for name in (name for name in exact.data_vars if f"exact_{name}" in result):
        np.testing.assert_array_equal(result[f"exact_{name}"], exact[name].sel(example=sample))
    assert (row.wanted, row.checked, row.neighbours) == (0.9, CHECKED, 5)
    assert row.recall == pytest.approx(1 - np.mean(sample % 3 == 0) / 5)
    assert row.recall_low < 1 - 1 / 15 < row.recall_high

    def change(examples):
        table = everyk.tables.error if "target" in exact else everyk.tables.accuracy
        ours, theirs = (table(each.sel(example=examples)).set_index(["k", "rule"]).value for each in (result, exact))
        return (ours - theirs)[row.k, row.rule]

    assert row.k == everyk.tables.recommend(result).k
    assert row.change == pytest.approx(change(sample))
    assert row.low < change(slice(None)) < row.high


def test_a_store_says_that_it_is_approximate_and_stands_in_for_no_other(lossy, command):
    np.savez("rows.npz", X=X, label=Y)
    words = ["sweep", "rows.npz", "--k", "1-5", "--out"]
    printed = command(*words, "rough.zarr", "--recall", 0.9)
    assert "approximate, for a recall of 0.9" in printed.err
    sentence = " ".join(command("table", "rough.zarr", "approximation").out.split())
    assert "recall of 5 neighbours is" in sentence and "differs from the exact sweep's by" in sentence
    assert sentence in " ".join(printed.out.split())
    assert "approximate" in command("table", "rough.zarr", "accuracy").err
    assert "finished already" in command(*words, "rough.zarr", "--recall", 0.9).err
    assert "approximate" not in "".join(command(*words, "exact.zarr"))
    assert "approximate" in command("compare", "rough.zarr", "exact.zarr").err
    for others in (["rough.zarr"], ["rough.zarr", "--recall", 0.8], ["exact.zarr", "--recall", 0.9]):
        assert "other settings (recall)" in command(*words, *others, code=2).err
    assert "needs a run with recall" in command("table", "exact.zarr", "approximation", code=2).err
    assert (
        "finished already"
        in command(*shlex.split(recipe(Run(everyk.open_store("rough.zarr"))))[1:], "--out", "rough.zarr").err
    )


def test_a_job_and_its_report_state_the_recall(lossy, command):
    np.save("rows.npy", X)
    Path("job.toml").write_text('[[study]]\nkind = "neighbours"\ndata = "rows.npy"\nk = 5\nrecall = 0.9\nseed = 3')
    printed, graph = command("run", "job.toml", "--out", "job").out, everyk.open_store("job/neighbours/rows.zarr")
    recall = f"{100 * everyk.tables.approximation(graph).recall.item():.2f}%"
    assert recall in printed
    assert f"No: the recall is {recall}" in Path("job/report.html").read_text("utf-8")
    assert not np.array_equal(graph.checked, everyk.neighbours(X, k=5, recall=0.9).checked)
    assert np.isnan(everyk.tables.distances(graph).tied.iloc[-1])


@pytest.mark.parametrize(("studies", "sentence"), [(2, "the recall of 5 neighbours is"), (5, "approximate in 5 runs")])
def test_the_summary_of_several_studies_says_that_they_are_approximate(studies, sentence, lossy):
    graphs = [everyk.neighbours(X[at:], k=5, recall=0.9, name=f"rows-{at}") for at in range(studies)]
    assert sentence in " ".join(summary_of_all(graphs).text().split())


def test_a_search_that_is_exact_after_all_says_so_and_is_the_exact_run(tmp_path):
    everyk.neighbours(X, k=5, out=tmp_path / "s.zarr")
    assert stored_recall(everyk.neighbours(X, k=5, recall=0.9, seed=1, out=tmp_path / "s.zarr")) is None
    for options in ({"metric": "manhattan"}, {"time": np.arange(ROWS)}):
        result = everyk.sweep(X, Y, k=3, recall=0.9, **options)
        assert "The search is exact: --recall serves only" in result.attrs["notes"]
        assert stored_recall(result) is None and "checked" not in result


@pytest.mark.parametrize("recall", [0.4, 1, 95, "high"])
def test_a_recall_out_of_range_is_refused(recall):
    with pytest.raises(EverykError, match="recall: "):
        everyk.neighbours(X, recall=recall)


def test_a_long_exact_run_says_what_recall_would_save(lossy, monkeypatch, caplog):
    monkeypatch.setattr(NeighbourGraph, "exact_minutes", 30)
    monkeypatch.setattr(planning, "timeit", SimpleNamespace(repeat=lambda scan, **_: [scan() and 240]))
    monkeypatch.setattr(planning, "BEYOND_ESTIMATES", 1)
    monkeypatch.setattr(Differences, "operations", classmethod(lambda *_: MINUTE))  # It takes four minutes.
    monkeypatch.setattr(approximation, "CHECKED", 12)
    for options in ({"workers": 2}, {"workers": 13}, {"workers": 2, "recall": 0.9}):
        everyk.neighbours(X, dry_run=True, **options)
    (warning,) = (record.getMessage() for record in caplog.records if record.levelno == logging.WARNING)
    assert "about 60 minutes on 2 cores. With recall=0.95, an approximate one takes about 3," in warning


def test_predictions_from_an_approximate_sweep_are_exact(lossy, caplog):
    sweep = everyk.sweep(X, Y, k="1-5", recall=0.9)
    best = everyk.tables.recommend(sweep)
    expected = everyk.predict((X, Y), X + 0.1, k=best.k, rule=best.rule)
    assert everyk.predict((X, Y), X + 0.1, from_=sweep).equals(expected)
    assert stored_recall(everyk.EveryKClassifier().fit(X[1:], Y[1:], from_=sweep).sweep_) == 0.9  # It is run again.


@pytest.mark.parametrize(("options", "recall"), [({}, 0.9), ({"time": np.arange(2 * ROWS)}, None)])
def test_near_copies_are_sought_as_the_graph_is(options, recall, lossy, monkeypatch):
    steps, searches = NeighbourGraph.steps, {}

    def spy(graph, *arguments):
        searches[graph.reduction.depth, len(graph.data.evaluated)] = graph.recall
        return steps(replace(graph, recall=None), *arguments)

    monkeypatch.setattr(NeighbourGraph, "steps", spy)
    monkeypatch.setattr(NeighbourGraph, "speedup", lambda graph, recall: None if graph.data.timed else 100)
    result = everyk.sweep(np.r_[X, X + 1e-6], np.r_[Y, Y], k=3, recall=0.9, **options)
    assert "copy_cluster" in result
    assert searches[51, 2 * ROWS] == stored_recall(result) == recall


@pytest.mark.parametrize("queries", [None, X[:400] + 0.3])
def test_the_sweep_of_an_approximate_graph_is_measured_as_that_of_the_rows(queries, lossy, tmp_path):
    graph = everyk.neighbours(X, queries, k=5, recall=0.9, out=tmp_path / "graph.zarr")
    options, labels = {"k": "1-5", "copies": "vote"}, None if queries is None else Y[:400]
    result = everyk.sweep(graph, Y, test=labels, block=64, **options)
    assert result.equals(
        everyk.sweep(X, Y, test=labels if labels is None else (queries, labels), recall=0.9, **options)
    )
    assert stored_recall(result) == 0.9 and "exact neighbours" not in result.attrs["notes"]
    with pytest.raises(EverykError, match="would have no effect"):
        everyk.sweep(graph, Y, test=labels, recall=0.9)


def test_the_transformer_measures_its_graph(lossy):
    transformer = everyk.NeighboursTransformer(n_neighbors=4, recall=0.9)
    graph, lists = transformer.fit_transform(X), everyk.neighbours(X, k=4, recall=0.9)
    np.testing.assert_array_equal(graph.indices.reshape(ROWS, 5), np.c_[np.arange(ROWS), lists.neighbour])
    np.testing.assert_array_equal(graph.data.reshape(ROWS, 5), np.c_[np.zeros(ROWS), lists.distance])
    assert transformer.approximation_.recall.equals(everyk.tables.approximation(lists).recall)
    lists = everyk.neighbours(X, X + 0.1, k=5, recall=0.9)
    np.testing.assert_array_equal(transformer.transform(X + 0.1).indices, lists.neighbour.values.ravel())
    assert transformer.transform(X[:9])[:, :9].diagonal().tolist() == [0] * 9 and transformer.approximation_ is None


def test_a_tie_at_the_edge_counts_as_found_but_hides_no_nearer_row():
    exact = np.array([[0, 0, 1, 1.0]] * 3)
    assert recall_of(np.array([[0, 0, 1, 1], [1, 1, 1, 1], [0, 1, 2, 2.0]]), exact).tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize("rate", [0, 0.0005, 0.001, 0.0019, 0.0021, 0.0027, 0.005, 0.02, 0.3])
@pytest.mark.parametrize("gains", [0, 0.3])
def test_the_interval_covers_however_few_examples_change(rate, gains):
    """An example that changes loses all its neighbours or its right answer, or else gains that answer."""
    m, chances = 2000, [rate, rate * gains, 1 - rate * (1 + gains)]
    samples = np.random.default_rng(1).choice([-1, 1, 0], (1000, m), p=chances)
    low, high = np.transpose([sample_interval(each.mean(), (each - each.mean()) / m, 1 / m) for each in samples])
    assert np.mean((low <= rate * (gains - 1)) & (rate * (gains - 1) <= high)) >= 0.93
