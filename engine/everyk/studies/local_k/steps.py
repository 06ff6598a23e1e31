"""Can k be predicted per example? Each predictor learns on the training rows of a fold, and chooses for the rest."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.execution.folds import folds_of, note_small_classes, with_own_folds
from everyk.execution.plans import Plan, neighbours_key, plan_for
from everyk.execution.splits import BlockSearch, TrainingRows
from everyk.execution.steps import Cost, Step
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.fitted import FittedMetric
from everyk.metrics.fitting import MetricOptions
from everyk.search.backends.backend import SearchSize
from everyk.search.budget import Budget
from everyk.search.neighbours import Neighbours
from everyk.store.layout import Layout
from everyk.studies.base.fitted_classifier import FittedClassifier, Votes
from everyk.studies.base.study_data import StudyData
from everyk.studies.base.validation import check_rules
from everyk.studies.local_k import LocalK, predictors
from everyk.studies.local_k.meta_features import meta_features
from everyk.studies.local_k.predictors import DEPTH, SAMPLE, MetaFeatures, Model, Training
from everyk.voting.rules import sees_next

SAMPLE_VALUES = 1 << 23
"""On wide data, predictors see fewer rows, so that a fit holds at most this many feature values."""
FIT_BYTES = 1 << 24
"""What a predictor takes besides copies of its training rows, such as the terms of a polynomial."""


class LocalKStudy:
    def __init__(self, data: StudyData, settings: LocalK) -> None:
        train, settings = data.train, with_own_folds(settings, data.train)
        if data.test:
            raise EverykError("local-k tests on its own folds, and takes no test set.")
        if train.fold is not None and settings.repeats > 1:
            raise EverykError("Each repeat needs new folds, and --fold-column gives one set. Leave --repeats out.")
        predictors.check_available(settings.predictors)
        check_rules([settings.rule], train, data.columns)
        folds = np.array([folds_of(train, settings.folds, settings.seed, repeat) for repeat in range(settings.repeats)])
        note_small_classes(train, settings.folds, data.note)
        self.voters = min(_fewest_voters(fold, train.group) for fold in folds)
        self.k = data.k_within(settings.k, range(1, 52, 2), self.voters - sees_next([settings.rule]))
        self.names = tuple(dict.fromkeys(("fixed", "oracle", *settings.predictors)))
        self.data, self.settings = data, settings.model_copy(update={"k": self.k, "predictors": self.names})
        self.arrays = data.arrays() | {f"fold{repeat}": fold for repeat, fold in enumerate(folds)}
        known: dict[str, Array | None] = {
            "repeat": np.arange(settings.repeats),
            "predictor": np.array(self.names),
            "fold": folds,
        }
        self.layout = data.layout(self.settings, "folds", known, {"chosen_k": np.int32})
        self.votes = Votes.of(data, self.settings, self.k, (settings.rule,))
        self.depth = max(self.votes.depth, min(DEPTH, self.voters))
        self.backend = cache(partial(data.backend, self._size(len(train), self.depth), None))
        """For a device."""
        self.query_bytes = self.votes.query_bytes + 24 * data.d + 28 * self.depth + 24 * len(self.names)

    def chunks(self, budget: Budget) -> dict[str, int]:
        size = self._size(len(self.data.train), self.depth)
        return {"repeat": 1, "example": self.data.block_rows(budget, size, self.backend("cpu"), self.query_bytes, 0)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, settings, block = self.data, self.settings, layout.chunks["example"]
        n, exclusion = len(data.train), "group" if data.grouped else None
        backend = self.backend(inputs.budget.device)
        training = TrainingRows(inputs, backend, data.many_duplicates, self.votes.tie_labels, exclusion)
        everyone = _Fold(training, self.votes, data.metric_options, n, block, self.names)
        blocks, steps = range(math.ceil(n / block)), dict[str, Step]()
        if settings.protocol == "lookup":
            plan = self._plan(inputs, SearchSize(n, n, data.d, self.votes.depth, symmetric=True), block, 1)
            steps |= plan.steps("all", BlockSearch(training, "train", everyone.rows, data.metric))
            cost = Cost(block * self.query_bytes, 4 * block * len(self.k))
            for at in blocks:
                steps[f"lookup-{at}"] = Step(
                    partial(everyone.look_up, at), cost, (neighbours_key("all", at),), saved=True
                )
        for repeat in range(settings.repeats):
            for number in range(settings.folds):
                fold = replace(everyone, training=replace(training, without=(f"fold{repeat}", number)))
                steps |= self._fold_steps(fold, f"{repeat}-{number}", blocks)
            for at in blocks:
                tests = tuple(f"test-{repeat}-{number}-{at}" for number in range(settings.folds))
                writes = tuple(layout.chunk(name, repeat=repeat, example=at) for name in layout.computed)
                steps[f"block-{repeat}-{at}"] = Step(_gathered, Cost(64 * block * len(self.names)), tests, writes)
        return steps

    def _fold_steps(self, fold: "_Fold", tag: str, blocks: range) -> dict[str, Step]:
        """Fit the metrics, learn which k are good for the training rows, fit the predictors, and test them."""
        data, settings, lookup = self.data, self.settings, self.settings.protocol == "lookup"
        rows = self._size(0, 0).rows
        sampled, held_out = min(rows, _sample_size(data.d)), fold.n - rows
        metric, plain, training, models = (f"{name}-{tag}" for name in ("metric", "plain", "training", "models"))
        steps = {
            metric: Step(partial(fold.training.fit, fold.options), data.fitting_cost(tag)),
            plain: Step(fold.plain_metric, data.fitting_cost(tag), (metric,)),
        }
        searches = {"sample": (fold.sampled, sampled, self.depth), "test": (fold.held_out, held_out, self.depth)}
        if not lookup and fold.n > _sample_size(data.d):
            searches["rest"] = (fold.unsampled, max(1, rows - sampled), self.votes.depth)
        for name, (asked, queries, depth) in searches.items():
            size, side_by_side = self._size(queries, depth), settings.folds * settings.repeats
            plan = self._plan(fold.training.inputs, size, fold.block, side_by_side)
            search, after = BlockSearch(fold.training, "train", asked), (models if name == "test" else plain,)
            steps |= plan.steps(f"{name}-{tag}", search, (metric,), tag, after)
        good_bytes, tested = rows * len(self.k), math.ceil(held_out / len(blocks))
        learned, enemies = (
            sampled * (12 * self.depth + 8 * data.d) + good_bytes,
            plan.work.searching(1, rows).memory,
        )
        learning = Cost(fold.block * self.query_bytes + enemies, learned // len(blocks))
        testing = Cost(2 * tested * self.query_bytes + good_bytes + enemies, 17 * tested * len(self.names))
        for at in blocks:
            rest = (neighbours_key(f"rest-{tag}", at),) if "rest" in searches else ()
            lookups = (f"lookup-{at}",) if lookup else ()
            needs = (metric, plain, neighbours_key(f"sample-{tag}", at), *lookups, *rest)
            steps[f"learn-{tag}-{at}"] = Step(partial(fold.learn, at), learning, needs, saved=True)
            needs = (metric, plain, neighbours_key(f"test-{tag}", at), models, *lookups)
            steps[f"test-{tag}-{at}"] = Step(partial(fold.test, at), testing, needs, saved=True)
        steps[training] = Step(fold.joined, Cost(2 * learned, learned), tuple(f"learn-{tag}-{at}" for at in blocks))
        fitting = Cost(3 * learned + 16 * sampled * len(self.k) + FIT_BYTES)
        fits = {
            f"fit-{tag}-{name}": Step(partial(predictors.fit, name), fitting, (training,))
            for name in self.names
            if name != "oracle"
        }
        return steps | fits | {models: Step(_trained, Cost(learned, good_bytes), (training, *fits))}

    def _size(self, queries: int, depth: int) -> SearchSize:
        n = len(self.data.train)
        return SearchSize(queries, n - math.ceil(n / self.settings.folds), self.data.d, depth)

    def _plan(self, inputs: TaskInputs, size: SearchSize, block: int, searches: int) -> Plan:
        blocks = math.ceil(len(self.data.train) / block)
        return plan_for(self.data.workload(inputs, size, self.backend(inputs.budget.device), blocks, block, searches))


def _fewest_voters(fold: Array, group: Array | None) -> int:
    """The fewest rows that may vote for a training row, in any fold."""
    largest = [1 if group is None else np.bincount(group[fold != number]).max() for number in range(fold.max() + 1)]
    return int((len(fold) - np.bincount(fold) - largest).min())


def _sample_size(columns: int) -> int:
    return min(SAMPLE, max(1000, SAMPLE_VALUES // columns))


Trained = tuple[Training, tuple[Model, ...]]


@dataclass(frozen=True)
class _Fold:
    """The tasks of one fold. `plain` is the metric in whose scaling predictors see the columns."""

    training: TrainingRows
    votes: Votes
    options: MetricOptions
    n: int
    block: int
    names: tuple[str, ...]

    def rows(self, at: int) -> Array:
        return np.arange(at * self.block, min((at + 1) * self.block, self.n))

    def held_out(self, at: int) -> Array:
        return np.setdiff1d(self.rows(at), self._training_rows(at), assume_unique=True)

    def sampled(self, at: int) -> Array:
        return self._in_block(self.training.rows[self._sample()], at)

    def unsampled(self, at: int) -> Array:
        return np.setdiff1d(self._training_rows(at), self.sampled(at), assume_unique=True)

    def look_up(self, at: int, found: Neighbours) -> dict[str, Array]:
        """The leave-one-out predictions of one block, from which the protocol `lookup` takes every answer."""
        return {"predicted": self._predicted(self.rows(at), found)}

    def plain_metric(self, metric: FittedMetric) -> FittedMetric:
        plain = replace(self.options, metric="euclidean", scale="minmax", missing="impute", weights=None)
        return metric if plain == self.options else self.training.fit(plain)

    def learn(
        self, at: int, metric: FittedMetric, plain: FittedMetric, found: Neighbours, other: Any = None
    ) -> dict[str, Array]:
        """Which k are good for the block's training rows, and the meta-features of those that are in the sample.

        `other` holds the looked-up predictions, or the neighbours of the rows outside the sample.
        """
        rows, sampled = self._training_rows(at), self.sampled(at)
        if isinstance(other, dict):
            predicted = other["predicted"][rows - at * self.block]
        else:
            predicted, in_sample = np.empty((len(rows), len(self.votes.k)), np.int32), np.isin(rows, sampled)
            for part, neighbours in ((in_sample, found), (~in_sample, other)):
                if part.any():
                    predicted[part] = self._predicted(rows[part], neighbours)
        learned = vars(meta_features(self.training, metric, plain, sampled, found)) if len(sampled) else {}
        return learned | {"good": predicted == self.training.inputs.vector("train_label")[rows, None]}

    def joined(self, *learned: dict[str, Array]) -> Training:
        whole, votes, label = _joined(learned), self.votes, self.training.vector("train_label")
        good = whole.pop("good")
        return Training(
            np.array(votes.k), good, label, votes.classes, self._sample(), MetaFeatures(**whole), votes.settings.seed
        )

    def test(
        self,
        at: int,
        metric: FittedMetric,
        plain: FittedMetric,
        found: Neighbours,
        trained: Trained,
        *looked_up: dict[str, Array],
    ) -> dict[str, Array]:
        """Every predictor's answer for the block's held-out rows."""
        rows, (training, models) = self.held_out(at), trained
        if not len(rows):
            return {}
        by_k = looked_up[0]["predicted"][rows - at * self.block] if looked_up else self._predicted(rows, found)
        label, each = self.training.inputs.vector("train_label")[rows], np.arange(len(rows))
        features = meta_features(self.training, metric, plain, rows, found)
        choices = [model(features, training) for model in models]
        chosen = [training.k[choice.k_index] for choice in choices]
        predicted = [by_k[each, choice.k_index] if choice.predicted is None else choice.predicted for choice in choices]
        good, oracle = by_k == label[:, None], self.names.index("oracle")
        chosen.insert(oracle, np.where(good.any(axis=1), training.k[good.argmax(axis=1)], 0))
        predicted.insert(oracle, np.where(good.any(axis=1), label, -1))
        answers = np.stack(predicted, axis=1)
        return {
            "row": rows,
            "chosen_k": np.stack(chosen, axis=1),
            "predicted": answers,
            "correct": answers == label[:, None],
        }

    def _predicted(self, rows: Array, found: Neighbours) -> Array:
        return FittedClassifier(self.training, self.votes).vote(found, "train", rows).predicted[..., 0]

    def _training_rows(self, at: int) -> Array:
        return self._in_block(self.training.rows, at)

    def _in_block(self, rising: Array, at: int) -> Array:
        return rising[slice(*np.searchsorted(rising, [at * self.block, (at + 1) * self.block]))]

    def _sample(self) -> Array:
        n, rng = len(self.training.rows), np.random.default_rng(self.votes.settings.seed)
        return np.sort(rng.choice(n, min(n, _sample_size(self.options.n_columns)), replace=False))


def _trained(training: Training, *models: Model) -> Trained:
    return replace(training, rows=None), models


def _joined(parts: tuple[dict[str, Array], ...]) -> dict[str, Array]:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([part[name] for part in parts if name in part]) for name in names}


def _gathered(*tested: dict[str, Array]) -> dict[str, Array]:
    whole = _joined(tested)
    order = np.argsort(whole.pop("row"))
    return {name: values[None, order] for name, values in whole.items()}
