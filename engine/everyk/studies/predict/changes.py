"""Whether a prediction has the training rows of the run that it takes its settings from, and what to do if not.

What that run chose, such as k or the weights of the columns, suits only its own rows. So it is chosen again.
"""

import json
import logging
from typing import Any

import numpy as np
import xarray as xr

from everyk.data import Examples
from everyk.data.table import quote_few
from everyk.errors import EverykError, option
from everyk.execution.steps import Study
from everyk.options.choices import RULES
from everyk.options.running import Running
from everyk.schema import kind_of
from everyk.store.legacy import settings_of, upgrade_result
from everyk.studies.base.approximation import measured
from everyk.studies.base.copies import keep_copies_apart
from everyk.studies.base.data import StudyData
from everyk.studies.predict import Prediction
from everyk.studies.sweep import Sweep
from everyk.studies.sweep.steps import DEFAULT_K, SweepStudy
from everyk.studies.tune import Tune
from everyk.studies.tune.steps import TuneStudy

log = logging.getLogger("everyk")


def column_names(run: xr.Dataset) -> tuple[dict[str, str], dict[str, str]]:
    """Return each feature's kind, and each role's column. Both are empty if the result does not know them."""
    names = json.loads(upgrade_result(run).attrs["column_names"])
    return names.get("features", {}), names.get("roles", {})


def what_changed(run: xr.Dataset, data: StudyData) -> str:
    """Say how the training rows differ from those of the run, or return an empty string."""
    train, now, (features, _) = data.train, data.train.columns.kinds, column_names(run)
    if ("train_target" in run) != train.is_regression:
        other = "classification" if train.is_regression else "regression"
        remedy = option("task", other, bare=True)
        raise EverykError(f"The sweep was a {other}, but this target is read as {train.target_kind}. Give {remedy}.")
    if features and now and (names := sorted(features.keys() ^ now.keys())):
        return f"features ({quote_few(names)})"
    if train.numbers is None:
        names_then, names_now = (each.astype(str).astype(object) for each in (run.class_name.values, train.class_names))
        is_same = np.array_equal(names_then[run.train_label.values], names_now[train.label])
    else:
        is_same = np.array_equal(run.train_target, train.numbers[train.label])
    if not is_same:
        return "rows or targets"
    if not np.array_equal(run.get("train_weight", []), [] if train.weight is None else train.weight):
        return "weights"
    return "values of the features" * (upgrade_result(run).attrs["features_hash"] not in ("", data.features_hash()))


def check_roles(run: xr.Dataset, train: Examples, why: str) -> None:
    """Refuse training rows that lack a role which decided who voted in the run. `why` says what needs it."""
    is_lost = {
        "group": "group" in run.variables and train.group is None,
        "time": "time" in run.variables and train.time is None,
        "fold_column": settings_of(run).get("own_folds") and train.fold is None,
        "sample_weight": "train_weight" in run.variables and train.weight is None,
    }
    if lost := [role for role in is_lost if is_lost[role]]:
        raise EverykError(
            f"The sweep was run with {option(lost[0])}. Give it here too: without it, {why} on votes that new rows "
            "will not get."
        )


def repeat_run(
    run: xr.Dataset, change: str, data: StudyData, settings: Sweep, asked: Prediction, running: Running
) -> Study:
    """Return the study that makes the run's choice again, on the training rows of `data`."""
    check_roles(run, data.train, f"the settings for the other {change} would be chosen")
    stored, given = settings_of(run), {name: getattr(asked, name) for name in asked.model_fields_set}
    rules = [asked.rule] if asked.rule else [rule for rule in stored["rules"] if rule in RULES]
    k = stored["k"]
    if k and (k == list(DEFAULT_K[: max(1, run.sizes["train_row"] - 1)]) or k[-1] >= len(data.train)):
        k = None  # The default adapts to the number of rows.
    grid: dict[str, Any] = {"k": asked.k or k, "rules": rules or None}

    def training(options: Sweep | Tune) -> StudyData:
        keep_copies_apart(rows := StudyData(data.train, None, options, data.origin, quiet=True), options, running)
        return rows

    if kind_of(run) == "sweep":
        log.info(
            "The sweep was of other %s, so it is run again. %s with %s skips that.", change, *map(option, ("k", "rule"))
        )
        sweep = Sweep.parse(settings.model_dump(exclude_unset=True) | grid | {"recall": stored["recall"]})
        return measured(SweepStudy(training(sweep), sweep))
    log.info("The tuning was of other %s, so its search is run again. Its winner's options skip that.", change)
    lists = {f"{name}s": [given[name]] for name in ("scale", "metric") if name in given}
    tuning = Tune.parse(stored | given | lists | grid | dict.fromkeys(("scale", "metric", "folds")))
    return TuneStudy(training(tuning), tuning, voting=settings)
