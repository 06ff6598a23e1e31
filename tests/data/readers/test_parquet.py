"""Parquet as pandas, Dask and Hive leave it: indexes, names without a suffix, and folders with a log."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import everyk
from data.reading_checks import assert_same, read, read_both, refusal
from everyk.data.examples import as_dense
from everyk.data.readers import parquet

PLAIN = pd.DataFrame({"u": [at % 7 / 2 for at in range(20)], "species": ["a"] * 10 + ["b"] * 10})
TABLE = PLAIN.assign(site=list("ppqq") * 5, visit=np.arange(20) ** 2)


@pytest.fixture(params=["whole", "streamed"])
def path(request, tmp_path, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(parquet, "BATCH_ROWS", 8)
    return tmp_path / "t.parquet"


@pytest.mark.parametrize(
    "frame",
    [
        TABLE.drop(columns="visit").set_index("site"),
        TABLE.set_index(["site", "visit"]),
        PLAIN.set_axis(TABLE.visit.to_numpy()),
        PLAIN.set_axis(pd.MultiIndex.from_arrays([TABLE.site, TABLE.visit], names=["label", None])),
        PLAIN.set_index("u", drop=False),
        PLAIN.rename_axis("row"),
    ],
)
def test_an_index_is_neither_the_class_nor_a_feature(frame, path):
    frame.to_parquet(path)
    for data in (path, frame):
        train, test = read_both(data, test=data)
        assert_same(train, read(PLAIN))
        assert_same(test, read(PLAIN))
        assert not [note for note in train.notes if "Left out" in note]


def test_dasks_own_index_is_left_out(path):
    dd.from_pandas(PLAIN, npartitions=2).to_parquet(path)
    assert_same(read(path), read(PLAIN))
    assert_same(read(path, target="species"), read(PLAIN))
    assert read(path, target="species").notes == read(PLAIN).notes


def test_an_option_can_name_an_index(path):
    (frame := TABLE.set_index(["site", "visit"])).to_parquet(path)
    assert "The saved index, 'site', 'visit'" in read(path).notes[1]
    for data in (path, frame):
        assert_same(read(data, group="site", id="visit"), read(TABLE, group="site", id="visit"))
        assert_same(read(data, target="site"), read(TABLE, target="site", drop="visit"))
        assert_same(read(data, numeric="visit"), read(TABLE, target="species", drop="site"))


def test_an_index_that_was_saved_as_a_range_can_be_named(path):
    PLAIN.set_axis(pd.RangeIndex(100, 160, 3, name="sample")).to_parquet(path, row_group_size=7)
    assert read(path, id="sample").id.tolist() == list(range(100, 160, 3))
    assert read(path, numeric="sample").values[15:18][:, 1].tolist() == [145, 148, 151]


def test_an_index_stays_out_of_labels_and_of_queries_without_names(path):
    TABLE.set_index("site")[["species"]].to_parquet(path)
    assert read(PLAIN[["u"]], labels=path).class_names.tolist() == ["a", "b"]
    TABLE.set_index("visit")[["u"]].to_parquet(path)
    assert not everyk.neighbours(PLAIN[["u"]].to_numpy(), path, k=1).distance.any()


def test_hives_files_need_no_suffix(tmp_path):
    for (species,), part in PLAIN.groupby(["species"]):
        (folder := tmp_path / f"species={species}").mkdir()
        part[["u"]][:4].to_parquet(folder / "000000_0", index=False)
        part[["u"]][4:].to_parquet(folder / ("000001_0" if species == "a" else "000001_0.parquet"), index=False)
        part[["u"]].to_parquet(folder / "old.parquet.bak", index=False)
        (folder / "000002_0").touch()
    (tmp_path / "README").write_text("Two species.")
    assert_same(read(tmp_path), read(PLAIN))


@pytest.mark.parametrize(
    ("name", "log", "files"),
    [
        ("Delta Lake", "_delta_log/00000000000000000000.json", "day=1"),
        ("Iceberg", "metadata/snap-1-0-a.avro", "data/day=1"),
        ("Hudi", ".hoodie/hoodie.properties", "day=1"),
    ],
)
def test_a_folder_with_a_log_is_refused_from_above_and_within(name, log, files, tmp_path):
    (folder := tmp_path / "t" / files).mkdir(parents=True)
    PLAIN.to_parquet(folder / "part-0.parquet")
    assert len(read(folder)) == 20
    (tmp_path / "t" / log).parent.mkdir()
    (tmp_path / "t" / log).touch()
    for place in (tmp_path, tmp_path / "t", folder):
        assert f"library for {name}" in refusal(place)


def test_one_of_hives_files_is_known_by_its_first_bytes(tmp_path):
    pd.DataFrame({"u": [1.5, 2], "kind": ["a", "b"]}).to_parquet(tmp_path / "000000_0")
    assert read(tmp_path / "000000_0").values[:].tolist() == [[1.5], [2]]


@pytest.mark.parametrize("name", ["{}-0000{}-of-00002.parquet", "default/{}/000{}.parquet"])
def test_the_splits_in_a_folder_are_not_one_table(name, tmp_path):
    for split, shard in ("train", 0), ("train", 1), ("test", 0):
        (path := tmp_path / name.format(split, shard)).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"x": [shard + 0.5, 7.25], "label": ["a", "b"]}).to_parquet(path)
    pattern = re.search("as in '(.*)' with", refusal(tmp_path))[1]
    assert read(pattern).values[:, 0].tolist() == [0.5, 7.25, 1.5, 7.25]
    assert "No Parquet file matches" in refusal(tmp_path / "dev-*")


@pytest.mark.parametrize(("size", "copies"), [(3, 1), (3, 2500), (5000, 1)])
def test_sparks_dense_and_sparse_vectors(size, copies, tmp_path):
    expected = np.zeros((2, size))
    expected[:, :3] = [[1, 2, 3], [0, 0, 4]]
    dense = {"type": 1, "size": None, "indices": None, "values": expected[0].tolist()}
    vectors = [dense, {"type": 0, "size": size, "indices": [2], "values": [4.0]}]
    frame = pd.DataFrame({"label": [0.0, 1.0] * copies, "features": vectors * copies})
    frame.to_parquet(path := tmp_path / "t.parquet")
    for data in path, pd.read_parquet(path):
        np.testing.assert_array_equal(as_dense(read(data)).values[:], np.tile(expected, (copies, 1)))
    frame.assign(features=[dense, None] * copies).to_parquet(path)
    assert "row 1" in refusal(path)
