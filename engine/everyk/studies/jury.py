"""Training rows that hear queries: the search and the vote, as the tasks of every study but bagging call them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.cluster.inputs import Inputs, pieces
from everyk.cluster.reference import Reference
from everyk.kernels.fitting import Recipe
from everyk.kernels.neighbours import Neighbours, counted
from everyk.kernels.space import Points, Space
from everyk.kernels.votes import Electorate, Verdicts, vote
from everyk.options.studies import Voting

Fold = tuple[str, int]
"""The name of a vector of folds, and the fold that is held out."""


@dataclass(frozen=True)
class Jury:
    """All rows of `train`, or those outside a fold."""

    inputs: Inputs
    settings: Voting
    k: tuple[int, ...]
    rules: tuple[str, ...]
    classes: int
    circles: str | None
    """`group` or `fold`: rows that share its value may not vote for each other. None bars only a row itself."""
    without: Fold | None = None

    @property
    def rows(self) -> Array:
        def find() -> Array:
            if self.without is None:
                return np.arange(len(self.inputs.vector("train_label")), dtype=np.int32)
            return np.flatnonzero(self.inputs.vector(self.without[0]) != self.without[1]).astype(np.int32)

        return self._keep("rows", find)

    @property
    def label(self) -> Array:
        return self._keep("label", lambda: self.inputs.vector("train_label")[self.rows])

    def fit(self, recipe: Recipe) -> Space:
        return recipe.fit(partial(pieces, self.inputs.matrix("train"), self.rows))

    def reference(self, space: Space) -> Reference:
        circle = self.circles and self._keep("circle", lambda: self.inputs.vector(f"train_{self.circles}")[self.rows])
        return Reference(self.inputs, space, self.rows, self.label, self.classes, circle, (self.without, self.circles))  # type: ignore[arg-type]

    def queries(self, space: Space, source: str, asked: Array) -> Points:
        """Rows of the matrix `source`, by rising positions."""
        alone = asked if source == "train" else np.full(len(asked), -1)
        return self.inputs.points(
            source, asked, space, self.inputs.vector(f"{source}_{self.circles}")[asked] if self.circles else alone
        )

    def vote(self, found: Neighbours, source: str, asked: Array, shares: bool = False) -> Verdicts:
        label = self.inputs.vector(f"{source}_label")[asked]
        if self.circles:
            circle = self.inputs.vector(f"{source}_{self.circles}")[asked]
        else:
            sits = source == "train" and (
                self.without is None or self.inputs.vector(self.without[0])[asked] != self.without[1]
            )
            circle = np.where(sits, label, self.classes)
        electorate = self.inputs.keep(
            ("electorate", self.without, self.circles, source), partial(self._electorate, source)
        )
        example = self.inputs.vector(f"{source}_row")[asked]
        voters = self.label.take(found.row)
        return vote(
            self.settings,
            self.k,
            self.rules,
            electorate,
            voters,
            found.distance,
            label=label,
            example=example,
            tail=found.tail,
            circle=circle,
            shares=shares,
        )

    def hear(
        self, space: Space, source: str, asked: Array, depth: int = 0, shares: bool = False
    ) -> tuple[Neighbours, Verdicts]:
        found = self.reference(space).search(self.queries(space, source, asked), max(depth, self.k[-1]))
        return found, self.vote(found, source, asked, shares)

    def _electorate(self, source: str) -> Electorate:
        sizes = np.bincount(self.label, minlength=self.classes)
        if self.circles is None:  # A query that is one of the rows bars one row of its class.
            return Electorate(
                sizes, counted(np.arange(self.classes), np.arange(self.classes), (self.classes + 1, self.classes))
            )
        circle, asking = (self.inputs.vector(f"{name}_{self.circles}") for name in ("train", source))
        return Electorate(
            sizes, counted(circle[self.rows], self.label, (max(circle.max(), asking.max()) + 1, self.classes))
        )

    def _keep(self, what: str, make: Callable[[], Array]) -> Array:
        size = self.inputs.vector("train_label").nbytes if self.without else 0
        return self.inputs.keep((what, self.without, self.circles), make, size)
