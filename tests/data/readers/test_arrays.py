"""Every container of arrays gives the same values, and is read a slice at a time."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from data.reading_checks import assert_same, read, read_both, refusal
from everyk.data.readers import parquet
from peak_memory import peak_of

X = np.random.default_rng(0).random((300, 5), np.float32)
Y = np.arange(300) % 3


def npy(path, values):
    np.save(path / "x.npy", values)
    return path / "x.npy"


def zarr_array(path, values):
    zarr.create_array(path / "x.zarr", data=values, chunks=(64, 3))
    return path / "x.zarr"


def parquet_lists(path, values):
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    pq.write_table(pa.table({"embedding": lists}), path / "x.parquet", row_group_size=len(values) // 2 - 20)
    return path / "x.parquet"


def parquet_folder(path, values):
    (path / "parts").mkdir()
    (path / "parts" / "_SUCCESS").touch()
    for at, part in enumerate(np.array_split(values, 12)):
        pd.DataFrame(part).to_parquet(path / "parts" / f"part.{at}.parquet")
    return path / "parts"


CONTAINERS = {
    "npy": npy,
    "npy by column": lambda path, values: npy(path, np.asfortranarray(values)),
    "big-endian npy": lambda path, values: npy(path, values.astype(values.dtype.newbyteorder(">"))),
    "memmap": lambda path, values: np.load(npy(path, values), mmap_mode="r"),
    "zarr": zarr_array,
    "open zarr": lambda path, values: zarr.open(zarr_array(path, values)),
    "dask": lambda path, values: da.from_array(values, chunks=(70, 2)),
    "parquet lists": parquet_lists,
    "parquet folder": parquet_folder,
}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_threads_get_the_labelled_rows_in_any_order(container, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 16)
    labelled = np.arange(300) % 7 > 0
    examples = read(CONTAINERS[container](tmp_path, X.astype(dtype)), np.where(labelled, Y, np.nan))
    expected = X.astype(dtype)[labelled]
    assert not isinstance(examples.values, np.ndarray)
    assert (examples.values.shape, examples.values.dtype) == (expected.shape, dtype)
    assert examples.row.tolist() == np.flatnonzero(labelled).tolist()
    slices = [slice(a, a + 45) for a in (0, 45, 90, 240, 10, 135, 256, 400)]
    with ThreadPoolExecutor(3) as pool:
        for rows, found in zip(slices, pool.map(examples.values.__getitem__, slices), strict=True):
            np.testing.assert_array_equal(found, expected[rows], strict=True)


@pytest.mark.parametrize("container", ["npy", "parquet lists"])
def test_a_pass_over_a_stream_holds_a_small_part_of_it(container, tmp_path):
    values = np.random.default_rng(0).random((120_000, 64), np.float32)
    data, y = CONTAINERS[container](tmp_path, values), np.arange(len(values)) % 2

    def one_pass():
        before, arrow = pa.total_allocated_bytes(), 0
        stream = read(data, y).values
        for start in range(0, len(values), 2000):
            assert (stream[start : start + 2000] == values[start : start + 2000]).all()
            arrow = max(arrow, pa.total_allocated_bytes() - before)
        return arrow

    arrow, peak = peak_of(one_pass)
    assert peak + arrow < values.nbytes / 2


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_float_array_is_not_copied(dtype):
    values = X.astype(dtype)
    assert read(values, Y).values is values


@pytest.mark.parametrize(("given", "kept"), [("bool", "f4"), ("uint8", "f4"), ("int16", "f4"), ("int32", "f8")])
def test_integers_stay_exact(given, kept):
    values = np.array([[2**24 + 1], [0]]).astype(given)
    np.testing.assert_array_equal(read(values, [0, 1]).values, values.astype(kept), strict=True)


def test_other_forms_of_an_array():
    for data in (X.tolist(), X.astype(object), np.asfortranarray(X)):
        examples = read(data, list(Y))
        np.testing.assert_array_equal(examples.values[:], X)
        assert not examples.columns.tabular
    assert np.isnan(read(np.ma.masked_less(X, 0.5), Y).values).sum() == (X < 0.5).sum()
    assert read([[1.5, "red"], [2, "blue"]], [0, 1]).columns.nominal == {"1": ("blue", "red")}


def test_the_columns_of_an_array_go_by_their_positions():
    examples = read(np.column_stack([Y, X]), target=0, drop=[1])
    np.testing.assert_array_equal(examples.values, X[:, 1:])
    np.testing.assert_array_equal(examples.label, Y)


def test_a_mixed_parquet_folder_streams_as_its_dataframe_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 16)
    frame = pd.DataFrame(
        {
            "embedding": list(X),
            "site": pd.Categorical([f"s{at // 50}" for at in range(300)]),
            "price": [None if at % 40 == 39 else f"{at},5" for at in range(300)],
            "flag": pd.array([None if at == 200 else at % 2 == 0 for at in range(300)], "boolean"),
            "zone": pd.array([None if at == 100 else at // 9 for at in range(300)], "Int64"),
            "class": np.repeat(["a b", "c"], 150),
        }
    )
    frame.to_parquet(tmp_path / "table", partition_cols=["class"])
    streamed, expected = read(tmp_path / "table", nominal="zone"), read(frame, nominal="zone")
    assert_same(streamed, expected)
    np.testing.assert_array_equal(streamed.values[190:210], expected.values[190:210])
    assert list(streamed.columns.nominal) == ["site", "flag", "zone"]


def test_lists_of_uneven_length_are_refused_with_the_row(tmp_path):
    pd.DataFrame({"e": [[1.0, 2.0], [3.0, 4.0], [5.0]], "class": [0, 1, 0]}).to_parquet(tmp_path / "x.parquet")
    assert "column 'e', row 2" in refusal(tmp_path / "x.parquet")


@pytest.mark.parametrize("header", ["", "label\n", "species\n"])
def test_labels_one_to_a_line(header, tmp_path):
    (tmp_path / "y.txt").write_text(header + "".join(f"kind {label}\n" for label in Y) + "\n")
    np.testing.assert_array_equal(read(npy(tmp_path, X), labels=tmp_path / "y.txt").label, Y)


def test_labels_in_an_array_or_in_a_table_with_groups(tmp_path):
    np.save(tmp_path / "y.npy", Y.astype(str))
    pd.DataFrame({"file": np.arange(300), "label": Y, "speaker": Y // 2}).to_csv(tmp_path / "y.csv", index=False)
    data = npy(tmp_path, X)
    train, test = read_both(data, test=data, labels=tmp_path / "y.npy", test_labels=tmp_path / "y.csv")
    assert train.label.tolist() == test.label.tolist() == Y.tolist()
    assert read(data, labels=tmp_path / "y.csv", group="speaker").group.tolist() == (Y // 2).tolist()
    assert "--labels" in refusal(data)
    assert "--test-labels" in refusal(data, Y, test=data)
    assert "has 300 values, but" in refusal(X[:10], labels=tmp_path / "y.npy")


def test_named_arrays_in_npz_and_zarr(tmp_path):
    np.savez(tmp_path / "x.npz", X=X, y=Y, speaker=Y // 2)
    zarr.save_group(str(tmp_path / "x.zarr"), X=X, y=Y, speaker=Y // 2, other=X[:, :2])
    assert "--array" in refusal(tmp_path / "x.zarr")
    examples = read(tmp_path / "x.npz", group="speaker")
    assert_same(read(tmp_path / "x.zarr", group="speaker", array="X"), examples)
    np.testing.assert_array_equal(examples.values, X)
    np.testing.assert_array_equal(examples.label, Y)


class Trap:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([[Trap(tmp_path / "sprung")]] * 2)
    np.savez(tmp_path / "x.npz", X=objects)
    (tmp_path / "x.pkl").write_bytes(pickle.dumps(objects))
    (tmp_path / "x.zarr").mkdir()
    (tmp_path / "x.zarr" / "0.0").write_bytes(pickle.dumps(objects))
    codecs = {"filters": [{"id": "vlen-utf8"}], "compressor": {"id": "pickle"}}
    layout = {"zarr_format": 2, "shape": [2, 1], "chunks": [2, 1], "dtype": "|O", "order": "C", "fill_value": None}
    (tmp_path / "x.zarr" / ".zarray").write_text(json.dumps(layout | codecs))
    for path in (npy(tmp_path, objects), tmp_path / "x.npz", tmp_path / "x.pkl", tmp_path / "x.zarr"):
        assert "can run any code" in refusal(path, [0, 1])
        assert "can run any code" in refusal(X[:2], labels=path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.parquet", "x.xlsx", "x.csv.gz", "x.zarr", "x.docx"])
def test_a_missing_or_damaged_file_is_named(name, tmp_path):
    assert name in refusal(tmp_path / name, Y)
    (tmp_path / name).write_bytes(npy(tmp_path, X).read_bytes()[:999])
    assert name in refusal(tmp_path / name, Y)


def test_a_precomputed_kernel_is_refused_and_zero_based_features_are_not(tmp_path):
    rows = np.random.default_rng(0).integers(1, 9, (6, 6))
    for name, square in ("kernel.svm", rows @ rows.T), ("features.svm", rows):
        entries = (" ".join(f"{at}:{value}" for at, value in enumerate(row, 1)) for row in square)
        (tmp_path / name).write_text("".join(f"{at % 2} 0:{at} {row}\n" for at, row in enumerate(entries, 1)))
    assert "precomputed kernel" in refusal(tmp_path / "kernel.svm")
    assert len(read(tmp_path / "features.svm").columns.names) == 7
