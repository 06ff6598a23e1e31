"""From the arguments of `predict` or `explain` to a `Model`, and the batch that it is to answer.

With `from_`, an earlier sweep or tuning also gives the options that were left out, and the roles of the columns.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from everyk.data.batches import is_records
from everyk.data.examples import Examples
from everyk.data.files import file_name, is_url
from everyk.data.forms import input_forms
from everyk.data.quantities import ALWAYS_CLASSES
from everyk.data.readers.memory import to_pandas
from everyk.data.sources import is_location, open_table
from everyk.errors import SECRET, EverykError, option, redact_url, without_secrets
from everyk.execution.schedulers import Progress, uses_cluster
from everyk.options import Location
from everyk.options.effects import NEEDS, Setup, changed_options, refuse_ignored
from everyk.options.reading import ROLE_OPTIONS, Reading, is_name
from everyk.options.running import Running
from everyk.schema import is_checked, kind_of, source_of_rows
from everyk.scoring.ranking import best_result
from everyk.scoring.runs import Run
from everyk.store.legacy import settings_of
from everyk.studies.base.data import StudyData
from everyk.studies.base.input_warnings import auto_scale_warnings
from everyk.studies.base.request import Request
from everyk.studies.predict import Assurance, Prediction
from everyk.studies.predict.changes import column_names
from everyk.studies.predict.fitting import Fitting, fit_model
from everyk.studies.predict.model import Model
from everyk.studies.sweep import Sweep
from everyk.studies.tune.tables import blend_members

log = logging.getLogger("everyk")

Runs = xr.Dataset | Iterable[xr.Dataset] | Location


class Fitted(NamedTuple):
    """A new model, and what came with it."""

    model: Model
    batch: Examples | None
    source: xr.Dataset | None
    """The earlier run that it was to follow."""
    run: xr.Dataset | None
    """The run that chose its settings. That is the `source`, unless there was none or the rows have changed."""


def fit_and_read(
    train: Any,
    new: Any,
    from_: Runs | None,
    options: Mapping[str, Any],
    progress: Progress | None = None,
    checks_options: bool = True,
) -> Fitted:
    """Read the training rows and any `new` ones, and fit a model to the first.

    `options` holds only those that the user gave. The others come from the run `from_`, if there is one. The sets are
    read together, so that they share their groups and times, and a fault in the new rows is found before any search.
    """
    X, y = map(to_pandas, train if isinstance(train, tuple) else (train, None))
    running, asked, wanted = Running.parse(options), Prediction.parse(options), Assurance.parse(options)
    given, runs = options, [] if from_ is None else open_runs(from_, X)
    source = choose_run(runs, asked) if runs else None
    # The rows are read and checked as for a sweep, which has all options but these.
    options = {name: value for name, value in options.items() if name not in ("k", "rule", *Assurance.model_fields)}
    if source is not None:
        options |= inherit_options(source, X, y, options)
    else:
        options |= {"k": asked.k, "rules": asked.rule or ("majority" if asked.k else None)}
    request = Request("sweep", X, options, y, pd.DataFrame(new) if is_records(new) else new)
    rows, batch, settings, origin = request.examples(unlabelled_test=new is not None)
    data = StudyData(rows, batch, settings, origin)
    if batch and rows.id is not None and batch.id is None:
        log.info(
            "The batch has no identifiers, so its rows go by number. %s takes a table of them.", option("test_labels")
        )
    if source is None and asked.k is None and type(X) in (np.ndarray, pd.DataFrame):
        for warning in auto_scale_warnings(data, settings):
            log.warning("%s", warning)
    check = partial(_refuse_ignored, {"data": X, "y": y, "test": new}, given, len(runs) > 1, data.classes, source)
    fitting = Fitting(settings, running, wanted, source, asked, progress=progress)
    model, run = fit_model(rows, replace(fitting, check=check) if checks_options else fitting, data)
    (winner, *others) = model.members
    if batch and (source is None or kind_of(source) == "sweep"):
        log.info("Predicting with k=%d and the rule %s.", winner.k, winner.rule)
    elif batch:
        log.info("Predicting with %s.", f"a blend of {len(others) + 1} spaces" if others else "the tuning's winner")
    return Fitted(model, batch, source, run)


def _refuse_ignored(
    inputs: dict[str, Any],
    given: Mapping[str, Any],
    is_ranked: bool,
    classes: int,
    source: xr.Dataset | None,
    members: list[Sweep],
) -> None:
    """Refuse an option that the user has `given` and none of the members can use. The `source`'s own value is fine.

    `is_ranked` says that a score has picked the source among several runs.
    """
    prediction, running = Prediction.parse(given), Running.parse(given)
    arrays = {role: given[role] for role in ROLE_OPTIONS if not is_name(given.get(role))}
    reading = Reading.parse({name: value for name, value in given.items() if name not in arrays})
    stored = {} if source is None else source_of_rows(source) | settings_of(source)
    changed = changed_options(prediction, reading, running)
    is_open = prediction.k is None or (source is not None and prediction.rule is None)
    facts: dict[str, Any] = {
        "given": {name: value for name, value in changed.items() if name in NEEDS and value != stored.get(name)},
        "forms": input_forms(inputs | arrays, reading) if changed_options(reading) else {},
        "classes": classes,
        "has_second_input": inputs["test"] is not None,
        "on_cluster": uses_cluster(running),
        "chooses": is_ranked or (is_open and (source is None or kind_of(source) == "sweep")),
        "sweeps_first": source is None and prediction.k is None,
        "calibrates": Assurance.parse(given).needs_calibration_set,
        "has_cutoff": given.get("cutoff") is not None,
    }
    refuse_ignored([Setup("predict", dict(member), **facts) for member in members])


def open_runs(source: Runs, X: Any) -> list[xr.Dataset]:
    """Return the sweeps and tunings in `source`: those of the file `X`, if any are."""
    results: Any = source
    if is_location(source):
        from everyk.store.reading import open_stores

        results = open_stores(results)
    results = list(results) if isinstance(results, Iterable) and not hasattr(results, "attrs") else [results]
    runs: list[xr.Dataset] = [each for each in results if kind_of(each) in ("sweep", "tune")]
    if not runs:
        kinds = " and ".join(dict.fromkeys(map(kind_of, results))) or "nothing"
        raise EverykError(f"Predictions take their settings from a sweep or a tuning, and this result is of {kinds}.")
    return [each for each in runs if _same_file(source_of_rows(each), X)] or runs


def choose_run(runs: list[xr.Dataset], asked: Prediction) -> xr.Dataset:
    """Return the best of some sweeps, or the one sweep or tuning."""
    if len(runs) == 1:
        return runs[0]
    if any(kind_of(each) == "tune" for each in runs):
        raise EverykError(f"A tuning is not ranked against other runs. Give {option('from_')} one store.")
    score = asked.score if "score" in asked.model_fields_set else None
    best = best_result(runs, score, asked.positive)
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
    wanted -= {"copies"} if run.attrs["evaluation"] == "test" else set()  # It judged only the test rows' copies.
    wanted -= {"labels"} if y is not None else set()
    wanted -= {"metric"} if "metric" in Prediction.parse(options).model_fields_set else set()  # `p` may imply it.
    inherited = {name: value for name, value in stored.items() if name in wanted}
    _check_files(inherited)
    if not _same_file(stored, X):
        by_name = _options_from_columns(run, X, y, options | inherited)
        inherited |= {name: value for name, value in by_name.items() if name in wanted}
    if read_as := {name: value for name, value in inherited.items() if name in Reading.model_fields}:
        listed = ", ".join(f"{name}={value!r}" for name, value in read_as.items())
        log.info("Read as in the sweep: %s.", without_secrets(listed))
    if "task" in wanted and run.sizes.get("class_name", 0) > ALWAYS_CLASSES:
        inherited.setdefault("task", "classification")  # Other rows, or another release, might suggest a quantity.
    return inherited


def _options_from_columns(run: xr.Dataset, X: Any, y: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options under which `X` has the run's features and roles, as when the run was of a DataFrame."""
    features, roles = column_names(run)
    if not features or not (is_location(X) or isinstance(X, pd.DataFrame)):
        return {}
    named = {name: value for name, value in options.items() if name not in ROLE_OPTIONS or is_name(value)}
    reading = Reading.parse(named)
    table = open_table(X, reading)
    feature_columns = {name: table.find(name) for name in features}
    if table.array is not None or not table.named or None in feature_columns.values():
        return {}
    given_roles = table.find_all([name for role in ("target", *ROLE_OPTIONS) if (name := getattr(reading, role))])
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


def _same_file(stored: dict[str, Any], X: Any) -> bool:
    return bool(stored.get("data")) and is_location(X) and file_name(stored["data"]) == file_name(str(X))


def _check_files(inherited: dict[str, Any]) -> None:
    """Refuse an inherited file that cannot be opened from here. A sweep keeps its files' names as they were typed."""
    files = Reading.parse(inherited).role_files
    if inherited.get("labels"):
        files = files | {"labels": inherited["labels"]}
    for name, file in files.items():
        origin = f"The sweep read its {'classes' if name == 'labels' else option(name)} from {file}"
        if is_url(file) and SECRET in file and file == redact_url(file):
            raise EverykError(f"{origin}, and a store keeps no user, password or query. Give {option(name)}.")
        if name == "labels" and not is_url(file) and not Path(file).expanduser().exists():
            raise EverykError(f"{origin}, which is not there from here. Give {option(name)}.")
