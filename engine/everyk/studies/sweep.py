"""The sweep: every k under every rule, from one search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.cluster.budget import Budget
from everyk.cluster.graph import Step
from everyk.cluster.inputs import Inputs
from everyk.cluster.mirror import Mirror, mirror_pays
from everyk.cluster.schedulers import blas
from everyk.cluster.study import Cost
from everyk.errors import EverykError
from everyk.kernels.copies import crowded
from everyk.kernels.neighbours import Neighbours
from everyk.kernels.search import Index, capacity_for
from everyk.kernels.space import Space
from everyk.kernels.votes import Verdicts, code_dtype
from everyk.options.studies import Sweep
from everyk.store.layout import Layout
from everyk.studies.folds import note_small_classes, stratified_folds
from everyk.studies.jury import Jury
from everyk.studies.material import Material
from everyk.studies.projection import principal_components


class SweepStudy:
    def __init__(self, material: Material, settings: Sweep) -> None:
        train, test, examples = material.train, material.test, material.evaluated
        if test and settings.folds:
            raise EverykError("Give either folds or a test set, not both.")
        self.material, self.arrays = material, material.arrays()
        self.circles = None if train.group is None or examples.group is None else "group"
        if settings.folds:
            self.arrays["train_fold"] = fold = stratified_folds(train, settings.folds, settings.seed)
            note_small_classes(train, settings.folds, material.note)
        else:
            fold = np.zeros(len(test), np.int32) if test else np.arange(len(train), dtype=np.int32)
        self.k = material.k_within(
            settings.k, range(1, 52), len(train) - most_barred(material, fold if settings.folds else None)
        )
        self.settings = settings.model_copy(update={"k": self.k})
        survey = material.surveys[-1]
        with blas().limit(limits=1):
            projection = principal_components(material.space, survey.sampled)
        known = {
            "k": np.array(self.k),
            "rule": np.array(settings.rules),
            "nth": np.arange(1, self.k[-1] + 1),
            "train_row": train.row,
            "train_label": train.label,
            "train_id": train.id,
            "fold": fold,
            "first_copy": examples.row[survey.first_copy],
            "sample": examples.row[survey.sample],
            "projection": projection,
        }
        computed = {"support": np.float64, "neighbour": np.int32, "distance": np.float64}
        evaluation = "test" if test else "folds" if settings.folds else "leave-one-out"
        self.layout = material.layout(self.settings, evaluation, known, computed)
        self.row_bytes = query_bytes(material, self.k[-1], len(self.k) * len(settings.rules))

    def chunks(self, budget: Budget) -> dict[str, int]:
        material = self.material
        operations = material.operations(1, len(material.train))
        each, least = (1, 2048) if material.test or self._refits else (4, 1024)
        return {"example": budget.block_rows(len(material.evaluated), self.row_bytes, operations, each, least)}

    def steps(self, inputs: Inputs, layout: Layout) -> dict[str, Step]:
        material, folds, block = self.material, self.settings.folds, layout.chunks["example"]
        jury = Jury(
            inputs, self.settings, self.k, self.settings.rules, material.classes, "fold" if folds else self.circles
        )
        tasks = _Tasks(jury, material.space, "test" if material.test else "train", len(material.evaluated), block)
        blocks, steps = range(-(-tasks.n // block)), {}
        work: Callable[..., dict[str, Array]]
        if self._refits:
            steps = {
                f"space-{fold}": Step(partial(tasks.fold_jury(fold).fit, material.recipe)) for fold in range(folds or 0)
            }
            work, needs = tasks.by_fold, [tuple(steps)] * len(blocks)
        elif self._mirrors(inputs.budget, block):
            mirror = Mirror(tasks.index, inputs.keep, tasks.n, block, self.k[-1])
            steps, work, needs = mirror.steps(), partial(tasks.mirrored, mirror), [mirror.needs(at) for at in blocks]
        else:
            work, needs = tasks.direct, [()] * len(blocks)
        writes = [tuple(layout.chunk(name, example=at) for name in layout.computed) for at in blocks]
        return steps | {f"block-{at}": Step(partial(work, at), needs[at], writes[at]) for at in blocks}

    def cost(self, budget: Budget, layout: Layout) -> Cost:
        material, block, n = self.material, layout.chunks["example"], len(self.material.train)
        cost = material.cost(budget, block * self.row_bytes, material.operations(len(material.evaluated), n))
        if not self._mirrors(budget, block):
            return cost
        places = capacity_for(self.k[-1])
        return Cost(cost.kept + n * (4 * material.d + 8 * places), cost.task + 16 * block * places, cost.operations / 2)

    @property
    def _refits(self) -> bool:
        """Whether each fold has distances or class weights of its own. If not, all folds share one search."""
        return bool(self.settings.folds) and (self.material.recipe.learns or self.settings.class_weight != "none")

    def _mirrors(self, budget: Budget, block: int) -> bool:
        material = self.material
        if material.test or self._refits or crowded(material.surveys[0].first_copy):
            return False
        return mirror_pays(material.space, len(material.train), material.d, self.k[-1], block, budget)


def most_barred(material: Material, fold: Array | None = None) -> int:
    """The most training rows that may not vote for one example."""
    own, asking = material.train.group, material.evaluated.group
    if fold is not None:
        return int(np.bincount(fold).max())
    if own is None or asking is None:
        return 0 if material.test else 1
    return int(np.bincount(own, minlength=asking.max() + 1)[asking].max())


def query_bytes(material: Material, depth: int, verdicts: int) -> int:
    """What a query takes in a task at most: its features, merging neighbours, tail and verdicts."""
    return 16 * material.d + 72 * depth + 12 * material.classes + 24 * verdicts


@dataclass(frozen=True)
class _Tasks:
    """Each of `direct`, `mirrored` and `by_fold` returns the chunks of one block of examples."""

    jury: Jury
    space: Space
    source: str
    n: int
    block: int

    def direct(self, at: int) -> dict[str, Array]:
        queries = self.jury.queries(self.space, self.source, self._asked(at))
        return self._voted(at, self.jury.reference(self.space).search(queries, self.jury.k[-1]))

    def mirrored(self, mirror: Mirror, at: int, *pairs: dict[str, Array]) -> dict[str, Array]:
        return self._voted(at, mirror.search(at, pairs))

    def by_fold(self, at: int, *spaces: Space) -> dict[str, Array]:
        asked, parts = self._asked(at), []
        folds = self.jury.inputs.vector("train_fold")[asked]
        for fold in np.unique(folds).tolist():
            jury, held_out = self.fold_jury(fold), asked[folds == fold]
            found, verdicts = jury.hear(spaces[fold], "train", held_out)
            parts.append(self._chunks(held_out, jury.rows[found.row], found, verdicts))
        order = np.argsort(np.argsort(folds, kind="stable"))
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}

    def index(self) -> Index:
        return self.jury.reference(self.space).whole(collapse=False).index

    def fold_jury(self, fold: int) -> Jury:
        return replace(self.jury, circles=None, without=("train_fold", fold))

    def _voted(self, at: int, found: Neighbours) -> dict[str, Array]:
        asked = self._asked(at)
        return self._chunks(asked, found.row, found, self.jury.vote(found, self.source, asked))

    def _asked(self, at: int) -> Array:
        return np.arange(at * self.block, min((at + 1) * self.block, self.n))

    def _chunks(self, asked: Array, position: Array, found: Neighbours, verdicts: Verdicts) -> dict[str, Array]:
        inputs = self.jury.inputs
        train_row = inputs.vector("train_row")
        return {
            "correct": verdicts.predicted == inputs.vector(f"{self.source}_label")[asked, None, None],
            "predicted": verdicts.predicted.astype(code_dtype(self.jury.classes)),
            "support": verdicts.support,
            "neighbour": position if train_row[-1] == len(train_row) - 1 else train_row[position],
            "distance": found.distance,
        }
