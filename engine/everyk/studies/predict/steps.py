"""How a prediction runs: the batch is the test set, and its neighbours vote at one k under one rule.

A prediction from a tuning runs once for each member of the blend, and averages their answers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from everyk.arrays import Array
from everyk.data.examples import Examples
from everyk.execution.run import execute
from everyk.execution.schedulers import Progress
from everyk.execution.splits import Split
from everyk.options.running import Running
from everyk.schema import Variable
from everyk.scoring.runs import Run
from everyk.search.neighbours import Neighbours
from everyk.studies.base.data import StudyData
from everyk.studies.base.graph import NeighbourGraph
from everyk.studies.base.validation import validate
from everyk.studies.base.votes import Votes
from everyk.studies.sweep import Sweep
from everyk.studies.tune.blends import blend_answers, winning_class
from everyk.studies.tune.tables import blend_members
from everyk.voting.votes import code_dtype

VARIABLES = {
    "predicted": Variable(("example",), "the predicted class, as a position in class_name; -1 where undecided"),
    "probability": Variable(("example", "class_name"), "the class's share of the vote"),
    "estimate": Variable(("example",), "the estimate of the target"),
    "distance": Variable(("example",), "the distance to the nearest training row"),
    "closeness": Variable(("example", "class_name"), "from 1 for the class of the nearest row, to 0 for a far class"),
    "spread": Variable(("example",), "how far the neighbours' targets lie from the estimate"),
    "voter": Variable(("example", "nth"), "a neighbour's position among the training rows"),
    "voter_distance": Variable(("example", "nth"), "the distance to that neighbour"),
    "weight": Variable(("example", "nth"), "that neighbour's share of the vote"),
    "voters": Variable(("example",), "the rows that vote: k, and any that tie with the k-th"),
}
"""The variables that the reductions of a prediction may return."""
AVERAGED = ("estimate", "spread", "probability", "closeness")
"""The variables in which a blend takes the mean of its members."""
CLASS_DEPTH, NUMBER_DEPTH = 64, 32
"""The calibration features look at this many neighbours, unless k is larger."""

MakeReduction = Callable[[StudyData, Sweep, tuple[int, ...], tuple[str, ...]], "PredictReduction"]


@dataclass(frozen=True)
class Predictor:
    """A training set and a batch, with the settings that were chosen for them."""

    members: list[tuple[StudyData, Sweep]]
    """One member, or those of a tuning's blend with the winner first. Each one's settings name one k and one rule."""
    running: Running
    progress: Progress | None = None

    @property
    def data(self) -> StudyData:
        return self.members[0][0]

    @property
    def blank(self) -> Array:
        """The rows of the batch that get no answer, as they have no feature. A gap that is a category is a feature."""
        data, settings = self.members[0]
        return data.profiles[-1].blank[: 0 if settings.missing == "category" else None]

    def on(self, train: Examples, batch: Examples) -> "Predictor":
        """Return a predictor with the same settings on other rows."""
        origin = self.data.origin
        return replace(
            self, members=[(StudyData(train, batch, each, origin, quiet=True), each) for _, each in self.members]
        )

    def run_members(self, reduction: MakeReduction | None = None) -> list[xr.Dataset]:
        """Return each member's result for the batch, or in a dry run what each would need."""
        studies = [(PredictStudy(data, settings, reduction), None) for data, settings in self.members]
        return execute(studies, self.running, self.progress)

    def answers(self, reduction: MakeReduction | None = None) -> xr.Dataset:
        """Return the blend of the members' results, with the winner's distances; in a dry run, the winner's needs."""
        winner, *others = results = self.run_members(reduction)
        if self.running.dry_run or not others:
            return winner
        means = {
            name: blend_answers([result[name].values for result in results]) for name in AVERAGED if name in winner
        }
        if "probability" in means:
            means["predicted"] = winning_class(means["probability"], winner.predicted.values)
        return winner.assign({name: winner[name].copy(data=values) for name, values in means.items()})


def member_settings(tuning: xr.Dataset, settings: Sweep, given: Mapping[str, Any]) -> list[Sweep]:
    """Return the settings of each member of a tuning's blend, the winner first. What is `given` holds for all."""
    chosen = (
        member | {name: given[name] for name in member.keys() & given.keys()} for member in blend_members(Run(tuning))
    )
    return [
        settings.model_copy(update={"k": (each.pop("k"),), "rules": (each.pop("rule"),), **each}) for each in chosen
    ]


