"""How bagging runs: many trials, each a training set with its replicas, whose votes are fused by every rule.

Small trials run whole, several in one step. A large trial is cut into steps: fit its metric, search, turn the
neighbours into each replica's class estimates, pick the best replicas if only some are kept, and fuse. `tasks.py` has
what those steps do.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from everyk.errors import EverykError, option
from everyk.execution.inputs import TaskInputs
from everyk.execution.plans import Workload, neighbours_key, plan_for
from everyk.execution.splits import describe_folds, folds_of, with_own_folds
from everyk.execution.steps import Cost, Step
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, SearchSize
from everyk.search.budget import MINUTE, Budget
from everyk.search.index import index_row_bytes
from everyk.search.neighbours import TIED_AT_ONCE, TIED_BYTES
from everyk.store.layout import Chunk, Layout
from everyk.studies.bag import Bag
from everyk.studies.bag.tasks import (
    MOST_DRAWS,
    OUT_OF_BAG_ROWS,
    BagTasks,
    PlannedSearch,
    TrialSearch,
    search_depth,
    searched_replicas,
)
from everyk.studies.bag.trials import Draw, count_columns, plan_trials
from everyk.studies.base.data import StudyData
from everyk.studies.base.planning import backend_for, fit_cost, tie_bytes

BATCH = 20_000
"""Small trials share a step until it has this many examples."""
MOST_TRIALS = 1_000_000


class BagStudy:
    def __init__(self, data: StudyData, settings: Bag) -> None:
        train, test = data.train, data.test
        self.data, self.settings = data, (settings := _resolve(data, settings))
        self.arrays = data.arrays() | {"train_first_copy": data.train_first_copy}
        pools = [len(train)]
        if settings.folds:
            self.arrays["train_fold"] = fold = folds_of(train, settings.folds, settings.seed)
            data.note(*describe_folds(train, settings.folds))
            pools = (len(train) - np.bincount(fold)).tolist()
        self.trials = plan_trials(settings, pools, data.d, bool(test or settings.folds))
        self.largest = max(self.trials, key=lambda trial: (trial.train_size, trial.n_features))
        self._check_trials()
        described = ("size_choice", "train_size", "features", "n_features", "repeat", "fold", "k")
        known = {name: np.array([getattr(trial, name) for trial in self.trials]) for name in described} | {
            "trial": np.arange(len(self.trials)),
            "k_choice": np.array(settings.k),
            "rule": np.array(settings.rules),
        }
        computed = {"support": np.float64, "tested": bool, "vetoed": bool, "one_class": np.float64}
        self.layout = data.layout(
            settings, "test" if test else "folds" if settings.folds else "random", known, computed
        )
        self._tie_bytes = tie_bytes(data, search_depth(settings, self.largest, None), self.largest.train_size)

    def draws(self) -> Iterator[Draw]:
        """Yield each trial's draw, with the rows given by their numbers in the input."""
        data, tasks = self.data, self._tasks(TaskInputs(Budget(1, 0, 1), self.arrays), 0)
        for draw in map(tasks.draw, self.trials):
            train, test = data.train.row[draw.train], data.evaluated.row[draw.test]
            yield Draw(train, test, np.array(draw.columns), draw.counts, np.array(draw.subspaces))

    def chunks(self, budget: Budget) -> dict[str, int]:
        n, trials, size = len(self.data.evaluated), len(self.trials), self._size(TrialSearch(self.largest))
        query_bytes = self._fusing_bytes + 8 * self.data.width + 24 * size.depth + self._tie_bytes
        operations = self._backend(size).operations(replace(self._in_values(size), queries=1))
        block = budget.block_rows(n, query_bytes, operations, int(trials < 2 * budget.threads), least=256)
        out_of_bag = min(size.rows, OUT_OF_BAG_ROWS) if self.settings.keep else 0
        in_time = int(MINUTE / 4 / (operations * (n + out_of_bag) * len(searched_replicas(self.settings))))
        batch = 1 if block < n else max(1, min(BATCH // n, trials // (2 * budget.threads), in_time))
        return {"example": block, "trial": batch}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        tasks, batch, steps = self._tasks(inputs, layout.chunks["example"]), layout.chunks["trial"], dict[str, Step]()
        for first in range(0, len(self.trials), batch):
            numbers = range(first, min(first + batch, len(self.trials)))
            writes = [
                tuple(
                    layout.chunk(name, trial=first // batch, example=block)
                    for name in layout.computed
                    if block == 0 or name != "one_class"
                )
                for block in range(tasks.blocks)
            ]
            if len(numbers) == 1:
                steps |= self._trial_steps(tasks, first, writes)
            else:
                steps[f"trials-{first}"] = self._batch_step(tasks, numbers, writes[0])
        return steps

    def _batch_step(self, tasks: BagTasks, numbers: range, writes: tuple[Chunk, ...]) -> Step:
        trials, settings = tuple(self.trials[number] for number in numbers), self.settings
        work = self._workload(tasks, TrialSearch(max(trials, key=lambda trial: trial.train_size)))
        search, chunk_bytes = work.search_cost(work.block, work.size.rows), 24 * len(settings.k) * len(settings.rules)
        results = tasks.examples * (self._fusing_bytes + len(trials) * chunk_bytes)
        cost = Cost(
            search.memory + self._counting_bytes(work) + results,
            cached=tuple(self._kept_draw(tasks, number) for number in numbers),
            operations=search.operations * len(trials) * len(searched_replicas(settings)),
        )
        return Step(partial(tasks.run_whole, trials), cost, (), writes, method=f"{work.backend.name}, direct")

    def _trial_steps(self, tasks: BagTasks, number: int, writes: list[tuple[Chunk, ...]]) -> dict[str, Step]:
        trial, settings, metric = self.trials[number], self.settings, f"metric-{number}"
        fitting, draw = fit_cost(self.data), self._kept_draw(tasks, number)
        fitting = replace(fitting, memory=fitting.memory + draw[1] + 32 * len(self.data.train), cached=(draw,))
        steps, fusing = {metric: Step(partial(tasks.fit, trial), fitting)}, Cost(tasks.block * self._fusing_bytes)
        best: tuple[str, ...] = ()
        if settings.keep:
            credit = {
                f"credit-{number}-{block}": Step(partial(tasks.credit, trial, block), fusing, needs)
                for block, needs in enumerate(self._add_estimates(steps, tasks, number, out_of_bag=True))
            }
            ranking = Cost(24 * settings.replicas * len(trial.k) * min(trial.train_size, OUT_OF_BAG_ROWS))
            best = (f"best-{number}",)
            steps |= credit | {best[0]: Step(partial(tasks.best_replicas, trial), ranking, tuple(credit))}
        for block, needs in enumerate(self._add_estimates(steps, tasks, number, out_of_bag=False, after=best)):
            steps[f"block-{number}-{block}"] = Step(
                partial(tasks.fuse, trial, block), fusing, best + needs, writes[block]
            )
        return steps

    def _add_estimates(
        self, steps: dict[str, Step], tasks: BagTasks, number: int, out_of_bag: bool, after: tuple[str, ...] = ()
    ) -> list[tuple[str, ...]]:
        """Add a trial's searches and estimates to `steps`. Return the names of each block's estimates."""
        settings, metric, names = self.settings, f"metric-{number}", []
        for replica in searched_replicas(settings):
            search = TrialSearch(self.trials[number], replica, out_of_bag)
            name, work = f"{number}-{'out-of-bag' if out_of_bag else 'test'}-{replica}", self._workload(tasks, search)
            steps |= plan_for(work).steps(name, PlannedSearch(tasks, search), (metric,), after=after)
            members = 1 if replica is not None else 2 + settings.replicas * (settings.subspace == "all")
            result = work.block * members * self._member_bytes
            cost = Cost(self._counting_bytes(work) + 3 * result, result)
            names.append([f"estimates-{name}-{block}" for block in range(work.blocks)])
            for block, step in enumerate(names[-1]):
                steps[step] = Step(partial(tasks.estimates, search, block), cost, (metric, neighbours_key(name, block)))
        return list(zip(*names, strict=True))

    @property
    def _member_bytes(self) -> int:
        """The size of one member's estimates for one query: of the classes in its lists, and in their ties."""
        data, settings, rows = self.data, self.settings, self.largest.train_size
        if not (data.many_duplicates or data.sparse or settings.subspace != "all" or settings.features != ("all",)):
            rows = min(rows, 2 * search_depth(settings, self.largest, None))
        return 8 * (1 + min(data.classes, rows)) * len(settings.k)

    @property
    def _fusing_bytes(self) -> int:
        """The memory that it takes to fuse one query's estimates."""
        k = len(self.settings.k)
        return (self.settings.replicas + 2) * self._member_bytes * (2 * k + 3) // k + 24 * k * len(self.settings.rules)

    def _counting_bytes(self, work: Workload) -> int:
        """Return the memory that it takes to count a block's neighbours in every replica."""
        queries = 2 * work.neighbour_bytes(work.block) + 8 * work.block * work.size.columns
        ties = TIED_BYTES if self.data.sparse else 48 * min(TIED_AT_ONCE, work.block * work.size.rows) * work.duplicates
        return queries + ties + 2 * work.size.rows * (self.settings.replicas + 16)

    def _kept_draw(self, tasks: BagTasks, number: int) -> tuple[Hashable, int]:
        return ("draw", number % MOST_DRAWS), tasks.draw_bytes(self.trials[number])

    def _workload(self, tasks: BagTasks, search: TrialSearch) -> Workload:
        size, data, budget = self._size(search), self.data, tasks.inputs.budget
        blocks = tasks.out_of_bag_blocks(search.trial) if search.out_of_bag else tasks.blocks
        backend, block = self._backend(size, budget.device), math.ceil(size.queries / blocks)
        if backend.operations(replace(self._in_values(size), queries=block)) > MINUTE / 4:
            # A second, deeper search would be costly, so the first goes deep enough to make one rare.
            size = replace(size, depth=search_depth(self.settings, search.trial, search.replica, deviations=8))
        matrix, metric = tasks.inputs.held.get("train"), self._planning_metric(size.columns)
        return Workload(
            self._in_values(size),
            blocks,
            block,
            backend,
            index_row_bytes(matrix, metric, None, size.rows == len(data.train)),
            budget,
            searches=len(self.trials) * len(searched_replicas(self.settings)),
            duplicates=data.many_duplicates or size.columns < data.d,
            tie_bytes=self._tie_bytes,
        )

    def _size(self, search: TrialSearch) -> SearchSize:
        settings, trial, n = self.settings, search.trial, len(self.data.evaluated)
        rows, columns = trial.train_size, trial.n_features
        tested = n if self.data.test else math.ceil(n / settings.folds) if settings.folds else n - rows
        queries = min(rows, OUT_OF_BAG_ROWS) if search.out_of_bag else min(tested, settings.test_size or n)
        columns = columns if search.replica is None else count_columns("subspace", settings.subspace, columns)
        return SearchSize(queries, rows, columns, search_depth(settings, trial, search.replica))

    def _in_values(self, size: SearchSize) -> SearchSize:
        """Count the columns by the values that they take, which for sparse rows are fewer."""
        return replace(size, columns=math.ceil(size.columns * self.data.width / self.data.d))

    def _planning_metric(self, columns: int) -> FittedMetric:
        """Return a metric like a trial's. The first columns stand in for those that it will draw."""
        metric = self.data.metric
        return metric if columns == metric.n_columns else metric.with_columns(np.arange(columns))

    def _backend(self, size: SearchSize, device: str = "cpu") -> type[Backend]:
        """Return the likely back end. Each search will choose for its own rows and columns."""
        return backend_for(self.data, size, device, self._planning_metric(size.columns))

    def _tasks(self, inputs: TaskInputs, block: int) -> BagTasks:
        data = self.data
        return BagTasks(
            inputs,
            self.settings,
            data.metric_options,
            data.classes,
            source="test" if data.test else "train",
            grouped=data.train.group is not None,
            test_grouped=bool(data.test) and data.grouped,
            duplicates=data.many_duplicates,
            examples=len(data.evaluated),
            block=block,
        )

    def _check_trials(self) -> None:
        data, settings, largest = self.data, self.settings, self.largest.train_size
        fewest = min(count_columns("subspace", settings.subspace, trial.n_features) for trial in self.trials)
        if fewest < data.d and data.metric.definition.needs_all_columns:
            raise EverykError(
                f"{settings.metric} needs all its columns. Leave out {option('features')} and {option('subspace')}."
            )
        if data.train.group is not None and not (data.test or settings.folds):
            most = len(data.train) - np.bincount(data.train.group).max()
            if largest > most:
                raise EverykError(f"The size {largest} may leave no whole group to test on. Keep it at {most} or less.")


def _resolve(data: StudyData, settings: Bag) -> Bag:
    """Check the settings against the data, and fill in the defaults that depend on it."""
    test, settings = data.test, with_own_folds(settings, data.train)
    if test and settings.folds:
        raise EverykError("Give either folds or a test set, not both.")
    has_test_rows = bool(test or settings.folds)
    sizes = settings.sizes or ("100%" if has_test_rows else "50%",)
    repeats = settings.repeats or (1 if has_test_rows else 10)
    if len(sizes) * len(settings.features) * repeats * (settings.folds or 1) > MOST_TRIALS:
        raise EverykError(f"That makes more than {MOST_TRIALS:,} trials. Ask for fewer sizes or repeats.")
    rules = tuple(dict.fromkeys(("single", *settings.rules)))
    return settings.model_copy(update={"sizes": sizes, "repeats": repeats, "rules": rules})
