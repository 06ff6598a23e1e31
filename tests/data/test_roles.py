"""Groups, identifiers, times and folds, from a column, an array, a file or a loaded DataFrame."""

import numpy as np
import pandas as pd
import pytest

import everyk
from data.reading_checks import read, read_both, refusal
from everyk import EverykError
from everyk.data import prepare
from everyk.data.preparation import with_remembered_roles
from everyk.data.roles import ROLES
from everyk.options import reading

X = np.array([[0.0], [1], [8], [9]])
TABLE = pd.DataFrame({"u": X[:, 0], "extra": [30, 4, 30, 5], "class": list("aabb")})


def test_every_role_has_an_option_and_an_entry():
    assert tuple(ROLES) == reading.ROLE_OPTIONS


@pytest.mark.parametrize("option", ROLES)
def test_a_role_is_the_same_from_a_column_an_array_and_a_loaded_frame(option):
    name = ROLES[option].name
    expected = read(TABLE, **{option: "extra"}).roles[name]
    loaded, y = everyk.load(TABLE, **{option: "extra"})
    from_array, _ = prepare(X, y, reading=reading.Reading(), **{option: TABLE.extra})
    for roles in (from_array.roles, read(loaded, y).roles, with_remembered_roles(read(X, y), loaded, None).roles):
        np.testing.assert_array_equal(roles[name], expected, strict=True)


def test_each_role_has_its_own_answer_to_a_missing_value():
    table = TABLE.assign(extra=[30, None, 30, 5])
    assert "row 1: the group is missing" in refusal(table, group="extra")
    assert "row 1: the fold is missing" in refusal(table, fold_column="extra")
    assert read(table, id="extra").id.tolist() == ["30", "", "30", "5"]
    train, batch = read_both(table, time="extra", test=table, unlabelled_test=True)
    assert (train.row.tolist(), train.time.tolist()) == ([0, 2, 3], [1, 1, 0])
    assert (len(batch), batch.time.argmax()) == (4, 1)


def test_folds_are_numbered_among_the_labelled_training_rows():
    train, test = read_both(TABLE.assign(**{"class": ["a", None, "b", "b"]}), fold_column="extra", test=TABLE)
    assert (train.fold.tolist(), test.fold) == ([1, 1, 0], None)


@pytest.mark.parametrize("suffix", ["npy", "txt", "parquet"])
@pytest.mark.parametrize(("role", "field"), [("group",) * 2, ("id",) * 2, ("time",) * 2, ("fold_column", "fold")])
def test_a_role_comes_from_a_file_as_from_an_array(role, field, suffix, tmp_path):
    values, path = np.array([30, 4, 30, 5]), tmp_path / f"values.{suffix}"
    save = {"npy": np.save, "txt": np.savetxt, "parquet": lambda to, cells: pd.DataFrame({"v": cells}).to_parquet(to)}
    save[suffix](path, values)
    found = getattr(read(X, list("aabb"), **{role: path}), field)
    assert found.astype(float).tolist() == (values.tolist() if role == "id" else [2, 0, 2, 1])
    assert "has 4 values, but" in refusal(X[:2], list("ab"), **{role: path})


def test_files_of_roles_beside_a_test_set_a_graph_and_a_column_of_their_name(tmp_path):
    np.save(groups := tmp_path / "g.npy", [5, 5, 6, 7])
    pd.DataFrame({"label": list("ab"), "group": [7, 5]}).to_csv(labels := tmp_path / "test.csv", index=False)
    assert read_both(X, list("aabb"), group=groups, test=X[:2], test_labels=labels)[1].group.tolist() == [2, 0]
    graph = everyk.neighbours(X, k=1, group=groups)
    assert graph.neighbour.values.ravel().tolist() == [2, 2, 3, 2]
    assert everyk.sweep(graph, list("aabb"), id=groups).id.values.tolist() == [5, 5, 6, 7]
    assert read(pd.DataFrame({"u": X[:, 0], "g.npy": list("pqpq")}), list("aabb"), group="g.npy").group[1] == 1
    with pytest.raises(EverykError, match=r"There is no file absent\.npy"):
        everyk.sweep(X, list("aabb"), group="absent.npy")


@pytest.mark.parametrize("role", ["group", "time"])
def test_a_test_set_needs_the_columns_that_decide_who_votes(role):
    train = pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5], "week": [1, 1, 2, 2], "class": list("abab")})
    test = train.drop(columns="week")
    assert f"lacks the column 'week', by which --{role} decides" in refusal(train, test=test, **{role: "week"})
    assert len(read_both(train, test=test, drop="week")[1]) == 4
    assert len(read_both(train, test=test, unlabelled_test=True, **{role: "week"})[1]) == 4
