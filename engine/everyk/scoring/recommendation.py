"""The best k and rule of a run, how far to trust that choice, and the baseline that it has to beat."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.scoring.candidates import Candidates, main_candidates
from everyk.scoring.public import documented
from everyk.scoring.runs import Results, Run, as_runs
from everyk.scoring.scores import SCORES, TOP_CLASSES, Block, ClassTally, count_classes, mean_target, median_target
from everyk.scoring.warnings import warning_lines
from everyk.scoring.wording import format_k_list

UNBALANCED = 3
"""Classes are unbalanced if the commonest has this many times the examples of the rarest."""
MANY_CLASSES = 20
"""More classes than this may be the values of a quantity, if their names are numbers."""


@dataclass(frozen=True)
class Recommendation:
    """A run's best k and rule, with what is needed to judge them."""

    rule: str
    k: int
    score: str
    value: float
    """The score at `k` and `rule`."""
    low: float
    high: float
    """The ends of the 95% interval, which reaches from beyond `honest` to beyond `value`."""
    honest: float
    """The score to expect, free of the optimism of having picked the best."""
    as_good_k: str
    """The values of k that a paired test cannot tell from the best, under `rule`."""
    smallest_k: int
    largest_k: int
    """The ends of the k list that was tried."""
    baseline: float
    """The score of the constant answer that suits `score` best, such as `commonest`, `positive`, `mean` or `median`."""
    commonest: Any = None
    rarest: Any = None
    rarest_share: float | None = None
    unbalanced: bool = False
    worst_class: Any = None
    worst_recall: float | None = None
    positive: Any = None
    """The class that `f1` or `ap` is about; None for the other scores."""
    class_weight: str | None = None
    """The sweep's setting; None for bagging, which has none."""
    like_numbers: bool = False
    """Whether the classes look like the values of a quantity: many numbers, some of which occur only once."""
    mean: float | None = None
    """The mean of a regression's training targets. The fields from `commonest` to here are about classes."""
    median: float | None = None
    """The median of a regression's training targets."""
    worse_k: str = ""
    """The values of k that were tried between the ends of `as_good_k`, and are clearly worse than the best."""
    warnings: str = ""
    """Why the score may mislead, such as a column that gives the class away: a line for each reason."""


@documented(result="A result of sweep or bag.")
def recommend(result: xr.Dataset | Run, score: str | None = None, positive: Any = None) -> Recommendation:
    """The best k and rule of a sweep, or of bagging's largest size. Of equals: the smallest k, then the first rule.

    Returns
    -------
    Recommendation
        Its fields include `k`, `rule`, the score `value` with `low` and `high`, and `honest`, the score to expect on
        new data. `warnings` say why that may mislead.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> best = everyk.tables.recommend(result)
    >>> best.k, best.rule
    (1, 'majority')
    """
    runs = as_runs(result, None, score, positive)
    return replace(choose_best(runs), warnings=warning_lines(runs[0]))


def choose_best(result: Results, score: str | None = None, positive: Any = None) -> Recommendation:
    """Do as `recommend`, but skip the search for warnings. It is for callers that show no score."""
    run, *others = as_runs(result, None, score, positive)
    if others or not run.scored:
        raise EverykError(f"A recommendation needs one result of sweep or bag. Pass such a result.{run.remedy}")
    candidates = main_candidates(run)
    intervals = candidates.intervals()
    best, (honest, low, high) = intervals.best, intervals.expected_interval()
    under_best_rule = candidates.rule == candidates.rule[best]
    k, is_as_good = candidates.k[under_best_rule], intervals.as_good_as_best()[under_best_rule]
    is_within_range = np.maximum.accumulate(is_as_good) & np.maximum.accumulate(is_as_good[::-1])[::-1]
    return Recommendation(
        rule=str(candidates.rule[best]),
        k=int(candidates.k[best]),
        score=run.score,
        value=float(intervals.estimate[best]),
        low=low,
        high=high,
        honest=honest,
        as_good_k=format_k_list(k[is_as_good].tolist()),
        worse_k=format_k_list(k[is_within_range & ~is_as_good].tolist()),
        smallest_k=int(candidates.k.min()),
        largest_k=int(candidates.k.max()),
        **(_regression_fields(run) if run.target_kind == "numbers" else _class_fields(candidates, best)),
    )


def _class_fields(candidates: Candidates, best: int) -> dict[str, Any]:
    run, (sizes, hits, _) = candidates.run, class_counts(candidates, best)
    names, present = run.classes.tolist(), np.flatnonzero(sizes)
    recalls = hits[present, 0] / sizes[present]
    commonest, rarest = int(sizes.argmax()), present[sizes[present].argmin()]
    rows = sizes if run.weight is None else run.sizes
    has_positive = run.score in ("f1", "ap") and len(names) == 2
    return {
        "baseline": baseline_score(run, run.score, sizes),
        "commonest": names[commonest],
        "rarest": names[rarest],
        "rarest_share": float(sizes[rarest] / sizes.sum()),
        "unbalanced": bool(sizes[commonest] >= UNBALANCED * sizes[rarest]),
        "worst_class": names[present[recalls.argmin()]],
        "worst_recall": float(recalls.min()),
        "positive": names[run.positive] if has_positive else None,
        "class_weight": run.settings.get("class_weight"),
        "like_numbers": bool(
            len(names) > MANY_CLASSES and rows[present].min() == 1 and pd.notna(pd.to_numeric(names, "coerce")).all()
        ),
    }


def _regression_fields(run: Run) -> dict[str, Any]:
    targets = run.train_truth, run.train_weight
    constants = {"mean": mean_target(*targets), "median": median_target(*targets)}
    at = np.flatnonzero(run.counted)
    answers = np.full((len(at), 1), constants[best_constant(run.score)])
    baseline, _ = SCORES[run.score].compute([Block(at, run.truth[at], answers, run.weight_at(at))], 0, None)
    return {"baseline": baseline.item(), **constants}


def best_constant(score: str) -> str:
    """Name the constant answer that has the least error under a regression's score."""
    return "median" if score == "mae" else "mean"


def baseline_score(run: Run, score: str, sizes: Array) -> float:
    """Return the best score of one answer for all examples, be it a class or each class's frequency.

    It follows from the classes' `sizes` alone.
    """
    frequency, present = sizes / sizes.sum(), np.count_nonzero(sizes)
    f1 = 2 * frequency / (1 + frequency)  # Each class's F1, if it is always the answer.
    return float(
        {
            "accuracy": frequency.max(),
            "balanced": 1 / present,
            "f1": f1[run.positive] if len(sizes) == 2 else f1.max() / present,
            "macro-f1": f1.max() / present,
            "auc": 0.5,
            "top5": np.sort(frequency)[-TOP_CLASSES:].sum(),
            "brier": (1 - frequency @ frequency) / (2 if len(sizes) == 2 else 1),
            "log-loss": -frequency @ np.log(np.where(frequency, frequency, 1)),
            "ap": frequency[run.positive or 0],
        }[score]
    )


def class_counts(candidates: Candidates, candidate: int) -> ClassTally:
    """Count each class's examples, hits and predictions under the candidate at one position."""
    blocks = (block._replace(values=block.values[:, [candidate]]) for block in candidates.blocks())
    return candidates.run.cached((candidates, candidate), lambda: count_classes(blocks, len(candidates.run.classes)))
