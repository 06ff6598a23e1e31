"""One long identifier or class name must not cost its length in every row."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import everyk
from everyk.data import labels as text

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
    monkeypatch.setattr(text, "is_wasteful", lambda width, lengths: False)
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
    assert text.text_array(names).dtype == np.array(names).dtype


def test_a_sweep_an_audit_and_a_prediction_pad_nothing():
    def run(rows):
        X, y, ids = examples(rows)
        sweep = everyk.sweep(X, y, id=ids, k=3)
        answers = everyk.predict((X, y), X[:9], from_=sweep)
        return everyk.audit(sweep), everyk.compare(sweep, sweep), answers

    run(ROWS)
    tracemalloc.start()
    try:
        run(8000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8000 * 4 * 900
