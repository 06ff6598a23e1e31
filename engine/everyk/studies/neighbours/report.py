"""What the report says of neighbour graphs."""

from collections.abc import Iterator

from everyk.render.chapters import MAX_DETAILED, Answer, Section, figure_per_run, run_names
from everyk.report import frames
from everyk.scoring.runs import Run
from everyk.scoring.wording import counted, percent
from everyk.studies.neighbours.figures import distance_curve
from everyk.studies.neighbours.summary import extent


def answers(runs: list[Run]) -> Iterator[Answer]:
    nearest = [frames.rows("distances", [run])[0] for run in runs]
    details = [
        f"{f'{name}: ' if len(runs) > 1 else ''}The graph holds {extent(run)}."
        + f" For {percent(row['zero'])}% of them, the nearest is at distance 0." * bool(row["zero"])
        for name, run, row in zip(run_names(runs), runs, nearest, strict=True)
    ]
    headline = f"The nearest is at a median of {nearest[0]['median']:.4g}"
    headline = headline if len(runs) == 1 else counted(len(runs), "neighbour graph")
    yield Answer("How far are the neighbours?", headline, details[:MAX_DETAILED], "neighbours")


def sections(runs: list[Run]) -> Iterator[Section]:
    yield Section(
        "neighbours",
        "Distances to the neighbours",
        "The curve is the median distance to the k-th neighbour, and the band holds the middle half of the examples. "
        "Where the curve is nearly flat, the nearest row is hardly nearer than the others, and its place says little.",
        figure_per_run(distance_curve, runs),
        frames.sheets(runs, "distances"),
    )
