"""The function that values training rows. See `docs/reference/cleaning.md`."""

from typing import Any

import xarray as xr

from everyk.execution.execution import execute
from everyk.options.annotations import ByClass, ByColumn, Column, Location, PerRow, Several
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.signatures import given, takes_options
from everyk.studies.base.request import Request
from everyk.studies.value import Value


@takes_options(Value, Reading, Running)
def value(
    X: Any,
    y: Any = None,
    test: Any = None,
    *,
    k: Several | None = None,
    depth: int | None = None,
    folds: int | None = 5,
    seed: int | None = 0,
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
    """Give each training row its exact Shapley value, against `test` or by leave-one-out.

    To an example, a set of rows is worth the number of its up to k nearest members that have the example's class, over
    k. Tied rows share places. The result also tells whether removing the rows of lowest value helps on other examples.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The training rows: a DataFrame, a NumPy or Dask array, or what `load` takes. `group` and `id` name one of its
        columns, or give n values.
    y : array of shape (n,), optional
        The classes, unless `X` holds them.
    test : (X, y), DataFrame or path, optional
        The examples that set the values, with the same d columns. Without them, each row of `X` values the others.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `value` (train_row,), which with several k is the mean of `value_by_k` (train_row, k). `tables.values`,
        `tables.removal` and `tables.keep` read it, and `docs/reference/store.md` lists the rest.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.value([[0], [1], [2]], ["a", "b", "a"], test=([[0.2]], ["a"]), k=1)
    >>> result.value.values.round(3).tolist()
    [0.833, -0.167, 0.333]
    """
    options = given(locals(), "X", "y", "test", "out", "name")
    running = Running.parse(options)
    return execute([(Request("value", X, options, y, test, name).ready(), out)], running)[0]
