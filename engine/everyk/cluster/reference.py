"""Searching training rows of any number: as one kept index if they fit, else a slab at a time."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from everyk.arrays import Array
from everyk.cluster.inputs import Inputs
from everyk.kernels.neighbours import Neighbours
from everyk.kernels.search import Rows
from everyk.kernels.space import Points, Space


def row_bytes(space: Space, columns: int) -> int:
    """What a reference row takes at most: as read, as imputed or scaled, as packed or in a tree, and its norms."""
    copies = 1 if space.fill is None and space.rescale is None else 3
    return columns * (copies * space.dtype.itemsize + (16 if columns <= 16 else 6)) + 96


@dataclass(frozen=True)
class Reference:
    """Some rows of the matrix `train`. Neighbours are positions in `rows`."""

    inputs: Inputs
    space: Space
    rows: Array
    kind: Array
    """For each of `rows`, what tails count it as: its class, or its own position."""
    kinds: int
    circle: Array | None = None
    """For each of `rows`; by default each row's position in the matrix is its circle."""
    key: Hashable | None = None
    """Names these rows, if other tasks of the run search them too."""

    def search(self, queries: Points, depth: int) -> Neighbours:
        n = len(self.rows)
        step = self.inputs.budget.slab_rows(n, self._row_bytes)
        if step == n:
            return self.whole().search(queries, depth)
        found = self._slab(slice(step)).search(queries, depth)
        for start in range(step, n, step):
            more = self._slab(slice(start, start + step)).search(queries, depth)
            found = found.merged(replace(more, row=np.where(more.row < 0, -1, more.row + start)), self.kind)
        return found

    def whole(self, collapse: bool = True) -> Rows:
        """All the rows as one index, in which identical rows may be one."""
        make = partial(self._slab, slice(None), collapse)
        if self.key is None:
            return make()
        return self.inputs.keep(("index", self.key, collapse), make, len(self.rows) * self._row_bytes)

    @property
    def _row_bytes(self) -> int:
        return row_bytes(self.space, self.inputs.matrix("train").shape[1])

    def _slab(self, part: slice, collapse: bool = True) -> Rows:
        rows = self.rows[part]
        points = self.inputs.points("train", rows, self.space, rows if self.circle is None else self.circle[part])
        return Rows(self.space, points, self.kind[part], self.kinds, self.circle is None, collapse)
