"""How a tuning runs: it finds the best spaces, k and rules, and estimates how good they are on new rows.

The whole search (`search.py`) runs once on all rows, which gives the choice. It also runs once without each outer fold,
and that choice is tested on the fold (`evaluation.py`), so the estimate is nested.
"""

import logging
import math
from collections import Counter
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.data.labels import text_array
from everyk.errors import EverykError, option
from everyk.execution.inputs import TaskInputs
from everyk.execution.splits import with_own_folds
from everyk.execution.steps import Cost, Step
from everyk.metrics.distances import metric_named
from everyk.options.studies import Voting
from everyk.search.budget import Budget
from everyk.search.index import index_row_bytes
from everyk.store.layout import Layout
from everyk.studies.base.data import StudyData, target_variable
from everyk.studies.base.planning import fit_cost
from everyk.studies.tune import Tune
from everyk.studies.tune.evaluation import (
    ANSWERS,
    MAX_CATEGORIES,
    TREES,
    FoldTests,
    baseline_rows,
    forest_part,
    join_tests,
)
from everyk.studies.tune.folds import INNER, assign_inner_folds, inner_folds, outer_folds
from everyk.studies.tune.knn import Knn
from everyk.studies.tune.search import (
    DEFAULT_K,
    FIRST_QUERIES,
    NCA_DEPTH,
    NCA_ROWS,
    SECOND_QUERIES,
    SURVIVORS,
    SpaceSearch,
    sample_size,
)
from everyk.studies.tune.spaces import (
    MAX_LEARNT_COLUMNS,
    K,
    Space,
    features_to_leave_out,
    list_spaces,
    resolve_tuning,
    starting_weights,
)
from everyk.voting.votes import code_dtype

LEFT_OUT_IN_A_STEP = 8
MAX_BOOSTED_CLASSES = 50
"""Boosting grows a hundred trees for each class, so with more classes than this it must be asked for."""
MAX_PEER_CELLS = 4_000_000
"""The time and memory of every peer grow as its rows times the classes, so beyond this many it must be asked for."""
OF_SPACES: dict[str, Any] = {
    "place": np.int32,
    "blended": bool,
    "dropped": bool,
    "loss": np.float64,
    "inner_score": np.float64,
    "best_k": np.int32,
    "best_rule": np.int32,
    "weight": np.float64,
}
"""The variables that the search on all rows gives each space."""


