import numpy as np
import pytest

from everyk.simd.compiling import kernel
from everyk.simd.lanes import MAX_EXPONENT, MIN_EXPONENT, NEGLIGIBLE_BASE, POWER_SHIFT, approximate_power, power_error


@kernel
def _all_powers(x, p):
    return np.array([approximate_power(each, np.float32(p)) for each in x])


@pytest.mark.parametrize("p", [0.003, 0.1, 0.7, 1.3, 3.0, 9.9, 16.0])
def test_a_power_is_within_its_stated_error(p):
    x = np.arange(0, 0x7F000000, 4099, dtype=np.int32).view(np.float32)  # Half a million, from 0 to 1e38.
    powers, significant = _all_powers(x, p), x > NEGLIGIBLE_BASE
    exact = np.exp2((p * np.log2(x[significant], dtype=float) + POWER_SHIFT).clip(MIN_EXPONENT, MAX_EXPONENT))
    assert not powers[~significant].any()
    assert power_error(p) / 20 < np.abs(powers[significant] / exact - 1).max() < power_error(p)
