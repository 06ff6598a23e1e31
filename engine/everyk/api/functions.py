"""The functions that run studies. Their keyword options are those of the commands; see `docs/reference/options.md`."""

import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import xarray as xr

from everyk.execution.execution import execute
from everyk.options.annotations import ByClass, ByColumn, Column, Location, PerRow, Several
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.signatures import given, takes_options
from everyk.scoring.runs import Run
from everyk.scoring.warnings import leak_warnings
from everyk.studies.bag import Bag
from everyk.studies.base.request import Request
from everyk.studies.local_k import LocalK
from everyk.studies.sweep import Sweep

if TYPE_CHECKING:
    from everyk.studies.bag.trials import Draw

log = logging.getLogger("everyk")

CHECKED_UP_TO = 200_000
"""Examples. A larger result is not read back to look for leaks until a table is made of it."""


@takes_options(Sweep, Reading, Running)
def sweep(
    X: Any,
    y: Any = None,
    *,
    test: Any = None,
    out: Location | None = None,
    name: str | None = None,
    k: Several | None = None,
    rules: Several | Callable[[Any], Any] | None = ("majority", "inverse"),
    folds: int | None = None,
    shots: Several | None = None,
    repeats: int | None = None,
    metric: str | None = "euclidean",
    p: float | None = 2,
    scale: str | None = "auto",
    weights: ByColumn | None = None,
    missing: str | None = "impute",
    empty_rows: str | None = "refuse",
    ties: str | None = "share",
    seed: int | None = 0,
    vote_ties: str | None = "nearest",
    class_weight: str | None = "none",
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
    """Predict each example's class or number at each k under each rule: by leave-one-out, folds, `time` or `test`.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The examples: a DataFrame, a NumPy or Dask array, or what `load` takes. `group`, `id`, `time` and
        `fold_column` name one of its columns, or give n values. Or a graph from `neighbours` or `from_neighbours`,
        which is swept without a search.
    y : array of shape (n,), optional
        The classes or numbers, unless `X` holds them.
    test : (X, y), DataFrame or path, optional
        Examples to evaluate in place of those of `X`, with the same d columns. For a graph of queries, their targets.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `correct`, `predicted` and `support` (example, k, rule); `neighbour` and `distance` (example, nth); `label`
        (example,), as positions in `class_name`. In regression, `estimate` (example, k, rule) and `target` (example,)
        take the place of the first three and of `label`. `docs/reference/store.md` lists the rest.

    Examples
    --------
    >>> import everyk
    >>> X, y = everyk.load("uci:iris")
    >>> result = everyk.sweep(X, y, k=range(1, 10, 2), rules=["majority", "inverse"])
    >>> dict(result.correct.sizes)
    {'example': 150, 'k': 5, 'rule': 2}
    >>> int(result.correct.sel(k=3, rule="majority").sum())
    143
    """
    return _run(Request("sweep", X, given(locals(), "X", "y", "test", "out", "name"), y, test, name), out)


@takes_options(Bag, Reading, Running)
def bag(
    X: Any,
    y: Any = None,
    *,
    test: Any = None,
    out: Location | None = None,
    name: str | None = None,
    sizes: Several | None = None,
    repeats: int | None = None,
    replicas: int | None = 25,
    features: Several | None = ("all",),
    k: Several | None = ("sqrt",),
    rules: Several | None = ("single", "sum", "product", "mproduct", "min", "max", "median", "vote"),
    vote_ties: str | None = "random",
    floor: float | None = None,
    folds: int | None = None,
    test_size: int | None = None,
    draw: str | int | None = "100%",
    replace: bool | None = True,
    stratify: bool | None = False,
    keep: int | None = None,
    subspace: str | int | None = "all",
    metric: str | None = "euclidean",
    p: float | None = 2,
    scale: str | None = "auto",
    weights: ByColumn | None = None,
    missing: str | None = "impute",
    empty_rows: str | None = "refuse",
    ties: str | None = "share",
    seed: int | None = 0,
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
    """Test the single classifier against its bagged replicas, under each fusion rule.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The examples: a DataFrame, a NumPy or Dask array, or what `load` takes. `group` and `id` name one of its
        columns, or give n values.
    y : array of shape (n,), optional
        The classes, unless `X` holds them.
    test : (X, y), DataFrame or path, optional
        Examples to evaluate in place of those of `X`, with the same d columns.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `correct`, `predicted` and `support` (trial, example, k_choice, rule), which count where `tested`
        (trial, example) is true. A trial is one training set with its replicas. `docs/reference/store.md` lists the
        rest.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.bag("uci:iris", sizes=[30], repeats=2, replicas=5, rules=["sum", "vote"])
    >>> dict(result.correct.sizes)
    {'trial': 2, 'example': 150, 'k_choice': 1, 'rule': 3}
    """
    return _run(Request("bag", X, given(locals(), "X", "y", "test", "out", "name"), y, test, name), out)


@takes_options(LocalK, Reading, Running)
def local_k(
    X: Any,
    y: Any = None,
    *,
    out: Location | None = None,
    name: str | None = None,
    k: Several | None = None,
    rule: str | None = "majority",
    predictors: Several | None = (
        "fixed",
        "oracle",
        "linear",
        "quadratic",
        "c45",
        "nearest",
        "set-linear",
        "set-quadratic",
        "set-rational",
        "local",
        "local-pruned",
        "per-class",
        "per-cluster",
        "enemy",
    ),
    protocol: str | None = "nested",
    folds: int | None = 10,
    repeats: int | None = 1,
    metric: str | None = "euclidean",
    p: float | None = 2,
    scale: str | None = "auto",
    weights: ByColumn | None = None,
    missing: str | None = "impute",
    empty_rows: str | None = "refuse",
    ties: str | None = "share",
    seed: int | None = 0,
    vote_ties: str | None = "nearest",
    class_weight: str | None = "none",
    temperature: float | None = 0.07,
    threshold: float | None = 0.5,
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
    """Test, on stratified folds, predictors that choose a k for each example.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The examples: a DataFrame, a NumPy or Dask array, or what `load` takes. `group` and `id` name one of its
        columns, or give n values.
    y : array of shape (n,), optional
        The classes, unless `X` holds them.
    out : path or URL, optional
        Store the result there, and open it lazily. An interrupted run carries on, and a finished one is not repeated.
    name : str, optional
        What tables call the data set.

    Returns
    -------
    xarray.Dataset
        `correct`, `predicted` and `chosen_k` (repeat, example, predictor). `docs/reference/store.md` lists the rest.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.local_k("uci:iris", k="1-9:2", folds=3, predictors=["nearest"])
    >>> result.predictor.values.tolist()
    ['fixed', 'oracle', 'nearest']
    """
    return _run(Request("local-k", X, given(locals(), "X", "y", "out", "name"), y, None, name), out)


@takes_options(Bag, Reading, Running)
def bag_draws(
    X: Any,
    y: Any = None,
    *,
    test: Any = None,
    sizes: Several | None = None,
    repeats: int | None = None,
    replicas: int | None = 25,
    features: Several | None = ("all",),
    k: Several | None = ("sqrt",),
    rules: Several | None = ("single", "sum", "product", "mproduct", "min", "max", "median", "vote"),
    vote_ties: str | None = "random",
    floor: float | None = None,
    folds: int | None = None,
    test_size: int | None = None,
    draw: str | int | None = "100%",
    replace: bool | None = True,
    stratify: bool | None = False,
    keep: int | None = None,
    subspace: str | int | None = "all",
    metric: str | None = "euclidean",
    p: float | None = 2,
    scale: str | None = "auto",
    weights: ByColumn | None = None,
    missing: str | None = "impute",
    empty_rows: str | None = "refuse",
    ties: str | None = "share",
    seed: int | None = 0,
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
) -> Iterator["Draw"]:
    """The random draws that `bag` makes with the same arguments, without running it.

    Parameters
    ----------
    X : DataFrame, array of shape (n, d), or path
        The examples: a DataFrame, a NumPy or Dask array, or what `load` takes. `group` and `id` name one of its
        columns, or give n values.
    y : array of shape (n,), optional
        The classes, unless `X` holds them.
    test : (X, y), DataFrame or path, optional
        Examples to evaluate in place of those of `X`, with the same d columns.

    Returns
    -------
    iterator
        One draw for each trial, with `train` and `test` (row numbers), `columns` (positions, the numeric columns
        first), `counts` (replica, row of `train`) and `subspaces` (each replica's columns).

    Examples
    --------
    >>> import everyk
    >>> draw = next(everyk.bag_draws("uci:iris", sizes=[30], replicas=5))
    >>> draw.train.shape, draw.counts.shape
    ((30,), (5, 30))
    """
    request = Request("bag", X, given(locals(), "X", "y", "test"), y, test)
    from everyk.studies.bag.steps import BagStudy

    return BagStudy(*request.study_data()).draws()


def _run(request: Request, out: Location | None) -> xr.Dataset:
    running = Running.parse(request.options)
    result = execute([(request.ready(), out)], running)[0]
    if not running.dry_run and result.sizes["example"] <= CHECKED_UP_TO and log.isEnabledFor(logging.WARNING):
        run = Run(result)
        run.scheduler = "synchronous"  # Dask's own threads are gone after a fork, and a Client may be busy.
        for caution in leak_warnings(run):
            log.warning("%s", caution.text, extra={"dataset": result.attrs["dataset"]})
    return result
