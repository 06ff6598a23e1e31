"""Tuning: which scale, metric, weights, k and rule make the neighbours good, and how good they then are on new rows.

The whole search runs once on all rows, which gives the choice, and once without each outer fold, which judges it.
"""

import logging
import math
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from everyk.arrays import Array
from everyk.data.labels import text_array
from everyk.errors import EverykError
from everyk.execution.folds import folds_of, note_small_classes, with_own_folds
from everyk.execution.reference import row_bytes
from everyk.execution.steps import Cost, Step
from everyk.execution.task_inputs import TaskInputs
from everyk.metrics.metric import metric_named
from everyk.options.studies import Voting
from everyk.search.budget import Budget
from everyk.store.layout import Layout
from everyk.studies.base.study_data import StudyData
from everyk.studies.base.study_examples import targets_of
from everyk.studies.tune import Tune
from everyk.studies.tune.baselines import MAX_CATEGORIES
from everyk.studies.tune.evaluation import FoldTests, gathered, peer_rows
from everyk.studies.tune.folds import INNER, forward_folds, inner_folds, splits_of
from everyk.studies.tune.labelled_rows import LabelledRows
from everyk.studies.tune.search import (
    ASKED,
    ASKED_AGAIN,
    DEFAULT_K,
    DESCENT_DEPTH,
    DESCENT_ROWS,
    SURVIVORS,
    Search,
    sample_size,
)
from everyk.studies.tune.spaces import K, Space, left_out, resolved, spaces_of
from everyk.studies.tune.weightings import MAX_LEARNT_COLUMNS
from everyk.voting.votes import code_dtype

MOST_FOLDS = 100
LEFT_OUT_IN_A_STEP = 8
COPIED = 0.05
"""The share of the examples with a copy among their training rows that is worth a warning."""
CHOSEN: dict[str, Any] = {
    "place": np.int32,
    "blended": bool,
    "dropped": bool,
    "loss": np.float64,
    "best_k": np.int32,
    "best_rule": np.int32,
    "weight": np.float64,
}


