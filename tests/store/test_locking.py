"""One run writes a store at a time, a dead one's lock is taken over, and its late writes never pass for results."""

import errno
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import everyk
from everyk import EverykError
from everyk.store import locking
from everyk.store.locking import Lock, locked
from everyk.store.paths import StorePath
from everyk.store.writing import Writer
from spying import spy
from store.small_runs import expected, interrupt_at, sweep
from studies_in_small import assert_same


def leave_lock(out, pid, machine):
    StorePath.at(f"{out}/_work/locks/left").write_json({"host": socket.gethostname(), "machine": machine, "pid": pid})


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, 524])
def test_a_job_that_was_killed_on_another_node_resumes_without_flock(code, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", unsupported)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0.1)
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, 1, interrupt_at(2))
    leave_lock(tmp_path, code, "another node")
    writes = spy(monkeypatch, Writer, "write")
    result = sweep(tmp_path)
    assert len(writes) == 1
    assert_same(result, expected())
    assert not (tmp_path / "_work").exists()


def test_only_a_process_that_ended_on_this_machine_loses_its_lock_at_once(memory, monkeypatch):
    ended = subprocess.Popen([sys.executable, "-S", "-c", ""])
    ended.wait()
    monkeypatch.setattr(locking.time, "sleep", lambda seconds: 1 / 0)
    for pid, machine in [(os.getpid(), locking._machine()), (ended.pid, "another node")]:
        leave_lock(memory, pid, machine)
        with pytest.raises(ZeroDivisionError), locked(StorePath.at(memory)):
            pass
    leave_lock(memory, ended.pid, locking._machine())
    with locked(StorePath.at(memory)) as lock:
        lock.require()


def test_one_of_several_runs_that_start_together_gets_the_lock(tmp_path, monkeypatch):
    together, done, write = threading.Barrier(4), threading.Barrier(4), StorePath.write_json
    first = threading.local()

    def all_at_once(path, content):
        if "pid" in content and not vars(first):
            first.came = True
            together.wait()
            write(path, content)
            together.wait()
        else:
            write(path, content)

    def contend(_):
        with suppress(EverykError), locked(StorePath.at(tmp_path)) as lock:
            done.wait(60)
            lock.require()
            return True
        done.wait(60)
        return False

    monkeypatch.setattr(StorePath, "write_json", all_at_once)
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(contend, range(4))) == 1


def test_a_run_that_slept_past_its_lease_stops(memory, monkeypatch):
    monkeypatch.setattr(Lock, "_beat_until", lambda lock, released: None)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 0)
    monkeypatch.setattr(locking, "_silent", [])

    def asleep(done, total):
        if done == 2:
            sweep(memory, 3, overwrite=True)

    with pytest.raises(EverykError, match="taken it over"):
        sweep(memory, 1, asleep, overwrite=True)
    assert_same(everyk.open_store(memory), expected(3))
    assert everyk.verify(memory) == []


@pytest.mark.parametrize("when", ["during the run", "before it resumes", "after its end"])
def test_a_late_write_of_another_run_never_verifies(when, memory, monkeypatch):
    writes = spy(monkeypatch, Writer, "write", lambda writer, chunks: (writer, chunks))
    with pytest.raises(KeyboardInterrupt):
        sweep(memory, 1, interrupt_at(1))

    def write_late(done=6, total=6):
        if done == total:
            with monkeypatch.context() as patch:
                patch.setattr(Lock, "require", lambda lock: None)  # It passed the check before it fell asleep.
                writer, chunks = writes[0]
                writer.write({chunk: values for chunk, values in chunks.items() if chunk[0] == "support"})

    if when == "after its end":
        sweep(memory, 3, overwrite=True)
        write_late()
        assert "is not the chunk that was written there" in everyk.verify(memory)[0]
        return
    if when == "during the run":
        with pytest.raises(EverykError, match=r"support/c/\d/0/0 is not what this run wrote"):
            sweep(memory, 3, write_late, overwrite=True)
    else:
        with pytest.raises(KeyboardInterrupt):
            sweep(memory, 3, interrupt_at(2), overwrite=True)
        write_late()
    assert_same(sweep(memory, 3, overwrite=True), expected(3))


def test_late_steps_and_input_of_another_run_are_not_seen(memory):
    with locked(store := StorePath.at(memory)) as lock:
        ours, theirs, values = Writer(store, lock, "ours"), Writer(store, lock, "theirs"), expected().label.values
        ours.stage("label", values)
        theirs.stage("label", values + 1)
        theirs.save("step", {"values": values})
        assert not ours.has("step")
        assert (ours.staged("label")[:] == values).all()
