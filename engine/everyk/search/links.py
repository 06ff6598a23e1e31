"""The second half of the approximate search: a neighbour's neighbours are likely to be neighbours too.

Each row is linked to the best rows that its probes found, and they to it. A query follows the links of its own best
rows into the cells that it has not probed. Links are kept with the rows that they lead to, so a task can take one shard
at a time. As in `cells.py`, the result does not depend on the order of the shards.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from everyk.arrays import CACHE_LINE, Array
from everyk.search.cells import OFFSET, RoundedRows, prefetch_row, resolution
from everyk.search.shortlist import Shortlist, key_estimate, key_row, offer
from everyk.simd.compiling import helper, inlined, kernel
from everyk.simd.integers import row_product
from everyk.simd.lanes import WIDTH, prefetch

DEGREE = 32
"""A row links to so many of its best rows. At most about as many link back from one."""
PAIRS_AT_ONCE = 3 << 20
FOLLOWING_BYTES = 8 * PAIRS_AT_ONCE
BLOCK_BITS = 11
"""The pairs are sorted into blocks of 2^BLOCK_BITS rows, which stay in the cache. A row from memory costs far more."""
IN_BLOCK = (1 << BLOCK_BITS) - 1
AHEAD = 12
"""Both rows of a pair are fetched so many places before their turn."""


class Links(NamedTuple):
    """The links into a shard of consecutive rows. Those of row u lead to `target[start[u] : start[u + 1]]`."""

    start: Array
    target: Array
    """Rows of the shard, counted from its `first`."""
    first: Array
    cell: Array
    """The cell of each row of the shard."""

    @classmethod
    def into(cls, first: int, stop: int, best: Iterable[Array], cell: Array, listings: Array) -> "Links":
        """Link to the rows from `first` to `stop`, given the `best_rows` of all rows, a part at a time.

        `listings` says how often each row is among those.
        """
        counts, forward, own, at = [], [], [], 0
        for part in best:
            count, target = _count_links(part, first, stop)
            counts.append(count)
            forward.append(target)
            own.append(part[max(first - at, 0) : max(stop - at, 0)].copy())
            at += len(part)
        count, ours = np.concatenate(counts), np.concatenate(own)
        target = np.empty(count.sum() + ours.size, np.int32)  # Unlike Numba's arrays, NumPy's get huge pages.
        start = _both_ways(count, np.concatenate(forward), ours, listings, target)
        return cls(start, target[: start[-1]], np.array([first]), cell[first:stop])


@kernel
def best_rows(queries: RoundedRows, lists: Shortlist, count: int) -> Array:
    """Return so many of each query's listed rows, the best first, and then -1s.

    Rows at the limit are left out, and so are all of a query that was given up, since they depend on the probes' order.
    """
    rows = np.full((len(queries.step), count), -1, np.int32)
    for i in range(len(rows)):
        keys = lists.keys[i, : lists.filled[i] if lists.limit[i] >= resolution(queries, i) else 0]
        for key in keys:
            place = 0
            for at in range(len(keys)):
                place += keys[at] < key
            if place < count and key_estimate(key) < lists.limit[i]:
                rows[i, place] = key_row(key)
    return rows


@kernel
def _count_links(best: Array, first: int, stop: int) -> tuple[Array, Array]:
    """Return how many of each row's best rows are in the shard, and which."""
    count, target, n = np.zeros(len(best), np.int32), np.empty(best.size + 1, np.int32), 0
    for i in range(len(best)):
        before = n
        for row in best[i]:
            target[n] = row - first
            n += (first <= row) & (row < stop)
        count[i] = n - before
    return count, target[:n].copy()


@kernel
def _both_ways(count: Array, forward: Array, own: Array, listings: Array, target: Array) -> Array:
    """Put the `forward` links, and those back from the shard's `own` best rows, into `target`. Return `Links.start`.

    A row that many list links back only to those that list it high.
    """
    start = np.append(count, np.int32(0))
    for rows in own:
        for place in range(DEGREE):
            if rows[place] >= 0 and listings[rows[place]] * (place + 1) > DEGREE**2:
                rows[place] = -1
            start[rows[place]] += rows[place] >= 0
    for row in range(len(count)):
        start[row + 1] += start[row]
    at = 0
    for row in range(len(count)):  # Each row's links are filled in from their end, which leaves its start.
        for _ in range(count[row]):
            start[row] -= 1
            target[start[row]], at = forward[at], at + 1
    for i in range(len(own)):
        for row in own[i]:
            if row >= 0:
                start[row] -= 1
                target[start[row]] = i
    return start


def follow(
    queries: RoundedRows, sources: Array, done: Array, masks: Array, links: Links, rows: RoundedRows, lists: Shortlist
) -> int:
    """Offer each query the shard's `rows` to which its `sources` link. Return the number of pairs that were estimated.

    It has seen the links of the sources that are `done`, and the rows of the cells in its `masks`.
    """
    most = sources.shape[1] * DEGREE * (DEGREE + 1)  # No row has more links than that.
    work = np.empty((2, PAIRS_AT_ONCE + most + AHEAD), np.uint32)
    return _follow(queries, sources, done, masks, links, rows, lists, work)


