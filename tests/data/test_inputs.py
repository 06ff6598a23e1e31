"""A test set or a batch that is written otherwise than its training set."""

import numpy as np
import pandas as pd
import pytest

import everyk
from data.reading_checks import read, read_both, refusal
from everyk.data.readers import delimited
from everyk.errors import EverykError


@pytest.fixture
def pair(tmp_path):
    def both(train, new, **options):
        for name, text in (("train", train), ("new", new)):
            (tmp_path / f"{name}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_both(tmp_path / "train.csv", test=tmp_path / "new.csv", unlabelled_test=True, **options)

    return both


@pytest.mark.parametrize(
    ("known", "new", "value"),
    [
        ("1.234,5", "a;b\n5.250;1\n", 5250),
        ("1,5", "a;b\n5,250;1\n", 5.25),
        ("1.5", "a;b\n5.250;1\n", 5.25),
        ("1,5", "a;b\n5.250;0.5\n", 5.25),
        ("1,5", "a,b\n5.250,1\n", 5.25),
    ],
)
def test_the_training_set_settles_what_a_batch_leaves_open(pair, known, new, value):
    assert pair(f"a;b;class\n{known};1;x\n7;2;y\n", new)[1].values[0, 0] == value


@pytest.mark.parametrize(("sep", "known"), [(";", "1,5"), ("\t", "1,5"), (";", "300")])
def test_a_point_that_may_group_thousands_is_refused(pair, sep, known):
    with pytest.raises(EverykError, match=r"'5\.250' is not clearly one number"):
        pair(f"a;b;class\n{known};1;x\n7;2;y\n".replace(";", sep), "a;b\n5.250;1\n".replace(";", sep))


@pytest.mark.parametrize("large", [False, True])
def test_doubts_do_not_depend_on_the_size_of_the_file(tmp_path, monkeypatch, large):
    monkeypatch.setattr(delimited, "LARGE_BYTES", 0 if large else 2**30)
    (path := tmp_path / "t.csv").write_text("cost;zip;class\n2.043;01067;x\n300;80331;y\n")
    assert "--thousands" in refusal(path)
    assert read(path, thousands=".").values[:, 0].tolist() == [2043, 300]
    assert "'01067' looks like a code" in read(path, decimal=".").warnings[0]
    assert read(path, decimal=".", numeric="zip").warnings == ()


def test_dates_keep_the_order_of_the_training_set(pair):
    train, new = pair("day;b;class\n13/02/2024;1;x\n01/02/2024;2;y\n", "Day;b\n01/02/2024;1\n")
    assert new.values[0, 0] == train.values[1, 0]
    with pytest.raises(EverykError, match="two ways"):
        pair("day;b;class\n01/01/2024;1;x\n02/02/2024;2;y\n", "day;b\n01/02/2024;1\n")


def test_a_batch_in_another_encoding_is_noticed(pair):
    train = "town,Größe,class\nKöln,1,x\nBonn,2,y\n".encode("cp1252")
    (warning,) = pair(train, "town,b\nKöln,1\n", encoding="cp1252", drop="Größe")[0].warnings
    assert "'KÃ¶ln' in 'town'" in warning and "--test-encoding" in warning
    with pytest.raises(EverykError, match="test_encoding"):
        pair(train, "town,Größe\nBonn,1\n", encoding="cp1252")


def test_a_batch_may_have_an_encoding_of_its_own(pair):
    train, new = "town,Größe,class\nKöln,1,x\nBonn,2,y\n", "town,Größe\nKöln,2\n"
    for first, second in ("cp1252", "utf-8"), ("utf-8", "utf-16"):
        known, batch = pair(train.encode(first), new.encode(second), encoding=first, test_encoding=second)
        assert (known.warnings, batch.values.tolist()) == ((), [[2, 1]])


def test_other_units_and_empty_columns_are_noticed(caplog):
    rng = np.random.default_rng(0)
    train, new = (pd.DataFrame({"height": rng.uniform(1.5, 2, 50), "crp": rng.random(50)}) for _ in range(2))
    labelled = (train, np.arange(50) % 2)
    everyk.predict(labelled, new, k=1)
    assert not caplog.records
    everyk.predict(labelled, new.assign(height=new.height * 100, crp=np.nan), k=1)
    assert "No new row has a value in column 'crp'" in caplog.text
    assert "far outside the training range in column 'height'" in caplog.text


def test_columns_beside_an_embedding():
    frame = pd.DataFrame({"vector": list(np.eye(3)), "patient": [7, 3, 7]})
    assert "'patient' beside the embedding" in read(frame, [0, 1, 0]).warnings[0]
    assert read(frame, [0, 1, 0], group="patient").warnings == ()
    _, new = read_both(np.eye(3), [0, 1, 0], test=frame, unlabelled_test=True)
    np.testing.assert_array_equal(new.values[:], np.eye(3))


def test_classes_in_another_order_than_their_rows_are_refused():
    X, y = pd.DataFrame({"a": [1.0, 2, 3]}), pd.Series([0, 1, 1])
    assert "different orders" in refusal(X, y[::-1])
    assert "different orders" in refusal(X, y, test=(X, y[::-1]))
    assert read(X[::-1], y).label.tolist() == [0, 1, 1]
