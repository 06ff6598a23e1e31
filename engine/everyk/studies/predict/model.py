"""`Model`: all that answers new rows, as plain data. The estimators, `predict` and `explain` all work through one.

`fitting.py` makes a model, and `answers.py` answers with it. Its fields are arrays, options and dataclasses of those.
Whatever can be built again from them, such as an index, is `Derived` when it is first needed.
"""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
from scipy.sparse import issparse

from everyk.arrays import Array, SparseRows, pieces
from everyk.data.batches import BatchReader
from everyk.data.examples import Examples, as_dense, as_sparse
from everyk.data.matrices import blank_rows
from everyk.execution.splits import with_copies
from everyk.metrics.fitted import FittedMetric, MetricOptions
from everyk.metrics.sparse import SparseOptions
from everyk.studies.base.data import Origin, StudyData, StudyExamples
from everyk.studies.base.input_form import in_metric_form, refuse_sparse_distances
from everyk.studies.base.profile import LARGEST, Profile, check_sparse_values
from everyk.studies.base.validation import check_score, validate
from everyk.studies.predict.graphs import graph_rows, is_graph
from everyk.studies.sweep import Sweep
from everyk.voting.counts import class_sizes, copies_of

T = TypeVar("T")


class Derived:
    """What a model can build again from its fields. Threads share it, and a pickle omits it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Derived, ()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._values:
            with self._lock:
                if key not in self._values:
                    self._values[key] = make()
        return cast(T, self._values[key])


@dataclass(frozen=True)
class Member:
    """One kNN of a model. A tuning's blend has several."""

    settings: Sweep
    """They name one k and one rule."""
    metric: FittedMetric
    options: MetricOptions
    """What the metric was fitted with. They are `SparseOptions` if the rows are searched as sparse ones."""
    fitted_rows: int
    """The metric was fitted to so many of the first training rows. Rows that are added later do not move it."""
    columns: int
    """The number of features that count."""
    refuses_empty: bool
    """Whether a row of zeros has no distance."""
    many_duplicates: bool

    @classmethod
    def fit(cls, data: StudyData, settings: Sweep) -> Self:
        """Fit the metric of `data` to its training rows. Any test set that it has leaves no trace."""
        has_missing, compact = data.profiles[0].has_missing, data.train.values.dtype.itemsize <= 4
        options = replace(data.metric_options, has_missing=has_missing, compact=compact)
        metric = data.metric if options == data.metric_options else data.fit(options)
        return cls(settings, metric, options, len(data.train), data.columns, data.refuses_empty, data.many_duplicates)

    @classmethod
    def of_graph(cls, train: Examples, settings: Sweep) -> Self:
        """Check rows of sparse distances. They have nothing to be fitted."""
        check_score(settings, in_metric_form(train, settings, training=True))
        n, settings = len(train.columns.names), validate(settings, train, columns=0)
        options = MetricOptions(settings.metric, "none", settings.missing, n, n, has_missing=False, compact=False)
        metric = options.fit(partial(pieces, train.values))
        return cls(settings, metric, options, len(train), columns=0, refuses_empty=False, many_duplicates=False)

    @property
    def k(self) -> int:
        assert self.settings.k is not None
        return self.settings.k[0]

    @property
    def rule(self) -> str:
        return cast(str, self.settings.rules[0])

    @property
    def sparse(self) -> bool:
        return isinstance(self.options, SparseOptions)

    def in_form(self, rows: Examples) -> Examples:
        """Bring rows as they were read into the form that the metric takes, and refuse what it cannot take."""
        is_sparse = self.sparse or is_graph(rows, self.settings.metric)
        return in_metric_form((as_sparse if is_sparse else as_dense)(rows), self.settings, training=False)


class Queries(NamedTuple):
    """A batch, ready for the search of one member."""

    rows: Examples
    metric: FittedMetric
    blank: Array
    """The positions of the rows in which every feature is missing."""


