"""The search for copies may take long, so it waits for a study's checks, and is not repeated for a finished store."""

import numpy as np
import pytest

import everyk
from everyk.errors import EverykError
from everyk.execution import budgeting
from everyk.studies.base import copies

ROWS = np.random.default_rng(0).normal(size=(600, 4))
X, Y = np.r_[ROWS, ROWS + 1e-4], np.arange(1200) % 2


def forbid_search(monkeypatch):
    monkeypatch.setattr(copies, "search_near_copies", lambda *_: pytest.fail("Copies were searched for."))


@pytest.mark.parametrize(
    ("options", "words"),
    [({"k": 5000}, "too large"), ({"temperature": 3}, "no effect"), ({"memory": "16MB", "workers": 1}, "its budget")],
)
def test_a_refusal_comes_before_the_search(options, words, monkeypatch):
    forbid_search(monkeypatch)
    monkeypatch.setattr(budgeting, "BUFFER_BYTES", -16_000_000)
    with pytest.raises(EverykError, match=words):
        everyk.sweep(X, Y, **options)


def test_a_finished_store_needs_no_search(tmp_path, monkeypatch):
    first = everyk.sweep(X, Y, k=3, out=tmp_path / "apart.zarr")
    everyk.sweep(X, Y, k=3, copies="vote", out=tmp_path / "vote.zarr")
    with pytest.raises(EverykError, match=r"other settings \(copies\)"):
        everyk.sweep(X, Y, k=3, out=tmp_path / "vote.zarr")
    forbid_search(monkeypatch)
    assert everyk.sweep(X, Y, k=3, out=tmp_path / "apart.zarr").identical(first)
