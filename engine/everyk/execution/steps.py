"""A study's steps, and the Dask graph of those that remain to be done."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from dask.task_spec import Task, TaskRef

from everyk.search.budget import Budget
from everyk.store.layout import Chunk, Sink


@dataclass(frozen=True)
class Cost:
    """What a step needs. A dry run adds these up."""

    memory: int = 0
    """Bytes at its peak, with what it is given and what it returns."""
    result: int = 0
    """Bytes that it returns, which wait for the steps that need them."""
    keeps: tuple[tuple[Hashable, int], ...] = ()
    """What it leaves in its process for other steps, such as an index: a key, and bytes."""
    operations: float = 0


@dataclass(frozen=True)
class Step:
    """A task. Its function is small and picklable, loads its own data, and takes the results of its `needs`."""

    function: Callable[..., Any]
    cost: Cost
    needs: tuple[str, ...] = ()
    writes: tuple[Chunk, ...] = ()
    """The function returns these chunks, by their variables' names."""
    saved: bool = False
    """The function returns named arrays, which took long enough that a store keeps them for a later run."""
    after: tuple[str, ...] = ()
    """Steps that must be done first, though it does not take their results."""
    method: str = ""
    """How it searches, for a dry run to say."""


def barrier(after: Iterable[str]) -> Step:
    """A step that does nothing, so that many steps can wait for many others."""
    return Step(bool, Cost(), after=tuple(after))


def outgrow(steps: Collection[Step], budget: Budget) -> bool:
    """Whether the saved steps' results must wait on a disk, even in a run that keeps its result in memory."""
    return sum(step.cost.result for step in steps if step.saved) > budget.kept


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
            step, wanted = steps[name], [need for need in (*steps[name].needs, *steps[name].after) if need not in saved]
            needed = (TaskRef(key(need)) if need not in saved else None for need in (*step.needs, *step.after))
            self.tasks[key(name)] = Task(key(name), partial(_perform, name, step, sink), *needed)
            if step.writes or (step.saved and not in_memory):
                self.milestones.append(key(name))
            pending += wanted


def _perform(name: str, step: Step, sink: Sink, *needed: Any) -> Any:
    if step.saved and sink.has(name):  # Dask repeats the finished tasks of a worker that is lost.
        return None
    result = step.function(
        *(sink.load(need) if given is None else given for need, given in zip(step.needs, needed, strict=False))
    )
    if step.writes:
        sink.write({chunk: result[chunk[0]] for chunk in step.writes})
        return None
    return sink.save(name, result) if step.saved else result
