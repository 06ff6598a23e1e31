"""The report's chapter on the two papers: their published results against ours."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from everyk.errors import EverykError
from everyk.render.canvas import (
    BLUE,
    GREY,
    INK,
    RED,
    add_legend,
    legend_marker,
    new_figure,
    percent_axis,
    public_figure,
    safe_label,
    single_run,
)
from everyk.render.chapters import Answer, FigureSpec, Section, figure_per_run
from everyk.scoring.runs import Results, Run, as_runs
from everyk.studies.bag.report import size_axis
from everyk.tables.published import PUBLISHED, agreement_headline


def answers(runs: list[Run]) -> Iterator[Answer]:
    if rows := PUBLISHED.rows(runs):
        notes = [sheet.notes[-1] for sheet in PUBLISHED.sheets(runs)]
        yield Answer("Do the published figures come out again?", agreement_headline(rows), notes, "published")


def sections(runs: list[Run]) -> Iterator[Section]:
    def runs_with(measure: str) -> list[Run]:
        return [run for run in runs if any(row["measure"] == measure for row in PUBLISHED.rows([run]))]

    figures, readings = [], []
    if sweeps := runs_with("accuracy"):
        figures.append(FigureSpec("accuracy", partial(published_accuracy, sweeps)))
        readings.append("Each mark is one published accuracy. On the line, ours is the same; above it, ours is higher.")
    if bags := runs_with("improvement"):
        figures += figure_per_run(published_improvement, bags)
        readings.append("An improvement counts as significant where it lies outside the band of its own colour.")
    if sheets := PUBLISHED.sheets(runs):
        reading = " ".join([*readings, "The tables give each published cell beside ours."])
        yield Section("published", "Published and reproduced", reading, figures, folded=sheets)


@public_figure(results="Results of the 2003 paper's job file, which puts its figures in the attribute `published`.")
def published_accuracy(results: Results, *, title: str | None = None) -> Figure:
    """For each cell of the 2003 paper's Table 1, our accuracy less the published one.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=[1, 3, 5])
    >>> result.attrs["published"] = '[{"k": 1, "accuracy_percent": 95.33}]'
    >>> figure = everyk.report.published_accuracy(result)
    """
    cells = _cells(results, "accuracy")
    figure = new_figure(title or "Ours against Table 1 of 2003")
    axes, agrees = figure.subplots(), cells["agrees"].astype(bool)
    axes.axhline(0, color=INK, lw=1)
    entries = []
    for chosen, name, marker, colour in ((agrees, "equal as printed", "o", BLUE), (~agrees, "different", "D", RED)):
        axes.plot(cells["published"][chosen], cells["difference"][chosen], marker, color=colour, alpha=0.6, mew=0, ms=5)
        entries.append((legend_marker(marker, colour), f"{name}: {chosen.sum()}"))
    farthest = cells.iloc[int(cells["difference"].abs().argmax())]
    if not farthest["agrees"]:
        side = 1 if farthest["published"] < (cells["published"].min() + cells["published"].max()) / 2 else -1
        place = farthest["published"], farthest["difference"]
        name = f"{safe_label(farthest['dataset'])}, k={farthest['k']}"
        ha = "left" if side > 0 else "right"
        axes.annotate(name, place, (6 * side, 0), textcoords="offset points", ha=ha, va="center", color=GREY)
    percent_axis(axes, "x", "published accuracy (%)")
    percent_axis(axes, "y", "ours less published (points)")
    add_legend(figure, entries)
    return figure


@public_figure(result="One result of the 2005 paper's job file, which puts its figures in the attribute `published`.")
def published_improvement(result: Results, *, title: str | None = None) -> Figure:
    """The gain of `mproduct` over the single classifier, ours and the 2005 paper's, each with its significance.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.bag("uci:iris", sizes=[30], repeats=2, replicas=5, rules=["mproduct"])
    >>> result.attrs["published"] = '[{"train_size": 30, "improvement": 0.02, "significance": 0.01}]'
    >>> figure = everyk.report.published_improvement(result)
    """
    run = single_run("bag", result)
    gains, margins = (_cells(run, measure).sort_values("train_size") for measure in ("improvement", "significance"))
    figure = new_figure(f"{title or run.dataset}, against Table 2 of 2005")
    axes, entries = figure.subplots(), []
    axes.axhline(0, color=INK, lw=1)
    for side, marker, colour in (("ours", "o", BLUE), ("published", "D", RED)):
        (line,) = axes.plot(gains["train_size"], gains[side], color=colour, marker=marker)
        band = axes.fill_between(margins["train_size"], -margins[side], margins[side], color=colour, alpha=0.12, lw=0)
        entries += [(line, side), (band, f"not significant, {side}")]
    size_axis(axes, gains["train_size"])
    percent_axis(axes, "y", "improvement of mproduct (%)")
    add_legend(figure, entries)
    return figure


def _cells(results: Results, measure: str) -> pd.DataFrame:
    if cells := [row for row in PUBLISHED.rows(as_runs(results)) if row["measure"] == measure]:
        return pd.DataFrame(cells)
    raise EverykError(f"These results hold no published {measure}. Run the paper's job file, and pass its results.")
