"""The option `recall`: whether an approximate graph pays, and the exact search of a sample that measures it.

The sample's exact neighbours go through the study's own reduction. The result keeps what comes of them beside the
study's variables, under the prefix `exact_`, and `tables.approximation` compares the two.
"""

import logging
from copy import copy
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from everyk.arrays import Array
from everyk.errors import option
from everyk.execution.approximate import steps_before_pause
from everyk.execution.inputs import TaskInputs
from everyk.execution.schedulers import local_workers
from everyk.execution.steps import Step, Study, with_prefix
from everyk.options.running import Running
from everyk.schema import APPROXIMATE_NOTE, EXACT
from everyk.search.budget import Budget
from everyk.store.layout import Layout
from everyk.studies.base.given_graph import GivenGraph
from everyk.studies.base.graph import NeighbourGraph

log = logging.getLogger("everyk")

CHECKED = 2000
"""So many examples are searched exactly too. The number is fixed, so that this cost grows only as the rows do."""
USUAL_RECALL, LONG_MINUTES, WORTH_SAYING = 0.95, 10, 1.5
"""An exact search of so many minutes says what this recall would save, if that is faster by this factor."""
SLOWEST = 4
"""A core may be so many times as slow as a usual one, so the processor is timed for that much shorter a search too."""
AS_FAST = f"At this size the exact search is as fast as one with {option('recall')}, so it is used."
NOT_SERVED = (
    f"The search is exact: {option('recall')} serves only dense numbers under euclidean, cosine or correlation, and no "
    "evaluation by time."
)


class GraphStudy(Study, Protocol):
    """A study that reduces one neighbour graph."""

    @property
    def graph(self) -> NeighbourGraph | GivenGraph: ...


def is_few(examples: int) -> bool:
    """Say whether the sample that measures an approximate graph would hold all its examples."""
    return examples <= CHECKED


def measured_speedup(graph: NeighbourGraph, recall: float) -> float | None:
    """Estimate the exact search's time over that of an approximate graph and its sample; or None if none is served."""
    speedup, sampled = graph.speedup(recall), (1 if graph.data.test else 2) * CHECKED / len(graph.data.evaluated)
    return speedup and 1 / (1 / speedup + sampled)


def with_recall(graph: NeighbourGraph, recall: float | None, seed: int) -> NeighbourGraph:
    """Return the graph, approximate if a `recall` is given and saves time. Note which it is.

    The result's settings have a recall only if the graph is approximate, so neither kind stands in for the other.
    """
    if not recall:
        return graph
    data, speedup = graph.data, measured_speedup(graph, recall)
    if speedup and speedup > 1:
        data.note(APPROXIMATE_NOTE.format(recall))
        return replace(graph, recall=recall, seed=seed)
    data.note(AS_FAST if speedup else NOT_SERVED)
    data.resolved = data.resolved | {"recall": None}
    return graph


def suggest_recall(study: GraphStudy, running: Running) -> None:
    """Say what `recall` would save, if the study's exact search will take long on the CPU."""
    graph, (cores, _) = study.graph, local_workers(running)
    if isinstance(graph, GivenGraph) or graph.recall or running.device != "cpu":
        return
    minutes = graph.exact_minutes / cores
    if minutes < LONG_MINUTES / SLOWEST or (speedup := measured_speedup(graph, USUAL_RECALL) or 0) < WORTH_SAYING:
        return
    if (minutes := minutes / graph.relative_speed()) > LONG_MINUTES:
        log.warning(
            "The exact search takes about %.0f minutes on %s. With %s, an approximate one takes about %.0f, and "
            "measures what it misses.",
            *(minutes, "one core" if cores == 1 else f"{cores} cores"),
            *(option("recall", USUAL_RECALL), max(1, minutes / speedup)),
            extra={"dataset": graph.data.train.name},
        )


def measured(study: GraphStudy) -> Study:
    """Return the study, with the steps that measure its graph if that is approximate."""
    graph = study.graph
    if isinstance(graph, GivenGraph):  # The graph brings its sample, with the exact neighbours.
        return study if graph.data.checked is None else _MeasuredStudy(study, graph, graph.data.checked)
    if not graph.recall:
        return study
    # The search has stopped by another sample, which would flatter it.
    examples, rng = len(graph.data.evaluated), np.random.default_rng([graph.seed, 2])
    sample = np.sort(rng.choice(examples, min(CHECKED, examples), replace=False))
    return _MeasuredStudy(study, replace(graph, recall=None), sample)


class _MeasuredStudy:
    """A study, and the same reduction of the `exact` graph of the examples at some rising positions."""

    def __init__(self, study: GraphStudy, exact: NeighbourGraph | GivenGraph, positions: Array) -> None:
        sample: Any = copy(exact.data)
        sample.evaluate_only(positions)
        self.study, self.graph, self.exact = study, study.graph, replace(exact, data=sample)
        self.arrays, layout = study.arrays | {"examples": sample.positions}, study.layout
        self.repeated = {name: dtype for name, dtype in layout.computed.items() if EXACT + name in layout.variables}
        computed = layout.computed | {EXACT + name: dtype for name, dtype in self.repeated.items()}
        self.layout = replace(layout, known=layout.known | {"checked": sample.evaluated.row}, computed=computed)

    def chunks(self, budget: Budget) -> dict[str, int]:
        return self.study.chunks(budget) | {"checked": self.exact.chunks(budget)["example"]}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        steps = self.study.steps(inputs, replace(layout, computed=self.study.layout.computed))
        of_sample = replace(layout, computed=self.repeated, chunks={"example": layout.chunks["checked"]})
        exact, pause = with_prefix(self.exact.steps(inputs, of_sample), EXACT), steps_before_pause(steps)
        return steps | {
            key: step if step.needs else replace(step, after=step.after + pause) for key, step in exact.items()
        }
