"""The predictor `c45`: a decision tree whose classes are the rows' smallest good values of k.

The tree is Quinlan's C4.5, release 8, with the defaults and tolerances of Weka's J48. Values may not be missing.
A tree on noisy labels can be thousands of nodes deep, so nothing here recurses, nor does pickling a `Tree`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.simd.compiling import kernel
from everyk.studies.local_k.predictors.contract import Choice, MetaFeatures, Targets, Training

MIN_ROWS = 2
"""Two branches of a split need this many rows."""
MIN_STEP = 1e-5
"""No threshold falls between values that are closer than this."""
TOLERANCE = 1e-6
"""Gains, ratios and thresholds that are closer than this are equal."""
CONFIDENCE = 0.25
"""The confidence factor of pruning."""
Z = NormalDist().inv_cdf(1 - CONFIDENCE)
SLACK = 0.1 + TOLERANCE
"""In pruning, the simpler tree wins unless it is worse by more than this many errors."""


def fit_tree(training: Training) -> "Tree":
    targets = Targets.select(training)
    return Tree.fit(targets.rows.numeric, targets.rows.nominal, targets.smallest)


class ColumnTest(NamedTuple):
    """A test of one column: against a threshold, or without one, with a branch for each category."""

    column: int
    threshold: float | None

    def divide(self, columns: Array, rows: Array) -> dict[int, Array]:
        """Return the rows that take each branch. A branch that no row takes is left out."""
        values = columns[self.column][rows]
        if self.threshold is not None:
            above = values > self.threshold
            return {side: part for side, part in enumerate((rows[~above], rows[above])) if len(part)}
        order = values.argsort(kind="stable")
        codes, starts = np.unique(values[order], return_index=True)
        return dict(zip(map(int, codes), np.split(rows[order], starts[1:]), strict=False))


@dataclass(frozen=True)
class Tree:
    """A finished tree. Nodes are numbered from the root, 0, and columns with the numeric ones first."""

    majority: Array
    """Each node's commonest class; of equals, the least."""
    forks: dict[int, tuple[ColumnTest, dict[int, int]]]
    """Each inner node's test, and the node that each branch leads to."""

    @classmethod
    def fit(cls, numeric: Array, nominal: Array, label: Array) -> "Tree":
        """Grow a tree and prune it."""
        classes, codes = np.unique(label, return_inverse=True)
        columns = _by_column(numeric, nominal)
        root = _grow(columns, numeric.shape[1], codes)
        _collapse(root)
        _prune(root, columns, codes)
        number = {node: i for i, node in enumerate(_top_down(root))}
        forks = {
            i: (node.test, {code: number[child] for code, child in node.children.items()})
            for node, i in number.items()
            if node.test is not None
        }
        return cls(classes[[node.counts.argmax() for node in number]], forks)

    def predict(self, numeric: Array, nominal: Array) -> Array:
        """Return the class of the last node that each row reaches: a leaf, or a test that lacks the row's category."""
        columns, reached = _by_column(numeric, nominal), np.zeros(len(numeric), np.int64)
        stack = [(0, np.arange(len(numeric)))]
        while stack:
            node, rows = stack.pop()
            reached[rows] = node
            if node in self.forks:
                test, children = self.forks[node]
                stack += [
                    (children[code], part) for code, part in test.divide(columns, rows).items() if code in children
                ]
        return np.asarray(self.majority[reached])

    def __call__(self, rows: MetaFeatures, training: Training) -> Choice:
        return Choice(self.predict(rows.numeric, rows.nominal))


def _by_column(numeric: Array, nominal: Array) -> Array:
    return np.ascontiguousarray(np.vstack([numeric.T, nominal.T]), np.float64)


@dataclass(eq=False)
class _Node:
    """A node of a tree that is still being grown or pruned."""

    rows: Array
    counts: Array
    """How many of its rows have each class."""
    test: ColumnTest | None = None
    children: dict[int, "_Node"] = field(default_factory=dict, repr=False)
    estimate: float | None = None
    """The pessimistic count of the subtree's errors, once it is pruned."""

    def make_leaf(self) -> None:
        self.test, self.children = None, {}

    def counts_with(self, labels: Array) -> Array:
        """Return what `counts` would be with further rows of these classes."""
        return np.asarray(self.counts + np.bincount(labels, minlength=len(self.counts)))


def _top_down(root: _Node) -> list[_Node]:
    nodes = [root]
    for node in nodes:
        nodes.extend(node.children.values())
    return nodes


