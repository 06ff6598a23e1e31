"""The neighbour graph itself, without labels, and with the ties at its edge."""

from dataclasses import dataclass, replace

import numpy as np

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.execution.splits import TrainingRows
from everyk.search.neighbours import Neighbours
from everyk.studies.base.neighbour_graph import NeighbourGraph
from everyk.studies.base.study_data import StudyData
from everyk.studies.neighbours import Nearest
from everyk.studies.neighbours.ties import ALL_TIED, ties_as_text

DEPTH = 51
"""By default, as deep as a sweep goes by default."""
COMPUTED = {"neighbour": np.int32, "distance": np.float64, "tied": object}


class NeighboursStudy:
    def __init__(self, data: StudyData, settings: Nearest) -> None:
        self.data, train, depth = data, data.train, _depth(data, settings.k)
        first_copy = data.profiles[0].first_copy.astype(np.int32)
        self.arrays = {name: array for name, array in data.arrays().items() if not name.endswith("_label")}
        self.arrays["train_first_copy"] = first_copy
        known = {
            "nth": np.arange(1, depth + 1),
            "train_row": train.row,
            "train_id": train.id,
            "train_group": train.group,
            "train_first_copy": first_copy,
            **data.overview(),
        }
        data.origin = replace(data.origin, graph={"checked": True, "source": dict(data.origin.source)})
        evaluation = "test" if data.test else "leave-one-out"
        self.layout = data.layout(settings.model_copy(update={"k": depth}), evaluation, known, COMPUTED)
        graph = NeighbourGraph(data, Listing(depth, len(train)), reads_rest=True)
        self.chunks, self.steps = graph.chunks, graph.steps


@dataclass(frozen=True)
class Listing:
    """The reduction that keeps the neighbours as they are."""

    depth: int
    rows: int

    @property
    def tie_labels(self) -> tuple[str, int]:
        return "train_first_copy", self.rows

    @property
    def query_bytes(self) -> int:
        return 12 * self.depth + 256

    def __call__(self, training: TrainingRows, source: str, asked: Array, found: Neighbours) -> dict[str, Array]:
        excluded: Array | int = source == "train"
        if training.exclusion:
            asking = training.inputs.vector(f"{source}_group")[asked]
            excluded = np.bincount(training.vector("train_group"), minlength=asking.max() + 1)[asking]
        further = self.rows - self.depth - excluded
        all_tie = found.all_tie(self.rows) | (found.ties.sum(axis=1) == further)
        tied = np.where(all_tie & (further > 0), ALL_TIED, ties_as_text(found.ties.multiply(~all_tie[:, None])))
        return {"neighbour": found.row, "distance": found.distance, "tied": tied}


def _depth(data: StudyData, k: int | None) -> int:
    name, limit = data.train.name, len(data.train) - data.most_excluded()
    if limit < 1:
        raise EverykError(f"Some row of {name} can have no neighbour. It needs more rows, or more than one group.")
    if k and k > limit:
        raise EverykError(
            f"k={k} is too large: only {limit} rows of {name} may be an example's neighbours. "
            f"Keep k at {limit} or less."
        )
    if not k and limit < DEPTH:
        data.note(f"Only {limit} rows may be an example's neighbours, so k goes no higher.")
    return k or min(DEPTH, limit)
