"""What the studies' folders offer the terminal, jobs and the manual: every table by its name, and the summaries.

A new study needs no edit here. Its `tables.py` offers:

- `TABLES`, a tuple of `Table`;
- `summary(run)`, which returns or yields the sheets that its command prints;
- `candidates(run)`, which returns or yields its `Candidates`, if a score can rank its runs;
- `variant(run)`, if some of its runs are ranked and reported apart: their name, such as `regression`, or else "".

Its `report.py` offers `answers(runs)` and `sections(runs)`: see `everyk.render.chapters`.

`studies/clean` is no study with a command of its own. It offers only `TABLES`, `answers` and `sections`, which take
the runs of all studies.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import xarray as xr

from everyk.registry import all_studies, study_named
from everyk.render.formats import render_sheets
from everyk.render.sheets import Sheet
from everyk.render.table import Table
from everyk.schema import UNCHECKED_WARNING, is_checked
from everyk.scoring.recommendation import recommend
from everyk.scoring.runs import Run
from everyk.studies.clean import tables as faults
from everyk.studies.sweep.tables_recommendation import recommendation_sentences
from everyk.tables.approximation import APPROXIMATION
from everyk.tables.published import PUBLISHED
from everyk.tables.ranking import ranking_sheets, rankings_of

_ORDER = (
    *("accuracy", "average", "bound", "common-k", "bayes", "error", "recommendation", "recall", "confusion"),
    *("local-k", "fusion", "improvement", "best-rule", "published"),
    *("distances", "retrieval", "duplicates", "leakage", "conflicts", "outliers", "scorecard", "shots"),
)
"""The order of the first tables, which does not follow the studies. All others come after, study by study."""


def all_tables() -> dict[str, Table]:
    """Return every table by its name, in the order in which jobs print them."""
    of_studies = [table for study in all_studies() for table in study.part("tables").TABLES]
    tables = {table.name: table for table in (*of_studies, *faults.TABLES, PUBLISHED, APPROXIMATION)}
    return {name: tables[name] for name in _ORDER} | tables


def summary(result: xr.Dataset, score: str | None = None, positive: Any = None) -> str:
    """Return what a study prints when it ends: its main tables and its verdict, without a last line break."""
    run = Run(result, None, score, positive)
    sheets = [*study_named(run.kind).part("tables").summary(run), *APPROXIMATION.sheets([run])]
    return render_sheets(sheets if is_checked(result) else [*sheets, Sheet(notes=(UNCHECKED_WARNING,))])


def summary_of_all(results: Sequence[xr.Dataset]) -> str:
    """Sum up one command's runs: the verdict on the best and their ranking, or each one's summary if none is best."""
    if len(results) == 1:
        return summary(results[0])
    runs = [Run(result) for result in results]
    if not (rankings := rankings_of(runs)):
        return "\n\n".join(f"== {result.study} ==\n{summary(result)}" for result in results)
    best = next(run for run in runs if run.study == rankings[0][0]["study"])
    title = f"The best of the {len(runs)} runs: {best.study}"
    if not best.has("k"):  # It chose more than a k and a rule, as a tuning does.
        return "\n\n".join([title, summary(best.result), render_sheets(ranking_sheets(runs))])
    verdict = Sheet(title, notes=tuple(recommendation_sentences(asdict(recommend(best)))))
    return render_sheets([verdict, *ranking_sheets(runs), *APPROXIMATION.sheets(runs)])
