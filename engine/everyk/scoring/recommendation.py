"""The best k and rule, and how far to trust the choice."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.scoring.blocks import Block
from everyk.scoring.candidates import Candidates, main_candidates
from everyk.scoring.of_shares import TOP
from everyk.scoring.residuals import mean_target
from everyk.scoring.runs import Results, Run, as_runs, gather_table, moved_to_end
from everyk.scoring.scores import SCORES, Tally, tally
from everyk.scoring.warnings import warning_lines
from everyk.scoring.wording import format_k_list

UNBALANCED = 3
"""Classes are unbalanced if the commonest has this many times the examples of the rarest."""
MANY = 20


@dataclass(frozen=True)
class Recommendation:
    rule: str
    k: int
    score: str
    value: float
    """The score at `k` and `rule`."""
    low: float
    """The 95% interval reaches from beyond `honest` to beyond `value`."""
    high: float
    honest: float
    """The score to expect, free of the optimism of having picked the best."""
    as_good_k: str
    """The k list that a paired test cannot tell from the best, under `rule`."""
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
    """Of a regression's training targets. The fields from `commonest` to here are about classes."""
    median: float | None = None
    """Likewise."""
    worse_k: str = ""
    """The k list of those that were tried between the ends of `as_good_k`, and are not in it."""
    warnings: str = ""
    """Why the score may mislead, such as test rows that copy training rows: a line for each reason."""


def recommend(result: xr.Dataset | Run, score: str | None = None, positive: Any = None) -> Recommendation:
    """The best k and rule of a sweep, or of bagging's largest size. Of equals: the smallest k, then the first rule.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `sweep` or `bag`.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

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
    """`recommend` without the warnings, for callers that show no score."""
    run, *others = as_runs(result, None, score, positive)
    if others or not run.scored:
        raise EverykError(f"A recommendation needs one result of sweep or bag. Pass such a result.{run.remedy}")
    candidates = main_candidates(run)
    intervals = candidates.intervals()
    best, honest = intervals.best, intervals.honest()
    rule, own = candidates.rule[best], intervals[[best]]
    ends = np.concatenate([*own.interval(np.array([honest])), *own.interval()])
    tried, as_good = (each[candidates.rule == rule] for each in (candidates.k, intervals.as_good_as_best()))
    between = np.maximum.accumulate(as_good) & np.maximum.accumulate(as_good[::-1])[::-1]
    return Recommendation(
        rule=str(rule),
        k=int(candidates.k[best]),
        score=run.score,
        value=float(intervals.estimate[best]),
        low=float(ends.min()),
        high=float(ends.max()),
        honest=honest,
        as_good_k=format_k_list(tried[as_good].tolist()),
        worse_k=format_k_list(tried[between & ~as_good].tolist()),
        smallest_k=int(candidates.k.min()),
        largest_k=int(candidates.k.max()),
        **{"classes": _of_classes, "numbers": _of_numbers}[run.target_kind](candidates, best),
    )


def _of_classes(candidates: Candidates, best: int) -> dict[str, Any]:
    run, (sizes, hits, _) = candidates.run, class_counts(candidates, best)
    names, present = run.classes.tolist(), np.flatnonzero(sizes)
    recalls = hits[present, 0] / sizes[present]
    commonest, rarest = int(sizes.argmax()), present[sizes[present].argmin()]
    about_one = run.score in ("f1", "ap") and len(names) == 2
    return {
        "baseline": baseline_score(run, run.score, sizes),
        "commonest": names[commonest],
        "rarest": names[rarest],
        "rarest_share": float(sizes[rarest] / sizes.sum()),
        "unbalanced": bool(sizes[commonest] >= UNBALANCED * sizes[rarest]),
        "worst_class": names[present[recalls.argmin()]],
        "worst_recall": float(recalls.min()),
        "positive": names[run.positive] if about_one else None,
        "class_weight": run.settings.get("class_weight"),
        "like_numbers": bool(
            len(names) > MANY and sizes[rarest] == 1 and pd.notna(pd.to_numeric(names, "coerce")).all()
        ),
    }


def _of_numbers(candidates: Candidates, best: int) -> dict[str, Any]:
    run = candidates.run
    centres = {"mean": mean_target(run.train_truth), "median": float(np.median(run.train_truth))}
    always = Block(np.arange(run.examples), run.truth, np.full((run.examples, 1), centres[centre_for(run.score)]))
    return {"baseline": SCORES[run.score].of([always], 0, None)[0].item(), **centres}


def centre_for(score: str) -> str:
    """The constant with the least error under a regression's score."""
    return "median" if score == "mae" else "mean"


def recommendation(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """The best k and rule of each result, and how far to trust the choice.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep` or `bag`. Those of other studies are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score and its positive class, as for `everyk.sweep`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each result, with the fields of `recommend` that apply to it as columns.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> everyk.tables.recommendation(result, k=3).k.tolist()
    [3]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        fields = asdict(recommend(run))
        names = list(fields)
        of_classes = names[names.index("commonest") : names.index("mean")]
        others = of_classes if run.target_kind == "numbers" else ["mean", "median"]
        yield {name: [value] for name, value in fields.items() if name not in others}

    frame = gather_table(as_runs(results, k, score, positive), "sweep or bag", rows, targets=("classes", "numbers"))
    return moved_to_end(frame, "like_numbers", "mean", "median", "worse_k", "warnings")


def baseline_score(run: Run, score: str, sizes: Array) -> float:
    """The best score of one answer for all, be it a class or each class's share. The classes' sizes settle it."""
    share, present = sizes / sizes.sum(), np.count_nonzero(sizes)
    f1 = 2 * share / (1 + share)  # Of each class, if it is always the answer.
    return float(
        {
            "accuracy": share.max(),
            "balanced": 1 / present,
            "f1": f1[run.positive] if len(sizes) == 2 else f1.max() / present,
            "macro-f1": f1.max() / present,
            "auc": 0.5,
            "top5": np.sort(share)[-TOP:].sum(),
            "brier": (1 - share @ share) / (2 if len(sizes) == 2 else 1),
            "log-loss": -share @ np.log(np.where(share, share, 1)),
            "ap": share[run.positive or 0],
        }[score]
    )


def class_counts(candidates: Candidates, candidate: int) -> Tally:
    blocks = (Block(at, label, values[:, [candidate]]) for at, label, values in candidates.blocks())
    return candidates.run.keep((candidates, candidate), lambda: tally(blocks, len(candidates.run.classes)))
