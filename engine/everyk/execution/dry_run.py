"""What a run would need, added up from what its steps declare."""

import logging
import math
from collections.abc import Collection
from dataclasses import replace

import xarray as xr
from dask.utils import format_bytes

from everyk.arrays import in_memory, matrix_bytes
from everyk.execution.run import to_stage
from everyk.execution.schedulers import Scheduler
from everyk.execution.steps import Step, outgrow
from everyk.execution.study import Study
from everyk.execution.task_inputs import TaskInputs
from everyk.search.budget import Budget

log = logging.getLogger("everyk")


def projection(study: Study, scheduler: Scheduler) -> xr.Dataset:
    budget, staged = scheduler.budget, to_stage(study, scheduler)
    layout = replace(study.layout, chunks=study.chunks(budget))
    held = {name: array for name, array in study.arrays.items() if name not in staged}
    steps = study.steps(TaskInputs(budget, held), layout).values()
    saved = sum(step.cost.result for step in steps if step.saved)
    on_disk = bool(staged) or outgrow(steps, budget)
    loaded = sum(matrix_bytes(array) for array in held.values() if not in_memory(array))
    memory = loaded + _peak(steps, budget) + (0 if on_disk else saved)
    # Every process reads the vectors, and makes about as many of its own.
    vectors = 2 * sum(matrix_bytes(array) for array in study.arrays.values() if len(array.shape) == 1)
    if memory > (allowed := budget.memory * budget.sharing):
        log.warning(
            "The budget of %s for each process cannot be kept: the run needs %s. Raise --memory, or lower --block.",
            format_bytes(allowed),
            format_bytes(memory),
        )
    figures = {
        "tasks": len(steps),
        "threads": budget.threads,
        "block": layout.chunks["example"],
        "process_memory": memory + vectors,
        "budget_kept": memory <= allowed,
        "result_bytes": layout.nbytes,
        "scratch_bytes": sum(map(matrix_bytes, staged.values())) + (saved if on_disk else 0),
        "operations": math.fsum(step.cost.operations for step in steps),
        "longest_task": max(step.cost.operations for step in steps),
    }
    method = "; ".join(dict.fromkeys(step.method for step in steps if step.method))
    return xr.Dataset(figures, attrs={name: layout.attrs[name] for name in ("dataset", "study")} | {"search": method})


def _peak(steps: Collection[Step], budget: Budget) -> int:
    """What a process keeps, the largest steps that can run at once, and a waiting result for each of its threads."""
    keeps = dict(each for step in steps for each in step.cost.keeps)
    kept = min(sum(keeps.values()), max([budget.kept, *keeps.values()]))
    running = sorted(step.cost.memory for step in steps)[-budget.sharing :]
    waiting = sorted(step.cost.result for step in steps if not step.saved)[-budget.sharing :]
    return kept + sum(running) + sum(waiting)
