"""The file of a saved step gives back its arrays as they were, or nothing."""

import numpy as np
import pytest

from everyk.store.paths import StorePath
from everyk.store.saved_steps import read_step, write_step

ARRAYS = {
    "by column": np.asfortranarray(np.arange(15.0).reshape(3, 5)),
    "strided": np.arange(30, dtype=np.int8)[::3],
    "scalar": np.array(7),
    "text": np.array(["é", "longer"]),
    "flags": np.array([True, False]),
    "empty": np.empty((0, 4), np.float32),
}


@pytest.mark.parametrize("arrays", [ARRAYS, {}])
@pytest.mark.parametrize("is_local", [True, False])
def test_arrays_come_back_writable_and_aligned(arrays, is_local, tmp_path):
    file = StorePath.at(tmp_path / "step" if is_local else f"memory://{tmp_path.name}/step")
    write_step(file, arrays)
    read = read_step(file)
    assert list(read) == list(arrays)
    for name, array in read.items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
        assert array.flags.writeable and np.isfortran(array) == (name == "by column")
        assert array.ctypes.data % 64 == 0 or not array.size


def test_a_missing_cut_or_changed_file_gives_nothing(tmp_path):
    file = StorePath.at(path := tmp_path / "step")
    assert read_step(file) is None
    write_step(file, ARRAYS)
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], bytes(at)):
            path.write_bytes(damaged)
            assert read_step(file) is None
