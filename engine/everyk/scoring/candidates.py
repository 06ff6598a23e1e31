"""The candidates of a run, such as a sweep's pairs of k and rule, and their scores with intervals.

Candidates were tested on the same examples, so their differences are paired. A study's `tables.py` says, in its
function `candidates`, which ones its result holds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.registry import study_named
from everyk.scoring.dependence import MUTUAL, fraction_from_voters
from everyk.scoring.intervals import Intervals
from everyk.scoring.revoting import score_all_fractions
from everyk.scoring.runs import CELLS, Run
from everyk.scoring.scores import SCORES, Block, Score, Scoring
from everyk.voting.counts import effective_size

MAX_PARTS = 2048
"""More examples or groups than this are pooled at random, which leaves a standard error uncertain by under 2%."""
_WHY_UNDEFINED = {
    "classes": "needs test rows of two classes, and {} has one. Use accuracy.",
    "numbers": "needs targets that differ, and those of {} are all equal. Use rmse or mae.",
}


@dataclass(frozen=True, eq=False)
class Candidates:
    """Ways of answering that one run tested on the same examples. They are ordered by k, then by rule."""

    run: Run
    rounds: list[dict[str, Any]]
    """For each repeat, the positions at which it lies in the result. The folds of a repeat count as one test."""
    k: Array
    """(candidates,) each one's k."""
    rule: Array
    """(candidates,) each one's rule, predictor or model."""
    about: dict[str, Any]
    """What sets these candidates apart from the run's others, such as their `train_size`."""

    def blocks(self, name: str = "predicted") -> Iterator[Block]:
        """Yield the tested examples of all repeats, with their (m, candidates) values of the variable `name`."""
        for where in self.rounds:
            yield from _RepeatBlocks(self, name, where)

    def intervals(self, score: str | None = None) -> Intervals:
        """Return the candidates' scores with their uncertainty: by the run's own score, unless another is named."""
        name = score or self.run.score
        return self.run.cached((self, name), lambda: self._compute_intervals(name))

    def scores(self, name: str) -> Array:
        """Return the scores alone, without their uncertainty. A score that is not defined is NaN."""
        return np.asarray(np.mean([self._score_repeat(name, where)[1][0] for where in self.rounds], axis=0))

    def undecided(self) -> Array:
        """Return the fraction of the votes that each candidate left undecided."""
        counts = [(block.weighed(block.values < 0).sum(axis=0), block.size) for block in self.blocks()]
        return np.asarray(sum(count for count, _ in counts) / sum(rows for _, rows in counts))

    def _validate_score(self, name: str) -> Score:
        run, score = self.run, SCORES[name]
        if score.target != run.target_kind:
            fitting = ", ".join(name for name, other in SCORES.items() if other.target == run.target_kind)
            raise EverykError(
                f"score={name} is for {score.target}, and {run.dataset} has {run.target_kind}. Use one of {fitting}."
            )
        if name == "ap" and len(run.classes) != 2:
            raise EverykError(
                f"score={name} needs two classes, and {run.dataset} has {len(run.classes)}. Use balanced or f1."
            )
        if _has_trials(run) and not score.scale.is_fraction:
            raise EverykError(
                f"score={name} is for a sweep or a tuning, not for bagging. Use accuracy, balanced or f1."
            )
        return score

    def _score_repeat(self, name: str, where: dict[str, Any]) -> tuple[Iterable[Block], Scoring]:
        run, score, positive = self.run, self._validate_score(name), self.run.positive
        blocks: Iterable[Block] = _RepeatBlocks(self, score.variable, where)
        if len(self.k) == len(self.rounds) == 1:  # The scorecard's scores share what was read for its one candidate.
            blocks = run.cached((self, "blocks", score.variable), partial(list, blocks))
        elif run.examples * len(self.k) <= CELLS:
            blocks = list(blocks)
        if score.multiclass and score.needs_all_fractions(len(run.classes)):
            return blocks, score_all_fractions(run, name, score.multiclass, self.k, self.rule, blocks)
        estimate, influence = score.compute(blocks, len(run.classes), positive if len(run.classes) == 2 else None)
        return blocks, (estimate, lambda block: block.weighed(influence(block)))

    def _compute_intervals(self, name: str) -> Intervals:
        run, score = self.run, self._validate_score(name)
        part = run.cached("parts", lambda: independent_parts(run))
        count = int(part.max()) + 1
        # Each part's summed influence, over the even and over the odd repeats; and how many tests each part had.
        halves, tests = np.zeros((min(2, len(self.rounds)), count, len(self.k))), np.zeros(count)
        scores: list[Array] = []
        sampling_variance = np.zeros(len(self.k))
        for where in self.rounds:
            blocks, (estimate, influence_of) = self._score_repeat(name, where)
            if np.isnan(estimate).any():
                continue
            for block in blocks:
                m, block_parts, influence = len(block.at), part[block.at], influence_of(block)
                membership = csc_array((np.ones(m), block_parts, np.arange(m + 1)), (count, m))
                halves[len(scores) % 2] += membership @ influence
                tests += np.bincount(block_parts, block.weight, count)
                sampling_variance += np.einsum("ij,ij->j", influence, influence)
            scores.append(estimate)
        if not scores:
            raise EverykError(f"score={name} {_WHY_UNDEFINED[run.target_kind].format(run.dataset)}")

        freedom = max(1, int(np.count_nonzero(tests)) - 1) if run.groups() is not None else np.inf
        sample_size, one_example = tests.sum(), 0.0
        if run.weight is not None:
            sample_size = effective_size(run.weight[run.counted])
        if score.scale.is_fraction:
            sizes = _effective_class_sizes(run, tests.sum())
            if name not in ("accuracy", "top5"):
                # A few examples of a rare class understate the variance, so the square of what one is worth is added.
                sample_size, one_example = sizes.min(), 1 / (len(sizes) * max(1, sizes.min()))
            elif run.weight is None:
                sample_size = sizes.sum()
        extra_variance = np.full(len(self.k), one_example**2)
        if run.weight is not None and name in ("accuracy", "top5"):
            # Heavy examples that happen to be right show too little variance, so it is raised to that of Kish's size.
            extra_variance += (scores[0] * (1 - scores[0]) / sample_size - sampling_variance).clip(0)
        if name == "r2":
            # The examples' own mean takes a fraction chi-squared / n off their spread, whose mean square is 3 / n^2.
            extra_variance += 3 * ((1 - scores[0]) / min(sample_size, freedom + 1)) ** 2
        if run.evaluation == "random" and len(scores) > 1:
            # Repeats that each train on a fraction f of the same rows keep up to f of the variance from training.
            untested = 1 - tests.sum() / len(scores) / len(run.label)
            training = (np.var(scores, axis=0, ddof=1) - untested * sampling_variance / len(scores)).clip(0)
            extra_variance = extra_variance + min(1, self.about["train_size"] / len(run.label)) * training
        mutual = MUTUAL if run.evaluation in ("leave-one-out", "folds") else 0.0
        if mutual and score.needs_all_fractions(len(run.classes)):
            from_voters = self.intervals("accuracy").from_voters
        elif mutual and len(self.rounds) == 1:
            from_voters = fraction_from_voters(run, score, self.k, _sample(blocks, run.examples), influence_of, part)
        else:
            from_voters = np.ones(len(self.k))
        return Intervals.from_repeats(
            np.array(scores),
            halves,
            score.scale,
            extra_variance=extra_variance,
            weights=tests / tests.sum(),
            freedom=freedom,
            sample_size=min(sample_size, freedom + 1),
            mutual=mutual,
            from_voters=from_voters,
        )


