"""Bounds on accuracy: for the best choice of k for each example, and for any classifier."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.options.choices import RULES
from everyk.scoring.candidates import Candidates
from everyk.scoring.revoting import vote_again, voters_of
from everyk.scoring.runs import CELLS, Results, Run, as_runs, gather_table, train_positions
from everyk.studies.sweep.tables import by_rule, limits
from everyk.voting.counts import shuffle_count

SAMPLE = 10_000
"""The most examples whose neighbours vote again."""


def bound(results: Results, *, k: Any = None) -> pd.DataFrame:
    """The share of examples that no k up to `k_max` gets right.

    `shuffled` is that share when the stored neighbours vote again with the labels shuffled, and `revoted` when they do
    so with the real labels. Both use `ties=order` and the same `sampled` examples. They are missing for a rule that
    neither everyk nor the result knows.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep`. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.

    Returns
    -------
    DataFrame
        A row for each rule and `k_max`: `unclassifiable` (that share), `shuffled`, `revoted` and `sampled`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> (everyk.tables.bound(result).unclassifiable < 0.05).tolist()
    [True, True]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        k_max = limits(run.k, run.k[0])
        last = np.searchsorted(run.k, k_max, side="right") - 1
        never = sum(_never(correct, last) for _, (correct,) in run.blocks("correct"))
        yield by_rule(run, "k_max", k_max) | {"unclassifiable": never / len(run.label)} | _voted_again(run, last)

    return gather_table(as_runs(results, k), "sweep", rows)


def at_chance(row: dict[Any, Any]) -> bool:
    """Whether a row of `bound` is no better than with shuffled labels, by a tenth and by two standard errors."""
    real, shuffled = row["revoted"], row["shuffled"]
    margin = max(shuffled / 10, 2 * (shuffled * (1 - shuffled) / row["sampled"]) ** 0.5)
    return bool(real >= shuffled - margin and (real > 0 or shuffled == 0))


def bayes(results: Results) -> pd.DataFrame:
    """Cover and Hart's bracket on the Bayes error, from the error of the nearest neighbour.

    `low` and `high` are widened by that error's interval. The lower end assumes independent rows, and enough of them
    that an example and its neighbour have the same class probabilities; with too few it is too high.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep`. Those of other studies are skipped.

    Returns
    -------
    DataFrame
        A row for each result: `nearest_error`, the bracket `plain_low` to `plain_high`, and the widened `low` and
        `high`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> everyk.tables.bayes(result).nearest_error.round(3).tolist()
    [0.04]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        nearest = run.read("train_label")[train_positions(run, run.read("neighbour", nth=[0]))]
        # A sweep of the one candidate 1-NN, whatever values of k the run has.
        alone = Run(run.result.drop_dims(["k", "rule"], errors="ignore").assign(predicted=("example", nearest[:, 0])))
        intervals = Candidates(alone, [{}], np.array([1]), np.array(["majority"]), {}).intervals("accuracy")
        error, (most, least) = 1 - intervals.estimate, (1 - end for end in intervals.interval())
        chance = 1 - 1 / max(2, int(np.count_nonzero(run.sizes)))
        lowest = [chance * (1 - np.sqrt((1 - each / chance).clip(0))) for each in (least, error)]
        yield {
            "nearest_error": error,
            "low": lowest[0],
            "high": most.clip(max=chance),
            "plain_low": lowest[1],
            "plain_high": error.clip(max=chance),
        }

    return gather_table(as_runs(results), "sweep", rows)


def _never(correct: Array, last: Array) -> Array:
    """For each rule, then each position in `last`: the examples that no k up to there gets right."""
    return np.asarray((~np.logical_or.accumulate(correct, axis=1)[:, last]).sum(axis=0).T.ravel())


def _voted_again(run: Run, last: Array) -> dict[str, Any]:
    if len(run.read("nth")) < run.k[-1]:
        raise EverykError(f"This selection of {run.dataset} lacks some of the neighbours. Keep all of nth.")
    rng, n, rules = np.random.default_rng(run.settings["seed"]), len(run.label), run.rules.tolist()
    room = 4 * CELLS // max(run.k[-1], len(run.k) * len(run.rules))
    sample = np.sort(rng.choice(n, min(n, SAMPLE, max(room, 100)), replace=False))
    own = run.read("own_rule").tolist() if run.has("shuffled") else []
    named, stored = ([rule for rule in rules if rule in known] for known in (RULES, own))
    shuffled, revoted = np.full((2, len(rules), len(last)), np.nan)
    for some, verdicts in ((named, _votes(run, named, sample, rng)), (stored, _stored(run, stored, own, sample))):
        if at := [rules.index(rule) for rule in some]:
            real, *others = (_never(right, last).reshape(len(at), -1) / len(sample) for right in verdicts)
            revoted[at], shuffled[at] = real, np.mean(others, axis=0)
    return {"shuffled": shuffled.ravel(), "revoted": revoted.ravel(), "sampled": len(sample)}


def _stored(run: Run, rules: list[str], own: list[str], sample: Array) -> Iterator[Array]:
    """As `_votes`, for rules that were functions. The sweep has cast these votes."""
    yield from np.moveaxis(run.read("shuffled", example=sample, own_rule=[own.index(rule) for rule in rules]), -1, 0)


def _votes(run: Run, rules: list[str], sample: Array, rng: np.random.Generator) -> Iterator[Array]:
    """(sample, k, rule): whether the vote is right with the real labels, and then in each shuffle."""
    from everyk.voting.rules import needs_next_neighbour

    where = {"example": sample, "nth": slice(run.k[-1])}
    rows, distance = train_positions(run, run.read("neighbour", **where)), run.read("distance", **where)
    following = run.read("next_distance", example=sample)[:, -1] if needs_next_neighbour(rules) else None
    example, train_label = run.read("example", example=sample), run.read("train_label")

    def is_right(train_label: Array, label: Array) -> Array:
        voters = voters_of(run, train_label[rows], distance, following)
        verdicts = vote_again(run, run.k.tolist(), rules, voters, label, example, ties="order")
        return np.asarray(verdicts.predicted == label[:, None, None])

    yield is_right(train_label, run.label[sample])
    for _ in range(shuffle_count(len(sample))):
        labels, held_out = rng.permutation(train_label), run.evaluation == "test"
        yield is_right(
            labels, rng.permutation(run.label)[sample] if held_out else labels[train_positions(run, example)]
        )
