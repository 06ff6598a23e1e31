"""What a study's chapter of the report is made of, and the sentences that the chapters share.

A study's `report.py` offers two functions, and each is given the study's runs: `answers(runs)` yields an `Answer` to
each question, for the top of the page, and `sections(runs)` yields each `Section` of evidence.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from everyk.registry import study_named
from everyk.render.sheets import Sheet, warning_notes
from everyk.scoring.runs import Run
from everyk.scoring.warnings import score_warnings, warning_lines
from everyk.scoring.wording import counted, short_list

MAX_DETAILED = 4
"""With more results than this, an answer sums them up and leaves each one's to the tables."""


class Answer(NamedTuple):
    question: str
    headline: str
    details: list[str]
    section: str
    """Where the evidence is."""
    about: str = ""
    """The data sets that it concerns, if those are not all."""


class FigureSpec(NamedTuple):
    name: str
    draw: Callable[[], Figure]


class Section(NamedTuple):
    id: str
    title: str
    reading: str
    plates: Sequence[FigureSpec] = ()
    sheets: Sequence[Sheet] = ()
    """Shown at once."""
    folded: Sequence[Sheet] = ()
    fold: str = "The tables"
    """What `folded` is called."""
    command: str = ""
    """What lists in full that which the section shows a part of."""


def figure_per_run(draw: Callable[..., Figure], runs: list[Run]) -> list[FigureSpec]:
    return [FigureSpec(name, partial(draw, run, title=name)) for run, name in zip(runs, run_names(runs), strict=True)]


def gains_headline(clear: int, comparisons: int) -> str:
    if not clear:
        return f"No clear gain in {counted(comparisons, 'comparison')}"
    opening = "Seldom: a" if clear <= comparisons / 20 else "A"
    return f"{opening} clear gain in {clear:,} of {counted(comparisons, 'comparison')}"


def chance_note(comparisons: int) -> str:
    caution = "Each verdict rests on a 95% interval, so chance alone makes about one in 40 look like a clear gain."
    return caution * (comparisons > 1)


def group_runs(runs: list[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def run_names(runs: list[Run]) -> list[str]:
    """Each run's data set, with its study where the data sets alone do not tell the runs apart."""
    distinct = len({run.dataset for run in runs}) == len(runs)
    return [run.dataset if distinct else f"{run.dataset}, {run.study}" for run in runs]


def warning_details(runs: list[Run]) -> list[str]:
    """Each of them; or if they are many, the runs that they concern."""
    if len(runs) == 1:
        return [f"Warning: {caution.text}" for caution in score_warnings(runs[0])]
    rows = [{"name": name, "warnings": warning_lines(run)} for name, run in zip(run_names(runs), runs, strict=True)]
    if len(each := warning_notes(rows, lambda row: row["name"])) <= MAX_DETAILED:
        return each
    concerned = short_list(run.dataset for run in runs if score_warnings(run))
    return [f"Warning: The scores of {concerned} may mislead. The report on one of those alone says why."]


def run_noun(run: Run) -> str:
    """What such a run is called."""
    entry = study_named(run.kind)
    return entry.noun if run.chapter == entry.name else run.chapter
