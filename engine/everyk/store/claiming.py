"""Taking a place for one run: never another's files, never another run's store, never two writers."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from filelock import FileLock, Timeout

from everyk.errors import EverykError
from everyk.schema import VARIABLES, refuse_newer
from everyk.store.identity import difference, fingerprint
from everyk.store.layout import Layout
from everyk.store.place import GROUP, RUN, WORK, Place

LOCK = "lock"


def finished(place: Place, layout: Layout, overwrite: bool) -> bool:
    """Whether `place` holds this run's result already. Raises if the run may not write there; changes nothing."""
    attrs, begun = place.result_attrs(), (place / RUN).read_json()
    if not attrs and "fingerprint" not in begun:
        just_claimed = place.entries() == [WORK] and all(
            name.startswith((LOCK, "run.json")) for name in (place / WORK).entries()
        )
        if place.is_file() or (place.entries() and not just_claimed):
            raise EverykError(f"{place} exists and is not an everyk store, so it is left alone. Choose another --out.")
        return False
    if overwrite:
        return False
    if attrs:
        refuse_newer(attrs)
    theirs, ours = fingerprint(attrs) if attrs else begun["fingerprint"], fingerprint(layout.attrs)
    if how := difference(theirs, ours):
        raise EverykError(
            f"{place} holds {'a' if attrs else 'an unfinished'} run {how}. "
            "Choose another --out, or replace it with --overwrite."
        )
    return bool(attrs) and not begun


@contextmanager
def claimed(place: Place, layout: Layout, overwrite: bool) -> Iterator[Layout]:
    """Hold `place`, and yield the layout to write: an interrupted run's chunks stand, whatever the workers are now."""
    with ExitStack() as stack:
        if place.local:
            try:
                stack.enter_context(FileLock(str(place / WORK / LOCK), timeout=0))
            except Timeout:
                raise EverykError(f"Another run is writing {place}. Wait for it, or choose another --out.") from None
        finished(place, layout, overwrite)  # Another run may have come and gone since the first look.
        if overwrite:
            _clear(place)
        if not (place / RUN).exists():
            run = {"fingerprint": fingerprint(layout.attrs), "chunks": layout.chunks}
            try:
                (place / RUN).write(json.dumps(run).encode(), exclusive=True)
            except FileExistsError:
                raise EverykError(
                    f"Another run has just begun {place}. Wait for it, or choose another --out."
                ) from None
        yield replace(layout, chunks=(place / RUN).read_json()["chunks"])


def _clear(place: Place) -> None:
    """Delete what everyk wrote. Until the end, the folder is marked as everyk's and as no run's."""
    (place / RUN).write(json.dumps({"fingerprint": {}}).encode())
    ours = {name for variables in VARIABLES.values() for name in variables}
    for name in [GROUP, *ours.intersection(place.entries())]:
        (place / name).remove()
    for name in set((place / WORK).entries()) - {LOCK, "run.json"}:
        (place / WORK / name).remove()
    (place / RUN).remove()
