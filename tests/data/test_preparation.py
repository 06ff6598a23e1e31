"""Classes, test sets and limits, and what `load`, `inspect` and the estimators make of an input."""

import re

import numpy as np
import pandas as pd
import pytest

from data.reading_checks import assert_same, read, read_both, refusal
from everyk.data import inspect, limits, load, prepare
from everyk.data.batches import BatchReader, read_features
from everyk.errors import EverykError
from everyk.options.reading import Reading

random = np.random.default_rng(0)
NOISE = pd.DataFrame({"a": random.random(100), "class": random.choice(["x", "y"], 100)})
PEOPLE = "name,ward,age,colour,Class\nAda,w1,30,red,x\nBo,w2,41,blue,\nCy,w2,?,red,y\nDi,w1,50,green,x\n"


@pytest.fixture
def people(tmp_path):
    (tmp_path / "people.csv").write_text(PEOPLE)
    return tmp_path / "people.csv"


@pytest.mark.parametrize(
    ("y", "names"),
    [
        ([5000, 7, 7], [7, 5000]),
        ([True, False, True], [False, True]),
        ([1.5, 0.5, 1.5], [0.5, 1.5]),
        (["10", "9", "007"], ["007", "9", "10"]),
        (["None", "NA", "007"], ["007", "NA", "None"]),
    ],
)
def test_class_names_come_back_as_given(y, names):
    for given in (y, np.array(y), pd.Series(y), pd.Categorical(y), np.array(y, object)[:, None]):
        examples = read(np.eye(3), given)
        np.testing.assert_array_equal(examples.class_names, np.array(names), strict=True)
        assert examples.class_names[examples.label].tolist() == y


