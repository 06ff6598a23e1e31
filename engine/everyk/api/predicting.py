"""Predicting a new batch with the settings that a sweep recommends."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.api.blending import blend, member_settings
from everyk.cluster.execution import execute
from everyk.cluster.schedulers import Progress
from everyk.datasets import Examples
from everyk.datasets.files import file_name, is_url
from everyk.datasets.sources import is_location
from everyk.errors import SECRET, EverykError, shown, without_secrets
from everyk.options.annotations import ByColumn, Column, Location, PerRow, Several
from everyk.options.base import refuse_unknown
from everyk.options.choices import RULES
from everyk.options.own_rules import OwnRule
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.signatures import given, takes_options
from everyk.options.studies import Prediction
from everyk.schema import is_checked, kind_of, settings_of, source_of_rows
from everyk.studies.predict import PredictStudy
from everyk.studies.request import Request
from everyk.tables.advice import choice
from everyk.tables.runs import Run
from everyk.tables.tuned import members

log = logging.getLogger("everyk")


@takes_options(Prediction, Reading, Running)
def predict(
    train: Any,
    new: Any,
    *,
    from_: xr.Dataset | Location | None = None,
    k: int | None = None,
    rule: str | Callable[[Any], Any] | None = None,
    metric: str | None = None,
    p: float | None = None,
    scale: str | None = None,
    weights: ByColumn | None = None,
    missing: str | None = None,
    empty_rows: str | None = None,
    ties: str | None = None,
    seed: int | None = None,
    vote_ties: str | None = None,
    class_weight: str | None = None,
    temperature: float | None = None,
    threshold: float | None = None,
    score: str | None = None,
    positive: Any = None,
    target: Column | None = None,
    task: str | None = None,
    labels: Location | None = None,
    test_labels: Location | None = None,
    group: PerRow = None,
    id: PerRow = None,
    time: PerRow = None,
    fold_column: PerRow = None,
    drop: Several | None = None,
    nominal: Several | None = None,
    numeric: Several | None = None,
    na_values: Several | None = None,
    keep_values: Several | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    skip_rows: int | None = None,
    header: str | bool | None = None,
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
) -> pd.DataFrame:
    """Predict the classes or numbers of new rows. Without `from_` or `k`, a sweep runs first, to choose k and the rule.

    Parameters
    ----------
    train : (X, y), DataFrame or path
        The n training rows with their targets, as `sweep` takes them.
    new : DataFrame, array of shape (m, d), or path
        The rows to predict.
    from_ : xarray.Dataset or path, optional
        A sweep of `train`. An option that is left out takes its value from that sweep, and so do k and the rule,
        as it recommends them. Without one, the defaults are those of `sweep`. Or a result of `tune`, whose blend
        then predicts; an option that is given holds for all its members.

    Returns
    -------
    DataFrame
        m rows, with `example`, any `id`, `predicted`, `p_CLASS` (each class's share of the vote) and `distance` (to
        the nearest training row). In regression, `predicted` is the estimate, and there are no shares.

    Examples
    --------
    >>> import everyk
    >>> X, y = everyk.load("uci:iris")
    >>> everyk.predict((X[::2], y[::2]), X[1::50], k=3).predicted.tolist()
    ['Iris-setosa', 'Iris-versicolor', 'Iris-virginica']
    """
    options = given(locals(), "train", "new")
    X, y = train if isinstance(train, tuple) else (train, None)
    answers: pd.DataFrame = predicted(X, new, y, options)
    return answers


def predicted(X: Any, new: Any, y: Any, options: dict[str, Any], progress: Progress | None = None) -> Any:
    """The DataFrame that `predict` returns; under `dry_run`, the run's projected needs."""
    refuse_unknown(options, Prediction, Reading, Running, also=("from_",))
    options = {name: value for name, value in options.items() if value is not None}
    running, asked, sweep = Running.parse(options), Prediction.parse(options), _sweep(options.pop("from_", None))
    options = {name: value for name, value in options.items() if name not in ("k", "rule")}
    is_tuned = sweep is not None and kind_of(sweep) == "tune"
    if sweep is not None:
        if not is_checked(sweep) and "metric" not in options:
            raise EverykError("The sweep was of another program's graph, whose distance is unknown. Give --metric.")
        stored = source_of_rows(sweep) | settings_of(sweep) | (members(Run(sweep))[0] if is_tuned else {})
        inherited = {*Prediction.model_fields, *Reading.model_fields} - {"k", "rule", "test_labels"}
        inherited -= {"labels"} if y is not None else set()
        taken = {name: value for name, value in stored.items() if name in inherited and name not in options}
        if read_as := {name: value for name, value in taken.items() if name in Reading.model_fields}:
            listed = ", ".join(f"{name}={value!r}" for name, value in read_as.items())
            log.info("Read as in the sweep: %s.", without_secrets(listed))
        _check_sources(stored, taken, X)
        options |= taken
    # The batch is read first, so that a fault in it is found before any search.
    data, settings = Request("sweep", X, options, y, new).study_data(unlabelled_test=True)
    if data.train.id is not None and data.evaluated.id is None:
        log.info("The batch has no identifiers, so its rows go by number. --test-labels takes a table of them.")
    if sweep is None and asked.k is None and not running.dry_run:
        own = {"rules": asked.rule, "test_labels": None} | ({"id": None} if data.train.id is None else {})
        sweep = execute([(Request("sweep", X, options | own, y).ready(), None)], running, progress)[0]
    k, rule = asked.k or 1, asked.rule or "majority"
    if sweep is not None:
        _check_targets(sweep, data.train)
        if is_tuned:
            fixed = {name: getattr(asked, name) for name in asked.model_fields_set}
            result = blend(data, member_settings(sweep, settings, fixed), running, progress)
            return result if running.dry_run else _frame(result)
        wanted = {"k": asked.k, "rule": asked.rule}
        narrowed = sweep.sel({dim: [value] for dim, value in wanted.items() if value in sweep.indexes.get(dim, ())})
        best = choice(narrowed, options.get("score"), settings.positive)
        k, rule = asked.k or best.k, asked.rule or best.rule
        if not (rule in RULES or isinstance(rule, OwnRule)):
            raise EverykError(
                f"The sweep's best rule, {rule!r}, was a function, and a result does not keep those. "
                "Pass that function as rule in Python, or choose another --rule."
            )
    log.info("Predicting with k=%d and the rule %s.", k, rule)
    study = PredictStudy(data, settings.model_copy(update={"k": (k,), "rules": (rule,)}))
    result = execute([(study, None)], running, progress)[0]
    return result if running.dry_run else _frame(result)


