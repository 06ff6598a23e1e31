"""`Split`: which rows are the queries, and which training rows may be their neighbours.

Every kind of evaluation is a split:

| evaluation | queries | training rows | kept apart |
| --- | --- | --- | --- |
| leave-one-out | all of `train` | all | a row and itself, or the rows of one group |
| a test set | all of `test` | all | the rows of one group |
| folds that share one metric | all of `train` | all | the rows of one fold |
| a fold with a metric of its own | the rows of the fold | the others | |
| time | those with enough earlier rows | all | a query and every row that is not earlier |
| a few shots, or a bagging trial | the rows that are tested | the rows that were drawn | |

A split is the one place where a study fits a metric to training rows, and where it gets an `Index` of them.
The end of this file deals rows into folds that keep groups whole: stratified folds, or the user's own.
"""

import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np

from everyk.arrays import Array, pieces
from everyk.data.examples import Examples
from everyk.errors import EverykError, option
from everyk.execution.inputs import TaskInputs
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric, MetricOptions
from everyk.options.studies import StudyOptions
from everyk.search.backends.backend import Backend
from everyk.search.index import Index
from everyk.search.neighbours import Neighbours, TieLabels, expand_rest_label
from everyk.voting.counts import TemporalCounts, copies_of

S = TypeVar("S", bound=StudyOptions)


class Where(NamedTuple):
    """The rows at which a named vector equals a value, or does not. Unlike their positions, it is small to send."""

    vector: str
    value: int
    equal: bool = True

    def holds(self, inputs: TaskInputs, rows: Array | slice = slice(None)) -> Array:
        """Return a mask of the given rows."""
        return np.asarray((inputs.vector(self.vector)[rows] == self.value) == self.equal)


@dataclass(frozen=True)
class Split:
    """Queries and training rows, as a task sees them. All positions are rising, and count from 0 in their matrix."""

    inputs: TaskInputs
    source: str = "train"
    """The matrix that holds the queries: `train` or `test`."""
    training: Where | Array | None = None
    """The rows of `train` that may be neighbours. None stands for all."""
    queries: Where | Array | None = None
    """The examples that are queries. None stands for all."""
    block: int = sys.maxsize
    """The number of examples in a block. A task takes the queries of one block."""
    apart: str | None = None
    """A role, such as `group` or `fold`. Rows that have the same value of it are never each other's neighbours."""
    leaves_self_out: bool = True
    """Whether a query from `train` is kept from being its own neighbour."""
    timed: bool = False
    """Whether only strictly earlier rows are a query's neighbours."""
    examples: str | None = None
    """The name of a vector of the positions of the examples, if not every row of `source` is one."""
    name: Hashable | None = None
    """A name for training rows that are given as positions, if several tasks should share one index of them."""
    weighted: bool = False
    """Whether the training rows have weights."""

    def holding_out(self, folds: str, fold: int) -> Self:
        """Return the split that tests one fold on the others. `folds` names the vector of the rows' folds."""
        return replace(self, training=Where(folds, fold, equal=False), queries=Where(folds, fold))

    @property
    def key(self) -> Hashable | None:
        """The name under which a process keeps the index of the training rows; None if it keeps none."""
        if isinstance(self.training, np.ndarray):
            return None if self.name is None else (self.name, self.apart)
        return self.training, self.apart

    @property
    def rows(self) -> Array:
        """The positions of the training rows."""
        if isinstance(training := self.training, np.ndarray):
            return training
        if training is None:
            return self._keep("rows", lambda: np.arange(len(self.inputs.vector("train_row")), dtype=np.int32))
        return self._keep("rows", lambda: np.flatnonzero(training.holds(self.inputs)).astype(np.int32))

    def vector(self, name: str) -> Array:
        """Return the training rows' entries of a vector such as `train_label`."""
        whole = self.inputs.vector(name)
        if isinstance(self.training, Where):
            return self._keep(name, lambda: whole[self.rows])
        return whole if self.training is None else whole[self.training]

    def is_training(self, queries: Array) -> Array | bool:
        """Tell which queries are training rows themselves."""
        if self.source != "train" or self.training is None:
            return self.source == "train"
        return (
            self.training.holds(self.inputs, queries)
            if isinstance(self.training, Where)
            else np.isin(queries, self.training)
        )

    def of_queries(self, role: str, queries: Array) -> Array:
        """Return some queries' values of `label`, `row`, or a role such as `group`."""
        return self.inputs.vector(f"{self.source}_{role}")[queries]

    def row_numbers(self, positions: Array) -> Array:
        """Turn positions among the training rows into the rows' numbers in the input."""
        number = self.inputs.vector("train_row")
        positions = positions if self.training is None else self.rows[positions]
        return positions if number[-1] == len(number) - 1 else number[positions]

    def examples_in(self, block: int) -> Array:
        """Return the positions of a block's examples, whether or not they are queries of this split."""
        start, stop = block * self.block, (block + 1) * self.block
        if self.examples:
            return self.inputs.vector(self.examples)[start:stop].astype(np.intp)
        return np.arange(start, min(stop, len(self.inputs.vector(f"{self.source}_row"))))

    def queries_in(self, block: int) -> Array:
        """Return the positions of a block's queries."""
        if isinstance(self.queries, np.ndarray):
            return in_block(self.queries, block, self.block)
        examples = self.examples_in(block)
        return examples if self.queries is None else examples.compress(self.queries.holds(self.inputs, examples))

    def training_groups(self) -> Array | None:
        """Return the training rows' exclusion groups, or None if each row is a group of its own."""
        return self.vector(f"train_{self.apart}") if self.apart else None

    def weights(self) -> Array | None:
        """Return the training rows' weights, if they have any."""
        return self.vector("train_weight") if self.weighted else None

    def query_groups(self, queries: Array) -> Array | None:
        """Return the exclusion groups of some queries, or None if every training row may be their neighbour."""
        if self.apart:
            return self.of_queries(self.apart, queries)
        return queries if self.source == "train" and self.leaves_self_out else None

    def fit(self, options: MetricOptions) -> FittedMetric:
        """Fit the metric's transform to the training rows alone, so that nothing leaks from held-out rows."""
        return with_copies(options, self.weights()).fit(partial(pieces, self.inputs.matrix("train"), self.rows))

    def index(
        self, metric: FittedMetric, labels: TieLabels, backend: type[Backend] | None = None, collapse: bool = False
    ) -> Index:
        """Return an index of the training rows."""
        # A fold may give the metric another form, as when a column's third value lies in the rows held out.
        backend = backend if backend and backend.supports(metric) else None
        source, group = self.inputs.rows("train"), self.training_groups()
        return Index(self.inputs, source, metric, self.rows, labels, group, backend, collapse, self.key)

    def points(self, metric: FittedMetric, queries: Array) -> Points:
        """Read some queries, in the form that an index takes."""
        return self.inputs.rows(self.source).points(queries, metric, self.query_groups(queries))

    def _keep(self, what: str, make: Callable[[], Array]) -> Array:
        if not isinstance(self.training, Where):
            return self.inputs.keep(what, make)
        return self.inputs.keep((what, self.training), make, 4 * len(self.inputs.vector("train_row")))


