"""A study that takes its answers from the store of an equal one, and searches nothing."""

from functools import partial

import xarray as xr

from everyk.arrays import Array, Matrix
from everyk.execution.steps import Cost, Step
from everyk.execution.task_inputs import TaskInputs
from everyk.search.budget import Budget
from everyk.store.arrays import positions
from everyk.store.layout import Layout, region


class Copy:
    """It runs on threads, since its steps hold the open store."""

    def __init__(self, layout: Layout, original: xr.Dataset) -> None:
        self.layout, self.original = layout, original
        self.arrays: dict[str, Matrix] = {}

    def chunks(self, budget: Budget) -> dict[str, int]:
        sizes = (self.original[name].variable.chunksizes for name in self.layout.computed)
        return {str(dim): lengths[0] for each in sizes for dim, lengths in each.items()}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        return {
            f"copy-{name}-{at}": Step(
                partial(self._read, name, region(at, layout.chunk_shape(name))), Cost(), writes=((name, at),)
            )
            for name in layout.computed
            for at in positions(layout.shape(name), layout.chunk_shape(name))
        }

    def _read(self, name: str, where: tuple[slice, ...]) -> dict[str, Array]:
        return {name: self.original[name].data[where].compute(scheduler="synchronous")}