def _sweep(source: xr.Dataset | Location | None) -> xr.Dataset | None:
    if not isinstance(source, xr.Dataset | None):
        from everyk.store.reading import open_store

        source = open_store(source)
    if source is not None and (kind := kind_of(source)) not in ("sweep", "tune"):
        raise EverykError(f"Predictions take their settings from a sweep or a tuning, and this result is of {kind}.")
    return source


def _check_targets(sweep: xr.Dataset, train: Examples) -> None:
    if ("train_target" in sweep) != (train.numbers is not None):
        other = "classification" if train.numbers is not None else "regression"
        raise EverykError(
            f"The sweep was a {other}, but this target is read as {train.target_kind}. Give --task {other}."
        )
    if train.numbers is None:
        swept = sweep.class_name.values.astype(object)[sweep.train_label.values]
        same = np.array_equal(swept, train.class_names.astype(object)[train.label])
    else:
        same = np.array_equal(sweep.train_target, train.numbers[train.label])
    if not same:
        log.warning("The sweep was run on other training rows, so its k and rule may not suit these.")


def _check_sources(stored: dict[str, Any], taken: dict[str, Any], X: Any) -> None:
    """A sweep names its files as they were typed, so from where it ran."""
    labels, data = taken.get("labels"), stored.get("data")
    if labels and is_url(labels) and SECRET in labels and labels == shown(labels):
        raise EverykError(
            f"The sweep read its classes from {labels}, and a store keeps no user, password or query. Give --labels."
        )
    if labels and not is_url(labels) and not Path(labels).expanduser().exists():
        raise EverykError(f"The sweep read its classes from {labels}, which is not there from here. Give --labels.")
    if data and is_location(X) and file_name(data) != file_name(str(X)):
        log.warning(
            "The sweep read %s, not %s. Its k and rule suit only the same features.", shown(data), shown(str(X))
        )


def _frame(result: xr.Dataset) -> pd.DataFrame:
    columns = {name: result[name].values for name in ("example", "id") if name in result.variables}
    answers = {"predicted": result.estimate.values} if "estimate" in result else _classes(result)
    return pd.DataFrame({**columns, **answers, "distance": result.distance.values})


def _classes(result: xr.Dataset) -> dict[str, Any]:
    classes = result.class_name.values.tolist()
    predicted = pd.Categorical.from_codes(result.predicted.values, classes)
    if undecided := int(predicted.isna().sum()):
        log.warning(
            "%d rows are undecided, and have no prediction. --vote-ties first decides every tied vote.", undecided
        )
    shares = {f"p_{name}": share for name, share in zip(classes, result.probability.values.T, strict=True)}
    return {"predicted": predicted, **shares}
