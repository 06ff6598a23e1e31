import json
import subprocess
import sys
import time

import pytest

from studies_in_small import table

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DASK = "import gc; gc.set_threshold(50_000); from dask.__main__ import main; main()"
"""The command `dask`, which starts faster so."""


class RealCluster:
    """`dask scheduler` and `dask worker` processes on loopback."""

    def __init__(self, folder, env=None, protocol="tcp"):
        self.file, self.env, self.workers = folder / "scheduler.json", env, []
        self.scheduler = self._start("scheduler", "--port", "0", "--protocol", protocol)
        self.until(lambda: self.file.exists() and self.file.read_text().endswith("}"))
        self.address = json.loads(self.file.read_text())["address"]

    def add_worker(self, *arguments, **popen):
        self.workers.append(self._start("worker", "--nthreads", "1", "--no-nanny", *arguments, **popen))

    def await_workers(self):
        from distributed import Client

        with Client(self.address, set_as_default=False) as client:
            self.until(lambda: len(client.nthreads()) == sum(worker.poll() is None for worker in self.workers))

    def close(self):
        for process in [*self.workers, self.scheduler]:
            process.kill()
            process.wait()

    @staticmethod
    def until(ready):
        deadline = time.monotonic() + 180
        while not ready():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def _start(self, role, *arguments, **popen):
        command = [sys.executable, "-c", DASK, role, "--scheduler-file", self.file, *LOOPBACK, *arguments]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, **({"env": self.env, "cwd": self.file.parent} | quiet | popen))


@pytest.fixture
def start_cluster(tmp_path):
    started = []

    def start(**settings):
        started.append(RealCluster(tmp_path, **settings))
        return started[-1]

    yield start
    for cluster in started:
        cluster.close()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = RealCluster(tmp_path_factory.mktemp("cluster"))
    cluster.add_worker()
    cluster.add_worker()
    cluster.await_workers()
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "insects.csv"
    table().to_csv(path, index=False)
    return path
