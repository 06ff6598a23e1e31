"""The predictor `c45`: a decision tree whose classes are the rows' smallest good values of k.

The tree is Quinlan's C4.5, release 8, with the defaults and tolerances of Weka's J48. Values may not be missing.
A tree on noisy labels can be thousands of nodes deep, so nothing here recurses, nor does pickling a `Tree`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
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
        if self.threshold is not None:
            sides = _sides(columns, self.column, self.threshold, rows)
            return {side: part for side, part in enumerate(sides) if len(part)}
        rows = rows[columns[self.column][rows].argsort()]
        codes, bounds = _runs(columns[self.column], np.nan, rows)
        return {code: rows[start:stop] for code, (start, stop) in zip(codes, pairwise(bounds), strict=True)}


@kernel
def _sides(columns: Array, column: int, threshold: float, rows: Array) -> tuple[Array, Array]:
    parted, below, above = np.empty_like(rows), 0, len(rows)
    for row in rows:
        if columns[column, row] > threshold:
            above -= 1
            parted[above] = row
        else:
            parted[below] = row
            below += 1
    return parted[:below], parted[below:]


@kernel
def _runs(values: Array, threshold: float, rows: Array) -> tuple[list[int], list[int]]:
    """Return the branches that `rows`, sorted by their `values`, take, and the bounds of each branch's run of rows.

    A threshold of NaN stands for a branch for each category.
    """
    codes, bounds = [0][:0], [0][:0]
    for at, row in enumerate(rows):
        code = int(values[row]) if np.isnan(threshold) else int(values[row] > threshold)
        if not at or code != codes[-1]:
            codes.append(code)
            bounds.append(at)
    bounds.append(len(rows))
    return codes, bounds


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


def _top_down(root: _Node) -> list[_Node]:
    nodes = [root]
    for node in nodes:
        nodes.extend(node.children.values())
    return nodes


@kernel
def _leaf_errors(counts: Array) -> int:
    total = most = 0
    for count in counts:
        total, most = total + count, max(most, count)
    return total - most


def _grow(columns: Array, n_numeric: int, label: Array) -> _Node:
    """Grow a tree by gain ratio. `columns` is (d, n), the numeric ones first; every class code occurs in `label`."""
    n = len(label)
    xlogx = np.arange(n + 1) * np.log2(np.arange(n + 1).clip(1))
    distinct = [np.unique(values) for values in columns]
    # A column with very many categories has an inflated gain: it stays out of the average, unless all are like it.
    averaged = np.array([j < n_numeric or len(values) < 0.3 * n - TOLERANCE for j, values in enumerate(distinct)], bool)
    averaged |= not averaged.any()
    root = _Node(np.arange(n, dtype=np.int32), np.bincount(label))
    # Columns are sorted once. A node's rows are one stretch of those orders, which each split rearranges in place.
    order, branch, stack = columns.argsort(axis=1).astype(np.int32), np.empty(n, np.int32), [(root, 0)]
    while stack:
        node, start = stack.pop()
        if len(node.rows) < 2 * MIN_ROWS or not _leaf_errors(node.counts):
            continue
        gains = _gains(columns, n_numeric, order, start, len(node.rows), label, node.counts, xlogx)
        if (column := _best_column(gains[0], gains[1], averaged)) < 0:
            continue
        threshold = _threshold(distinct[column], gains[2, column]) if column < n_numeric else None
        node.test, rows = ColumnTest(column, threshold), order[column, start : start + len(node.rows)]
        codes, bounds = _runs(columns[column], np.nan if threshold is None else threshold, rows)
        counts = _split(order, column, start + np.array(bounds), label, len(root.counts), branch)
        for code, (first, stop), own_counts in zip(codes, pairwise(bounds), counts, strict=True):
            node.children[code] = _Node(rows[first:stop], own_counts)
            stack.append((node.children[code], start + first))
    return root


@kernel
def _split(order: Array, column: int, bounds: Array, label: Array, classes: int, branch: Array) -> Array:
    """Put the rows between each two `bounds` of one column's order there in all orders, and count their classes."""
    counts = np.zeros((len(bounds) - 1, classes), np.int64)
    for number in range(len(counts)):
        for row in order[column, bounds[number] : bounds[number + 1]]:
            branch[row] = number
            counts[number, label[row]] += 1
    for rows in order:
        free = bounds.copy()
        for row in rows[bounds[0] : bounds[-1]].copy():
            rows[free[branch[row]]] = row
            free[branch[row]] += 1
    return counts


