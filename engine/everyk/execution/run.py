"""One study on its way into memory or into its store."""

import logging
import os
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil
import xarray as xr
from dask.utils import format_bytes

from everyk.arrays import Matrix, in_memory, matrix_bytes
from everyk.errors import EverykError, redact_url
from everyk.execution.machine import memory_limit
from everyk.execution.schedulers import Scheduler
from everyk.execution.steps import Graph, outgrow
from everyk.execution.study import Study
from everyk.execution.task_inputs import TaskInputs
from everyk.options.running import Running
from everyk.store.in_memory import InMemory

if TYPE_CHECKING:
    from everyk.store.writing import Writer

Location = str | os.PathLike[str]
log = logging.getLogger("everyk")


def stored_result(study: Study, out: Location | None, running: Running) -> xr.Dataset | None:
    if out is None:
        return None
    from everyk.store.claiming import finished, recovered
    from everyk.store.place import Place
    from everyk.store.reading import open_store

    place = Place.at(out)
    if running.dry_run:
        finished(place, study.layout, running.overwrite)
        return None
    if not (recovered(place, study.layout, running.overwrite) or finished(place, study.layout, running.overwrite)):
        return None
    log.info("%s is finished already.", redact_url(os.fspath(out)))
    return open_store(out).assign_attrs({name: study.layout.attrs[name] for name in ("dataset", "study", "settings")})


def to_stage(study: Study, scheduler: Scheduler) -> dict[str, Matrix]:
    """What tasks must read from the store: everything on a cluster; on threads, files too large to load."""
    if scheduler.remote:
        return dict(study.arrays)
    room = scheduler.budget.kept // 4
    return {name: array for name, array in study.arrays.items() if not in_memory(array) and matrix_bytes(array) > room}


class StudyRun:
    """One study on its way: it adds its remaining steps to the graph, and holds its store until `stack` closes."""

    def __init__(
        self, study: Study, out: Location | None, scheduler: Scheduler, running: Running, stack: ExitStack, graph: Graph
    ) -> None:
        self.out, self.layout = out, replace(study.layout, chunks=study.chunks(scheduler.budget))
        if out is None:
            _require(
                self.layout.nbytes,
                min(psutil.virtual_memory().available, memory_limit()),
                "memory",
                "Give --out, to write it to a store",
            )
        staged = to_stage(study, scheduler)
        held = {name: array[:] for name, array in study.arrays.items() if name not in staged}
        self.sink: InMemory | Writer
        if out is None and not staged:
            self.inputs = TaskInputs(scheduler.budget, held)
            if not outgrow((steps := study.steps(self.inputs, self.layout)).values(), scheduler.budget):
                self.sink = InMemory(self.layout)
                graph.add(self.inputs.run, steps, self.sink, in_memory=True)
                return
        self.sink = writer = self._open(sum(map(matrix_bytes, staged.values())), running, stack)
        scheduler.check(writer.probe)
        written, saved = writer.done(self.layout)
        for name, array in staged.items():
            writer.stage(name, array)
        self.inputs = TaskInputs(scheduler.budget, held, writer)
        steps = study.steps(self.inputs, self.layout)
        if written or saved:
            blocks = [all(chunk in written for chunk in step.writes) for step in steps.values() if step.writes]
            log.info(
                "Resuming %s: %d of %d blocks and %d other steps are done.",
                redact_url(os.fspath(out or "")),
                sum(blocks),
                len(blocks),
                len(saved & steps.keys()),
            )
        graph.add(self.inputs.run, steps, writer, written, saved)

    def _open(self, scratch: int, running: Running, stack: ExitStack) -> "Writer":
        from everyk.store.claiming import claimed
        from everyk.store.contents import NEXT, RUN
        from everyk.store.place import Place, temporary

        self.place = place = Place.at(self.out) if self.out else stack.enter_context(temporary(running.scratch))
        if place.local and not (place / RUN).exists() and not (place / NEXT / RUN).exists():
            disk = next(folder for folder in (Path(place.url), *Path(place.url).parents) if folder.exists())
            remedy = f"Choose another {'--out' if self.out else '--scratch'}"
            _require(self.layout.nbytes + scratch, shutil.disk_usage(disk).free, f"disk at {disk}", remedy)
        writer, self.layout = stack.enter_context(claimed(place, self.layout, running.overwrite))
        return writer

    def finish(self) -> xr.Dataset:
        if isinstance(self.sink, InMemory):
            return self.sink.dataset()
        from everyk.store.claiming import publish
        from everyk.store.reading import open_store

        self.sink.finish(self.layout)
        publish(self.place)
        result = open_store(self.place.url)
        return result if self.out else _loaded(result.drop_encoding())


def _loaded(result: xr.Dataset) -> xr.Dataset:
    """Each chunk is read into its place. `Dataset.load` would hold all chunks and then join them, in twice the room."""
    for variable in result.variables.values():
        if variable.chunks:
            whole = np.empty(variable.shape, variable.dtype)
            variable.data.store(whole, lock=False, scheduler="threads")
            variable.data = whole
    return result.load()


def _require(needed: int, free: int, what: str, remedy: str) -> None:
    if needed > free:
        raise EverykError(
            f"The result needs up to {format_bytes(needed)}, but only {format_bytes(free)} of {what} is free. "
            f"{remedy}, or ask for fewer values of k, rules or trials."
        )
