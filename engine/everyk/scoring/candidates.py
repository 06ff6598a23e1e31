"""Candidates that were tested on the same rows: a sweep's k and rules, the predictors of k, or one size's fusions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.registry import study_named
from everyk.scoring.all_shares import scoring_by_shares
from everyk.scoring.blocks import Block, Scoring
from everyk.scoring.intervals import Intervals
from everyk.scoring.runs import CELLS, NotApplicable, Run
from everyk.scoring.scores import SCORES, Score

PARTS = 2048
"""More examples or groups than this are pooled at random, which leaves a standard error uncertain by under 2%."""
UNDEFINED = {
    "classes": "needs test rows of two classes, and {} has one. Use accuracy.",
    "numbers": "needs targets that differ, and those of {} are all equal. Use rmse or mae.",
}


@dataclass(frozen=True, eq=False)
class Candidates:
    """Ordered by k, then by rule."""

    run: Run
    rounds: list[dict[str, Any]]
    """Where each repeat lies in the result. The folds of a repeat count as one test."""
    k: Array
    """(candidates,) each one's k."""
    rule: Array
    """(candidates,) each one's rule, or its predictor."""
    about: dict[str, Any]
    """What sets these candidates apart from the run's others."""
    amend: Callable[[str, Block], Block] = lambda name, block: block
    """Takes each stored block of the variable `name` to the one that is scored: fewer examples, or other votes."""

    def blocks(self, name: str = "predicted") -> Iterator[Block]:
        """The tested examples of all repeats, with the (m, candidates) values of the variable `name`."""
        for where in self.rounds:
            yield from _Blocks(self, name, where)

    def intervals(self, score: str | None = None) -> Intervals:
        """The candidates' scores with their uncertainty: the run's own score, unless another is named."""
        chosen = score or self.run.score
        return self.run.keep((self, chosen), lambda: self._estimate(chosen))

    def undecided(self) -> Array:
        counts = [((block.values < 0).sum(axis=0), len(block.at)) for block in self.blocks()]
        return np.asarray(sum(count for count, _ in counts) / sum(rows for _, rows in counts))

    def scores(self, name: str) -> Array:
        """The scores alone, without their uncertainty. NaN where one is not defined."""
        return np.asarray(np.mean([self._scoring(name, where)[1][0] for where in self.rounds], axis=0))

    def _suited(self, name: str) -> Score:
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
        if run.kind == "bag" and not score.scale.is_share:
            raise EverykError(
                f"score={name} is for a sweep or a tuning, not for bagging. Use accuracy, balanced or f1."
            )
        return score

    def _scoring(self, name: str, where: dict[str, Any]) -> tuple[Iterable[Block], Scoring]:
        run, score, positive = self.run, self._suited(name), self.run.positive
        blocks: Iterable[Block] = _Blocks(self, score.variable, where)
        if run.examples * len(self.k) <= CELLS:
            blocks = list(blocks)
        if score.of_many and score.needs_shares(len(run.classes)):
            at = np.concatenate([block.at for block in blocks])
            return blocks, scoring_by_shares(run, name, score.of_many, self.k, self.rule, at)
        return blocks, score.of(blocks, len(run.classes), positive if len(run.classes) == 2 else None)

    def _estimate(self, name: str) -> Intervals:
        run, score, part = self.run, self._suited(name), self.run.keep("parts", lambda: parts_of(self.run))
        count = int(part.max()) + 1
        halves, weights = np.zeros((min(2, len(self.rounds)), count, len(self.k))), np.zeros(count)
        scores: list[Array] = []
        sampling = np.zeros(len(self.k))
        for where in self.rounds:
            blocks, (estimate, influence) = self._scoring(name, where)
            if np.isnan(estimate).any():
                continue
            for block in blocks:
                m, own, pull = len(block.at), part[block.at], influence(block)
                halves[len(scores) % 2] += csc_array((np.ones(m), own, np.arange(m + 1)), (count, m)) @ pull
                weights += np.bincount(own, minlength=count)
                sampling += np.einsum("ij,ij->j", pull, pull)
            scores.append(estimate)
        if not scores:
            raise EverykError(f"score={name} {UNDEFINED[run.target_kind].format(run.dataset)}")
        freedom = max(1, int(np.count_nonzero(weights)) - 1) if run.has("group") else np.inf
        rows, worth = weights.sum(), 0.0
        if score.scale.is_share:
            sizes = run.sizes[run.sizes > 0] * min(1, weights.sum() / len(run.label))
            # A few examples of a rare class understate the variance, so the square of what one is worth is added.
            rows, worth = (
                (sizes.sum(), 0)
                if name in ("accuracy", "top5")
                else (sizes.min(), 1 / (len(sizes) * max(1, sizes.min())))
            )
        slack = np.full(len(self.k), worth**2)
        if run.evaluation == "random" and len(scores) > 1:
            # Repeats that each train on a share f of the same rows keep up to f of the variance that training causes.
            untested = 1 - weights.sum() / len(scores) / len(run.label)
            training = (np.var(scores, axis=0, ddof=1) - untested * sampling / len(scores)).clip(0)
            slack = slack + min(1, self.about["train_size"] / len(run.label)) * training
        shares, rows = weights / weights.sum(), min(rows, freedom + 1)
        return Intervals.of(np.array(scores), halves, slack, shares, freedom, rows, score.scale)