@kernel
def _best_column(gain: Array, information: Array, averaged: Array) -> int:
    """Return the first column of greatest gain ratio among those with at least the average gain, or -1."""
    total, counted, best, best_ratio = 0.0, 0, -1, 0.0
    for column in range(len(gain)):
        if averaged[column] and not np.isnan(gain[column]):
            total, counted = total + gain[column], counted + 1
    for column in range(len(gain) if counted else 0):
        ratio = gain[column] / information[column]
        if gain[column] >= total / counted - 1e-3 and ratio > best_ratio + TOLERANCE:
            best, best_ratio = column, ratio
    return best


def _threshold(distinct: Array, cut: float) -> float:
    """Lower a cut to the next value that occurs anywhere in the training rows, as C4.5 does."""
    return float(distinct[distinct.searchsorted(cut + TOLERANCE) - 1] + TOLERANCE)


@kernel
def _gains(
    columns: Array, n_numeric: int, order: Array, start: int, n: int, label: Array, counts: Array, xlogx: Array
) -> Array:
    """Return each column's information gain (NaN if it cannot split), split information and best cut, as (3, d).

    `order` has the node's n rows from `start` on, sorted by each column. `xlogx[n]` is n log2 n.
    """
    entropy = float(xlogx[n])
    for count in counts:
        entropy -= xlogx[count]
    out = np.empty((3, len(columns)))
    for j in range(len(columns)):
        rows = order[j, start : start + n]
        if j < n_numeric:
            gain, information, cut = _numeric_gain(columns[j], rows, label, counts, xlogx, entropy)
        else:
            gain, information, cut = _nominal_gain(columns[j], rows, label, counts, xlogx, entropy)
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
        largest = node.children[max(node.children, key=lambda code: (len(node.children[code].rows), code))]
        others = np.concatenate([child.rows for child in children if child is not largest])
        arrivals = list(_pass_down(largest, others, columns))
        as_branch = (largest.estimate or 0) + sum(
            _pessimistic_errors(_counts_with(reached.counts, label, rows)) - (reached.estimate or 0)
            for _, _, reached, rows in arrivals
            if not reached.children
        )
        if as_leaf < min(as_tree, as_branch) + SLACK:
            node.make_leaf()
        elif as_branch < as_tree + SLACK:
            # Only the nodes that gain rows need pruning again.
            for parent, code, reached, rows in arrivals:
                reached.rows, reached.estimate = np.concatenate([reached.rows, rows]), None
                reached.counts = _counts_with(reached.counts, label, rows)
                if parent is not None and code not in parent.children:
                    parent.children[code] = reached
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


@kernel
def _counts_with(counts: Array, label: Array, rows: Array) -> Array:
    """Return what a node's `counts` would be with these further rows."""
    counts = counts.copy()
    for row in rows:
        counts[label[row]] += 1
    return counts


@kernel
def _pessimistic_errors(counts: Array) -> float:
    """Return the upper confidence limit of a leaf's errors: binomial if it has none, else Wilson's, corrected."""
    n, wrong = int(counts.sum()), _leaf_errors(counts)
    if not wrong:
        return float(n * (1 - CONFIDENCE ** (1 / n)))
    rate = (wrong + 0.5) / n  # The half is the correction for continuity.
    return (n * rate + Z**2 / 2 + Z * sqrt(n * rate * (1 - rate) + Z**2 / 4)) / (1 + Z**2 / n)
