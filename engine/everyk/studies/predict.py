"""Classifying rows that have no label, with one k and one rule."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.cluster.budget import Budget
from everyk.cluster.graph import Step
from everyk.cluster.inputs import Inputs
from everyk.cluster.study import Cost
from everyk.kernels.space import Space
from everyk.options.studies import Sweep
from everyk.schema import VARIABLES, Variable
from everyk.store.layout import Layout
from everyk.studies.jury import Jury
from everyk.studies.material import Material
from everyk.studies.sweep import most_barred, query_bytes

_ANSWERS = {
    "predicted": Variable(("example",), "the predicted class, as a position in class_name; -1 where undecided"),
    "probability": Variable(("example", "class_name"), "the class's share of the vote"),
    "distance": Variable(("example",), "the distance to the nearest training row"),
}


class PredictStudy:
    """`settings` names one k and one rule, and the material's test set is the batch."""

    def __init__(self, material: Material, settings: Sweep) -> None:
        self.material, self.settings, self.arrays = material, settings, material.arrays()
        self.k = material.k_within(settings.k, range(1, 2), len(material.train) - most_barred(material))
        layout = material.layout(settings, "test", {}, {"probability": np.float64, "distance": np.float64})
        self.layout = replace(
            layout, variables=VARIABLES["sweep"] | _ANSWERS, computed={name: layout.computed[name] for name in _ANSWERS}
        )
        self.row_bytes = query_bytes(material, self.k[0], material.classes)

    def chunks(self, budget: Budget) -> dict[str, int]:
        material = self.material
        return {
            "example": budget.block_rows(
                len(material.evaluated), self.row_bytes, material.operations(1, len(material.train)), each=1
            )
        }

    def steps(self, inputs: Inputs, layout: Layout) -> dict[str, Step]:
        material, block, rows = self.material, layout.chunks["example"], range(len(self.material.evaluated))
        circles = None if material.train.group is None or material.evaluated.group is None else "group"
        jury = Jury(inputs, self.settings, self.k, self.settings.rules, material.classes, circles)
        return {
            f"block-{at}": Step(
                partial(_answers, jury, material.space, rows[at * block : (at + 1) * block]),
                writes=tuple(layout.chunk(name, example=at) for name in _ANSWERS),
            )
            for at in range(math.ceil(len(rows) / block))
        }

    def cost(self, budget: Budget, layout: Layout) -> Cost:
        material = self.material
        return material.cost(
            budget,
            layout.chunks["example"] * self.row_bytes,
            material.operations(len(material.evaluated), len(material.train)),
        )


def _answers(jury: Jury, space: Space, rows: range) -> dict[str, Array]:
    found, verdicts = jury.hear(space, "test", np.array(rows), shares=True)
    return {"predicted": verdicts.predicted[:, 0, 0], "probability": verdicts.shares, "distance": found.distance[:, 0]}
