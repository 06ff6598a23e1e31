"""Rows as shortlists read them: centred, scaled, rounded to float32 and cut into tiles."""

import math
from typing import NamedTuple

import numpy as np
from numba.core.codegen import get_host_cpu_features

from everyk.arrays import Array
from everyk.kernels.space import Form, Points, Space
from everyk.simd.compiling import kernel
from everyk.simd.lanes import WIDTH

BLAS = "+avx512f" not in get_host_cpu_features()
"""Whether products come from BLAS. With AVX-512, a loop of our own is as fast and has nothing to pack or call."""
_CLIP = 1e15
"""Keeps every estimate finite. Clipping only brings rows closer, so no neighbour is lost by it."""


class Panel(NamedTuple):
    tiles: Array
    """Tile, column, row within the tile."""
    square: Array
    """Each row's squared norm, as products need it; infinite in the padding of the last tile."""
    length: Array
    """Each row's norm under the metric, for the error bound."""
    circle: Array

    @classmethod
    def of(cls, space: Space, points: Points) -> "Panel":
        n, d = points.values.shape
        # A square of estimates stays in the L1 cache, or in L2 to amortise a call of BLAS. Columns whose length is a
        # power of two would share cache sets.
        count = math.ceil(n / (WIDTH * (13 if space.form.product and BLAS else 3)))
        tile = math.ceil(n / count / WIDTH) * WIDTH
        panel = cls(aligned(count, d, tile), np.full(count * tile, np.inf, np.float32), np.empty(n), points.circle)
        panel.tiles[-1] = 0
        _pack(space.form, space.centre, space.weight * space.form.gain, points, panel)
        return panel


def aligned(*shape: int) -> Array:
    """An empty float32 array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = np.empty(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)


@kernel
def _pack(form: Form, centre: Array, weight: Array, points: Points, panel: Panel) -> None:
    n, d = points.values.shape
    width = panel.tiles.shape[2]
    squares, lengths = np.empty(WIDTH), np.empty(WIDTH)
    for first in range(0, n, WIDTH):
        rows = min(WIDTH, n - first)
        values, factor = points.values[first:], points.factor[first:]
        tile, offset = panel.tiles[first // width], first % width
        squares[:] = lengths[:] = 0.0
        for c in range(form.n_numeric):
            column = tile[c, offset:]
            for i in range(rows):
                value = (values[i, c] * factor[i] - centre[c]) * weight[c]
                small = np.float32(_CLIP if value > _CLIP else -_CLIP if value < -_CLIP else value)
                column[i] = small
                squares[i] += np.float64(small) * np.float64(small)
                lengths[i] += 0.0 if value != value else value * value if form.squared else abs(value)
        for c in range(form.n_numeric, d):
            for i in range(rows):
                tile[c, offset + i] = values[i, c]
        for i in range(rows):
            panel.square[first + i] = squares[i]
            panel.length[first + i] = math.sqrt(lengths[i]) if form.squared else lengths[i]
