"""How `local-k` runs: each predictor of k learns on the training rows of a fold, and chooses a k for the rest.

In each fold, the steps fit the metrics, learn which k are good for each training row, fit the predictors, and test
them. `tasks.py` has what those steps do.
"""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError, option
from everyk.execution.inputs import TaskInputs
from everyk.execution.plans import neighbours_key, plan_for
from everyk.execution.splits import SplitSearch, describe_folds, folds_of, with_own_folds
from everyk.execution.steps import Cost, Step
from everyk.options import quoted
from everyk.search.backends.backend import SearchSize
from everyk.search.budget import Budget
from everyk.store.layout import Layout
from everyk.studies.base.data import StudyData
from everyk.studies.base.planning import backend_for, block_size, fit_cost, fit_step, workload
from everyk.studies.base.validation import check_rules
from everyk.studies.base.votes import Votes
from everyk.studies.local_k import LocalK, predictors
from everyk.studies.local_k.predictors import DEPTH
from everyk.studies.local_k.predictors.regression import MAX_BASIS_COLUMNS, regression_bytes
from everyk.studies.local_k.tasks import FoldTasks, bundle_models, join_folds, sample_size
from everyk.voting.rules import needs_next_neighbour

FIT_BYTES = 1 << 24
"""The memory that a predictor takes besides copies of its training rows and the terms of a polynomial."""


