"""Every table by its name. The command line, jobs and reports learn of them here."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import pandas as pd

from everyk.options.studies import STUDIES, OwnTable
from everyk.tables import advice, bagging, bounds, classes, graphs, papers, predictors, ranking, regression, sweeps
from everyk.tables.copy_lists import find_duplicates, find_leakage
from everyk.tables.findings import Finder, listed
from everyk.tables.formats import rendered, to_csv
from everyk.tables.layouts import advice as of_advice
from everyk.tables.layouts import bagging as of_bagging
from everyk.tables.layouts import faults as of_faults
from everyk.tables.layouts import graphs as of_graphs
from everyk.tables.layouts import papers as of_papers
from everyk.tables.layouts import predictors as of_predictors
from everyk.tables.layouts import ranking as of_ranking
from everyk.tables.layouts import sweeps as of_sweeps
from everyk.tables.layouts.grids import records
from everyk.tables.outlying import find_outliers
from everyk.tables.retrieving import retrieval
from everyk.tables.runs import Results, Unfit, runs_of
from everyk.tables.sheets import Sheet
from everyk.tables.twins import find_conflicts


class TableEntry(NamedTuple):
    make: Callable[..., pd.DataFrame]
    layout: Callable[[Any], Iterable[Sheet]]
    main: bool = False
    """Whether a job prints it, besides writing its files."""
    taken: Callable[[pd.DataFrame], Any] = records
    """The form in which `layout` takes the table."""

    def sheets(self, frame: pd.DataFrame) -> list[Sheet]:
        return list(self.layout(self.taken(frame)))

    def text(self, frame: pd.DataFrame, format: str = "text") -> str:
        """The content of a file in one of the `FORMATS`."""
        return to_csv(frame) if format == "csv" else rendered(self.sheets(frame), format) + "\n"


def _of_examples(find: Finder, lines: of_faults.Lines) -> TableEntry:
    """A list that may have a row for every example, of which the layout shows the first."""
    return TableEntry(partial(listed, find), partial(of_faults.sheets, lines), taken=lambda frame: frame)


TABLES = {
    "accuracy": TableEntry(sweeps.accuracy, of_sweeps.accuracy, main=True),
    "average": TableEntry(sweeps.average, of_sweeps.average, main=True),
    "bound": TableEntry(bounds.bound, of_sweeps.bound, main=True),
    "common-k": TableEntry(sweeps.common_k, of_sweeps.common_k, main=True),
    "bayes": TableEntry(bounds.bayes, of_sweeps.bayes),
    "error": TableEntry(regression.error, of_sweeps.error, main=True),
    "recommendation": TableEntry(advice.recommendation, of_advice.recommendation, main=True),
    "recall": TableEntry(classes.recall, of_advice.recall),
    "confusion": TableEntry(classes.confusion, of_advice.confusion),
    "local-k": TableEntry(predictors.local_k, of_predictors.local_k, main=True),
    "fusion": TableEntry(bagging.fusion, of_bagging.fusion, main=True),
    "improvement": TableEntry(bagging.improvement, of_bagging.improvement),
    "best-rule": TableEntry(bagging.best_rule, of_bagging.best_rule, main=True),
    "published": TableEntry(papers.published, of_papers.published, main=True),
    "distances": TableEntry(graphs.distances, of_graphs.distances, main=True),
    "retrieval": TableEntry(retrieval, of_faults.retrieval),
    "duplicates": _of_examples(find_duplicates, of_faults.duplicates),
    "leakage": _of_examples(find_leakage, of_faults.leakage),
    "conflicts": _of_examples(find_conflicts, of_faults.conflicts),
    "outliers": _of_examples(find_outliers, of_faults.outliers),
}
COMPARISON = TableEntry(ranking.compare, of_ranking.compare)


def _entry(table: OwnTable) -> TableEntry:
    function = f"{table.module}:{table.name.replace('-', '_')}"
    make, layout = (resolve_name(f"everyk.{folder}.{function}") for folder in ("tables", "tables.layouts"))
    return TableEntry(make, layout, table.main, partial(_first_rows, table.shown) if table.shown else records)


def _first_rows(count: int, frame: pd.DataFrame) -> list[dict[str, Any]]:
    return records(frame.groupby(["dataset", "study"], sort=False).head(count))


TABLES |= {table.name: _entry(table) for study in STUDIES.values() for table in study.entry.tables}


def job_tables(results: Results) -> Iterator[tuple[str, pd.DataFrame, Callable[[str], str]]]:
    """Every table that applies: its name, its tidy frame, and the function from a format to its text."""
    runs = runs_of(results)
    for name, table in TABLES.items():
        try:
            frame = table.make(runs)
        except Unfit:
            continue
        yield name, frame, partial(table.text, frame)
