"""A study's steps, and the Dask graph of those that remain to be done."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from dask.task_spec import Task, TaskRef

from everyk.store.layout import Chunk, Sink


@dataclass(frozen=True)
class Step:
    """A task. Its function is small and picklable, loads its own data, and takes the results of its `needs`."""

    function: Callable[..., Any]
    needs: tuple[str, ...] = ()
    writes: tuple[Chunk, ...] = ()
    """The function returns these chunks, by their variables' names."""
    saved: bool = False
    """The function returns named arrays, which took long enough that a store keeps them for a later run."""


@dataclass
class Graph:
    tasks: dict[Any, Task]
    milestones: list[Any]
    """The tasks that leave their result in a sink. The run is over when they are."""

    def add(
        self,
        run: str,
        steps: Mapping[str, Step],
        sink: Sink,
        written: Collection[Chunk] = (),
        saved: Collection[str] = (),
        in_memory: bool = False,
    ) -> None:
        """Add the steps whose chunks are not all `written`, and whatever they need that is not `saved`."""

        def key(name: str) -> tuple[str, str]:
            return f"{name.partition('-')[0]}-{run}", name

        pending = [name for name, step in steps.items() if any(chunk not in written for chunk in step.writes)]
        while pending:
            name = pending.pop()
            if key(name) in self.tasks:
                continue
            step, wanted = steps[name], [need for need in steps[name].needs if need not in saved]
            needed = (TaskRef(key(need)) if need not in saved else None for need in step.needs)
            self.tasks[key(name)] = Task(key(name), partial(_perform, name, step, sink), *needed)
            if step.writes or (step.saved and not in_memory):
                self.milestones.append(key(name))
            pending += wanted


def _perform(name: str, step: Step, sink: Sink, *needed: Any) -> Any:
    result = step.function(
        *(sink.load(need) if given is None else given for need, given in zip(step.needs, needed, strict=True))
    )
    if step.writes:
        sink.write({chunk: result[chunk[0]] for chunk in step.writes})
        return None
    return sink.save(name, result) if step.saved else result
