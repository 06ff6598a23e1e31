"""What each training row is worth, whether removing the lowest helps, and the rows that are left."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.errors import EverykError
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, gather_table, read_names
from everyk.scoring.wording import format_k_list
from everyk.studies.value import Keeping


def values(results: Results, *, k: Any = None) -> pd.DataFrame:
    """Each training row's Shapley value, lowest first.

    Parameters
    ----------
    results : Dataset or iterable of Datasets
        Results of `value`. Other results are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.

    Returns
    -------
    DataFrame
        A row for each training row: `train_row`, any `id`, `label` and `value`. With several k, `value` is their mean,
        and columns such as `value_k5` follow.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.value([[0], [1], [2], [9]], ["a", "b", "a", "b"], test=([[0.2]], ["a"]), k=1)
    >>> everyk.tables.values(result).train_row.tolist()
    [1, 3, 2, 0]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        chosen, by_k = _by_k(run)
        value = by_k.mean(axis=1)
        order = value.argsort(kind="stable")
        several = {f"value_k{each}": by_k[order, at] for at, each in enumerate(chosen) if len(chosen) > 1}
        yield _described(run, order) | {"value": value[order], **several}

    return gather_table(as_runs(results, k), "value", rows)


def class_values(results: Results, *, k: Any = None) -> pd.DataFrame:
    """The values of each class's training rows. A rare class often gets low ones, and is then the first to be removed.

    Parameters
    ----------
    results : Dataset or iterable of Datasets
        Results of `value`. Other results are skipped.
    k : int, iterable of int or str, optional
        Use only these of the stored values of k.

    Returns
    -------
    DataFrame
        A row for each class: `label`, its `rows`, their `total` and `mean` value, and the share of them whose value is
        `negative`. `k` names those that count, and no value is further than `error_bound` from the exact one.

    Examples
    --------
    >>> import everyk
    >>> everyk.tables.class_values(everyk.value("uci:iris")).rows.tolist()
    [50, 50, 50]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        (chosen, by_k), label, depth = _by_k(run), run.read("train_label"), run.settings["depth"]
        value = by_k.mean(axis=1)
        present = np.flatnonzero(sizes := np.bincount(label))
        total, sizes = np.bincount(label, value)[present], sizes[present]
        yield {
            "label": read_names(run, "class_name")[present],
            "rows": sizes,
            "total": total,
            "mean": total / sizes,
            "negative": np.bincount(label, value < 0)[present] / sizes,
            "k": format_k_list(chosen.tolist()),
            "error_bound": 1 / depth if depth else 0.0,
        }

    return gather_table(as_runs(results, k), "value", rows)


def removal(results: Results) -> pd.DataFrame:
    """The accuracy after removing the training rows of lowest value, and after removing as many at random.

    Each example is judged under values that its fold had no part in. With several k, the accuracy is their mean.

    Parameters
    ----------
    results : Dataset or iterable of Datasets
        Results of `value`. Other results are skipped.

    Returns
    -------
    DataFrame
        A row for each share `removed`, from 0: `accuracy` and `balanced` accuracy with the lowest removed, and the
        accuracy under `random` removal. `gain` is over removing nothing, and `lead` over random removal. Their paired
        intervals, `low` to `high` and `lead_low` to `lead_high`, each hold for all the shares together at 95%.

    Examples
    --------
    >>> import everyk
    >>> everyk.tables.removal(everyk.value("uci:iris")).removed.tolist()
    [0.0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5]
    """

    def rows(run: Run) -> Iterator[dict[str, Any]]:
        if not run.has("credit"):
            raise NotApplicable(f"Removal was not judged on {run.dataset}. That needs two or more examples, and folds.")
        if run.only_k and not set(run.settings["k"]) <= set(run.only_k):
            raise NotApplicable(
                f"Removal was judged for all k of {run.dataset} together. Run `everyk value` with those k."
            )
        removed = run.read("removed")
        if removed[0] or run.read("order").tolist() != ["lowest", "random"]:
            raise NotApplicable(f"This selection of {run.dataset} lacks a part of `credit`. Pass the whole Dataset.")
        lowest, random = run.read("credit").astype(float).transpose(2, 0, 1)
        unit, sizes = run.read("group") if run.has("group") else np.arange(run.examples), run.sizes
        yield {
            "removed": removed / 100,
            "accuracy": lowest.mean(axis=0),
            "balanced": np.average(lowest, axis=0, weights=1 / sizes[run.label]),
            "random": random.mean(axis=0),
            **dict(zip(("gain", "low", "high"), _paired(lowest - lowest[:, :1], unit), strict=True)),
            **dict(zip(("lead", "lead_low", "lead_high"), _paired(lowest - random, unit), strict=True)),
        }

    return gather_table(as_runs(results), "value", rows)


def keep(result: xr.Dataset | Run, *, remove: str | int | None = None) -> pd.DataFrame:
    """The training rows that are left when those of lowest value are removed, in the order of the input.

    Parameters
    ----------
    result : xarray.Dataset
        A result of `value`.
    remove : str or int, optional
        A count of rows, a percentage such as `10%`, or `negative`. Rows of equal value go or stay together, so fewer
        may go. By default the share that did best in `removal`, if it clearly helped; if not, every row is kept.

    Returns
    -------
    DataFrame
        A row for each row to keep: `train_row`, any `id`, `label` and `value`.

    Examples
    --------
    >>> import everyk
    >>> result = everyk.value([[0], [1], [2], [9]], ["a", "b", "a", "b"], test=([[0.2]], ["a"]), k=1)
    >>> everyk.tables.keep(result, remove="negative").train_row.tolist()
    [0, 2, 3]
    """
    run = valuation_of(result)
    value, remove = run.read("value"), Keeping.parse({"remove": remove}).remove or advised_removal(run)
    if remove == "negative":
        kept = np.flatnonzero(value >= 0)
    else:
        count = int(Fraction(remove[:-1]) * len(value) / 100) if remove.endswith("%") else int(remove)
        if count >= len(value):
            raise EverykError(f"remove: {remove} would leave none of the {len(value):,} rows. Remove fewer.")
        kept = np.flatnonzero(value >= np.partition(value, count)[count])
    return pd.DataFrame(_described(run, kept) | {"value": value[kept]})


def advised_removal(run: Run) -> str:
    """Of the shares whose removal clearly helped, the one that did best, as a percentage; or `0%`."""
    if not run.has("credit"):
        raise EverykError(f"Removal was not judged on {run.dataset}, so say how many rows go. Give --remove.")
    clear = removal(run).query("low > 0")
    return f"{round(100 * clear.removed.iloc[clear.gain.argmax()]) if len(clear) else 0}%"


def valuation_of(results: Results) -> Run:
    runs = as_runs(results)
    if len(own := [run for run in runs if run.kind == "value"]) != 1:
        found = f"there are {len(own)}" if own else f"this is one of {runs[0].kind}"
        raise EverykError(f"The rows to keep come from one result of value, and {found}. Give one such store.")
    return own[0]


def _by_k(run: Run) -> tuple[Array, Array]:
    """The values of k that are asked for, and the (rows, k) values."""
    stored = run.read("k")
    if not len(at := np.flatnonzero(np.isin(stored, run.only_k or stored))):
        raise NotApplicable(f"The valuation of {run.dataset} has none of those values of k. Choose among those it ran.")
    return stored[at], np.ascontiguousarray(run.read("value_by_k")[:, at])


def _described(run: Run, at: Array) -> dict[str, Any]:
    return {
        "train_row": run.read("train_row")[at],
        **({"id": read_names(run, "train_id")[at]} if run.has("train_id") else {}),
        "label": read_names(run, "class_name")[run.read("train_label")[at]],
    }


def _paired(difference: Array, unit: Array) -> tuple[Array, Array, Array]:
    """The means of (examples, shares) differences, with Bonferroni's intervals. A group counts as one observation."""
    from scipy.special import stdtrit

    (m, shares), mean = difference.shape, difference.mean(axis=0)
    freedom = max(1, len(np.unique(unit)) - 1)
    squares = np.array([(np.bincount(unit, own) ** 2).sum() for own in (difference - mean).T])
    # A few examples that change understate the variance, so one more is counted.
    error = np.sqrt(squares * (1 + 1 / freedom) + 1) / m
    margin = stdtrit(freedom, 1 - 0.025 / max(1, shares - 1)) * error * (np.arange(shares) > 0)
    return mean, mean - margin, mean + margin
