"""`verify` finds damaged metadata and misplaced chunks, and `overwrite` then mends the store."""

import shutil

import pytest
import xarray as xr

import everyk
from everyk import EverykError
from store.small_runs import expected, interrupt_at, sweep
from studies_in_small import assert_same


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


HARMS = {
    "zarr.json is damaged": lambda store: (store / "zarr.json").write_text('{"attributes": {"form'),
    "zarr.json is missing": lambda store: (store / "zarr.json").unlink(),
    "correct/zarr.json is damaged": lambda store: (store / "correct/zarr.json").write_text(""),
    "support/zarr.json and zarr.json disagree": lambda store: edit(store / "support/zarr.json", "59", "58"),
    "support/c/0/0/0 is not the chunk that was written there": lambda store: shutil.copy(
        store / "support/c/1/0/0", store / "support/c/0/0/0"
    ),
}


@pytest.mark.parametrize("fault", HARMS)
def test_the_advice_mends_what_is_found(fault, stored, command):
    HARMS[fault](stored)
    printed = command("verify", stored.parent, code=1)
    assert printed.out == f"{stored}: {fault}\n"
    assert "--overwrite" in printed.err
    with pytest.raises(EverykError, match=f"{fault.split()[0]} .*overwrite=True"):
        sweep(stored)
    assert_same(sweep(stored, overwrite=True), expected())
    assert everyk.verify(stored) == []


def test_every_store_in_a_folder_is_reported(stored, command):
    with pytest.raises(KeyboardInterrupt):
        sweep(stored.parent / "a.zarr", 1, interrupt_at(1))
    newer = shutil.copytree(stored, stored.parent / "b.zarr")
    edit(newer / "zarr.json", '"format_version": 1', '"format_version": 99')
    printed = command("verify", stored.parent, code=1)
    unfinished, unknown, intact = printed.out.splitlines()
    assert unfinished.startswith(f"{stored.parent / 'a.zarr'}: unfinished. Repeat the command")
    assert unknown.startswith(f"{newer}: ")
    assert "99" in unknown
    assert intact == f"{stored}: intact"
    assert "--overwrite" not in printed.err


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"input_hash"', '"inpvt_hash"'),
        ('"attributes"', '"attribvtes"'),
        ('"format_version": 1', '"format_version": "1"'),
        ('\\"seed\\": 0', '\\"seed\\"; 0'),
        ('\\"seed\\": 0', '\\"seed\\": 1'),
        ('"consolidated_metadata"', '"consolidated"'),
        ('"crc32c"', '"crc32d"'),
        ('"int32"', '"int16"'),
        ('"support": {', '"suppord": {'),
        ("the voting rule", "the voting role"),
        ("  59\n", "  5900000000000\n"),
    ],
)
def test_a_slip_in_the_root_is_found(old, new, stored):
    edit(stored / "zarr.json", old, new)
    assert "zarr.json" in everyk.verify(stored)[0]


def test_a_chunk_that_is_swapped_after_opening_is_refused(stored):
    opened = everyk.open_store(stored)
    shutil.copy(stored / "support/c/1/0/0", stored / "support/c/0/0/0")
    with pytest.raises(EverykError, match="not the chunk"):
        opened.load()


def test_a_store_without_checksums_is_checked_as_far_as_it_can_be(stored):
    (listed,) = stored.glob("*/checksums.json")
    edit(listed, "correct/c/0", "correct/c/9")
    assert everyk.verify(stored) == ["class_name/checksums.json is damaged"]
    listed.unlink()
    assert everyk.verify(stored) == []
    shutil.copy(stored / "correct/c/0/0/0", stored / "support/c/0/0/0")
    assert everyk.verify(stored) == ["support/c/0/0/0 is not the chunk that was written there"]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_what_xarray_copies_or_adds_still_opens(stored, tmp_path, caplog):
    xr.open_zarr(stored).to_zarr(tmp_path / "copy.zarr")
    xr.open_zarr(stored).assign(mine=lambda result: result.label + 1).assign_attrs(by="me").to_zarr(stored, mode="a")
    assert everyk.verify(tmp_path / "copy.zarr") == []
    assert_same(everyk.open_store(stored).drop_vars("mine"), expected())
    assert "attributes in zarr.json have changed" in caplog.text
