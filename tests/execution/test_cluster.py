"""Workers may come late or leave, and what is wrong with a cluster is said early and within a time limit."""

import logging
import os
import shutil
import signal
import socket
import threading
from pathlib import Path

import dask
import pytest
from dask.task_spec import Task, TaskRef
from distributed import Client, LocalCluster, Security

import everyk
from everyk import EverykError
from everyk.execution.cluster import Cluster, connect, pack_tasks
from everyk.execution.steps import Graph
from everyk.options.running import Running
from studies_in_small import assert_same, run

pytestmark = pytest.mark.integration


def test_no_scheduler(data, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for scheduler in (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", tmp_path / "none.json"):
            with pytest.raises(EverykError, match="No Dask scheduler answers"):
                run("sweep", data, scheduler=scheduler, timeout=0.5)


def test_no_workers_then_faulty_ones(data, start_cluster, tmp_path):
    cluster = start_cluster()
    with pytest.raises(EverykError, match=r"for 0\.5 s: the scheduler has no workers"):
        run("sweep", data, scheduler=cluster.address, timeout=0.5)

    cluster.add_worker()
    with pytest.raises(EverykError, match=r"cannot reach the store: tcp://127.0.0.1:\d+"):
        run("sweep", data, "memory://only-here.zarr", scheduler=cluster.address, timeout=120)

    def lose_all_workers(done, total):
        cluster.workers[0].kill()

    with pytest.raises(EverykError, match="no workers"):
        run("sweep", data, tmp_path / "s.zarr", lose_all_workers, scheduler=cluster.address, timeout=1, block=10)

    cluster.add_worker(env=other_build(tmp_path))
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
    with connect(Running(processes=True, workers=1), None) as cluster:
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


def without_everyk(folder):
    (folder / "bare").mkdir(exist_ok=True)
    (folder / "bare" / "sitecustomize.py").write_text("import sys\nsys.modules['everyk'] = None\n")
    return os.environ | {"PYTHONPATH": str(folder / "bare")}


def other_build(folder):
    other = shutil.copytree(Path(everyk.__file__).parent, folder / "other" / "everyk")
    (other / "errors.py").write_text((other / "errors.py").read_text() + "# Another build.\n")
    return os.environ | {"PYTHONPATH": str(other.parent)}


def test_an_adaptive_cluster_starts_from_no_workers(data):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, processes=False, protocol="tcp", threads_per_worker=1, **loopback) as cluster,
        Client(cluster),
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        result = run("sweep", data, timeout=120)
    assert_same(result, run("sweep", data))


def test_a_bare_scheduler_serves_and_late_workers_are_checked(start_cluster, tmp_path):
    cluster = start_cluster(env=without_everyk(tmp_path))
    cluster.add_worker(env=os.environ)
    graph = Graph({"a": Task("a", Running.parse, {}), "b": Task("b", Running.model_dump, TaskRef("a"))}, ["b"])
    with Client(cluster.address, set_as_default=False) as client:
        assert client.run_on_scheduler(eval, "__import__('sys').modules['everyk']") is None
        checked, told = Cluster(client, Running(timeout=120)), []
        (tmp_path / "only-here").touch()
        checked.check(Path("only-here").read_bytes)
        checked.compute(graph, ["first"], lambda done, total: told.append(done))
        assert told == [1]

        (tmp_path / "elsewhere").mkdir()
        late = {
            "cannot reach the store: ADDRESS": {"env": os.environ, "cwd": tmp_path / "elsewhere"},
            "not on these workers: ADDRESS (everyk is build": {"env": other_build(tmp_path)},
            "not on these workers: ADDRESS (everyk is not installed)": {},
        }
        for at, (message, place) in enumerate(late.items()):
            cluster.workers.pop().kill()
            cluster.until(lambda: not client.nthreads())
            cluster.add_worker(**place)
            with pytest.raises(EverykError) as refusal:
                checked.compute(Graph({f"c{at}": Task(f"c{at}", int)}, [f"c{at}"]), [f"late-{at}"], print)
            assert message.replace("ADDRESS", *client.nthreads()) in str(refusal.value)


def test_a_lost_worker_is_not_blamed_on_memory_alone_and_a_lost_scheduler_is_one_line(start_cluster, caplog):
    cluster = start_cluster(env=os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"})
    cluster.add_worker()
    cluster.add_worker()
    with connect(Running(scheduler=cluster.address, timeout=120), None) as checked:
        with pytest.raises(EverykError, match=r"last tcp://127\S+ .* If they were pre-empted .* If they ran out"):
            checked.compute(Graph({"a": Task("a", os._exit, 1)}, ["a"]), ["one"], print)

        def stop_the_scheduler(pid):
            os.kill(pid, signal.SIGKILL)
            threading.Event().wait()

        with pytest.raises(EverykError, match=r"\AThe scheduler was lost.*\Z"):
            checked.compute(Graph({"b": Task("b", stop_the_scheduler, cluster.scheduler.pid)}, ["b"]), ["two"], print)
    assert not [record for record in caplog.records if record.name.startswith("distributed")]


def test_tasks_share_their_bytes():
    from distributed.protocol.pickle import dumps

    common = bytes(20_000)
    tasks = {f"t{at}": Task(f"t{at}", len, common) for at in range(320)}
    assert len(dumps(pack_tasks(tasks, "run", []))) < 1_000 * len(tasks)
