"""The figures of a valuation."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from everyk.render.canvas import BLUE, GREY, INK, RED, add_legend, new_figure, percent_axis, single_run, styled
from everyk.report import frames
from everyk.scoring.runs import Results

STEPS = 400
"""The most points on the curve of the values."""


@styled()
def removal_curve(result: Results, *, title: str | None = None) -> Figure:
    """Held-out accuracy as training rows are removed, lowest value first and at random.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `value`.
    title : str, optional
        In place of the usual title.

    Returns
    -------
    matplotlib.figure.Figure
        For `everyk.report.save`.

    Examples
    --------
    >>> import everyk
    >>> figure = everyk.report.removal_curve(everyk.value("uci:iris"))
    """
    run = single_run("value", result)
    table, figure = frames.frame("removal", run), new_figure(title or run.dataset)
    axes, removed, whole = figure.subplots(), table["removed"], table["accuracy"].iloc[0]
    band = [(whole + table[end]).clip(0, 1) for end in ("low", "high")]
    axes.fill_between(removed, *band, color=BLUE, alpha=0.15, lw=0)
    (random,) = axes.plot(removed, table["random"], "s-", color=GREY)
    (lowest,) = axes.plot(removed, table["accuracy"], "o-", color=BLUE)
    level = axes.axhline(whole, color=INK, lw=1, ls="--")
    percent_axis(axes, "x", "training rows removed (%)")
    percent_axis(axes, "y", "held-out accuracy (%)")
    axes.xaxis.grid(False)
    interval = Patch(color=BLUE, alpha=0.15, lw=0)
    entries = (lowest, "lowest value first"), (interval, "its 95% interval"), (random, "at random"), (level, "all rows")
    add_legend(figure, entries)
    return figure


@styled()
def value_curve(result: Results, *, title: str | None = None) -> Figure:
    """The values in rising order."""
    run = single_run("value", result)
    value, figure = np.sort(run.read("value")), new_figure(title or run.dataset)
    edges = np.unique(np.linspace(0, len(value), STEPS + 1).astype(int))
    shown, axes = value[np.linspace(0, len(value) - 1, len(edges) - 1).round().astype(int)], figure.subplots()
    axes.stairs(shown.clip(min=0), edges / len(value), fill=True, color=BLUE)
    axes.stairs(shown.clip(max=0), edges / len(value), fill=True, color=RED)
    axes.axhline(0, color=INK, lw=1)
    percent_axis(axes, "x", "training rows, lowest value first (%)")
    axes.set(ylabel="value", xlim=(-0.01, 1.01))
    axes.ticklabel_format(axis="y", style="sci", scilimits=(-2, 2))
    axes.xaxis.grid(False)
    axes.yaxis.grid(True)
    return figure
