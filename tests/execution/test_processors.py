import os

import numpy as np
import pytest

import everyk
from everyk.search.backends.int8 import BYTE_SPEED

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    ("driver", "workers", "backend"), [(0.3, "+avx2", "int8"), pytest.param(3.0, "", "float32", marks=pytest.mark.slow)]
)
def test_the_workers_processor_decides_the_back_end(driver, workers, backend, start_cluster, request):
    cluster = start_cluster(env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": workers})
    cluster.add_worker()
    token = BYTE_SPEED.set(driver)
    request.addfinalizer(lambda: BYTE_SPEED.reset(token))
    X = np.random.default_rng(0).standard_normal((8192, 128), np.float32)
    assert not everyk.neighbours(X, k=5, dry_run=True).search.startswith(backend)
    assert everyk.neighbours(X, k=5, dry_run=True, scheduler=cluster.address).search.startswith(backend)
