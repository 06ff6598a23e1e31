"""Every table by its name. The command line, jobs and reports learn of them here."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import pandas as pd

from everyk.tables import advice, bagging, bounds, classes, papers, predictors, ranking, sweeps
from everyk.tables.formats import Sheet, rendered, to_csv
from everyk.tables.layouts import advice as of_advice
from everyk.tables.layouts import bagging as of_bagging
from everyk.tables.layouts import papers as of_papers
from everyk.tables.layouts import predictors as of_predictors
from everyk.tables.layouts import ranking as of_ranking
from everyk.tables.layouts import sweeps as of_sweeps
from everyk.tables.layouts.grids import Row, records
from everyk.tables.runs import Results, Unfit, runs_of


class TableEntry(NamedTuple):
    make: Callable[..., pd.DataFrame]
    kinds: tuple[str, ...]
    layout: Callable[[list[Row]], Iterable[Sheet]]

    def sheets(self, frame: pd.DataFrame) -> list[Sheet]:
        return list(self.layout(records(frame)))

    def text(self, frame: pd.DataFrame, format: str = "text") -> str:
        """The content of a file in one of the `FORMATS`."""
        return to_csv(frame) if format == "csv" else rendered(self.sheets(frame), format) + "\n"


TABLES = {
    "accuracy": TableEntry(sweeps.accuracy, ("sweep",), of_sweeps.accuracy),
    "average": TableEntry(sweeps.average, ("sweep",), of_sweeps.average),
    "bound": TableEntry(bounds.bound, ("sweep",), of_sweeps.bound),
    "common-k": TableEntry(sweeps.common_k, ("sweep",), of_sweeps.common_k),
    "bayes": TableEntry(bounds.bayes, ("sweep",), of_sweeps.bayes),
    "recommendation": TableEntry(advice.recommendation, ("sweep", "bag"), of_advice.recommendation),
    "recall": TableEntry(classes.recall, ("sweep", "bag"), of_advice.recall),
    "confusion": TableEntry(classes.confusion, ("sweep", "bag"), of_advice.confusion),
    "local-k": TableEntry(predictors.local_k, ("local-k",), of_predictors.local_k),
    "fusion": TableEntry(bagging.fusion, ("bag",), of_bagging.fusion),
    "improvement": TableEntry(bagging.improvement, ("bag",), of_bagging.improvement),
    "best-rule": TableEntry(bagging.best_rule, ("bag",), of_bagging.best_rule),
    "published": TableEntry(papers.published, ("sweep", "bag"), of_papers.published),
}
COMPARISON = TableEntry(ranking.compare, ("sweep", "bag"), of_ranking.compare)


def job_tables(results: Results) -> Iterator[tuple[str, pd.DataFrame, Callable[[str], str]]]:
    """Every table that applies: its name, its tidy frame, and the function from a format to its text."""
    runs = runs_of(results)
    for name, table in TABLES.items():
        try:
            frame = table.make(runs)
        except Unfit:
            continue
        yield name, frame, partial(table.text, frame)
