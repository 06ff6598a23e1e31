"""The option `shots`: a sweep's examples are tested again on a few training rows of each class, drawn at random."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError, option
from everyk.execution.inputs import TaskInputs
from everyk.execution.plans import neighbours_key, plan_for
from everyk.execution.splits import Split, SplitSearch, Where
from everyk.execution.steps import Cost, Step
from everyk.search.backends.backend import SearchSize
from everyk.search.neighbours import Neighbours
from everyk.store.layout import Layout
from everyk.studies.base.data import StudyData
from everyk.studies.base.planning import backend_for, fit_step, workload
from everyk.studies.base.votes import Votes
from everyk.studies.sweep import Sweep
from everyk.voting.votes import code_dtype

REPEATS = 10
MOST_DRAWS = 1000


def resolve_shots(settings: Sweep, data: StudyData) -> Sweep:
    """Refuse shots where they cannot be drawn, and return the settings with the default number of repeats."""
    if not settings.shots:
        return settings
    shots, repeats = option("shots"), settings.repeats or REPEATS
    if data.train.target_kind != "classes":
        raise EverykError(f"{shots} draws rows of each class, and this is a regression. Leave it out.")
    if data.train.weight is not None:
        raise EverykError(
            f"{shots} draws single rows, and cannot weigh them. Leave it or {option('sample_weight')} out."
        )
    if settings.folds or data.timed:
        raise EverykError(
            f"{shots} draws from all training rows, so it cannot go by {option('time') if data.timed else 'folds'}. "
            f"Give the {'later' if data.timed else 'held-out'} rows with {option('test')}."
        )
    if len(settings.shots) * repeats > MOST_DRAWS:
        raise EverykError(f"That makes more than {MOST_DRAWS:,} draws. Ask for fewer {shots} or {option('repeats')}.")
    return settings.model_copy(update={"repeats": repeats})


class FewShots:
    """The variables, arrays and steps that shots add to a sweep. A draw is one repeat of one number of shots."""

    def __init__(self, data: StudyData, settings: Sweep) -> None:
        assert settings.shots
        assert settings.repeats
        self.data, self.settings, label = data, settings, data.train.label
        shots, repeat = np.array(list(product(settings.shots, range(settings.repeats)))).T
        drawn = np.empty((len(shots), len(label)), bool)
        for number in range(settings.repeats):
            drawn[repeat == number] = _drawing_order(label, settings.seed, number) < np.c_[list(settings.shots)]
        tested = np.array([self._testable(rows) for rows in drawn])
        if not tested.any(axis=1).all():
            raise EverykError(
                f"shots={shots[tested.any(axis=1).argmin()]} leaves no example to test on"
                f"{' outside the groups that are drawn' * data.grouped}. Ask for fewer, or give other rows with "
                f"{option('test')}."
            )
        sizes = np.bincount(label)
        if small := np.count_nonzero((sizes > 0) & (sizes < settings.shots[-1])):
            data.note(f"Classes with fewer than {settings.shots[-1]} training rows, which give all they have: {small}.")
        self.sizes: list[int] = drawn.sum(axis=1).tolist()
        """The number of training rows in each draw."""
        self.known = {
            "draw": np.arange(len(shots)),
            "shots": shots,
            "repeat": repeat,
            "shot_drawn": drawn,
            "shot_tested": tested,
        }
        self.computed = {"shot_predicted": code_dtype(data.classes), "shot_support": np.dtype(np.float32)}
        self.arrays = {f"drawn{draw}": mask for draw, mask in enumerate(drawn)}
        self.arrays |= {f"tested{draw}": mask for draw, mask in enumerate(tested)}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        steps: dict[str, Step] = {}
        for rows in dict.fromkeys(self.sizes):
            steps |= self._steps_of_size(rows, self.data.split(inputs, layout.chunks["example"]), layout)
        return steps

    def _steps_of_size(self, rows: int, whole: Split, layout: Layout) -> dict[str, Step]:
        """Return the steps of all draws that have so many `rows`, which share one plan."""
        data, settings, steps = self.data, self.settings, dict[str, Step]()
        assert settings.k
        k = np.minimum(settings.k, rows)  # Where fewer than k rows are drawn, all of them vote.
        votes = Votes.of(data, settings, tuple(np.unique(k).tolist()), settings.rules)
        size = SearchSize(len(data.evaluated), rows, data.width, votes.depth)
        backend = backend_for(data, size, whole.inputs.budget.device)
        search = SplitSearch(whole, votes.tie_labels, backend, data.many_duplicates)
        plan = plan_for(workload(data, search, size, searches=len(self.sizes)))
        cost = Cost(
            whole.block * (plan.work.neighbour_bytes(1) + votes.query_bytes + 16 * len(k) * len(settings.rules))
        )
        for draw in (draw for draw, drawn in enumerate(self.sizes) if drawn == rows):
            name = f"draw{draw}"
            split = replace(whole, training=Where(f"drawn{draw}", 1), queries=Where(f"tested{draw}", 1), apart=None)
            steps[f"metric-{name}"] = fit_step(data, split)
            steps |= plan.steps(name, replace(search, split=split), (f"metric-{name}",))
            for block in range(plan.work.blocks):
                writes = tuple(layout.chunk(variable, draw=draw, example=block) for variable in self.computed)
                task = partial(_vote, split, votes, k, block)
                steps[f"shots-{draw}-{block}"] = Step(task, cost, (neighbours_key(name, block),), writes)
        return steps

    def _testable(self, drawn: Array) -> Array:
        """Mark the examples that are not drawn, and share no group with a row that is."""
        ours, theirs = self.data.train.group, self.data.evaluated.group
        if ours is not None and theirs is not None:
            return ~np.isin(theirs, ours[drawn])
        return np.ones(len(self.data.test), bool) if self.data.test else ~drawn


def _drawing_order(label: Array, seed: int, repeat: int) -> Array:
    """Number the rows of each class at random from 0. A repeat's larger draws therefore contain its smaller ones."""
    order = np.lexsort((np.random.default_rng([seed, repeat]).permutation(len(label)), label))
    turn = np.empty(len(label), np.int32)
    turn[order] = np.arange(len(label)) - np.searchsorted(label[order], label[order])
    return turn


def _vote(split: Split, votes: Votes, k: Array, block: int, neighbours: Neighbours) -> dict[str, Array]:
    """Return one draw's chunks for a block. `k` holds, for each k of the sweep, the k of `votes` that stands for it."""
    examples, queries = split.examples_in(block), split.queries_in(block)
    shape = (1, len(examples), len(k), len(votes.rules))
    predicted, support = np.full(shape, -1, code_dtype(votes.classes)), np.full(shape, np.nan, np.float32)
    if len(queries):
        verdicts, tested, at_k = (
            votes.classify(split, queries, neighbours),
            queries - examples[0],
            np.searchsorted(votes.k, k),
        )
        predicted[0, tested], support[0, tested] = verdicts.predicted[:, at_k], verdicts.support[:, at_k]
    return {"shot_predicted": predicted, "shot_support": support}
