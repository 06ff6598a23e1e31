"""A sweep of a graph refuses labels that were among its features, and no others."""

import numpy as np
import pandas as pd
import pytest

import everyk

random = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": random.normal(size=90), "y": random.normal(size=90), "kind": random.choice([*"abc"], 90)})


def test_labels_are_known_by_their_values_in_any_coding():
    graph, codes = everyk.neighbours(TABLE, k=3), TABLE["kind"].map({"a": 7, "b": 1, "c": 4}).to_numpy()
    for y, column in (TABLE["kind"], "kind"), (codes, "kind"), (TABLE["x"].to_numpy(), "x"):
        with pytest.raises(everyk.EverykError, match=f"target='{column}'"):
            everyk.sweep(graph, y)
    with pytest.raises(everyk.EverykError, match="column '2'"):
        everyk.sweep(everyk.neighbours(np.column_stack([TABLE[["x", "y"]], codes]), k=3), codes)
    assert everyk.sweep(graph, pd.Series(codes[::-1], name="y")).sizes["example"] == 90


def test_a_column_of_the_graphs_own_file_is_known_by_its_name(tmp_path):
    TABLE[:12].to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(everyk.EverykError, match="among the graph's features"):
        everyk.sweep(everyk.neighbours(path, k=3), labels=path)
    assert everyk.sweep(everyk.neighbours(path, k=3, target="kind"), labels=path).sizes["example"] == 12
