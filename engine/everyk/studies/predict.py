"""Classifying rows that have no label, with one k and one rule."""

from dataclasses import replace

import numpy as np

from everyk.arrays import Array
from everyk.options.studies import Sweep
from everyk.schema import VARIABLES, Variable
from everyk.search.neighbours import Neighbours
from everyk.studies.fitted_classifier import FittedClassifier, Votes
from everyk.studies.neighbour_graph import NeighbourGraph
from everyk.studies.study_data import StudyData
from everyk.studies.training_rows import TrainingRows

_ANSWERS = {
    "predicted": Variable(("example",), "the predicted class, as a position in class_name; -1 where undecided"),
    "probability": Variable(("example", "class_name"), "the class's share of the vote"),
    "distance": Variable(("example",), "the distance to the nearest training row"),
}


class PredictStudy:
    """`settings` names one k and one rule, and the data's test set is the batch."""

    def __init__(self, data: StudyData, settings: Sweep) -> None:
        self.data, self.settings, self.arrays = data, settings, data.arrays()
        self.k = data.k_within(settings.k, range(1, 2), len(data.train) - data.most_excluded())
        layout = data.layout(settings, "test", {}, {"probability": np.float64, "distance": np.float64})
        self.layout = replace(
            layout, variables=VARIABLES["sweep"] | _ANSWERS, computed={name: layout.computed[name] for name in _ANSWERS}
        )
        graph = NeighbourGraph(data, Answers(settings, self.k, settings.rules, data.classes))
        self.chunks, self.steps = graph.chunks, graph.steps


class Answers(Votes):
    """The reduction of a prediction."""

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + 8 * self.classes

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        verdicts = FittedClassifier(training, self).vote(found, source, asked, shares=True)
        return {
            "predicted": verdicts.predicted[:, 0, 0],
            "probability": verdicts.shares,
            "distance": found.distance[:, 0],
        }
