"""A C4.5 tree whose classes are the rows' smallest good values of k."""

from dataclasses import dataclass

from everyk.studies.local_k.predictors import c45
from everyk.studies.local_k.predictors.targets import Targets
from everyk.studies.local_k.predictors.types import Choice, MetaFeatures, Training


@dataclass(frozen=True)
class TreeOfK:
    tree: c45.Tree

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        return Choice(self.tree.predict(rows.numeric, rows.nominal))


def fit(training: Training) -> TreeOfK:
    targets = Targets.of(training)
    return TreeOfK(c45.Tree.of(targets.rows.numeric, targets.rows.nominal, targets.smallest))
