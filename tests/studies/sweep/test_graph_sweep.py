"""The sweep of a graph equals the sweep of its rows, and refuses what only the rows could give."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import everyk
from everyk import EverykError
from everyk.report.recipe import command as recipe
from everyk.scoring.runs import Run
from everyk.search.index import Index
from store.small_runs import interrupt_after
from studies.awkward import CLASS_RULES, cases, seeded, votings
from studies_in_small import run, table


def assert_same_bits(ours, theirs):
    ours, theirs = ours.compute(), theirs.compute()
    xr.testing.assert_equal(ours, theirs)
    assert ours.dtypes == theirs.dtypes
    assert ours.attrs["settings"] == theirs.attrs["settings"]


@seeded(40)
@given(st.data(), st.booleans(), st.booleans(), votings())
def test_awkward_rows_under_any_settings(data, test, grouped, voting):
    case = data.draw(cases(test, grouped))
    case = replace(case, y=np.where(pd.isna(case.y), "c", case.y))
    of_rows = case.run(everyk.sweep, **voting)
    depth = data.draw(st.integers(1, of_rows.sizes["k"]))
    rules = data.draw(st.sampled_from([CLASS_RULES[:6], CLASS_RULES][:depth]))  # A kernel needs one neighbour more.
    most = depth - (rules is CLASS_RULES)
    k = range(1, data.draw(st.sampled_from([most, (most + 1) // 2])) + 1)

    def of_graph(X, y, test=(None, None), **options):
        graph = everyk.neighbours(X, test[0], k=depth, **options)
        return everyk.sweep(graph, y, test=test[1], k=k, rules=rules, block=5, **voting, copies="vote")

    assert_same_bits(case.run(of_graph), case.run(everyk.sweep, k=k, rules=rules, **voting))


@pytest.mark.parametrize("group", [None, np.arange(3000) % 5])
def test_many_duplicates_and_no_search(group, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(3000, 8)), rng.integers(3, size=3000)
    graph, of_rows = everyk.neighbours(X, k=15, group=group), everyk.sweep(X, y, k="1-15", group=group, copies="vote")
    monkeypatch.delattr(Index, "searcher")
    assert_same_bits(everyk.sweep(graph, y, group=group, block=700, copies="vote"), of_rows)


def test_a_store_is_swept_by_commands_and_jobs(command, no_figures):
    frame = table(90).dropna(subset="class").rename(columns={"class": "insect"})
    frame = frame.assign(name=[f"é{row}" for row in frame.index], nest=frame.index // 3)
    frame[::2].to_csv("train.csv", index=False)
    frame[1::2].to_csv("test.csv", index=False)
    roles = ["--target", "insect", "--id", "name", "--group", "nest", "--metric", "manhattan"]
    command("neighbours", "train.csv", "--queries", "test.csv", *roles, "--k", 9, "--out", "graph")
    of_rows = command("sweep", "train.csv", "--test", "test.csv", *roles, "--k", "1-9", "--out", "rows.zarr")
    words = ["sweep", "graph", "--labels", "train.csv", "--test-labels", "test.csv"]
    assert command(*words, "--out", "swept.zarr").out == of_rows.out
    assert "finished already" in command(*words, *roles, "--out", "swept.zarr").err
    assert "the graph holds the neighbours" in command(*words, "--dry-run").out
    command(*shlex.split(recipe(Run(everyk.open_store("swept.zarr"))))[1:], "--out", "again.zarr")
    Path("job.toml").write_text('[[study]]\ndata = "graph"\nlabels = "train.csv"\ntest_labels = "test.csv"\nname = "s"')
    command("run", "job.toml", "--out", "job")
    for store, name in (("swept.zarr", "train"), ("again.zarr", "train"), ("job/s/graph.zarr", "graph")):
        assert_same_bits(everyk.open_store(store), everyk.open_store("rows.zarr"))
        assert everyk.open_store(store).dataset == name
    predictions = [command("predict", "train.csv", "test.csv", "--from", s).out for s in ("rows.zarr", "swept.zarr")]
    assert predictions[0] == predictions[1]


def test_it_resumes_and_tells_labellings_apart(tmp_path):
    frame, store = table(90).dropna(subset="class"), tmp_path / "s.zarr"
    graph, y = everyk.neighbours(frame, k=5), frame["class"].to_numpy()
    np.savetxt(tmp_path / "y.txt", y, "%s")
    with pytest.raises(KeyboardInterrupt):
        run("sweep", graph, store, interrupt_after(2), {"labels": tmp_path / "y.txt"}, block=20, workers=1)
    assert_same_bits(everyk.sweep(graph, y, out=store, copies="vote"), everyk.sweep(frame, k="1-5", copies="vote"))
    for other in ((graph, y[::-1]), (graph.assign(distance=graph.distance**2), y)):
        with pytest.raises(EverykError, match="on other data"):
            everyk.sweep(*other, out=store, copies="vote")


def test_an_unfinished_graph_is_named_as_one(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run("neighbours", table(90), tmp_path / "g", interrupt_after(2), block=20, workers=1)
    with pytest.raises(EverykError, match="is unfinished"):
        everyk.sweep(tmp_path / "g", np.arange(90) % 2)


X, Y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        (None, {"y": None}, "holds no classes"),
        (None, {"y": Y[1:]}, "19 values, but the graph has 20 rows"),
        (None, {"y": [*Y[:-1], None]}, "Row 19 of the graph has no label"),
        (None, {"k": 6}, "holds only 5 neighbours"),
        (None, {"folds": 2}, "cannot be swept by folds"),
        (None, {"metric": "cosine"}, "made with metric=euclidean"),
        (None, {"scale": "standard"}, "made with scale=none"),
        (None, {"missing": "max"}, "made with missing=impute"),
        (None, {"group": Y}, "not made with these groups"),
        (None, {"group": "nest"}, "decides who the neighbours are"),
        (None, {"drop": 0}, "decides who the neighbours are"),
        (None, {"nominal": 0}, "would change the distances"),
        (None, {"id": "name"}, "has a column 'name'"),
        (None, {"test": Y}, "made without queries"),
        (X[:4], {}, "has 4 queries"),
        (X[:4], {"test": (X[:4], Y[:4])}, "needs only their classes"),
        (X[:4], {"test": Y}, "20 values, but the graph's set of queries has 4 rows"),
    ],
)
def test_refusals(queries, options, message):
    with pytest.raises(EverykError, match=message):
        everyk.sweep(everyk.neighbours(X, queries, k=5), **{"y": Y} | options)


def test_a_changed_graph_and_other_studies_are_refused():
    graph = everyk.neighbours(X, k=5)
    for changed, message in (
        (graph.isel(nth=slice(3)), "selection"),
        (graph.isel(example=slice(10)), "selection"),
        (graph.isel(example=0), "selection"),
        (graph.transpose(), "rearrangement"),
        (graph.drop_vars("tied"), "lacks the variable 'tied'"),
        (graph.assign(distance=1 / graph.distance), "do not rise"),
        (graph.assign(neighbour=graph.neighbour + 1), "no row"),
        (graph.assign(tied=graph.tied + "20"), "rows that it does not have"),
        (everyk.sweep(graph, Y), "a result of sweep"),
    ):
        with pytest.raises(EverykError, match=message):
            everyk.sweep(changed, Y)
    for study in (everyk.bag, everyk.local_k, lambda *train: everyk.predict(train, X, k=1)):
        with pytest.raises(EverykError, match="needs the rows themselves"):
            study(graph, Y)
