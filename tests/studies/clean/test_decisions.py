"""`decisions.csv` and the cleaned files, from the proposal through a spreadsheet and back."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import everyk
from everyk import EverykError
from everyk.studies.clean import request
from everyk.studies.clean.review.decisions import as_cell

CLASSES = ["007", "1-2", "=x", "TRUE", "Grün", "1.0"]
WRONG, COPY, LEAK = 3, 40, 5


def rows(count, seed):
    code = np.arange(count) % 6
    values = np.random.default_rng(seed).normal(size=(count, 6)) + 20 * np.eye(6)[code]
    frame = pd.DataFrame(values.round(3), columns=[*"abcdef"]).assign(label=np.array(CLASSES)[code])
    return frame.assign(id=[f"{seed}{at:03}x" for at in range(count)])


TRAIN, TEST = rows(120, 0), rows(24, 1)
TRAIN.loc[WRONG, "label"] = "007"
TRAIN.iloc[COPY, :7], TEST.iloc[LEAK, :7] = TRAIN.iloc[10, :7], TRAIN.iloc[11, :7]


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    TRAIN.to_csv(folder / "data.csv", index=False)
    TEST.to_csv(folder / "held.csv", index=False)
    everyk.clean(folder / "data.csv", test=folder / "held.csv", out=folder / "out")
    return folder


@pytest.fixture
def folder(first_run, tmp_path, monkeypatch):
    """A working folder after a first run, in which no second search is allowed."""
    shutil.copytree(first_run, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(request, "surveyed", lambda *given: pytest.fail("It searched."))


def apply(decisions, data="data.csv", **options):
    """Apply decisions in a folder without a store, and return what became of the training rows that changed."""
    everyk.clean(data, decisions=decisions, out="new", **options)
    cleaned, given = (read(path).set_index("id")["label"] for path in ("new/train.csv", data))
    return {at: cleaned.get(id) for at, (id, label) in enumerate(given.items()) if cleaned.get(id) != label}


def test_the_proposals_are_written_and_applied(folder):
    lines = read("out/decisions.csv")
    assert list(lines) == ["set", "row", "id", "fault", "label", "action", "new_label", "reason", "data"]
    assert lines.iloc[0, :7].tolist() == ["train", "3", "'0003x", "label", "'007", "relabel", "'TRUE"]
    train, test = read("data.csv"), read("held.csv")
    train.loc[WRONG, "label"] = "TRUE"
    assert read("out/train.csv").equals(train.drop(COPY).reset_index(drop=True))
    assert read("out/test.csv").equals(test.drop(LEAK).reset_index(drop=True))
    assert everyk.propose_decisions(everyk.open_store("out"))["data"].tolist() == lines["data"].tolist()


def test_only_what_a_spreadsheet_would_change_is_escaped():
    for text in ("007", "1.0", "TRUE", "1-2", "=x", "@x", "+1", "-x", "1e5", "SEPT2", "Mar 1", "'a", " a", "1" * 12):
        assert as_cell(text) == f"'{text}"
    for text in ("0", "-1", "12", "cat", "class_1", "Iris-setosa", "Grün", "NA", "r12"):
        assert as_cell(text) == text
    assert as_cell("a;=b") == "a;'=b"


def test_decisions_come_through_a_spreadsheet(folder):
    lines = read("out/decisions.csv").query("fault != 'outlier'")[::-1].assign(notes="a; b")
    lines = lines.assign(action=" " + lines["action"].str.upper(), set=lines["set"].str.title())
    # Typed without an apostrophe, 007 becomes 7, and 1.0 becomes 1.
    added = [("train", 1, "", "Relabel", 7), ("train", "", "0002x", "relabel", 1), ("train", 4, "0004x", "drop", "")]
    added += [("train", 6, "", "relabel", " grün"), ("train", 7, "", "relabel", "'=x"), ("train", 8, "", "keep", "?")]
    lines = pd.concat([lines, pd.DataFrame(added, columns=["set", "row", "id", "action", "new_label"])])
    lines = lines[lines.columns[::-1]].rename(columns={"new_label": "New Label", "action": "Action "})
    lines.to_csv("semicolons.csv", sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    lines.replace("'=x", "x").query("`New Label` != 'x'").to_excel("book.xlsx", index=False)
    expected = {1: "007", 2: "1.0", WRONG: "TRUE", 4: None, 6: "Grün", COPY: None}
    assert apply("book.xlsx") == expected
    assert apply("semicolons.csv") == apply(lines) == expected | {7: "=x"}
    lines[:0].to_csv("none.csv", index=False)
    assert apply("none.csv") == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("valid,1,,,drop,", "the set is 'valid'"),
        ("train,120,,,drop,", "there is no row 120"),
        ("train,1.5,,,drop,", "'1.5' is no row"),
        ("train,1,,,delete,", "'delete' is no action"),
        ("train,1,,,relabel,", "new_label is empty"),
        ("train,1,,,,Grün", "no action"),
        ("train,1,,,relabel,Grun", "Did you mean 'Grün'"),
        ("train,1,,,relabel,02-Jan", "type an apostrophe"),
        ("train,1,,Grün,drop,", "row 1 does not have the label 'Grün'"),
        ("train,1,0002x,,drop,", "row 1 does not have the id '0002x'"),
        ("train,,nobody,,drop,", "0 rows of the train set have the id"),
        ("train,0,,,drop,", "row 0 has another decision in line 2"),
    ],
)
def test_a_bad_line_is_named(line, message, folder):
    Path("mine.csv").write_text(f"set,row,id,label,action,new_label,data\ntrain,0,,,keep,,\n\n{line},\n", "utf-8")
    with pytest.raises(EverykError, match=f"mine.csv, line 4: .*{message}"):
        apply("mine.csv")
    assert not Path("new").exists()


def test_a_bad_file_is_refused(folder):
    read("out/decisions.csv").to_csv("mine.csv", index=False, encoding="cp1252")
    with pytest.raises(EverykError, match=r"is not utf-8 text\. Decisions are one table, saved as CSV in UTF-8"):
        apply("mine.csv")
    for text in ("", "Not Found"):
        Path("mine.csv").write_text(text)
        with pytest.raises(EverykError, match="is empty"):
            apply("mine.csv")
    with pytest.raises(EverykError, match="lacks the column 'data'"):
        apply(read("out/decisions.csv").drop(columns="data"))
    with pytest.raises(EverykError, match="apply_decisions"):
        everyk.clean("data.csv", decisions="out/decisions.csv")


@pytest.mark.parametrize(
    "other",
    [TRAIN[::-1], TRAIN.replace({"label": {"1.0": "2.0"}}), TRAIN.assign(a=TRAIN["a"] + 1), TRAIN.drop(COPY)],
    ids=["order", "labels", "features", "cleaned"],
)
def test_decisions_for_other_data_are_refused(other, folder):
    other.to_csv("other.csv", index=False)
    with pytest.raises(EverykError, match=r"line 2: this was decided for other data than other\.csv"):
        apply("out/decisions.csv", "other.csv")


def test_decisions_hold_under_other_options(folder, command):
    options = {"drop": "a", "nominal": "b", "metric": "manhattan", "target": "label", "group": "c", "na_values": "x"}
    assert apply("out/decisions.csv", **options) == {WRONG: "TRUE", COPY: None}
    read("out/decisions.csv").assign(action="keep").to_csv("out/decisions.csv", index=False)
    words = ["clean", "data.csv", "--test", "held.csv", "--decisions", "out/decisions.csv"]
    printed = command(*words, "--out", "out", "--scale", "standard", "--overwrite").out
    assert "relabel 0 and drop 0 of the 120 training rows" in printed and "not scored" in printed
    assert "drop 0 of the 24 test rows" in " ".join(command(*words, "--out", "elsewhere").out.split())
    for cleaned, given in (("train", "data"), ("test", "held")):
        assert Path(f"out/{cleaned}.csv").read_bytes() == Path(f"{given}.csv").read_bytes()


def test_the_users_files_are_never_overwritten(folder):
    run = {"X": "data.csv", "test": "held.csv", "out": "out"}
    everyk.clean(**run)
    Path("out/test.csv").write_text("mine")
    with pytest.raises(EverykError, match=r"test\.csv exists, and is not as clean wrote it"):
        everyk.clean(**run)
    with Path("out/decisions.csv").open("a") as file:
        file.write("train,1,,,,drop,,,\n")
    Path("out/test.csv").unlink()
    for overwrite in (False, True):
        with pytest.raises(EverykError, match="has been edited, and is never overwritten"):
            everyk.clean(**run, overwrite=overwrite)
    everyk.clean(**run, decisions="out/decisions.csv")
    assert Path("out/decisions.csv").read_text("utf-8").endswith("train,1,,,,drop,,,\n")
    assert len(read("out/train.csv")) == len(TRAIN) - 2


def test_applied_decisions_become_the_folders_and_no_proposal_undoes_them(folder):
    run, lines = {"X": "data.csv", "test": "held.csv", "out": "out"}, read("out/decisions.csv")
    lines.assign(action="keep").to_csv("mine.csv", index=False)
    for decisions, action in ((lines.assign(action="drop"), "drop"), ("mine.csv", "keep")):
        everyk.clean(**run, decisions=decisions)
        assert read("out/decisions.csv").equals(lines.assign(action=action))
        with pytest.raises(EverykError, match="has been edited"):
            everyk.clean(**run, overwrite=True)
    assert read("out/train.csv").equals(read("data.csv"))
    lines[:1].to_csv("out/decisions.csv", index=False)
    assert "was not applied" in everyk.clean(**run, decisions="mine.csv").attrs["files"]
    assert len(read("out/decisions.csv")) == 1


def test_a_short_line_is_answered_with_one_that_works(folder):
    header = Path("out/decisions.csv").read_text("utf-8").splitlines()[0]
    Path("mine.csv").write_text(f"{header}\ntrain,1,,,,keep,,,\ntrain,12,,,drop\n", "utf-8")
    with pytest.raises(EverykError, match="as in train,12") as refusal:
        apply("mine.csv")
    Path("mine.csv").write_text(f"{header}\n{str(refusal.value).split()[-1]}\n", "utf-8")
    assert apply("mine.csv") == {12: None}


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_a_table_is_the_same_data_in_any_container(style, tmp_path):
    table = TRAIN.assign(label=["x", "y", "z"] * 40, a=TRAIN["a"].mask(TRAIN["b"] > 19) / 7, id=np.arange(120) + 2**40)
    table = table.assign(
        flag=table["c"] > 0, note=["", "seen", "new", "old", "7", "١٢"] * 20, day=pd.date_range("2020", periods=120)
    )
    table.to_csv(path := tmp_path / "data.csv", index=False, **style)
    everyk.clean(path, target="label", decisions=pd.DataFrame(columns=["action"]), out=tmp_path / "out")
    result = everyk.clean(table, target="label", decisions=tmp_path / "out/decisions.csv", out=tmp_path / "other")
    lines = pd.DataFrame({"set": ["train"], "row": 3, "action": "drop", "data": result.attrs["train_fingerprint"]})
    everyk.clean(path, target="label", decisions=lines, out=tmp_path / "out")
    assert len(everyk.apply_decisions(pd.read_csv(path, **style), target="label", decisions=lines)) == 119
    assert len(everyk.apply_decisions(*everyk.load(path, target="label"), decisions=lines)[0]) == 119
    for other in (table.assign(id=table["id"] + 1), table.assign(a=table["a"][::-1].to_numpy())):
        with pytest.raises(EverykError, match="other data"):
            everyk.apply_decisions(other, target="label", decisions=lines)


def test_an_array_is_the_same_data_as_its_table():
    X, y = TRAIN.iloc[:, :6].clip(lower=0), TRAIN["label"]
    lines = everyk.propose_decisions(everyk.clean(X, y)).query("fault == 'duplicate'")
    for convert in (np.asarray, np.float32, csr_array):
        assert everyk.apply_decisions(convert(X), y, decisions=lines)[0].shape == (119, 6)
        with pytest.raises(EverykError, match="other data"):
            everyk.apply_decisions(convert(X[::-1]), y, decisions=lines)


def test_the_page_keeps_the_decisions_on_a_test_set_that_is_left_out(folder):
    page = Path("out/review.html").read_bytes()
    everyk.clean("data.csv", decisions="out/decisions.csv", out="out")
    assert Path("out/review.html").read_bytes() == page


def test_proposals_do_not_pass_for_the_decisions_that_replaced_them(folder):
    result = everyk.clean(TRAIN, decisions=read("out/decisions.csv")[:0], out="new")
    with pytest.raises(EverykError, match="does not hold the decisions"):
        everyk.apply_decisions(TRAIN, decisions=result)
    with pytest.raises(EverykError, match="only applied decisions"):
        everyk.tables.faults(result)


@pytest.mark.parametrize(
    "how", ["itself", "link to it", "link from it", "linked folder", "folder", "glob", "labels", "probabilities"]
)
def test_the_input_is_never_changed(how, folder):
    Path("parts").mkdir()
    TRAIN.to_parquet("parts/a.parquet")
    Path("link.csv").symlink_to("out/train.csv")
    Path("linked").symlink_to("out")
    Path("parts/train.csv").symlink_to("../data.csv")
    np.save("x.npy", np.eye(119))
    Path("out/train_labels.csv").write_text("a\nb\n" * 59 + "a\n")
    Path("own").mkdir()
    pd.get_dummies(TRAIN["label"], dtype=int).to_csv("own/train.csv", index=False)
    data, options = {
        "itself": ("out/train.csv", {"out": "out"}),
        "link to it": ("data.csv", {"out": "parts"}),
        "link from it": ("link.csv", {"out": "out"}),
        "linked folder": ("out/train.csv", {"out": "linked"}),
        "folder": ("parts", {"out": "parts/out"}),
        "glob": ("parts/*.parquet", {"out": "parts"}),
        "labels": ("x.npy", {"out": "out", "labels": "out/train_labels.csv"}),
        "probabilities": ("data.csv", {"out": "own", "probabilities": "own/train.csv"}),
    }[how]
    with pytest.raises(EverykError, match="would change the input"):
        everyk.clean(data, overwrite=True, **options)


def test_a_failure_leaves_the_folder_as_it_was(folder, monkeypatch):
    from everyk.data import writers

    before = {path: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}
    monkeypatch.setattr(writers, "_first_difference", lambda original, edit, path: path.stem == "test" and "a fault")
    with pytest.raises(EverykError, match="a fault"):
        everyk.clean("data.csv", test="held.csv", out="out", decisions=read("out/decisions.csv")[:0])
    assert {path: path.read_bytes() for path in Path("out").iterdir() if path.name != "clean.zarr"} == before


@pytest.mark.slow
def test_what_cannot_be_written_is_said_first_and_still_reviewed(tmp_path, caplog):
    values = TRAIN.iloc[:, :6].to_numpy()
    distances, out = np.linalg.norm(values[:, None] - values, axis=2), tmp_path / "out"
    everyk.clean(distances, TRAIN["label"], metric="precomputed", out=out)
    assert "No cleaned files will be written" in caplog.text
    assert {path.name for path in out.glob("[!.]*")} == {"clean.zarr", "decisions.csv", "review.html"}
    with pytest.raises(EverykError, match="Given distances have a column for each training row"):
        everyk.clean(distances, TRAIN["label"], metric="precomputed", out=out, decisions=out / "decisions.csv")


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(EverykError, match="is a pipe"):
        everyk.clean(tmp_path / "pipe.csv")


@pytest.mark.slow
def test_a_folder_may_be_a_url(folder):
    import fsspec

    everyk.clean("data.csv", out="memory://cleaned", decisions="out/decisions.csv")
    everyk.clean("data.csv", out="memory://cleaned", decisions="out/decisions.csv")
    assert fsspec.filesystem("memory").cat_file("cleaned/train.csv") == Path("out/train.csv").read_bytes()


@pytest.mark.slow
def test_python_gets_the_cleaned_objects():
    train, test = TRAIN.set_index("id"), TEST.set_index("id")
    X, y, pair = train.iloc[:, :6], train["label"], (test.iloc[:, :6], test["label"])
    result = everyk.clean(X, y, test=pair)
    cleaned = everyk.apply_decisions(X, y, test=pair, decisions=result)
    assert [len(each) for each in cleaned] == [119, 119, 23, 23]
    assert (cleaned[1]["0003x"], y["0003x"]) == ("TRUE", "007")
    decisions = everyk.propose_decisions(result).query("fault == 'duplicate'")
    pd.testing.assert_series_equal(everyk.apply_decisions(X, y, decisions=decisions)[1], y.drop("0040x"))
    with pytest.raises(EverykError, match="other data"):
        everyk.apply_decisions(X[::-1], y[::-1], decisions=result)


def test_a_test_row_may_get_a_class_that_only_training_rows_have():
    lines = pd.DataFrame({"set": ["test"], "row": 0, "action": "relabel", "new_label": "Grün", "data": None})
    test = TEST[:2].astype({"label": "category"})
    assert everyk.apply_decisions(TRAIN, test=test, decisions=lines)[1]["label"].tolist() == ["Grün", "1-2"]


@pytest.mark.parametrize(("cell", "number"), [("'1.234", 1.234), ("2,5", 2.5), ("1.234", None), ("1. Mai", None)])
def test_a_new_number_beside_semicolons(cell, number, tmp_path):
    (path := tmp_path / "mine.csv").write_text(f"set;row;action;new_label;data\ntrain;0;relabel;{cell};\n")
    given = {"X": TRAIN[["a"]], "y": TRAIN["b"], "decisions": path}
    if number:
        assert everyk.apply_decisions(**given)[1][0] == number
    else:
        with pytest.raises(EverykError, match="not clearly a number"):
            everyk.apply_decisions(**given)


def test_rows_without_labels_can_only_be_dropped():
    lines = pd.DataFrame({"set": ["test"], "row": 0, "label": "007", "action": "drop", "new_label": "007", "data": ""})
    test = TEST.drop(columns="label")
    assert everyk.apply_decisions(TRAIN, test=test, decisions=lines)[1].equals(test[1:])
    with pytest.raises(EverykError, match="position 0: these rows have no labels"):
        everyk.apply_decisions(TRAIN, test=test, decisions=lines.assign(action="relabel"))
