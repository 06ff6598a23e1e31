"""Large inputs are hashed another way than in 1.1.0, whose stores must still be known as the same run."""

import numpy as np
import pytest

import everyk
from everyk.studies.base import profile

X = np.random.default_rng(0).normal(size=(60, 4))


@pytest.mark.parametrize("y", [np.arange(60) % 3, X.sum(axis=1)], ids=["classes", "numbers"])
def test_a_store_with_the_former_hash_is_the_same_run_and_any_change_is_another(y, tmp_path, monkeypatch):
    def sweep(rows, name=None):
        return everyk.sweep(rows, y, test=(X[:5] + 0.3, y[:5]), k=3, out=name and tmp_path / name).input_hash

    former, changed = sweep(X, "former"), X.copy()
    changed[59, 3] = np.nextafter(X[59, 3], 9)
    monkeypatch.setattr(profile, "MAX_SHA_CELLS", 100)
    assert sweep(X, "former") == former != sweep(X) == sweep(X, "new") != sweep(changed)
    for name in ("former", "new"):
        with pytest.raises(everyk.EverykError, match="overwrite"):
            sweep(changed, name)