class LocalKStudy:
    def __init__(self, data: StudyData, settings: LocalK) -> None:
        train, settings = data.train, with_own_folds(settings, data.train)
        if data.test:
            raise EverykError("local-k tests on its own folds, and takes no test set.")
        if train.fold is not None and settings.repeats > 1:
            raise EverykError(
                f"Each repeat needs new folds, and {option('fold_column')} gives one set. "
                f"Leave {option('repeats')} out."
            )
        predictors.check_available(settings.predictors)
        check_rules([settings.rule], train, data.columns)
        folds = np.array([folds_of(train, settings.folds, settings.seed, repeat) for repeat in range(settings.repeats)])
        data.note(*describe_folds(train, settings.folds))
        voters = min(_fewest_voters(fold, train.group) for fold in folds)
        self.k = data.resolve_k(settings.k, range(1, 52, 2), voters - needs_next_neighbour([settings.rule]))
        self.names = tuple(dict.fromkeys(("fixed", "oracle", *settings.predictors)))
        self.data, self.settings = data, settings.model_copy(update={"k": self.k, "predictors": self.names})
        self.arrays = data.arrays() | {f"fold{repeat}": fold for repeat, fold in enumerate(folds)}
        known = {"repeat": np.arange(settings.repeats), "predictor": np.array(self.names), "fold": folds}
        self.layout = data.layout(self.settings, "folds", known, {"chosen_k": np.int32})
        self.votes = Votes.of(data, self.settings, self.k, (settings.rule,))
        self.depth = max(self.votes.depth, min(DEPTH, voters))
        self.query_bytes = self.votes.query_bytes + 24 * data.d + 28 * self.depth + 24 * len(self.names)
        self._backend_on = cache(partial(backend_for, data, self._size))

    def chunks(self, budget: Budget) -> dict[str, int]:
        block = block_size(self.data, budget, self._size, self._backend_on("cpu"), self.query_bytes, per_thread=0)
        return {"repeat": 1, "example": block}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, settings, size = self.data, self.settings, layout.chunks["example"]
        whole, backend = data.split(inputs, size), self._backend_on(inputs.budget.device)
        search = SplitSearch(whole, self.votes.tie_labels, backend, data.many_duplicates)
        tasks = FoldTasks(search, self.votes, data.metric_options, self.names)
        blocks = range(math.ceil(len(data.train) / size))
        steps = self._lookup_steps(tasks, blocks) if settings.protocol == "lookup" else {}
        for repeat in range(settings.repeats):
            for fold in range(settings.folds):
                fold_search = replace(search, split=whole.holding_out(f"fold{repeat}", fold))
                steps |= self._fold_steps(replace(tasks, search=fold_search), f"{repeat}-{fold}", blocks)
            for block in blocks:
                tests = tuple(f"test-{repeat}-{fold}-{block}" for fold in range(settings.folds))
                writes = tuple(layout.chunk(name, repeat=repeat, example=block) for name in layout.computed)
                steps[f"block-{repeat}-{block}"] = Step(join_folds, Cost(64 * size * len(self.names)), tests, writes)
        return steps

    @property
    def _size(self) -> SearchSize:
        """The size of a search of one fold's training rows for all rows."""
        n = len(self.data.train)
        return SearchSize(n, n - math.ceil(n / self.settings.folds), self.data.d, self.depth)

    def _lookup_steps(self, tasks: FoldTasks, blocks: range) -> dict[str, Step]:
        """Return the one leave-one-out sweep of all rows from which the protocol `lookup` takes every answer."""
        data, n, size = self.data, len(self.data.train), tasks.split.block
        search = replace(tasks.search, metric=data.metric)
        plan = plan_for(workload(data, search, SearchSize(n, n, data.d, self.votes.depth, symmetric=True)))
        cost = Cost(size * self.query_bytes, 4 * size * len(self.k))
        return plan.steps("all", search) | {
            f"lookup-{block}": Step(
                partial(tasks.look_up, block), cost, (neighbours_key("all", block),), checkpoint=True
            )
            for block in blocks
        }

    def _fold_steps(self, tasks: FoldTasks, tag: str, blocks: range) -> dict[str, Step]:
        data, settings, rows = self.data, self.settings, self._size.rows
        n, looks_up = len(data.train), settings.protocol == "lookup"
        sampled, held_out = min(rows, sample_size(data.d)), n - rows
        metric, plain, training, models = (f"{name}-{tag}" for name in ("metric", "plain", "training", "models"))
        steps = {
            metric: fit_step(data, tasks.split),
            plain: Step(tasks.fit_plain, fit_cost(data, tasks.split.key), (metric,)),
        }

        # The predictors see the neighbours of a sample of the training rows. The rest need only be voted on.
        searches = {"sample": (tasks.sampled, sampled, self.depth), "test": (None, held_out, self.depth)}
        if not looks_up and n > sample_size(data.d):
            searches["rest"] = (tasks.unsampled, max(1, rows - sampled), self.votes.depth)
        for name, (select, queries, depth) in searches.items():
            size, search = SearchSize(queries, rows, data.d, depth), replace(tasks.search, select=select)
            plan = plan_for(workload(data, search, size, searches=settings.folds * settings.repeats))
            steps |= plan.steps(f"{name}-{tag}", search, (metric,), tag, (models if name == "test" else plain,))

        good_bytes, tested = rows * len(self.k), math.ceil(held_out / len(blocks))
        learned_bytes = sampled * (12 * self.depth + 8 * data.d) + good_bytes
        enemy_search = plan.work.search_cost(1, rows).memory
        learning = Cost(tasks.split.block * self.query_bytes + enemy_search, learned_bytes // len(blocks))
        testing = Cost(2 * tested * self.query_bytes + good_bytes + enemy_search, 17 * tested * len(self.names))
        for block in blocks:
            rest = (neighbours_key(f"rest-{tag}", block),) if "rest" in searches else ()
            lookups = (f"lookup-{block}",) if looks_up else ()
            needs = (metric, plain, neighbours_key(f"sample-{tag}", block), *lookups, *rest)
            steps[f"learn-{tag}-{block}"] = Step(partial(tasks.learn, block), learning, needs, checkpoint=True)
            needs = (metric, plain, neighbours_key(f"test-{tag}", block), models, *lookups)
            steps[f"test-{tag}-{block}"] = Step(partial(tasks.test, block), testing, needs, checkpoint=True)

        learned = tuple(f"learn-{tag}-{block}" for block in blocks)
        steps[training] = Step(tasks.training_set, Cost(2 * learned_bytes, learned_bytes), learned)
        together = defaultdict(list)
        for name in self.names:
            together[predictors.DEGREES.get(name, name)].append(name)
        fits = {
            f"fit-{tag}-{names[0]}": Step(
                partial(predictors.fit_together, names), self._fitting(names, sampled, learned_bytes), (training,)
            )
            for names in together.values()
            if names != ["oracle"]
        }
        bundling = Step(partial(bundle_models, self.names), Cost(learned_bytes, good_bytes), (training, *fits))
        return steps | fits | {models: bundling}

    def _fitting(self, names: list[str], rows: int, learned_bytes: int) -> Cost:
        """Return the cost of fitting some predictors to so many `rows`, whose meta-features take `learned_bytes`."""
        columns, memory = self.data.train.columns, 3 * learned_bytes + 16 * rows * len(self.k) + FIT_BYTES
        counts = len(columns.numeric), sum(map(len, columns.nominal.values()))
        cause = "the rows that the predictors learn from", f"leave columns out with {option('drop')}"
        if degree := predictors.DEGREES.get(names[0], names == ["per-cluster"]):
            memory += regression_bytes(rows, sum(min(count, MAX_BASIS_COLUMNS) for count in counts), degree)
            cause = f"fitting {quoted(names)}", f"choose other {option('predictors')}"
        return Cost(memory, cause=cause)


def _fewest_voters(fold: Array, group: Array | None) -> int:
    """Return the least number of rows that may vote for a training row, in any fold."""
    largest = [1 if group is None else np.bincount(group[fold != number]).max() for number in range(fold.max() + 1)]
    return int((len(fold) - np.bincount(fold) - largest).min())
