"""What a plan is given, and what it must offer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

from everyk.arrays import PIECE
from everyk.execution.reference import Reference
from everyk.execution.steps import Cost, Step
from everyk.metrics.points import Points
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.budget import Budget
from everyk.search.searcher import batch_bytes


class Search(Protocol):
    """How a task finds a search's rows. It is small and picklable. `needed` are the results of earlier steps."""

    def reference(self, *needed: Any) -> Reference: ...

    def queries(self, block: int, *needed: Any) -> Points: ...


@dataclass(frozen=True)
class Workload:
    """The sizes of a search, and what it runs on."""

    size: SearchSize
    blocks: int
    block: int
    """Queries in a block."""
    backend: type[Backend]
    row_bytes: int
    """What an index takes for each reference row."""
    budget: Budget
    searches: int = 1
    """How many like it the study runs side by side, each with reference rows of its own."""
    duplicates: bool = False
    """Whether the reference rows have many duplicates, which an index collapses."""
    tie_bytes: int = 0
    """What a query's ties take, if they are more than a few."""

    def operations(self, queries: int, rows: int) -> float:
        return self.backend.operations(replace(self.size, queries=queries, rows=rows))

    def building_operations(self, rows: int) -> float:
        return self.backend.building_operations(rows, self.size.columns)

    @property
    def capacity(self) -> int:
        return self.backend.capacity(self.size.depth, self.size.columns)

    @property
    def fits(self) -> bool:
        """Whether a process can keep an index of all the rows."""
        return self.slab(self.size.rows) == self.size.rows

    def slab(self, rows: int) -> int:
        return self.budget.slab_rows(rows, self.row_bytes, shared=self.searches == 1 and rows == self.size.rows)

    def found_bytes(self, queries: int) -> int:
        """Of their neighbours and ties."""
        return queries * (12 * self.size.depth + 48 + self.tie_bytes)

    def searching(self, queries: int, rows: int, kept: Any = None) -> Cost:
        """The cost of a task that searches `rows` rows: in an index that is kept under that key, or in its own."""
        columns, held = self.size.columns, rows if kept else self.slab(rows)
        index = held * self.row_bytes
        finding = self.duplicates * held * (4 * columns + 64)
        reading = 3 * min(PIECE, 8 * held * columns)
        building = max(self.backend.building_bytes(held, columns), finding, reading)
        lists = self.found_bytes(queries) * (4 if self.duplicates or held < rows else 1)
        searching = lists + batch_bytes(queries, self.capacity, columns)
        return Cost(
            memory=(0 if kept else index) + queries * (8 * columns + 32) + max(building, searching),
            result=self.found_bytes(queries),
            keeps=((kept, index),) if kept else (),
            operations=self.operations(queries, rows),
        )


@dataclass(frozen=True)
class Plan(ABC):
    name: ClassVar[str]
    """What a dry run calls it."""

    work: Workload

    @abstractmethod
    def suits(self) -> bool:
        """Whether it is the one to use, unless a plan listed before it is."""

    @abstractmethod
    def _steps(self, name: str, search: Search, needs: tuple[str, ...], index: str) -> dict[str, Step]: ...

    def steps(
        self, name: str, search: Search, needs: tuple[str, ...] = (), index: str = "", after: tuple[str, ...] = ()
    ) -> dict[str, Step]:
        """Steps of which `found(name, at)` returns the Neighbours of block `at`. `search` is given the `needs`.

        Searches of the same reference rows give them the same name, `index`. No step begins before those in
        `after` are done: a study names the steps for which the neighbours would otherwise wait in memory.
        """
        steps, method = self._steps(name, search, needs, index or name), f"{self.work.backend.name}, {self.name}"
        steps = {key: replace(step, after=step.after + after) for key, step in steps.items()} if after else steps
        return steps | {found(name, 0): replace(steps[found(name, 0)], method=method)}


def found(name: str, block: int) -> str:
    return f"search-{name}-{block}"
