"""Another program's neighbours as a neighbour graph: a study whose result needs no task."""

import hashlib
from dataclasses import replace

import numpy as np

from everyk.arrays import Matrix
from everyk.data.featureless import unlabelled
from everyk.execution.steps import Step
from everyk.execution.task_inputs import TaskInputs
from everyk.schema import UNCHECKED
from everyk.search.budget import Budget
from everyk.store.layout import Layout
from everyk.studies.base.study_examples import Origin, StudyExamples
from everyk.studies.neighbours import Nearest
from everyk.studies.neighbours.foreign_lists import ForeignLists
from everyk.studies.neighbours.tied_sets import as_text


class ForeignGraph:
    def __init__(self, lists: ForeignLists, name: str) -> None:
        found, n = lists.found, lists.rows
        m, depth = found.row.shape
        settings, tied = Nearest.parse({"k": depth}), as_text(found.ties)
        train = replace(unlabelled(name, n), notes=(UNCHECKED, *lists.notes), warnings=lists.warnings)
        origin = Origin(graph={"checked": False, "source": {}})
        data = StudyExamples(train, unlabelled(name, m) if lists.of_queries else None, settings, origin)
        checksum = hashlib.sha256(repr((m, n, lists.of_queries)).encode())
        for part in (found.row.data, found.distance.data, ",".join(tied).encode()):
            checksum.update(part)
        data.input_hash, data.resolved = checksum.hexdigest(), {"metric": "precomputed", "scale": "none"}
        known = {
            "nth": np.arange(1, depth + 1),
            "train_row": train.row,
            "train_first_copy": np.arange(n, dtype=np.int32),  # Without features, no row is known to be a copy.
            "first_copy": np.arange(m),
            "neighbour": found.row,
            "distance": found.distance,
            "tied": tied,
        }
        self.layout = data.layout(settings, "test" if lists.of_queries else "leave-one-out", known, {})
        self.arrays: dict[str, Matrix] = {}

    def chunks(self, budget: Budget) -> dict[str, int]:
        return {}

    def steps(self, inputs: TaskInputs, layout: Layout) -> dict[str, Step]:
        return {}
