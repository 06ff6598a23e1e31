"""Holding a run to its memory budget, by the costs that its steps declare.

Blocks and shards are sized to fit. Steps that cannot shrink, such as the fit of a model, take turns if they do not fit
side by side. A run is refused only if one step alone is too large.
"""

import logging
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dask.utils import format_bytes

from everyk.arrays import Matrix, in_memory, matrix_bytes
from everyk.errors import EverykError, option
from everyk.execution.memory import memory_limit
from everyk.execution.schedulers import Scheduler
from everyk.execution.steps import Step
from everyk.options.running import Running

BUFFER_BYTES = 1 << 28
"""A process may take this much beyond its budget, since the buffers of a step do not shrink with the budget."""
log = logging.getLogger("everyk")


@dataclass(frozen=True)
class Footprint:
    """The memory that a study's steps take in one process, and what they may take."""

    steps: Mapping[str, Step]
    lasting: int
    """The bytes that stay from step to step: loaded files, the cache, and results that wait."""
    scheduler: Scheduler
    running: Running

    @classmethod
    def of(
        cls, steps: Mapping[str, Step], held: Collection[Matrix], saved: int, scheduler: Scheduler, running: Running
    ) -> "Footprint":
        """Add up the inputs that will be `held` in memory, the bytes of steps `saved` there, the cache and results."""
        budget = scheduler.budget
        entries = dict(entry for step in steps.values() for entry in step.cost.cached)
        # The cache drops old entries to stay within its budget, but it always holds the newest, however large.
        cached = min(sum(entries.values()), max([budget.cache_bytes, *entries.values()]))
        waiting = sorted(step.cost.result for step in steps.values() if not step.checkpoint)
        loaded = sum(matrix_bytes(array) for array in held if not in_memory(array))
        return cls(steps, loaded + saved + cached + sum(waiting[-budget.threads_per_process :]), scheduler, running)

    @property
    def peak(self) -> int:
        """The most bytes that the process will hold."""
        return self.lasting + max(self._largest(1), min(self._side_by_side, self._room))

    @property
    def keeps_budget(self) -> bool:
        return self._largest(1) <= self._room

    def check(self) -> None:
        """Refuse a run that cannot keep its budget, or warn of it in a dry run.

        The default budget on this machine is only a part of its memory, so there a run may take the rest too.
        """
        if self.keeps_budget:
            return
        running, budget = self.running, self.scheduler.budget
        limit, noun, remedy = self._budget, "its budget is", f"Raise {option('memory')}"
        if not running.memory and (running.processes or not self.scheduler.remote):
            limit, noun = memory_limit() // (budget.threads // budget.threads_per_process), "this machine can give it"
            remedy = f"Lower {option('workers')}" if running.processes else "Use a machine with more memory"
            if self.peak <= limit:
                return
        name, step = max(self.steps.items(), key=lambda item: item[1].cost.memory)
        cause, lesser = step.cost.cause or (f"a step `{name.partition('-')[0]}`", f"lower {option('block')}")
        if self.lasting - budget.cache_bytes > step.cost.memory:
            cause, lesser = "results that wait between steps", f"lower {option('block')} or {option('k')}"
        message = (
            f"The run needs {format_bytes(self.peak)} in a process, and {noun} {format_bytes(limit)}. "
            f"The largest part is for {cause}. {remedy}, or {lesser}."
        )
        if not running.dry_run:
            raise EverykError(message)
        log.warning("%s", message)

    def taking_turns(self) -> Mapping[str, Step]:
        """Return the steps. If the largest do not fit side by side, each now waits until there is room for it."""
        if self._side_by_side <= (room := self._room):
            return self.steps
        return {
            name: replace(step, function=partial(_run_in_turn, room, step.cost.memory, step.function))
            for name, step in self.steps.items()
        }

    @property
    def _budget(self) -> int:
        return self.scheduler.budget.memory * self.scheduler.budget.threads_per_process

    @property
    def _room(self) -> int:
        """The bytes for the steps that are running."""
        return self._budget + BUFFER_BYTES - self.lasting

    @property
    def _side_by_side(self) -> int:
        return self._largest(self.scheduler.budget.threads_per_process)

    def _largest(self, count: int) -> int:
        return sum(sorted(step.cost.memory for step in self.steps.values())[-count:])


_taken = 0
"""The bytes of the steps that take turns and are running in this process."""
_freed = threading.Condition()


def _run_in_turn(room: int, size: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` once its `size` fits in the `room` beside the running steps, or once no other is running."""
    global _taken
    with _freed:
        _freed.wait_for(lambda: not _taken or _taken + size <= room)
        _taken += size
    try:
        return function(*arguments)
    finally:
        with _freed:
            _taken -= size
            _freed.notify_all()
