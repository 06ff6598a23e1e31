"""What xarray, Dask, Polars and Arrow hold or save, and numbers that NumPy lacks."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
import zarr

import everyk
from data.reading_checks import assert_same, read, read_both, refusal
from everyk import EverykError
from everyk.data.roles import ROLES

TABLE = pd.DataFrame({"u": [0.0, 1, 8, 9], "colour": list("rrgg"), "label": list("aabb")})
FRAMES = {
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
    "xarray": lambda frame: frame.to_xarray().assign_coords(height=2),
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
}
COLUMNS = {
    "dask": lambda cells: dd.from_pandas(cells, npartitions=2),
    "xarray": pd.Series.to_xarray,
    "polars": pl.from_pandas,
    "arrow": pa.array,
}
X = np.array([[0.5, np.nan], [0.25, 1.75], [np.nan, 2.0], [3.0, 0.0]])
PACKED = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 1.0, "_FillValue": -9999}


@pytest.mark.parametrize("library", FRAMES)
def test_a_frame_serves_as_data_test_set_labels_and_queries(library):
    whole, features, labels = map(FRAMES[library], (TABLE, TABLE[["u", "colour"]], TABLE[["label"]]))
    for found in (*read_both(whole, test=whole), *read_both(features, labels, test=(features, labels))):
        assert_same(found, read(TABLE))
    assert everyk.predict(whole, features, k=1).predicted.tolist() == list("aabb")
    model = everyk.EveryKClassifier(k=1).fit(features, TABLE.label)
    assert (model.predict(features).tolist(), model.scale_) == (list("aabb"), "minmax")


@pytest.mark.parametrize("library", COLUMNS)
def test_a_column_serves_as_labels_groups_and_ids(library):
    y, ids = map(COLUMNS[library], (TABLE.label, pd.Series([5, 6, 7, 8])))
    result = everyk.sweep(TABLE[["u"]], y, group=ids, id=ids, k=1)
    assert (result.class_name.values.tolist(), result.id.values.tolist()) == (["a", "b"], [5, 6, 7, 8])
    assert everyk.EveryKClassifier(k=1).fit(TABLE[["u"]], y, groups=ids).classes_.tolist() == ["a", "b"]


def test_polars_types_keep_their_meaning():
    frame = pl.DataFrame(
        {
            "e": pl.Series([[1, 2], [3, 4], [5, 6]], dtype=pl.Array(pl.Float32, 2)),
            "id": [2**62 + 1, None, 2**62 + 3],
            "label": pl.Series(["b", "a", "b"], dtype=pl.Enum(["b", "a"])),
        }
    )
    for examples in (read(frame, id="id"), read(frame["e"], frame["label"])):
        assert examples.values.tolist() == [[1, 2], [3, 4], [5, 6]]
        assert (examples.label.tolist(), examples.columns.tabular) == ([1, 0, 1], False)
    assert read(frame, id="id").id.tolist() == [str(2**62 + 1), "", str(2**62 + 3)]


def test_an_estimator_leaves_another_librarys_numbers_unscaled():
    assert everyk.EveryKClassifier(k=1).fit(pl.from_pandas(TABLE[["u"]]), TABLE.label).scale_ == "none"


def test_a_dataset_with_a_matrix_goes_by_its_dimensions():
    square = xr.Dataset(
        {"value": (("row", "band"), np.eye(4)), "kind": ("row", list("aabb")), "width": ("band", [1, 1, 2, 2])},
        {"row": [7, 8, 9, 10]},
    )
    for data in (square, square.chunk(row=2)):
        assert_same(read(data), read(np.eye(4), list("aabb")))
    assert read(square, id="row").id.tolist() == [7, 8, 9, 10]
    assert "to_dataframe" in refusal(square.assign(other=square.value))


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("encoding", [PACKED, {"_FillValue": -1.0}, {"_FillValue": None, "missing_value": -1.0}, {}])
def test_zarr_has_the_values_that_xarray_saved(encoding, zarr_format, tmp_path):
    saved = xr.Dataset({"value": (("row", "band"), X), "label": ("row", [0, 1, np.nan, 1])})
    encodings = {"value": encoding | {"chunks": (3, 1)}, "label": {"dtype": "int8", "_FillValue": -1}}
    saved.to_zarr(path := tmp_path / "t.zarr", encoding=encodings, zarr_format=zarr_format)
    for examples in (read(path), read(path / "value", labels=path / "label")):
        assert not isinstance(examples.values, np.ndarray)
        np.testing.assert_array_equal(examples.values[:], X[[0, 1, 3]])
        np.testing.assert_array_equal(examples.values[1:2], X[1:2])
        assert examples.label.tolist() == [0, 1, 1]
    assert any("'value' as xarray does" in note for note in read(path).notes) == bool(encoding)


def test_zarrs_own_fill_value_is_a_number(tmp_path):
    zarr.create_array(tmp_path / "t.zarr", data=np.eye(2, dtype="i2"), fill_value=0, zarr_format=2)
    assert read(tmp_path / "t.zarr", [0, 1]).values[:].tolist() == [[1, 0], [0, 1]]


def test_times_in_zarr_count_from_their_own_start(tmp_path):
    for name, start in (("early", "2020-01-01"), ("late", "2021-01-01")):
        vectors = {"label": ("time", [0, 1]), "time": pd.date_range(start, periods=2)}
        xr.Dataset({"value": (("time", "band"), np.eye(2)), **vectors}).to_zarr(tmp_path / name, consolidated=False)
    train, test = read_both(tmp_path / "early", test=tmp_path / "late", time="time")
    assert (train.time.tolist(), test.time.tolist()) == ([0, 1], [2, 3])


def test_raw_bytes_are_refused(tmp_path):
    raw, y = np.arange(8, dtype="u2").reshape(4, 2).view("V2"), [0, 0, 1, 1]
    np.save(tmp_path / "e.npy", raw)
    np.savez(tmp_path / "e.npz", X=raw)
    for data in (raw, raw.view([("a", "V2"), ("b", "V2")]).ravel(), tmp_path / "e.npy", tmp_path / "e.npz"):
        assert "float32 or float16" in refusal(data, y)
        assert "float32 or float16" in refusal(np.zeros((4, 2)), y, test=(data, y))
    with pytest.raises(EverykError, match="float32 or float16"):
        everyk.EveryKClassifier().fit(raw, y)


class Annotated:
    """Like AnnData, it has a length and a shape, and each of its items is another such object."""

    shape = (4, 2)

    def __len__(self):
        return 4

    def __getitem__(self, at):
        pytest.fail("NumPy would never finish with this object.")


ROWS, Y, ODD = np.arange(8.0).reshape(4, 2), [0, 0, 1, 1], Annotated()
ENTRANCES = {
    "data": lambda: everyk.sweep(ODD, Y),
    "a list": lambda: everyk.sweep([[ODD], [ODD]], Y),
    "y": lambda: everyk.sweep(ROWS, ODD),
    "test": lambda: everyk.sweep(ROWS, Y, test=ODD),
    "test's y": lambda: everyk.sweep(ROWS, Y, test=(ROWS, ODD)),
    **{role: lambda role=role: everyk.sweep(ROWS, Y, **{role: ODD}) for role in ROLES},
    "load": lambda: everyk.load(ODD),
    "queries": lambda: everyk.neighbours(ROWS, queries=ODD, k=1),
    "lists": lambda: everyk.from_neighbours(ODD, ROWS),
    "a graph's y": lambda: everyk.sweep(everyk.neighbours(ROWS, k=1), ODD),
    "a graph's test": lambda: everyk.sweep(everyk.neighbours(ROWS, queries=ROWS, k=1), Y, test=(ROWS, ODD)),
    "a graph's groups": lambda: everyk.sweep(everyk.neighbours(ROWS, k=1), Y, group=ODD),
    "new rows": lambda: everyk.predict((ROWS, Y), ODD, k=1),
    "fit": lambda: everyk.EveryKClassifier().fit(ODD, Y),
    "fit's classes": lambda: everyk.EveryKClassifier().fit(ROWS, ODD),
    "fit's numbers": lambda: everyk.EveryKRegressor().fit(ROWS, ODD),
    "fit's groups": lambda: everyk.EveryKClassifier().fit(ROWS, Y, groups=ODD),
    "predict": lambda: everyk.EveryKClassifier(k=1).fit(ROWS, Y).predict(ODD),
    "fit's weights": lambda: everyk.EveryKClassifier().fit(ROWS, Y, sample_weight=ODD),
    "score": lambda: everyk.EveryKRegressor(k=1).fit(ROWS, Y).score(ROWS, ODD),
    "transformer": lambda: everyk.NeighboursTransformer().fit(ODD),
}


@pytest.mark.parametrize("entrance", ENTRANCES)
def test_an_unknown_container_is_refused_untouched(entrance):
    with pytest.raises(EverykError, match="an object of type Annotated, which everyk cannot read"):
        ENTRANCES[entrance]()
