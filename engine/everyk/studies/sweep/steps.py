"""How a sweep runs: one neighbour graph, reduced to the verdict of every rule at every k."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError, option
from everyk.execution.inputs import TaskInputs
from everyk.execution.splits import Split, describe_folds, folds_of, with_own_folds
from everyk.execution.steps import Step
from everyk.options.choices import SCORES_OF_ALL_CLASSES, CustomRule, rule_checksums
from everyk.search.budget import Budget
from everyk.search.neighbours import Neighbours
from everyk.store.layout import Layout
from everyk.studies.base.approximation import with_recall
from everyk.studies.base.data import StudyData, StudyExamples, target_variable
from everyk.studies.base.given_graph import GivenGraph, GraphData
from everyk.studies.base.graph import NeighbourGraph
from everyk.studies.base.temporal import drop_earliest
from everyk.studies.base.validation import validate
from everyk.studies.base.votes import Votes
from everyk.studies.sweep import Sweep
from everyk.studies.sweep.few_shots import FewShots, resolve_shots
from everyk.voting.counts import copies_of, effective_size, shuffle_count, ties_to_text
from everyk.voting.rules import needs_next_neighbour
from everyk.voting.voters import Voters
from everyk.voting.votes import code_dtype
from everyk.voting.weights import RowWeights

DEFAULT_K = range(1, 52)


class SweepStudy:
    """A sweep of rows, which it searches, or of a neighbour graph that is at hand already."""

    def __init__(self, data: StudyData | GraphData, settings: Sweep) -> None:
        fold, self.shots = None, None
        self.graph: NeighbourGraph | GivenGraph
        if isinstance(data, GraphData):
            settings = _resolve_for_graph(data, settings)
            reduction = _reduction(data, settings, data.depth)
            self.graph = GivenGraph(data, reduction)
        else:
            settings, fold = _resolve_for_rows(data, settings)
            reduction = _reduction(data, settings, data.fewest_voters(fold))
            # If no fold has distances or class weights of its own, all folds share one search.
            refit = bool(settings.folds) and (data.metric_options.learns or settings.class_weight != "none")
            graph = NeighbourGraph(data, reduction, settings.folds, refit or data.copies_cross_folds)
            self.graph = with_recall(graph, settings.recall, settings.seed)
            self.shots = FewShots(data, settings) if settings.shots else None
        self.layout = _layout(data, settings, reduction, fold)
        self.arrays = data.arrays() | reduction.arrays(data) | ({} if fold is None else {"train_fold": fold})
        self._from_graph = self.layout.computed
        if shots := self.shots:
            known, computed = self.layout.known | shots.known, self.layout.computed | shots.computed
            self.layout, self.arrays = replace(self.layout, known=known, computed=computed), self.arrays | shots.arrays

    def chunks(self, budget: Budget) -> dict[str, int]:
        return self.graph.chunks(budget) | ({"draw": 1} if self.shots else {})

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        steps = self.graph.steps(inputs, replace(layout, computed=self._from_graph))
        return steps | (self.shots.steps(inputs, layout) if self.shots else {})


def _resolve_for_rows(data: StudyData, settings: Sweep) -> tuple[Sweep, Array | None]:
    """Check the settings and fill in their defaults. Return them, with each row's fold if there are folds."""
    train, fold, settings = data.train, None, with_own_folds(settings, data.train)
    if data.test and settings.folds:
        raise EverykError("Give either folds or a test set, not both.")
    if data.timed and settings.folds:
        raise EverykError(f"Give either folds or {option('time')}, not both: folds let later rows vote.")
    settings = resolve_shots(validate(settings, train, data.columns), data)
    k = drop_earliest(data, settings.k, DEFAULT_K) if data.timed else settings.k
    if settings.folds:
        fold = folds_of(train, settings.folds, settings.seed)
        data.note(*describe_folds(train, settings.folds))
    k = data.resolve_k(k, DEFAULT_K, data.most_k(fold))
    _describe_weights(data, k[-1])
    return settings.model_copy(update={"k": k}), fold


