"""The names within a store, and telling a store, even a damaged one, from anything else."""

from typing import Any, Literal

from everyk.registry import all_studies
from everyk.store.drafts import PARTIAL
from everyk.store.place import Place

GROUP = "zarr.json"
"""Written last. Without it, xarray cannot open the store."""
WORK = "_work"
"""The folder of an unfinished run."""
RUN = f"{WORK}/run.json"
"""The run's fingerprint, its chunks' lengths and the build of everyk. A store is unfinished while it is there."""
LOCK, STEPS, INPUT, PROBE = f"{WORK}/lock", f"{WORK}/steps", f"{WORK}/input", f"{WORK}/probe-"
NEXT = f"{WORK}/next"
"""A store of its own, which replaces the result around it once it is finished."""
OLD = f"{WORK}/old"
"""The variables that have been replaced, until they are deleted."""
REMEDY = "Restore it from a copy, or run the study again with --overwrite."

_MARKS = {"format_version", "input_hash"}

State = Literal["empty", "foreign", "unfinished", "finished"]


def state(place: Place) -> State:
    """What `place` holds. A finished store may be damaged, or in the middle of being replaced."""
    if not (entries := place.entries()):
        return "foreign" if place.is_file() else "empty"
    begun = WORK in entries and (place / RUN).exists()
    if begun and "fingerprint" in (place / RUN).read_json():
        return "unfinished"
    if not (GROUP in entries and result_attrs(place)) and not _damaged_store(place, entries):
        return "foreign"
    unpublished = WORK in entries and GROUP not in entries and not (place / NEXT).exists()
    return "unfinished" if begun or unpublished else "finished"


def result_attrs(place: Place) -> dict[str, Any]:
    """The attributes of the everyk result here; empty if there is none."""
    attrs = (place / GROUP).read_json().get("attributes")
    return attrs if isinstance(attrs, dict) and attrs.keys() >= _MARKS else {}


def variables_in(place: Place) -> list[str]:
    """The entries of a store that are named as some study's variables."""
    return [
        name
        for name in place.entries()
        if any(name in variables for variables in (study.variables for study in all_studies()))
    ]


def _damaged_store(place: Place, entries: list[str]) -> bool:
    """Whether everyk wrote this folder, though neither `zarr.json` nor `run.json` says so."""
    attrs = (place / GROUP).read_json().get("attributes") if GROUP in entries else None
    if isinstance(attrs, dict) and not _MARKS & attrs.keys():
        return False  # A sound group of the user's, which may hold variables that were copied from a result.
    variables = variables_in(place)
    if any(_described_by_everyk(place, name) for name in variables):
        return True
    work = [f"{WORK}/{name}" for name in (place / WORK).entries() if not name.endswith(PARTIAL)]
    others = {name for name in entries if not name.endswith(PARTIAL)} - {WORK}
    return (
        WORK in entries
        and all(name.startswith((RUN, LOCK, STEPS, INPUT, PROBE, NEXT, OLD)) for name in work)
        and (not others or (others <= {GROUP, *variables} and bool({RUN, LOCK} & {*work})))
    )


def _described_by_everyk(place: Place, name: str) -> bool:
    attrs = (place / name / GROUP).read_json().get("attributes")
    return any(
        attrs == {"long_name": each[name].meaning}
        for each in (study.variables for study in all_studies())
        if name in each
    )
