"""The tuned kNN beside other models, and what each column adds or costs."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from everyk.errors import EverykError
from everyk.render.canvas import (
    BLUE,
    FAINT,
    GREY,
    INK,
    RED,
    add_legend,
    legend_marker,
    name_rows,
    new_figure,
    percent_axis,
    styled,
)
from everyk.report import frames
from everyk.scoring.runs import Results, Run, as_runs
from everyk.scoring.scores import SCORES
from everyk.studies.tune.layouts import MODELS

MOST_COLUMNS = 30
_VERDICTS = {"adds": ("^", BLUE), "not clear": ("o", GREY), "costs": ("v", RED)}


@styled()
def feature_gains(result: Results, *, title: str | None = None) -> Figure:
    """What each column adds to the default kNN or costs it, with the paired 95% interval, and its tuned weight.

    Of many columns it shows the 30 that make the largest difference. To the right is always better.

    Parameters
    ----------
    result : xarray.Dataset
        One result of `tune`.
    title : str, optional
        In place of the data set's name.

    Returns
    -------
    matplotlib.figure.Figure
        For `everyk.report.save`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.tune("uci:iris", scale="minmax", metric="manhattan", folds=2, peers="none")
    >>> figure = everyk.report.feature_gains(result)
    """
    run = _tuning(result)
    whole, score = frames.frame("features", run), SCORES[run.score]
    table = whole.loc[whole["difference"].abs().nlargest(MOST_COLUMNS).index.sort_values()]
    shown = f", {len(table)} of {len(whole):,} columns" * (len(table) < len(whole))
    figure = new_figure(f"{title or run.dataset}{shown}", 1.7 + 0.22 * len(table))
    (axes, bars), at = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1)), np.arange(len(table))
    axes.axvline(0, color=INK, lw=1)
    for verdict, (marker, colour) in _VERDICTS.items():
        own = (table["verdict"] == verdict).to_numpy()
        gain, low, high = (table[name][own] for name in ("difference", "low", "high"))
        axes.hlines(at[own], low, high, color=colour, lw=5, alpha=0.25)
        axes.plot(gain, at[own], marker, color=colour, mew=0, ms=6)
    bars.barh(at, 1, 0.55, color=FAINT)
    bars.barh(at, table["weight"], 0.55, color=GREY)
    bars.set(xlim=(0, 1), xticks=(0, 1), xlabel="tuned weight")
    for each in (bars, axes):
        name_rows(each, table["column"].tolist())
    _along(axes, run, f"{score.title} {'added' if score.scale.sign > 0 else 'saved'}", "points")
    add_legend(figure, [(legend_marker(*style), verdict) for verdict, style in _VERDICTS.items()], 3)
    return figure


@styled()
def model_scores(result: Results, *, title: str | None = None) -> Figure:
    """The nested estimates of the tuned kNN, the default one and the peers, with their 95% intervals.

    Parameters
    ----------
    result : xarray.Dataset
        One result of `tune`.
    title : str, optional
        In place of the data set's name.

    Returns
    -------
    matplotlib.figure.Figure
        For `everyk.report.save`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.tune("uci:iris", scale="minmax", metric="manhattan", folds=2, peers="none", leave_out="none")
    >>> figure = everyk.report.model_scores(result)
    """
    run = _tuning(result)
    table: pd.DataFrame = frames.frame("tuning", run)
    figure = new_figure(title or run.dataset, 1.1 + 0.32 * len(table))
    axes, at = figure.subplots(), np.arange(len(table))
    colours = [BLUE if model in ("blend", "winner") else GREY for model in table["model"]]
    axes.axvline(table["value"].iloc[0], color=BLUE, lw=1, ls=":")
    axes.hlines(at, table["value_low"], table["value_high"], colors=colours, lw=5, alpha=0.25)
    axes.scatter(table["value"], at, color=colours, s=30, zorder=3)
    name_rows(axes, [MODELS[model] for model in table["model"]])
    _along(axes, run, f"{SCORES[run.score].title} by nested folds", "%")
    return figure


def _tuning(result: Results) -> Run:
    run, *others = as_runs(result)
    if others or run.kind != "tune":
        raise EverykError("This figure shows one result of tune. Pass such a result.")
    return run


def _along(axes: Axes, run: Run, label: str, share: str) -> None:
    if SCORES[run.score].scale.is_share:
        percent_axis(axes, "x", f"{label} ({share})")
    else:
        axes.set_xlabel(label)
        axes.xaxis.grid(True)
        axes.locator_params("x", nbins=5)
