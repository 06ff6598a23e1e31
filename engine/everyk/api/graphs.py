"""The functions that make neighbour graphs. See `docs/reference/graphs.md`."""

from typing import Any

import xarray as xr

from everyk.data.sources import safe_name
from everyk.execution.execution import execute
from everyk.options.annotations import ByClass, ByColumn, Column, Location, PerRow, Several
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.signatures import given, takes_options
from everyk.store.in_memory import InMemory
from everyk.studies.base.request import Request
from everyk.studies.neighbours import Nearest
from everyk.studies.neighbours.foreign import ForeignGraph, read_lists


@takes_options(Nearest, Reading, Running)
def neighbours(
    X: Any,
    queries: Any = None,
    *,
    k: int | None = None,
    out: Location | None = None,
    name: str | None = None,
    metric: str | None = "euclidean",
    p: float | None = 2,
    scale: str | None = "auto",
    weights: ByColumn | None = None,
    missing: str | None = "impute",
    empty_rows: str | None = "refuse",
    target: Column | None = None,
    task: str | None = "auto",
    labels: Location | None = None,
    test_labels: Location | None = None,
    relabel: ByClass | None = None,
    group: PerRow = None,
    id: PerRow = None,
    time: PerRow = None,
    fold_column: PerRow = None,
    drop: Several | None = (),
    nominal: Several | None = (),
    numeric: Several | None = (),
    na_values: Several | None = (),
    keep_values: Several | None = (),
    encoding: str | None = "utf-8",
    test_encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    skip_rows: int | None = None,
    header: str | bool | None = "auto",
    sheet: str | int | None = None,
    array: str | None = None,
    device: str | None = "cpu",
    workers: int | None = None,
    processes: bool | None = False,
    scheduler: Location | None = None,
    timeout: float | None = 30,
    memory: str | float | None = None,
    block: int | None = None,
    scratch: Location | None = None,
    overwrite: bool | None = False,
    dry_run: bool | None = False,
) -> xr.Dataset:
    """Find the exact `k` nearest rows of `X`, for each of its rows or for each query. No labels are needed.

    The result keeps the ties at its edge, so `sweep(graph, y)` equals `sweep(X, y)` and does not search again.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The rows: a DataFrame, a NumPy or Dask array, or what `load` takes. The column `target`, or else one called
        class, label or target, is left out. `group` and `id` name one of its columns, or give n values.
    queries : DataFrame, array of shape (m, d), or path, optional
        Rows whose neighbours are wanted. Without them, each row of `X` gets its neighbours among the other rows.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `neighbour` and `distance` (example, nth): row numbers in `X` from 0, by distance and then by number.
        `docs/reference/store.md` lists the rest.

    Examples
    --------
    >>> import everyk
    >>> graph = everyk.neighbours([[0.0], [1.0], [3.0], [7.0]], k=2)
    >>> graph.neighbour.values.tolist()
    [[1, 2], [0, 2], [1, 0], [2, 1]]
    >>> everyk.neighbours([[0.0], [1.0], [3.0], [7.0]], queries=[[6.0]], k=2).distance.values.tolist()
    [[1.0, 3.0]]
    """
    options = given(locals(), "X", "queries", "out", "name")
    running = Running.parse(options)
    return execute([(Request("neighbours", X, options, test=queries, name=name).ready(), out)], running)[0]


def from_neighbours(
    indices: Any,
    distances: Any = None,
    *,
    squared: bool = False,
    train_rows: int | None = None,
    out: Location | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> xr.Dataset:
    """Make a graph that `sweep` takes out of the neighbours that another program found, such as FAISS or scanpy.

    everyk checks their form, but not that they are the nearest; a sweep of the graph says so. A row that is listed as
    its own neighbour is left out, as is padding. The graph is as deep as the shortest list that remains.

    Parameters
    ----------
    indices : integer array of shape (m, depth), or SciPy sparse matrix of shape (m, n)
        Each example's neighbours, as row numbers from 0, nearest first; -1 is padding. A sparse matrix holds the
        distances themselves, in any order, and only its stored entries count.
    distances : array of shape (m, depth), optional
        The distances to those neighbours, which must not fall along a row; infinity is padding. Not with a matrix.
    squared : bool, default False
        The distances are squared, as those of FAISS's L2 indexes are. Rules that weigh by distance need their roots.
    train_rows : int, optional
        The examples are queries, whose neighbours lie among this many other rows. Without it they are those rows
        themselves, unless a sparse matrix is not square.
    out : path or URL, optional
        Store the graph there, for `everyk sweep` and job files, and open it lazily.
    name : str, optional
        What tables call the data set.
    overwrite : bool, default False
        Replace the everyk store at `out`.

    Returns
    -------
    xarray.Dataset
        `neighbour` and `distance` (example, nth), as from `neighbours`.

    Examples
    --------
    >>> import everyk
    >>> indices = [[0, 1, 2], [1, 0, 2], [2, 3, 1], [3, 2, 1]]
    >>> distances = [[0, 1, 25], [0, 1, 16], [0, 4, 16], [0, 4, 36]]
    >>> graph = everyk.from_neighbours(indices, distances, squared=True)
    >>> graph.distance.values.tolist()
    [[1.0, 5.0], [1.0, 4.0], [2.0, 4.0], [2.0, 6.0]]
    >>> bool(everyk.sweep(graph, ["a", "a", "b", "b"], k=1).correct.all())
    True
    """
    graph = ForeignGraph(read_lists(indices, distances, squared, train_rows), safe_name(name or "data"))
    if out is None:
        return InMemory(graph.layout).dataset()
    return execute([(graph, out)], Running.parse({"workers": 1, "overwrite": overwrite}))[0]
