"""The functions that make neighbour graphs. See `docs/neighbours.md`."""

from typing import Any

import xarray as xr

from everyk.cluster.execution import execute
from everyk.cluster.run import Location
from everyk.options.running import Running
from everyk.studies.request import Request


def neighbours(
    X: Any,
    queries: Any = None,
    k: int | None = None,
    *,
    metric: str = "euclidean",
    scale: str = "auto",
    missing: str = "impute",
    group: Any = None,
    id: Any = None,
    out: Location | None = None,
    name: str | None = None,
    **options: Any,
) -> xr.Dataset:
    """Find the exact nearest rows of `X` for each of its rows, or for each query."""
    options |= {"k": k, "metric": metric, "scale": scale, "missing": missing, "group": group, "id": id}
    running = Running.parse(options)
    return execute([(Request("neighbours", X, options, test=queries, name=name).ready(), out)], running)[0]
