"""Several targets from one search.

The role `targets` holds them all, and the rows' `label` is the first. The search counts its ties by the distinct lines
of targets, as it does by weights, so the same neighbours can vote on each target in turn.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import xarray as xr

from everyk.arrays import Array
from everyk.data.examples import Examples
from everyk.errors import EverykError
from everyk.execution.inputs import TaskInputs
from everyk.execution.splits import Split
from everyk.search.neighbours import Neighbours
from everyk.studies.base.data import StudyData, StudyExamples
from everyk.studies.base.given_graph import GraphData
from everyk.studies.base.votes import Votes
from everyk.studies.predict.reductions import BlockReduction, Classes, Numbers, Output
from everyk.studies.sweep import Sweep
from everyk.studies.sweep.steps import SweepStudy

T = TypeVar("T")

SHARED = ("neighbour", "distance", "next_distance")
"""The variables that are the same for every target."""


def require_one_target(train: Examples, what: str) -> None:
    if train.targets is not None:
        raise EverykError(f"{what} one target, and y has {train.targets.shape[1]}. Fit a model to each of them.")


def name_for(name: str, at: int) -> str:
    """Return the name of a variable for the target at a position. The first target's variables keep their names."""
    return name if not at or name in SHARED else f"{name}_{at}"


@dataclass(frozen=True, kw_only=True)
class _TargetInputs(TaskInputs):
    """A run's inputs, with one target's labels `held` in place of the first target's."""

    shared: TaskInputs

    @classmethod
    def of(cls, shared: TaskInputs, at: int) -> Self:
        label, pair, held = shared.vector("train_targets")[:, at], shared.vector("train_pair"), {}
        if label.dtype.kind == "f":
            held["distinct_targets"], label = np.unique(label, return_inverse=True)
        held |= {"train_label": label.astype(np.int32), "pair_label": np.empty(pair.max() + 1, np.int32)}
        held["pair_label"][pair] = label
        return cls(shared.budget, held, run_id=f"target {at}", shared=shared)

    def keep(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        return self.shared.keep((self.run_id, key), make, size)

    def vector(self, name: str) -> Array:
        return self.held[name][:] if name in self.held else self.shared.vector(name)


@dataclass(frozen=True, kw_only=True)
class EachTarget(BlockReduction):
    """Applies the reduction of `one` target, be it a prediction's or a sweep's, to each of `count` targets."""

    one: Any
    count: int

    @classmethod
    def around(cls, one: Any, train: Examples) -> Self:
        assert train.targets is not None
        votes = {field.name: getattr(one, field.name) for field in fields(Votes)}
        return cls(**votes, one=one, count=train.targets.shape[1])

    @classmethod
    def of_member(cls, data: StudyExamples, settings: Sweep, **own: Any) -> Self:
        one = (Numbers if data.train.is_regression else Classes).of_member(data, settings, **own)
        return cls.around(one, data.train)

    def for_all(self, by_name: Mapping[str, T]) -> dict[str, T]:
        """Repeat what is said of one target's variables for the variables of all."""
        return {name_for(name, at): each for at in range(self.count) for name, each in by_name.items()}

    @property
    def query_bytes(self) -> int:
        return int(self.count * self.one.query_bytes)

    @property
    def variables(self) -> dict[str, Output]:
        return self.for_all(self.one.variables)

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for at in range(self.count):
            inputs = split.inputs.keep(("target", at), partial(_TargetInputs.of, split.inputs, at))
            numbers = inputs.held.get("distinct_targets")
            one = self.one if numbers is None else replace(self.one, classes=numbers.shape[0])
            own = one(replace(split, inputs=inputs), queries, neighbours)
            values |= {name_for(name, at): each for name, each in own.items()}
        return values


class TargetsSweep(SweepStudy):
    """A sweep of the first target, which also has the variables of the others. `sweep_of_each` parts them."""

    def __init__(self, data: StudyData | GraphData, settings: Sweep) -> None:
        super().__init__(data, settings)
        each, layout = EachTarget.around(self.graph.reduction, data.train), self.layout
        self.graph, self._from_graph = replace(self.graph, reduction=each), each.for_all(layout.computed)
        self.layout = replace(layout, variables=each.for_all(layout.variables), computed=self._from_graph)


def sweep_of_each(sweep: xr.Dataset, train: Examples) -> list[xr.Dataset]:
    """Return an ordinary sweep for each target of the rows."""
    if (targets := train.targets) is None:
        return [sweep]
    truth, evaluated = "target" if train.is_regression else "label", train.row.searchsorted(sweep.example.values)
    first = sweep.drop_vars([name for name in sweep.data_vars if str(name)[-1].isdigit()])
    sweeps = []
    for at, column in enumerate(targets.T):
        own = {name: sweep[name_for(str(name), at)] for name in first.data_vars if name_for(str(name), at) in sweep}
        truths = {truth: column[evaluated], f"train_{truth}": column}
        sweeps.append(first.assign(own | {name: first[name].copy(data=each) for name, each in truths.items()}))
    return sweeps
