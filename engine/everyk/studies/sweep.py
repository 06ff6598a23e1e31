"""The sweep: every k under every rule, from one search or from a neighbour graph."""

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.options.studies import Sweep
from everyk.search.neighbours import Neighbours
from everyk.store.layout import Layout
from everyk.studies.fitted_classifier import FittedClassifier, Votes
from everyk.studies.folds import note_small_classes, stratified_folds
from everyk.studies.given_graph import GivenGraph
from everyk.studies.graph_data import GraphData
from everyk.studies.neighbour_graph import NeighbourGraph
from everyk.studies.study_data import StudyData
from everyk.studies.study_examples import StudyExamples
from everyk.studies.training_rows import TrainingRows
from everyk.voting.votes import code_dtype

DEFAULT_K = range(1, 52)


class SweepStudy:
    def __init__(self, data: StudyData, settings: Sweep) -> None:
        train, test, fold = data.train, data.test, None
        if test and settings.folds:
            raise EverykError("Give either folds or a test set, not both.")
        self.data, self.arrays = data, data.arrays()
        if settings.folds:
            self.arrays["train_fold"] = fold = stratified_folds(train, settings.folds, settings.seed)
            note_small_classes(train, settings.folds, data.note)
        self.k = data.k_within(settings.k, DEFAULT_K, len(train) - data.most_excluded(fold))
        self.settings = settings.model_copy(update={"k": self.k})
        self.layout = _layout(data, self.settings, self.k, data.overview(), fold)
        # If no fold has distances or class weights of its own, all folds share one search.
        refit = bool(settings.folds) and (data.metric_options.learns or settings.class_weight != "none")
        votes = EveryVote(self.settings, self.k, settings.rules, data.classes)
        graph = NeighbourGraph(data, votes, settings.folds, refit)
        self.chunks, self.steps = graph.chunks, graph.steps


class GraphSweepStudy:
    def __init__(self, data: GraphData, settings: Sweep) -> None:
        if settings.folds:
            raise EverykError(
                "A graph cannot be swept by folds, since a row's neighbours may lie in its own fold. "
                "Leave --folds out, or sweep the rows themselves."
            )
        k = data.k_within(settings.k, DEFAULT_K)
        settings, self.arrays = settings.model_copy(update={"k": k}), data.arrays()
        self.layout = _layout(data, settings, k, data.overview())
        graph = GivenGraph(data, EveryVote(settings, k, settings.rules, data.classes))
        self.chunks, self.steps = graph.chunks, graph.steps


class EveryVote(Votes):
    """The reduction of a sweep."""

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        verdicts = FittedClassifier(training, self).vote(found, source, asked)
        return {
            "correct": verdicts.predicted == training.inputs.vector(f"{source}_label")[asked, None, None],
            "predicted": verdicts.predicted.astype(code_dtype(self.classes)),
            "support": verdicts.support,
            "neighbour": training.numbers(found.row),
            "distance": found.distance,
        }


def _layout(
    data: StudyExamples, settings: Sweep, k: tuple[int, ...], overview: dict[str, Array], fold: Array | None = None
) -> Layout:
    train, test = data.train, data.test
    if fold is None:
        fold = np.zeros(len(test), np.int32) if test else np.arange(len(train), dtype=np.int32)
    known = {
        "k": np.array(k),
        "rule": np.array(settings.rules),
        "nth": np.arange(1, k[-1] + 1),
        "train_row": train.row,
        "train_label": train.label,
        "train_id": train.id,
        "fold": fold,
        **overview,
    }
    computed = {"support": np.float64, "neighbour": np.int32, "distance": np.float64}
    return data.layout(settings, "test" if test else "folds" if settings.folds else "leave-one-out", known, computed)
