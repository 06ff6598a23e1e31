"""Error against training size, for each fusion rule."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from everyk.errors import EverykError, suggest
from everyk.options.choices import FUSIONS
from everyk.render.canvas import BLUE, COLOURS, INK, add_legend, name_rows, new_figure, percent_axis, single_run, styled
from everyk.report import frames
from everyk.scoring.runs import Results
from everyk.scoring.scores import SCORES

_FUSED = [rule for rule in FUSIONS if rule != "single"]
_MARKERS = "os^vDPX*"


@styled()
def fusion_curves(
    result: Results, features: str | int | None = None, k: str | int | None = None, *, title: str | None = None
) -> Figure:
    """Each rule's error against the training size, or its score if that is not accuracy. One size gives a row a rule.

    `features` and `k` are among the study's choices, such as `half` and `sqrt`; by default the first.

    Parameters
    ----------
    result : xarray.Dataset
        One result of `bag`.
    features, k : str or int, optional
        The trials to show.
    title : str, optional
        In place of the usual title.

    Returns
    -------
    matplotlib.figure.Figure
        For `everyk.report.save`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.bag("uci:iris", sizes=[30], repeats=2, replicas=5, rules=["sum", "vote"])
    >>> figure = everyk.report.fusion_curves(result)
    """
    run = single_run("bag", result)
    table, about = frames.frame("fusion", run), [title or run.dataset]
    for option, column, asked in (("features", "features", features), ("k", "k_choice", k)):
        known = table[column].astype(str).unique().tolist()
        if (choice := known[0] if asked is None else str(asked)) not in known:
            raise EverykError(f"The bagging of {run.dataset} has no {option}={choice}. {suggest(choice, known)}")
        about += [f"{option} {choice}"] * (len(known) > 1)
        table = table[table[column].astype(str) == choice]
    if run.score == "accuracy":
        table, label = table.assign(value=table["error"], value_low=table["low"], value_high=table["high"]), "error"
    else:
        label = SCORES[run.score].title
    one_size = table["size_choice"].nunique() == 1
    figure = new_figure(", ".join(about), 1.3 + 0.27 * len(table) if one_size else 3.7)
    axes = figure.subplots()
    if one_size:
        _rows(axes, table)
        percent_axis(axes, "x", f"{label} (%) with {table['train_size'].iloc[0]:,} training rows")
    else:
        _curves(figure, axes, table.sort_values("train_size", kind="stable"))
        percent_axis(axes, "y", f"{label} (%)")
    return figure


def _rows(axes: Axes, table: pd.DataFrame) -> None:
    at, colours = np.arange(len(table)), [INK if rule == "single" else BLUE for rule in table["rule"]]
    for value in table["value"][table["rule"] == "single"]:
        axes.axvline(value, color=INK, lw=1)
    axes.hlines(at, table["value_low"], table["value_high"], colors=colours, lw=5, alpha=0.25)
    axes.scatter(table["value"], at, color=colours, s=24, zorder=3)
    name_rows(axes, table["rule"].tolist())


def _curves(figure: Figure, axes: Axes, table: pd.DataFrame) -> None:
    entries = []
    for rule, own in table.groupby("rule", sort=False):
        size = own["train_size"]
        if rule == "single":
            axes.fill_between(size, own["value_low"], own["value_high"], color=INK, alpha=0.08, lw=0)
            (line,) = axes.plot(size, own["value"], color=INK, lw=2.2, zorder=1.9)
        else:
            at = _FUSED.index(str(rule)) % len(COLOURS)  # A rule keeps its look from figure to figure.
            (line,) = axes.plot(size, own["value"], color=COLOURS[at], marker=_MARKERS[at], lw=1, mfc="none", ms=5)
        entries.append((line, str(rule)))
    size_axis(axes, table["train_size"])
    add_legend(figure, entries, 4)


def size_axis(axes: Axes, sizes: "pd.Series[int]") -> None:
    """Logarithmic, with a tick at each training size whose label has room."""
    ticks = [sizes.min()]
    for size in sorted(sizes.unique()):
        if size > ticks[-1] * (sizes.max() / sizes.min()) ** (0.025 * len(f"{size:,}") + 0.01):
            ticks.append(size)
    axes.set(xscale="log", xlabel="training rows")
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
