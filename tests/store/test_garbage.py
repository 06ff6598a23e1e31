import gc
import threading

import everyk


def test_a_stored_run_leaves_no_thread_local_to_the_collector(tmp_path):
    """Under Python 3.11, collecting one while Dask profiles freezes a worker."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        everyk.sweep("uci:iris", k=3, out=tmp_path / "s.zarr")
        gc.collect()
        assert [type(found) for found in gc.garbage if isinstance(found, threading.local)] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
