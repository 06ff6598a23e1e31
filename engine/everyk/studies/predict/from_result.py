"""What `predict --from` takes from an earlier sweep or tuning: which run, its options, and its columns' roles."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.data import Examples
from everyk.data.files import file_name, is_url
from everyk.data.sources import is_location, open_table
from everyk.data.table import quote_few
from everyk.errors import SECRET, EverykError, option, redact_url, without_secrets
from everyk.options import Location
from everyk.options.reading import ROLES, Reading, is_name
from everyk.schema import is_checked, kind_of, source_of_rows
from everyk.scoring.ranking import best_result
from everyk.scoring.runs import Run
from everyk.store.legacy import settings_of, upgrade_result
from everyk.studies.predict import Prediction
from everyk.studies.tune.tables import blend_members

Runs = xr.Dataset | Iterable[xr.Dataset] | Location
log = logging.getLogger("everyk")


def choose_run(source: Runs, X: Any, asked: Prediction) -> xr.Dataset:
    """Return the sweep or tuning in `source`. Of several it is the best, among those of the file `X` if any are."""
    results: Any = source
    if is_location(source):
        from everyk.store.reading import open_stores

        results = open_stores(results)
    results = list(results) if isinstance(results, Iterable) and not hasattr(results, "attrs") else [results]
    runs: list[xr.Dataset] = [each for each in results if kind_of(each) in ("sweep", "tune")]
    if not runs:
        kinds = " and ".join(dict.fromkeys(map(kind_of, results))) or "nothing"
        raise EverykError(f"Predictions take their settings from a sweep or a tuning, and this result is of {kinds}.")
    if len(runs) == 1:
        return runs[0]
    runs = [each for each in runs if _same_file(source_of_rows(each), X)] or runs
    if len(runs) > 1 and any(kind_of(each) == "tune" for each in runs):
        raise EverykError(f"A tuning is not ranked against other runs. Give {option('from_')} one store.")
    score = asked.score if "score" in asked.model_fields_set else None
    best = best_result(runs, score, asked.positive) if len(runs) > 1 else runs[0]
    log.info("Taking the best run: %s.", best.encoding.get("source") or best.attrs["study"])
    return best


def inherit_options(run: xr.Dataset, X: Any, y: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the run's values for the options that the caller did not give."""
    if not is_checked(run) and "metric" not in options:
        raise EverykError(
            f"The sweep was of another program's graph, whose distance is unknown. Give {option('metric')}."
        )
    stored = source_of_rows(run) | settings_of(run) | (blend_members(Run(run))[0] if kind_of(run) == "tune" else {})
    wanted = {*Prediction.model_fields, *Reading.model_fields} - {"k", "rule", "test_labels", "test_encoding", *options}
    wanted -= {"labels"} if y is not None else set()
    inherited = {name: value for name, value in stored.items() if name in wanted}
    _check_files(stored, inherited, X)
    if not _same_file(stored, X):
        by_name = _options_from_columns(run, X, y, options | inherited)
        inherited |= {name: value for name, value in by_name.items() if name in wanted}
    if read_as := {name: value for name, value in inherited.items() if name in Reading.model_fields}:
        listed = ", ".join(f"{name}={value!r}" for name, value in read_as.items())
        log.info("Read as in the sweep: %s.", without_secrets(listed))
    return inherited


def _column_names(run: xr.Dataset) -> tuple[dict[str, str], dict[str, str]]:
    """Return each feature's kind, and each role's column. Both are empty if the result does not know them."""
    names = json.loads(upgrade_result(run).attrs["column_names"])
    return names.get("features", {}), names.get("roles", {})


