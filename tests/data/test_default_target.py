"""The last column is the target, unless the data speak against it."""

import numpy as np
import pandas as pd
import pytest

from data.reading_checks import read, read_both, refusal

AT = np.arange(200)
SMALL, WORDS, FRACTIONS = AT * 7 % 10, np.where(AT % 3, "P", "Q"), np.sin(AT).round(3)


def headerless(tmp_path, columns):
    pd.DataFrame(dict(enumerate(columns))).to_csv(tmp_path / "t.data", header=False, index=False)
    return tmp_path / "t.data"


@pytest.mark.parametrize(
    ("columns", "first"),
    [
        ((WORDS, SMALL, AT % 11), 0),
        ((AT * 1377 + 10**6, WORDS, np.cos(AT), FRACTIONS), 1),
        ((AT % 3, SMALL, AT * 7 % 43 * 5), 0),
    ],
)
def test_a_class_that_may_come_first_needs_the_option(columns, first, tmp_path):
    path = headerless(tmp_path, columns)
    assert f"Give --target {first} or --target {len(columns) - 1}." in refusal(path)
    assert read(path, target=first).target == str(first)


@pytest.mark.parametrize(
    "columns",
    [
        (WORDS, SMALL, np.where(AT % 11 > 5, "x", "y")),
        (WORDS, SMALL, AT % 2),
        (WORDS, FRACTIONS, AT % 4),
        (AT % 3, SMALL, AT % 4),
    ],
)
def test_a_last_column_that_stands_out_is_the_target(columns, tmp_path):
    assert read(headerless(tmp_path, columns)).target == "2"


def test_a_mostly_empty_last_column_needs_an_option(tmp_path):
    remark = np.where(AT % 5, None, WORDS)
    table = pd.DataFrame({"a": FRACTIONS, "kind": AT % 2, "remark": remark})
    assert "empty in 160 of 200 rows" in refusal(table)
    assert (read(table, drop="remark").target, len(read(table, target="remark"))) == ("kind", 40)
    np.savez(tmp_path / "t.npz", X=np.c_[FRACTIONS, SMALL], y=np.where(AT % 5, np.nan, AT % 2))
    assert read(tmp_path / "t.npz").warnings == ()


def test_an_identifier_at_the_end_is_passed_over():
    found = read(pd.DataFrame({"a": FRACTIONS, "kind": WORDS, "id": AT}))
    assert (found.target, found.columns.names, found.id.tolist()) == ("kind", ("a",), AT.tolist())


def test_a_constant_last_column_is_not_the_target(tmp_path):
    frame = pd.DataFrame({"a": FRACTIONS, "kind": WORDS, "version": 3, "remarks": "checked"})
    frame.to_csv(tmp_path / "t.csv", index=False)
    examples, test = read_both(tmp_path / "t.csv", test=frame[frame.kind == "P"])
    assert (examples.target, examples.columns.names, test.label.max()) == ("kind", ("a",), 0)
    assert "Left out 'remarks', 'version'" in "".join(examples.notes)
    assert read(frame.assign(remarks=np.where(AT < 190, "checked", "open"))).target == "remarks"
    for meant in (frame.rename(columns={"remarks": "label"}), frame[["a", "remarks"]]):
        assert "only one class" in refusal(meant)
