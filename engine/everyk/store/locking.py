"""Keeping two runs from writing one folder, on any disk or object store.

A lock is a lease made of plain files, so it needs neither `flock` nor conditional writes. A run writes a file of its
own, and holds the lock if it then sees no other. A thread rewrites a second file, the heartbeat. Another run takes the
lock from a holder whose process has ended, or whose heartbeat it has watched stand still. No clocks are compared.

A holder that only slept can therefore lose its lock between a check and a write. Whoever writes under a lock must make
such a late write harmless or evident, as the receipts of `writing.py` do.
"""

import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from everyk.errors import EverykError, option
from everyk.store.atomic import PARTIAL
from everyk.store.contents import LOCKS
from everyk.store.paths import NOT_FOUND, StorePath

BEAT_SECONDS = 2.0
LEASE_SECONDS = 20.0
"""How long a heartbeat must stand still before another run takes the lock."""
_silent: list[dict[str, Any]] = []
"""The holders that were found gone. A killed job leaves a lock on each of its stores, and the rest need less time."""
log = logging.getLogger("everyk")


@dataclass(frozen=True)
class Lock:
    """One run's lock on a folder. It is picklable, so a worker can check it."""

    folder: StorePath
    name: str

    def require(self) -> None:
        """Stop a writer that has outlived its run, or that sees another disk."""
        try:
            self._file.read()  # NFS may answer `exists` from its cache.
        except NOT_FOUND:
            raise EverykError(
                f"This run's store is not at {self.folder}: it is out of reach, or another run has taken it over."
            ) from None

    @property
    def _file(self) -> StorePath:
        """It is written only once, so a lock that was taken away never comes back."""
        return self.folder / LOCKS / self.name

    @property
    def _heartbeat(self) -> StorePath:
        return self.folder / LOCKS / f"{self.name}.beat"

    def _remove(self) -> None:
        self._file.remove()
        self._heartbeat.remove()

    def _beat_until(self, released: threading.Event) -> None:
        while not released.wait(BEAT_SECONDS):
            with suppress(OSError, EverykError):  # The run's own writes report what is wrong.
                self.require()
                self._heartbeat.write_json({"beat": uuid.uuid4().hex})


@contextmanager
def locked(folder: StorePath) -> Iterator[Lock]:
    """Hold the folder's lock, or raise if a live run does. The lock's files lie in the work folder, and go with it."""
    lock, released = Lock(folder, uuid.uuid4().hex), threading.Event()
    heart = threading.Thread(target=lock._beat_until, args=[released], name="everyk-heartbeat", daemon=True)
    heart.start()
    try:
        _acquire(lock)
        yield lock
    finally:
        released.set()
        heart.join()
        with suppress(OSError):  # A lock that stays only makes the next run wait.
            lock._remove()
            if folder.is_local:
                Path((folder / LOCKS).url).rmdir()
                Path((folder / LOCKS).url).parent.rmdir()


def _acquire(lock: Lock) -> None:
    holder = {"host": socket.gethostname(), "machine": _machine(), "pid": os.getpid()}
    while True:
        for other in _rivals(lock):
            _await_release(other)
        lock._file.write_json(holder)
        if not _rivals(lock):
            return
        lock._remove()  # Another run came at the same moment. Both step back, and the first to return wins.
        time.sleep(random.SystemRandom().uniform(0, BEAT_SECONDS))


def _rivals(lock: Lock) -> list[Lock]:
    names = {entry.partition(".")[0] for entry in (lock.folder / LOCKS).entries() if not entry.endswith(PARTIAL)}
    return [Lock(lock.folder, name) for name in names - {lock.name}]


def _await_release(lock: Lock) -> None:
    """Wait until another run's lock is released, or remove it if its holder is gone. Raise if its heart beats."""
    holder, beat, start = lock._file.read_json(), lock._heartbeat.read_json(), time.monotonic()
    who, told = f"process {holder.get('pid')} on {holder.get('host')}", False
    patience = 2 * BEAT_SECONDS if holder in _silent else LEASE_SECONDS
    while lock._file.exists():
        waited = time.monotonic() - start
        if lock._heartbeat.read_json() not in ({}, beat):
            raise EverykError(
                f"Another run is writing {lock.folder} ({who}). Wait for it, or choose another {option('out')}."
            )
        if waited > patience or (holder.get("machine") == _machine() and _has_ended(holder["pid"])):
            _silent.append(holder)
            lock._file.remove()
            break
        if waited > 2 * BEAT_SECONDS and not told:
            log.info("%s is locked by %s. It is taken over after %g s of silence.", lock.folder, who, patience)
            told = True
        time.sleep(BEAT_SECONDS / 4)
    lock._heartbeat.remove()


def _machine() -> str:
    """Return a name under which process numbers mean the same. Containers and cloned machines can share a host name."""
    name = socket.gethostname()
    with suppress(OSError):
        name += f" {Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {Path('/proc/self/ns/pid').readlink()}"
    return name


def _has_ended(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
