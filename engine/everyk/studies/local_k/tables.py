"""Whether k can be predicted for each example."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.scoring.candidates import main_candidates
from everyk.scoring.intervals import EQUAL
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, gather_table


def local_k(results: Results) -> pd.DataFrame:
    """Each predictor's accuracy, its paired `difference` from `fixed`, and its share of the gap to `oracle`.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `local_k`. Those of other studies are skipped.

    Returns
    -------
    DataFrame
        A row for each predictor: `accuracy`, `difference` with `low` and `high`, and `gap_closed`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.local_k("uci:iris", k=[1, 3, 5], folds=3, predictors=["nearest"])
    >>> everyk.tables.local_k(result).predictor.tolist()
    ['fixed', 'oracle', 'nearest']
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        candidates = main_candidates(run)
        names, intervals = candidates.rule.tolist(), candidates.intervals("accuracy")
        if not {"fixed", "oracle"} <= set(names):
            raise NotApplicable(f"The table needs the predictors fixed and oracle. Keep both for {run.dataset}.")
        gain = intervals - intervals[[names.index("fixed")]]
        gap = gain.estimate[names.index("oracle")]
        yield {
            "protocol": run.settings["protocol"],
            "predictor": candidates.rule,
            "accuracy": intervals.estimate,
            "difference": gain.estimate,
            **dict(zip(("low", "high"), gain.span(), strict=True)),
            "gap_closed": gain.estimate / (gap if round(gap, EQUAL) else np.nan),
        }

    return gather_table(as_runs(results), "local-k", rows)
