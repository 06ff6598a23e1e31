"""Embeddings that were saved as text, and the columns of a short table, which are parsed together."""

import numpy as np
import pandas as pd
import pytest

from data.reading_checks import assert_same, read, read_both, refusal
from everyk.data import cells

X = np.random.default_rng(0).integers(-64, 64, (12, 400)) / 8
Y = ["a", "b"] * 6
WRITTEN = {
    "list": lambda row: str(row.tolist()),
    "NumPy, over many lines": str,
    "NumPy's repr": lambda row: repr(row.astype("f4")),
    "NumPy's scalars": lambda row: str(list(row.astype("f4"))),
    "PyTorch": lambda row: f"tensor({row.tolist()}, device='cuda:0')",
    "PostgreSQL": lambda row: "{" + ",".join(map(str, row)) + "}",
    "bare": lambda row: " ".join(map(str, row)),
}


def table(write, rows=X):
    return pd.DataFrame({"embedding": list(map(write, rows)), "kind": Y})


@pytest.mark.parametrize("form", WRITTEN)
@pytest.mark.parametrize("sep", [",", "\t"])
def test_the_text_gives_the_vectors(form, sep, tmp_path):
    table(WRITTEN[form]).to_csv(path := tmp_path / ("t.csv" if sep == "," else "t.tsv"), index=False, sep=sep)
    examples = read(path)
    np.testing.assert_array_equal(examples.values[:], X)
    assert not examples.columns.tabular and examples.warnings == ()


def test_in_a_frame_in_parquet_and_in_a_batch(tmp_path):
    (frame := table(WRITTEN["list"], X[:, :2])).to_parquet(tmp_path / "t.parquet")
    for data, y in (frame, None), (frame["embedding"], Y), (tmp_path / "t.parquet", None), (X[:, :2], Y):
        for examples in read_both(data, y, test=frame[["embedding"]], unlabelled_test=True):
            np.testing.assert_array_equal(examples.values[:], X[:, :2])


def test_shortened_and_damaged_vectors_are_refused():
    assert "shortened with `...`" in refusal(table(str, np.tile(X, 3)))
    frame = table(WRITTEN["list"])
    for text in "[1.5, 2.5]", "failed", None:
        assert "row 7" in refusal(frame.assign(embedding=frame["embedding"].mask(frame.index == 7, text)))


@pytest.mark.parametrize("cells", [["[10, 20]", "[20, 30]"], ["[0.5,1.5]", "(1.5,2.5]"], ["[1, 2, 3]", "[4]"]])
def test_ranges_and_short_lists_of_codes_stay_categories(cells):
    assert read(pd.DataFrame({"bin": cells * 6, "kind": Y})).columns.nominal == {"bin": tuple(sorted(cells))}


def test_an_option_keeps_any_text_as_categories():
    assert "embedding" in read(table(WRITTEN["list"]), nominal="embedding").columns.nominal


COLUMNS = {
    "plain": ["1.5", " -2 ", "3e2", "?"],
    "whole": ["7", "-999", "0", None],
    "empty": ["", "NA", "?", ""],
    "code": ["01067", "10115", "20095", "80331"],
    "money": ["$1", "$2", "$3", "$4"],
    "words": ["?", "red", " red", "blue"],
    "class": list("aabb"),
}


@pytest.mark.parametrize("options", [{}, {"na_values": "-999.0"}, {"nominal": "whole"}, {"numeric": "words"}])
@pytest.mark.parametrize("mark", ".,")
def test_together_as_one_by_one(mark, options, monkeypatch):
    frame = pd.DataFrame(COLUMNS).replace("1.5", f"1{mark}5")
    together = read_both(frame, test=frame.assign(words="3"), **options)
    assert together[0].values[:3, 0].tolist() == [1.5, -2, 300]
    monkeypatch.setattr(cells, "SHORT_ROWS", 0)
    for found, expected in zip(together, read_both(frame, test=frame.assign(words="3"), **options), strict=True):
        assert_same(found, expected)
        assert found.warnings == expected.warnings
