"""Can k be predicted per example? Each predictor learns on the training rows of a fold, and chooses for the rest."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk import predictors
from everyk.arrays import Array
from everyk.cluster.budget import Budget
from everyk.cluster.graph import Step
from everyk.cluster.inputs import Inputs
from everyk.cluster.study import Cost
from everyk.errors import EverykError
from everyk.kernels.fitting import Recipe
from everyk.kernels.space import Space
from everyk.options.studies import LocalK
from everyk.predictors import DEPTH, SAMPLE, Model, Rows, Training
from everyk.store.layout import Layout
from everyk.studies.evidence import describe
from everyk.studies.folds import note_small_classes, stratified_folds
from everyk.studies.jury import Jury
from everyk.studies.material import Material
from everyk.studies.sweep import query_bytes

SAMPLE_VALUES = 1 << 23
"""On wide data, predictors see fewer rows, so that a fit holds at most this many feature values."""


class LocalKStudy:
    def __init__(self, material: Material, settings: LocalK) -> None:
        train = material.train
        if material.test:
            raise EverykError("local-k tests on its own folds, and takes no test set.")
        predictors.check_available(settings.predictors)
        folds = np.array(
            [stratified_folds(train, settings.folds, settings.seed, repeat) for repeat in range(settings.repeats)]
        )
        note_small_classes(train, settings.folds, material.note)
        self.voters = min(_fewest_voters(fold, train.group) for fold in folds)
        self.k = material.k_within(settings.k, range(1, 52, 2), self.voters)
        self.names = tuple(dict.fromkeys(("fixed", "oracle", *settings.predictors)))
        self.material, self.settings = material, settings.model_copy(update={"k": self.k, "predictors": self.names})
        self.arrays = material.arrays() | {f"fold{repeat}": fold for repeat, fold in enumerate(folds)}
        known: dict[str, Array | None] = {
            "repeat": np.arange(settings.repeats),
            "predictor": np.array(self.names),
            "fold": folds,
        }
        self.layout = material.layout(self.settings, "folds", known, {"chosen_k": np.int32})
        self.depth = max(self.k[-1], min(DEPTH, self.voters))
        self.row_bytes = query_bytes(material, self.depth, len(self.k))

    def chunks(self, budget: Budget) -> dict[str, int]:
        n = len(self.material.train)
        return {"repeat": 1, "example": budget.block_rows(n, self.row_bytes, self.material.operations(1, n), each=0)}

    def steps(self, inputs: Inputs, layout: Layout) -> dict[str, Step]:
        material, settings, block = self.material, self.settings, layout.chunks["example"]
        jury = Jury(
            inputs,
            settings,
            self.k,
            (settings.rule,),
            material.classes,
            None if material.train.group is None else "group",
        )
        n, fitted = len(material.train), tuple(name for name in self.names if name != "oracle")
        blocks, lookup = range(math.ceil(n / block)), settings.protocol == "lookup"
        everyone = _Fold(jury, material.recipe, n, block, self.depth, self.names)
        looked_up = {
            f"lookup-{at}": Step(partial(everyone.look_up, material.space, at), saved=True) for at in blocks if lookup
        }
        steps = dict(looked_up)
        for repeat in range(settings.repeats):
            for number in range(settings.folds):
                fold = replace(everyone, jury=replace(jury, without=(f"fold{repeat}", number)))
                tag = f"{repeat}-{number}"
                spaces, training = f"spaces-{tag}", f"training-{tag}"
                steps[spaces] = Step(fold.spaces)
                for at in blocks:
                    lookups = (f"lookup-{at}",) if lookup else ()
                    steps[f"learn-{tag}-{at}"] = Step(partial(fold.learn, at), (spaces, *lookups), saved=True)
                    steps[f"test-{tag}-{at}"] = Step(
                        partial(fold.test, at), (spaces, f"models-{tag}", *lookups), saved=True
                    )
                steps[training] = Step(fold.training, tuple(f"learn-{tag}-{at}" for at in blocks))
                fits = {f"fit-{tag}-{name}": Step(partial(predictors.fit, name), (training,)) for name in fitted}
                steps |= fits | {f"models-{tag}": Step(_trained, (training, *fits))}
            for at in blocks:
                writes = tuple(layout.chunk(name, repeat=repeat, example=at) for name in layout.computed)
                steps[f"block-{repeat}-{at}"] = Step(
                    _gathered, tuple(f"test-{repeat}-{number}-{at}" for number in range(settings.folds)), writes
                )
        return steps

    def cost(self, budget: Budget, layout: Layout) -> Cost:
        material, settings, n = self.material, self.settings, len(self.material.train)
        training = n * (1 - 1 / settings.folds)
        queries = n if settings.protocol == "nested" else min(n, SAMPLE + n - training)
        operations = material.operations(queries * settings.folds * settings.repeats, training)
        operations += material.operations(n, n) if settings.protocol == "lookup" else 0
        fit = 2 * n * len(self.k) + 3 * min(n, _sample_size(material.d)) * (12 * self.depth + 8 * material.d)
        return material.cost(budget, layout.chunks["example"] * self.row_bytes + fit, operations)


def _fewest_voters(fold: Array, group: Array | None) -> int:
    """The fewest rows that may vote for a training row, in any fold."""
    largest = [1 if group is None else np.bincount(group[fold != number]).max() for number in range(fold.max() + 1)]
    return int((len(fold) - np.bincount(fold) - largest).min())


def _sample_size(columns: int) -> int:
    return min(SAMPLE, max(1000, SAMPLE_VALUES // columns))


Spaces = tuple[Space, Space]
"""The metric's space, and the one in which predictors see the columns."""
Trained = tuple[Training, tuple[Model, ...]]