class PredictStudy:
    """The run of one member. By default its reduction is the plain prediction of classes or of numbers."""

    def __init__(self, data: StudyData, settings: Sweep, reduction: MakeReduction | None = None) -> None:
        settings, self.arrays = validate(settings, data.train, data.columns), data.arrays()
        k = data.resolve_k(settings.k, range(1, 2), data.fewest_voters())
        plain = _Classes if data.train.target_kind == "classes" else _Numbers
        votes = (reduction or plain.of)(data, settings, k, settings.rules)
        layout = data.layout(settings, "test", votes.known(), votes.computed)
        computed = {name: layout.computed[name] for name in votes.computed}
        self.layout = replace(layout, variables={**layout.variables, **VARIABLES}, computed=computed)
        graph = NeighbourGraph(data, votes)
        self.chunks, self.steps = graph.chunks, graph.steps


class PredictReduction(Votes, ABC):
    """What a prediction makes of a block's neighbours."""

    @property
    @abstractmethod
    def computed(self) -> dict[str, Any]:
        """The type of each variable that it returns."""

    def known(self) -> dict[str, Array]:
        """Return the coordinates that only its variables need."""
        return {}

    @abstractmethod
    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]: ...


class _Classes(PredictReduction):
    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 8 * self.classes

    @property
    def computed(self) -> dict[str, Any]:
        return {"predicted": code_dtype(self.classes), "probability": np.float64, "distance": np.float64}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        verdicts, nearest = self.classify(split, queries, neighbours, shares=True), neighbours.distance[:, 0]
        return {"predicted": verdicts.predicted[:, 0, 0], "probability": verdicts.shares, "distance": nearest}


class _Numbers(PredictReduction):
    @property
    def computed(self) -> dict[str, Any]:
        return {"estimate": np.float64, "distance": np.float64}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        return {"estimate": self.estimate(split, neighbours)[:, 0, 0], "distance": neighbours.distance[:, 0]}


class ClassesWithCloseness(_Classes):
    """Adds the calibration feature `closeness`: the `_nearness` of each class's nearest row."""

    @property
    def depth(self) -> int:
        return max(super().depth, CLASS_DEPTH)

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 8 * self.classes + 32 * self.depth

    @property
    def computed(self) -> dict[str, Any]:
        return super().computed | {"closeness": np.float64}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        closeness, label = np.zeros((len(queries), self.classes)), split.vector("train_label")[neighbours.row]
        np.maximum.at(closeness, (np.arange(len(queries))[:, None], label), _nearness(neighbours))
        return super().__call__(split, queries, neighbours) | {"closeness": closeness}


class NumbersWithSpread(_Numbers):
    """Adds the calibration feature `spread`: the root mean square of the neighbours' targets about the estimate.

    The neighbours are weighted by `_nearness`. If all are equally far, all count alike, and so do further tied rows.
    """

    @property
    def depth(self) -> int:
        return max(super().depth, NUMBER_DEPTH)

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 48 * self.depth

    @property
    def computed(self) -> dict[str, Any]:
        return super().computed | {"spread": np.float64}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        answers, targets = super().__call__(split, queries, neighbours), split.inputs.vector("distinct_targets")
        estimate, weight, ties = answers["estimate"], _nearness(neighbours), neighbours.ties.tocoo()
        equally_far: Array = weight[:, 0] == 0
        weight[equally_far], tied = neighbours.row[equally_far] >= 0, ties.data * equally_far[ties.row]
        deviation = targets[split.vector("train_label")[neighbours.row]] - estimate[:, None]
        squares = (weight * deviation**2).sum(axis=1)
        squares += np.bincount(ties.row, tied * (targets[ties.col] - estimate[ties.row]) ** 2, len(queries))
        total = weight.sum(axis=1) + np.bincount(ties.row, tied, len(queries))
        return answers | {"spread": np.sqrt(squares / total)}


def _nearness(neighbours: Neighbours) -> Array:
    """Weigh neighbours from 1 at the nearest to 0 at the last, so it does not matter which tied rows are listed."""
    distance = np.minimum(neighbours.distance, np.finfo(float).max)
    lead = (np.where(neighbours.row < 0, 0, distance).max(axis=1, keepdims=True) - distance).clip(0)
    return np.asarray(np.divide(lead, lead[:, :1], out=np.zeros_like(lead), where=lead[:, :1] > 0))
