"""What a study's chapter of the report is made of, and the sentences that the chapters share.

A study's `report.py` offers two functions, and each is given the study's runs: `answers(runs)` yields an `Answer` to
each question, for the top of the page, and `sections(runs)` yields each `Section` of evidence.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from everyk.render.sheets import Sheet, warning_notes
from everyk.scoring.runs import Run
from everyk.scoring.warnings import score_warnings, warning_lines
from everyk.scoring.wording import counted, short_list

MAX_DETAILED = 4
"""With more results than this, an answer sums them up and leaves each one's details to the tables."""


class Answer(NamedTuple):
    """A question at the top of the page, with its answer."""

    question: str
    headline: str
    details: list[str]
    """The paragraphs below the headline."""
    section: str
    """The `id` of the section that holds the evidence."""
    about: str = ""
    """The data sets that it concerns, if the page has others too."""


class FigureSpec(NamedTuple):
    """A figure that is drawn only when it is needed, since a page has no room for hundreds."""

    name: str
    draw: Callable[[], Figure]


class Section(NamedTuple):
    """The evidence for an answer: figures and tables, and how to read them."""

    id: str
    title: str
    reading: str
    """The paragraph that says how to read it."""
    figures: Sequence[FigureSpec] = ()
    sheets: Sequence[Sheet] = ()
    """The tables that are shown at once."""
    folded: Sequence[Sheet] = ()
    """The tables that the reader has to unfold."""
    fold: str = "The tables"
    """The label of the folded tables."""
    command: str = ""
    """The command that gives the whole of a list that the section cuts short."""


def run_names(runs: list[Run]) -> list[str]:
    """Name each run by its data set, and by its study too where the data sets do not tell the runs apart."""
    distinct = len({run.dataset for run in runs}) == len(runs)
    return [run.dataset if distinct else f"{run.dataset}, {run.study}" for run in runs]


def figure_per_run(draw: Callable[..., Figure], runs: list[Run]) -> list[FigureSpec]:
    """Return a figure for each run, with the run's name for a title."""
    return [FigureSpec(name, partial(draw, run, title=name)) for run, name in zip(runs, run_names(runs), strict=True)]


def warning_details(runs: list[Run]) -> list[str]:
    """Return the warnings for an answer's details. If they are many, only name the data sets that they concern."""
    if len(runs) == 1:
        return [f"Warning: {warning}" for warning in score_warnings(runs[0])]
    rows = [{"name": name, "warnings": warning_lines(run)} for name, run in zip(run_names(runs), runs, strict=True)]
    notes = warning_notes(rows, lambda row: row["name"])
    if len(notes) <= MAX_DETAILED:
        return notes
    concerned = short_list(run.dataset for run in runs if score_warnings(run))
    return [f"Warning: The scores of {concerned} may mislead. The report on one of those alone says why."]


def gains_headline(clear: int, comparisons: int) -> str:
    """Say in how many of some paired comparisons the gain was clear."""
    if not clear:
        return f"No clear gain in {counted(comparisons, 'comparison')}"
    opening = "Seldom: a" if clear <= comparisons / 20 else "A"
    return f"{opening} clear gain in {clear:,} of {counted(comparisons, 'comparison')}"


def chance_note(comparisons: int) -> str:
    """Warn that some of several comparisons look like a gain by chance. A single comparison needs no such note."""
    note = "Each verdict rests on a 95% interval, so chance alone makes about one in 40 look like a clear gain."
    return note if comparisons > 1 else ""
