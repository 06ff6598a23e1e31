"""Filling a store so that a run can be killed at any moment.

A chunk is written whole or not at all, by one task, so the chunks that exist are the work that is done.
"""

import io
import math
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from everyk.arrays import Array, Matrix
from everyk.errors import EverykError
from everyk.store.layout import Chunk, Layout, region
from everyk.store.place import GROUP, RUN, WORK, Place, chunk_key, quietly

PIECE = 1 << 23
"""Bytes in a chunk of the staged input, or of a variable that needs no task."""


@dataclass(frozen=True)
class Writer:
    """A sink that any worker can use."""

    place: Place
    fingerprint: dict[str, Any]

    @classmethod
    def begin(cls, place: Place, layout: Layout) -> "Writer":
        for name, dtype in layout.computed.items():
            _create(place, layout, name, layout.shape(name), layout.chunk_shape(name), dtype)
        return cls(place, (place / RUN).read_json()["fingerprint"])

    def done(self, layout: Layout) -> tuple[set[Chunk], set[str]]:
        """The chunks that are written, and the keys of the steps that are saved."""
        files = self.place.files()
        chunks = {
            (name, position)
            for name in layout.computed
            for position in np.ndindex(*map(math.ceil, np.divide(layout.shape(name), layout.chunk_shape(name))))
            if chunk_key(name, position) in files
        }
        return chunks, {name.removesuffix(".npz") for name in (self.place / WORK / "steps").entries()}

    def write(self, chunks: Mapping[Chunk, Array]) -> None:
        self.check()
        for (name, position), values in chunks.items():
            array = (self.place / name).array()
            array[region(position, array.chunks)] = values

    def save(self, key: str, arrays: dict[str, Array]) -> None:
        self.check()
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        (self.place / WORK / "steps" / f"{key}.npz").write(content.getvalue())

    def load(self, key: str) -> dict[str, Array]:
        return dict(np.load(io.BytesIO((self.place / WORK / "steps" / f"{key}.npz").read())))

    def check(self) -> None:
        """A task that outlives its run, or whose worker sees another disk, must write nothing."""
        if (self.place / RUN).read_json().get("fingerprint") != self.fingerprint:
            raise EverykError(
                f"This run's store is not at {self.place}: it is out of reach, or another run has finished or replaced "
                "it."
            )

    def probe(self) -> None:
        """Raise unless this process can read and write the store."""
        self.check()
        mark = self.place / WORK / f"probe-{uuid.uuid4().hex}"
        mark.write(b"")
        mark.remove()

    def stage(self, name: str, values: Matrix) -> None:
        """Copy an input beside the result, for tasks to read."""
        target, chunks = self.place / WORK / "input" / name, _pieces(values)
        target.create_array(values.shape, chunks, values.dtype, compress=False)
        array, files = target.array(), target.files()
        for at, start in enumerate(range(0, values.shape[0], chunks[0])):
            if chunk_key("", (at, *[0] * (len(chunks) - 1)))[1:] not in files:
                array[start : start + chunks[0]] = values[start : start + chunks[0]]

    def staged(self, name: str) -> Matrix:
        return (self.place / WORK / "input" / name).array()  # type: ignore[return-value]

    def finish(self, layout: Layout) -> None:
        """Make the store one that xarray opens."""
        self.check()
        for name, values in layout.known.items():
            _create(self.place, layout, name, values.shape, _pieces(values), values.dtype)
            (self.place / name).array()[...] = values
        coordinates = " ".join(
            name
            for name in layout.known
            if layout.variables[name].coordinate and layout.variables[name].dims != (name,)
        )
        with quietly():
            (self.place / GROUP).remove()
            zarr.create_group(
                self.place.url, attributes={**layout.attrs, **({"coordinates": coordinates} if coordinates else {})}
            )
            zarr.consolidate_metadata(self.place.url)
        (self.place / RUN).remove()
        (self.place / WORK).remove()


def _create(
    place: Place, layout: Layout, name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype[Any]
) -> None:
    declared = layout.variables[name]
    (place / name).create_array(
        shape, chunks, dtype, dimension_names=declared.dims, attributes={"long_name": declared.meaning}
    )


def _pieces(values: Matrix) -> tuple[int, ...]:
    rows, *rest = values.shape
    return min(rows, max(1, PIECE // (math.prod(rest) * values.dtype.itemsize))), *rest
