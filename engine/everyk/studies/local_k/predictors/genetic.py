"""k as a formula of the columns, found by genetic programming."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.studies.local_k.predictors import fixed
from everyk.studies.local_k.predictors.basis import Basis
from everyk.studies.local_k.predictors.targets import Targets, snap
from everyk.studies.local_k.predictors.types import Choice, MetaFeatures, Model, Training

MAX_ROWS = 2_000
SEARCH = {
    "population_size": 300,
    "generations": 10,
    "tournament_size": 7,
    "init_depth": (1, 4),
    # IEEE 754 rounds these exactly, so a row's value cannot depend on how NumPy vectorises its batch.
    "function_set": ("add", "sub", "mul", "div", "min", "max"),
    "p_crossover": 0.7,
    "p_subtree_mutation": 0.15,
    "p_hoist_mutation": 0.05,
    "p_point_mutation": 0.1,
    "p_point_replace": 0.2,
    "parsimony_coefficient": 0.001,
}


@dataclass(frozen=True)
class Formula:
    basis: Basis
    program: Any
    origin: float

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        with np.errstate(all="ignore"):
            return Choice(snap(training.k, _as_k(self.program.execute(self.basis(rows)), self.origin, training.k)))


def fit(training: Training) -> Model:
    from gplearn.fitness import make_fitness
    from gplearn.genetic import SymbolicRegressor

    targets, baseline, k = Targets.of(training, limit=MAX_ROWS), fixed.fit(training), training.k
    basis, origin, numbers = Basis.of(targets.rows), float(k[baseline.k_index]), np.arange(len(targets.rows))
    if not len(basis):
        return baseline

    def loss(_target: Array, output: Array, _weight: Array) -> float:
        """The share of rows missed, plus the mean distance to a good k, which gives the search a slope."""
        # gplearn first tries the function on two made-up rows.
        values = _as_k(np.resize(output, len(numbers)), origin, k)
        missed = ~targets.good[numbers, snap(k, values)]
        return float(np.mean(missed * (1 + np.abs(values - targets.nearest(values)) / np.ptp(k))))

    search = SymbolicRegressor(
        metric=make_fitness(function=loss, greater_is_better=False, wrap=False),
        random_state=np.random.RandomState(np.random.PCG64(training.seed)),
        low_memory=True,
        **SEARCH,
    )
    with np.errstate(all="ignore"):
        program = search.fit(basis(targets.rows), np.zeros(len(numbers)))._program
    program.metric = None  # It holds the training rows, and cannot be pickled.
    return Formula(basis, program, origin)


def _as_k(output: Array, origin: float, k: Array) -> Array:
    """A formula's output as a value of k: 0 is the k of `fixed`, and 1 is the whole range further."""
    return np.asarray(np.clip(origin + np.ptp(k) * np.nan_to_num(output), k[0], k[-1]))
