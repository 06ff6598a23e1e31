"""What the report says of neighbour graphs."""

from collections.abc import Iterator

from everyk.report import frames
from everyk.report.figures.graphs import distance_curve
from everyk.report.parts import SPELLED_OUT, Answer, Section, each
from everyk.report.wording import counted
from everyk.tables.layouts.grids import percent
from everyk.tables.runs import Run
from everyk.tables.summaries.neighbours import extent


def answers(runs: list[Run]) -> Iterator[Answer]:
    nearest = [frames.rows("distances", [run])[0] for run in runs]
    details = [
        f"{f'{name}: ' if len(runs) > 1 else ''}The graph holds {extent(run)}."
        + f" For {percent(row['zero'])}% of them, the nearest is at distance 0." * bool(row["zero"])
        for name, run, row in zip(frames.names(runs), runs, nearest, strict=True)
    ]
    headline = f"The nearest is at a median of {nearest[0]['median']:.4g}"
    headline = headline if len(runs) == 1 else counted(len(runs), "neighbour graph")
    yield Answer("How far are the neighbours?", headline, details[:SPELLED_OUT], "neighbours")


def sections(runs: list[Run]) -> Iterator[Section]:
    yield Section(
        "neighbours",
        "Distances to the neighbours",
        "The curve is the median distance to the k-th neighbour, and the band holds the middle half of the examples. "
        "Where the curve is nearly flat, the nearest row is hardly nearer than the others, and its place says little.",
        each(distance_curve, runs),
        frames.sheets(runs, "distances"),
    )
