"""What a study must offer to be run."""

from typing import Protocol

from everyk.arrays import Matrix
from everyk.execution.steps import Step
from everyk.execution.task_inputs import TaskInputs
from everyk.search.budget import Budget
from everyk.store.layout import Layout


class Study(Protocol):
    """A study of one data set, checked and ready to run."""

    layout: Layout
    arrays: dict[str, Matrix]

    def chunks(self, budget: Budget) -> dict[str, int]: ...

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]: ...
