"""A result that stays in memory."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from everyk.arrays import Array
from everyk.store.layout import Chunk, Layout, region


class InMemory:
    """A sink for threads. Each chunk has one writer, so they need no lock."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.arrays = {name: np.empty(layout.shape(name), dtype) for name, dtype in layout.computed.items()}

    def write(self, chunks: Mapping[Chunk, Array]) -> None:
        for (name, position), values in chunks.items():
            self.arrays[name][region(position, self.layout.chunk_shape(name))] = values

    def save(self, key: str, arrays: dict[str, Array]) -> dict[str, Array]:
        return arrays

    def has(self, key: str) -> bool:
        return False

    def load(self, key: str) -> dict[str, Array]:
        raise KeyError(key)

    def dataset(self) -> xr.Dataset:
        declared = self.layout.variables
        arrays = {**self.layout.known, **self.arrays}
        variables = {
            name: (declared[name].dims, array, {"long_name": declared[name].meaning}) for name, array in arrays.items()
        }
        return xr.Dataset(variables, attrs=dict(self.layout.attrs)).set_coords(
            [name for name in arrays if declared[name].coordinate]
        )
