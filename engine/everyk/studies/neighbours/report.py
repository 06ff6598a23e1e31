"""The report's chapter on neighbour graphs, and its figure of the distance to the k-th neighbour."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from everyk.render.canvas import BLUE, new_figure, single_run, styled
from everyk.render.chapters import MAX_DETAILED, Answer, Section, figure_per_run, run_names
from everyk.scoring.runs import Results, Run
from everyk.scoring.wording import counted, percent
from everyk.studies.neighbours.tables import DISTANCES, describe_graph


def answers(runs: list[Run]) -> Iterator[Answer]:
    """Yield the answer to how far the neighbours are."""
    nearest = [DISTANCES.frame(run).iloc[0] for run in runs]  # The table's first row is that of k=1.
    details = []
    for name, run, row in zip(run_names(runs), runs, nearest, strict=True):
        prefix = f"{name}: " if len(runs) > 1 else ""
        at_zero = f" For {percent(row['zero'])}% of them, the nearest is at distance 0." if row["zero"] else ""
        details.append(prefix + describe_graph(run) + at_zero)
    if len(runs) == 1:
        headline = f"The nearest is at a median of {nearest[0]['median']:.4g}"
    else:
        headline = counted(len(runs), "neighbour graph")
    yield Answer("How far are the neighbours?", headline, details[:MAX_DETAILED], "neighbours")


def sections(runs: list[Run]) -> Iterator[Section]:
    """Yield the section on the distances."""
    yield Section(
        "neighbours",
        "Distances to the neighbours",
        "The curve is the median distance to the k-th neighbour, and the band holds the middle half of the examples. "
        "Where the curve is nearly flat, the nearest row is hardly nearer than the others, and its place says little.",
        figure_per_run(distance_curve, runs),
        DISTANCES.sheets(runs),
    )


@styled()
def distance_curve(result: Results, *, title: str | None = None) -> Figure:
    """Draw the median distance to the k-th neighbour against k, in a band from the lower to the upper quartile."""
    run = single_run("neighbours", result)
    table = DISTANCES.frame(run)
    figure = new_figure(title or run.dataset)
    axes = figure.subplots()
    axes.fill_between(table["k"], table["lower_quartile"], table["upper_quartile"], color=BLUE, alpha=0.15, lw=0)
    axes.plot(table["k"], table["median"], "o-", color=BLUE)
    axes.set(xscale="log", xlabel="k", ylabel="distance to the k-th neighbour", ylim=(0, None))
    depth = table["k"].max()
    ticks = [k for k in table["k"] if k == depth or 1.4 * k < depth]  # A nearer tick would run into the last one.
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.yaxis.grid(True)
    return figure
