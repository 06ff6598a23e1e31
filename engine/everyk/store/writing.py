"""Filling a store so that a run can be killed, or lose its power, at any moment, and then be resumed.

A run locks its store with `open_writer`, its tasks fill it through the `Writer`, and `Writer.finish` makes it readable.
Each chunk is written atomically by one task, so the intact chunks are exactly the work that is done. Under `overwrite`,
the new result is built inside the old store, and `publish_replacement` swaps it in only once it is whole.
"""

import hashlib
import io
import json
import logging
import math
import uuid
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from everyk.arrays import Array, Matrix, SparseRows
from everyk.errors import EverykError, option
from everyk.options.studies import Scored
from everyk.store import contents
from everyk.store.arrays import checksum_ok, chunk_key, consolidated_metadata, ensure_array, open_array, write_checksums
from everyk.store.atomic import PARTIAL
from everyk.store.contents import INPUT, LOCK, PROBE, REPLACED, REPLACEMENT, RUN_RECORD, STEPS, WORK, ZARR_JSON
from everyk.store.layout import Chunk, Layout, chunk_positions, chunk_slices, stored_bytes
from everyk.store.legacy import is_same_input, upgrade_settings
from everyk.store.paths import StorePath, map_concurrently

BUILD = hashlib.sha256(
    "".join(path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py"))).encode()
).hexdigest()[:16]
"""A hash of everyk's sources. Saved steps, staged input and pickled tasks mean something only to the same build.

It is taken at import, so that a worker which outlives an upgrade does not pass for a new one.
"""
CHUNK_BYTES = 1 << 23
"""The size of a chunk of the staged input, or of a variable that needs no task."""
SPARSE_PARTS, SPARSE_WIDTH = ("start", "column", "value"), "width.json"
"""Staged sparse rows are a folder of these three arrays and this file."""
_ANOTHER_OUT = f"another {option('out')}"
log = logging.getLogger("everyk")


def holds_result(store: StorePath, layout: Layout, overwrite: bool) -> bool:
    """Return whether the store holds this run's result already. Raise if the run may not write there."""
    state = contents.store_state(store)
    if state == "foreign":
        raise EverykError(f"{store} exists and is not an everyk store, so it is left alone. Choose {_ANOTHER_OUT}.")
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


@contextmanager
def open_writer(store: StorePath, layout: Layout, overwrite: bool) -> Iterator[tuple["Writer", Layout]]:
    """Lock the store, and yield a writer and the layout to fill, which keeps the chunks of an interrupted run."""
    with _locked(store):
        holds_result(store, layout, overwrite)  # Another run may have come and gone before the lock was taken.
        target = store / REPLACEMENT if contents.store_state(store) == "finished" else store
        record = _begin_or_resume(target, layout, overwrite)
        layout = replace(layout, chunks=record["chunks"])
        for name, dtype in layout.computed.items():
            _ensure_variable(target, layout, name, layout.shape(name), layout.chunk_shape(name), dtype)
        yield Writer(target, record), layout


@dataclass(frozen=True)
class Writer:
    """The `Sink` of a stored run. It is small and picklable, so any worker can use it."""

    store: StorePath
    record: dict[str, Any]
    """What `run.json` holds for as long as the store is this run's."""

    def finished_work(self, layout: Layout) -> tuple[set[Chunk], set[str]]:
        """Return the chunks that are written and the keys of the steps that are saved. Each is read and checked."""
        files = self.store.file_sizes()
        paths = {f"{name}/{chunk_key(position)}": (name, position) for name, position in layout.computed_chunks()}
        chunks = {path: chunk for path, chunk in paths.items() if path in files}
        keys = [name.removesuffix(".npz") for name in (self.store / STEPS).entries() if name.endswith(".npz")]
        intact = map_concurrently(lambda path: checksum_ok((self.store / path).read()), chunks)
        written, saved = set(compress(chunks.values(), intact)), set(compress(keys, map_concurrently(self.has, keys)))
        if damaged := len(chunks) - len(written) + len(keys) - len(saved):
            log.warning("In %s, %d of the chunks and saved steps are damaged, and are done again.", self.store, damaged)
        return written, saved

    def write(self, chunks: Mapping[Chunk, Array]) -> None:
        self._require_ownership()
        for (name, position), values in chunks.items():
            array = open_array(self.store / name)
            array[chunk_slices(position, array.chunks)] = values

    def save(self, key: str, arrays: dict[str, Array]) -> None:
        self._require_ownership()
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        self._step_file(key).write(content.getvalue())

    def has(self, key: str) -> bool:
        return self._step_file(key).exists() and _read_step(self._step_file(key)) is not None

    def load(self, key: str) -> dict[str, Array]:
        if (arrays := _read_step(self._step_file(key))) is None:
            raise EverykError(f"{self._step_file(key)} is damaged. Repeat the command, and it will be made again.")
        return arrays

    def probe(self) -> None:
        """Raise unless this process can read and write the store."""
        self._require_ownership()
        file = self.store / f"{PROBE}{uuid.uuid4().hex}"
        file.write(b"")
        file.remove()

    def stage(self, name: str, values: Matrix) -> None:
        """Copy an input into the work folder, for tasks to read. The intact chunks of an earlier copy stay."""
        target = self.store / INPUT / name
        if isinstance(values, SparseRows):
            (target / ZARR_JSON).remove()  # An interrupted run may have been given the same rows as a dense array.
            for part in SPARSE_PARTS:
                self.stage(f"{name}/{part}", getattr(values, part))
            (target / SPARSE_WIDTH).write_json({"width": values.width})
            return
        chunk_shape = tuple(max(1, length) for length in _whole_row_chunks(values))
        ensure_array(target, values.shape, chunk_shape, values.dtype, compress=False)
        array, files = open_array(target), target.file_sizes()
        for position in chunk_positions(values.shape, chunk_shape):
            if (key := chunk_key(position)) not in files or not checksum_ok((target / key).read()):
                slices = chunk_slices(position, chunk_shape)
                array[slices] = values[slices[0]]

    def staged(self, name: str) -> Matrix:
        """Open an input that `stage` copied, lazily."""
        source = self.store / INPUT / name
        if (source / ZARR_JSON).exists():
            return open_array(source)  # type: ignore[return-value]
        parts: list[Any] = [open_array(source / part) for part in SPARSE_PARTS]
        return SparseRows(parts[0][:], parts[1], parts[2], (source / SPARSE_WIDTH).read_json()["width"])

    def finish(self, layout: Layout) -> None:
        """Write the variables that need no task, the checksums and the root's metadata, and delete the work folder."""
        self._require_ownership()
        store, declared = self.store, layout.variables
        for name, values in layout.known.items():
            _ensure_variable(store, layout, name, values.shape, _whole_row_chunks(values), values.dtype)
            open_array(store / name)[...] = values
        attrs = dict(layout.attrs)
        # xarray learns from this attribute which variables are coordinates without being dimensions.
        if coordinates := [
            name for name in layout.known if declared[name].coordinate and declared[name].dims != (name,)
        ]:
            attrs["coordinates"] = " ".join(coordinates)
        arrays = {name: (store / name / ZARR_JSON).read() for name in (*layout.known, *layout.computed)}
        group = consolidated_metadata(attrs, arrays)
        write_checksums(store, json.loads(group))
        for name in store.file_sizes():
            if name.endswith(PARTIAL) and name.partition("/")[0] in declared:
                (store / name).remove()
        (store / ZARR_JSON).write(group)
        (store / RUN_RECORD).remove()
        _clear_work(store)

    def _require_ownership(self) -> None:
        """Stop a task that has outlived its run, or whose worker sees another disk, before it writes anything."""
        if (self.store / RUN_RECORD).read_json() != self.record:
            raise EverykError(
                f"This run's store is not at {self.store}: it is out of reach, or another run has finished or replaced "
                "it."
            )

    def _step_file(self, key: str) -> StorePath:
        return self.store / STEPS / f"{key}.npz"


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
    with _locked(store):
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


def _begin_or_resume(store: StorePath, layout: Layout, overwrite: bool) -> dict[str, Any]:
    """Delete whatever in the store is not this run's own work, write the run's record, and return it."""
    ours: dict[str, Any] = {"fingerprint": contents.fingerprint(layout.attrs), "chunks": layout.chunks, "build": BUILD}
    theirs, record_file = _read_record(store), store / RUN_RECORD
    same_run = theirs and not _difference(theirs["fingerprint"], layout)
    if same_run and theirs["chunks"].keys() == layout.chunks.keys():
        ours["chunks"] = theirs["chunks"]
        (store / ZARR_JSON).remove()
        if theirs != ours:  # Another build's chunks are results, but its steps and input may mean anything.
            _clear_work(store, keep=[RUN_RECORD])
            record_file.write_json(ours)
        return ours
    # An object store has no lock, so there the record alone keeps two runs apart.
    lost_race = f"Another run has just begun {store}. Wait for it, or choose {_ANOTHER_OUT}."
    if theirs.get("fingerprint") and not same_run and not overwrite:
        raise EverykError(lost_race)
    has_leftovers = record_file.exists() or set(store.entries()) - {WORK} or set((store / WORK).entries()) - {"lock"}
    if has_leftovers:
        record_file.write_json({"fingerprint": {}})  # While it is emptied, the folder is everyk's but no run's.
        for name in [ZARR_JSON, *contents.variables_in(store)]:
            (store / name).remove()
        _clear_work(store, keep=[RUN_RECORD])
        record_file.write_json(ours)
        return ours
    with suppress(FileExistsError):  # If a write succeeds but its answer is lost, the retry finds the file there.
        record_file.write_json(ours, exclusive=True)
    if _read_record(store) != ours:
        raise EverykError(lost_race)
    return ours


def _read_record(store: StorePath) -> dict[str, Any]:
    """Return an unfinished run's `run.json`, or nothing if it is missing or damaged."""
    record = (store / RUN_RECORD).read_json()
    intact = isinstance(record.get("fingerprint"), dict) and isinstance(record.get("chunks"), dict)
    return record if intact else {}


@contextmanager
def _locked(store: StorePath) -> Iterator[None]:
    if not store.is_local:
        yield
        return
    lock = FileLock((store / LOCK).url, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise EverykError(f"Another run is writing {store}. Wait for it, or choose {_ANOTHER_OUT}.") from None
    try:
        yield
    finally:
        lock.release()
        # Some file systems delete no open file, so the lock goes last. If it stays, it does no harm.
        with suppress(OSError):
            if set((store / WORK).entries()) <= {"lock"}:
                Path(lock.lock_file).unlink(missing_ok=True)
                Path(lock.lock_file).parent.rmdir()


def _clear_work(store: StorePath, keep: Collection[str] = ()) -> None:
    """Empty the work folder, but for `keep` and the lock, which is open."""
    for name in (store / WORK).entries():
        if f"{WORK}/{name}" not in (LOCK, *keep):
            (store / WORK / name).remove()


def _read_step(file: StorePath) -> dict[str, Array] | None:
    """Return the arrays of a saved step, or None if its file is cut short or fails its checksums."""
    content = io.BytesIO(file.read())
    try:
        with np.lib.npyio.NpzFile(content, allow_pickle=False) as archive:
            return dict(archive)
    except (zipfile.BadZipFile, ValueError, EOFError, NotImplementedError):
        return None


def _ensure_variable(
    store: StorePath, layout: Layout, name: str, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype[Any]
) -> None:
    declared = layout.variables[name]
    attributes = {"long_name": declared.meaning}
    ensure_array(store / name, shape, chunks, dtype, dimension_names=declared.dims, attributes=attributes)


def _whole_row_chunks(values: Matrix) -> tuple[int, ...]:
    """Return the shape of a chunk that holds whole rows and about `CHUNK_BYTES`."""
    rows, *rest = values.shape
    row_bytes = math.prod(rest) * values.dtype.itemsize
    if isinstance(values, np.ndarray) and rows:
        row_bytes = stored_bytes(values) // rows
    return min(rows, max(1, CHUNK_BYTES // row_bytes)), *rest
