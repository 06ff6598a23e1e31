"""A back end for rows with a few numeric columns: a k-d tree whose leaves each hold one vector of rows.

The estimates are the norms of float32 differences, as in `differences.py`, so `norm_bound` bounds them. The search
skips a node if the estimate for the nearest point of its bounding box is not below the query's limit. That loses no
row, because no row is nearer to the query than its box is.
"""

import math
from typing import NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.metrics.distances import Points
from everyk.metrics.fitted import FittedMetric
from everyk.search.backends.backend import Backend, SearchSize, empty_shortlists
from everyk.search.backends.differences import NORM_NAMES, Norm, add_column, kernel_norm, norm_bound
from everyk.search.backends.float32 import Panel
from everyk.search.shortlist import Shortlist, key_row, offer
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import quickselect
from everyk.simd.lanes import WIDTH, broadcast, less_mask, load, lowest_bit, maximum, minimum, store


class KdTree(Backend):
    """Estimates only the rows in those leaves of a k-d tree that lie near the query."""

    name = "a k-d tree"
    prunes = True

    @classmethod
    def supports(cls, metric: FittedMetric) -> bool:
        return metric.plain and metric.definition.norm in NORM_NAMES

    @classmethod
    def is_worthwhile(cls, metric: FittedMetric, sample: Points, size: SearchSize) -> bool:
        """Apply a rule of thumb, which `benchmarks/tree_rule.py` measures on Gaussian data."""
        return size.queries >= 256 and size.rows >= (2048 if size.columns <= 6 else 64 * 3 ** min(size.columns, 20))

    @classmethod
    def row_bytes(cls, columns: int) -> int:
        return 5 * columns + 9

    @classmethod
    def building_bytes(cls, rows: int, columns: int) -> int:
        return rows * (12 * columns + 28)

    @classmethod
    def operations(cls, size: SearchSize) -> float:
        return float(size.queries) * (size.depth + 20) * 2000 * 1.5 ** min(size.columns, 20)

    @classmethod
    def building_operations(cls, rows: int, columns: int) -> float:
        return 4000.0 * rows * (columns + 2)

    def __init__(self, metric: FittedMetric, reference: Points, threads: int = 1) -> None:
        self.metric, self.norm = metric, kernel_norm(metric)
        self.tree = Nodes.build(Panel.pack(metric, reference, threads=threads))

    def order(self, queries: Points) -> Array:
        """Sort the queries by their nearest leaf, so that each finds its nodes in the cache and can guess its limit."""
        return np.argsort(_nearest_leaves(self.norm, self.tree, _untiled_rows(self.prepare(queries))))

    def prepare(self, queries: Points) -> Panel:
        return Panel.pack(self.metric, queries)

    def shortlist(self, queries: Panel, depth: int, capacity: int, limit: Array | None) -> Shortlist:
        lists = empty_shortlists(len(queries.group), limit, capacity)
        _fill_shortlists(self.norm, self.tree, _untiled_rows(queries), queries.group, lists, depth)
        return lists

    def error_bound(self, queries: Panel, radius: Array) -> Array:
        return norm_bound(self.metric, queries.length, radius)


class Nodes(NamedTuple):
    """A k-d tree in arrays. Node 1 is the root, and node i divides its leaves between the nodes 2i and 2i + 1."""

    leaves: Array
    """(leaves, d, WIDTH) the rows' values. The last leaf is padded with NaN."""
    row: Array
    """(n,) the rows' numbers, in the order of the leaves."""
    group: Array
    """(n,) the rows' exclusion groups, in the same order."""
    box: Array
    """(nodes, d, 2) the minimum and the maximum of each column within each node."""
    span: Array
    """(nodes, 2) each node's first leaf, and the one after its last."""

    @classmethod
    def build(cls, panel: Panel) -> "Nodes":
        values = _untiled_rows(panel)
        n, d = values.shape
        leaves = math.ceil(n / WIDTH)
        nodes = 2 << (leaves - 1).bit_length()
        row = np.arange(n, dtype=np.int32)
        box, span = np.zeros((nodes, d, 2), np.float32), np.zeros((nodes, 2), np.int32)
        span[1] = 0, leaves
        _build_nodes(values, row, box, span)
        padded = np.full((leaves * WIDTH, d), np.nan, np.float32)
        padded[:n] = values
        return cls(padded.reshape(leaves, WIDTH, d).transpose(0, 2, 1).copy(), row, panel.group[row], box, span)


def _untiled_rows(panel: Panel) -> Array:
    """Return a panel's rows as a plain (n, d) array."""
    return panel.tiles.transpose(0, 2, 1).copy().reshape(-1, panel.tiles.shape[1])[: len(panel.length)]


