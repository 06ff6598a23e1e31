"""The graph without labels, against all distances; and what becomes of a table's class column."""

import logging

import numpy as np
import pandas as pd
import pytest

import everyk
from everyk import EverykError, tables
from studies_in_small import table


def lattice(rows, columns=3, levels=3, seed=0):
    return np.random.default_rng(seed).integers(levels, size=(rows, columns)).astype(float)


@pytest.mark.parametrize("queries", [None, lattice(30, seed=1)])
@pytest.mark.parametrize("grouped", [False, True])
def test_neighbours_and_ties_are_those_of_all_distances(queries, grouped):
    X, k = lattice(80), 6
    asking = X if queries is None else queries
    frames = [pd.DataFrame(rows).assign(nest=np.arange(len(rows)) % 7) for rows in (X, asking)]
    options = {"group": "nest"} if grouped else {"drop": "nest"}
    graph = everyk.neighbours(frames[0], None if queries is None else frames[1], k=k, scale="none", block=17, **options)
    apart = np.sqrt(((asking[:, None] - X) ** 2).sum(axis=2))
    if grouped:
        apart[frames[1].nest.to_numpy()[:, None] == frames[0].nest.to_numpy()] = np.inf
    elif queries is None:
        np.fill_diagonal(apart, np.inf)
    order = np.argsort(apart, axis=1, kind="stable")
    np.testing.assert_array_equal(graph.neighbour, order[:, :k])
    np.testing.assert_array_equal(graph.distance, np.sort(apart)[:, :k])
    first = (X[:, None] == X).all(axis=2).argmax(axis=1)
    further = [rows[k:][far[rows[k:]] == far[rows[k - 1]]] for rows, far in zip(order, apart, strict=True)]
    assert graph.tied.values.tolist() == [" ".join(map(str, np.unique(first[rows]))) for rows in further]

    (row,) = tables.distances(graph, k=[3]).itertuples()
    listed, far = np.bincount(order[:, :3].ravel(), minlength=len(X)), np.sort(apart)
    assert (row.median, row.zero) == (np.median(far[:, 2]), np.mean(far[:, 2] == 0))
    assert (row.tied, row.unlisted, row.hub) == (np.mean(far[:, 2] == far[:, 3]), np.mean(listed == 0), listed.max())
    assert tables.distances(graph).tied.iloc[-1] == np.mean(far[:, k - 1] == far[:, k])
    np.testing.assert_array_equal(tables.neighbour_graph(graph, k=2).indices, order[:, :2].ravel())


def test_duplicates_do_not_lengthen_the_ties():
    graph = everyk.neighbours(lattice(100_000, levels=2), k=2)
    assert graph.tied.values.tolist() == list(map(str, graph.train_first_copy.values))


def test_the_depth_follows_the_rows():
    assert everyk.neighbours(lattice(60)).sizes["nth"] == 51
    assert everyk.neighbours(lattice(9), group=np.arange(9) // 3).sizes["nth"] == 6
    with pytest.raises(EverykError, match="k=9 is too large: only 8 rows"):
        everyk.neighbours(lattice(9), k=9)
    with pytest.raises(EverykError, match="can have no neighbour"):
        everyk.neighbours(lattice(1))


def test_a_class_column_never_becomes_a_feature_in_silence(caplog):
    def graph(frame, **options):
        caplog.clear()
        return everyk.neighbours(frame, k=3, **options).distance.values

    caplog.set_level(logging.INFO, "everyk")
    named = table(40)
    unnamed = named.rename(columns={"class": "insect"})
    without, within = graph(named, drop="class", nominal="colour"), graph(unnamed, nominal="insect")
    assert "last column" not in caplog.text
    assert not np.array_equal(without, within)
    np.testing.assert_array_equal(graph(named), without)
    assert "Left out the class column 'class'" in caplog.text
    np.testing.assert_array_equal(graph(unnamed, target="insect"), without)
    np.testing.assert_array_equal(graph(named, nominal="class"), within)
    np.testing.assert_array_equal(graph(unnamed), within)
    assert "The last column, 'insect', counts as a feature" in caplog.text
    np.testing.assert_array_equal(graph("uci:glass"), graph(everyk.load("uci:glass")[0]))
    with pytest.raises(EverykError, match="has no column 'insekt'"):
        graph(unnamed, target="insekt")


def test_a_bare_array_gets_its_names_and_groups_from_a_table(command):
    np.save("rows.npy", lattice(20))
    np.save("y.npy", np.arange(20) % 2)
    pd.DataFrame({"name": [f"r{at}" for at in range(20)], "nest": np.arange(20) // 5}).to_csv("about.csv", index=False)
    about = ["--labels", "about.csv", "--test-labels", "about.csv", "--id", "name", "--group", "nest"]
    command("neighbours", "rows.npy", "--queries", "rows.npy", *about, "--out", "g.zarr")
    graph = everyk.open_store("g.zarr").compute()
    assert graph.id.values[3] == graph.train_id.values[3] == "r3"
    assert graph.sizes["nth"] == 15
    assert (graph.neighbour // 5 != graph.group).all()
    assert "has no use here" in command("neighbours", "rows.npy", "--labels", "y.npy", code=2).err


def test_whatever_needs_classes_says_so(command):
    command("neighbours", "uci:iris", "--k", 3, "--out", "g.zarr")
    for words in (["table", "g.zarr", "accuracy"], ["table", "g.zarr", "recommendation"], ["audit", "g.zarr"]):
        assert "has no classes: sweep it first" in command(*words, code=2).err
    assert "two or more results of sweep or bag" in command("compare", "g.zarr", "g.zarr", code=2).err
    assert "this result is of neighbours" in command("predict", "uci:iris", "uci:iris", "--from", "g.zarr", code=2).err
    for needs_classes in (tables.recommend, tables.conflicts, everyk.report.score_curve):
        with pytest.raises(EverykError, match="has no classes"):
            needs_classes(everyk.open_store("g.zarr"))