def _describe_weights(data: StudyData, k: int) -> None:
    if (weight := data.evaluated.weight) is not None:
        data.note(f"By their weights, the {len(weight):,} examples are worth {effective_size(weight):,.0f} equal ones.")
    if data.train.weight is not None and 1 < k <= np.median(copies_of(data.train.weight)):
        data.warn(
            f"A row fills as many of the k places as it weighs, so most rows fill all {k} alone. Unless "
            f"{option('sample_weight')} counts copies, divide the weights by their mean."
        )


def _resolve_for_graph(data: GraphData, settings: Sweep) -> Sweep:
    if settings.folds:
        raise EverykError(
            "A graph cannot be swept by folds, since a row's neighbours may lie in its own fold. "
            f"Leave {option('folds')} out, or sweep the rows themselves."
        )
    if settings.shots:
        raise EverykError(
            f"A graph does not hold the neighbours among a few rows. For {option('shots')}, sweep the rows."
        )
    settings = validate(settings, data.train, data.columns)
    return settings.model_copy(
        update={"k": data.resolve_k(settings.k, DEFAULT_K, needs_next_neighbour(settings.rules))}
    )


def _reduction(data: StudyExamples, settings: Sweep, rows: int) -> "_SweepReduction":
    """`rows` is the number of neighbours that every example has."""
    assert settings.k
    reduction = _ClassSweep if data.train.target_kind == "classes" else _NumberSweep
    return replace(reduction.of(data, settings, settings.k, settings.rules), listed=min(settings.k[-1], rows))


def _layout(data: StudyData | GraphData, settings: Sweep, reduction: "_SweepReduction", fold: Array | None) -> Layout:
    train, examples = data.train, len(data.evaluated)
    if own_rules := rule_checksums(settings.rules):
        data.resolved = data.resolved | {"own_rules": own_rules}
    if fold is None:
        fold = np.zeros(examples, np.int32) if data.test else np.arange(examples, dtype=np.int32)
    known = {
        "k": np.array(reduction.k),
        "rule": np.array(settings.rules),
        "nth": np.arange(1, reduction.listed + 1),
        "train_row": train.row,
        **target_variable(train, "train_"),
        "train_id": train.id,
        "train_first_copy": data.train_first_copy if data.test else None,
        "sample_weight": data.evaluated.weight,
        "train_weight": train.weight,
        "fold": fold,
        **({"time": data.evaluated.time, "train_time": train.time} if data.timed else {}),
        "train_group": train.group if data.timed and data.grouped else None,
        **data.overview(),
        **reduction.known(),
    }
    evaluation = "test" if data.test else "folds" if settings.folds else "time" if data.timed else "leave-one-out"
    return data.layout(settings, evaluation, known, reduction.computed)


@dataclass(frozen=True)
class _SweepReduction(Votes):
    """What the sweeps of classes and of numbers share: both keep each example's neighbours."""

    listed: int = 0
    """The neighbours that are kept: the largest k, unless fewer rows fill that many places by their weights."""

    @property
    def computed(self) -> dict[str, Any]:
        """The type of each variable that it returns."""
        return {"neighbour": np.int32, "distance": np.float64}

    def known(self) -> dict[str, Array]:
        """Return the coordinates that only its variables need."""
        return {}

    def arrays(self, data: StudyExamples) -> dict[str, Array]:
        """Return the arrays that only its tasks read."""
        return {}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        k = self.listed
        return {"neighbour": split.row_numbers(neighbours.row[:, :k]), "distance": neighbours.distance[:, :k]}


class _NumberSweep(_SweepReduction):
    @property
    def computed(self) -> dict[str, Any]:
        return {"estimate": np.float64} | super().computed

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        return {"estimate": self.estimate(split, neighbours)} | super().__call__(split, queries, neighbours)


