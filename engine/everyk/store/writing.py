"""Filling a store so that a run can be killed, or lose its power, at any moment, and then be resumed.

A run locks its store with `open_writer`, its tasks fill it through the `Writer`, and `Writer.finish` makes it readable.
Each chunk is written atomically by one task, so the intact chunks are exactly the work that is done. Under `overwrite`,
the new result is built inside the old store, and `publish_replacement` swaps it in only once it is whole.

A run that has lost its lock may still complete a write. So its saved steps and staged input go under its own id, and
it notes each chunk's checksum in a receipt. A chunk without a receipt of this run is neither kept nor published.
"""

import hashlib
import json
import logging
import math
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, cast

import numpy as np

from everyk.arrays import Array, Matrix, SparseRows
from everyk.errors import EverykError, option
from everyk.options.studies import Scored
from everyk.store import contents
from everyk.store.arrays import (
    CHECKSUM_BYTES,
    array_metadata,
    checksum_ok,
    chunk_key,
    chunk_keys,
    consolidated_metadata,
    ensure_array,
    json_hash,
    lost_work_error,
    open_written,
    read_checksums,
    write_checksums,
    write_chunk,
)
from everyk.store.atomic import PARTIAL
from everyk.store.contents import (
    INPUT,
    LOCKS,
    PROBE,
    RECEIPTS,
    REPLACED,
    REPLACEMENT,
    RUN_RECORD,
    SCRATCH,
    STEPS,
    WORK,
    ZARR_JSON,
)
from everyk.store.layout import Chunk, Layout, chunk_positions, chunk_slices, stored_bytes
from everyk.store.legacy import is_same_input, upgrade_settings
from everyk.store.locking import Lock, locked
from everyk.store.paths import StorePath, map_concurrently
from everyk.store.saved_steps import SUFFIX, read_step, write_step

