"""The evidence, section by section: figures that are yet to be drawn, how to read them, and their tables."""

from collections.abc import Iterator
from functools import partial

from everyk.render.chapters import FigureSpec, Section, figure_per_run, run_noun
from everyk.report import frames
from everyk.report.figures_papers import published_accuracy, published_improvement
from everyk.report.parts import chapters
from everyk.scoring.comparisons import comparisons
from everyk.scoring.runs import Run
from everyk.studies.clean import report as faults
from everyk.tables.registry import COMPARISON


def sections(runs: list[Run]) -> Iterator[Section]:
    for chapter, own in chapters(runs):
        yield from _ranking(own)
        yield from chapter.sections(own)
    yield from faults.sections(runs)
    yield from _of_papers(runs)


def _ranking(runs: list[Run]) -> Iterator[Section]:
    if runs[0].scored and (rankings := comparisons(runs)):
        yield Section(
            f"ranking-{runs[0].chapter}",
            f"Ranking of the {run_noun(runs[0])}s",
            "These runs were tested on the same examples, so their differences are paired. Each enters with its own "
            "best k and rule.",
            sheets=[sheet for rows in rankings for sheet in COMPARISON.layout(rows)],
        )


def _of_papers(runs: list[Run]) -> Iterator[Section]:
    def having(measure: str) -> list[Run]:
        return [run for run in runs if any(row["measure"] == measure for row in frames.rows("published", [run]))]

    plates, readings = [], []
    if sweeps := having("accuracy"):
        plates.append(FigureSpec("accuracy", partial(published_accuracy, sweeps)))
        readings.append("Each mark is one published accuracy. On the line, ours is the same; above it, ours is higher.")
    if bags := having("improvement"):
        plates += figure_per_run(published_improvement, bags)
        readings.append("An improvement counts as significant where it lies outside the band of its own colour.")
    if sheets := frames.sheets(runs, "published"):
        reading = " ".join([*readings, "The tables give each published cell beside ours."])
        yield Section("published", "Published and reproduced", reading, plates, folded=sheets)
