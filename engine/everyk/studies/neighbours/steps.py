"""How `neighbours` runs: it keeps the neighbour graph itself, with the rows that tie with each last neighbour."""

from dataclasses import dataclass, replace

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.execution.splits import Split
from everyk.search.neighbours import Neighbours
from everyk.studies.base.approximation import with_recall
from everyk.studies.base.copies import exact_copies
from everyk.studies.base.data import StudyData
from everyk.studies.base.graph import NeighbourGraph
from everyk.studies.base.label_features import column_patterns
from everyk.studies.neighbours import Nearest
from everyk.studies.neighbours.ties import ALL_TIED, ties_as_text

DEFAULT_K = 51
"""A graph goes as deep as a sweep does by default."""


class NeighboursStudy:
    def __init__(self, data: StudyData, settings: Nearest) -> None:
        self.data, train, depth = data, data.train, _resolve_depth(data, settings.k)
        self.arrays = {name: array for name, array in data.arrays().items() if not name.endswith("_label")}
        self.arrays["train_first_copy"] = data.train_first_copy
        copies, by_chance = exact_copies(data)
        known = {
            "by_chance": by_chance if len(copies.example) else None,
            "nth": np.arange(1, depth + 1),
            "train_row": train.row,
            "train_id": train.id,
            "train_group": train.group,
            "train_first_copy": data.train_first_copy,
            **data.overview(),
        }
        computed = {"neighbour": np.int32, "distance": np.float64, "tied": object}
        patterns = column_patterns(train, data.profiles[0])
        graph_record = {"checked": True, "source": dict(data.origin.source), "patterns": patterns}
        data.origin = replace(data.origin, graph=graph_record)
        graph = NeighbourGraph(data, _KeepNeighbours(depth, len(train)), reads_rest=True)
        self.graph = graph = with_recall(graph, settings.recall, settings.seed)
        settings = settings.model_copy(update={"k": depth, "seed": graph.seed})  # An exact graph has no seed.
        self.layout = data.layout(settings, "test" if data.test else "leave-one-out", known, computed)
        self.chunks, self.steps = graph.chunks, graph.steps


@dataclass(frozen=True)
class _KeepNeighbours:
    """The reduction that keeps the neighbours as they are. It counts ties by sets of identical rows."""

    depth: int
    rows: int

    @property
    def tie_labels(self) -> tuple[str, int]:
        return "train_first_copy", self.rows

    @property
    def query_bytes(self) -> int:
        return 12 * self.depth + 256

    def __call__(self, split: Split, queries: Array, neighbours: Neighbours) -> dict[str, Array]:
        excluded: Array | int = split.source == "train"
        if split.apart:
            group = split.of_queries("group", queries)
            excluded = np.bincount(split.vector("train_group"), minlength=group.max() + 1)[group]
        unlisted = self.rows - self.depth - excluded
        all_tie = neighbours.all_tie(self.rows) | (neighbours.ties.sum(axis=1) == unlisted)
        tied = np.where(all_tie & (unlisted > 0), ALL_TIED, ties_as_text(neighbours.ties.multiply(~all_tie[:, None])))
        return {"neighbour": neighbours.row, "distance": neighbours.distance, "tied": tied}


def _resolve_depth(data: StudyData, k: int | None) -> int:
    name, most = data.train.name, data.fewest_voters()
    if most < 1:
        raise EverykError(f"Some row of {name} can have no neighbour. It needs more rows, or more than one group.")
    if k and k > most:
        raise EverykError(
            f"k={k} is too large: only {most} rows of {name} may be an example's neighbours. Keep k at {most} or less."
        )
    if not k and most < DEFAULT_K:
        data.note(f"Only {most} rows may be an example's neighbours, so k goes no higher.")
    return k or min(DEFAULT_K, most)
