"""The functions that run studies. Their keyword options are those of the commands; see `docs/commands.md`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import xarray as xr

from everyk.cluster.execution import execute
from everyk.cluster.run import Location
from everyk.options.running import Running
from everyk.studies.request import Request

if TYPE_CHECKING:
    from everyk.studies.trials import Draw


def sweep(
    X: Any, y: Any = None, *, test: Any = None, out: Location | None = None, name: str | None = None, **options: Any
) -> xr.Dataset:
    """Whether each example is right at each k under each rule: by leave-one-out, by `folds`, or on `test`.

    `X` is a DataFrame, a NumPy or Dask array, or what `load` takes; `y` holds the classes, unless `X` does. `test` is a
    pair `(X, y)` or a path. With `out`, the result is stored there, resumed if it was interrupted, and opened lazily.
    `name` names the data set in tables.
    """
    return _run(Request("sweep", X, options, y, test, name), out)


def bag(
    X: Any, y: Any = None, *, test: Any = None, out: Location | None = None, name: str | None = None, **options: Any
) -> xr.Dataset:
    """The single classifier against its bagged replicas, under each fusion rule. The arguments are as for `sweep`."""
    return _run(Request("bag", X, options, y, test, name), out)


def local_k(
    X: Any, y: Any = None, *, out: Location | None = None, name: str | None = None, **options: Any
) -> xr.Dataset:
    """How well each predictor chooses k for held-out examples. The arguments are as for `sweep`."""
    return _run(Request("local-k", X, options, y, None, name), out)


def bag_draws(X: Any, y: Any = None, *, test: Any = None, **options: Any) -> Iterator["Draw"]:
    """The random draws that `bag` makes with the same arguments, one for each trial.

    Each has `train` and `test` (row numbers), `columns` (positions, the numeric columns first), `counts` (replica by
    row of `train`) and `subspaces` (each replica's columns).
    """
    from everyk.studies.bag import BagStudy

    return BagStudy(*Request("bag", X, options, y, test).study_data()).draws()


def _run(request: Request, out: Location | None) -> xr.Dataset:
    running = Running.parse(request.options)
    return execute([(request.ready(), out)], running)[0]
