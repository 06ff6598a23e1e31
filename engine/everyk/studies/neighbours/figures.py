"""The figure of a neighbour graph."""

from matplotlib.figure import Figure

from everyk.render.canvas import BLUE, new_figure, single_run, styled
from everyk.report import frames
from everyk.scoring.runs import Results


@styled()
def distance_curve(result: Results, *, title: str | None = None) -> Figure:
    """The median distance to the k-th neighbour against k, in a band from the lower to the upper quartile."""
    run = single_run("neighbours", result)
    table = frames.frame("distances", run)
    figure = new_figure(title or run.dataset)
    axes = figure.subplots()
    axes.fill_between(table["k"], table["lower_quartile"], table["upper_quartile"], color=BLUE, alpha=0.15, lw=0)
    axes.plot(table["k"], table["median"], "o-", color=BLUE)
    axes.set(xscale="log", xlabel="k", ylabel="distance to the k-th neighbour", ylim=(0, None))
    ticks = [k for k in table["k"] if k == table["k"].max() or 1.4 * k < table["k"].max()]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.yaxis.grid(True)
    return figure