class TuneStudy:
    """An estimator passes its own `voting`. It needs only the choice, so it gets no outer folds."""

    def __init__(self, data: StudyData, settings: Tune, voting: Voting | None = None) -> None:
        if data.test:
            raise EverykError("tune tests on its own folds, and takes no test set. `everyk predict --from` takes one.")
        train, settings = data.train, resolve_tuning(data, with_own_folds(settings, data.train))
        self.data, self.settings, self.voting = data, settings, voting or settings
        self.spaces, self.k = list_spaces(data, settings), settings.k or K
        fold, self.training = (np.zeros(len(train), np.int32), []) if voting else outer_folds(data, settings)
        tested = np.flatnonzero(fold >= 0)
        if len(tested) < len(train):
            data.evaluate_only(tested)
        self.searched = {str(number): rows for number, rows in enumerate(self.training)} | {
            "all": np.arange(len(train))
        }
        """The training rows of each search, by its tag."""
        self.arrays = data.arrays() | {"example_position": tested, "example_fold": fold[tested]} | self._inner_folds()
        self.left_out = {} if voting else features_to_leave_out(data, settings)
        self.baselines = () if voting else self._choose_baselines()
        self._describe()
        self.layout = self._layout(fold[tested])

    def chunks(self, budget: Budget) -> dict[str, int]:
        n, models = len(self.data.evaluated), 3 + len(self.baselines) + len(self.left_out)
        query_bytes, operations = self._query_bytes + 32 * models, 2.0 * n * (self.data.d + 8)
        least = 1024 * max(1, len(self.training))  # A task indexes a fold's training rows for its part of one block.
        return {"example": budget.block_rows(n, query_bytes, operations, 1, least)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, train, settings, steps = self.data, self.data.train, self.settings, dict[str, Step]()
        self._note_device(inputs.budget.device)
        is_regression, grouped = train.is_regression, "train_unit" in self.arrays
        knn = Knn(inputs, self.voting, train.label_count, is_regression, grouped, data.many_duplicates)
        size, n, folds = layout.chunks["example"], len(data.evaluated), len(self.training)
        blocks = range(math.ceil(n / size) if folds else 0)
        tried = (self.spaces, self.k, settings.rules, settings.blend, starting_weights(data))
        score = settings.score if settings.choose_by == "score" else None
        for tag in self.searched:
            search = SpaceSearch(knn, f"inner_{tag}", data.metric_options, *tried, score, self._positive())
            steps |= self._search_steps(search, tag)
            steps |= {} if tag == "all" else self._test_steps(FoldTests(search, int(tag), size), blocks)
        steps["choice"] = Step(dict, Cost(), ("choose-all",), tuple(map(layout.chunk, OF_SPACES)))
        for block in blocks:
            tests = [f"tuned-{{}}-{block}", f"plain-{{}}-{block}", *(f"peer-{{}}-{name}" for name in self.baselines)]
            tests += [f"without-{{}}-{block}-{part}" for part in range(len(self._left_out_parts))]
            steps[f"block-{block}"] = Step(
                partial(join_tests, block * size, (block + 1) * size, folds),
                Cost(64 * size * len(layout.known["model"]) + 64 * n * len(self.baselines)),
                needs=tuple(test.format(fold) for test in tests for fold in range(folds)),
                writes=tuple(layout.chunk(name, example=block) for name in layout.computed if name not in OF_SPACES),
            )
        return steps

    def _positive(self) -> int | None:
        """Return the position of the positive one of two classes: the one that was named, or else the rarer."""
        train, named = self.data.train, self.settings.positive
        if self.data.classes != 2:
            return None
        return int(2 * train.label.sum() <= len(train) if named is None else str(train.class_names[1]) == named)

    def _choose_baselines(self) -> tuple[str, ...]:
        data, given = self.data, "peers" in self.settings.model_fields_set
        peers: tuple[str, ...]
        if not given and data.classes > MAX_BOOSTED_CLASSES:
            if min(max(map(len, self.training)), baseline_rows(data.d)) * data.classes > MAX_PEER_CELLS:
                peers, left_out, them = ("none",), "The linear model, the forest and boosting are", "them"
            else:
                peers, left_out, them = ("linear", "forest"), "Boosting is", "it"
            data.note(f"{left_out} left out, as so many classes take long. {option('peers')} adds {them}.")
            self.settings = self.settings.model_copy(update={"peers": peers})
        return tuple(name for name in self.settings.peers if name != "none")

    def _search_steps(self, search: SpaceSearch, tag: str) -> dict[str, Step]:
        n, d, steps, first_round = len(self.searched[tag]), self.data.d, {}, []
        sampled, queries, has_second_round = min(n, sample_size(d)), min(n, FIRST_QUERIES), n > FIRST_QUERIES
        sample_bytes, trial_bytes = 40 * sampled * d, 8 * (2 * queries + (INNER + 1) * d)
        learning_bytes = 12 * min(n, NCA_ROWS) * NCA_DEPTH * (min(d, MAX_LEARNT_COLUMNS) + 8)
        method = (
            f"{len(self.spaces):,} spaces, each in a task of its scale" + ", then the best again" * has_second_round
        )
        for (scale, missing), count in Counter(space[:2] for space in self.spaces).items():
            measured = f"inform-{tag}-{missing}"
            task = partial(search.measure_information, missing)
            steps[measured] = Step(task, Cost(sample_bytes, trial_bytes), checkpoint=True)
            cost = self._searching_cost(search, queries, sampled, count, count * trial_bytes)
            cost = replace(cost, memory=cost.memory + sample_bytes + learning_bytes)
            first_round.append(f"try-{tag}-{scale}-{missing}")
            task = partial(search.first_round, scale, missing)
            steps[first_round[-1]] = Step(task, cost, (measured,), checkpoint=True, method=method)

        ranked, ranked_bytes = f"rank-{tag}", len(self.spaces) * trial_bytes
        steps[ranked] = Step(search.rank, Cost(4 * ranked_bytes, ranked_bytes), tuple(first_round))
        survivors = min(len(self.spaces), max(SURVIVORS, self.settings.blend)) if has_second_round else 0
        cost = self._searching_cost(search, min(n, SECOND_QUERIES), n, 1, trial_bytes + 16 * SECOND_QUERIES)
        second_round = {
            f"again-{tag}-{place}": Step(partial(search.second_round, place), cost, (ranked,), checkpoint=True)
            for place in range(survivors)
        }
        cost = Cost(4 * (ranked_bytes + survivors * cost.result) + sample_bytes, 8 * len(self.spaces) * (d + 6))
        return (
            steps
            | second_round
            | {f"choose-{tag}": Step(search.choose, cost, (ranked, *second_round), checkpoint=True)}
        )

    def _test_steps(self, tests: FoldTests, blocks: range) -> dict[str, Step]:
        search, tag = tests.search, str(tests.fold)
        n, queries = len(self.searched[tag]), math.ceil(tests.block / len(self.training))
        cost = self._searching_cost(search, min(n, SECOND_QUERIES), n, 1, 16)
        steps = {f"default-{tag}": Step(search.choose_default, cost, checkpoint=True)}
        for block in blocks:
            cost = self._searching_cost(search, queries, n, self.settings.blend, 48 * queries)
            steps[f"tuned-{tag}-{block}"] = Step(
                partial(tests.test_tuned, block), cost, (f"choose-{tag}",), checkpoint=True
            )
            defaults: dict[str, list[list[int]]] = {f"plain-{tag}-{block}": [[]]}
            defaults |= {f"without-{tag}-{block}-{part}": sets for part, sets in enumerate(self._left_out_parts)}
            for name, sets in defaults.items():
                cost = self._searching_cost(search, queries, n, len(sets), 24 * queries * len(sets))
                steps[name] = Step(partial(tests.test_default, block, sets), cost, (f"default-{tag}",), checkpoint=True)
        for name in self.baselines:
            steps[f"peer-{tag}-{name}"] = Step(
                partial(tests.test_baseline, name), self._baseline_cost(name, n), checkpoint=True
            )
        return steps

    def _searching_cost(self, search: SpaceSearch, queries: int, rows: int, searches: int, result: int) -> Cost:
        """Return the cost of a step that makes so many `searches`, one after the other."""
        data, inputs = self.data, search.knn.inputs
        row_bytes = index_row_bytes(None, data.metric, None, consecutive=False) + 8 * data.d
        index = inputs.budget.slab_rows(rows, row_bytes, shared=False) * row_bytes
        memory = max(index, fit_cost(data).memory) + queries * self._query_bytes + 40 * len(data.train)
        metrics = {space[:3]: space for space in self.spaces}  # Spaces that differ only in weights share a metric.
        cached = tuple(((search.folds, key), search.metric_bytes(space)) for key, space in metrics.items())
        cause = "the search of spaces", f"lower {option('k')}, or leave columns out with {option('drop')}"
        return Cost(memory, result, cached, 4.0 * searches * queries * rows * (data.d + 4), cause)

    def _baseline_cost(self, name: str, training_rows: int) -> Cost:
        data, columns = self.data, self.data.train.columns
        width = len(columns.numeric) + sum(
            min(len(levels) + 1, MAX_CATEGORIES + 1) for levels in columns.nominal.values()
        )
        rows = min(training_rows, baseline_rows(data.d))
        outputs, tested = max(1, data.classes), len(data.evaluated) // len(self.training)
        held, tree = forest_part(rows, outputs)
        model = {
            "linear": 32 * rows * outputs + 200 * width * outputs,
            # The answers of the forest's earlier parts wait for the last.
            "forest": (held + 1) * tree + 8 * tested * outputs * (held < TREES),
            # Each class has gradients, and a hundred trees of 61 nodes. A growing tree's nodes have 256 bins a column.
            "boosting": outputs * (48 * rows + 100 * 61 * 56) + 61 * 256 * 20 * width,
        }[name]
        cause = f"the peer `{name}`", f"leave it out of {option('peers')}"
        return Cost(40 * rows * width + model + 32 * min(ANSWERS, tested * outputs), 32 * tested, cause=cause)

    @property
    def _query_bytes(self) -> int:
        """The memory for one query's votes at every k under every rule, and for every member's vote fractions."""
        votes = 48 * max(len(self.k) * len(self.settings.rules), 2 * DEFAULT_K)
        fractions = 12 * min(self.k[-1], self.data.classes) * self.settings.blend
        return 16 * self.data.d + 128 * max(self.k[-1], DEFAULT_K) + votes + fractions

    @cached_property
    def _left_out_parts(self) -> list[list[list[int]]]:
        """The sets of columns that each step leaves out, one set after the other."""
        sets = list(self.left_out.values())
        return [sets[first : first + LEFT_OUT_IN_A_STEP] for first in range(0, len(sets), LEFT_OUT_IN_A_STEP)]

    def _inner_folds(self) -> dict[str, Array]:
        """Return each search's inner folds, and the units that stay whole in them. Refuse data that is too small."""
        train = self.data.train
        unit = train.fold if train.fold is not None and train.fold.max() > 1 else train.group
        inner = {tag: assign_inner_folds(train, rows, unit, self.settings.seed) for tag, rows in self.searched.items()}
        voters = {tag: min((count for _, count in inner_folds(fold, unit)), default=0) for tag, fold in inner.items()}
        if not min(voters.values()):
            raise EverykError(
                f"{train.name} has too few {'rows' if unit is None else 'groups'} to tune: the training rows of each "
                "fold are split again. Use sweep."
            )
        self.data.resolve_k(self.settings.k, range(1, 2), voters["all"])  # A fold tries the k that its rows allow.
        return {f"inner_{tag}": fold for tag, fold in inner.items()} | ({} if unit is None else {"train_unit": unit})

    def _layout(self, fold: Array) -> Layout:
        data, train, computed = self.data, self.data.train, dict(OF_SPACES)
        known: dict[str, Array | None] = {
            "space": np.arange(len(self.spaces)),
            **{name: np.array([getattr(space, name) for space in self.spaces]) for name in Space._fields},
            "column": text_array(list(train.columns.names)),
            "rule": np.array(self.settings.rules),
            "train_row": train.row,
            **target_variable(train, "train_"),
        }
        if self.training:
            models = ["blend", "winner", "default", *self.baselines, *(f"without {name}" for name in self.left_out)]
            known |= {"model": text_array(models), "fold": fold, "time": data.evaluated.time}
            verdicts = {"predicted": code_dtype(data.classes), "correct": bool, "support": np.float64}
            computed |= verdicts if train.numbers is None else {"estimate": np.float64}
        layout = data.layout(self.settings, "folds" if train.time is None else "time", known, computed)
        return replace(layout, computed={name: layout.computed[name] for name in computed})

    def _note_device(self, device: str) -> None:
        self.data.note_device(device)
        others = sorted({space.metric for space in self.spaces if metric_named(space.metric).norm != "l2"})
        if others and device == "cuda":
            self.data.log(f"The CPU searches under {' and '.join(others)}, which no GPU serves.", logging.WARNING)

    def _describe(self) -> None:
        data, n = self.data, len(self.data.train)
        data.note(f"Tuning tries {len(self.spaces):,} ways to measure distance, with k up to {self.k[-1]}.")
        if n > FIRST_QUERIES:
            data.note(
                f"Weights are learnt, and weak spaces dropped, on {min(n, sample_size(data.d)):,} rows. The others are "
                f"judged by {min(n, SECOND_QUERIES):,} rows, for which all rows vote."
            )
        if self.baselines and max(map(len, self.training)) > (rows := baseline_rows(data.d)):
            data.note(f"The peers learn from {rows:,} rows of each fold, so they may do better on all.")
