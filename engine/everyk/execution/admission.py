"""A worker's checks of itself before its first task of a run, whenever it joins."""

import hashlib
import operator
import pickle
import pkgutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dask.task_spec import Task, TaskRef
from distributed import get_worker
from distributed.protocol.pickle import dumps

from everyk.errors import EverykError
from everyk.execution.blas import one_blas_thread
from everyk.execution.memo import remember

_SOURCES = "".join(path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py")))
BUILD = hashlib.sha256(_SOURCES.encode()).hexdigest()[:8]
"""The sources as they were at import, so that a worker which outlives an upgrade does not pass for new."""
del _SOURCES
_BATCH = 32
"""Tasks that are pickled together. One by one, what they share would make the graph many times larger."""

Probe = Callable[[], None]


def sealed(tasks: dict[Any, Task], run: str, probes: Sequence[Probe]) -> dict[Any, Task]:
    """The same graph, with everyk's objects as bytes that only `perform` opens. So the scheduler needs no everyk."""
    find, checks = Task(None, pkgutil.resolve_name, f"{__name__}:perform"), dumps(list(probes))
    graph, listed = {}, list(tasks.values())
    for start in range(0, len(listed), _BATCH):
        batch = [(task, list(task.dependencies)) for task in listed[start : start + _BATCH]]
        content = dumps(batch)
        for at, (task, needs) in enumerate(batch):
            graph[task.key] = Task(task.key, operator.call, find, BUILD, run, checks, content, at, *map(TaskRef, needs))
    return graph


def perform(build: str, run: str, probes: bytes, content: bytes, at: int, *needed: Any) -> Any:
    """Run a sealed task, if this worker has the driver's everyk and reaches the run's stores."""
    if build != BUILD:
        raise other_builds(build, {get_worker().address: f"is build {BUILD}"})
    if fault := remember(run, "probed", 0, sys.maxsize, lambda: probed(pickle.loads(probes))):
        raise out_of_reach({get_worker().address: fault})
    task, needs = pickle.loads(content)[at]
    with one_blas_thread():
        return task(dict(zip(needs, needed, strict=True)))


def probed(probes: Sequence[Probe]) -> str:
    """What keeps this process from a store, or an empty string."""
    try:
        for probe in probes:
            probe()
    except Exception as error:
        return str(error) or repr(error)
    return ""


def other_builds(ours: str, theirs: dict[str, str]) -> EverykError:
    faults = "; ".join(f"{worker} (everyk {build})" for worker, build in theirs.items())
    return EverykError(
        f"Here everyk is build {ours}, but not on these workers: {faults}. "
        "Install the same everyk there, and restart them."
    )


def out_of_reach(faults: dict[str, str]) -> EverykError:
    listed = "; ".join(f"{worker} ({fault})" for worker, fault in faults.items())
    return EverykError(
        f"These workers cannot reach the store: {listed}. "
        "Keep the store (--out, or else --scratch) on a shared disk, or at a URL such as s3://."
    )
