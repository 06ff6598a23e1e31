"""Few-shot curves: a sweep's examples are tested again on a few training rows of each class, drawn at random."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.execution.plans import neighbours_key, plan_for
from everyk.execution.splits import BlockSearch, TrainingRows
from everyk.execution.steps import Cost, Step
from everyk.execution.task_inputs import TaskInputs
from everyk.search.backends.backend import SearchSize
from everyk.search.neighbours import Neighbours
from everyk.store.layout import Layout
from everyk.studies.base.fitted_classifier import FittedClassifier, Votes
from everyk.studies.base.study_data import StudyData
from everyk.studies.sweep import Sweep
from everyk.voting.votes import code_dtype

REPEATS = 10
MOST_DRAWS = 1000


def with_repeats(settings: Sweep, data: StudyData) -> Sweep:
    """The settings with the default number of repeats. Refuses shots where they cannot be drawn."""
    if not settings.shots:
        return settings
    if data.train.target_kind != "classes":
        raise EverykError("--shots draws rows of each class, and this is a regression. Leave it out.")
    if settings.folds or data.timed:
        raise EverykError(
            f"--shots draws from all training rows, so it cannot go by {'--time' if data.timed else 'folds'}. "
            f"Give the {'later' if data.timed else 'held-out'} rows with --test."
        )
    if len(settings.shots) * (repeats := settings.repeats or REPEATS) > MOST_DRAWS:
        raise EverykError(f"That makes more than {MOST_DRAWS:,} draws. Ask for fewer --shots or --repeats.")
    return settings.model_copy(update={"repeats": repeats})


class FewShots:
    """What the option `shots` adds to a sweep. A draw is one repeat of one number of shots."""

    def __init__(self, data: StudyData, settings: Sweep) -> None:
        assert settings.shots
        assert settings.repeats
        self.data, self.settings, label = data, settings, data.train.label
        shots, repeat = np.array(list(product(settings.shots, range(settings.repeats)))).T
        drawn = np.empty((len(shots), len(label)), bool)
        for each in range(settings.repeats):
            drawn[repeat == each] = _turns(label, settings.seed, each) < np.c_[list(settings.shots)]
        tested = np.array([self._tested(rows) for rows in drawn])
        if not tested.any(axis=1).all():
            raise EverykError(
                f"shots={shots[tested.any(axis=1).argmin()]} leaves no example to test on"
                f"{' outside the groups that are drawn' * data.grouped}. Ask for fewer, or give other rows with --test."
            )
        sizes = np.bincount(label)
        if small := np.count_nonzero((sizes > 0) & (sizes < settings.shots[-1])):
            data.note(f"Classes with fewer than {settings.shots[-1]} training rows, which give all they have: {small}.")
        self.rows: list[int] = drawn.sum(axis=1).tolist()
        self.known = {
            "draw": np.arange(len(shots)),
            "shots": shots,
            "repeat": repeat,
            "shot_drawn": drawn,
            "shot_tested": tested,
        }
        self.computed = {"shot_predicted": code_dtype(data.classes), "shot_support": np.dtype(np.float32)}
        self.arrays = {
            f"{name}{draw}": vector
            for name, vectors in (("drawn", drawn), ("tested", tested))
            for draw, vector in enumerate(vectors)
        }

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        data, settings, block, steps = self.data, self.settings, layout.chunks["example"], dict[str, Step]()
        assert settings.k
        n, source = len(data.evaluated), "test" if data.test else "train"
        blocks = math.ceil(n / block)
        for rows in dict.fromkeys(self.rows):
            k = np.minimum(settings.k, rows)  # Where fewer than k rows are drawn, all of them vote.
            votes = Votes.of(data, settings, tuple(np.unique(k).tolist()), settings.rules)
            size = SearchSize(n, rows, data.width, votes.depth)
            backend = data.backend(size, device=inputs.budget.device)
            plan = plan_for(data.workload(inputs, size, backend, blocks, block, len(self.rows)))
            cost = Cost(block * (plan.work.found_bytes(1) + votes.query_bytes + 16 * len(k) * len(settings.rules)))
            for draw in (draw for draw, own in enumerate(self.rows) if own == rows):
                training = TrainingRows(
                    inputs, backend, data.many_duplicates, votes.tie_labels, None, (f"drawn{draw}", 0)
                )
                tasks, name = _Draw(training, votes, k, source, f"tested{draw}", block), f"draw{draw}"
                steps[f"metric-{name}"] = Step(partial(training.fit, data.metric_options), data.fitting_cost(name))
                steps |= plan.steps(name, BlockSearch(training, source, tasks.asked), (f"metric-{name}",))
                for at in range(blocks):
                    writes = tuple(layout.chunk(variable, draw=draw, example=at) for variable in self.computed)
                    steps[f"shots-{draw}-{at}"] = Step(
                        partial(tasks.vote, at), cost, (neighbours_key(name, at),), writes
                    )
        return steps

    def _tested(self, drawn: Array) -> Array:
        """The examples that are not drawn, and share no group with a row that is."""
        own, asking = self.data.train.group, self.data.evaluated.group
        if own is not None and asking is not None:
            return ~np.isin(asking, own[drawn])
        return np.ones(len(self.data.test), bool) if self.data.test else ~drawn


def _turns(label: Array, seed: int, repeat: int) -> Array:
    """Each row's turn to be drawn within its class, from 0. So a repeat's larger draws hold its smaller ones."""
    order = np.lexsort((np.random.default_rng([seed, repeat]).permutation(len(label)), label))
    turn = np.empty(len(label), np.int32)
    turn[order] = np.arange(len(label)) - np.searchsorted(label[order], label[order])
    return turn


@dataclass(frozen=True)
class _Draw:
    training: TrainingRows
    votes: Votes
    k: Array
    """For each k of the sweep, the one of `votes` that stands for it."""
    source: str
    tested: str
    """The name of the vector that says which examples are."""
    block: int

    def asked(self, at: int) -> Array:
        return at * self.block + np.flatnonzero(self._tested(at))

    def vote(self, at: int, neighbours: Neighbours) -> dict[str, Array]:
        tested, which = self._tested(at), np.searchsorted(self.votes.k, self.k)
        shape = (1, len(tested), len(self.k), len(self.votes.rules))
        predicted, support = np.full(shape, -1, code_dtype(self.votes.classes)), np.full(shape, np.nan, np.float32)
        if tested.any():
            verdicts = FittedClassifier(self.training, self.votes).vote(neighbours, self.source, self.asked(at))
            predicted[0, tested], support[0, tested] = verdicts.predicted[:, which], verdicts.support[:, which]
        return {"shot_predicted": predicted, "shot_support": support}

    def _tested(self, at: int) -> Array:
        return self.training.inputs.vector(self.tested)[at * self.block : (at + 1) * self.block]