@dataclass(frozen=True)
class SplitSearch:
    """The search of a split, in the form that a plan cuts into tasks. It is small and picklable."""

    split: Split
    tie_labels: tuple[str, int]
    """The vector by which ties are counted, such as `train_label`, and the number of its values."""
    backend: type[Backend] | None
    collapse: bool
    """Whether the training rows have many duplicates."""
    metric: FittedMetric | None = None
    """None if a step fits the metric. That must be the first step that the search needs."""
    with_rest: bool = False
    """Whether the search may say that all further rows tie, by the tie label `rest`."""
    select: Callable[[int], Array] | None = None
    """A function that gives a block's queries, if they are only some of the split's."""

    def labels(self) -> TieLabels:
        name, size = self.tie_labels
        return (TieLabels.with_rest if self.with_rest else TieLabels)(self.split.vector(name), size)

    def index(self, *needed: FittedMetric) -> Index:
        return self.split.index(self.metric or needed[0], self.labels(), self.backend, self.collapse)

    def queries(self, block: int, *needed: FittedMetric) -> Points:
        return self.split.points(self.metric or needed[0], (self.select or self.split.queries_in)(block))

    def count_rest(self, neighbours: Neighbours, queries: Array) -> Iterator[tuple[slice, Neighbours]]:
        """Yield the neighbours of a few queries at a time, with every tied row counted under its own label."""
        ours, theirs = self.split.training_groups(), self.split.query_groups(queries)
        ours, theirs = (
            self.split.rows if ours is None else ours,
            np.full(len(queries), -1) if theirs is None else theirs,
        )
        return expand_rest_label(neighbours, self.labels(), ours, theirs)


def with_copies(options: MetricOptions, weight: Array | None) -> MetricOptions:
    """Return the options for a fit to rows with these weights, in which each row counts as its copies."""
    return options if weight is None else replace(options, copies=copies_of(weight))