@dataclass(frozen=True)
class _Fold:
    jury: Jury
    recipe: Recipe
    n: int
    block: int
    depth: int
    names: tuple[str, ...]

    def look_up(self, space: Space, at: int) -> dict[str, Array]:
        """The leave-one-out predictions of one block, from which the protocol `lookup` takes every answer."""
        return {"predicted": self.jury.hear(space, "train", self._rows(at))[1].predicted[..., 0]}

    def spaces(self) -> Spaces:
        plain = replace(self.recipe, metric="euclidean", scale="minmax", missing="impute")
        space = self.jury.fit(self.recipe)
        return space, space if plain == self.recipe else self.jury.fit(plain)

    def learn(self, at: int, spaces: Spaces, *looked_up: dict[str, Array]) -> dict[str, Array]:
        """Which k are good for the block's training rows, and the evidence on those that are in the sample."""
        rows = self._rows(at, held_out=False)
        sampled = np.isin(rows, self.jury.rows[self._sample()])
        learned = {}
        predicted = (
            looked_up[0]["predicted"][rows - at * self.block]
            if looked_up
            else np.empty((len(rows), len(self.jury.k)), np.int32)
        )
        if not looked_up and not sampled.all():
            predicted[~sampled] = self.jury.hear(spaces[0], "train", rows[~sampled])[1].predicted[..., 0]
        if sampled.any():
            found, verdicts = self.jury.hear(spaces[0], "train", rows[sampled], self.depth)
            learned = vars(describe(self.jury, *spaces, rows[sampled], found))
            if not looked_up:
                predicted[sampled] = verdicts.predicted[..., 0]
        return learned | {"good": predicted == self.jury.inputs.vector("train_label")[rows, None]}

    def training(self, *learned: dict[str, Array]) -> Training:
        whole = _joined(learned)
        good, jury = whole.pop("good"), self.jury
        return Training(
            np.array(jury.k), good, jury.label, jury.classes, self._sample(), Rows(**whole), jury.settings.seed
        )

    def test(self, at: int, spaces: Spaces, trained: Trained, *looked_up: dict[str, Array]) -> dict[str, Array]:
        """Every predictor's answer for the block's held-out rows, from one search."""
        rows, (training, models) = self._rows(at, held_out=True), trained
        if not len(rows):
            return {}
        found, verdicts = self.jury.hear(spaces[0], "train", rows, self.depth)
        by_k = looked_up[0]["predicted"][rows - at * self.block] if looked_up else verdicts.predicted[..., 0]
        label, each = self.jury.inputs.vector("train_label")[rows], np.arange(len(rows))
        evidence = describe(self.jury, *spaces, rows, found)
        choices = [model(evidence, training) for model in models]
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

    def _rows(self, at: int, held_out: bool | None = None) -> Array:
        rows, without = np.arange(at * self.block, min((at + 1) * self.block, self.n)), self.jury.without
        return rows if without is None else rows[(self.jury.inputs.vector(without[0])[rows] == without[1]) == held_out]

    def _sample(self) -> Array:
        n, rng = len(self.jury.rows), np.random.default_rng(self.jury.settings.seed)
        return np.sort(rng.choice(n, min(n, _sample_size(self.recipe.n_columns)), replace=False))


def _trained(training: Training, *models: Model) -> Trained:
    return replace(training, rows=None), models


def _joined(parts: tuple[dict[str, Array], ...]) -> dict[str, Array]:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([part[name] for part in parts if name in part]) for name in names}


def _gathered(*tested: dict[str, Array]) -> dict[str, Array]:
    whole = _joined(tested)
    order = np.argsort(whole.pop("row"))
    return {name: values[None, order] for name, values in whole.items()}
