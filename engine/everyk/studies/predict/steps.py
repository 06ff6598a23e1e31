"""Predicting the classes or numbers of new rows, with one k and one rule."""

from collections.abc import Callable
from dataclasses import replace

from everyk.registry import study_named
from everyk.studies.base.answers import ANSWERS, REDUCTIONS, Answering
from everyk.studies.base.neighbour_graph import NeighbourGraph
from everyk.studies.base.study_data import StudyData
from everyk.studies.base.validation import validate
from everyk.studies.sweep import Sweep


class PredictStudy:
    """`settings` names one k and one rule, and the data's test set is the batch.

    `reduction` takes the arguments of `Answering.of`. By default it is that of the target's prediction.
    """

    def __init__(self, data: StudyData, settings: Sweep, reduction: Callable[..., Answering] | None = None) -> None:
        settings, self.arrays = validate(settings, data.train, data.columns), data.arrays()
        k = data.k_within(settings.k, range(1, 2), len(data.train) - data.most_excluded())
        answers = (reduction or REDUCTIONS[data.train.target_kind].prediction.of)(data, settings, k, settings.rules)
        layout = data.layout(settings, "test", answers.known(), answers.computed)
        computed = {name: layout.computed[name] for name in answers.computed}
        self.layout = replace(layout, variables=study_named("sweep").variables | ANSWERS, computed=computed)
        graph = NeighbourGraph(data, answers)
        self.chunks, self.steps = graph.chunks, graph.steps