@dataclass(frozen=True)
class Model:
    """Training rows, the kNNs that were fitted to them, and what was learnt from their held-out votes."""

    train: Examples
    """The rows as they were read, before any metric has changed their form. Their `format` reads new rows."""
    members: tuple[Member, ...]
    """One member, or those of a tuning's blend with the winner first."""
    learnt: Mapping[str, Any] = field(default_factory=dict)
    """The calibration and its kin by name, each a dataclass of arrays and numbers. See `uncertainty.py`."""
    calibrates: bool = False
    """Whether the model's probabilities are the calibrated ones, and not the fractions of the vote."""
    derived: Derived = field(default_factory=Derived, init=False, compare=False, repr=False)
    """A model that `replace` makes of this one starts with nothing derived."""

    @classmethod
    def of(cls, train: Examples, members: Sequence[Sweep], data: StudyData | None = None) -> Self:
        """Fit a member for each of some settings. `data` saves a pass, if the rows were profiled for the first."""

        def fit(at: int, settings: Sweep) -> Member:
            own = data if data and not at else StudyData(train, None, settings, Origin(), quiet=True)
            own.resolve_k(
                settings.k, range(1, 2), len(train) if train.weight is None else copies_of(train.weight).sum()
            )
            return Member.fit(own, validate(settings, train, own.columns))

        return cls(train, tuple(fit(at, settings) for at, settings in enumerate(members)))

    def read(self, new: Any, with_ids: bool = True, **options: Any) -> Examples:
        """Read new rows like the training rows, as `BatchReader.read` describes."""
        batch, first = self.reader.read(new, with_ids, **options), self.members[0]
        if first.metric.by_number and issparse(new):
            return replace(batch, values=graph_rows(new))
        return refuse_sparse_distances(batch, first.settings)

    @property
    def reader(self) -> BatchReader:
        return self.derived.get("reader", partial(BatchReader, self.train))

    @property
    def class_sizes(self) -> Array:
        """The number, or the weight, of the training rows with each label."""
        train = self.train
        return self.derived.get("class sizes", partial(class_sizes, train.label, train.weight, train.label_count))

    @property
    def segments(self) -> dict[Hashable, Any]:
        """The segments of each index that has been used. See `segments.py`."""
        return self.derived.get("segments", dict)

    def examples(self, at: int, in_form: Examples | None = None) -> StudyExamples:
        """Return the training rows as the member at this position searches them. A caller may have them `in_form`."""

        def make() -> StudyExamples:
            member = self.members[at]
            data = StudyExamples(in_form or member.in_form(self.train), None, member.settings, Origin(), quiet=True)
            data.columns = member.columns
            return data

        return self.derived.get(("examples", at), make)

    def queries(self, at: int, batch: Examples) -> Queries:
        """Make a batch ready for the member at this position, and refuse the values that a study would refuse.

        A batch may need the metric in another form, which gives the same distances wherever the usual one gives any.
        """
        member = self.members[at]
        rows, metric = member.in_form(batch), member.metric
        has_missing, blank = _check_values(rows, member.refuses_empty)
        if has_missing and not member.options.has_missing:
            metric = self.derived.get(("metric for missing values", at), partial(self._metric_for_missing, at))
        if metric.dtype == np.float32 and rows.values.dtype.itemsize > 4:
            metric = replace(metric, dtype=np.dtype(np.float64))
        return Queries(rows, metric, blank)

    def unanswered(self, queries: Queries) -> Array:
        """Return the positions of the rows of which nothing is known. A missing value that is a category is known."""
        return queries.blank[: 0 if self.members[0].settings.missing == "category" else None]

    def _metric_for_missing(self, at: int) -> FittedMetric:
        """Fit the metric to the same rows again, with what it imputes. Most models never need that costly pass."""
        member, train = self.members[at], self.examples(at).train
        rows, options = np.arange(member.fitted_rows), replace(member.options, has_missing=True)
        options = with_copies(options, None if train.weight is None else train.weight[rows])
        metric = options.fit(partial(pieces, train.values, rows))
        return metric if len(rows) == len(train) else metric.covering(partial(pieces, train.values))


def _check_values(batch: Examples, refuses_empty: bool) -> tuple[bool, Array]:
    """Refuse values that are too large, and rows of zeros. Return whether any value is missing, and the blank rows."""
    if isinstance(batch.values, SparseRows):
        check_sparse_values(batch, refuses_empty)
        return bool(np.isnan(batch.values.value).any()), blank_rows(batch.values)
    has_missing, blank, start = False, [np.empty(0, int)], 0
    for rows in pieces(batch.values):
        least, greatest = float(np.fmin.reduce(rows, None)), float(np.fmax.reduce(rows, None))
        if least < -LARGEST or greatest > LARGEST or (refuses_empty and not rows.any(axis=1).all()):
            Profile.of(batch, refuses_empty)  # This is much slower, but it finds and names the fault.
        if np.isnan(rows).any():
            has_missing = True
            blank.append(start + blank_rows(rows))
        start += len(rows)
    return has_missing, np.concatenate(blank)
