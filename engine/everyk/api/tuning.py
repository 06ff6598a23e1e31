"""The function that runs a tuning."""

from typing import Any

import xarray as xr

from everyk.execution.execution import execute
from everyk.options.annotations import ByClass, ByColumn, Column, Location, PerRow, Several
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.signatures import given, takes_options
from everyk.studies.base.request import Request
from everyk.studies.tune import Tune


@takes_options(Tune, Reading, Running)
def tune(
    X: Any,
    y: Any = None,
    *,
    out: Location | None = None,
    name: str | None = None,
    scales: Several | None = None,
    metrics: Several | None = None,
    k: Several | None = None,
    rules: Several | None = ("majority", "inverse", "inverse-square", "triangular"),
    blend: int | None = 12,
    folds: int | None = 5,
    peers: Several | None = ("linear", "forest"),
    leave_out: Several | None = ("auto",),
    metric: str | None = "euclidean",
    p: float | None = 2,
    scale: str | None = "auto",
    weights: ByColumn | None = None,
    missing: str | None = "impute",
    empty_rows: str | None = "refuse",
    ties: str | None = "share",
    seed: int | None = 0,
    vote_ties: str | None = "nearest",
    class_weight: str | None = None,
    temperature: float | None = 0.07,
    threshold: float | None = 0.5,
    score: str | None = "accuracy",
    positive: Any = None,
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
    """Search scales, metrics, weights of the columns, k and rules, and estimate by outer folds how good the result is.

    `tables.tuning` gives the estimate beside those of other models, `tables.winner` the best single choice as
    options, and `predict(..., from_=result)` predicts with a blend of the best. See `docs/reference/tuning.md`.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The examples, as `sweep` takes them.
    y : array of shape (n,), optional
        The classes or numbers, unless `X` holds them.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        Of the outer folds: `correct`, `predicted` and `support` (example, model), or in regression `estimate`. Of the
        search on all rows: `place`, `blended`, `best_k` and `best_rule` (space,), and `weight` (space, column).

    Examples
    --------
    >>> import everyk
    >>> result = everyk.tune("uci:iris", scale="rank", folds=2, peers="linear")
    >>> everyk.tables.tuning(result).model.tolist()
    ['blend', 'winner', 'default', 'linear']
    """
    options = given(locals(), "X", "y", "out", "name")
    return execute([(Request("tune", X, options, y, name=name).ready(), out)], Running.parse(options))[0]
