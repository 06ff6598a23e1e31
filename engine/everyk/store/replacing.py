"""Putting a finished store in the place of the one around it. Interrupted at any point, this can be repeated."""

from typing import Any

from everyk.store.contents import GROUP, NEXT, OLD, RUN, result_attrs, variables_in
from everyk.store.place import Place


def replacement(place: Place) -> dict[str, Any]:
    """The attributes of the finished result that waits to replace the one at `place`; empty if none does."""
    attrs = result_attrs(place / NEXT)
    return attrs if attrs and not (place / NEXT / RUN).exists() else {}


def swap(place: Place) -> None:
    """The store has no `zarr.json` while it holds parts of both results, so nothing reads a mixture."""
    new = place / NEXT
    names = (new / GROUP).read_json()["consolidated_metadata"]["metadata"].keys()
    waiting = names & set(new.entries())
    (place / OLD).remove()
    (place / GROUP).remove()
    for name in sorted((waiting | (set(variables_in(place)) - names)) & set(place.entries())):
        if place.local:
            (place / name).hand_to(place / OLD / name)  # Deleting takes longer, and can wait.
        else:
            (place / name).remove()
    for name in [*sorted(waiting), GROUP]:
        (new / name).hand_to(place / name)
    (new / GROUP).remove()