BUILD = hashlib.sha256(
    "".join(path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py"))).encode()
).hexdigest()[:16]
"""A hash of everyk's sources. Saved steps, staged input and pickled tasks mean something only to the same build.

It is taken at import, so that a worker which outlives an upgrade does not pass for a new one.
"""
CHUNK_BYTES = 1 << 23
"""The size of a chunk of the staged input, or of a variable that needs no task."""
UPLOADS = 8
"""So many chunks of the input go to an object store at once, since each mostly waits for the network."""
SPARSE_PARTS, SPARSE_WIDTH = ("start", "column", "value"), "width.json"
"""Staged sparse rows are a folder of these three arrays and this file."""
_ANOTHER_OUT = f"another {option('out')}"
log = logging.getLogger("everyk")


def holds_result(store: StorePath, layout: Layout, overwrite: bool) -> bool:
    """Return whether the store holds this run's result already. Raise if the run may not write there."""
    state = _own_state(store)
    if overwrite or state == "empty":
        return False
    attrs = contents.result_attrs(store) or contents.replacement_attrs(store)
    if (attrs or state == "finished") and not contents.attrs_intact(attrs):
        raise EverykError(f"In {store}, {ZARR_JSON} is damaged. {contents.DAMAGE_REMEDY}")
    stored = contents.fingerprint(attrs) if attrs else _read_record(store).get("fingerprint")
    if stored and (difference := _difference(stored, layout)):
        raise EverykError(
            f"{store} holds {'a' if attrs else 'an unfinished'} run {difference}. "
            f"Choose {_ANOTHER_OUT}, or replace it with {option('overwrite', True)}."
        )
    return state == "finished"


def _own_state(store: StorePath) -> str:
    if (state := contents.store_state(store)) in ("foreign", "model"):
        what = "holds a model" if state == "model" else "exists and is not an everyk store"
        raise EverykError(f"{store} {what}, so it is left alone. Choose {_ANOTHER_OUT}.")
    return state


@contextmanager
def scratch_within(store: StorePath) -> Iterator[str]:
    """Lock the store, and yield a folder in it for temporary stores. It may be the only place that workers reach."""
    _own_state(store)
    with locked(store):
        try:
            yield (store / SCRATCH).url
        finally:
            (store / SCRATCH).remove()


@contextmanager
def open_writer(store: StorePath, layout: Layout, overwrite: bool) -> Iterator[tuple["Writer", Layout]]:
    """Lock the store, and yield a writer and the layout to fill, which keeps the chunks of an interrupted run."""
    with locked(store) as lock:
        holds_result(store, layout, overwrite)  # Another run may have come and gone before the lock was taken.
        target = store / REPLACEMENT if contents.store_state(store) == "finished" else store
        writer, layout = _begin_or_resume(target, layout, lock)
        target.each(partial(_ensure_variable, target, layout), layout.computed)
        yield writer, layout


@dataclass(frozen=True)
class Writer:
    """The `Sink` of a stored run. It is small and picklable, so any worker can use it."""

    store: StorePath
    lock: Lock
    run: str
    """The id that a run keeps when it is resumed."""

    def finished_work(self, layout: Layout) -> tuple[set[Chunk], set[str]]:
        """Return the chunks that are written and the keys of the steps that are saved. Each is read and checked."""
        files, receipts, prefix = self.store.file_sizes(), self._receipts(), f"{STEPS}/{self._scope}-"
        paths = {f"{name}/{chunk_key(position)}": (name, position) for name, position in layout.computed_chunks()}
        noted = {path for path, _ in receipts}
        chunks = {path: chunk for path, chunk in paths.items() if path in files and path in noted}
        keys = [name.removeprefix(prefix).removesuffix(SUFFIX) for name in files if name.startswith(prefix)]

        def is_intact(path: str) -> bool:
            chunk = (self.store / path).read()
            return checksum_ok(chunk) and (path, chunk[-CHECKSUM_BYTES:].hex()) in receipts

        written = set(compress(chunks.values(), map_concurrently(is_intact, chunks)))
        saved = set(compress(keys, map_concurrently(self.has, keys)))
        if damaged := len(chunks) - len(written) + len(keys) - len(saved):
            log.warning("In %s, %d of the chunks and saved steps are damaged, and are done again.", self.store, damaged)
        return written, saved

    def write(self, chunks: Mapping[Chunk, Array]) -> None:
        self.lock.require()
        self._write_receipt(self._write_chunks(chunks))

    def save(self, key: str, arrays: dict[str, Array]) -> None:
        self.lock.require()
        write_step(self._step_file(key), {name: np.asarray(array) for name, array in arrays.items()})

    def has(self, key: str) -> bool:
        return read_step(self._step_file(key)) is not None

    def load(self, key: str) -> dict[str, Array]:
        if (arrays := read_step(self._step_file(key))) is None:
            raise lost_work_error(self._step_file(key))
        return arrays

    def probe(self) -> None:
        """Raise unless this process can read and write the store."""
        self.lock.require()
        file = self.store / f"{PROBE}{uuid.uuid4().hex}"
        file.write(b"")
        file.remove()

    def stage(self, name: str, values: Matrix) -> None:
        """Copy an input into the work folder, for tasks to read. The intact chunks of an earlier copy stay."""
        target = self.store / INPUT / self._scope / name
        if isinstance(values, SparseRows):
            (target / ZARR_JSON).remove()  # An interrupted run may have been given the same rows as a dense array.
            for part in SPARSE_PARTS:
                self.stage(f"{name}/{part}", getattr(values, part))
            (target / SPARSE_WIDTH).write_json({"width": values.width})
            return
        chunk_shape = tuple(max(1, length) for length in _whole_row_chunks(values))
        ensure_array(target, metadata := array_metadata(values.shape, chunk_shape, values.dtype))
        array, files = json.loads(metadata), target.file_sizes()
        positions = {chunk_key(position): position for position in chunk_positions(values.shape, chunk_shape)}
        missing = [at for key, at in positions.items() if not (key in files and checksum_ok((target / key).read()))]
        at_once = 1 if target.is_local else UPLOADS
        for first in range(0, len(missing), at_once):
            self.lock.require()
            rows = [(at, values[chunk_slices(at, chunk_shape)[0]]) for at in missing[first : first + at_once]]
            target.each(lambda chunk: write_chunk(target, array, *chunk), rows)

    def staged(self, name: str) -> Matrix:
        """Open an input that `stage` copied, lazily."""
        source = self.store / INPUT / self._scope / name
        if (source / ZARR_JSON).exists() or not (sparse := (source / SPARSE_WIDTH).read_json()):
            return cast(Matrix, open_written(source))
        start, column, value = (open_written(source / part) for part in SPARSE_PARTS)
        return SparseRows(start[:], column, value, sparse["width"])

    def finish(self, layout: Layout) -> None:
        """Write the variables that need no task, the checksums and the root's metadata, and delete the work folder."""
        self.lock.require()
        store, declared, receipts = self.store, layout.variables, self._receipts()
        names = [*layout.known, *layout.computed]
        arrays = dict(zip(names, store.each(partial(_ensure_variable, store, layout), names), strict=True))
        known: dict[Chunk, Array] = {}
        for name, values in layout.known.items():
            shape = _whole_row_chunks(values)
            known |= {(name, at): values[chunk_slices(at, shape)] for at in chunk_positions(values.shape, shape)}
        receipts.update(self._write_chunks(known).items())
        attrs = dict(layout.attrs)
        # xarray learns from this attribute which variables are coordinates without being dimensions.
        if coordinates := [
            name for name in layout.known if declared[name].coordinate and declared[name].dims != (name,)
        ]:
            attrs["coordinates"] = " ".join(coordinates)
        group = consolidated_metadata(attrs, arrays)
        checksums = read_checksums(store, list(chunk_keys(json.loads(group)["consolidated_metadata"]["metadata"])))
        self.lock.require()
        if foreign := checksums.items() - receipts:
            raise EverykError(
                f"In {store}, {min(foreign)[0]} is not what this run wrote there. A task of an earlier run may have "
                "replaced it. Repeat the command, and it will be made again."
            )
        write_checksums(store, json.loads(group), checksums)
        for name in store.file_sizes():
            if name.endswith(PARTIAL) and name.partition("/")[0] in declared:
                (store / name).remove()
        (store / ZARR_JSON).write(group)
        (store / RUN_RECORD).remove()
        _clear_work(store)

    @property
    def _scope(self) -> str:
        """The name under which steps and input are kept. Those of another run or build may mean anything."""
        return f"{self.run}-{BUILD}"

    def _step_file(self, key: str) -> StorePath:
        return self.store / STEPS / f"{self._scope}-{key}{SUFFIX}"

    def _write_chunks(self, chunks: Mapping[Chunk, Array]) -> dict[str, str]:
        """Write some chunks of the result, and return their checksums by their paths."""

        def write(chunk: Chunk) -> tuple[str, str]:
            name, position = chunk
            if not (array := (self.store / name / ZARR_JSON).read_json()):
                raise lost_work_error(self.store / name / ZARR_JSON)
            return f"{name}/{chunk_key(position)}", write_chunk(self.store / name, array, position, chunks[chunk])

        return dict(self.store.each(write, chunks))

    def _write_receipt(self, checksums: dict[str, str]) -> None:
        (self.store / RECEIPTS / self.run / f"{json_hash(checksums)[:32]}.json").write_json(checksums)

    def _receipts(self) -> set[tuple[str, str]]:
        """Return the path and checksum of every chunk that this run has written."""
        folder = self.store / RECEIPTS / self.run
        receipts = map_concurrently(lambda name: (folder / name).read_json(), folder.entries())
        return {entry for receipt in receipts for entry in receipt.items()}


def publish_replacement(store: StorePath) -> None:
    """Swap a finished replacement, if there is one, for the store's result. If interrupted, it can be repeated."""
    if contents.replacement_attrs(store):
        _swap(store)
        _clear_work(store)


def recover_replacement(store: StorePath, layout: Layout, overwrite: bool) -> bool:
    """Publish a replacement that an interrupted run had finished. Return whether that gave this run's result."""
    if not (attrs := contents.replacement_attrs(store)):
        return False
    is_ours = not _difference(contents.fingerprint(attrs), layout)
    # While the old result is whole, only the run that asked to replace it may go on. A half-done swap must end.
    if (store / ZARR_JSON).exists() and not (is_ours and overwrite):
        return False
    with locked(store):
        publish_replacement(store)
    return is_ours


def _swap(store: StorePath) -> None:
    # The store has no `zarr.json` while it holds parts of both results, so nothing can read a mixture.
    new = store / REPLACEMENT
    new_variables = (new / ZARR_JSON).read_json()["consolidated_metadata"]["metadata"].keys()
    unmoved = new_variables & set(new.entries())
    (store / REPLACED).remove()
    (store / ZARR_JSON).remove()
    obsolete = set(contents.variables_in(store)) - new_variables
    for name in sorted((unmoved | obsolete) & set(store.entries())):
        if store.is_local:
            (store / name).move_or_copy(store / REPLACED / name)  # Deleting takes longer, and can wait.
        else:
            (store / name).remove()
    for name in [*sorted(unmoved), ZARR_JSON]:
        (new / name).move_or_copy(store / name)
    (new / ZARR_JSON).remove()


def _difference(stored: Mapping[str, Any], layout: Layout) -> str | None:
    """Return how a stored fingerprint differs from this run's, as words that follow "a run", or None if it does not."""
    ours = contents.fingerprint(layout.attrs)
    if stored.get("kind") != ours["kind"]:
        return "of another study"
    if not is_same_input(stored.get("data"), ours["data"], layout.former_hash):
        return "on other data"
    theirs, ignored = upgrade_settings(ours["kind"], stored), {"data", *(Scored.model_fields.keys() - ours.keys())}
    names = [name for name in ours | theirs if name not in ignored and theirs.get(name) != ours.get(name)]
    return f"with other settings ({', '.join(names)})" if names else None


def _begin_or_resume(store: StorePath, layout: Layout, lock: Lock) -> tuple[Writer, Layout]:
    """Delete whatever in the store is not this run's own work, and write the run's record."""
    fingerprint, theirs = contents.fingerprint(layout.attrs), _read_record(store)
    writer = Writer(store, lock, uuid.uuid4().hex[:16])
    if theirs and not _difference(theirs["fingerprint"], layout) and theirs["chunks"].keys() == layout.chunks.keys():
        writer, layout = replace(writer, run=theirs.get("id", writer.run)), replace(layout, chunks=theirs["chunks"])
        (store / ZARR_JSON).remove()
        if theirs.get("build") != BUILD:  # Another build's chunks are results, but its steps and input only take room.
            _clear_work(store, keep=[RUN_RECORD, RECEIPTS])
        if "id" not in theirs:  # Releases before 2.0 wrote no receipts.
            writer._write_receipt(read_checksums(store, [key for key in store.file_sizes() if "/c/" in key]))
    else:
        (store / RUN_RECORD).write_json({"fingerprint": {}})  # While it is emptied, the folder is no run's.
        for name in [ZARR_JSON, *contents.variables_in(store)]:
            (store / name).remove()
        _clear_work(store, keep=[RUN_RECORD])
    record = {"id": writer.run, "fingerprint": fingerprint, "chunks": layout.chunks, "build": BUILD}
    (store / RUN_RECORD).write_json(record)
    return writer, layout


def _read_record(store: StorePath) -> dict[str, Any]:
    """Return an unfinished run's `run.json`, or nothing if it is missing or damaged."""
    record = (store / RUN_RECORD).read_json()
    intact = isinstance(record.get("fingerprint"), dict) and isinstance(record.get("chunks"), dict)
    return record if intact else {}


def _clear_work(store: StorePath, keep: Collection[str] = ()) -> None:
    """Empty the work folder, but for `keep` and the locks."""
    paths = [f"{WORK}/{name}" for name in (store / WORK).entries()]
    store.each(StorePath.remove, [store / path for path in paths if path not in (LOCKS, *keep)])


def _ensure_variable(store: StorePath, layout: Layout, name: str) -> bytes:
    """Create a variable's array unless it is there, and return its `zarr.json`."""
    declared, known = layout.variables[name], layout.known.get(name)
    if known is None:
        shape, chunks, dtype = layout.shape(name), layout.chunk_shape(name), layout.computed[name]
    else:
        shape, chunks, dtype = known.shape, _whole_row_chunks(known), known.dtype
    metadata = array_metadata(shape, chunks, dtype, compress=True, dims=declared.dims, meaning=declared.meaning)
    ensure_array(store / name, metadata)
    return metadata


def _whole_row_chunks(values: Matrix) -> tuple[int, ...]:
    """Return the shape of a chunk that holds whole rows and about `CHUNK_BYTES`."""
    rows, *rest = values.shape
    row_bytes = math.prod(rest) * values.dtype.itemsize
    if isinstance(values, np.ndarray) and rows:
        row_bytes = stored_bytes(values) // rows
    return min(rows, max(1, CHUNK_BYTES // row_bytes)), *rest
