"""The training rows of a study, as its tasks search them. Nothing here needs labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from everyk.arrays import Array, pieces
from everyk.execution.reference import Reference
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions
from everyk.metrics.points import Points
from everyk.search.backends.backend import Backend
from everyk.search.many_ties import with_rest_counted
from everyk.search.neighbours import Neighbours, TieLabels

Fold = tuple[str, int]
"""The name of a vector of folds, and the fold that is held out."""


@dataclass(frozen=True)
class TrainingRows:
    """All rows of the matrix `train`, or those outside a fold."""

    inputs: TaskInputs
    backend: type[Backend] | None
    collapse: bool
    """Whether the rows have many duplicates."""
    tie_labels: tuple[str, int]
    """The vector by which ties are counted, such as `train_label`, and the number of its values."""
    exclusion: str | None
    """`group` or `fold`: rows that share its value are not each other's neighbours. None excludes a row itself."""
    without: Fold | None = None
    with_rest: bool = False
    """Whether a search may use the tie label `rest`."""
    timed: bool = False
    """Whether only those before a query, by the vector `train_time`, are its neighbours."""

    @property
    def rows(self) -> Array:
        """Their rising positions in the matrix."""

        def find() -> Array:
            if self.without is None:
                return np.arange(len(self.inputs.vector("train_row")), dtype=np.int32)
            return np.flatnonzero(self.inputs.vector(self.without[0]) != self.without[1]).astype(np.int32)

        return self._keep("rows", find)

    def vector(self, name: str) -> Array:
        """Their entries of a vector such as `train_label`."""
        whole = self.inputs.vector(name)
        return whole if self.without is None else self._keep(name, lambda: whole[self.rows])

    def numbers(self, positions: Array) -> Array:
        """The numbers in the input of the rows at these positions among them."""
        number = self.inputs.vector("train_row")
        positions = positions if self.without is None else self.rows[positions]
        return positions if number[-1] == len(number) - 1 else number[positions]

    def fit(self, options: MetricOptions) -> FittedMetric:
        return options.fit(partial(pieces, self.inputs.matrix("train"), self.rows))

    def reference(self, metric: FittedMetric) -> Reference:
        labels = self._labels
        group = self.vector(f"train_{self.exclusion}") if self.exclusion else None
        key = (self.without, self.exclusion)
        # A fold may give the metric another form, as when a column's third value lies in the rows held out.
        backend = self.backend if self.backend and self.backend.serves(metric) else None
        return Reference(self.inputs, metric, self.rows, labels, group, backend, self.collapse, key)

    def queries(self, metric: FittedMetric, source: str, asked: Array) -> Points:
        """Rows of the matrix `source`, which is `train` or `test`, by rising positions."""
        if self.exclusion:
            return self.inputs.points(source, asked, metric, self.inputs.vector(f"{source}_{self.exclusion}")[asked])
        return self.inputs.points(source, asked, metric, asked if source == "train" else None)

    def with_rest_counted(self, found: Neighbours, source: str, asked: Array) -> Iterator[tuple[slice, Neighbours]]:
        """The neighbours of the rows `asked` of `source`, some at a time, with every tie counted by its label."""
        group, asking = self.rows, asked if source == "train" else np.full(len(asked), -1)
        if self.exclusion:
            group, asking = (
                self.vector(f"train_{self.exclusion}"),
                self.inputs.vector(f"{source}_{self.exclusion}")[asked],
            )
        return with_rest_counted(found, self._labels, group, asking)

    @property
    def _labels(self) -> TieLabels:
        return (TieLabels.with_rest if self.with_rest else TieLabels)(
            self.vector(self.tie_labels[0]), self.tie_labels[1]
        )

    def _keep(self, what: str, make: Callable[[], Array]) -> Array:
        size = 4 * len(self.inputs.vector("train_row")) if self.without else 0
        return self.inputs.keep((what, self.without), make, size)


@dataclass(frozen=True)
class BlockSearch:
    """A search of training rows, for a plan. Without `metric`, the first step that it needs returns the metric."""

    training: TrainingRows
    source: str
    asked: Callable[[int], Array]
    """The positions in `source` of a block's queries."""
    metric: FittedMetric | None = None

    def reference(self, *needed: FittedMetric) -> Reference:
        return self.training.reference(self.metric or needed[0])

    def queries(self, block: int, *needed: FittedMetric) -> Points:
        return self.training.queries(self.metric or needed[0], self.source, self.asked(block))
