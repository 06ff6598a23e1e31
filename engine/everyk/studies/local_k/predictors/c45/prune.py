"""Cutting a grown tree back: collapse, then pessimistic pruning with subtree raising."""

from collections.abc import Iterator
from math import sqrt
from statistics import NormalDist

import numpy as np

from everyk.arrays import Array
from everyk.studies.local_k.predictors.c45.gains import SMALL
from everyk.studies.local_k.predictors.c45.nodes import Node, errors, top_down

CONFIDENCE = 0.25
Z = NormalDist().inv_cdf(1 - CONFIDENCE)
SLACK = 0.1 + SMALL
"""The simpler tree wins unless it is worse by more than this many errors."""


def collapse(root: Node) -> None:
    """Make a leaf of each subtree that gets no more training rows right than that leaf would."""
    wrong: dict[Node, int] = {}
    for node in reversed(top_down(root)):
        as_leaf = errors(node.counts)
        wrong[node] = sum(wrong[child] for child in node.children.values()) if node.children else as_leaf
        if wrong[node] >= as_leaf:
            node.make_leaf()


def prune(root: Node, columns: Array, label: Array) -> None:
    """From the leaves up, replace a subtree by a leaf or by its largest branch where that is estimated no worse."""
    stack = [root]
    while stack:
        node = stack[-1]
        children = list(node.children.values())
        if unpruned := [child for child in children if child.estimate is None]:
            stack += unpruned
            continue
        as_leaf = _pessimistic(node.counts)
        if not children:
            stack.pop().estimate = as_leaf
            continue
        as_tree = sum(child.estimate or 0 for child in children)
        largest = max(reversed(children), key=lambda child: len(child.rows))
        others = np.concatenate([child.rows for child in children if child is not largest])
        arrivals = list(_descend(largest, others, columns))
        as_branch = (largest.estimate or 0) + sum(
            _pessimistic(_joined(reached, label[rows])) - (reached.estimate or 0)
            for _, _, reached, rows in arrivals
            if not reached.children
        )
        if as_leaf < min(as_tree, as_branch) + SLACK:
            node.make_leaf()
        elif as_branch < as_tree + SLACK:
            # Only the nodes that gain rows need pruning again.
            for parent, code, reached, rows in arrivals:
                reached.rows, reached.counts = np.concatenate([reached.rows, rows]), _joined(reached, label[rows])
                reached.estimate = None
                if parent is not None and code not in parent.children:
                    parent.children = dict(sorted({**parent.children, code: reached}.items()))
            node.split, node.children = largest.split, largest.children
        else:
            stack.pop().estimate = as_tree


def _descend(top: Node, rows: Array, columns: Array) -> Iterator[tuple[Node | None, int, Node, Array]]:
    """Each (parent, branch, node, its rows) as `rows` pass down from `top`. A new category gets a new leaf."""
    stack: list[tuple[Node | None, int, Node, Array]] = [(None, 0, top, rows)]
    while stack:
        yield (arrival := stack.pop())
        _, _, node, rows = arrival
        if node.split is not None:
            for code, part in node.split.divide(columns, rows).items():
                stack.append((node, code, node.children.get(code) or Node(rows[:0], 0 * node.counts), part))


def _joined(node: Node, labels: Array) -> Array:
    return np.asarray(node.counts + np.bincount(labels, minlength=len(node.counts)))


def _pessimistic(counts: Array) -> float:
    """The upper confidence limit of a leaf's errors: binomial if it has none, else Wilson's, continuity-corrected."""
    n, wrong = int(counts.sum()), errors(counts)
    if not wrong:
        return float(n * (1 - CONFIDENCE ** (1 / n)))
    rate = (wrong + 0.5) / n
    return (n * rate + Z**2 / 2 + Z * sqrt(n * rate * (1 - rate) + Z**2 / 4)) / (1 + Z**2 / n)