def _leaf_errors(counts: Array) -> int:
    return int(counts.sum() - counts.max())


def _grow(columns: Array, n_numeric: int, label: Array) -> _Node:
    """Grow a tree by gain ratio. `columns` is (d, n), the numeric ones first; every class code occurs in `label`."""
    n = len(label)
    xlogx = np.arange(n + 1) * np.log2(np.arange(n + 1).clip(1))
    distinct = [np.unique(values) for values in columns]
    # A column with very many categories has an inflated gain: it stays out of the average, unless all are like it.
    averaged = np.array([j < n_numeric or len(values) < 0.3 * n - TOLERANCE for j, values in enumerate(distinct)], bool)
    averaged |= not averaged.any()
    root = _Node(np.arange(n, dtype=np.int32), np.bincount(label))
    branch = np.zeros(n, np.min_scalar_type(n))
    # Columns are sorted once; each split keeps its rows in those orders.
    stack = [(root, columns.argsort(axis=1).astype(np.int32))]
    while stack:
        node, order = stack.pop()
        if len(node.rows) < 2 * MIN_ROWS or not _leaf_errors(node.counts):
            continue
        gain, information, cut = _gains(columns, n_numeric, np.ascontiguousarray(order), label, node.counts, xlogx)
        if (column := _best_column(gain, information, averaged)) is None:
            continue
        node.test = ColumnTest(column, _threshold(distinct[column], cut[column]) if column < n_numeric else None)
        parts = node.test.divide(columns, node.rows)
        for number, rows in enumerate(parts.values()):
            branch[rows] = number
        order = np.take_along_axis(order, branch[order].argsort(axis=1, kind="stable"), axis=1)
        for code, rows in parts.items():
            node.children[code] = _Node(rows, np.bincount(label[rows], minlength=len(root.counts)))
            stack.append((node.children[code], order[:, : len(rows)].copy()))
            order = order[:, len(rows) :]
    return root


def _best_column(gain: Array, information: Array, averaged: Array) -> int | None:
    """Return the first column of greatest gain ratio among those with at least the average gain."""
    counted = gain[averaged & ~np.isnan(gain)]
    if not len(counted):
        return None
    best, best_ratio = None, 0.0
    for column in np.flatnonzero(gain >= counted.mean() - 1e-3).tolist():
        if (ratio := gain[column] / information[column]) > best_ratio + TOLERANCE:
            best, best_ratio = column, ratio
    return best


def _threshold(distinct: Array, cut: float) -> float:
    """Lower a cut to the next value that occurs anywhere in the training rows, as C4.5 does."""
    return float(distinct[distinct.searchsorted(cut + TOLERANCE) - 1] + TOLERANCE)


@kernel
def _gains(columns: Array, n_numeric: int, order: Array, label: Array, counts: Array, xlogx: Array) -> Array:
    """Return each column's information gain (NaN if it cannot split), split information and best cut, as (3, d).

    `order` holds the node's rows sorted by each column, `counts` its classes, and `xlogx[n]` is n log2 n.
    """
    n = order.shape[1]
    entropy = float(xlogx[n])
    for count in counts:
        entropy -= xlogx[count]
    out = np.empty((3, len(columns)))
    for j in range(len(columns)):
        if j < n_numeric:
            gain, information, cut = _numeric_gain(columns[j], order[j], label, counts, xlogx, entropy)
        else:
            gain, information, cut = _nominal_gain(columns[j], order[j], label, counts, xlogx, entropy)
        out[0, j], out[1, j], out[2, j] = gain / n, information / n, cut
    return out


@kernel
def _numeric_gain(
    values: Array, rows: Array, label: Array, counts: Array, xlogx: Array, entropy: float
) -> tuple[float, float, float]:
    """Find the cut of greatest gain, less the bits that it takes to name one of the cuts tried (release 8's MDL)."""
    n = len(rows)
    least = min(max(0.1 * n / len(counts), MIN_ROWS), 25) - TOLERANCE
    left = np.zeros(len(counts), np.int64)
    within, best, best_size, tried = xlogx[n] - entropy, 0.0, 1, 0
    for size in range(1, n):
        code = label[rows[size - 1]]
        below, above = left[code], counts[code] - left[code]
        within += xlogx[below + 1] - xlogx[below] + xlogx[above - 1] - xlogx[above]
        left[code] += 1
        if min(size, n - size) > least and values[rows[size - 1]] + MIN_STEP < values[rows[size]]:
            tried += 1
            gain = entropy - (xlogx[size] + xlogx[n - size] - within)
            if gain > best + TOLERANCE * n:
                best, best_size = gain, size
    best -= np.log2(max(tried, 1))
    cut = (values[rows[best_size - 1]] + values[rows[best_size]]) / 2
    return best if best >= TOLERANCE * n else np.nan, xlogx[n] - xlogx[best_size] - xlogx[n - best_size], cut


