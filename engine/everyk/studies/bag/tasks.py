"""The tasks of a bagging study."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from everyk.arrays import Array, pieces
from everyk.execution.reference import Reference
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions
from everyk.metrics.points import Points
from everyk.search.neighbours import Neighbours
from everyk.studies.bag import Bag
from everyk.studies.bag.ensemble import OUT_OF_BAG_ROWS, Ensemble, searches_of
from everyk.studies.bag.trials import Draw, Trial, count_columns, draw_trial
from everyk.voting.votes import code_dtype

MOST_DRAWS = 256
"""That a process keeps."""


@dataclass(frozen=True)
class BagTasks:
    """A `source` and a `replica` name one search of a trial, as for `Ensemble`."""

    inputs: TaskInputs
    settings: Bag
    options: MetricOptions
    classes: int
    source: str
    grouped: bool
    duplicates: bool
    n: int
    block: int

    def draw(self, trial: Trial) -> Draw:
        label = self.inputs.vector("train_label")
        pool, test = np.arange(len(label)), np.arange(self.n) if self.source == "test" else None
        if self.settings.folds:
            held_out = self.inputs.vector("train_fold") == trial.fold
            pool, test = pool[~held_out], pool[held_out]
        group = self.inputs.vector("train_group") if self.grouped else None
        return draw_trial(self.settings, trial, label, group, pool, test, self.options.n_columns)

    def fit(self, trial: Trial) -> FittedMetric:
        return self.options.fit(partial(pieces, self.inputs.matrix("train"), self._kept_draw(trial)[0].train))

    def estimates(
        self,
        trial: Trial,
        source: str,
        at: int,
        replica: int | None,
        metric: FittedMetric,
        found: Neighbours | None = None,
    ) -> Array:
        ensemble = self.ensemble(trial, metric)
        return ensemble.estimates(replica, source, self.asked(ensemble, source, at), found)

    def credit(self, trial: Trial, at: int, metric: FittedMetric, *estimates: Array) -> Array:
        ensemble = self.ensemble(trial, metric)
        return ensemble.credit(ensemble.judged()[at * self.block : (at + 1) * self.block], np.concatenate(estimates))

    def best(self, trial: Trial, metric: FittedMetric, *credit: Array) -> Array:
        return self.ensemble(trial, metric).best(np.concatenate(credit, axis=2))

    def fuse(self, trial: Trial, at: int, metric: FittedMetric, *given: Array) -> dict[str, Array]:
        """The chunks of one block. It is given the best replicas, if only those are kept, and then the estimates."""
        best, estimates = (given[0], given[1:]) if self.settings.keep else (None, given)
        ensemble, start = self.ensemble(trial, metric), at * self.block
        asked = self.asked(ensemble, self.source, at)
        shape = (1, min(self.block, self.n - start), len(trial.k), len(self.settings.rules))
        chunks: dict[str, Array] = {
            "correct": np.zeros(shape, bool),
            "predicted": np.full(shape, -1, code_dtype(self.classes)),
            "support": np.full(shape, np.nan),
            "vetoed": np.zeros(shape[:3], bool),
            "tested": np.zeros(shape[:2], bool),
        }
        if len(asked):
            shares = np.concatenate(estimates) if len(estimates) > 1 else estimates[0]
            for name, values in (ensemble.fused(shares, best, self.source, asked) | {"tested": np.array(True)}).items():
                chunks[name][0, asked - start] = values
        return chunks | ({"one_class": np.array([ensemble.one_class(best)])} if at == 0 else {})

    def batch(self, trials: tuple[Trial, ...]) -> dict[str, Array]:
        """The chunks of several small trials of one block, each from start to end."""
        parts = [self._whole(trial) for trial in trials]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def judged_blocks(self, trial: Trial) -> int:
        return math.ceil(min(trial.train_size, OUT_OF_BAG_ROWS) / self.block)

    def asked(self, ensemble: Ensemble, source: str, at: int) -> Array:
        """The positions of a block's queries in their matrix."""
        if source == "out-of-bag":
            return ensemble.draw.train[ensemble.judged()[at * self.block : (at + 1) * self.block]]
        test = ensemble.draw.test
        return test[slice(*np.searchsorted(test, [at * self.block, (at + 1) * self.block]))]

    def ensemble(self, trial: Trial, metric: FittedMetric) -> Ensemble:
        draw, known, label = self._kept_draw(trial)
        kept = self.block < self.n
        return Ensemble(
            self.inputs, self.settings, trial, draw, metric, known, label, self.grouped, self.duplicates, kept
        )

    def draw_bytes(self, trial: Trial) -> int:
        replicas, subspace = self.settings.replicas, self.settings.subspace
        columns = trial.n_features * (trial.features != "all")
        columns += (subspace != "all") * replicas * count_columns("subspace", subspace, trial.n_features)
        return 8 * (self.n + columns) + (16 + replicas) * trial.train_size

    def _whole(self, trial: Trial) -> dict[str, Array]:
        metric = self.fit(trial)

        def estimates(source: str, at: int) -> list[Array]:
            return [self.estimates(trial, source, at, replica, metric) for replica in searches_of(self.settings)]

        judged = range(self.judged_blocks(trial) if self.settings.keep else 0)
        credit = [self.credit(trial, at, metric, *estimates("out-of-bag", at)) for at in judged]
        best = [self.best(trial, metric, *credit)] if credit else []
        return self.fuse(trial, 0, metric, *best, *estimates(self.source, 0))

    def _kept_draw(self, trial: Trial) -> tuple[Draw, Array, Array]:
        """With the classes of its training rows, and each row's position among those."""

        def make() -> tuple[Draw, Array, Array]:
            draw = self.draw(trial)
            return draw, *np.unique(self.inputs.vector("train_label")[draw.train], return_inverse=True)

        # The floor keeps thousands of tiny draws from piling up.
        return self.inputs.keep(
            ("draw", trial), make, max(self.inputs.budget.kept // MOST_DRAWS, self.draw_bytes(trial))
        )


@dataclass(frozen=True)
class TrialSearch:
    """One search of a trial, for a plan. The step that it needs returns the trial's metric."""

    tasks: BagTasks
    trial: Trial
    source: str
    replica: int | None

    def reference(self, *needed: FittedMetric) -> Reference:
        return self.tasks.ensemble(self.trial, needed[0]).reference(self.replica, self.source)

    def queries(self, block: int, *needed: FittedMetric) -> Points:
        ensemble = self.tasks.ensemble(self.trial, needed[0])
        return ensemble.queries(self.replica, self.source, self.tasks.asked(ensemble, self.source, block))
