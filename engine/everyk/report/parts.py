"""What a report is made of, and which file gives each study's share of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from matplotlib.figure import Figure

from everyk.registry import all_studies
from everyk.render.sheets import Sheet
from everyk.render.wording import counted
from everyk.report import frames
from everyk.scoring.runs import Run

SPELLED_OUT = 4
"""With more results than this, an answer sums them up and leaves each one's to the tables."""


class Answer(NamedTuple):
    question: str
    headline: str
    details: list[str]
    section: str
    """Where the evidence is."""
    about: str = ""
    """The data sets that it concerns, if those are not all."""


class Plate(NamedTuple):
    name: str
    draw: Callable[[], Figure]


class Section(NamedTuple):
    id: str
    title: str
    reading: str
    plates: Sequence[Plate] = ()
    sheets: Sequence[Sheet] = ()
    """Shown at once."""
    folded: Sequence[Sheet] = ()
    fold: str = "The tables"
    """What `folded` is called."""
    command: str = ""
    """What lists in full that which the section shows a part of."""


class Chapter(Protocol):
    """A file of `report/chapters/`. It is given all runs of its study."""

    def answers(self, runs: list[Run]) -> Iterable[Answer]: ...

    def sections(self, runs: list[Run]) -> Iterable[Section]: ...


def chapters(runs: list[Run]) -> Iterator[tuple[Chapter, list[Run]]]:
    for name in ("sweep", "regression", *(study.name for study in all_studies()[1:])):
        if own := [run for run in runs if run.chapter == name]:
            yield (
                cast(
                    Chapter,
                    import_module(
                        "everyk.studies." + ("sweep.report_regression" if name == "regression" else f"{name}.report")
                    ),
                ),
                own,
            )


def each(draw: Callable[..., Figure], runs: list[Run]) -> list[Plate]:
    return [Plate(name, partial(draw, run, title=name)) for run, name in zip(runs, frames.names(runs), strict=True)]


def gains_headline(clear: int, comparisons: int) -> str:
    if not clear:
        return f"No clear gain in {counted(comparisons, 'comparison')}"
    opening = "Seldom: a" if clear <= comparisons / 20 else "A"
    return f"{opening} clear gain in {clear:,} of {counted(comparisons, 'comparison')}"


def luck(comparisons: int) -> str:
    caution = "Each verdict rests on a 95% interval, so chance alone makes about one in 40 look like a clear gain."
    return caution * (comparisons > 1)
