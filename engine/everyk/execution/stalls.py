"""Watching a cluster, so that a run which makes no progress says why, and ends.

A task may take any time. A run is stalled only while no worker that still answers is running any of its tasks.
"""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes
from distributed import Client

from everyk.errors import EverykError, option

POLL_SECONDS = 1.0
SILENCE_SECONDS = 10.0
"""A healthy worker or scheduler can be silent for this long under load, so no shorter silence counts."""
RECOVERY_SECONDS = 330.0
"""The time in which Dask mends a stall itself. By default it replaces a silent worker after five minutes."""
SECONDS_PER_TASK = 0.002
"""A scheduler neither answers nor hands out tasks while it reads a graph, and is given this long for each task."""
log = logging.getLogger("everyk")


@dataclass(frozen=True)
class _Stall:
    cause: str
    remedy: str
    patience: float
    """The seconds after which it ends the run."""


class Watchdog:
    """Follows the tasks with these `keys` on a Client's cluster."""

    def __init__(self, client: Client, timeout: float, keys: Collection[Any] = ()) -> None:
        self.client, self.timeout, self.keys = client, timeout, keys
        self.reading_time = SECONDS_PER_TASK * len(keys)
        self.heartbeats: dict[tuple[str, float], float] = {}
        """When each worker's latest heartbeat was first seen. The scheduler's own clock may differ from this one."""
        self.assigned: dict[str, set[Any]] = {}
        self.told: set[str] = set()
        self.note_progress()

    def note_progress(self) -> None:
        self.since = time.monotonic()

    def await_workers(self) -> dict[str, Any]:
        """Wait until the cluster has a worker, and return the scheduler's description of each, by its address."""
        while not (workers := self._ask("identity", n_workers=-1)["workers"]):
            self._bear(self._no_workers())
            time.sleep(0.1)
        return dict(workers)

    def check(self) -> None:
        """Look at the cluster. Raise if the run has been stalled for too long."""
        workers = self._ask("identity", n_workers=-1)["workers"]
        processing = self._ask("processing", workers=None).items()
        assigned = {worker: ours for worker, keys in processing if (ours := {key for key in keys if key in self.keys})}
        now, beats = time.monotonic(), [(address, each["last_seen"]) for address, each in workers.items()]
        self.heartbeats = {beat: self.heartbeats.get(beat, now) for beat in beats}
        heard = {name: workers[name] for (name, _), seen in self.heartbeats.items() if now - seen < SILENCE_SECONDS}
        busy = {address for address, each in heard.items() if each["metrics"].get("task_counts", {}).get("executing")}
        moved, self.assigned = assigned != self.assigned, assigned
        if moved or busy & assigned.keys():
            self.reading_time = 0
            self.note_progress()
        else:
            self._bear(self._diagnose(workers, heard, busy))

    def _diagnose(self, workers: dict[str, Any], heard: dict[str, Any], busy: set[str]) -> _Stall:
        """Return why none of the run's tasks is running."""
        if not workers:
            return self._no_workers()
        if silent := (self.assigned.keys() if heard else workers.keys()) - heard.keys():
            patience = self.timeout + (RECOVERY_SECONDS if heard else 0)
            return _Stall(f"these workers do not answer: {', '.join(sorted(silent))}", "Restart them", patience)
        paused = {address: each for address, each in workers.items() if each["status"] == "paused"}
        if paused.keys() & self.assigned.keys() or paused.keys() == workers.keys():
            uses = ", ".join(
                f"{address} uses {format_bytes(each['metrics']['memory'])} of {format_bytes(each['memory_limit'])}"
                for address, each in paused.items()
            )
            remedy = f"Restart them with a higher `--memory-limit`, lower {option('memory')}"
            return _Stall(f"Dask has paused workers that are short of memory ({uses})", remedy, self.timeout)
        if busy and busy >= heard.keys() - paused.keys():
            return _Stall("the workers are busy with other tasks", "", float("inf"))
        if any(each["metrics"]["transfer"]["incoming_count"] for each in heard.values()):
            remedy = "Check that they can reach each other"
            return _Stall("the workers are waiting for each other's results", remedy, self.timeout + RECOVERY_SECONDS)
        remedy = "Look for annotations, such as resources, that no worker meets, and read the scheduler's log"
        return _Stall("the scheduler starts none of its tasks", remedy, max(self.timeout, SILENCE_SECONDS))

    def _no_workers(self) -> _Stall:
        return _Stall("the scheduler has no workers", "Start some with `dask worker ADDRESS`", self.timeout)

    def _bear(self, stall: _Stall) -> None:
        """Say once why the run waits, and raise when it has waited too long."""
        waited = time.monotonic() - self.since
        if waited > stall.patience + self.reading_time:
            raise EverykError(
                f"The run has made no progress for {stall.patience:g} s: {stall.cause}. {stall.remedy}, or raise "
                f"{option('timeout')}. The same command then carries on."
            )
        if waited > SILENCE_SECONDS and stall.remedy not in self.told:
            self.told.add(stall.remedy)
            log.warning("The run is waiting, because %s.", stall.cause)

    def _ask(self, question: str, **arguments: Any) -> dict[str, Any]:
        patience = max(self.timeout, SILENCE_SECONDS) + self.reading_time
        try:
            if self.client.status != "running":
                raise ConnectionError
            ask = getattr(self.client.scheduler, question)
            return dict(self.client.sync(ask, callback_timeout=patience, **arguments))
        except (OSError, RuntimeError) as error:
            raise lost_scheduler_error() from error


def lost_scheduler_error() -> EverykError:
    return EverykError("The scheduler was lost, is silent, or cancelled the run. Repeat the command to carry on.")
