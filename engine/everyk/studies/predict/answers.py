"""A model's answers to a batch: the blend of its members' votes, before any calibration."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from everyk.arrays import Array
from everyk.data.examples import Examples
from everyk.execution.run import execute
from everyk.execution.schedulers import Progress
from everyk.options.running import Running
from everyk.studies.predict.model import Model
from everyk.studies.predict.reductions import Classes, ClassesWithCloseness, MakeReduction, Numbers, NumbersWithSpread
from everyk.studies.predict.steps import PredictStudy, reduce_batch
from everyk.studies.predict.targets import EachTarget, name_for
from everyk.voting.one_pass import TIE_TOLERANCE


@dataclass(frozen=True)
class Answers:
    """The answers for m rows. In a blend, each number is the mean of its members', and `distance` is the winner's."""

    blank: Array
    """The positions of the rows without any feature. Their answers are those of an imputed row, and mean nothing."""
    predicted: Array
    """The class that wins the vote, or -1 if it is undecided; in regression, the estimate."""
    distance: Array
    """To the nearest training row."""
    fractions: Any = None
    """For classes: a CSR matrix of (m, classes), with each class's fraction of the vote."""
    closeness: Any = None
    """For the calibration of classes, likewise: from 1 for the class of the nearest row, to 0 for a far class."""
    spread: Array | None = None
    """For intervals: how far the neighbours' targets lie from the estimate."""

    def parts(self, size: int) -> Iterator[tuple[slice, "Answers"]]:
        """Yield runs of so many rows, and their answers. `blank` keeps its positions in the whole batch."""
        m, by_row = len(self.predicted), {name: each for name, each in vars(self).items() if each is not None}
        del by_row["blank"]
        for rows in (slice(start, start + size) for start in range(0, m, size)):
            yield rows, self if m <= size else replace(self, **{name: each[rows] for name, each in by_row.items()})


def answer(
    model: Model, batch: Examples, running: Running, progress: Progress | None = None, with_features: bool = False
) -> Answers:
    """Let the members vote on a batch. `with_features` adds `closeness` or `spread`, which takes a deeper search."""
    results = reduce_batch(model, batch, _reduction(model, with_features), running, progress)
    (queries, values), settings = results[0], model.members[0].settings
    if len(results) > 1:
        averaged = values.keys() - ({"distance", "predicted"} if "fractions" in values else {"distance"})
        values = values | {name: _mean([each.values[name] for each in results]) for name in averaged}
        if "fractions" in values:
            preferred = np.full(len(batch), -1) if settings.vote_ties == "first" else values["predicted"]
            values["predicted"] = _settle_ties(values["fractions"], preferred)
    return Answers(model.unanswered(queries), **values)


def answer_each(model: Model, batch: Examples, running: Running) -> list[Answers]:
    """Return the answers for each of the model's targets, with the features that its calibration needs."""
    if (targets := model.train.targets) is None:
        return [answer(model, batch, running, with_features=model.calibrates)]
    ((queries, values),) = reduce_batch(model, batch, EachTarget.of_member, running)
    blank, names = model.unanswered(queries), values.keys() & {"predicted", "distance", "fractions"}
    return [Answers(blank, **{name: values[name_for(name, at)] for name in names}) for at in range(targets.shape[1])]


def dry_run(model: Model, batch: Examples, running: Running) -> xr.Dataset:
    """Return what the first member's answers to a batch would need. `running` must ask for a dry run."""
    study = PredictStudy(model, 0, batch, model.queries(0, batch), _reduction(model, with_features=False))
    return execute([(study, None)], running)[0]


def _reduction(model: Model, with_features: bool) -> MakeReduction:
    if model.train.is_regression:
        return (NumbersWithSpread if with_features else Numbers).of_member
    return (ClassesWithCloseness if with_features else Classes).of_member


def _mean(parts: list[Any]) -> Any:
    total = sum(parts[1:], parts[0])
    numbers = total if isinstance(total, np.ndarray) else total.data
    numbers /= len(parts)  # SciPy would multiply by the reciprocal, which rounds otherwise.
    return total


def _settle_ties(fractions: csr_array, preferred: Array) -> Array:
    """Give each row's leading classes one fraction, as one vote does. Return the `preferred` of them, or the first."""
    start, code = fractions.indptr[:-1], fractions.indices
    row = np.arange(len(start)).repeat(np.diff(fractions.indptr))
    most = np.maximum.reduceat(fractions.data, start)[row]
    leads = fractions.data >= most * (1 - TIE_TOLERANCE)
    fractions.data[leads] = most[leads]
    first = np.minimum.reduceat(np.where(leads, code, fractions.shape[1]), start)
    return np.where(np.logical_or.reduceat(leads & (code == preferred[row]), start), preferred, first)
