"""Running studies side by side as one graph, each into memory or into its store."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

import xarray as xr

from everyk.execution.blas import one_blas_thread
from everyk.execution.choosing import scheduler_for
from everyk.execution.dry_run import projection
from everyk.execution.memo import forget
from everyk.execution.run import Location, StudyRun, stored_result
from everyk.execution.schedulers import Progress
from everyk.execution.steps import Graph
from everyk.execution.study import Study
from everyk.options.running import Running

log = logging.getLogger("everyk")


def execute(
    studies: Sequence[tuple[Study, Location | None]], running: Running, progress: Progress | None = None
) -> list[xr.Dataset]:
    """Each study's result; under `dry_run`, its projected needs. A place that is refused stops all before any work."""
    results = {
        at: found
        for at, (study, out) in enumerate(studies)
        if (found := stored_result(study, out, running)) is not None
    }
    if len(results) == len(studies):
        return [results[at] for at in range(len(studies))]
    with ExitStack() as stack:
        scheduler = stack.enter_context(scheduler_for(running))
        if scheduler.budget.device != running.device:
            log.info("The CPU searches: no GPU was found, or not on every worker. --device 'cuda' would say why.")
        if running.dry_run:
            return [projection(study, scheduler) for study, _ in studies]
        stack.enter_context(one_blas_thread())
        graph = Graph({}, [])
        runs = {
            at: StudyRun(*studies[at], scheduler, running, stack, graph)
            for at in range(len(studies))
            if at not in results
        }
        names = [run.inputs.run for run in runs.values()]
        stack.callback(forget, names)
        scheduler.compute(graph, names, progress or (lambda done, total: None))
        results |= {at: run.finish() for at, run in runs.items()}
    return [results[at] for at in range(len(studies))]
