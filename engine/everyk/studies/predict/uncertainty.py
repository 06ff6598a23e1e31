"""What a model learns of how far its answers can be trusted, and how it applies that to new ones.

It learns from held-out votes: those on training rows that are each predicted as if they were new. `Model.learnt` keeps
the outcome, under the names `calibration`, `sets`, `intervals` and `novelty`.
"""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from everyk.arrays import Array
from everyk.data.examples import Examples
from everyk.errors import EverykError, option
from everyk.execution.process import one_blas_thread
from everyk.execution.schedulers import Progress
from everyk.execution.splits import count_earlier, goes_by_time
from everyk.options.running import Running
from everyk.studies.base.copies import keep_copies_apart
from everyk.studies.base.data import Origin, StudyData
from everyk.studies.predict import Assurance
from everyk.studies.predict.answers import Answers, answer
from everyk.studies.predict.model import Model
from everyk.voting.calibration import Calibration, Probabilities
from everyk.voting.conformal import ClassSets, Intervals, Novelty

log = logging.getLogger("everyk")

CALIBRATION_ROWS = 20_000
"""The largest calibration set. That many rows fix any coverage to within a point."""


def check_assurance(wanted: Assurance, train: Examples) -> None:
    """Refuse the options that are for classes, if the target is a number."""
    for name in ("calibrate", "top"):
        if getattr(wanted, name) and train.target_kind == "numbers":
            raise EverykError(
                f"{option(name)} is for classes, and the target {train.target!r} of {train.name} is read as numbers. "
                f"{option('coverage')} gives each estimate an interval."
            )


def with_uncertainty(
    model: Model, wanted: Assurance, running: Running, progress: Progress | None = None, batch: Examples | None = None
) -> Model:
    """Return the model with what is `wanted` learnt. Only rows that are earlier than the whole `batch` take part."""
    train = model.train
    if batch and goes_by_time(train, batch) and train.time is not None and batch.time is not None:
        earlier = np.flatnonzero(train.time < batch.time.min())  # If none is, the prediction will be refused.
        train = train.take(earlier) if len(earlier) else train
    teacher = model if train is model.train else Model.of(train, [member.settings for member in model.members])
    answers, rows, unit = held_out_answers(teacher, wanted.calibrate or bool(wanted.coverage), running, progress)
    learnt: dict[str, Any] = {"novelty": Novelty.fit(answers.distance)}
    if answers.spread is not None and train.numbers is not None and wanted.coverage:
        errors = answers.predicted - train.numbers[rows.label]
        learnt["intervals"] = Intervals.fit(errors, answers.spread, wanted.coverage, unit=unit)
    if answers.closeness is not None:
        with one_blas_thread():
            features, sizes = (answers.fractions, answers.closeness), teacher.class_sizes
            learnt["calibration"] = calibration = Calibration.fit(*features, rows.label, sizes)
        if wanted.coverage:
            learnt["sets"] = ClassSets.fit(calibration(*features), rows.label, wanted.coverage, sizes, unit=unit)
    return replace(model, learnt=learnt, calibrates=wanted.calibrate)


class Decisions(NamedTuple):
    """What a model of classes says of a batch, once it has applied what it has learnt."""

    predicted: Array
    """Each row's class, or -1 if it is undecided."""
    probabilities: Probabilities
    """Calibrated if the model `calibrates`, and else the fractions of the vote."""
    calibrated: Probabilities | None
    """What its sets of classes go by, if it has a calibration."""


def decide(model: Model, answers: Answers) -> Decisions:
    """Apply a model's calibration to its votes. If it `calibrates`, the predicted class is the likeliest."""
    calibration = model.learnt.get("calibration") if answers.closeness is not None else None
    calibrated = calibration(answers.fractions, answers.closeness) if calibration else None
    if calibrated is None or not model.calibrates:
        return Decisions(answers.predicted, Probabilities.of_votes(answers.fractions), calibrated)
    return Decisions(np.where(answers.predicted < 0, -1, calibrated.likeliest(answers.predicted)), *[calibrated] * 2)


def held_out_answers(
    model: Model, with_features: bool, running: Running, progress: Progress | None
) -> tuple[Answers, Examples, Array | None]:
    """Return the answers for some training rows, those rows, and their groups if they have any."""
    settings = model.members[0].settings
    data = StudyData(model.train, None, settings, Origin(), quiet=True)
    keep_copies_apart(data, settings, running, whole_folds=True)
    train, counted = model.train.with_roles(**data.train.roles), data.copy_variables.get("counted", True)
    voters, at = _held_out_rows(train, counted, max(member.k for member in model.members), settings.seed)
    log.info(
        "Predicting %s training rows too, each %s, to learn how far answers can be trusted.",
        f"{len(at):,}",
        _who_votes(model.train) + " and without its copies" * ("copies" in data.resolved),
    )
    rows = voters.take(at)
    answers = answer(replace(model, train=voters), rows, running, progress, with_features)
    return answers, rows, None if train.group is None else train.group[at]


def _held_out_rows(train: Examples, counted: Array | bool, k: int, seed: int) -> tuple[Examples, Array]:
    """Return the rows with the roles that decide who votes, and the positions of the `counted` ones to predict.

    A row gets no vote from itself, its copies, its group or its fold. With times, only earlier rows vote, and only the
    later half is predicted, which is the more like the future.
    """
    unit = np.arange(len(train), dtype=np.int32) if train.group is None else train.group
    apart = unit if train.fold is None else train.fold
    train = train.with_roles(group=apart, fold=None)
    voters = len(train) - np.bincount(apart)[apart] if train.time is None else count_earlier(train, train)
    if not len(rows := np.flatnonzero((voters >= k) & counted)):
        raise EverykError(
            f"{option('calibrate')}, {option('coverage')} and {option('novelty')} try k={k} on the rows of "
            f"{train.name} themselves, and none has more than {voters.max()} rows that may vote for it. "
            f"Give a smaller {option('k')}, or more rows."
        )
    if train.time is not None:
        rows = rows[train.time[rows] >= np.median(train.time[rows])]
    if len(rows) > CALIBRATION_ROWS:
        rows = np.sort(np.random.default_rng(seed).choice(rows, CALIBRATION_ROWS, replace=False))
    return train, rows


def _who_votes(train: Examples) -> str:
    others = "other folds" if train.fold is not None else "other groups" if train.group is not None else None
    if train.time is not None:
        return "with the votes of earlier rows" + f" of {others}" * bool(others)
    return f"with the votes of {others}" if others else "without its own vote"
