"""Every table by its name. The command line, jobs and the manual learn of the tables here.

The tables come from the studies' folders, so a new study needs no edit outside its own. A study's `tables.py` offers:

- `TABLES`, a tuple of `Table`;
- `summary(run)`, which returns or yields the sheets that its command prints;
- `candidates(run)`, which returns or yields its `Candidates`, if a score can rank its runs;
- `variant(run)`, if some of its runs are ranked and reported apart: their name, such as `regression`, or else "".

Its `report.py` holds its figures, and offers `answers(runs)` and `sections(runs)`: see `everyk.render.chapters`.

`studies/clean` is no study with a command of its own. It offers only `TABLES`, `answers` and `sections`, which take
the runs of all studies.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import pandas as pd

from everyk.registry import all_studies
from everyk.render.formats import render_sheets, to_csv
from everyk.render.sheets import Sheet, records
from everyk.render.table import Table
from everyk.scoring import bounds, classes, ranking
from everyk.scoring import recommendation as advice
from everyk.scoring.findings import Finder, listed
from everyk.scoring.runs import NotApplicable, Results, as_runs
from everyk.studies.bag import tables as bagging
from everyk.studies.bag import tables as of_bagging
from everyk.studies.clean import tables as of_faults
from everyk.studies.clean.duplicates import find_conflicts, find_duplicates, find_leakage
from everyk.studies.clean.tables import find_outliers, retrieval
from everyk.studies.local_k import tables as of_predictors
from everyk.studies.local_k import tables as predictors
from everyk.studies.neighbours import tables as graphs
from everyk.studies.neighbours import tables as of_graphs
from everyk.studies.sweep import layouts as of_sweeps
from everyk.studies.sweep import layouts_advice as of_advice
from everyk.studies.sweep import layouts_every_score, layouts_few_shots, tables_every_score, tables_few_shots
from everyk.studies.sweep import tables as sweeps
from everyk.studies.sweep import tables_regression as regression
from everyk.studies.tune import tables as of_tuned
from everyk.studies.tune import tables as tuned
from everyk.studies.value import tables as of_valued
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
        return to_csv(frame) if format == "csv" else render_sheets(self.sheets(frame), format) + "\n"


def _of_examples(find: Finder, lines: of_faults.FaultLayout) -> TableEntry:
    """A list that may have a row for every example, of which the layout shows the first."""
    return TableEntry(partial(listed, find), partial(of_faults.fault_sheets, lines), taken=lambda frame: frame)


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
    "local-k": TableEntry(predictors.local_k, of_predictors._local_k_sheets, main=True),
    "fusion": TableEntry(bagging.fusion, of_bagging._fusion_sheets, main=True),
    "improvement": TableEntry(bagging.improvement, of_bagging._improvement_sheets),
    "best-rule": TableEntry(bagging.best_rule, of_bagging._best_rule_sheets, main=True),
    "published": TableEntry(papers.published, of_papers.published, main=True),
    "distances": TableEntry(graphs.distances, of_graphs._distance_sheets, main=True),
    "retrieval": TableEntry(retrieval, of_faults._retrieval_sheets),
    "duplicates": _of_examples(find_duplicates, of_faults.duplicate_sheet),
    "leakage": _of_examples(find_leakage, of_faults.leakage_sheet),
    "conflicts": _of_examples(find_conflicts, of_faults.conflict_sheet),
    "outliers": _of_examples(find_outliers, of_faults.outlier_sheet),
}
COMPARISON = Table("compare", "runs on the same examples, ranked", ranking.compare, of_ranking.compare)


def _first_rows(count: int, frame: pd.DataFrame) -> list[dict[str, Any]]:
    return records(frame.groupby(["dataset", "study"], sort=False).head(count))


TABLES |= {
    "scorecard": TableEntry(tables_every_score.scorecard, layouts_every_score.scorecard, main=True),
    "shots": TableEntry(tables_few_shots.shots, layouts_few_shots.shots, main=True),
    "tuning": TableEntry(tuned.tuning, of_tuned._tuning_sheets, main=True),
    "spaces": TableEntry(tuned.spaces, of_tuned._space_sheets),
    "features": TableEntry(tuned.features, of_tuned._feature_sheets, main=True),
    "values": TableEntry(valued.values, of_valued._value_sheets, taken=partial(_first_rows, 10)),
    "class-values": TableEntry(valued.class_values, of_valued._class_value_sheets, main=True),
    "removal": TableEntry(valued.removal, of_valued._removal_sheets, main=True),
}


_MEANINGS = {
    "accuracy": "the accuracy, or the chosen score, at each k",
    "average": "its mean over the odd k up to 11, 31 and 51",
    "bound": "the share that no k gets right, beside that share with shuffled labels",
    "common-k": "the share that has values of k in common with its nearest neighbour",
    "bayes": "the Cover-Hart bracket on the Bayes error",
    "error": "a regression's RMSE, MAE and R2 at each k",
    "recommendation": "the best k and rule, and how far to trust the choice",
    "recall": "each class's recall and precision at the recommended k and rule",
    "confusion": "which class is taken for which, at the recommended k and rule",
    "local-k": "each predictor of k against one fixed k",
    "fusion": "the error of each fusion rule",
    "improvement": "each fusion rule's gain over the single classifier",
    "best-rule": "the fusion rules that cannot be told from the best",
    "published": "a paper's figures beside ours",
    "distances": "how far the k-th neighbour in a graph is, with its ties and hubs",
    "retrieval": "recall@k, precision@k, MRR and MAP@k",
    "duplicates": "exact and near duplicates, in clusters",
    "leakage": "the test rows that copy a training row",
    "conflicts": "the examples that have a copy with another label",
    "outliers": "the examples that lie farthest from their neighbours",
    "scorecard": "every score at the recommended k and rule",
    "shots": "the score from a few training rows of each class",
    "tuning": "the tuned kNN beside the default, a linear model and a forest",
    "spaces": "every space that a tuning tried, best first, as options to paste",
    "features": "what each column adds or costs against using all of them",
    "values": "the training rows of lowest Shapley value; as CSV, all of them",
    "class-values": "the Shapley values of each class",
    "removal": "held-out accuracy as the rows of lowest value are removed",
}


def _short(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame.k.isin(range(1, 12, 2))] if frame.k.nunique() > 13 else frame


def all_tables() -> dict[str, Table]:
    """Return every table by its name, in the order in which jobs print them."""
    tables = {
        name: Table(name, _MEANINGS[name], old.make, old.layout, old.main, to_rows=old.taken)
        for name, old in TABLES.items()
    }
    tables |= {name: replace(tables[name], excerpt=_short) for name in ("accuracy", "error")}
    for folder in ("clean", *(study.name for study in all_studies())):
        with suppress(ModuleNotFoundError):
            tables |= {
                each.name: each for each in getattr(import_module(f"everyk.studies.{folder}.tables"), "TABLES", ())
            }
    return tables


def job_tables(results: Results) -> Iterator[tuple[str, pd.DataFrame, Callable[[str], str]]]:
    """Every table that applies: its name, its tidy frame, and the function from a format to its text."""
    runs = as_runs(results)
    for name, table in TABLES.items():
        try:
            frame = table.make(runs)
        except NotApplicable:
            continue
        yield name, frame, partial(table.text, frame)
