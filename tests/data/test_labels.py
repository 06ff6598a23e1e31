"""Classes that two files spell differently, `relabel`, and long names, which must not cost their length in each row."""

import shlex

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import everyk
from data.reading_checks import read, read_both, refusal
from everyk.api.jobs import read_job
from everyk.data import labels
from everyk.options.reading import parse_relabel, relabel_text
from everyk.report.recipe import command as recipe
from everyk.scoring.runs import Run
from peak_memory import peak_of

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
def test_relabel_joins_a_test_class_that_has_another_name(names, command, tmp_path):
    pd.DataFrame({"u": X[:, 0], "class": np.repeat(names, 2)}).to_csv("train.csv", index=False)
    pd.DataFrame({"u": X[:, 0] + 0.5, "class": np.repeat([names[0], "top"], 2)}).to_csv("test.csv", index=False)
    words = ["sweep", "train.csv", "--test", "test.csv", "--k", "1"]
    assert "--relabel 'top=NAME'" in command(*words).out
    pasted = ["--relabel", relabel_text({"top": names[1]})]
    assert "Warning" not in "".join(command(*words, *pasted, "--out", "s.zarr"))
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


ROWS = 3000
HASH_OF_RELEASE_1 = "758607e6209f1c834db5431953b00af395339bab05d166c469f2119d923fbd6f"


def examples(rows=ROWS):
    X = (np.arange(3 * rows).reshape(rows, 3) * 7919 % 10007).astype(float)
    y, ids = [f"c{row % 400}" for row in range(rows)], [f"é{row}" for row in range(rows)]
    y[5], ids[3], ids[9], ids[11] = "L" * 900, "x" * 500, None, "z\0"
    y[7], ids[7] = None, "y" * 1000  # The widest is in a row that is left out.
    X[5] = X[3]
    return X, y, ids


def swept(**options):
    X, y, ids = examples()
    return everyk.sweep(X, y, id=ids, k=3, **options)


def test_long_names_have_variable_length_and_change_no_hash_or_table(tmp_path, monkeypatch):
    held, stored = swept(), swept(out=tmp_path / "long.zarr")
    monkeypatch.setattr(labels, "is_wasteful", lambda width, lengths: False)
    padded = swept(out=tmp_path / "padded.zarr")
    assert padded.id.dtype == "U1000"
    assert everyk.verify(tmp_path / "long.zarr") == []
    for result in (held, stored, xr.open_zarr(tmp_path / "long.zarr")):
        assert result.attrs["input_hash"] == HASH_OF_RELEASE_1
        for name in ("id", "train_id", "class_name"):
            assert result[name].dtype.kind in "OT"
            assert result[name].values.tolist() == padded[name].values.tolist()
    for table in (everyk.audit, everyk.tables.conflicts, everyk.tables.recall, everyk.tables.confusion):
        pd.testing.assert_frame_equal(table(stored), table(padded))
        pd.testing.assert_frame_equal(table(held), table(padded))
    assert everyk.compare(held, stored, padded).difference.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "names",
    [
        ["a", "x" * 1000],
        [f"{row:036}" for row in range(20_000)],
        [f"images/{'d/' * (row % 40)}{row}.png" for row in range(20_000)],
        [*map(str, range(1000)), "\udc80" * 1000],
    ],
    ids=["few", "uuids", "paths", "no utf-8"],
)
def test_other_text_keeps_its_fixed_width(names):
    assert labels.text_array(names).dtype == np.array(names).dtype


def test_a_sweep_an_audit_and_a_prediction_pad_nothing():
    def run(rows):
        X, y, ids = examples(rows)
        sweep = everyk.sweep(X, y, id=ids, k=3)
        answers = everyk.predict((X, y), X[:9], from_=sweep)
        return everyk.audit(sweep), everyk.compare(sweep, sweep), answers

    run(ROWS)
    _, peak = peak_of(lambda: run(8000))
    assert peak < 8000 * 4 * 900
