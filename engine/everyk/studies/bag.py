"""Bagging: many trials, each with its replicas, fused by every rule."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.cluster.budget import Budget
from everyk.cluster.graph import Step
from everyk.cluster.inputs import Inputs, pieces
from everyk.cluster.study import Cost
from everyk.errors import EverykError
from everyk.kernels.fitting import Recipe
from everyk.kernels.space import Space
from everyk.kernels.votes import code_dtype
from everyk.options.studies import Bag
from everyk.store.layout import Layout
from everyk.studies.ensemble import Ensemble
from everyk.studies.folds import note_small_classes, stratified_folds
from everyk.studies.material import Material
from everyk.studies.trials import Draw, Trial, draw_trial, plan_trials

BATCH = 20_000
"""Tiny trials share a task until it has this many examples."""
REPLICAS_PER_TASK = 8
"""Of those that need a search each."""
MOST_TRIALS = 1_000_000


class BagStudy:
    def __init__(self, material: Material, settings: Bag) -> None:
        train, test = material.train, material.test
        if test and settings.folds:
            raise EverykError("Give either folds or a test set, not both.")
        if test and train.group is not None and test.group is not None and np.isin(test.group, train.group).any():
            raise EverykError(
                "Some groups have rows in both the training and the test set. For bagging, keep each group on one side."
            )
        given = bool(test or settings.folds)
        defaults = {
            "sizes": settings.sizes or ("100%" if given else "50%",),
            "repeats": settings.repeats or (1 if given else 10),
            "rules": tuple(dict.fromkeys(("single", *settings.rules))),
        }
        self.material, self.arrays = material, material.arrays()
        self.settings = settings = settings.model_copy(update=defaults)
        cells = len(settings.sizes or ()) * len(settings.features)
        if cells * (settings.repeats or 1) * (settings.folds or 1) > MOST_TRIALS:
            raise EverykError(f"That makes more than {MOST_TRIALS:,} trials. Ask for fewer sizes or repeats.")
        pools = [len(train)]
        if settings.folds:
            self.arrays["train_fold"] = fold = stratified_folds(train, settings.folds, settings.seed)
            note_small_classes(train, settings.folds, material.note)
            pools = (len(train) - np.bincount(fold)).tolist()
        self.trials = plan_trials(settings, pools, material.d, given)
        largest = max(trial.train_size for trial in self.trials)
        if train.group is not None and not given and largest > (limit := len(train) - np.bincount(train.group).max()):
            raise EverykError(f"The size {largest} may leave no whole group to test on. Keep it at {limit} or less.")
        described = ("size_choice", "train_size", "features", "n_features", "repeat", "fold", "k")
        known: dict[str, Array | None] = {
            name: np.array([getattr(trial, name) for trial in self.trials]) for name in described
        }
        known |= {
            "trial": np.arange(len(self.trials)),
            "k_choice": np.array(settings.k),
            "rule": np.array(settings.rules),
        }
        computed = {"support": np.float64, "tested": bool, "vetoed": bool, "one_class": np.float64}
        self.layout = material.layout(settings, "test" if test else "folds" if given else "random", known, computed)
        members = (settings.replicas + 2) * min(material.classes, largest) * (len(settings.k) + 3)
        self.row_bytes = 16 * material.d + 16 * members + 24 * len(settings.k) * len(settings.rules)

    def draws(self) -> Iterator[Draw]:
        """Each trial's draw, with rows by their numbers in the input."""
        material, tasks = self.material, self._tasks(Inputs(Budget(1, 0, 1), self.arrays), 0)
        for draw in map(tasks.draw, self.trials):
            yield replace(draw, train=material.train.row[draw.train], test=material.evaluated.row[draw.test])

    def chunks(self, budget: Budget) -> dict[str, int]:
        n, trials = len(self.material.evaluated), len(self.trials)
        operations = self.material.operations(self._searches, max(trial.train_size for trial in self.trials))
        block = budget.block_rows(n, self.row_bytes, operations, each=int(trials < 2 * budget.threads), least=256)
        return {"example": block, "trial": 1 if block < n else max(1, min(BATCH // n, trials // (2 * budget.threads)))}

    def steps(self, inputs: Inputs, layout: Layout) -> dict[str, Step]:
        block, batch, steps = layout.chunks["example"], layout.chunks["trial"], {}
        tasks, replicas = self._tasks(inputs, block), range(self.settings.replicas)
        for first in range(0, len(self.trials), batch):
            trials, where = tuple(self.trials[first : first + batch]), first // batch
            if len(trials) == 1:
                steps[f"trial-{first}"] = Step(partial(tasks.prepare, trials[0]))
            for at in range(math.ceil(tasks.n / block)):
                names = [name for name in layout.computed if at == 0 or name != "one_class"]
                writes = tuple(layout.chunk(name, trial=where, example=at) for name in names)
                if len(trials) > 1:
                    steps[f"trials-{first}-{at}"] = Step(partial(tasks.batch, trials, at), (), writes)
                    continue
                groups = {
                    f"replicas-{first}-{at}-{r}": Step(
                        partial(tasks.replicas, trials[0], at, replicas[r : r + REPLICAS_PER_TASK]), (f"trial-{first}",)
                    )
                    for r in (replicas[::REPLICAS_PER_TASK] if self._searches > 1 else ())
                }
                steps |= groups
                steps[f"block-{first}-{at}"] = Step(
                    partial(tasks.block_of, trials[0], at), (f"trial-{first}", *groups), writes
                )
        return steps

    def cost(self, budget: Budget, layout: Layout) -> Cost:
        material, sizes = self.material, np.array([trial.train_size for trial in self.trials], float)
        n, folds = len(material.train), self.settings.folds
        tested = len(material.test) if material.test else n / folds if folds else n - sizes
        pairs = float((np.minimum(tested, self.settings.test_size or np.inf) * sizes).sum())
        held = layout.chunks["example"] * self.row_bytes + 3 * self.settings.replicas * int(sizes.max())
        return material.cost(budget, held, material.operations(self._searches, pairs))

    @property
    def _searches(self) -> int:
        return 1 if self.settings.subspace == "all" else 1 + self.settings.replicas

    def _tasks(self, inputs: Inputs, block: int) -> "_Tasks":
        material = self.material
        source, grouped = "test" if material.test else "train", material.train.group is not None
        return _Tasks(
            inputs, self.settings, material.recipe, material.classes, source, grouped, len(material.evaluated), block
        )


Prepared = tuple[Space, Array | None]
"""What a trial's blocks share and is dear to find: its space, and its best replicas."""


@dataclass(frozen=True)
class _Tasks:
    inputs: Inputs
    settings: Bag
    recipe: Recipe
    classes: int
    source: str
    grouped: bool
    n: int
    block: int

    def draw(self, trial: Trial) -> Draw:
        label = self.inputs.vector("train_label")
        pool, test = np.arange(len(label)), np.arange(self.n) if self.source == "test" else None
        if self.settings.folds:
            held_out = self.inputs.vector("train_fold") == trial.fold
            pool, test = pool[~held_out], pool[held_out]
        group = self.inputs.vector("train_group") if self.grouped else None
        return draw_trial(self.settings, trial, label, group, pool, test, self.recipe.n_columns)

    def prepare(self, trial: Trial) -> Prepared:
        space = self.recipe.fit(partial(pieces, self.inputs.matrix("train"), self._kept_draw(trial).train))
        return space, self._ensemble(trial, space).best(self.block) if self.settings.keep else None

    def replicas(self, trial: Trial, at: int, replicas: range, prepared: Prepared) -> Array:
        asked = self._asked(trial, at)
        return (
            self._ensemble(trial, prepared[0]).of_replicas(self.source, asked, replicas) if len(asked) else np.empty(0)
        )

    def block_of(self, trial: Trial, at: int, prepared: Prepared, *replicas: Array) -> dict[str, Array]:
        (space, best), asked, start = prepared, self._asked(trial, at), at * self.block
        ensemble = self._ensemble(trial, space)
        shape = (1, min(self.block, self.n - start), len(trial.k), len(self.settings.rules))
        chunks: dict[str, Array] = {
            "correct": np.zeros(shape, bool),
            "predicted": np.full(shape, -1, code_dtype(self.classes)),
            "support": np.full(shape, np.nan),
            "vetoed": np.zeros(shape[:3], bool),
            "tested": np.zeros(shape[:2], bool),
        }
        if len(asked):
            shares = (
                np.concatenate([*replicas, ensemble.of_single(self.source, asked)])
                if replicas
                else ensemble.estimates(self.source, asked)
            )
            for name, values in (ensemble.fused(shares, best, self.source, asked) | {"tested": np.array(True)}).items():
                chunks[name][0, asked - start] = values
        return chunks | ({"one_class": np.array([ensemble.one_class(best)])} if at == 0 else {})

    def batch(self, trials: tuple[Trial, ...], at: int) -> dict[str, Array]:
        parts = [self.block_of(trial, at, self.prepare(trial)) for trial in trials]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _kept_draw(self, trial: Trial) -> Draw:
        # The floor keeps thousands of tiny draws from piling up.
        size = max(self.inputs.budget.kept // 256, 8 * self.n + (8 + self.settings.replicas) * trial.train_size)
        return self.inputs.keep(("draw", trial), partial(self.draw, trial), size)

    def _asked(self, trial: Trial, at: int) -> Array:
        test = self._kept_draw(trial).test
        return test[slice(*np.searchsorted(test, [at * self.block, (at + 1) * self.block]))]

    def _ensemble(self, trial: Trial, space: Space) -> Ensemble:
        draw = self._kept_draw(trial)
        known, label = np.unique(self.inputs.vector("train_label")[draw.train], return_inverse=True)
        group = self.inputs.vector("train_group")[draw.train] if self.grouped else None
        return Ensemble(self.inputs, self.settings, trial, draw, space, known, label, group, kept=self.block < self.n)