def candidate_sets(run: Run) -> list[Candidates]:
    """One set for a sweep or a local-k run; for bagging, one for each choice of features and size."""
    make = (
        getattr(study_named(run.kind).part("tables"), "candidates", None)
        or {"sweep": of_sweep, "bag": of_bag, "local-k": of_local_k}.get(run.kind)
        or resolve_name("everyk.studies.tune.tables:of_tune")
    )
    return run.keep("candidate_sets", lambda: list(make(run)))


def main_candidates(run: Run) -> Candidates:
    """The run's only set; or of bagging's several, the one with the most columns and training rows."""
    return max(candidate_sets(run), key=lambda each: (each.about.get("n_features"), each.about.get("train_size")))


def of_sweep(run: Run) -> Iterator[Candidates]:
    yield Candidates(run, [{}], np.repeat(run.k, len(run.rules)), np.tile(run.rules, len(run.k)), {})


def of_local_k(run: Run) -> Iterator[Candidates]:
    names = run.read("predictor")
    yield Candidates(run, [{"repeat": [at]} for at in range(len(run.read("repeat")))], np.zeros(len(names)), names, {})


def of_bag(run: Run) -> Iterator[Candidates]:
    trials = pd.DataFrame({name: run.read(name) for name in ("features", "size_choice", "n_features", "train_size")})
    repeat, k, found = run.read("repeat"), run.read("k"), False
    for (features, size), cell in trials.groupby(["features", "size_choice"], sort=False):
        at, train_size = cell.index.to_numpy(), round(cell["train_size"].mean())
        values, width = np.rint(k[at].mean(axis=0)).astype(int), cell["n_features"].iloc[0]
        if choices := [c for c in np.argsort(values, kind="stable") if run.only_k is None or values[c] in run.only_k]:
            found = True
            yield Candidates(
                run,
                [{"trial": at[repeat[at] == each], "k_choice": choices} for each in np.unique(repeat[at])],
                np.repeat(values[choices], len(run.rules)),
                np.tile(run.rules, len(choices)),
                {"features": features, "train_size": train_size, "size_choice": size, "n_features": width},
            )
    if not found:
        raise NotApplicable(f"No trial of {run.dataset} has one of those values of k. Choose among those it ran.")


def parts_of(run: Run) -> Array:
    """The part of each example. A group's rows depend on each other, so they stay together."""
    unit = run.read("group").astype(np.int64) if run.has("group") else np.arange(run.examples)
    return (unit if unit.max() < PARTS else pd.util.hash_array(unit) % PARTS).astype(np.int16)


@dataclass(frozen=True)
class _Blocks:
    """One repeat's tested examples, which can be gone through more than once."""

    candidates: Candidates
    name: str
    where: dict[str, Any]

    def __iter__(self) -> Iterator[Block]:
        run = self.candidates.run
        masks = ("tested",) if run.kind == "bag" else ()
        for rows, (values, *tested) in run.blocks(self.name, *masks, **self.where):
            at = np.arange(rows.start, rows.stop)
            if tested:
                at, values = at[tested[0].nonzero()[1]], values[tested[0]]
            block = Block(at, run.truth[at], values.reshape(len(at), len(self.candidates.k)))
            if len((block := self.candidates.amend(self.name, block)).at):
                yield block