class TuneStudy:
    """An estimator gives its own `voting`, and needs only the choice: it gets no outer folds."""

    def __init__(self, data: StudyData, settings: Tune, voting: Voting | None = None) -> None:
        if data.test:
            raise EverykError("tune tests on its own folds, and takes no test set. `everyk predict --from` takes one.")
        train, settings = data.train, resolved(data, with_own_folds(settings, data.train))
        self.data, self.spaces, time = data, spaces_of(data, settings), train.time
        fold, self.training = (np.zeros(len(train), np.int32), []) if voting else _outer_folds(data, settings)
        unit, tested = train.group, np.flatnonzero(fold >= 0)
        if train.fold is not None and train.fold.max() > 1:  # The user's folds stay whole within the search too.
            unit = train.fold
        if len(tested) < len(train):
            data.evaluate_only(tested)
        self.arrays = data.arrays() | {"example_position": tested, "example_fold": fold[tested]}
        self.arrays |= {} if unit is None else {"train_unit": unit}
        self.sizes, voters = {}, {}
        self._keeps: dict[str, tuple[tuple[Hashable, int], ...]] = {}
        """For each fold, the fitted metrics that its steps keep, and their bytes."""
        for tag, rows in [*enumerate(self.training), ("all", np.arange(len(train)))]:
            self.arrays[f"inner_{tag}"] = inner = inner_folds(train, rows, unit, time, settings.seed)
            self.sizes[str(tag)], voters[tag] = len(rows), min((most for _, most in splits_of(inner, unit)), default=0)
        if not min(voters.values()):
            raise EverykError(
                f"{train.name} has too few {'rows' if unit is None else 'groups'} to tune: the training rows of each "
                "fold are split again. Use sweep."
            )
        data.k_within(settings.k, range(1, 2), voters["all"])  # A fold tries the k that its rows allow.
        self.k = settings.k or K
        self.settings, self.voting = settings, voting or settings
        self.without = {} if voting else left_out(data, settings)
        self.peers = () if voting else tuple(name for name in settings.peers if name != "none")
        self._describe(fold)
        known: dict[str, Array | None] = {
            "space": np.arange(len(self.spaces)),
            **{name: np.array([getattr(space, name) for space in self.spaces]) for name in Space._fields},
            "column": text_array(list(train.columns.names)),
            "rule": np.array(settings.rules),
            "train_row": train.row,
            **targets_of(train, "train_"),
        }
        computed = dict(CHOSEN)
        if not voting:
            models = ["blend", "winner", "default", *self.peers, *(f"without {name}" for name in self.without)]
            known |= {"model": text_array(models), "fold": fold[tested], "time": data.evaluated.time}
            verdicts = {"predicted": code_dtype(data.classes), "correct": bool, "support": np.float64}
            computed |= verdicts if train.numbers is None else {"estimate": np.float64}
        layout = data.layout(settings, "folds" if time is None else "time", known, computed)
        self.layout = replace(layout, computed={name: layout.computed[name] for name in computed})

    def chunks(self, budget: Budget) -> dict[str, int]:
        n, models = len(self.data.evaluated), 3 + len(self.peers) + len(self.without)
        return {"example": budget.block_rows(n, self._query_bytes + 32 * models, 2.0 * n * (self.data.d + 8), 0)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, train, settings, steps = self.data, self.data.train, self.settings, dict[str, Step]()
        self._note_device(inputs.budget.device)
        grouped = "train_unit" in self.arrays
        rows = LabelledRows(
            inputs, self.voting, train.label_count, train.numbers is not None, grouped, data.many_duplicates
        )
        block, n = layout.chunks["example"], len(data.evaluated)
        blocks = range(math.ceil(n / block) if self.training else 0)
        for tag in self.sizes:
            search = Search(
                rows, f"inner_{tag}", data.metric_options, self.spaces, self.k, settings.rules, settings.blend
            )
            self._keeps[search.folds] = tuple(
                ((search.folds, space[:3]), search.metric_bytes(space)) for space in self.spaces
            )
            steps |= self._search_steps(search, tag)
            steps |= {} if tag == "all" else self._test_steps(FoldTests(search, int(tag), block), blocks)
        steps["choice"] = Step(dict, Cost(), ("choose-all",), tuple(map(layout.chunk, CHOSEN)))
        folds, parts = range(len(self.training)), range(math.ceil(len(self.without) / LEFT_OUT_IN_A_STEP))
        for at in blocks:
            models = [f"tuned-{{}}-{at}", f"plain-{{}}-{at}", *(f"peer-{{}}-{name}" for name in self.peers)]
            models += [f"without-{{}}-{at}-{part}" for part in parts]
            needs = tuple(model.format(fold) for model in models for fold in folds)
            writes = tuple(layout.chunk(name, example=at) for name in layout.computed if name not in CHOSEN)
            cost = Cost(64 * block * len(layout.known["model"]) + 64 * n * len(self.peers))
            steps[f"block-{at}"] = Step(
                partial(gathered, at * block, (at + 1) * block, len(folds)), cost, needs, writes
            )
        return steps

    def _search_steps(self, search: Search, tag: str) -> dict[str, Step]:
        n, d, steps, trials = self.sizes[tag], self.data.d, {}, []
        sampled, asked = min(n, sample_size(d)), min(n, ASKED)
        held, trial = 40 * sampled * d, 8 * (asked + (INNER + 1) * d)
        descent = 12 * min(n, DESCENT_ROWS) * DESCENT_DEPTH * (min(d, MAX_LEARNT_COLUMNS) + 8)
        for scale, missing in dict.fromkeys(space[:2] for space in self.spaces):
            count = sum(space[:2] == (scale, missing) for space in self.spaces)
            steps[f"inform-{tag}-{missing}"] = Step(partial(search.inform, missing), Cost(held, trial), saved=True)
            cost = self._searching(search, asked, sampled, count, count * trial)
            trials.append(f"try-{tag}-{scale}-{missing}")
            steps[trials[-1]] = Step(
                partial(search.try_spaces, scale, missing),
                replace(cost, memory=cost.memory + held + descent),
                (f"inform-{tag}-{missing}",),
                saved=True,
                method=f"{len(self.spaces):,} spaces, each in a task of its scale"
                + ", then the best again" * (n > ASKED),
            )
        size = len(self.spaces) * trial
        steps[f"rank-{tag}"] = Step(search.rank, Cost(4 * size, size), tuple(trials))
        survivors = min(len(self.spaces), max(SURVIVORS, self.settings.blend)) if n > ASKED else 0
        cost = self._searching(search, min(n, ASKED_AGAIN), n, 1, trial + 8 * ASKED_AGAIN)
        again = {
            f"again-{tag}-{place}": Step(partial(search.try_again, place), cost, (f"rank-{tag}",), saved=True)
            for place in range(survivors)
        }
        choosing = Cost(4 * (size + survivors * cost.result), 8 * len(self.spaces) * (d + 6))
        return steps | again | {f"choose-{tag}": Step(search.choose, choosing, (f"rank-{tag}", *again), saved=True)}

    def _test_steps(self, tests: FoldTests, blocks: range) -> dict[str, Step]:
        search, tag, columns = tests.search, str(tests.fold), self.data.train.columns
        n, asked, without = self.sizes[tag], math.ceil(tests.block / len(self.training)), list(self.without.values())
        steps = {
            f"default-{tag}": Step(search.default, self._searching(search, min(n, ASKED_AGAIN), n, 1, 16), saved=True)
        }
        for at in blocks:
            cost = self._searching(search, asked, n, self.settings.blend, 48 * asked)
            steps[f"tuned-{tag}-{at}"] = Step(partial(tests.tuned, at), cost, (f"choose-{tag}",), saved=True)
            parts: dict[str, list[list[int]]] = {f"plain-{tag}-{at}": [[]]}
            for part, first in enumerate(range(0, len(without), LEFT_OUT_IN_A_STEP)):
                parts[f"without-{tag}-{at}-{part}"] = without[first : first + LEFT_OUT_IN_A_STEP]
            for name, own in parts.items():
                cost = self._searching(search, asked, n, len(own), 24 * asked * len(own))
                steps[name] = Step(partial(tests.default, at, own), cost, (f"default-{tag}",), saved=True)
        width = len(columns.numeric) + sum(min(len(own) + 1, MAX_CATEGORIES + 1) for own in columns.nominal.values())
        taught, answers = min(n, peer_rows(self.data.d)), 32 * len(self.data.evaluated) // len(self.training)
        # A hundred trees have up to 1.3 nodes for each row, and a node holds a number for each class.
        trees = {"forest": 130 * taught * (64 + 8 * max(1, self.data.classes))}
        for name in self.peers:
            cost = Cost(40 * taught * width + trees.get(name, 0), answers)
            steps[f"peer-{tag}-{name}"] = Step(partial(tests.peer, name), cost, saved=True)
        return steps

    @property
    def _query_bytes(self) -> int:
        """Of a vote at every k under every rule, or of every member's shares."""
        votes = 48 * max(len(self.k) * len(self.settings.rules), 2 * DEFAULT_K)
        return 16 * self.data.d + 128 * max(self.k[-1], DEFAULT_K) + votes + 8 * self.settings.blend * self.data.classes

    def _searching(self, search: Search, queries: int, rows: int, searches: int, result: int) -> Cost:
        """Of so many searches, one after the other."""
        data, inputs, keeps = self.data, search.rows.inputs, self._keeps[search.folds]
        each = row_bytes(inputs, data.metric, None, all_rows=False) + 8 * data.d
        index = inputs.budget.slab_rows(rows, each, shared=False) * each
        memory = max(index, data.fitting_cost(None).memory) + queries * self._query_bytes + 40 * len(data.train)
        return Cost(memory, result, keeps, 4.0 * searches * queries * rows * (data.d + 4))

    def _note_device(self, device: str) -> None:
        self.data.note_device(device)
        others = sorted({space.metric for space in self.spaces if metric_named(space.metric).norm != "l2"})
        if others and device == "cuda":
            self.data.say(f"The CPU searches under {' and '.join(others)}, which no GPU serves.", logging.WARNING)

    def _describe(self, fold: Array) -> None:
        data, n, copy = self.data, len(self.data.train), self.data.profiles[0].first_copy
        copied = sum(np.isin(copy[fold == number], copy[rows]).sum() for number, rows in enumerate(self.training))
        if copied > COPIED * len(data.evaluated):
            data.note(
                f"{copied:,} of the {len(data.evaluated):,} examples have a copy among their training rows, which "
                "flatters every model unless new data will repeat rows as often. A sweep says by how much.",
                logging.WARNING,
            )
        data.note(f"Tuning tries {len(self.spaces):,} ways to measure distance, with k up to {self.k[-1]}.")
        if n > ASKED:
            data.note(
                f"Weights are learnt, and weak spaces dropped, on {min(n, sample_size(data.d)):,} rows. The others are "
                f"judged by {min(n, ASKED_AGAIN):,} rows, for which all rows vote."
            )
        if self.peers and max(map(len, self.training)) > peer_rows(data.d):
            data.note(f"The peers learn from {peer_rows(data.d):,} rows of each fold, so they may do better on all.")


def _outer_folds(data: StudyData, settings: Tune) -> tuple[Array, list[Array]]:
    """Each row's fold, or -1 if it is never tested; and each fold's training rows."""
    train = data.train
    if settings.folds > MOST_FOLDS:
        raise EverykError(f"Each of the {settings.folds:,} folds would repeat the search. Use at most {MOST_FOLDS}.")
    if train.time is not None:
        if train.fold is not None:
            raise EverykError("Give either --fold-column or --time, not both: folds let later rows vote.")
        fold, training = forward_folds(train, train.time, settings.folds)
        data.note(
            f"Each of {len(training)} periods is tested after tuning on the earlier rows"
            f"{' of other groups' * data.grouped}. Not tested: {np.count_nonzero(fold < 0):,} of {len(train):,} rows."
        )
        return fold, training
    fold = folds_of(train, settings.folds, settings.seed)
    note_small_classes(train, settings.folds, data.note)
    return fold, [np.flatnonzero(fold != number) for number in range(settings.folds)]
