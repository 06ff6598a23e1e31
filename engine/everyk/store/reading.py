"""Opening and checking finished stores."""

import logging
import os
from collections.abc import Collection, Iterator

import xarray as xr

from everyk.errors import EverykError
from everyk.store.arrays import PlaceStore, quietly
from everyk.store.checking import Inspection, chunk_fault
from everyk.store.contents import GROUP, NEXT, REMEDY, state
from everyk.store.place import Place
from everyk.store.replacing import replacement

READ_AT_ONCE = 50_000_000
"""A store of fewer bytes is checked whole when it is opened. In a larger one, each chunk is checked as it is read."""
log = logging.getLogger("everyk")


def open_store(location: str | os.PathLike[str]) -> xr.Dataset:
    """A stored result, opened lazily. Unlike `xarray.open_zarr`, it refuses what is missing, damaged or misplaced.

    Parameters
    ----------
    location : path or URL
        The store, as it was given to `out`.

    Returns
    -------
    xarray.Dataset
        The variables that `docs/reference/store.md` lists for its study, as Dask arrays.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=3, out="runs/iris.zarr")
    >>> everyk.open_store("runs/iris.zarr").correct.shape
    (150, 1, 2)
    """
    place = Place.at(location)
    store = Inspection(_result_in(place))
    if fault := next(store.faults(read=place.local and sum(store.files.values()) <= READ_AT_ONCE), None):
        raise EverykError(f"In {place}, {fault}. {REMEDY}")
    for change in store.changes():
        log.warning("In %s, %s.", place, change)
    checked = _Checked(store.place, set(store.arrays or ()), store.listed)
    with quietly():
        result: xr.Dataset = xr.open_zarr(checked, zarr_format=3, consolidated=True)
    result.encoding["source"] = str(place)
    return result


def open_stores(location: str | os.PathLike[str]) -> list[xr.Dataset]:
    """The result at `location`, or all results in the folders below it, by name.

    Parameters
    ----------
    location : path or URL
        A store, or a folder with stores up to three levels below it.

    Returns
    -------
    list of xarray.Dataset
        Each as `open_store` returns it.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=3, out="runs/iris.zarr")
    >>> [each.attrs["dataset"] for each in everyk.open_stores("runs")]
    ['iris']
    """
    return [open_store(place.url) for place in find_stores(location)]


def find_stores(location: str | os.PathLike[str]) -> list[Place]:
    place = Place.at(location)
    if not place.exists():
        raise EverykError(f"There is no store or folder {place}. Check the path.")
    if found := list(_below(place, levels=3)):
        return found
    raise EverykError(f"{place} holds no everyk store. Make one with `everyk sweep DATA --out STORE`.")


def verify(location: str | os.PathLike[str]) -> list[str]:
    """Check all metadata and every chunk of a store.

    Parameters
    ----------
    location : path or URL
        The store, as it was given to `out`.

    Returns
    -------
    list of str
        What is wrong, a line each; empty for a sound store.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.sweep("uci:iris", k=3, out="runs/iris.zarr")
    >>> everyk.verify("runs/iris.zarr")
    []
    """
    store = Inspection(_result_in(Place.at(location)))
    return list(store.faults(read=True)) or [*store.changes(), *store.further_faults()]


def _below(place: Place, levels: int) -> Iterator[Place]:
    try:
        found = state(place)
    except PermissionError:
        if levels == 3:
            raise
        return  # Such as lost+found.
    if found in ("finished", "unfinished"):
        yield place
    elif levels and GROUP not in (entries := place.entries()):
        for name in entries:
            yield from _below(place / name, levels - 1)


def _result_in(place: Place) -> Place:
    """Where the result of the store at `place` can be read."""
    found = state(place)
    replacing = found == "finished" and not (place / GROUP).exists() and replacement(place)
    if replacing and not place.local:
        return place / NEXT  # It is being copied, and stays whole meanwhile.
    if replacing or found == "unfinished":
        raise EverykError(f"{place} is unfinished. Repeat the command that began it, and it will carry on.")
    if found != "finished":
        raise EverykError(
            f"{place} is not an everyk store." if place.exists() else f"There is no store {place}. Check the path."
        )
    return place


class _Checked(PlaceStore):
    """Zarr reads a missing chunk as zeros, and does not say which chunk fails its checksum."""

    def __init__(self, place: Place, guarded: Collection[str], listed: dict[str, str]) -> None:
        super().__init__(place, read_only=True)
        self.guarded, self.listed = sorted(guarded), listed

    def read(self, key: str) -> bytes | None:
        content, (name, is_chunk, _) = super().read(key), key.partition("/c/")
        if is_chunk and name in self.guarded and (fault := chunk_fault(content, self.listed.get(key))):
            raise EverykError(f"The chunk {key} of {self.place} is {fault}. {REMEDY}")
        return content
