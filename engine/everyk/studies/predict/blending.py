"""Predicting with what a tuning chose: the mean of its members' answers."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from everyk.scoring.runs import Run
from everyk.studies.sweep import Sweep
from everyk.studies.tune.blends import blend_answers, winning_class
from everyk.studies.tune.tables import blend_members

AVERAGED = ("estimate", "spread", "probability", "closeness")


def member_settings(tuning: xr.Dataset, settings: Sweep, given: Mapping[str, Any]) -> list[Sweep]:
    """`settings` as each member changes them, the winner first. What is `given` holds for all members."""
    chosen = (own | {name: given[name] for name in own.keys() & given.keys()} for own in blend_members(Run(tuning)))
    return [settings.model_copy(update={"k": (own.pop("k"),), "rules": (own.pop("rule"),), **own}) for own in chosen]


def blend(results: list[xr.Dataset]) -> xr.Dataset:
    """The members' predictions as one, with the winner's distances."""
    first = results[0]
    answers = {name: blend_answers([result[name].values for result in results]) for name in AVERAGED if name in first}
    if "probability" in answers:
        answers["predicted"] = winning_class(answers["probability"], first.predicted.values)
    return first.assign({name: first[name].copy(data=values) for name, values in answers.items()})
