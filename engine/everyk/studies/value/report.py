"""The report's chapter on valuations, and its figures: the rows' values, and the effect of removing the lowest."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from everyk.render.canvas import (
    BLUE,
    GREY,
    INK,
    RED,
    add_legend,
    new_figure,
    percent_axis,
    public_figure,
    single_run,
    styled,
)
from everyk.render.chapters import MAX_DETAILED, Answer, Section, figure_per_run, run_names
from everyk.scoring.runs import Results, Run
from everyk.scoring.wording import counted, percent
from everyk.studies.value.tables import (
    CLASS_VALUES,
    REMOVAL,
    VALUES,
    best_removal,
    removal_evidence,
    removal_headline,
    total_value_notes,
)

MAX_STEPS = 400
"""The curve of the values has at most this many steps."""


def answers(runs: list[Run]) -> Iterator[Answer]:
    """Yield the answers to what the rows are worth and, if any run judged it, whether removing the lowest helps."""
    prefix = {run: f"{name}: " if len(runs) > 1 else "" for run, name in zip(runs, run_names(runs), strict=True)}
    if len(runs) == 1:
        headline = f"{percent((runs[0].read('value') < 0).mean())}% have a negative value"
    else:
        headline = counted(len(runs), "valuation")
    details = ["A row of negative value does the votes more harm than good."]
    details += [prefix[run] + " ".join(total_value_notes(CLASS_VALUES.rows([run]))) for run in runs[:MAX_DETAILED]]
    yield Answer("What are the training rows worth?", headline, details, "values")

    curves = {run: curve for run in runs if (curve := REMOVAL.rows([run]))}
    if not curves:
        return
    if len(runs) == 1:
        headline, details = removal_headline(curves[runs[0]]), list(removal_evidence(curves[runs[0]]))
    else:
        helped = sum(best_removal(curve)["low"] > 0 for curve in curves.values())
        headline = f"Clearly in {helped:,} of {counted(len(curves), 'valuation')}"
        details = [f"{prefix[run]}{removal_headline(curve)}." for run, curve in curves.items()][:MAX_DETAILED]
    yield Answer("Does removing the lowest help?", headline, details, "removal")


def sections(runs: list[Run]) -> Iterator[Section]:
    """Yield the section on the values and, if any run judged it, one on removal."""
    yield Section(
        "values",
        "The value of each row",
        "A row's Shapley value is what it adds, on average over all smaller training sets, to the share of an "
        "example's neighbours that have the right class. A negative value marks a wrong label, a row among another "
        "class, or merely a row of a rare class.",
        figure_per_run(value_curve, runs),
        CLASS_VALUES.sheets(runs),
        folded=VALUES.sheets(runs),
        fold="The rows of lowest value",
    )
    if judged := [run for run in runs if run.has("credit")]:
        yield Section(
            "removal",
            "Removing the lowest",
            "Each example is judged under values that its fold had no part in. Removal clearly helps where the whole "
            "band lies above the dashed line. The band holds for all the shares together.",
            figure_per_run(removal_curve, judged),
            folded=REMOVAL.sheets(judged),
        )


@styled()
def value_curve(result: Results, *, title: str | None = None) -> Figure:
    """Draw the training rows' values in rising order, the negative ones in red."""
    run = single_run("value", result)
    value = np.sort(run.read("value"))
    edges = np.unique(np.linspace(0, len(value), MAX_STEPS + 1).astype(int))
    heights = value[np.linspace(0, len(value) - 1, len(edges) - 1).round().astype(int)]
    figure = new_figure(title or run.dataset)
    axes = figure.subplots()
    axes.stairs(heights.clip(min=0), edges / len(value), fill=True, color=BLUE)
    axes.stairs(heights.clip(max=0), edges / len(value), fill=True, color=RED)
    axes.axhline(0, color=INK, lw=1)
    percent_axis(axes, "x", "training rows, lowest value first (%)")
    axes.set(ylabel="value", xlim=(-0.01, 1.01))
    axes.ticklabel_format(axis="y", style="sci", scilimits=(-2, 2))
    axes.xaxis.grid(False)
    axes.yaxis.grid(True)
    return figure


@public_figure(result="One result of value.")
def removal_curve(result: Results, *, title: str | None = None) -> Figure:
    """Draw the held-out accuracy as training rows are removed, lowest value first and at random.

    Examples
    --------
    >>> import everyk
    >>> figure = everyk.report.removal_curve(everyk.value("uci:iris"))
    """
    run = single_run("value", result)
    table = REMOVAL.frame(run)
    removed, with_all_rows = table["removed"], table["accuracy"].iloc[0]
    figure = new_figure(title or run.dataset)
    axes = figure.subplots()
    band = [(with_all_rows + table[end]).clip(0, 1) for end in ("low", "high")]
    axes.fill_between(removed, *band, color=BLUE, alpha=0.15, lw=0)
    (random,) = axes.plot(removed, table["random"], "s-", color=GREY)
    (lowest,) = axes.plot(removed, table["accuracy"], "o-", color=BLUE)
    level = axes.axhline(with_all_rows, color=INK, lw=1, ls="--")
    percent_axis(axes, "x", "training rows removed (%)")
    percent_axis(axes, "y", "held-out accuracy (%)")
    axes.xaxis.grid(False)
    interval = Patch(color=BLUE, alpha=0.15, lw=0)
    entries = (lowest, "lowest value first"), (interval, "its 95% interval"), (random, "at random"), (level, "all rows")
    add_legend(figure, entries)
    return figure
