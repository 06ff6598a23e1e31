"""What the studies' folders offer the terminal, jobs and the manual: every table by its name, and the summaries.

A new study needs no edit here. Its `tables.py` offers:

- `TABLES`, a tuple of `Table`;
- `summary(run)`, which returns the `Summary` that its command prints; the run's warnings are added here;
- `candidates(run)`, which returns or yields its `Candidates`, if a score can rank its runs;
- `variant(run)`, if some of its runs are ranked and reported apart: their name, such as `regression`, or else "".

Its `report.py` offers `answers(runs)` and `sections(runs)`: see `everyk.render.chapters`.

`studies/clean` is no study with a command of its own. It offers only `TABLES`, `answers` and `sections`, which take
the runs of all studies.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from everyk.errors import option
from everyk.registry import all_studies, study_named
from everyk.render.sheets import group_rows, named_warnings
from everyk.render.summary import MOST_IN_FULL, Summary
from everyk.render.table import Table
from everyk.schema import UNCHECKED_WARNING, is_checked
from everyk.scoring.runs import Run, as_runs, group_runs
from everyk.scoring.warnings import score_warnings
from everyk.scoring.wording import Row, counted
from everyk.studies.clean import tables as faults
from everyk.tables.approximation import APPROXIMATION, describe_approximation
from everyk.tables.published import PUBLISHED
from everyk.tables.ranking import NOT_ALIKE, ranking_verdict, rankings_of, short_ranking

_ORDER = (
    *("accuracy", "average", "bound", "common-k", "bayes", "error", "recommendation", "recall", "confusion"),
    *("local-k", "fusion", "improvement", "best-rule", "published"),
    *("distances", "retrieval", "duplicates", "leakage", "conflicts", "outliers", "scorecard", "shots"),
)
"""The order of the first tables, which does not follow the studies. All others come after, study by study."""


def all_tables() -> dict[str, Table]:
    """Return every table by its name, in the order in which they are listed."""
    of_studies = [table for study in all_studies() for table in study.part("tables").TABLES]
    tables = {table.name: table for table in (*of_studies, *faults.TABLES, PUBLISHED, APPROXIMATION)}
    return {name: tables[name] for name in _ORDER} | tables


def summary(result: xr.Dataset, score: str | None = None, positive: Any = None) -> str:
    """Return what a study prints when it ends, without a last line break."""
    return _of_run(Run(result, None, score, positive)).text()


def summary_of_all(results: Sequence[xr.Dataset], others: Mapping[str, Summary] | None = None) -> Summary:
    """Sum up some runs, and any `others` by name. Runs that can be ranked count as one, with the best one's answer."""
    runs, parts = as_runs(results) if results else [], dict[str, Summary]()
    for group in group_runs(runs, lambda run: (run.kind, run.variant)).values():
        unranked = group
        for rows in rankings_of(group):
            for ranking in group_rows(rows, ["examples"]).values():
                ranked = [run for row in ranking for run in unranked if _is_of(row, run)]
                if len(ranked) > 1:
                    parts[_name(ranked[0])] = _of_ranking(ranked, ranking)
                    unranked = [run for run in unranked if run not in ranked]
        parts |= {_name(run): _of_run(run) for run in unranked}
    parts |= others or {}
    joined = Summary.joined(parts)
    if len(parts) > MOST_IN_FULL and (count := sum(run.has("checked") for run in runs)):
        note = (
            f"The neighbours are approximate in {counted(count, 'run')}. The table approximation says what that costs."
        )
        return joined._replace(notes=[note])
    return joined


def _name(run: Run) -> str:
    return f"{run.study} ({run.dataset})"


def _is_of(row: Row, run: Run) -> bool:
    return (row["dataset"], row["study"]) == (run.dataset, run.study)


def _of_run(run: Run) -> Summary:
    own: Summary = study_named(run.kind).part("tables").summary(run)
    is_stored = "source" in run.result.encoding or "STORE" not in own.more
    return own._replace(
        answer=[*own.answer, *map(describe_approximation, APPROXIMATION.rows([run]))],
        warnings=[*own.warnings, *_warnings(run)],
        more=own.more if is_stored else f"With {option('out', 'STORE', bare=True)}, {own.more}",
    )


def _of_ranking(runs: list[Run], rows: list[Row]) -> Summary:
    """Return the best run's summary with the ranking for its table. `runs` are in the order of the ranking's `rows`."""
    best, names = _of_run(runs[0]), [row["run"] for row in rows]
    warnings = named_warnings({name: _warnings(run) for name, run in zip(names, runs, strict=True)})
    return best._replace(
        answer=[f"{best.answer[0]} That is {names[0]}, the best of {len(runs)} runs.", *best.answer[1:]],
        notes=[ranking_verdict(rows), *best.notes],
        warnings=warnings if all(row["tested_alike"] for row in rows) else [NOT_ALIKE, *warnings],
        table=short_ranking(rows)._replace(code=best.table.code),
    )


def _warnings(run: Run) -> list[str]:
    return score_warnings(run) + [UNCHECKED_WARNING] * (not is_checked(run.result))