@kernel
def _nominal_gain(
    values: Array, rows: Array, label: Array, counts: Array, xlogx: Array, entropy: float
) -> tuple[float, float, float]:
    n = len(rows)
    branch = np.zeros(len(counts), np.int64)
    gain, information, start, large_branches = entropy, xlogx[n], 0, 0
    for stop in range(1, n + 1):
        branch[label[rows[stop - 1]]] += 1
        if stop == n or values[rows[stop]] != values[rows[start]]:
            gain -= xlogx[stop - start]
            information -= xlogx[stop - start]
            for code in range(len(branch)):
                gain += xlogx[branch[code]]
                branch[code] = 0
            large_branches += stop - start >= MIN_ROWS
            start = stop
    return gain if large_branches > 1 else np.nan, information, np.nan


def _collapse(root: _Node) -> None:
    """Make a leaf of each subtree that gets no more training rows right than that leaf would."""
    wrong: dict[_Node, int] = {}
    for node in reversed(_top_down(root)):
        as_leaf = _leaf_errors(node.counts)
        wrong[node] = sum(wrong[child] for child in node.children.values()) if node.children else as_leaf
        if wrong[node] >= as_leaf:
            node.make_leaf()


def _prune(root: _Node, columns: Array, label: Array) -> None:
    """From the leaves up, replace a subtree by a leaf or by its largest branch where that is estimated no worse."""
    stack = [root]
    while stack:
        node = stack[-1]
        children = list(node.children.values())
        if unpruned := [child for child in children if child.estimate is None]:
            stack += unpruned
            continue
        as_leaf = _pessimistic_errors(node.counts)
        if not children:
            stack.pop().estimate = as_leaf
            continue
        as_tree = sum(child.estimate or 0 for child in children)
        largest = max(reversed(children), key=lambda child: len(child.rows))
        others = np.concatenate([child.rows for child in children if child is not largest])
        arrivals = list(_pass_down(largest, others, columns))
        as_branch = (largest.estimate or 0) + sum(
            _pessimistic_errors(reached.counts_with(label[rows])) - (reached.estimate or 0)
            for _, _, reached, rows in arrivals
            if not reached.children
        )
        if as_leaf < min(as_tree, as_branch) + SLACK:
            node.make_leaf()
        elif as_branch < as_tree + SLACK:
            # Only the nodes that gain rows need pruning again.
            for parent, code, reached, rows in arrivals:
                reached.rows, reached.counts = np.concatenate([reached.rows, rows]), reached.counts_with(label[rows])
                reached.estimate = None
                if parent is not None and code not in parent.children:
                    parent.children = dict(sorted({**parent.children, code: reached}.items()))
            node.test, node.children = largest.test, largest.children
        else:
            stack.pop().estimate = as_tree


def _pass_down(top: _Node, rows: Array, columns: Array) -> Iterator[tuple[_Node | None, int, _Node, Array]]:
    """Yield each (parent, branch, node, its rows) as `rows` pass down from `top`. A new category gets a new leaf."""
    stack: list[tuple[_Node | None, int, _Node, Array]] = [(None, 0, top, rows)]
    while stack:
        parent, branch, node, rows = stack.pop()
        yield parent, branch, node, rows
        if node.test is not None:
            for code, part in node.test.divide(columns, rows).items():
                stack.append((node, code, node.children.get(code) or _Node(rows[:0], 0 * node.counts), part))


def _pessimistic_errors(counts: Array) -> float:
    """Return the upper confidence limit of a leaf's errors: binomial if it has none, else Wilson's, corrected."""
    n, wrong = int(counts.sum()), _leaf_errors(counts)
    if not wrong:
        return float(n * (1 - CONFIDENCE ** (1 / n)))
    rate = (wrong + 0.5) / n  # The half is the correction for continuity.
    return (n * rate + Z**2 / 2 + Z * sqrt(n * rate * (1 - rate) + Z**2 / 4)) / (1 + Z**2 / n)