def in_block(positions: Array, block: int, size: int) -> Array:
    """Return those of some rising positions that fall into a block of `size` rows."""
    return positions[slice(*np.searchsorted(positions, [block * size, (block + 1) * size]))]


def goes_by_time(train: Examples, test: Examples | None) -> bool:
    """Tell whether the rows' times keep any training row from voting for any example."""
    if train.time is None or test is None:
        return train.time is not None
    return test.time is not None and bool(test.time.min() <= train.time.max())


def count_earlier(train: Examples, examples: Examples) -> Array:
    """Count, for each example, the training rows that are strictly earlier and not of its group."""
    assert train.time is not None
    assert examples.time is not None
    earlier = TemporalCounts.of(np.zeros(len(train), np.int32), train.time, train.group, 1)
    return earlier.count(np.zeros(len(examples), np.int32), examples.time, examples.group)


def with_own_folds(settings: S, train: Examples) -> S:
    """Check the user's own folds, if there are any, and return the settings with their number as `folds`."""
    if train.fold is None:
        return settings
    column, count = option("fold_column"), int(train.fold.max()) + 1
    if count < 2:
        raise EverykError(f"{column}: all rows of {train.name} are in one fold. It takes two folds or more.")
    if "folds" in settings.model_fields_set and (wanted := dict(settings)["folds"]) != count:
        raise EverykError(
            f"{column} gives {count} folds, and {option('folds')} asks for {wanted}. Leave {option('folds')} out."
        )
    if train.group is not None and "cluster" not in train.roles:  # Clusters of copies may cross the folds.
        is_split = np.bincount(np.unique(train.group.astype(np.int64) * count + train.fold) // count) > 1
        if is_split.any():
            raise EverykError(
                f"{column} splits {is_split.sum():,} of the groups, such as that of row "
                f"{train.row[is_split[train.group].argmax()]}. Give all rows of a group one fold, or use "
                f"{option('folds')}."
            )
    return settings.model_copy(update={"folds": count})


def folds_of(examples: Examples, folds: int, seed: int, repeat: int = 0) -> Array:
    """Return each row's fold: the user's own, or else a stratified one."""
    return stratified_folds(examples, folds, seed, repeat) if examples.fold is None else examples.fold


def stratified_folds(examples: Examples, folds: int, seed: int, repeat: int = 0) -> Array:
    """Return each row's fold. The folds do not depend on the names of the classes.

    A group counts for the class of its first row, and each class's groups are dealt out in turn, the largest first.
    Numeric targets count as up to ten classes of equal size.
    """
    group = np.arange(len(examples)) if examples.group is None else examples.group
    _, first_row, group, size = np.unique(group, return_index=True, return_inverse=True, return_counts=True)
    if folds > len(first_row):
        units = f"{len(first_row)} {'rows' if examples.group is None else 'groups'}"
        raise EverykError(f"{examples.name} has {units}, too few for {folds} folds. Ask for fewer folds.")
    _, first_of_class, class_of = np.unique(_strata(examples, folds), return_index=True, return_inverse=True)
    shuffle = np.random.default_rng([seed, repeat]).permutation(len(examples))[first_row]
    fold = np.empty(len(first_row), np.int32)
    fold[np.lexsort((shuffle, -size, first_of_class[class_of[first_row]]))] = np.arange(len(first_row)) % folds
    return fold[group]


def describe_folds(examples: Examples, folds: int) -> Iterator[str]:
    """Yield notes on the user's own folds, and on classes that are too small to be in every fold."""
    has_classes, sizes = examples.numbers is None, np.bincount(examples.label)
    if examples.fold is not None:
        rows = np.bincount(examples.fold)
        yield f"Your own {folds:,} folds, of {rows.min():,} to {rows.max():,} rows."
        if has_classes:
            folds_of_class = np.bincount(np.unique(examples.label.astype(np.int64) * folds + examples.fold) // folds)
            if alone := np.count_nonzero(folds_of_class == 1):
                yield f"Classes whose rows all lie in one fold, and so count as wrong: {alone}."
    elif has_classes and (small := np.count_nonzero((sizes > 0) & (sizes < folds))):
        yield f"Classes with fewer rows than the {folds} folds: {small}. Some folds hold none of their rows."


def _strata(examples: Examples, folds: int) -> Array:
    if examples.numbers is None:
        return examples.label
    sizes, n = np.bincount(examples.label), len(examples)
    return np.asarray(((sizes.cumsum() - sizes) * min(10, max(1, n // folds // 2)) // n)[examples.label])
