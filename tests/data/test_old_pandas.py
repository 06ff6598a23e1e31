"""pip lets another package lower pandas after everyk is installed."""

import pandas as pd


def test_pandas_2_is_named_before_anything_is_read(command, monkeypatch):
    monkeypatch.setattr(pd, "__version__", "2.3.3")
    assert "needs pandas 3 or later, and 2.3.3 is installed" in command("inspect", "none.csv", code=2).err
