"""The evidence, section by section: figures that are yet to be drawn, how to read them, and their tables."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from everyk.report import frames
from everyk.report.figures.examples import correctness_map, point_map
from everyk.report.figures.fusion import fusion_curves
from everyk.report.figures.papers import published_accuracy, published_improvement
from everyk.report.figures.predictors import predictor_gains
from everyk.report.figures.scores import score_curve, score_overview
from everyk.report.wording import STUDIES
from everyk.tables.formats import Sheet
from everyk.tables.layouts.advice import MATRIX
from everyk.tables.layouts.grids import grouped, percent
from everyk.tables.layouts.suspects import audit_sheets
from everyk.tables.registry import COMPARISON
from everyk.tables.runs import Run
from everyk.tables.suspects import conflicts

LISTED = 10
"""The suspects that are named for each sweep."""


class Plate(NamedTuple):
    name: str
    draw: Callable[[], Figure]


class Section(NamedTuple):
    id: str
    title: str
    reading: str
    plates: Sequence[Plate] = ()
    sheets: Sequence[Sheet] = ()
    """Shown at once."""
    folded: Sequence[Sheet] = ()
    fold: str = "The tables"
    """What `folded` is called."""


def sections(runs: list[Run]) -> Iterator[Section]:
    for kind, of in (("sweep", _of_sweeps), ("local-k", _of_local_k), ("bag", _of_bagging)):
        if own := [run for run in runs if run.kind == kind]:
            yield from _ranking(own)
            yield from of(own)
    yield from _of_papers(runs)


def _each(draw: Callable[..., Figure], runs: list[Run]) -> list[Plate]:
    return [Plate(name, partial(draw, run, title=name)) for run, name in zip(runs, frames.names(runs), strict=True)]


def _ranking(runs: list[Run]) -> Iterator[Section]:
    if runs[0].kind != "local-k" and (rankings := frames.comparisons(runs)):
        yield Section(
            f"ranking-{runs[0].kind}",
            f"Ranking of the {STUDIES[runs[0].kind]}s",
            "These runs were tested on the same examples, so their differences are paired. Each enters with its own "
            "best k and rule.",
            sheets=[sheet for rows in rankings for sheet in COMPARISON.layout(rows)],
        )


def _suspects(runs: list[Run]) -> Section:
    reading = (
        "A score above 0.5 means that the neighbours make the suggested class likelier than the label. Examples are "
        "named by their identifier, or else by their row in the input, from 0. The command "
        "everyk audit lists them all."
    )
    each = [list(audit_sheets(run, frames.advice(run)["rule"], LISTED)) for run in runs]
    if len(runs) == 1:
        return Section("suspects", "Suspect examples", reading, (), each[0][:1], each[0][1:], "Suspects by class")
    counts, lists = [], []
    for name, run, own in zip(frames.names(runs), runs, each, strict=True):
        n, suspects = len(run.label), frames.suspects(run)
        counts.append([name, f"{n:,}", f"{suspects:,}", percent(suspects / n), f"{len(conflicts(run)):,}"])
        lists += [sheet._replace(title=f"{name}. {sheet.title.replace(f': {run.dataset}', '')}") for sheet in own]
    header = ["dataset", "examples", "suspect", "suspect (%)", "with a twin of another label"]
    summary = Sheet("Suspects", [header, *counts])
    return Section("suspects", "Suspect examples", reading, (), [summary], lists, "Each sweep's suspects")


def _of_sweeps(runs: list[Run]) -> Iterator[Section]:
    if len(runs) > 1:
        yield Section(
            "overview",
            "All sweeps",
            "Each row is one sweep: the accuracy at its best k and rule, with a 95% interval. The gap from there to "
            "the bound is the most that a k for each example could add. The cross is the bound with the labels "
            "shuffled: the nearer it lies, the less the bound says.",
            [Plate("all sweeps", partial(score_overview, runs))],
            frames.sheets(runs, "recommendation"),
        )
    yield Section(
        "score",
        "Score against k",
        "Each curve is a voting rule, and the band is the best one's 95% interval at each k. The bound is the share "
        "of the examples that some k gets right under that rule. The dotted line is that bound with the labels "
        "shuffled: what trying every k reaches by luck alone.",
        _each(score_curve, runs),
        folded=frames.sheets(runs, "accuracy", "average", "bound", "bayes"),
        fold="The score at each k, the bound and the Bayes error",
    )
    yield Section(
        "map",
        "Which k gets which example right",
        "Each line is an example, or the mean of several. From the bottom: those that no k gets right, those that need "
        "a small k, those that need a large one, and those that every k gets right.",
        _each(correctness_map, runs),
        folded=frames.sheets(runs, "common-k"),
        fold="Good values of k that neighbours share",
    )
    yield Section(
        "points",
        "Central and border points",
        "Every k gets a central point right, and none an unclassifiable one; for a border point, the choice of k "
        "decides. The view keeps only the two directions of greatest spread, so points that touch may lie far apart.",
        _each(point_map, runs),
    )
    yield _suspects(runs)
    yield _classes(runs)


def _classes(runs: list[Run]) -> Section:
    recall, confusion = frames.sheets(runs, "recall"), frames.sheets(runs, "confusion")
    shown = recall if len(runs) == 1 and len(runs[0].classes) <= MATRIX else []
    return Section(
        "classes",
        "Classes",
        "At the best k and rule. Recall is the share of a class that is found; precision is the share of the answers "
        "naming that class that are right.",
        sheets=shown,
        folded=confusion if shown else [sheet for pair in zip(recall, confusion, strict=True) for sheet in pair],
        fold="Which class is taken for which" if shown else "Recall, precision and confusion",
    )


def _of_local_k(runs: list[Run]) -> Iterator[Section]:
    protocols = frames.split(runs, lambda run: run.settings["protocol"])
    plates = [Plate(name, partial(predictor_gains, own)) for name, own in protocols.items() if len(own) > 2]
    for run, name in zip(runs, frames.names(runs), strict=True):
        if len(protocols[run.settings["protocol"]]) <= 2:
            plates.append(Plate(name, partial(predictor_gains, run, title=name if len(runs) > 1 else None)))
    yield Section(
        "local-k",
        "A k for each example",
        "Each mark is a predictor of k on one data set. To the right of the line it beats one fixed k, and clearly so "
        "if its paired 95% interval excludes 0. The oracle sees the answer: it is a bound, not a method.",
        plates,
        folded=frames.sheets(runs, "local-k"),
        fold="The accuracy of each predictor",
    )


def _of_bagging(runs: list[Run]) -> Iterator[Section]:
    cells = [
        (features, k, run, name)
        for run, name in zip(runs, frames.names(runs), strict=True)
        for features, k in grouped(frames.rows("fusion", [run]), ["features", "k_choice"])
    ]
    order = list(dict.fromkeys(cell[:2] for cell in cells))
    yield Section(
        "bagging",
        "Bagging",
        "Each coloured mark is a rule that fuses the replicas. Black is the single classifier, with its 95% interval. "
        "Bagging helps where a rule has less error, or a higher score; the paired tests in the tables say whether "
        "that is clear.",
        [
            Plate(f"{name}, features {features}, k {k}", partial(fusion_curves, run, features, k, title=name))
            for features, k, run, name in sorted(cells, key=lambda cell: order.index(cell[:2]))
        ],
        folded=frames.sheets(runs, "best-rule", "fusion", "improvement"),
        fold="The best rules, their errors and their gains",
    )


def _of_papers(runs: list[Run]) -> Iterator[Section]:
    def having(measure: str) -> list[Run]:
        return [run for run in runs if any(row["measure"] == measure for row in frames.rows("published", [run]))]

    plates, readings = [], []
    if sweeps := having("accuracy"):
        plates.append(Plate("accuracy", partial(published_accuracy, sweeps)))
        readings.append("Each mark is one published accuracy. On the line, ours is the same; above it, ours is higher.")
    if bags := having("improvement"):
        plates += _each(published_improvement, bags)
        readings.append("An improvement counts as significant where it lies outside the band of its own colour.")
    if sheets := frames.sheets(runs, "published"):
        reading = " ".join([*readings, "The tables give each published cell beside ours."])
        yield Section("published", "Published and reproduced", reading, plates, folded=sheets)
