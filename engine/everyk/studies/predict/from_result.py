"""What a prediction takes from an earlier run: which run, its options, and the roles of the columns."""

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
from everyk.errors import SECRET, EverykError, redact_url, without_secrets
from everyk.options import Location
from everyk.options.reading import ROLES, Reading, is_name
from everyk.schema import is_checked, kind_of, settings_of, source_of_rows
from everyk.scoring.ranking import best_of
from everyk.scoring.runs import Run
from everyk.studies.predict import Prediction
from everyk.studies.tune.tables import members

Runs = xr.Dataset | Iterable[xr.Dataset] | Location
log = logging.getLogger("everyk")


def choose_run(source: Runs, X: Any, asked: Prediction) -> xr.Dataset:
    """The run itself; or of several, the best among those that read a file of the name of `X`, if any did."""
    found: Any = source
    if is_location(source):
        from everyk.store.reading import open_stores

        found = open_stores(found)
    found = list(found) if isinstance(found, Iterable) and not hasattr(found, "attrs") else [found]
    runs: list[xr.Dataset] = [each for each in found if kind_of(each) in ("sweep", "tune")]
    if not runs:
        kinds = " and ".join(dict.fromkeys(map(kind_of, found))) or "nothing"
        raise EverykError(f"Predictions take their settings from a sweep or a tuning, and this result is of {kinds}.")
    if len(runs) == 1:
        return runs[0]
    runs = [each for each in runs if _same_file(source_of_rows(each), X)] or runs
    if len(runs) > 1 and any(kind_of(each) == "tune" for each in runs):
        raise EverykError("A tuning is not ranked against other runs. Give --from one store.")
    score = asked.score if "score" in asked.model_fields_set else None
    best = best_of(runs, score, asked.positive) if len(runs) > 1 else runs[0]
    log.info("Taking the best run: %s.", best.encoding.get("source") or best.attrs["study"])
    return best


def inherit_options(run: xr.Dataset, X: Any, y: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The run's values of the options that were not given."""
    if not is_checked(run) and "metric" not in options:
        raise EverykError("The sweep was of another program's graph, whose distance is unknown. Give --metric.")
    stored = source_of_rows(run) | settings_of(run) | (members(Run(run))[0] if kind_of(run) == "tune" else {})
    wanted = {*Prediction.model_fields, *Reading.model_fields} - {"k", "rule", "test_labels", "test_encoding", *options}
    wanted -= {"labels"} if y is not None else set()
    taken = {name: value for name, value in stored.items() if name in wanted}
    _check_sources(stored, taken, X)
    if not _same_file(stored, X):
        by_name = _by_column_names(run, X, y, options | taken)
        taken |= {name: value for name, value in by_name.items() if name in wanted}
    if read_as := {name: value for name, value in taken.items() if name in Reading.model_fields}:
        listed = ", ".join(f"{name}={value!r}" for name, value in read_as.items())
        log.info("Read as in the sweep: %s.", without_secrets(listed))
    return taken


def _column_names(run: xr.Dataset) -> tuple[dict[str, str], dict[str, str]]:
    """Each feature's kind, and the column of each role. A store of 1.0.0 has neither, nor has one of an array."""
    names = json.loads(run.attrs.get("column_names", "{}"))
    return names.get("features", {}), names.get("roles", {})


def _by_column_names(run: xr.Dataset, X: Any, y: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Options under which `X` has the run's features and roles, as when `X` is a file and the run was of a frame."""
    features, roles = _column_names(run)
    if not features or not (is_location(X) or isinstance(X, pd.DataFrame)):
        return {}
    named = {name: value for name, value in options.items() if name not in ROLES or is_name(value)}
    table = open_table(X, reading := Reading.parse(named))
    found = {name: table.find(name) for name in features}
    if table.array is not None or not table.named or None in found.values():
        return {}
    used = {*found.values(), *table.find_all([name for role in ("target", *ROLES) if (name := getattr(reading, role))])}
    own = {role: column for role, name in roles.items() if role not in options and (column := table.find(name))}
    own = {role: column for role, column in own.items() if column not in found.values()}
    if y is not None or reading.labels:
        own.pop("target", None)
        if not is_location(X):
            return own  # A frame beside its classes holds the features that the caller chose.
    elif "target" not in own and reading.target is None:
        return own  # Any other column may be the target.
    more: dict[str, list[Any]] = {
        "drop": [name for name in table.names if name not in {*used, *own.values()}],
        "nominal": [
            column
            for name, column in found.items()
            if features[name] == "nominal" and column not in reading.numeric and table.frame[column].dtype != "category"
        ],
    }
    return own | {option: [*getattr(reading, option), *names] for option, names in more.items() if names}


def check_same_rows(run: xr.Dataset, train: Examples, needs_record: bool) -> None:
    """Whether `train` is what the run was of, as far as a result can tell."""
    if ("train_target" in run) != (train.numbers is not None):
        other = "classification" if train.numbers is not None else "regression"
        raise EverykError(
            f"The sweep was a {other}, but this target is read as {train.target_kind}. Give --task {other}."
        )
    if train.numbers is None:
        swept = run.class_name.values.astype(object)[run.train_label.values]
        same = np.array_equal(swept, train.class_names.astype(object)[train.label])
    else:
        same = np.array_equal(run.train_target, train.numbers[train.label])
    if not same:
        log.warning("The sweep was run on other training rows, so its k and rule may not suit these.")
    theirs, ours = _column_names(run)[0], train.columns.kinds
    if theirs and ours and (odd := [name for name in {**theirs, **ours} if (name in theirs) != (name in ours)]):
        log.warning(
            "The sweep's features and these differ in %s, so its k and rule may not suit these.", quote_few(odd)
        )
    lost = {
        "--group": "group" in run.variables and train.group is None,
        "--time": "time" in run.variables and train.time is None,
        "--fold-column": json.loads(run.attrs["settings"]).get("own_folds") and train.fold is None,
    }
    if needs_record and (flag := next((flag for flag, is_lost in lost.items() if is_lost), None)):
        raise EverykError(
            f"The sweep was run with {flag}. Give it here too: without it, --calibrate, --coverage and --novelty "
            "would be fitted on votes that new rows will not get."
        )


def _same_file(stored: dict[str, Any], X: Any) -> bool:
    return bool(stored.get("data")) and is_location(X) and file_name(stored["data"]) == file_name(str(X))


def _check_sources(stored: dict[str, Any], taken: dict[str, Any], X: Any) -> None:
    """A sweep names its files as they were typed, so from where it ran."""
    data, named = stored.get("data"), Reading.parse(taken).role_files
    for option, file in (named | ({"labels": taken["labels"]} if taken.get("labels") else {})).items():
        flag = f"--{option.replace('_', '-')}"
        origin = f"The sweep read its {'classes' if option == 'labels' else flag} from {file}"
        if is_url(file) and SECRET in file and file == redact_url(file):
            raise EverykError(f"{origin}, and a store keeps no user, password or query. Give {flag}.")
        if option == "labels" and not is_url(file) and not Path(file).expanduser().exists():
            raise EverykError(f"{origin}, which is not there from here. Give {flag}.")
    if data and is_location(X) and not _same_file(stored, X):
        log.warning(
            "The sweep read %s, not %s. Its k and rule suit only the same features.",
            redact_url(data),
            redact_url(str(X)),
        )