@kernel
def _build_nodes(values: Array, row: Array, box: Array, span: Array) -> None:
    """Halve each node along its widest column. This fills `box` and `span`, and reorders `values` and `row`."""
    n, d = values.shape
    keys, old_values, old_row = np.empty(n, np.int64), np.empty((n, d), np.float32), np.empty(n, np.int32)
    for node in range(1, len(span)):
        first, last = span[node, 0], span[node, 1]
        start, count = first * WIDTH, min(last * WIDTH, n) - first * WIDTH
        if first == last:
            continue
        part, rows, widest = values[start:], row[start:], 0
        for c in range(d):
            least = greatest = part[0, c]
            for i in range(count):
                least, greatest = min(least, part[i, c]), max(greatest, part[i, c])
            box[node, c, 0], box[node, c, 1] = least, greatest
            if greatest - least > box[node, widest, 1] - box[node, widest, 0]:
                widest = c
        if last - first == 1:
            continue
        middle = (first + last + 1) // 2
        span[2 * node, 0], span[2 * node, 1], span[2 * node + 1, 0], span[2 * node + 1, 1] = first, middle, middle, last
        for i in range(count):
            keys[i] = np.int64(np.float32(part[i, widest] - box[node, widest, 0]).view(np.int32)) << 32 | i
            old_row[i] = rows[i]
            for c in range(d):
                old_values[i, c] = part[i, c]
        quickselect(keys, count, (middle - first) * WIDTH)
        for i in range(count):
            rows[i] = old_row[key_row(keys[i])]
            for c in range(d):
                part[i, c] = old_values[key_row(keys[i]), c]


@inlined
def _box_estimate(norm: Norm, box: Array, node: int, query: Array) -> np.float32:
    """Return the estimate from a query to the nearest point of a node's box."""
    summed, at = np.float32(0), np.uint64(node)
    for c in range(len(query)):
        summed = add_column(norm, summed, query[c], minimum(maximum(query[c], box[at, c, 0]), box[at, c, 1]))
    return summed


@kernel
def _nearest_leaves(norm: Norm, tree: Nodes, queries: Array) -> Array:
    """Return the leaf that each query reaches by always descending to the nearer child."""
    leaf = np.empty(len(queries), np.int32)
    for i in range(len(queries)):
        node, query = 1, queries[i]
        while tree.span[node, 1] - tree.span[node, 0] > 1:
            node = 2 * node + int(
                _box_estimate(norm, tree.box, 2 * node + 1, query) < _box_estimate(norm, tree.box, 2 * node, query)
            )
        leaf[i] = tree.span[node, 0]
    return leaf


@kernel
def _fill_shortlists(norm: Norm, tree: Nodes, queries: Array, group: Array, lists: Shortlist, depth: int) -> None:
    """Search the tree for each query. A query whose limit is infinite guesses one from the query before it."""
    stack, to_box, to_rows = (np.empty(64, np.int64), np.empty(64, np.float32), np.empty(WIDTH, np.float32))
    wanted, power = 1.4 * depth + 8, norm.degree / queries.shape[1]
    guess = np.inf
    for i in range(len(queries)):
        if lists.limit[i] < np.inf:
            _search_tree(norm, tree, queries[i], group[i], lists, i, stack, to_box, to_rows)
            continue
        # Try the guess, then a ball of twice its volume, then no limit.
        for limit in (guess, guess * 2.0**power, np.inf):
            lists.filled[i], lists.limit[i] = 0, limit
            _search_tree(norm, tree, queries[i], group[i], lists, i, stack, to_box, to_rows)
            if lists.filled[i] > depth:
                break
        # The next query lies nearby. Guess the limit that would have admitted `wanted` rows here, at an even density.
        guess = lists.limit[i] * (wanted / max(lists.filled[i], 1)) ** power


@helper
def _search_tree(
    norm: Norm,
    tree: Nodes,
    query: Array,
    group: int,
    lists: Shortlist,
    i: int,
    stack: Array,
    to_box: Array,
    to_rows: Array,
) -> None:
    """Offer query i the rows of all leaves within its limit, visiting nearer children first.

    `stack` is room for the nodes still to visit, `to_box` for their estimates, and `to_rows` for a leaf's estimates.
    """
    d = len(query)
    stack[0], to_box[0], height = 1, 0, 1
    while height:
        height -= 1
        node = stack[height]
        if to_box[height] >= lists.limit[i]:
            continue
        first, last = tree.span[node, 0], tree.span[node, 1]
        if last - first > 4:  # Scanning a few leaves costs less than testing their boxes.
            left, right = (
                _box_estimate(norm, tree.box, 2 * node, query),
                _box_estimate(norm, tree.box, 2 * node + 1, query),
            )
            stack[height], to_box[height] = 2 * node + (left <= right), max(left, right)
            stack[height + 1], to_box[height + 1] = 2 * node + (left > right), min(left, right)
            height += 2
            continue
        for leaf in range(first, last):
            sums = broadcast(np.float32(0))
            for c in range(d):
                sums = add_column(norm, sums, load(tree.leaves, (leaf * d + c) * WIDTH), broadcast(query[c]))
            store(to_rows, 0, sums)
            hits = less_mask(sums, broadcast(lists.limit[i]))
            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                if leaf * WIDTH + lane < len(tree.row) and tree.group[leaf * WIDTH + lane] != group:
                    offer(lists, i, to_rows[lane], int(tree.row[leaf * WIDTH + lane]))
