"""Whether k can be predicted for each example."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from everyk.tables.candidates import main_contest
from everyk.tables.intervals import EQUAL
from everyk.tables.runs import Results, Run, Unfit, gathered, runs_of


def local_k(results: Results) -> pd.DataFrame:
    """Each predictor's accuracy, its paired `difference` from `fixed`, and its share of the gap to `oracle`."""

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        contest = main_contest(run)
        names, evidence = contest.rule.tolist(), contest.evidence("accuracy")
        if not {"fixed", "oracle"} <= set(names):
            raise Unfit(f"The table needs the predictors fixed and oracle. Keep both for {run.dataset}.")
        gain = evidence - evidence[[names.index("fixed")]]
        gap = gain.estimate[names.index("oracle")]
        yield {
            "protocol": run.settings["protocol"],
            "predictor": contest.rule,
            "accuracy": evidence.estimate,
            "difference": gain.estimate,
            **dict(zip(("low", "high"), gain.span(), strict=True)),
            "gap_closed": gain.estimate / (gap if round(gap, EQUAL) else np.nan),
        }

    return gathered(runs_of(results), "local-k", rows)
