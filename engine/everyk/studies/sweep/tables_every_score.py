"""Every score of a sweep, side by side."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from everyk.errors import EverykError
from everyk.scoring.candidates import Candidates, main_candidates
from everyk.scoring.of_shares import TOP
from everyk.scoring.recommendation import baseline_score
from everyk.scoring.runs import Results, Run, as_runs, gather_table
from everyk.scoring.scores import SCORES


def scorecard(results: Results, *, k: Any = None, score: str | None = None, positive: Any = None) -> pd.DataFrame:
    """Every score that applies, such as top-5 accuracy, AUC, Brier score and log loss, at the recommended k and rule.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep` with classes. Others are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score, positive : optional
        The score that picks k and the rule, and its positive class. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each `score`: `rule`, `k`, `value` with `low` and `high`, and `baseline`. A score for which the result
        lacks the data is left out.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:glass", k=[1, 3, 5])
    >>> everyk.tables.scorecard(result).score.tolist()
    ['accuracy', 'balanced', 'f1', 'auc', 'top5', 'brier', 'log-loss']
    """
    return gather_table(as_runs(results, k, score, positive), "sweep", _rows)


def _rows(run: Run) -> Iterator[dict[str, Any]]:
    every = main_candidates(run)
    best, classes = every.intervals().best, len(run.classes)
    at_k, at_rule = np.unravel_index([best], (len(run.k), len(run.rules)))
    one = Candidates(run, [{"k": at_k, "rule": at_rule}], every.k[[best]], every.rule[[best]], {})
    says_nothing = {"top5": classes <= TOP, "macro-f1": classes != 2}
    for name in (name for name, score in SCORES.items() if score.target == "classes" and not says_nothing.get(name)):
        with suppress(EverykError):
            own = one.intervals(name)
            yield {
                "rule": one.rule,
                "k": one.k,
                "score": name,
                "value": own.estimate,
                **dict(zip(("low", "high"), own.interval(), strict=True)),
                "baseline": baseline_score(run, name, run.sizes),
            }
