import numpy as np
import pytest

from everyk.simd.compiling import kernel
from everyk.simd.powers import GREATEST, LEAST, NEGLIGIBLE, SHIFT, power_error, raised


@kernel
def _all_raised(x, p):
    return np.array([raised(each, np.float32(p)) for each in x])


@pytest.mark.parametrize("p", [0.003, 0.1, 0.7, 1.3, 3.0, 9.9, 16.0])
def test_a_power_is_within_its_stated_error(p):
    x = np.arange(0, 0x7F000000, 4099, dtype=np.int32).view(np.float32)  # Half a million, from 0 to 1e38.
    found, counts = _all_raised(x, p), x > NEGLIGIBLE
    exact = np.exp2((p * np.log2(x[counts], dtype=float) + SHIFT).clip(LEAST, GREATEST))
    assert not found[~counts].any()
    assert power_error(p) / 20 < np.abs(found[counts] / exact - 1).max() < power_error(p)
