"""Codes such as -999 and words such as `NA`, which mean missing in some columns and not in others."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import everyk
from data.reading_checks import read, read_both

random = np.random.default_rng(0)
LEVEL, Y = random.uniform(0.5, 8, 120).round(2), np.tile(["a", "b"], 60)
SIXTH = np.arange(120) % 6 == 0


@pytest.mark.parametrize(
    ("values", "code", "is_missing"),
    [
        (LEVEL, -200, True),
        (LEVEL * 200, -200, True),
        (LEVEL - 4, -99.9, True),
        (LEVEL.round(), 99, True),
        (LEVEL + 1990, -1, True),
        (LEVEL + 1990, 0, False),
        (LEVEL.round(), -1, False),
        (LEVEL * 10, 99, False),
        (LEVEL * 100 - 500, -999, False),
        (10 ** (np.arange(120) % 2), 1000, False),
    ],
)
def test_a_code_far_outside_a_column_is_missing_in_any_container(values, code, is_missing):
    column = np.where(SIXTH, code, values)
    for X in (column[:, None], column[:, None].astype(np.float32), pd.DataFrame({"u": column})):
        assert np.array_equal(np.isnan(read(X, Y).values[:, 0]), SIXTH & is_missing)
        assert not np.isnan(read(X, Y, keep_values=code).values).any()
    assert (column[SIXTH] == code).all()


def test_the_training_rows_decide_on_codes_for_a_test_set():
    coded, plain = (pd.DataFrame({"u": each, "level": each}) for each in (np.where(SIXTH, -200, LEVEL), LEVEL))
    train, test = read_both(coded, test=coded[:2].assign(level=[1, -200]))
    assert (len(train), len(test), np.isnan(test.values[0, 0])) == (100, 1, True)
    assert sum("--keep-values -200" in note for note in train.notes) == 2
    _, test = read_both(plain, test=coded)
    assert (len(test), test.values[0, 0]) == (120, -200)


def test_a_streamed_file_loses_its_codes(tmp_path):
    column = np.tile(np.where(SIXTH, -999, LEVEL), 40)
    pd.DataFrame({"u": column, "class": np.tile(Y, 40)}).to_parquet(tmp_path / "t.parquet")
    assert np.array_equal(np.isnan(read(tmp_path / "t.parquet").values[:][:, 0]), column == -999)


def test_load_leaves_nothing_to_decide_again():
    column = np.where(SIXTH, -200, LEVEL)
    frame = pd.DataFrame({"u": column, "level": column})
    X, y = everyk.load(frame)
    assert X["u"].isna().tolist() == y.isna().tolist() == SIXTH.tolist()
    kept = read(*everyk.load(frame, keep_values=-200))
    assert (len(kept), kept.values.min()) == (120, -200)


@pytest.mark.parametrize(
    ("others", "gap", "is_class"),
    [
        ("yes no", "", False),
        ("1 2", "", False),
        ("cat dog", "NA", False),
        ("cat dog", "", True),
        ("EU AS", "NA", True),
    ],
)
def test_na_in_the_target_means_no_label_where_the_file_shows_it(others, gap, is_class, tmp_path):
    frame = pd.DataFrame({"u": [gap, *range(5)], "class": [*others.split(), "NA"] * 2})
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    train, test = read_both(path, test=frame[1:])
    assert (len(train), len(test)) == ((6, 5) if is_class else (4, 3))
    assert (len(read(path, keep_values="NA")), len(read(path, na_values="NA"))) == (6, 4)


def test_na_is_a_category_among_abbreviations_and_missing_elsewhere():
    frame = pd.DataFrame({"area": ["EU", "NA", "AS"], "pet": ["cat", "NA", "dog"], "u": ["1", "NA", "3"]})
    train, batch = read_both(frame, list("aab"), test=frame[1:2], unlabelled_test=True)
    np.testing.assert_array_equal([train.values[1], batch.values[0]], [[np.nan, 2, np.nan]] * 2)
    np.testing.assert_array_equal(read(frame, list("aab"), keep_values="NA").values[1], [np.nan, 2, 0])
    assert np.isnan(read(frame, list("aab"), na_values="NA").values[1]).all()


@pytest.mark.parametrize("rows", [6, 6000])
def test_minus_one_means_no_label_only_in_a_class_label(rows, tmp_path):
    table = pa.table({"u": np.arange(rows) / 7, "label": np.arange(rows) % 3 - 1})
    assert read(table).class_names.tolist() == [-1, 0, 1]
    features = {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, path := tmp_path / "t.parquet")
    for data in (table, path):
        assert (read(data).class_names.tolist(), read(data).unlabelled) == ([0, 1], rows // 3)
    assert len(read(path, keep_values=-1)) == rows


def test_the_estimators_read_codes_as_the_studies_do():
    X, gaps = (np.where(SIXTH, code, LEVEL)[:, None] for code in (-200, np.nan))
    coded, plain = (everyk.EveryKRegressor(k=3).fit(rows, LEVEL) for rows in (X, gaps))
    np.testing.assert_array_equal(coded.predict(X[1:6]), plain.predict(X[1:6]))
    assert everyk.EveryKRegressor(k=1, keep_values=-200).fit(X, X[:, 0]).predict([[-200]]).tolist() == [-200]
    with pytest.raises(everyk.EverykError, match="y holds -200"):
        everyk.EveryKRegressor(k=3).fit(X, X[:, 0])


@pytest.mark.parametrize("form", ["frame", "array", "parquet", "npy"])
def test_a_rare_code_is_found_wherever_its_rows_lie(form, tmp_path, monkeypatch):
    monkeypatch.setattr("everyk.data.features.SAMPLE_CELLS", 1)
    monkeypatch.setattr("everyk.data.missing.GATHERED_CELLS", 1)
    monkeypatch.setattr("everyk.data.features.SURVEYED_CELLS", 1000)
    monkeypatch.setattr("everyk.search.threads.VALUES_PER_READ", 50_000)
    X = np.random.default_rng(0).random((20_000, 3))
    X[:5000, 2] = np.nan
    X[[1000, 19_000], 0], X[9000, 2] = -999, -9999
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.to_parquet(tmp_path / "parquet")
    np.save(tmp_path / "x.npy", X)
    data = {"frame": frame, "array": X, "parquet": tmp_path / "parquet", "npy": tmp_path / "x.npy"}[form]
    assert read(data, np.arange(len(X)) % 2).columns.missing_codes == {0: (-999,), 2: (-9999,)}


def test_a_spreadsheets_errors_are_missing_in_text_too():
    examples = read(pd.DataFrame({"a": ["1.5", "#DIV/0!", "#VALUE!", "2"], "class": ["x", "y", "y", "#REF!"]}))
    np.testing.assert_array_equal(examples.values[:, 0], [1.5, np.nan, np.nan])