def _options_from_columns(run: xr.Dataset, X: Any, y: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options under which `X` has the run's features and roles, as when the run was of a DataFrame."""
    features, roles = _column_names(run)
    if not features or not (is_location(X) or isinstance(X, pd.DataFrame)):
        return {}
    named = {name: value for name, value in options.items() if name not in ROLES or is_name(value)}
    reading = Reading.parse(named)
    table = open_table(X, reading)
    feature_columns = {name: table.find(name) for name in features}
    if table.array is not None or not table.named or None in feature_columns.values():
        return {}
    given_roles = table.find_all([name for role in ("target", *ROLES) if (name := getattr(reading, role))])
    role_columns = {
        role: column
        for role, name in roles.items()
        if role not in options and (column := table.find(name)) and column not in feature_columns.values()
    }
    if y is not None or reading.labels:
        role_columns.pop("target", None)
        if not is_location(X):
            return role_columns  # A frame beside its classes holds the features that the caller chose.
    elif "target" not in role_columns and reading.target is None:
        return role_columns  # Any other column may be the target.
    used = {*feature_columns.values(), *given_roles, *role_columns.values()}
    lists: dict[str, list[Any]] = {
        "drop": [name for name in table.names if name not in used],
        "nominal": [
            column
            for name, column in feature_columns.items()
            if features[name] == "nominal" and column not in reading.numeric and table.frame[column].dtype != "category"
        ],
    }
    return role_columns | {key: [*getattr(reading, key), *names] for key, names in lists.items() if names}


def check_same_rows(run: xr.Dataset, train: Examples, needs_record: bool) -> None:
    """Warn or refuse if `train` is not what the run was of, as far as a result can tell.

    `needs_record` says that the training rows will be predicted too, to calibrate the votes.
    """
    if ("train_target" in run) != (train.numbers is not None):
        other = "classification" if train.numbers is not None else "regression"
        remedy = option("task", other, bare=True)
        raise EverykError(f"The sweep was a {other}, but this target is read as {train.target_kind}. Give {remedy}.")
    if train.numbers is None:
        swept = run.class_name.values.astype(object)[run.train_label.values]
        same = np.array_equal(swept, train.class_names.astype(object)[train.label])
    else:
        same = np.array_equal(run.train_target, train.numbers[train.label])
    if not same:
        log.warning("The sweep was run on other training rows, so its k and rule may not suit these.")
    before, now = _column_names(run)[0], train.columns.kinds
    differing = [name for name in {**before, **now} if (name in before) != (name in now)]
    if before and now and differing:
        names = quote_few(differing)
        log.warning("The sweep's features and these differ in %s, so its k and rule may not suit these.", names)
    is_lost = {
        "group": "group" in run.variables and train.group is None,
        "time": "time" in run.variables and train.time is None,
        "fold_column": json.loads(run.attrs["settings"]).get("own_folds") and train.fold is None,
    }
    if needs_record and (lost := [role for role in is_lost if is_lost[role]]):
        raise EverykError(
            f"The sweep was run with {option(lost[0])}. Give it here too: without it, {option('calibrate')}, "
            f"{option('coverage')} and {option('novelty')} would be fitted on votes that new rows will not get."
        )


def _same_file(stored: dict[str, Any], X: Any) -> bool:
    return bool(stored.get("data")) and is_location(X) and file_name(stored["data"]) == file_name(str(X))


def _check_files(stored: dict[str, Any], inherited: dict[str, Any], X: Any) -> None:
    """Refuse an inherited file that cannot be opened from here. A sweep keeps its files' names as they were typed."""
    data, files = stored.get("data"), Reading.parse(inherited).role_files
    if inherited.get("labels"):
        files = files | {"labels": inherited["labels"]}
    for name, file in files.items():
        origin = f"The sweep read its {'classes' if name == 'labels' else option(name)} from {file}"
        if is_url(file) and SECRET in file and file == redact_url(file):
            raise EverykError(f"{origin}, and a store keeps no user, password or query. Give {option(name)}.")
        if name == "labels" and not is_url(file) and not Path(file).expanduser().exists():
            raise EverykError(f"{origin}, which is not there from here. Give {option(name)}.")
    if data and is_location(X) and not _same_file(stored, X):
        log.warning(
            "The sweep read %s, not %s. Its k and rule suit only the same features.",
            redact_url(data),
            redact_url(str(X)),
        )
