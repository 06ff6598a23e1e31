"""Whether bagging helps, and under which fusion rule: the tables of the 2005 paper."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.scoring.candidates import Candidates, candidate_sets
from everyk.scoring.intervals import EQUAL, Intervals
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, gather_table


def fusion(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """Each rule's mean error over the repeats, with its interval. `value` holds the chosen score.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `bag`. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each choice of features, training size, k and rule: `error` with `low` and `high`, `undecided`,
        `vetoed`, `one_class` and `value`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.bag("uci:iris", sizes=[30], repeats=2, replicas=5, rules=["sum", "vote"])
    >>> everyk.tables.fusion(result).rule.tolist()
    ['single', 'sum', 'vote']
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        for candidates in candidate_sets(run):
            plain, scored = candidates.intervals("accuracy"), candidates.intervals()
            low, high = plain.interval()
            yield _described(
                candidates,
                slice(None),
                rule=candidates.rule,
                error=1 - plain.estimate,
                low=1 - high,
                high=1 - low,
                undecided=candidates.undecided(),
                vetoed=np.repeat(_vetoed(candidates), len(run.rules)),
                one_class=run.read("one_class", trial=_trials(candidates)).mean(),
                score=run.score,
                value=scored.estimate,
                **dict(zip(("value_low", "value_high"), scored.interval(), strict=True)),
            )

    return gather_table(as_runs(results, k, score, positive), "bag", rows)


def improvement(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """The single classifier's error less each rule's, with the paper's significance and a paired interval.

    `ratio` divides the improvement by the single classifier's error. `gain` is the improvement in the chosen score.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `bag`. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each choice of features, training size, k and fusion rule: `improvement` with `low` and `high`,
        `significance`, `ratio` and `gain`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.bag("uci:iris", sizes=[30], repeats=2, replicas=5, rules=["sum", "vote"])
    >>> everyk.tables.improvement(result).rule.tolist()
    ['sum', 'vote']
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        if "single" not in run.rules or len(run.rules) < 2:
            raise NotApplicable(f"An improvement needs the rule single and another. Keep both for {run.dataset}.")
        for candidates in candidate_sets(run):
            fused = np.flatnonzero(candidates.rule != "single")
            single = np.flatnonzero(candidates.rule == "single")[fused // len(run.rules)]
            plain, scored = candidates.intervals("accuracy"), candidates.intervals()
            error = 1 - plain.estimate[single]
            better, gain = plain[fused] - plain[single], scored[fused] - scored[single]
            yield _described(
                candidates,
                fused,
                rule=candidates.rule[fused],
                improvement=better.estimate,
                significance=np.sqrt(error * (1 - error) * len(candidates.rounds) / _tested(candidates)),
                ratio=better.estimate / np.where(error, error, np.nan),
                **dict(zip(("low", "high"), better.span(), strict=True)),
                score=run.score,
                gain=gain.estimate,
                **dict(zip(("gain_low", "gain_high"), gain.span(), strict=True)),
            )

    return gather_table(as_runs(results, k, score, positive), "bag", rows)


def best_rule(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """The best fusion rules, and those that are not clearly worse.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `bag`. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each choice of features, training size and k. `best` lists the rules with the top score, `value`.
        `rules` lists those that a paired test cannot tell from the best, best first.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.bag("uci:iris", sizes=[30], repeats=2, replicas=5, rules=["sum", "vote"])
    >>> everyk.tables.best_rule(result).train_size.tolist()
    [30]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        for candidates in candidate_sets(run):
            first = np.arange(0, len(candidates.k), len(run.rules))
            level, best, value = zip(
                *(_leaders(candidates.intervals()[at : at + len(run.rules)], run.rules) for at in first), strict=True
            )
            yield _described(candidates, first, rules=level, best=best, score=run.score, value=value)

    return gather_table(as_runs(results, k, score, positive), "bag", rows)


def _leaders(intervals: Intervals, rules: Array) -> tuple[str, str, float]:
    scores = intervals.estimate.round(EQUAL)
    order = np.argsort(-scores, kind="stable")
    level = rules[order[intervals.as_good_as_best()[order]]]
    return " ".join(level), " ".join(rules[scores == scores.max()]), intervals.estimate[intervals.best]


def _described(candidates: Candidates, at: Any, **columns: Any) -> dict[str, Any]:
    """`columns` of the candidates `at`, between those that say which trials they are about."""
    run, about = candidates.run, candidates.about
    choice = np.repeat(run.read("k_choice")[candidates.rounds[0]["k_choice"]], len(run.rules))
    ahead = {"features": about["features"], "train_size": about["train_size"], "k": candidates.k[at]}
    return ahead | columns | about | {"k_choice": choice[at], "repeats": len(candidates.rounds)}


def _trials(candidates: Candidates) -> Array:
    return np.concatenate([where["trial"] for where in candidates.rounds])


def _tested(candidates: Candidates) -> int:
    """The test rows of all trials."""
    return sum(int(tested.sum()) for _, (tested,) in candidates.run.blocks("tested", trial=_trials(candidates)))


def _vetoed(candidates: Candidates) -> Array:
    blocks = candidates.run.blocks(
        "vetoed", "tested", trial=_trials(candidates), k_choice=candidates.rounds[0]["k_choice"]
    )
    return np.asarray(sum(vetoed[tested].sum(axis=0) for _, (vetoed, tested) in blocks) / _tested(candidates))
