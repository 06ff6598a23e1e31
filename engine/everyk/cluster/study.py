"""What a study must offer to be run."""

from typing import Protocol

from everyk.arrays import Matrix
from everyk.cluster.budget import Budget
from everyk.cluster.steps import Step
from everyk.cluster.task_inputs import TaskInputs
from everyk.store.layout import Layout


class Study(Protocol):
    """A study of one data set, checked and ready to run."""

    layout: Layout
    arrays: dict[str, Matrix]

    def chunks(self, budget: Budget) -> dict[str, int]: ...

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]: ...
