"""Classes that two files spell differently, `relabel`, and groups and the like in files of their own."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import everyk
from data.reading_checks import read, read_both, refusal
from everyk import EverykError
from everyk.api.jobs import read_job
from everyk.options.reading import parse_relabel, relabel_text
from everyk.report.recipe import command as recipe
from everyk.scoring.runs import Run

X = np.array([[0.0], [1], [8], [9]])


@pytest.mark.parametrize("form", ["%.18e", "%.3e", "%f", "%.1f", "%g"])
@pytest.mark.parametrize("y", [[0, 0, 10, 10], [-1, -1, 0.5, 0.5]])
def test_a_number_is_one_class_however_a_file_writes_it(y, form, tmp_path):
    np.savetxt(tmp_path / "y.txt", y, form)
    train, test = read_both(X, labels=tmp_path / "y.txt", test=(X, y))
    assert train.class_names.tolist() == [str(y[0]), str(y[2])]
    assert train.label.tolist() == test.label.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("ours", "theirs", "classes"),
    [(["1.1", "1.10"], ["1.1", "1.10"], 2), (["007", "1E1"], [7, 10], 4), (["a", str(2**60)], ["a", 2**60 + 1], 3)],
)
def test_codes_that_are_equal_as_floats_stay_apart(ours, theirs, classes):
    assert len(read(X[:2], ours, test=(X[:2], theirs)).class_names) == classes


@pytest.mark.parametrize("least", [1, 2**63 + 1])
def test_unsigned_64_bit_classes_ids_and_groups_come_back_from_a_store(least, tmp_path):
    y = np.array([least, least, 2**64 - 1, 2**64 - 1], np.ulonglong)
    ids = np.arange(2**63, 2**63 + 4, dtype=np.ulonglong)
    result = everyk.sweep(X, y, id=ids, group=ids, k=1, out=tmp_path / "s.zarr")
    assert result.class_name.values.tolist() == [least, 2**64 - 1]
    assert (result.id.values.tolist(), result.group.values.tolist()) == (ids.tolist(), [0, 1, 2, 3])
    assert everyk.predict((X, y), X, from_=tmp_path / "s.zarr").predicted.tolist() == y.tolist()


def test_unsigned_classes_keep_the_hash_that_they_had_as_text():
    y = np.array([1, 1, 2**64 - 1, 2**64 - 1], np.uint64)
    assert everyk.sweep(X, y, k=1).input_hash == everyk.sweep(X, y.astype(str), k=1).input_hash


@pytest.mark.parametrize("names", [("low", "high"), ("<=50K", ">50K"), ("a=1", "b, c"), ("it's", "not so")])
def test_the_warning_gives_the_relabel_that_joins_the_classes(names, command, tmp_path):
    y = np.repeat(names, 2).astype(object)
    pd.DataFrame({"u": X[:, 0], "class": y}).to_csv("train.csv", index=False)
    pd.DataFrame({"u": X[:, 0] + 0.5, "class": y + "."}).to_csv("test.csv", index=False)
    words = ["sweep", "train.csv", "--test", "test.csv", "--k", "1"]
    pasted = shlex.split(re.search(r"give (--relabel .*)\.\n", command(*words).err)[1])
    assert "Warning" not in command(*words, *pasted, "--out", "s.zarr").err
    result = everyk.open_store(tmp_path / "s.zarr")
    assert result.correct.all()
    assert "finished already" in command(*shlex.split(recipe(Run(result)))[1:], "--out", "s.zarr").err


@pytest.mark.parametrize(
    ("y", "relabel", "expected"),
    [
        (list("abca"), {"a": "b", "b": "a"}, list("bacb")),
        (list("abca"), "c=b", list("abba")),
        ([0, 1, 2, 0], "2=1", [0, 1, 1, 0]),
        ([0.0, 1.0, 1.0, 0.0], {0: "no", 1.0: "yes"}, ["no", "yes", "yes", "no"]),
        (pd.Categorical(["no", "yes", "yes", "no"]), {"no": 0, "yes": np.int64(1)}, [0, 1, 1, 0]),
        (["a", "?", "b", "a"], {"?": "other"}, ["a", "other", "b", "a"]),
    ],
)
def test_each_class_is_renamed_once(y, relabel, expected):
    frame = pd.DataFrame({"u": X[:, 0], "class": y})
    assert everyk.load(frame, relabel=relabel)[1].tolist() == expected
    assert everyk.predict(frame, frame, k=1, relabel=relabel).predicted.tolist() == expected


def test_relabel_leaves_groups_alone_and_says_what_it_cannot_do():
    frame = pd.DataFrame({"u": X[:, 0], "ward": list("abab"), "class": list("abcc")})
    assert read(frame, group="ward", relabel="a=b").group.tolist() == [0, 1, 0, 1]
    assert "no row has the class 'd'" in read(frame, relabel="d=b").warnings[0]
    assert "--task classification" in refusal(X, [0.1, 0.2, 0.3, 0.4], relabel="0.1=0.2")
    for wrong in ("a", "a=b=c", "a=", "a=b,a=c", {"a": None}, ["a", "b"]):
        assert refusal(frame, relabel=wrong).startswith("relabel: ")


@pytest.mark.parametrize("names", [{"a": "b"}, {"a": 1}, {"{a}": "b"}, {"a": " b"}, {"a<": "b"}, {"a\nb": "c"}])
def test_the_flag_can_carry_any_names(names):
    assert parse_relabel(relabel_text(names)) == names


def test_a_job_takes_relabel_and_a_file_of_groups_and_predict_inherits_them(command, tmp_path):
    (folder := tmp_path / "job").mkdir()
    np.save(folder / "X.npy", X)
    np.save(folder / "y.npy", ["a", "b", "c.", "c"])
    np.save(folder / "g.npy", [5, 5, 6, 7])
    study = 'data = "X.npy"\nlabels = "y.npy"\ngroup = "g.npy"\nk = 1\nrelabel = { "c." = "c" }'
    (folder / "j.toml").write_text(f"[[study]]\n{study}\n")
    data, _ = read_job(folder / "j.toml").requests[0].study_data()
    assert (data.train.class_names.tolist(), data.train.group.tolist()) == (list("abc"), [0, 0, 1, 2])
    command("sweep", "job/X.npy", "--labels", "job/y.npy", "--group", "job/g.npy", "--relabel", "c.=c", "--out", "s")
    assert everyk.predict("job/X.npy", X, from_="s", k=1).predicted.tolist() == list("abcc")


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
