"""What is wrong with a cluster is said before the work starts, and within a time limit."""

import logging
import os
import shutil
import socket
from pathlib import Path

import dask
import pytest
from dask.task_spec import Task
from distributed import Security

import everyk
from everyk import EverykError
from everyk.execution.remote import connected
from everyk.execution.steps import Graph
from everyk.options.running import Running
from studies_in_small import assert_same, run


def test_no_scheduler(data, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for scheduler in (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", tmp_path / "none.json"):
            with pytest.raises(EverykError, match="No Dask scheduler answers"):
                run("sweep", data, scheduler=scheduler, timeout=0.5)


def test_no_workers_then_faulty_ones(data, start_cluster, tmp_path):
    cluster = start_cluster()
    with pytest.raises(EverykError, match=r"no workers for 0\.5 s"):
        run("sweep", data, scheduler=cluster.address, timeout=0.5)

    cluster.add_worker()
    with pytest.raises(EverykError, match=r"cannot reach the store: tcp://127.0.0.1:\d+"):
        run("sweep", data, "memory://only-here.zarr", scheduler=cluster.address, timeout=120)

    def lose_all_workers(done, total):
        cluster.workers[0].kill()

    with pytest.raises(EverykError, match="no workers"):
        run("sweep", data, tmp_path / "s.zarr", lose_all_workers, scheduler=cluster.address, timeout=1, block=10)

    other = shutil.copytree(Path(everyk.__file__).parent, tmp_path / "other" / "everyk")
    (other / "errors.py").write_text((other / "errors.py").read_text() + "# Another build.\n")
    cluster.add_worker(env=os.environ | {"PYTHONPATH": str(other.parent)})
    with pytest.raises(EverykError, match=r"not on these workers: tcp://127.0.0.1:\d+ \(everyk is build"):
        run("sweep", data, scheduler=cluster.address, timeout=120)


def test_tls_comes_from_dasks_configuration(data, start_cluster, tmp_path):
    issued = Security.temporary()
    (tmp_path / "cert.pem").write_text(issued.tls_ca_file)
    (tmp_path / "key.pem").write_text(issued.tls_client_key)
    keys = {"cert": str(tmp_path / "cert.pem"), "key": str(tmp_path / "key.pem")}
    tls = {"ca-file": keys["cert"], "scheduler": keys, "worker": keys, "client": keys}
    config = {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}
    cluster = start_cluster(
        env=os.environ | {"DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize(config)}, protocol="tls"
    )
    cluster.add_worker("--protocol", "tls")
    assert cluster.address.startswith("tls://")
    with pytest.raises(EverykError, match="No Dask scheduler answers"):
        run("sweep", data, scheduler=cluster.address, timeout=1)
    with dask.config.set(dask.config.merge(dask.config.config, config)):
        assert_same(run("sweep", data, scheduler=cluster.address, timeout=120), run("sweep", data))


def test_a_local_cluster_listens_on_loopback_only_says_nothing_and_changes_nothing(capfd, monkeypatch):
    import psutil

    for name in ("PYTHONHASHSEED", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    names, handlers = set(os.environ), list(logging.getLogger("distributed").handlers)
    with connected(Running(processes=True, workers=1), None) as cluster:
        with pytest.raises(ZeroDivisionError):
            cluster.compute(Graph({"a": Task("a", divmod, 1, 0)}, ["a"]), ["run"], print)
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = [
            link.laddr.ip for process in family for link in process.net_connections() if link.status == "LISTEN"
        ]
    assert len(listening) >= 3
    assert set(listening) == {"127.0.0.1"}
    assert capfd.readouterr().err == ""
    assert set(os.environ) == names
    assert logging.getLogger("distributed").handlers == handlers
