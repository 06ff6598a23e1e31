"""Telling a neighbour graph, in memory or in its store, from other inputs."""

import json
from contextlib import suppress
from typing import Any

import xarray as xr

from everyk.data import files
from everyk.data.sources import FORMATS, is_built_in, is_location
from everyk.errors import EverykError
from everyk.schema import kind_of
from everyk.studies.neighbours import Nearest


def graph_in(data: Any) -> xr.Dataset | None:
    """The graph that `data` is or names; None for any other input."""
    if isinstance(data, xr.Dataset) and "format_version" in data.attrs:
        if (kind := kind_of(data)) != Nearest.kind:
            raise EverykError(f"This is a result of {kind}, not data. Pass the rows, or a graph from `neighbours`.")
        return data
    if not (is_location(data) and not is_built_in(data) and _holds_graph(files.as_location(data))):
        return None
    from everyk.store.reading import open_store

    return open_store(data)


def _holds_graph(location: str) -> bool:
    """Finished or not. What cannot be read is left to the readers of data, which say why."""
    suffix = files.file_name(location).suffix.lower()
    if suffix != ".zarr" and (suffix in FORMATS or suffix in files.COMPRESSIONS):
        return False
    from everyk.store.contents import GROUP, RUN

    for file, key in ((GROUP, "attributes"), (RUN, "fingerprint")):
        with suppress(EverykError), files.reading_errors(location):
            system, path = files.filesystem(location)
            with system.open(f"{path.rstrip('/')}/{file}") as opened:
                described = json.loads(opened.read(1 << 24))[key]
            return bool(described["kind"] == Nearest.kind and described.keys() & {"input_hash", "data"})
    return False