def test_na_in_the_target_is_a_class_with_a_note(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,class\n1,NA\n2,None\n3,007\n4,?\n")
    assert read(path).class_names.tolist() == ["007", "NA", "None"]
    assert "'NA' is a class" in read(path).notes[1]
    assert read(path, na_values="NA").row.tolist() == [1, 2]


def test_roles_and_unlabelled_rows(people):
    examples = read(people, id="NAME", group="ward", drop="colour")
    assert (examples.target, examples.columns.names) == ("Class", ("age",))
    assert examples.row.tolist() == [0, 2, 3]
    assert examples.id.tolist() == ["Ada", "Cy", "Di"]
    assert examples.group.tolist() == [0, 1, 0]
    assert "Left out 1 row without a label." in examples.notes


def test_groups_and_identifiers_from_python():
    examples, _ = prepare(np.eye(3), [0, None, 1], reading=Reading(), group=["q", None, "p"], id=[7, 8, 9])
    assert (examples.group.tolist(), examples.id.tolist()) == ([1, 0], [7, 9])
    with pytest.raises(EverykError, match="row 1: the group is missing"):
        prepare(np.eye(3), [0, 0, 1], reading=Reading(), group=["q", None, "p"])


def test_a_test_set_shares_names_categories_classes_and_groups(people):
    other = pd.DataFrame({"class": ["z", "x"], "COLOUR": [7, "red"], "age": "20", "ward": ["w0", "w2"], "more": 1})
    train, test = read_both(people, test=other, group="ward", drop="name")
    assert train.columns == test.columns
    assert train.columns.nominal == {"colour": ("7", "blue", "green", "red")}
    assert test.values.tolist() == [[20, 0], [20, 3]]
    assert (train.label.tolist(), test.label.tolist()) == ([0, 1, 0], [2, 0])
    assert (train.group.tolist(), test.group.tolist()) == ([1, 2, 1], [0, 2])
    assert "No training row has the class 'z'" in train.warnings[1]
    assert "'7' in 'colour'" in train.warnings[0]
    assert "lacks the training set's columns 'age'" in refusal(people, test=other.drop(columns="age"), drop="name")
    assert "no column 'Class'" in refusal(people, test=other.drop(columns="class"), drop="name")
    assert "'age', row 0: 'old'" in refusal(people, test=other.assign(age="old"), drop="name")


def test_classes_match_across_types():
    train, test = read_both(np.eye(2), ["1", "2"], test=(np.eye(2), ["2.0", 1]))
    assert (train.class_names.tolist(), test.label.tolist()) == (["1", "2"], [1, 0])


def test_a_batch_keeps_every_row(people):
    for batch in (
        people,
        pd.read_csv(people).drop(columns="Class"),
        [[30, "red"], [41, "blue"], [None, "red"], [50, "green"]],
    ):
        _, test = read_both(people, test=batch, unlabelled_test=True, drop="name,ward")
        assert test.label.tolist() == [-1] * 4
        np.testing.assert_array_equal(test.values, [[30, 2], [41, 0], [np.nan, 2], [50, 1]])


def test_a_batch_without_names_or_its_leading_class():
    _, test = read_both(np.array([[0, 5, 6], [1, 7, 8]]), target=0, test=np.array([[1, 2]]), unlabelled_test=True)
    assert test.values.tolist() == [[1, 2]]


def test_a_feature_called_y_is_not_the_class_of_the_test_set():
    points = pd.DataFrame({"x": [0, 1], "y": [1, 0]})
    assert "holds no classes" in refusal(points, [0, 1], test=points)


@pytest.mark.parametrize(
    ("data", "y", "options", "message"),
    [
        (NOISE.assign(**{"class": "x"}), None, {}, "'class'.*only one class"),
        (NOISE[["a"]], np.arange(100), {}, "like an identifier.*regression"),
        (np.eye(2), [0, np.inf], {}, "infinite in row 1"),
        (NOISE[:0], None, {}, "is empty"),
        (NOISE[["class"]], None, {}, "no feature columns"),
        (NOISE, None, {"target": "clas"}, "Did you mean 'class'"),
        (NOISE, None, {"drop": "b"}, "--drop: X has no column 'b'"),
        (NOISE, None, {"date_format": "%Q"}, "no date format"),
        (NOISE, [0, 1], {}, "y has 2 values, but X has 100 rows"),
        (NOISE[["a"]][::-1], NOISE["class"].sample(frac=1, random_state=0), {}, "different orders"),
        (np.zeros((2, 2, 2)), [0, 1], {}, "reshape"),
        ([[1, 2], [3]], [0, 1], {}, "differ in length"),
        (np.eye(2) * 1j, [0, 1], {}, "complex"),
        (np.eye(2), np.eye(2), {}, "one value for each row"),
        (np.eye(2), [0, 1], {"test": (np.eye(3), [0, 1, 1])}, "3 features, but the training set has 2"),
        (np.zeros((2, limits.COLUMNS + 1)), [0, 1], {}, "columns; the limit"),
        (np.zeros((limits.CLASSES + 1, 1)), np.arange(limits.CLASSES + 1), {}, "classes; the limit"),
        (np.eye(2), ["a", "b" * 2000], {}, "limit for a name"),
    ],
)
def test_bad_input_is_refused(data, y, options, message):
    assert re.search(message, refusal(data, y, **options))


def test_text_past_the_limits_is_refused(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_text("a," * 200_000)
    assert "columns; the limit" in refusal(path)
    path.write_text("a" * 2 * limits.LINE_BYTES)
    assert "has a line of over" in refusal(path)
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10)
    path.write_text(PEOPLE)
    assert "Save it as Parquet" in refusal(path)


@pytest.mark.parametrize(
    ("cells", "categories"),
    [([{"a": 1}, {"a": 2}] * 3, ("{'a': 1}", "{'a': 2}")), ([1, True, *"wxyz"], ("1", "True", *"wxyz"))],
)
def test_objects_are_categories_as_they_are_spelled(cells, categories):
    assert read(pd.DataFrame({"thing": cells, "class": [0, 1] * 3})).columns.nominal == {"thing": categories}


def test_a_compact_table_stays_compact_unless_its_codes_would_not_fit():
    frame = pd.DataFrame({"a": np.zeros(3000, "f2"), "b": [f"c{at:04}" for at in range(3000)], "class": [0, 1] * 1500})
    assert read(frame[:100], nominal="b").values.dtype == np.float16
    assert read(frame, nominal="b").values[:, 1].tolist() == list(range(3000))


def test_what_is_loaded_prepares_as_its_file_does(people, tmp_path):
    np.savez(tmp_path / "e.npz", X=np.eye(3, dtype="f2"), y=[3, 4, 3], speaker=[1, 1, 2])
    inputs = [
        (people, {"id": "name", "group": "ward"}),
        ("uci:breast-cancer", {}),
        ("synthetic:overlap", {}),
        (tmp_path / "e.npz", {}),
        (tmp_path / "e.npz", {"group": "speaker"}),
    ]
    for data, options in inputs:
        loaded, direct = read(*load(data, **options)), read(data, **options)
        assert_same(loaded, direct)
        assert (loaded.name, loaded.target, loaded.notes) == (direct.name, direct.target, direct.notes)
    assert isinstance(load(tmp_path / "e.npz")[0], np.ndarray)
    assert load(people)[0]["colour"].dtype == "category"


def test_later_batches_are_encoded_like_the_first():
    first = read_features(pd.DataFrame({"colour": ["red", "blue"], "size": [1, 2]}))
    assert first.values.tolist() == [[1, 1], [2, 0]]
    for batch in (pd.DataFrame({"size": [3, 4], "colour": ["amber", "red"]}), [["amber", 3], ["red", 4]]):
        later = BatchReader(first).read(batch)
        assert later.values.tolist() == [[3, 2], [4, 1]]
        assert later.columns.nominal == {"colour": ("blue", "red", "amber")}


def test_inspect_reports_how_a_file_is_read(people):
    report = inspect(people, Reading(id="name"))
    for line in ("Separator: ','", "Header: line 1", "Target: 'Class'", "'x' +2", "'age' +numeric +1 +30, 41, 50"):
        assert re.search(f"(?m)^{line}$", report)


def test_huge_whole_numbers_stay_distinct_classes():
    assert len(read(np.eye(3), np.array([1, 2**63 + 1, 2**63 + 2], np.uint64)).class_names) == 3
