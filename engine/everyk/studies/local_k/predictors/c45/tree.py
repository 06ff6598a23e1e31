"""A finished tree."""

from dataclasses import dataclass

import numpy as np

from everyk.arrays import Array
from everyk.studies.local_k.predictors.c45.grow import grow
from everyk.studies.local_k.predictors.c45.nodes import Split, top_down
from everyk.studies.local_k.predictors.c45.prune import collapse, prune


@dataclass(frozen=True)
class Tree:
    """Nodes are numbered from the root, 0. Columns are numbered with the numeric ones first."""

    majority: Array
    """Each node's commonest class; of equals, the least."""
    forks: dict[int, tuple[Split, dict[int, int]]]
    """Each inner node's test, and the node that each branch leads to."""

    @classmethod
    def of(cls, numeric: Array, nominal: Array, label: Array) -> "Tree":
        classes, codes = np.unique(label, return_inverse=True)
        columns = _columns(numeric, nominal)
        root = grow(columns, numeric.shape[1], codes)
        collapse(root)
        prune(root, columns, codes)
        number = {node: i for i, node in enumerate(top_down(root))}
        forks = {
            i: (node.split, {code: number[child] for code, child in node.children.items()})
            for node, i in number.items()
            if node.split is not None
        }
        return cls(classes[[node.counts.argmax() for node in number]], forks)

    def predict(self, numeric: Array, nominal: Array) -> Array:
        """The class at the last node that each row reaches: a leaf, or a test that has no branch for its category."""
        columns, reached = _columns(numeric, nominal), np.zeros(len(numeric), np.int64)
        stack = [(0, np.arange(len(numeric)))]
        while stack:
            node, rows = stack.pop()
            reached[rows] = node
            if node in self.forks:
                split, children = self.forks[node]
                parts = split.divide(columns, rows)
                stack += [(children[code], part) for code, part in parts.items() if code in children]
        return np.asarray(self.majority[reached])


def _columns(numeric: Array, nominal: Array) -> Array:
    return np.ascontiguousarray(np.vstack([numeric.T, nominal.T]), np.float64)
