"""Filling a store so that a run can be killed, or lose its power, at any moment.

A chunk is written whole or not at all, by one task, so the chunks that are sound are the work that is done.
"""

import io
import json
import logging
import math
import uuid
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows
from everyk.errors import EverykError
from everyk.store.arrays import chunk_key, ensure_array, group_metadata, open_array, positions, sound
from everyk.store.checking import write_checksums
from everyk.store.contents import GROUP, INPUT, LOCK, PROBE, RUN, STEPS, WORK
from everyk.store.drafts import PARTIAL
from everyk.store.layout import Chunk, Layout, region, stored_bytes
from everyk.store.place import Place, each

PIECE = 1 << 23
"""Bytes in a chunk of the staged input, or of a variable that needs no task."""
SPARSE_PARTS, WIDTH = ("start", "column", "value"), "width.json"
"""Staged sparse rows are a folder of these."""
log = logging.getLogger("everyk")


@dataclass(frozen=True)
class Writer:
    """A sink that any worker can use."""

    place: Place
    record: dict[str, Any]
    """What `run.json` holds as long as the store is this run's."""

    @classmethod
    def begin(cls, place: Place, layout: Layout, record: dict[str, Any]) -> "Writer":
        for name, dtype in layout.computed.items():
            _create(place, layout, name, layout.shape(name), layout.chunk_shape(name), dtype)
        return cls(place, record)

    def done(self, layout: Layout) -> tuple[set[Chunk], set[str]]:
        """The chunks that are written, and the keys of the steps that are saved. Each is read, and must be sound."""
        files = self.place.files()
        chunks = {
            key: (name, position)
            for name in layout.computed
            for position in positions(layout.shape(name), layout.chunk_shape(name))
            if (key := f"{name}/{chunk_key(position)}") in files
        }
        keys = [name.removesuffix(".npz") for name in (self.place / STEPS).entries() if name.endswith(".npz")]
        written = set(compress(chunks.values(), each(lambda key: sound((self.place / key).read()), chunks)))
        saved = set(compress(keys, each(self.has, keys)))
        if damaged := len(chunks) - len(written) + len(keys) - len(saved):
            log.warning("In %s, %d of the chunks and saved steps are damaged, and are done again.", self.place, damaged)
        return written, saved

    def write(self, chunks: Mapping[Chunk, Array]) -> None:
        self.check()
        for (name, position), values in chunks.items():
            array = open_array(self.place / name)
            array[region(position, array.chunks)] = values

    def save(self, key: str, arrays: dict[str, Array]) -> None:
        self.check()
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        self._step(key).write(content.getvalue())

    def has(self, key: str) -> bool:
        return self._step(key).exists() and _unpacked(self._step(key).read()) is not None

    def load(self, key: str) -> dict[str, Array]:
        if (arrays := _unpacked(self._step(key).read())) is None:
            raise EverykError(f"{self._step(key)} is damaged. Repeat the command, and it will be made again.")
        return arrays

    def check(self) -> None:
        """A task that outlives its run, or whose worker sees another disk, must write nothing."""
        if (self.place / RUN).read_json() != self.record:
            raise EverykError(
                f"This run's store is not at {self.place}: it is out of reach, or another run has finished or replaced "
                "it."
            )

    def probe(self) -> None:
        """Raise unless this process can read and write the store."""
        self.check()
        mark = self.place / f"{PROBE}{uuid.uuid4().hex}"
        mark.write(b"")
        mark.remove()

    def stage(self, name: str, values: Matrix) -> None:
        """Copy an input beside the result, for tasks to read. Sound pieces of an earlier copy stay."""
        target = self.place / INPUT / name
        if isinstance(values, SparseRows):
            (target / GROUP).remove()  # An interrupted run may have been given the same rows written out.
            for part in SPARSE_PARTS:
                self.stage(f"{name}/{part}", getattr(values, part))
            (target / WIDTH).write(json.dumps({"width": values.width}).encode())
            return
        chunks = tuple(max(1, length) for length in _pieces(values))
        ensure_array(target, values.shape, chunks, values.dtype, compress=False)
        array, files = open_array(target), target.files()
        for position in positions(values.shape, chunks):
            if (key := chunk_key(position)) not in files or not sound((target / key).read()):
                where = region(position, chunks)
                array[where] = values[where[0]]

    def staged(self, name: str) -> Matrix:
        source = self.place / INPUT / name
        if (source / GROUP).exists():
            return open_array(source)  # type: ignore[return-value]
        parts: list[Any] = [open_array(source / part) for part in SPARSE_PARTS]
        return SparseRows(parts[0][:], parts[1], parts[2], (source / WIDTH).read_json()["width"])

    def finish(self, layout: Layout) -> None:
        """Make the store one that xarray opens."""
        self.check()
        for name, values in layout.known.items():
            _create(self.place, layout, name, values.shape, _pieces(values), values.dtype)
            open_array(self.place / name)[...] = values
        coordinates = " ".join(
            name
            for name in layout.known
            if layout.variables[name].coordinate and layout.variables[name].dims != (name,)
        )
        group = group_metadata(
            {**layout.attrs, **({"coordinates": coordinates} if coordinates else {})},
            {name: (self.place / name / GROUP).read() for name in (*layout.known, *layout.computed)},
        )
        write_checksums(self.place, json.loads(group))
        for name in self.place.files():
            if name.endswith(PARTIAL) and name.partition("/")[0] in layout.variables:
                (self.place / name).remove()
        (self.place / GROUP).write(group)
        (self.place / RUN).remove()
        clear_work(self.place)

    def _step(self, key: str) -> Place:
        return self.place / STEPS / f"{key}.npz"


def clear_work(place: Place, keep: Collection[str] = ()) -> None:
    """Empty a store's `_work`, but for the lock, which is open."""
    for name in (place / WORK).entries():
        if f"{WORK}/{name}" not in (LOCK, *keep):
            (place / WORK / name).remove()


def _unpacked(content: bytes) -> dict[str, Array] | None:
    """The arrays of a saved step; None if it is cut short or fails its checksums."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
            return dict(archive)
    except (zipfile.BadZipFile, ValueError, EOFError, NotImplementedError):
        return None


def _create(
    place: Place, layout: Layout, name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype[Any]
) -> None:
    declared = layout.variables[name]
    ensure_array(
        place / name, shape, chunks, dtype, dimension_names=declared.dims, attributes={"long_name": declared.meaning}
    )


def _pieces(values: Matrix) -> tuple[int, ...]:
    rows, *rest = values.shape
    row_bytes = math.prod(rest) * values.dtype.itemsize
    if isinstance(values, np.ndarray) and rows:
        row_bytes = stored_bytes(values) // rows
    return min(rows, max(1, PIECE // row_bytes)), *rest
