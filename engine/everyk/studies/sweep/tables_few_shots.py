"""A sweep's score from a few training rows of each class."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.scoring.candidates import Candidates, main_candidates
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, gather_table
from everyk.scoring.scores import SCORES

AS_TRIALS = {"shot_predicted": "predicted", "shot_support": "support", "shot_tested": "tested"}


def shots(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """The few-shot curve: the best k and rule for each number of training rows of a class, averaged over the draws.

    The 95% interval covers both the luck of the draws and that of the examples.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep` with `shots`. Others are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own. Accuracy stands in for
        `brier` and `log-loss`, and beyond two classes for `auc` and `top5`.

    Returns
    -------
    DataFrame
        A row for each number of `shots`, with the `train_size` that it comes to. `k`, `rule`, `value`, `low`, `high`
        and `honest` are as in `recommend`. `spread` is the standard deviation over the `repeats`, and `all_rows` the
        best score with all training rows.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3], shots=[1, 5], repeats=4)
    >>> everyk.tables.shots(result).train_size.tolist()
    [3, 15]
    """
    return gather_table(as_runs(results, k, score, positive), "sweep", _rows)


def _rows(run: Run) -> Iterator[dict[str, Any]]:
    if not run.has("shots"):
        raise NotApplicable(f"The sweep of {run.dataset} drew no shots. Run it with --shots, as in --shots 1,5,10.")
    asked = SCORES[run.score]
    score = run.score if asked.scale.is_share and not asked.needs_shares(len(run.classes)) else "accuracy"
    whole, trials, counts = main_candidates(run).intervals(score), _as_trials(run, score), run.read("shots")
    for count in np.unique(counts).tolist():
        draws = np.flatnonzero(counts == count)
        size = int(run.read("shot_drawn", draw=draws[:1]).sum())
        k, choices = np.unique(run.k.clip(max=size), return_index=True)
        rounds = [{"trial": [draw], "k_choice": choices} for draw in draws]
        candidates = Candidates(
            trials, rounds, k.repeat(len(run.rules)), np.tile(run.rules, len(k)), {"train_size": size}
        )
        intervals = candidates.intervals()
        own, honest = intervals[[best := intervals.best]], intervals.honest()
        ends, repeats = np.concatenate([*own.interval(np.array([honest])), *own.interval()]), len(own.rounds)
        yield {
            "shots": [count],
            "train_size": size,
            "repeats": len(draws),
            "k": candidates.k[best],
            "rule": candidates.rule[best],
            "score": score,
            "value": own.estimate,
            "low": ends.min(),
            "high": ends.max(),
            "honest": honest,
            "spread": np.sqrt(repeats * (own.rounds**2).sum()) if repeats else np.nan,
            "all_rows": whole.estimate[whole.best],
        }


def _as_trials(run: Run, score: str) -> Run:
    """Draws are scored as the trials of bagging are, which also train on random rows."""
    kept = [name for name in (*AS_TRIALS, "label", "group", "class_name") if run.has(name)]
    result = run.result[kept].rename(AS_TRIALS | {"draw": "trial", "k": "k_choice"})
    evaluation = "test" if run.evaluation == "test" else "random"
    positive = None if run.positive is None else run.classes.tolist()[run.positive]
    return Run(result.assign_attrs(kind="bag", evaluation=evaluation), None, score, positive)
