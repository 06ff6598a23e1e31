"""Predicting with what a tuning chose: the mean of its members' answers."""

import logging
from collections.abc import Mapping
from typing import Any

import xarray as xr

from everyk.cluster.execution import execute
from everyk.cluster.schedulers import Progress
from everyk.options.running import Running
from everyk.options.studies import Sweep
from everyk.studies.predict import PredictStudy
from everyk.studies.study_data import StudyData
from everyk.tables.runs import Run
from everyk.tables.tuned import members
from everyk.tuning.blends import blended, decided

log = logging.getLogger("everyk")


def member_settings(tuning: xr.Dataset, settings: Sweep, given: Mapping[str, Any]) -> list[Sweep]:
    """`settings` as each member changes them, the winner first. What is `given` holds for all members."""
    chosen = (own | {name: given[name] for name in own.keys() & given.keys()} for own in members(Run(tuning)))
    return [settings.model_copy(update={"k": (own.pop("k"),), "rules": (own.pop("rule"),), **own}) for own in chosen]


def blend(data: StudyData, settings: list[Sweep], running: Running, progress: Progress | None) -> xr.Dataset:
    """The prediction for the test set of `data`, with the winner's distances; in a dry run, the winner's needs."""
    log.info("Predicting with %s.", f"a blend of {len(settings)} spaces" if settings[1:] else "the tuning's winner")
    studies = (PredictStudy(StudyData(data.train, data.test, own, data.origin, quiet=True), own) for own in settings)
    first, *_ = results = execute([(study, None) for study in studies], running, progress)
    if running.dry_run:
        return first
    name = "estimate" if "estimate" in first else "probability"
    mean = blended([result[name].values for result in results])
    answers = {name: mean} | ({} if name == "estimate" else {"predicted": decided(mean, first.predicted.values)})
    return first.assign({name: first[name].copy(data=values) for name, values in answers.items()})
