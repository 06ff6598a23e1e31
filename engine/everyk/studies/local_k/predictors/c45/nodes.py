"""A tree while it is grown and pruned."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array


class Split(NamedTuple):
    """A test of one column: against a threshold, or with none, one branch for each category."""

    column: int
    threshold: float | None

    def divide(self, columns: Array, rows: Array) -> dict[int, Array]:
        """The rows that take each branch. A branch that no row takes is left out."""
        values = columns[self.column][rows]
        if self.threshold is not None:
            above = values > self.threshold
            return {side: part for side, part in enumerate((rows[~above], rows[above])) if len(part)}
        order = values.argsort(kind="stable")
        codes, starts = np.unique(values[order], return_index=True)
        return dict(zip(map(int, codes), np.split(rows[order], starts[1:]), strict=False))


@dataclass(eq=False)
class Node:
    rows: Array
    counts: Array
    """The rows of each class."""
    split: Split | None = None
    children: dict[int, "Node"] = field(default_factory=dict, repr=False)
    estimate: float | None = None
    """The pessimistic count of the subtree's errors, once it is pruned."""

    def make_leaf(self) -> None:
        self.split, self.children = None, {}


def errors(counts: Array) -> int:
    """The rows that a leaf with these class counts gets wrong."""
    return int(counts.sum() - counts.max())


def top_down(root: Node) -> list[Node]:
    nodes = [root]
    for node in nodes:
        nodes.extend(node.children.values())
    return nodes