class _ClassSweep(_SweepReduction):
    """Besides the verdicts, this keeps what tables need to let the stored neighbours vote again.

    That is the distance to the next neighbour for kernels, and the classes of further ties for the scores that need
    every class's fraction of the vote. A store cannot keep a user's function, so such a rule votes on shuffled labels
    now.
    """

    @property
    def own_rules(self) -> tuple[str, ...]:
        return tuple(rule for rule in self.rules if isinstance(rule, CustomRule))

    @property
    def keeps_ties(self) -> bool:
        return self.classes > 2 and getattr(self.settings, "score", None) in SCORES_OF_ALL_CLASSES

    @property
    def shuffles(self) -> range:
        """Shuffle 0 leaves the labels as they are."""
        return range(1 + shuffle_count(self.examples))

    @property
    def query_bytes(self) -> int:
        return super().query_bytes + len(self.k) * (8 * self.sees_next + 2 * len(self.shuffles) * len(self.own_rules))

    @property
    def computed(self) -> dict[str, Any]:
        types = {"correct": bool, "predicted": code_dtype(self.classes), "support": np.float64} | super().computed
        types |= {"next_distance": np.float64} if self.sees_next else {}
        types |= {"tied_classes": object} if self.keeps_ties else {}
        types |= {"tied_weights": object} if self.keeps_ties and self.pairs else {}
        return types | ({"shuffled": bool} if self.own_rules else {})

    def known(self) -> dict[str, Array]:
        return {"own_rule": np.array(self.own_rules), "shuffle": np.array(self.shuffles)} if self.own_rules else {}

    def arrays(self, data: StudyExamples) -> dict[str, Array]:
        if not self.own_rules:
            return {}
        rng, sets = np.random.default_rng(self.settings.seed), {"train": data.train, "test": data.test}
        return {f"{name}_shuffled": rng.permutation(examples.label) for name, examples in sets.items() if examples}

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        rows = self.rows_of(split)
        label, voters = split.of_queries("label", queries), self.voters(neighbours, rows)
        verdicts = self.count_votes(split, queries, voters, label)
        values = super().__call__(split, queries, neighbours) | {
            "correct": verdicts.predicted == label[:, None, None],
            "predicted": verdicts.predicted.astype(code_dtype(self.classes)),
            "support": verdicts.support,
        }
        if self.sees_next:
            values["next_distance"] = np.stack([voters.after(k) for k in self.k], axis=1)
        if self.keeps_ties:
            values["tied_classes"] = ties_to_text(voters.further_ties)
        if self.keeps_ties and self.pairs:
            values["tied_weights"] = ties_to_text(voters.further_weight)
        if self.own_rules:
            row = (rows.repeat(neighbours) if isinstance(rows, RowWeights) else neighbours).row[:, : self.k[-1]]
            by_position = Voters(split.rows[row], voters.distance, weight=voters.weight)
            correct = [self._correct_if_shuffled(split, queries, by_position, shuffle) for shuffle in self.shuffles]
            values["shuffled"] = np.stack(correct, axis=-1)
        return values

    def _correct_if_shuffled(self, split: Split, queries: Array, voters: Voters, shuffle: int) -> Array:
        """Tell, by (query, k, own rule), whether the vote is right in one shuffle of the labels, under `ties=order`.

        The `voters` have their positions in the training matrix for labels.
        """

        def labels(matrix: str, rows: Array) -> Array:  # Each shuffle is one permutation, rotated.
            vector = split.inputs.vector(f"{matrix}_{'shuffled' if shuffle else 'label'}")
            return vector.take(rows + shuffle, mode="wrap")

        label, voters = labels(split.source, queries), replace(voters, label=labels("train", voters.label))
        votes = replace(self, settings=self.settings.model_copy(update={"ties": "order"}), rules=self.own_rules)
        return np.asarray(votes.count_votes(split, queries, voters, label).predicted == label[:, None, None])
