"""How tasks get their data: from the driver's memory on threads, and from the store on a cluster."""

import uuid
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from everyk.arrays import Array, Matrix, matrix_bytes
from everyk.execution.process import cached_for_run
from everyk.search.budget import Budget
from everyk.search.index import NumberedRows

if TYPE_CHECKING:
    from everyk.store.writing import Writer

T = TypeVar("T")


@dataclass(frozen=True)
class TaskInputs:
    """A run's arrays by name, and what its tasks in one process share.

    The matrices are `train` and `test`. Each comes with vectors that have a value for every row, such as `train_row`
    (the rows' numbers in the input), `train_label` and `train_group`.
    """

    budget: Budget
    held: Mapping[str, Matrix]
    """The arrays that are in this process."""
    store: "Writer | None" = None
    """The store in which all other arrays are staged."""
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """The name under which a process caches things for this run, and drops them when it ends."""

    def keep(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        """Return the result of `make`, which is called once for all of the run's tasks in this process.

        A result with a `size` in bytes may be dropped to make room for others. One without stays until the run ends.
        """
        return cached_for_run(self.run_id, key, size, self.budget.cache_bytes, make)

    def matrix(self, name: str) -> Matrix:
        """Return a matrix. A staged one that leaves most of the cache to its index is fetched only once."""
        if self.store is None or name in self.held:
            return self.held[name]
        store = self.store
        staged = self.keep(("matrix", name), lambda: store.staged(name))
        if len(staged.shape) == 1 or (size := matrix_bytes(staged)) > self.budget.cache_bytes // 8:
            return staged
        return self.keep(("fetched", name), lambda: staged[:], size)

    def vector(self, name: str) -> Array:
        return self.held[name][:] if name in self.held else self.keep(("vector", name), lambda: self.matrix(name)[:])

    def rows(self, name: str) -> NumberedRows:
        """Return the matrix `train` or `test`, with its rows' numbers."""
        return NumberedRows(self.matrix(name), self.vector(f"{name}_row"))
