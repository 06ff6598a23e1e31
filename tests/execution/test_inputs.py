import uuid

import numpy as np

from everyk.execution.inputs import TaskInputs
from everyk.execution.process import clear_run_caches
from everyk.search.budget import Budget
from everyk.store import writing
from everyk.store.locking import locked
from everyk.store.paths import StorePath


def test_a_staged_matrix_is_mended_and_is_fetched_only_once_if_it_is_small(monkeypatch):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 5 * 16)
    store, rows = StorePath.at(f"memory://{uuid.uuid4().hex}"), np.arange(202.0).reshape(101, 2)
    with locked(store) as lock:
        writer = writing.Writer(store, lock, "run")
        writer.stage("train", rows)
        (lost,) = (name for name in store.file_sizes() if name.endswith("/c/11/0"))
        (store / lost).remove()
        writer.stage("train", rows)
    roomy, tight = (TaskInputs(Budget(1, times * rows.nbytes, 1), {}, writer) for times in (20, 10))
    assert not isinstance(tight.matrix("train"), np.ndarray)
    assert np.array_equal(tight.matrix("train")[:], roomy.matrix("train"))
    store.remove()
    assert np.array_equal(roomy.matrix("train")[:], rows)
    clear_run_caches([roomy.run_id, tight.run_id])
