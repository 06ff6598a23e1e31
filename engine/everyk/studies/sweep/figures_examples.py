"""The single examples of a sweep: which values of k get each right, and where it lies."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.render.canvas import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    RED,
    add_legend,
    legend_marker,
    new_figure,
    safe_label,
    single_run,
    styled,
)
from everyk.report import frames
from everyk.schema import is_checked
from everyk.scoring.runs import Results, Run
from everyk.studies.clean.audit import KINDS, example_kinds

LINES = 300
"""With more examples, each line of the map is the mean of several."""
RIGHT, WRONG = "#e2eef6", "#27496d"


@styled()
def correctness_map(result: Results, rule: str | None = None, *, title: str | None = None) -> Figure:
    """Whether each example is right at each k, in order of need. By default under the recommended rule.

    Of the examples that every k gets right, only as many are shown as fill a fifth of the map.

    Parameters
    ----------
    result : xarray.Dataset
        One result of `sweep`.
    rule : str, optional
        One of the sweep's rules.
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
    >>> figure = everyk.report.correctness_map(result)
    """
    run = single_run("sweep", result)
    rule, at = _rule(run, rule)
    n, rank = len(run.label), _ranks(run, at)
    shown = min(n, max(20, 5 * int(np.count_nonzero(example_kinds(run, at))) // 4))
    lines = min(shown, LINES)
    line, image = np.minimum(rank * lines // shown, lines), np.zeros((lines + 1, len(run.k)))
    for rows, (correct,) in run.blocks("correct", rule=[at]):
        sums = pd.DataFrame(correct[..., 0]).groupby(line[rows]).sum()
        image[sums.index] += sums.to_numpy()

    figure = new_figure(f"{title or run.dataset}, {rule}")
    axes = figure.subplots()
    axes.imshow(
        image[:lines] / np.bincount(line)[:lines, None],
        LinearSegmentedColormap.from_list("correct", [WRONG, RIGHT]),
        vmin=0,
        vmax=1,
        aspect="auto",
        origin="lower",
        interpolation="none",
        extent=(-0.5, len(run.k) - 0.5, 0, shown),
    )
    ticks = np.arange(0, len(run.k), -(-len(run.k) // 11) if run.k[-1] < 1000 else -(-len(run.k) // 7))
    axes.set_xticks(ticks, map(str, run.k[ticks]))
    axes.set(xlabel="k", ylabel=f"all {n:,} examples" if shown == n else f"the hardest {shown:,} of {n:,}")
    axes.yaxis.set(major_locator=MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]), major_formatter="{x:,.0f}")
    add_legend(figure, [(Patch(color=RIGHT), "right"), (Patch(color=WRONG), "wrong")])
    return figure


@styled()
def point_map(result: Results, rule: str | None = None, *, title: str | None = None) -> Figure:
    """Central and border points on the first two principal components. By default under the recommended rule.

    Colours tell the classes, or the kinds of point where there are more than eight classes. The legend's shares are
    of all examples, also where the result keeps the positions of a sample only.

    Parameters
    ----------
    result : xarray.Dataset
        One result of `sweep`.
    rule : str, optional
        One of the sweep's rules.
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
    >>> figure = everyk.report.point_map(result)
    """
    run = single_run("sweep", result)
    if not is_checked(run.result):
        raise EverykError("This figure needs the features, and a sweep of another program's graph has none.")
    rule, at = _rule(run, rule)
    kind = example_kinds(run, at)
    place = pd.Index(run.read("example")).get_indexer(pd.Index(run.read("sample")))
    view, place = run.read("projection")[place >= 0], place[place >= 0]
    present = np.flatnonzero(run.sizes)
    by_class = len(present) <= len(COLOURS)

    figure = new_figure(f"{title or run.dataset}, {rule}", 4.2)
    axes, area, entries = figure.subplots(), float(np.clip(9000 / max(1, len(place)), 9, 26)), []
    for name, marker, colour, size in zip(KINDS, ".ox", ("#8fa3b3", BLUE, RED), (1.8, 1, 1), strict=True):
        members = kind == KINDS.index(name)
        own = members[place]
        colours = np.take(COLOURS, np.searchsorted(present, run.label[place[own]])).tolist() if by_class else colour
        paints: dict[str, dict[str, Any]] = {
            ".": {"color": colours, "alpha": 0.5, "lw": 0},
            "o": {"facecolors": "none", "edgecolors": colours, "lw": 0.9},
            "x": {"color": colours, "lw": 1.4},
        }
        axes.scatter(view[own, 0], view[own, 1], area * size, marker=marker, rasterized=True, **paints[marker])
        entries.append(
            (legend_marker(marker, INK if by_class else colour, marker == "o"), f"{name} {members.mean():.1%}")
        )
    sampled = f"{len(place):,} of {len(kind):,} examples, on " * (len(place) < len(kind))
    axes.set(xticks=[], yticks=[], xlabel=f"{sampled}two principal components")
    axes.spines[:].set(visible=True, color=GREY, alpha=0.3)
    spacing = {"handletextpad": 0, "columnspacing": 0.6, "borderpad": 0}
    axes.legend(*zip(*entries, strict=True), loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, **spacing)
    if by_class:
        names = [safe_label(name, 24) for name in run.classes[present]]
        columns = int(np.clip(60 // (max(map(len, names)) + 7), 2, 8))
        add_legend(
            figure, [(legend_marker("s", colour), name) for colour, name in zip(COLOURS, names, strict=False)], columns
        )
    return figure


def _rule(run: Run, rule: str | None) -> tuple[str, int]:
    rule = rule or frames.advice(run)["rule"]
    return str(rule), run.rule_at(rule)


def _ranks(run: Run, rule: int) -> Array:
    """Each example's place on the map: never right, then right at smaller k, at larger k, and always right."""
    right, larger = np.zeros(len(run.label), np.int32), np.zeros(len(run.label), bool)
    lean = 2 * np.arange(len(run.k)) - len(run.k) + 1
    for rows, (correct,) in run.blocks("correct", rule=[rule]):
        right[rows], larger[rows] = correct[..., 0].sum(axis=1), correct[..., 0] @ lean > 0
    return np.argsort(np.lexsort((right, larger, -example_kinds(run, rule))))
