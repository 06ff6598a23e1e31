"""Every table by its name. The command line, jobs and reports learn of them here."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from everyk.render.formats import rendered, to_csv
from everyk.render.grids import records
from everyk.render.sheets import Sheet
from everyk.scoring import advice, bounds, classes, ranking
from everyk.scoring.findings import Finder, listed
from everyk.scoring.runs import Results, Unfit, runs_of
from everyk.studies.bag import layouts as of_bagging
from everyk.studies.bag import tables as bagging
from everyk.studies.clean import layouts as of_faults
from everyk.studies.clean.copy_lists import find_duplicates, find_leakage
from everyk.studies.clean.outlying import find_outliers
from everyk.studies.clean.retrieving import retrieval
from everyk.studies.clean.twins import find_conflicts
from everyk.studies.local_k import layouts as of_predictors
from everyk.studies.local_k import tables as predictors
from everyk.studies.neighbours import layouts as of_graphs
from everyk.studies.neighbours import tables as graphs
from everyk.studies.sweep import layouts as of_sweeps
from everyk.studies.sweep import layouts_advice as of_advice
from everyk.studies.sweep import layouts_every_score, layouts_few_shots, tables_every_score, tables_few_shots
from everyk.studies.sweep import tables as sweeps
from everyk.studies.sweep import tables_regression as regression
from everyk.studies.tune import layouts as of_tuned
from everyk.studies.tune import tables as tuned
from everyk.studies.value import layouts as of_valued
from everyk.studies.value import tables as valued
from everyk.tables import layouts_papers as of_papers
from everyk.tables import layouts_ranking as of_ranking
from everyk.tables import papers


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


def _first_rows(count: int, frame: pd.DataFrame) -> list[dict[str, Any]]:
    return records(frame.groupby(["dataset", "study"], sort=False).head(count))


TABLES |= {
    "scorecard": TableEntry(tables_every_score.scorecard, layouts_every_score.scorecard, main=True),
    "shots": TableEntry(tables_few_shots.shots, layouts_few_shots.shots, main=True),
    "tuning": TableEntry(tuned.tuning, of_tuned.tuning, main=True),
    "spaces": TableEntry(tuned.spaces, of_tuned.spaces),
    "features": TableEntry(tuned.features, of_tuned.features, main=True),
    "values": TableEntry(valued.values, of_valued.values, taken=partial(_first_rows, 10)),
    "class-values": TableEntry(valued.class_values, of_valued.class_values, main=True),
    "removal": TableEntry(valued.removal, of_valued.removal, main=True),
}


def job_tables(results: Results) -> Iterator[tuple[str, pd.DataFrame, Callable[[str], str]]]:
    """Every table that applies: its name, its tidy frame, and the function from a format to its text."""
    runs = runs_of(results)
    for name, table in TABLES.items():
        try:
            frame = table.make(runs)
        except Unfit:
            continue
        yield name, frame, partial(table.text, frame)