def candidate_sets(run: Run) -> list[Candidates]:
    """Return a run's sets of candidates. Most have one; bagging has one for each choice of features and size."""
    return run.cached("candidate_sets", lambda: list(study_named(run.kind).part("tables").candidates(run)))


def main_candidates(run: Run) -> Candidates:
    """Return a run's only set of candidates; or of several, the one with the most columns and training rows."""
    return max(candidate_sets(run), key=lambda each: (each.about.get("n_features"), each.about.get("train_size")))


def independent_parts(run: Run) -> Array:
    """Assign each example to one of the parts that count as independent. A group's rows stay together."""
    unit = np.arange(run.examples) if (group := run.groups()) is None else group.astype(np.int64)
    return (unit if unit.max() < MAX_PARTS else pd.util.hash_array(unit) % MAX_PARTS).astype(np.int16)


def _effective_class_sizes(run: Run, tests: float) -> Array:
    """Return the sample size of each class that has examples, if so many `tests` were made."""
    if run.weight is None:
        return np.asarray(run.sizes[run.sizes > 0] * min(1, tests / len(run.label)))
    sums, squares = (np.bincount(run.label[run.counted], run.weight[run.counted] ** power) for power in (1, 2))
    return np.asarray(sums[sums > 0] ** 2 / squares[sums > 0])


def _sample(blocks: Iterable[Block], examples: int) -> Block:
    """Return all the examples of some blocks, or about `MAX_PARTS` of them at random."""
    marked = ((block, pd.util.hash_array(block.at) % examples < MAX_PARTS) for block in blocks)
    chosen = ([each[is_chosen] for each in block if each is not None] for block, is_chosen in marked)
    return Block(*map(np.concatenate, zip(*chosen, strict=True)))


def _has_trials(run: Run) -> bool:
    """Say whether the result consists of trials, each of which was tested on some of the examples, as in bagging."""
    return "tested" in study_named(run.kind).variables


@dataclass(frozen=True)
class _RepeatBlocks:
    """The blocks of one repeat's tested examples. Unlike a generator, it can be gone through more than once."""

    candidates: Candidates
    name: str
    where: dict[str, Any]

    def __iter__(self) -> Iterator[Block]:
        run = self.candidates.run
        masks = ("tested",) if _has_trials(run) else ()
        for rows, (values, *tested) in run.blocks(self.name, *masks, **self.where):
            at = np.arange(rows.start, rows.stop)
            if tested:
                at, values = at[tested[0].nonzero()[1]], values[tested[0]]
            if not (counted := run.counted[at]).all():
                at, values = at[counted], values[counted]
            block = Block(at, run.truth[at], values.reshape(len(at), len(self.candidates.k)), run.weight_at(at))
            if len(block.at):
                yield block