@kernel
def _follow(
    queries: RoundedRows,
    sources: Array,
    done: Array,
    masks: Array,
    links: Links,
    rows: RoundedRows,
    lists: Shortlist,
    work: Array,
) -> int:
    """Carry out `follow`. The pairs of many queries gather in `work`, and are then sorted and estimated."""
    (m, width), first, found, top, pairs = sources.shape, links.first[0], work[0], 0, 0
    seen, spans = np.zeros(len(rows.step) // WIDTH + 1, np.uint32), np.empty((2, width, 2), np.int64)
    ends = np.zeros(min(m, 1 << 32 - BLOCK_BITS) + 1, np.int64)
    _take_spans(sources[0], done[0], links, spans[0])
    for i in range(m):
        # While a query is served, the next one's links are fetched, and the starts of those of the one after it.
        _take_spans(sources[min(i + 1, m - 1)], done[min(i + 1, m - 1)], links, spans[1 - i % 2])
        for source in sources[min(i + 2, m - 1)]:
            prefetch(links.start, source)
        ours = found[ends[i - top] :]
        ours = ours[: _unprobed_rows(spans[i % 2], links, masks[i], ours)]
        listed = lists.keys[i, : lists.filled[i] if done.shape[1] else 0]  # At first, all lie in probed cells.
        count = ends[i + 1 - top] = ends[i - top] + _drop_seen(ours, listed, first, seen)
        if count >= PAIRS_AT_ONCE or i + 1 in (m, top + len(ends) - 1):
            starts = _sort_pairs(found[:count], ends[: i + 2 - top], len(rows.step), work[1])
            _offer_pairs(queries, top, rows, first, work[1], starts, lists)
            top, pairs = i + 1, pairs + count
    return pairs


@inlined
def _take_spans(sources: Array, done: Array, links: Links, out: Array) -> None:
    """Write where the links of each source start and stop, unless it is done, and prefetch them."""
    for place, source in enumerate(sources):
        new = np.int32(source >= 0)
        for at in range(len(done)):
            new &= done[at] != source
        out[place, 0], out[place, 1] = links.start[source * new], links.start[(source + 1) * new]
        for line in range(out[place, 0], out[place, 1], CACHE_LINE // 4):
            prefetch(links.target, line)


@helper
def _unprobed_rows(spans: Array, links: Links, masks: Array, out: Array) -> int:
    """Write the targets in the `spans` whose cells are not in the `masks`, and return their number."""
    count = np.uint64(0)
    for span in spans:
        for at in range(np.uint64(span[0]), np.uint64(span[1])):
            out[count] = row = np.uint32(links.target[at])
            cell = np.uint64(links.cell[row])
            count += np.uint64(~masks[cell // np.uint64(WIDTH)] >> cell % np.uint64(WIDTH) & 1)
    return int(np.int64(count))


@helper
def _drop_seen(found: Array, listed: Array, first: int, seen: Array) -> int:
    """Keep each row that is not `listed` once, and return how many are left. The bits of `seen` are left clear."""
    for key in listed:
        if 0 <= key_row(key) - first < len(seen) * WIDTH:
            seen[(key_row(key) - first) // WIDTH] |= 1 << (key_row(key) - first) % WIDTH
    kept = np.uint64(0)
    for row in found:
        found[kept], word, bit = row, np.uint64(row // WIDTH), 1 << row % WIDTH
        kept += np.uint64(seen[word] & bit == 0)
        seen[word] |= bit
    for row in found[:kept]:
        seen[np.uint64(row // WIDTH)] = 0
    for key in listed:
        seen[min(max(key_row(key) - first, 0) // WIDTH, len(seen) - 1)] = 0
    return int(np.int64(kept))


@kernel
def _sort_pairs(found: Array, ends: Array, rows: int, out: Array) -> Array:
    """Sort the pairs of each query i and the rows `found[ends[i] : ends[i + 1]]` by block. Return where blocks start.

    A pair is written as i, above the row's place in its block.
    """
    starts = np.zeros((rows >> BLOCK_BITS) + 3, np.int64)
    for row in found:
        starts[(row >> BLOCK_BITS) + 2] += 1
    starts = starts.cumsum()
    for i in range(len(ends) - 1):
        for row in found[ends[i] : ends[i + 1]]:
            block = np.uint64((row >> BLOCK_BITS) + 1)
            out[np.uint64(starts[block])] = i << BLOCK_BITS | row & IN_BLOCK
            starts[block] += 1
    return starts


@helper
def _offer_pairs(
    queries: RoundedRows, top: int, rows: RoundedRows, first: int, pairs: Array, starts: Array, lists: Shortlist
) -> None:
    """Offer the sorted `pairs`, whose queries are counted from `top`."""
    for block in range(len(starts) - 1):
        for at in range(np.uint64(starts[block]), np.uint64(starts[block + 1])):
            later = pairs[at + np.uint64(AHEAD)]
            prefetch_row(queries.integers, top + (later >> BLOCK_BITS))
            prefetch_row(rows.integers, block << BLOCK_BITS | later & IN_BLOCK)
            i, j = np.uint64(top + (pairs[at] >> BLOCK_BITS)), np.uint64(block << BLOCK_BITS | pairs[at] & IN_BLOCK)
            product = np.float32(row_product(rows.integers, j, queries.integers, i, OFFSET) + queries.correction[i])
            estimate = rows.square[j] + queries.square[i] - product * rows.step[j] * (np.float32(2) * queries.step[i])
            if estimate < lists.limit[i] and queries.group[i] != rows.group[j]:
                offer(lists, i, estimate, first + np.int64(j))  # type: ignore[arg-type]
