"""The sweep: every k under every rule, from one search or from a neighbour graph."""

from dataclasses import replace

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.execution.enough_past import keep_enough_past
from everyk.execution.folds import folds_of, note_small_classes, with_own_folds
from everyk.execution.steps import Step
from everyk.execution.task_inputs import TaskInputs
from everyk.options.choices import rule_checksums
from everyk.search.budget import Budget
from everyk.store.layout import Layout
from everyk.studies.base.answers import REDUCTIONS, Answering
from everyk.studies.base.neighbour_graph import NeighbourGraph
from everyk.studies.base.study_data import StudyData
from everyk.studies.base.study_examples import StudyExamples, targets_of
from everyk.studies.base.validation import validate
from everyk.studies.sweep import Sweep
from everyk.studies.sweep.few_shots import FewShots, with_repeats
from everyk.studies.sweep.given_graph import GivenGraph
from everyk.studies.sweep.graph_data import GraphData
from everyk.voting.rules import sees_next

DEFAULT_K = range(1, 52)


class SweepStudy:
    def __init__(self, data: StudyData, settings: Sweep) -> None:
        train, test, fold, settings = data.train, data.test, None, with_own_folds(settings, data.train)
        if test and settings.folds:
            raise EverykError("Give either folds or a test set, not both.")
        if data.timed and settings.folds:
            raise EverykError("Give either folds or --time, not both: folds let later rows vote.")
        settings = with_repeats(validate(settings, train, data.columns), data)
        if data.timed:
            settings = settings.model_copy(update={"k": keep_enough_past(data, settings.k, DEFAULT_K)})
        self.arrays = data.arrays()
        if settings.folds:
            self.arrays["train_fold"] = fold = folds_of(train, settings.folds, settings.seed)
            note_small_classes(train, settings.folds, data.note)
        k = data.k_within(settings.k, DEFAULT_K, len(train) - data.most_excluded(fold))
        answers = _answers(data, settings := settings.model_copy(update={"k": k}), k)
        self.shots = FewShots(data, settings) if settings.shots else None
        self.layout = self._own = _layout(data, settings, answers, data.overview(), fold)
        self.arrays |= answers.arrays(data)
        # If no fold has distances or class weights of its own, all folds share one search.
        refit = bool(settings.folds) and (data.metric_options.learns or settings.class_weight != "none")
        self.graph = NeighbourGraph(data, answers, settings.folds, refit)
        if shots := self.shots:
            known, computed = self.layout.known | shots.known, self.layout.computed | shots.computed
            self.layout, self.arrays = replace(self.layout, known=known, computed=computed), self.arrays | shots.arrays

    def chunks(self, budget: Budget) -> dict[str, int]:
        return self.graph.chunks(budget) | ({"draw": 1} if self.shots else {})

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        steps = self.graph.steps(inputs, replace(layout, computed=self._own.computed))
        return steps | (self.shots.steps(inputs, layout) if self.shots else {})


class GraphSweepStudy:
    def __init__(self, data: GraphData, settings: Sweep) -> None:
        if settings.folds:
            raise EverykError(
                "A graph cannot be swept by folds, since a row's neighbours may lie in its own fold. "
                "Leave --folds out, or sweep the rows themselves."
            )
        if settings.shots:
            raise EverykError("A graph does not hold the neighbours among a few rows. For --shots, sweep the rows.")
        settings = validate(settings, data.train, data.columns)
        k = data.k_within(settings.k, DEFAULT_K, sees_next(settings.rules))
        answers = _answers(data, settings := settings.model_copy(update={"k": k}), k)
        self.layout, self.arrays = _layout(data, settings, answers, data.overview()), data.arrays()
        self.arrays |= answers.arrays(data)
        graph = GivenGraph(data, answers)
        self.chunks, self.steps = graph.chunks, graph.steps


def _answers(data: StudyExamples, settings: Sweep, k: tuple[int, ...]) -> Answering:
    return REDUCTIONS[data.train.target_kind].sweep.of(data, settings, k, settings.rules)


def _layout(
    data: StudyExamples, settings: Sweep, answers: Answering, overview: dict[str, Array], fold: Array | None = None
) -> Layout:
    train, test, k = data.train, data.test, answers.k
    if own := rule_checksums(settings.rules):
        data.resolved = data.resolved | {"own_rules": own}
    if fold is None:
        fold = np.zeros(len(data.evaluated), np.int32) if test else np.arange(len(data.evaluated), dtype=np.int32)
    known = {
        "k": np.array(k),
        "rule": np.array(settings.rules),
        "nth": np.arange(1, k[-1] + 1),
        "train_row": train.row,
        **targets_of(train, "train_"),
        "train_id": train.id,
        "fold": fold,
        **({"time": data.evaluated.time, "train_time": train.time} if data.timed else {}),
        "train_group": train.group if data.timed and data.grouped else None,
        **overview,
        **answers.known(),
    }
    evaluation = "test" if test else "folds" if settings.folds else "time" if data.timed else "leave-one-out"
    return data.layout(settings, evaluation, known, answers.computed)
