"""With an empty cache, a small search compiles nothing and gives the compiled kernels' bits."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import everyk
from everyk.search.duplicates import row_hashes
from everyk.simd import compiling, interpreting
from everyk.simd.interpreting import interpretable


def searches():
    """Return neighbours along every branch of the interpretable kernels."""
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(20, 70)) * 10.0 ** rng.integers(-3, 4, 70)
    grid = rng.integers(0, 3, (110, 2)).astype(float)  # Ties fill the shortlists, in two tiles.
    mixed = pd.DataFrame(np.where(rng.random((20, 3)) < 0.2, np.nan, wide[:, :3]), columns=[*"abc"])
    mixed.insert(0, "kind", rng.choice([*"xyz", None], 20))
    cases = [
        (grid, "euclidean", {}),
        *((wide[:, :2] * size, "euclidean", {"scale": "none"}) for size in (1e-170, 1e30)),
    ]
    for metric in ("euclidean", "manhattan", "cosine"):
        cases += [(wide, metric, {}), (wide.astype(np.float32), metric, {"scale": "none"})]
    cases += [(mixed, metric, {"missing": "max"}) for metric in ("euclidean", "manhattan")]
    cases += [(mixed, "gower", {}), (mixed, "gower", {"weights": {"b": 0.3, "kind": 5}})]
    graphs = (everyk.neighbours(X, k=5, metric=metric, **options) for X, metric, options in cases)
    hashes = [row_hashes(rows).tolist() for rows in (mixed[[*"abc"]].to_numpy().copy(), grid.astype(np.uint64))]
    return [hashes, *({name: graph[name].values.tolist() for name in graph.data_vars} for graph in graphs)]


def test_interpreted_kernels_give_the_same_bits(tmp_path):
    out = tmp_path / "found.pickle"
    subprocess.run([sys.executable, __file__, out], check=True)
    found, compiled = pickle.loads(out.read_bytes())
    assert compiled <= {"_inverse_lengths"}
    assert repr(found) == repr(searches())


def total(values):
    return values.sum()


@pytest.mark.parametrize(
    ("most", "processes"), [(2.5, [[False, False, True], [True]]), (9, [[False, False], [False, True], [True]])]
)
def test_a_kernel_is_compiled_once_its_work_adds_up_in_one_process_or_in_all(most, processes, tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "CACHE_FOLDER", tmp_path)
    monkeypatch.setattr(interpreting, "MAX_TURNS", most * interpreting.CALL_TURNS)
    monkeypatch.setattr(interpreting, "MAX_TURNS_EVER", 3.5 * interpreting.CALL_TURNS)
    for expected in processes:
        summed = interpretable(len)(total)
        assert [summed(np.ones(10)) == 10 and bool(summed.signatures) for _ in expected] == expected


if __name__ == "__main__":
    from numba.core import event

    interpreting.MAX_TURNS = interpreting.MAX_TURNS_EVER = sys.maxsize
    compiling.CACHE_FOLDER = Path(sys.argv[1]).with_name("kernels")
    with event.install_recorder("numba:compile") as recorder:
        found = searches()
    functions = [each.data["dispatcher"].py_func for _, each in recorder.buffer]
    names = {each.__name__ for each in functions if each.__module__.startswith("everyk")}
    Path(sys.argv[1]).write_bytes(pickle.dumps((found, names)))
