"""How far a regression's estimates are from the targets, at each k."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from everyk.options.choices import ERRORS
from everyk.scoring.candidates import main_candidates
from everyk.scoring.runs import Results, Run, as_runs, gather_table


def error(results: Results, *, k: Any = None, score: str | None = None) -> pd.DataFrame:
    """A regression's scores at each k under each rule. `value` holds the chosen one, with its 95% interval.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep` with numbers for targets. Others are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.
    score : str, optional
        `rmse`, `mae` or `r2`. By default the result's own.

    Returns
    -------
    DataFrame
        A row for each rule and k: `rmse`, `mae`, `r2`, and `value` with `low` and `high`. `r2` is missing if all
        targets are equal.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep([[0], [1], [3]], [1.5, 2.5, 6.5], k=1, rules="majority")
    >>> everyk.tables.error(result).mae.tolist()
    [2.0]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        candidates = main_candidates(run)
        scored = candidates.intervals()
        low, high = scored.interval()
        frame = pd.DataFrame(
            {"rule": candidates.rule, "k": candidates.k, **{name: candidates.scores(name) for name in ERRORS}}
            | {"score": run.score, "value": scored.estimate, "low": low, "high": high}
        )
        by_rule = frame.index.to_numpy().reshape(len(run.k), -1).T.ravel()
        yield {str(name): column.to_numpy()[by_rule] for name, column in frame.items()}

    return gather_table(as_runs(results, k, score), "sweep", rows, targets=("numbers",))
