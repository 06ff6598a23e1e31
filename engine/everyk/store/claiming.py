"""Taking a place for one run: never another's files, never another run's store, never two writers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from everyk.errors import EverykError
from everyk.store.checking import require_attrs
from everyk.store.contents import GROUP, LOCK, NEXT, RUN, WORK, result_attrs, state, variables_in
from everyk.store.identity import build, difference, fingerprint
from everyk.store.layout import Layout
from everyk.store.place import Place
from everyk.store.replacing import replacement, swap
from everyk.store.writing import Writer, clear_work


def finished(place: Place, layout: Layout, overwrite: bool) -> bool:
    """Whether `place` holds this run's result already. Raises if the run may not write there; changes nothing."""
    found = state(place)
    if found == "foreign":
        raise EverykError(f"{place} exists and is not an everyk store, so it is left alone. Choose another --out.")
    if overwrite or found == "empty":
        return False
    attrs = result_attrs(place) or replacement(place)
    theirs = (
        fingerprint(require_attrs(place, attrs)) if attrs or found == "finished" else _record(place).get("fingerprint")
    )
    if theirs and (how := _difference(theirs, layout)):
        raise EverykError(
            f"{place} holds {'a' if attrs else 'an unfinished'} run {how}. "
            "Choose another --out, or replace it with --overwrite."
        )
    return found == "finished"


def recovered(place: Place, layout: Layout, overwrite: bool) -> bool:
    """Complete a replacement that was computed but not put in place. Returns whether it is this run's result."""
    if not (attrs := replacement(place)):
        return False
    ours = not _difference(fingerprint(attrs), layout)
    if (place / GROUP).exists() and not (ours and overwrite):
        return False
    with _locked(place):
        publish(place)
    return ours


@contextmanager
def claimed(place: Place, layout: Layout, overwrite: bool) -> Iterator[tuple[Writer, Layout]]:
    """Hold `place`, and yield a writer and the layout to write. Once the writer has finished, `publish` the place.

    An interrupted run's chunks stand, whatever the workers are now.
    """
    with _locked(place):
        finished(place, layout, overwrite)  # Another run may have come and gone since the first look.
        target = place / NEXT if state(place) == "finished" else place
        record = _begin(target, layout, overwrite)
        layout = replace(layout, chunks=record["chunks"])
        yield Writer.begin(target, layout, record), layout


def publish(place: Place) -> None:
    """Let a finished replacement, if there is one, take the place of the result."""
    if replacement(place):
        swap(place)
        clear_work(place)


def _difference(theirs: dict[str, Any], layout: Layout) -> str | None:
    ours = fingerprint(layout.attrs)
    if layout.former_hash and theirs.get("data") not in (None, ours["data"]):
        ours["data"] = layout.former_hash()
    return difference(theirs, ours)


def _record(place: Place) -> dict[str, Any]:
    """An unfinished run's `run.json`; empty if it is damaged."""
    record = (place / RUN).read_json()
    whole = isinstance(record.get("fingerprint"), dict) and isinstance(record.get("chunks"), dict)
    return record if whole else {}


def _begin(place: Place, layout: Layout, overwrite: bool) -> dict[str, Any]:
    """Delete whatever is not this run's own work, and return its record."""
    ours: dict[str, Any] = {"fingerprint": fingerprint(layout.attrs), "chunks": layout.chunks, "build": build()}
    theirs = _record(place)
    resumed = theirs and not _difference(theirs["fingerprint"], layout)
    if resumed and theirs["chunks"].keys() == layout.chunks.keys():
        ours["chunks"] = theirs["chunks"]
        (place / GROUP).remove()
        if theirs != ours:  # Another build's chunks are results, but its steps and input may mean anything.
            clear_work(place, keep=[RUN])
            (place / RUN).write(json.dumps(ours).encode())
        return ours
    begun = f"Another run has just begun {place}. Wait for it, or choose another --out."
    if theirs.get("fingerprint") and not resumed and not overwrite:  # An object store has no lock.
        raise EverykError(begun)
    if (place / RUN).exists() or set(place.entries()) - {WORK} or set((place / WORK).entries()) - {"lock"}:
        (place / RUN).write(b'{"fingerprint": {}}')  # Until the end, the folder is marked as everyk's and no run's.
        for name in [GROUP, *variables_in(place)]:
            (place / name).remove()
        clear_work(place, keep=[RUN])
        (place / RUN).write(json.dumps(ours).encode())
        return ours
    with suppress(FileExistsError):  # A write whose answer was lost meets itself when it is tried again.
        (place / RUN).write(json.dumps(ours).encode(), exclusive=True)
    if _record(place) != ours:
        raise EverykError(begun)
    return ours


@contextmanager
def _locked(place: Place) -> Iterator[None]:
    if not place.local:
        yield
        return
    lock = FileLock((place / LOCK).url, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise EverykError(f"Another run is writing {place}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()
        # Some file systems delete no open file, so the lock goes last. If it stays, it does no harm.
        with suppress(OSError):
            if set((place / WORK).entries()) <= {"lock"}:
                Path(lock.lock_file).unlink(missing_ok=True)
                Path(lock.lock_file).parent.rmdir()
