"""The sweep: every k under every rule, from one search."""

import numpy as np

from everyk.arrays import Array
from everyk.cluster.blas import one_blas_thread
from everyk.errors import EverykError
from everyk.options.studies import Sweep
from everyk.search.neighbours import Neighbours
from everyk.studies.fitted_classifier import FittedClassifier, Votes
from everyk.studies.folds import note_small_classes, stratified_folds
from everyk.studies.neighbour_graph import NeighbourGraph
from everyk.studies.projection import principal_components
from everyk.studies.study_data import StudyData
from everyk.studies.training_rows import TrainingRows
from everyk.voting.votes import code_dtype


class SweepStudy:
    def __init__(self, data: StudyData, settings: Sweep) -> None:
        train, test, examples = data.train, data.test, data.evaluated
        if test and settings.folds:
            raise EverykError("Give either folds or a test set, not both.")
        self.data, self.arrays = data, data.arrays()
        if settings.folds:
            self.arrays["train_fold"] = fold = stratified_folds(train, settings.folds, settings.seed)
            note_small_classes(train, settings.folds, data.note)
        else:
            fold = np.zeros(len(test), np.int32) if test else np.arange(len(train), dtype=np.int32)
        self.k = data.k_within(
            settings.k, range(1, 52), len(train) - data.most_excluded(fold if settings.folds else None)
        )
        self.settings = settings.model_copy(update={"k": self.k})
        profile = data.profiles[-1]
        with one_blas_thread():
            projection = principal_components(data.metric, profile.sampled)
        known = {
            "k": np.array(self.k),
            "rule": np.array(settings.rules),
            "nth": np.arange(1, self.k[-1] + 1),
            "train_row": train.row,
            "train_label": train.label,
            "train_id": train.id,
            "fold": fold,
            "first_copy": examples.row[profile.first_copy],
            "sample": examples.row[profile.sample],
            "projection": projection,
        }
        computed = {"support": np.float64, "neighbour": np.int32, "distance": np.float64}
        evaluation = "test" if test else "folds" if settings.folds else "leave-one-out"
        self.layout = data.layout(self.settings, evaluation, known, computed)
        # If no fold has distances or class weights of its own, all folds share one search.
        refit = bool(settings.folds) and (data.metric_options.learns or settings.class_weight != "none")
        votes = EveryVote(self.settings, self.k, settings.rules, data.classes)
        graph = NeighbourGraph(data, votes, settings.folds, refit)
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
