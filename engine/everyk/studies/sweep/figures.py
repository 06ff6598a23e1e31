"""The score against k, between the bound and what luck alone reaches."""

from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from everyk.render.canvas import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    add_legend,
    legend_marker,
    name_rows,
    new_figure,
    percent_axis,
    runs_of_kind,
    safe_label,
    single_run,
    styled,
)
from everyk.render.chapters import run_names
from everyk.report import frames
from everyk.scoring.runs import Results, Run
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import format_score

DASHES = ("-", (0, (4, 1.2)), (0, (1, 1)), (0, (5, 1, 1, 1)))


@styled()
def score_curve(result: Results, *, title: str | None = None) -> Figure:
    """A sweep's score against k under each rule, the best rule's 95% band, its bound, and that with shuffled labels.

    The bound is one on accuracy, so under another score it gets a second panel.

    Parameters
    ----------
    result : xarray.Dataset
        One result of `sweep`.
    title : str, optional
        In place of the usual title.

    Returns
    -------
    matplotlib.figure.Figure
        For `everyk.report.save`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> figure = everyk.report.score_curve(result)
    """
    run = single_run("sweep", result)
    best, bound, plain = frames.advice(run), frames.bound(run), run.score == "accuracy"
    figure = new_figure(title or run.dataset, (3.7 if plain else 5.2) + 0.2 * (len(run.rules) // 3))
    panels = figure.subplots(1 if plain else 2, sharex=True, squeeze=False)[:, 0]
    top, bottom = panels[0], panels[-1]
    entries = curves(top, run, "accuracy", "value", "value_low", "value_high")
    if (score := SCORES[run.score]).scale.is_share:
        percent_axis(top, "y", f"{score.title} (%)")
    else:
        top.set_ylabel(f"{score.title}; less is better")
        top.yaxis.grid(True)
    if not plain:
        curves(bottom, run, "accuracy", "accuracy", "low", "high")
        percent_axis(bottom, "y", "accuracy (%)")
    (dot,) = top.plot(best["k"], best["value"], "o", ms=7, color=INK, mec="white", zorder=5, clip_on=False)
    value = f"{best['value']:.1%}" if score.scale.is_share else format_score(best, "value")
    entries.append((dot, f"best: k={best['k']}, {value}"))
    _bounds(bottom, 1 - bound["unclassifiable"], 1 - bound["shuffled"])
    k_axis(bottom, run)
    add_legend(figure, entries, 3)
    return figure


@styled()
def score_overview(results: Results, *, title: str | None = None) -> Figure:
    """A row for each sweep: the accuracy at its recommended k and rule, the bound, and its chance level.

    Parameters
    ----------
    results : xarray.Dataset, or an iterable of them
        Results of `sweep`. Those of other studies are skipped.
    title : str, optional
        In place of the usual title.

    Returns
    -------
    matplotlib.figure.Figure
        For `everyk.report.save`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> figure = everyk.report.score_overview(result)
    """
    runs = runs_of_kind("sweep", results)
    figure = new_figure(title or "Accuracy and its bound", 1.5 + 0.23 * len(runs))
    axes, cells = figure.subplots(), []
    for run, name in zip(runs, run_names(runs), strict=True):
        best, bound = frames.advice(run), frames.bound(run)
        cell = frames.frame("accuracy", run).set_index(["rule", "k"]).loc[best["rule"], best["k"]]
        ends = best if run.score == "accuracy" else cell  # A recommendation's interval allows for the picking.
        limits = 1 - bound["unclassifiable"], 1 - bound["shuffled"]
        cells.append((cell["accuracy"], ends["low"], ends["high"], *limits, name))
    accuracy, low, high, most, luck, names = zip(*sorted(cells, key=itemgetter(0), reverse=True), strict=True)
    at = np.arange(len(runs))
    axes.hlines(at, low, high, color=BLUE, lw=5, alpha=0.25)
    axes.plot(luck, at, "x", color=GREY)
    axes.plot(most, at, "|", color=INK, ms=10, mew=1.8)
    axes.plot(accuracy, at, "o", color=BLUE)
    name_rows(axes, names)
    axes.yaxis.grid(True, alpha=0.5)
    percent_axis(axes, "x", "accuracy (%)")
    entries = [
        (legend_marker("o", BLUE), "best k"),
        (legend_marker("|", INK), "bound"),
        (legend_marker("x", GREY), "labels shuffled"),
    ]
    add_legend(figure, entries, 3)
    return figure


def curves(axes: Axes, run: Run, table: str, value: str, low: str, high: str) -> list[tuple[Artist, str]]:
    """A line for each rule, from the named columns of `table`. Returns the entries of a legend."""
    entries: list[tuple[Artist, str]] = []
    for at, (rule, own) in enumerate(frames.frame(table, run).groupby("rule", sort=False)):
        colour, marker = COLOURS[at % len(COLOURS)], "o" if len(own) <= 12 else ""
        dashes = DASHES[(at + at // len(COLOURS)) % len(DASHES)]
        (line,) = axes.plot(own["k"], own[value], color=colour, ls=dashes, marker=marker)
        entries.append((line, safe_label(rule, 20)))
        if rule != frames.advice(run)["rule"]:  # More bands would hide each other.
            continue
        if len(own) == 1:
            axes.vlines(own["k"], own[low], own[high], color=colour, lw=8, alpha=0.2)
        else:
            axes.fill_between(own["k"], own[low], own[high], color=colour, alpha=0.12, lw=0)
    return entries


def _bounds(axes: Axes, most: float, luck: float) -> None:
    """A chance level so low that it would flatten the curves is only named, at the foot."""
    low, high = axes.dataLim.intervaly
    is_known, luck = not np.isnan(luck), low if np.isnan(luck) else luck
    high = max(high, most, luck)
    far = luck < low - 1.5 * (high - low)
    foot = low if far else min(low, luck)
    span = high - foot or 0.02
    axes.set_ylim(foot - 0.13 * span, high + 0.12 * span)
    side, above = (1, False) if far else _room(axes, luck, most, 0.11 * span)
    axes.axhline(most, color=INK, lw=1.2)
    axes.axhline(luck, color=GREY, lw=1.2, ls=":", visible=is_known)
    for text, x, y, lift, colour in (
        (f"bound: some k is right for {most:.1%}", 1, most, 3, INK),
        (f"{'↓ ' * int(far)}bound with shuffled labels: {luck:.1%}", side, max(luck, foot), 3 if above else -11, GREY),
    )[: 1 + is_known]:
        where: dict[str, Any] = {"xycoords": axes.get_yaxis_transform(), "textcoords": "offset points"}
        axes.annotate(text, (x, y), (4 - 8 * x, lift), ha=("left", "right")[x], color=colour, size=9, **where)


def _room(axes: Axes, line: float, ceiling: float, height: float) -> tuple[int, bool]:
    """The place along a line where a label of `height` meets the curves least: left (0) or right, and whether above."""
    along = np.linspace(0, 1, 200)
    heights = [np.asarray(curve.get_ydata()) for curve in axes.lines]
    curves = [np.interp(along, np.linspace(0, 1, len(y)), y) for y in heights if len(y) > 1]

    def crossings(place: tuple[int, bool]) -> int:
        side, above = place
        middle, near = line + (above - 0.5) * height, np.abs(along - side) < 0.6
        return sum(int((np.abs(curve[near] - middle) < height / 2).sum()) for curve in curves)

    places = [(side, above) for above in (False, True) for side in (1, 0) if not above or ceiling - line > height]
    return min(places, key=crossings)


def k_axis(axes: Axes, run: Run) -> None:
    axes.set_xlabel("k, the neighbours that vote")
    axes.margins(x=0.02)
    if len(run.k) > 2 and run.k[-1] > 5 * np.median(run.k):
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_locator=NullLocator())
    elif len(run.k) > 2:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    else:
        axes.set_xticks(run.k)
