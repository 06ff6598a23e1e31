"""The single examples of a sweep: which values of k get each right, and where it lies."""

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from everyk.arrays import Array
from everyk.errors import EverykError, suggest
from everyk.report import frames
from everyk.report.canvas import BLUE, COLOURS, GREY, INK, RED, blank, legend, literal, mark, styled
from everyk.tables.runs import Results, Run

LINES = 300
"""With more examples, each line of the map is the mean of several."""
RIGHT, WRONG = "#dcebf5", "#a8410a"


@styled()
def correctness_map(result: Results, rule: str | None = None, *, title: str | None = None) -> Figure:
    """Whether each example is right at each k, the hardest at the bottom. By default under the recommended rule.

    Of the examples that every k gets right, only as many are shown as fill a third of the map.
    """
    run = frames.only("sweep", result)
    rule, at = _rule(run, rule)
    right, centre = _difficulty(run, at)
    n = len(right)
    shown = min(n, max(20, 3 * int((right < len(run.k)).sum()) // 2))
    rank = np.empty(n, np.int64)
    rank[np.lexsort((centre, right))] = np.arange(n)
    lines = min(shown, LINES)
    line, image = np.minimum(rank * lines // shown, lines), np.zeros((lines + 1, len(run.k)))
    for rows, (correct,) in run.blocks("correct", rule=[at]):
        sums = pd.DataFrame(correct[..., 0]).groupby(line[rows]).sum()
        image[sums.index] += sums.to_numpy()

    figure = blank(f"{title or run.dataset}, {rule}")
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
    legend(figure, [(Patch(color=RIGHT), "right"), (Patch(color=WRONG), "wrong")])
    return figure


@styled()
def point_map(result: Results, rule: str | None = None, *, title: str | None = None) -> Figure:
    """Central and border points on the first two principal components. By default under the recommended rule.

    Colours tell the classes, or the kinds of point where there are more than eight classes. The legend's shares are
    of all examples, also where the result keeps the positions of a sample only.
    """
    run = frames.only("sweep", result)
    rule, at = _rule(run, rule)
    right, _ = _difficulty(run, at)
    place = pd.Index(run.read("example")).get_indexer(pd.Index(run.read("sample")))
    view, place = run.read("projection")[place >= 0], place[place >= 0]
    present = np.flatnonzero(run.sizes)
    by_class = len(present) <= len(COLOURS)

    figure = blank(f"{title or run.dataset}, {rule}", 4.2)
    axes, area, entries = figure.subplots(), float(np.clip(9000 / max(1, len(place)), 9, 26)), []
    for name, members, marker, colour, size in (
        ("central", right == len(run.k), ".", "#8fa3b3", 1.8),
        ("border", (right > 0) & (right < len(run.k)), "o", BLUE, 1),
        ("never right", right == 0, "x", RED, 1),
    ):
        own = members[place]
        colours = np.take(COLOURS, np.searchsorted(present, run.label[place[own]])).tolist() if by_class else colour
        paint = {
            ".": {"color": colours, "alpha": 0.5, "lw": 0},
            "o": {"facecolors": "none", "edgecolors": colours, "lw": 0.9},
            "x": {"color": colours, "lw": 1.4},
        }[marker]
        axes.scatter(*view[own].T, s=area * size, marker=marker, rasterized=True, **paint)
        entries.append((mark(marker, INK if by_class else colour, marker == "o"), f"{name} {members.mean():.1%}"))
    sampled = f"{len(place):,} of {len(right):,} examples, on " * (len(place) < len(right))
    axes.set(xticks=[], yticks=[], xlabel=f"{sampled}two principal components")
    axes.set_aspect("equal", adjustable="datalim")
    axes.spines[:].set(visible=True, color=GREY, alpha=0.3)
    axes.legend(*zip(*entries, strict=True), loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, handletextpad=0.1)
    if by_class:
        names = [literal(name, 24) for name in run.classes[present]]
        columns = int(np.clip(56 // (max(map(len, names)) + 6), 2, 4))
        legend(figure, [(mark("s", colour), name) for colour, name in zip(COLOURS, names, strict=False)], columns)
    return figure


def _rule(run: Run, rule: str | None) -> tuple[str, int]:
    rule, rules = rule or frames.advice(run)["rule"], run.rules.tolist()
    if rule not in rules:
        raise EverykError(f"The sweep of {run.dataset} has no rule {rule!r}. {suggest(str(rule), rules)}")
    return str(rule), rules.index(rule)


def _difficulty(run: Run, rule: int) -> tuple[Array, Array]:
    """For each example, how many values of k get it right, and the sum of their positions."""

    def count() -> tuple[Array, Array]:
        right, centre = np.zeros((2, len(run.label)), np.int32)
        for rows, (correct,) in run.blocks("correct", rule=[rule]):
            right[rows], centre[rows] = correct[..., 0].sum(axis=1), correct[..., 0] @ np.arange(len(run.k))
        return right, centre

    return run.keep(("difficulty", rule), count)
