"""Classifying a new batch with the settings that a sweep recommends."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.cluster.execution import execute
from everyk.cluster.run import Location
from everyk.cluster.schedulers import Progress
from everyk.datasets.files import file_name, is_url
from everyk.datasets.sources import is_location
from everyk.errors import SECRET, EverykError, shown, without_secrets
from everyk.options.base import refuse_unknown
from everyk.options.reading import Reading
from everyk.options.running import Running
from everyk.options.studies import Prediction
from everyk.schema import kind_of, settings_of
from everyk.studies.predict import PredictStudy
from everyk.studies.request import Request
from everyk.tables.advice import recommend

log = logging.getLogger("everyk")


def predict(train: Any, new: Any, *, from_: xr.Dataset | Location | None = None, **options: Any) -> pd.DataFrame:
    """For every row of `new`: `example`, any `id`, `predicted`, `p_CLASS` for each class, and the nearest `distance`.

    `train` is a pair `(X, y)`, or a DataFrame or path that holds the classes. `from_` is a sweep of it, whose settings
    and recommended k and rule apply unless `options` name others. Without `from_` or `k`, a sweep runs first.
    """
    X, y = train if isinstance(train, tuple) else (train, None)
    answers: pd.DataFrame = predicted(X, new, y, options | {"from_": from_})
    return answers


def predicted(X: Any, new: Any, y: Any, options: dict[str, Any], progress: Progress | None = None) -> Any:
    """The DataFrame that `predict` returns; under `dry_run`, the run's projected needs."""
    refuse_unknown(options, Prediction, Reading, Running, also=("from_",))
    options = {name: value for name, value in options.items() if value is not None}
    running, asked, sweep = Running.parse(options), Prediction.parse(options), _sweep(options.pop("from_", None))
    options = {name: value for name, value in options.items() if name not in ("k", "rule")}
    if sweep is not None:
        stored = settings_of(sweep) | json.loads(sweep.attrs["source"])
        inherited = {*Prediction.model_fields, *Reading.model_fields} - {"k", "test_labels"}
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
        swept = sweep.class_name.values.astype(object)[sweep.train_label.values]
        if not np.array_equal(swept, data.train.class_names.astype(object)[data.train.label]):
            log.warning("The sweep was run on other training rows, so its k and rule may not suit these.")
        wanted = {"k": asked.k, "rule": asked.rule}
        narrowed = sweep.sel({dim: [value] for dim, value in wanted.items() if value in sweep.indexes.get(dim, ())})
        best = recommend(narrowed, settings.score, settings.positive)
        k, rule = asked.k or best.k, asked.rule or best.rule
    log.info("Predicting with k=%d and the rule %s.", k, rule)
    study = PredictStudy(data, settings.model_copy(update={"k": (k,), "rules": (rule,)}))
    result = execute([(study, None)], running, progress)[0]
    return result if running.dry_run else _frame(result)


def _sweep(given: xr.Dataset | Location | None) -> xr.Dataset | None:
    if not isinstance(given, xr.Dataset | None):
        from everyk.store.reading import open_store

        given = open_store(given)
    if given is not None and kind_of(given) != "sweep":
        raise EverykError(f"Predictions take their settings from a sweep, and this result is of {kind_of(given)}.")
    return given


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
    classes = result.class_name.values.tolist()
    columns = {name: result[name].values for name in ("example", "id") if name in result.variables}
    predicted = pd.Categorical.from_codes(result.predicted.values, classes)
    if undecided := int(predicted.isna().sum()):
        log.warning(
            "%d rows are undecided, and have no prediction. --vote-ties first decides every tied vote.", undecided
        )
    shares = {f"p_{name}": share for name, share in zip(classes, result.probability.values.T, strict=True)}
    return pd.DataFrame({**columns, "predicted": predicted, **shares, "distance": result.distance.values})
