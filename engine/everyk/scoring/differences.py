"""How runs differ. The names come from the stores and the declared options, so a new option shows by itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from everyk.errors import without_secrets
from everyk.options.reading import Reading
from everyk.options.studies import Scored
from everyk.registry import study_named
from everyk.schema import source_of_rows
from everyk.scoring.runs import Run
from everyk.scoring.wording import format_k_list

GIVEN = "(given)"
"""Stands for an input or a column that was passed from memory, and so has no name."""


def every_difference(runs: Sequence[Run]) -> list[str]:
    """For each run, its value of everything in which the runs differ, but for the score that they are all judged by.

    A store that is older than an option had its default.
    """
    described = [_described(run) for run in runs]
    names = [
        name
        for name in dict.fromkeys(name for own in described for name in own)
        if name not in Scored.model_fields and len({own[name] for own in described if name in own}) > 1
    ]
    return [" ".join(f"{name}={own[name]}" for name in names if name in own) for own in described]


def tested_alike(one: Run, other: Run) -> bool:
    """Whether the same rows could vote for each example of two runs on the same examples."""

    def agree(name: str) -> bool:
        if not (one.has(name) and other.has(name)):
            return name not in ("group", "time") or one.has(name) == other.has(name)
        return one.kind != other.kind or np.array_equal(one.read(name), other.read(name))

    return one.evaluation == other.evaluation and all(map(agree, ("group", "fold", "time", "train_row")))


def _described(run: Run) -> dict[str, str]:
    study = study_named(run.kind).options
    values = study.model_construct().model_dump(mode="json") | run.settings
    source = {"data": GIVEN, "test": GIVEN if run.evaluation == "test" else None}
    source |= Reading.model_construct().model_dump(mode="json") | {
        name: GIVEN for name in ("group", "id", "time") if run.has(name)
    }
    values = (
        {"evaluation": run.evaluation}
        | source
        | source_of_rows(run.result)
        | values
        | {"target": run.result.attrs["target"] or None}
    )
    values |= {"train_rows": run.result.sizes["train_row"]} if run.has("train_row") else {}
    return {name: _text(name, value) for name, value in values.items()}


def _text(name: str, value: Any) -> str:
    if isinstance(value, list) and value:
        return format_k_list(value) if name == "k" and isinstance(value[0], int) else ",".join(map(str, value))
    return "none" if value is None or value == [] else without_secrets(str(value))
