"""Bagging: many trials, each with its replicas, fused by every rule."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.execution.folds import folds_of, note_small_classes, with_own_folds
from everyk.execution.plans import Workload, neighbours_key, plan_for
from everyk.execution.reference import row_bytes
from everyk.execution.steps import Cost, Step
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.budget import MINUTE, Budget
from everyk.search.many_ties import TIED_AT_ONCE, TIED_BYTES
from everyk.store.layout import Chunk, Layout
from everyk.studies.bag import Bag
from everyk.studies.bag.ensemble import OUT_OF_BAG_ROWS, depth_of, searches_of
from everyk.studies.bag.tasks import MOST_DRAWS, BagTasks, TrialSearch
from everyk.studies.bag.trials import Draw, Trial, count_columns, plan_trials
from everyk.studies.base.study_data import StudyData

BATCH = 20_000
"""Tiny trials share a task until it has this many examples."""
MOST_TRIALS = 1_000_000


class BagStudy:
    def __init__(self, data: StudyData, settings: Bag) -> None:
        train, test, settings = data.train, data.test, with_own_folds(settings, data.train)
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
        self.data, self.arrays = data, data.arrays()
        self.arrays["train_first_copy"] = data.profiles[0].first_copy.astype(np.int32)
        self.settings = settings = settings.model_copy(update=defaults)
        cells = len(settings.sizes or ()) * len(settings.features)
        if cells * (settings.repeats or 1) * (settings.folds or 1) > MOST_TRIALS:
            raise EverykError(f"That makes more than {MOST_TRIALS:,} trials. Ask for fewer sizes or repeats.")
        pools = [len(train)]
        if settings.folds:
            self.arrays["train_fold"] = fold = folds_of(train, settings.folds, settings.seed)
            note_small_classes(train, settings.folds, data.note)
            pools = (len(train) - np.bincount(fold)).tolist()
        self.trials = plan_trials(settings, pools, data.d, given)
        fewest = min(count_columns("subspace", settings.subspace, trial.n_features) for trial in self.trials)
        if fewest < data.d and data.metric.definition.needs_all_columns:
            raise EverykError(f"{settings.metric} needs all its columns. Leave out --features and --subspace.")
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
        self.layout = data.layout(settings, "test" if test else "folds" if given else "random", known, computed)
        self._backends: dict[tuple[SearchSize, str], type[Backend]] = {}
        self.largest = max(self.trials, key=lambda trial: (trial.train_size, trial.n_features))
        self.tie_bytes = data.tie_bytes(depth_of(settings, self.largest, None), largest)
        self.member_bytes = 8 * min(data.classes, largest) * len(settings.k)
        """Of one member's estimates for one query."""
        members = (settings.replicas + 2) * self.member_bytes * (2 * len(settings.k) + 3) // len(settings.k)
        self.query_bytes = members + 24 * len(settings.k) * len(settings.rules)

    def draws(self) -> Iterator[Draw]:
        """Each trial's draw, with rows by their numbers in the input."""
        data, tasks = self.data, self._tasks(TaskInputs(Budget(1, 0, 1), self.arrays), 0)
        for draw in map(tasks.draw, self.trials):
            train, test = data.train.row[draw.train], data.evaluated.row[draw.test]
            yield Draw(train, test, np.array(draw.columns), draw.counts, np.array(draw.subspaces))

    def chunks(self, budget: Budget) -> dict[str, int]:
        n, trials, size = len(self.data.evaluated), len(self.trials), self._size(self.largest, self._source, None)
        query_bytes = self.query_bytes + 8 * self.data.width + 24 * size.depth + self.tie_bytes
        operations = self._backend(size).operations(replace(self._as_held(size), queries=1))
        block = budget.block_rows(n, query_bytes, operations, each=int(trials < 2 * budget.threads), least=256)
        judged = min(size.rows, OUT_OF_BAG_ROWS) if self.settings.keep else 0
        in_time = int(MINUTE / 4 / (operations * (n + judged) * len(searches_of(self.settings))))
        batch = 1 if block < n else max(1, min(BATCH // n, trials // (2 * budget.threads), in_time))
        return {"example": block, "trial": batch}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        block, batch, steps = layout.chunks["example"], layout.chunks["trial"], dict[str, Step]()
        tasks = self._tasks(inputs, block)
        for first in range(0, len(self.trials), batch):
            trials, where = tuple(self.trials[first : first + batch]), first // batch
            writes = [
                tuple(
                    layout.chunk(name, trial=where, example=at)
                    for name in layout.computed
                    if at == 0 or name != "one_class"
                )
                for at in range(math.ceil(tasks.n / block))
            ]
            if len(trials) == 1:
                steps |= self._trial_steps(tasks, first, writes)
            else:
                steps[f"trials-{first}"] = self._batch_step(tasks, first, trials, writes[0])
        return steps

    def _batch_step(self, tasks: BagTasks, first: int, trials: tuple[Trial, ...], writes: tuple[Chunk, ...]) -> Step:
        largest = max(trials, key=lambda trial: trial.train_size)
        work = self._workload(tasks, largest, self._source, None)
        searching, chunks = (
            work.searching(work.block, work.size.rows),
            24 * len(self.settings.k) * len(self.settings.rules),
        )
        cost = Cost(
            searching.memory + self._estimating(work) + tasks.n * (self.query_bytes + len(trials) * chunks),
            keeps=tuple(self._draw_kept(tasks, first + at) for at in range(len(trials))),
            operations=searching.operations * len(trials) * len(searches_of(self.settings)),
        )
        return Step(partial(tasks.batch, trials), cost, (), writes, method=f"{work.backend.name}, direct")

    def _trial_steps(self, tasks: BagTasks, number: int, writes: list[tuple[Chunk, ...]]) -> dict[str, Step]:
        trial, metric, settings = self.trials[number], f"metric-{number}", self.settings
        fitting, drawn = self.data.fitting_cost(None), self._draw_kept(tasks, number)
        fitting = replace(fitting, memory=fitting.memory + drawn[1] + 32 * len(self.data.train), keeps=(drawn,))
        steps, best = {metric: Step(partial(tasks.fit, trial), fitting)}, dict[str, Step]()

        def estimates(source: str) -> list[tuple[str, ...]]:
            """Add the steps of the members' estimates, and return their names for each block."""
            names = []
            for replica in searches_of(settings):
                name, work = f"{number}-{source}-{replica}", self._workload(tasks, trial, source, replica)
                steps.update(
                    plan_for(work).steps(name, TrialSearch(tasks, trial, source, replica), (metric,), after=tuple(best))
                )
                members = 1 if replica is not None else 2 + settings.replicas * (settings.subspace == "all")
                result = work.block * members * self.member_bytes
                cost = Cost(self._estimating(work) + 3 * result, result)
                names.append([f"estimates-{name}-{at}" for at in range(work.blocks)])
                for at, own in enumerate(names[-1]):
                    task = partial(tasks.estimates, trial, source, at, replica)
                    steps[own] = Step(task, cost, (metric, neighbours_key(name, at)))
            return list(zip(*names, strict=True))

        fusing = Cost(tasks.block * self.query_bytes)
        if settings.keep:
            credit = {
                f"credit-{number}-{at}": Step(partial(tasks.credit, trial, at), fusing, (metric, *needs))
                for at, needs in enumerate(estimates("out-of-bag"))
            }
            ranking = Cost(24 * settings.replicas * len(trial.k) * min(trial.train_size, OUT_OF_BAG_ROWS))
            best[f"best-{number}"] = Step(partial(tasks.best, trial), ranking, (metric, *credit))
            steps.update(credit | best)
        for at, needs in enumerate(estimates(self._source)):
            task = partial(tasks.fuse, trial, at)
            steps[f"block-{number}-{at}"] = Step(task, fusing, (metric, *best, *needs), writes[at])
        return steps

    def _draw_kept(self, tasks: BagTasks, number: int) -> tuple[Hashable, int]:
        return ("draw", number % MOST_DRAWS), tasks.draw_bytes(self.trials[number])

    def _estimating(self, work: Workload) -> int:
        """The memory that it takes to count a block's neighbours in every replica."""
        queries = 2 * work.found_bytes(work.block) + 8 * work.block * work.size.columns
        ties = TIED_BYTES if self.data.sparse else 48 * min(TIED_AT_ONCE, work.block * work.size.rows) * work.duplicates
        return queries + ties + 2 * work.size.rows * (self.settings.replicas + 16)

    def _workload(self, tasks: BagTasks, trial: Trial, source: str, replica: int | None) -> Workload:
        size, data = self._size(trial, source, replica), self.data
        blocks = tasks.judged_blocks(trial) if source == "out-of-bag" else math.ceil(tasks.n / tasks.block)
        backend, block = self._backend(size, tasks.inputs.budget.device), math.ceil(size.queries / blocks)
        if (
            backend.operations(replace(self._as_held(size), queries=block)) > MINUTE / 4
        ):  # A second, deeper search would be dear.
            size = replace(size, depth=depth_of(self.settings, trial, replica, deviations=8))
        each = row_bytes(tasks.inputs, self._metric(size.columns), None, all_rows=size.rows == len(data.train))
        searches = len(self.trials) * len(searches_of(self.settings))
        duplicates = data.many_duplicates or size.columns < data.d
        return Workload(
            self._as_held(size), blocks, block, backend, each, tasks.inputs.budget, searches, duplicates, self.tie_bytes
        )

    def _size(self, trial: Trial, source: str, replica: int | None) -> SearchSize:
        settings, rows, n = self.settings, trial.train_size, len(self.data.evaluated)
        tested = n if self.data.test else math.ceil(n / settings.folds) if settings.folds else n - rows
        queries = min(rows, OUT_OF_BAG_ROWS) if source == "out-of-bag" else min(tested, settings.test_size or n)
        columns = (
            trial.n_features if replica is None else count_columns("subspace", settings.subspace, trial.n_features)
        )
        return SearchSize(queries, rows, columns, depth_of(settings, trial, replica))

    def _as_held(self, size: SearchSize) -> SearchSize:
        """With the room that its columns take, which for sparse rows is less than their number."""
        return replace(size, columns=math.ceil(size.columns * self.data.width / self.data.d))

    def _metric(self, columns: int) -> FittedMetric:
        """One like a trial's, for planning: on the first so many columns."""
        metric = self.data.metric
        return metric if columns == metric.n_columns else metric.narrowed(np.arange(columns))

    def _backend(self, size: SearchSize, device: str = "cpu") -> type[Backend]:
        """The one that is likely. Each search chooses for its own rows and columns."""
        if (size, device) not in self._backends:
            self._backends[size, device] = self.data.backend(size, self._metric(size.columns), device)
        return self._backends[size, device]

    @property
    def _source(self) -> str:
        return "test" if self.data.test else "train"

    def _tasks(self, inputs: TaskInputs, block: int) -> BagTasks:
        data = self.data
        return BagTasks(
            inputs,
            self.settings,
            data.metric_options,
            data.classes,
            self._source,
            data.train.group is not None,
            data.many_duplicates,
            len(data.evaluated),
            block,
        )
