"""The score against the training rows of each class."""

from itertools import cycle

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from everyk.render.canvas import COLOURS, GREY, add_legend, new_figure, percent_axis, safe_label, styled
from everyk.report import frames
from everyk.scoring.runs import Run
from everyk.scoring.scores import SCORES


@styled()
def shot_curves(runs: list[Run], names: list[str]) -> Figure:
    """A curve with its 95% band for each of some sweeps that share a score, and their scores with all rows."""
    datasets = {run.dataset for run in runs}
    figure = new_figure(datasets.pop() if len(datasets) == 1 else "Few-shot curves", 3.7 + 0.2 * (len(runs) // 2))
    axes, tables, entries = figure.subplots(), [frames.frame("shots", run) for run in runs], list[tuple[Artist, str]]()
    for table, name, colour in zip(tables, names, cycle(COLOURS)):
        (line,) = axes.plot(table["shots"], table["value"], "o-", color=colour, clip_on=False)
        axes.fill_between(table["shots"], table["low"], table["high"], color=colour, alpha=0.15, lw=0)
        axes.vlines(table["shots"], table["low"], table["high"], color=colour, lw=0.8)
        axes.axhline(table["all_rows"].iloc[0], color=colour, lw=1, ls=(0, (4, 2)))
        entries.append((line, safe_label(name)))
    ticks, score = sorted({count for table in tables for count in table["shots"]}), SCORES[tables[0]["score"].iloc[0]]
    ticks = ticks[:: len(ticks) // 12 + 1]
    axes.set(xscale="log", xlabel="training rows of each class", ylabel=score.title)
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    if score.scale.is_share:
        percent_axis(axes, "y", f"{score.title} (%)")
    add_legend(figure, [*entries, (Line2D([], [], color=GREY, lw=1, ls=(0, (4, 2))), "with all rows")])
    return figure
