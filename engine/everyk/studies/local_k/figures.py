"""A k for each example against one fixed k."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from everyk.render.canvas import (
    BLUE,
    GREY,
    INK,
    RED,
    add_legend,
    legend_marker,
    name_rows,
    new_figure,
    percent_axis,
    runs_of_kind,
    styled,
)
from everyk.report import frames
from everyk.scoring.runs import Results


@styled()
def predictor_gains(results: Results, *, title: str | None = None) -> Figure:
    """Each predictor's accuracy less that of a fixed k: with its 95% interval, or for several results a mark each.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `local_k`. Those of other studies are skipped.
    title : str, optional
        In place of the usual title.

    Returns
    -------
    matplotlib.figure.Figure
        For `everyk.report.save`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.local_k("uci:iris", k=[1, 3, 5], folds=3, predictors=["nearest"])
    >>> figure = everyk.report.predictor_gains(result)
    """
    runs = runs_of_kind("local-k", results)
    table = pd.concat([frames.frame("local-k", run) for run in runs]).query("predictor != 'fixed'")
    means = table.groupby("predictor", sort=False)["difference"].mean().sort_values(ascending=False, kind="stable")
    about = runs[0].dataset if len(runs) == 1 else f"{len(runs)} results"
    figure = new_figure(title or f"{about}, {' and '.join(table['protocol'].unique())}", 1.7 + 0.25 * len(means))
    axes, at = figure.subplots(), means.index.get_indexer(pd.Index(table["predictor"]))
    axes.axvline(0, color=INK, lw=1)
    better, worse, entries = table["low"].to_numpy() > 0, table["high"].to_numpy() < 0, []
    for name, own, marker, colour in (
        ("clearly worse", worse, "v", RED),
        ("not clear", ~better & ~worse, "o", GREY),
        ("clearly better", better, "^", BLUE),
    ):
        if len(runs) == 1:
            axes.hlines(at[own], table["low"][own], table["high"][own], color=colour, lw=5, alpha=0.25)
        axes.plot(table["difference"][own], at[own], marker, color=colour, mew=0, ms=6, alpha=0.6 + 0.4 / len(runs))
        entries.append((legend_marker(marker, colour), name))
    if len(runs) > 1:
        axes.plot(means, np.arange(len(means)), "|", color=INK, ms=13, mew=2)
        entries.append((legend_marker("|", INK), "mean"))
    name_rows(axes, ["oracle (bound)" if name == "oracle" else name for name in means.index])
    percent_axis(axes, "x", "accuracy less that of a fixed k (points)")
    add_legend(figure, entries, len(entries) if len(runs) == 1 else 2)
    return figure
