"""The table that `predict` returns, with calibrated probabilities, conformal sets and novelty on request.

Those three are learnt from a calibration set: training rows that are each predicted as if they were new.
"""

import logging
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.data.examples import Examples
from everyk.data.table import quote_few
from everyk.errors import EverykError, option
from everyk.execution.process import one_blas_thread
from everyk.execution.splits import count_earlier
from everyk.studies.base.copies import keep_copies_apart
from everyk.studies.base.data import StudyData
from everyk.studies.predict import Assurance
from everyk.studies.predict.steps import ClassesWithCloseness, NumbersWithSpread, Predictor
from everyk.voting.uncertainty import Calibration, Coverage, conformity, units_needed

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


def answer_frame(predictor: Predictor, wanted: Assurance) -> pd.DataFrame:
    """Predict the batch, and return a row for each of its rows."""
    train, calibration, coverage = _rows_before_batch(predictor.data), None, None
    with_features = NumbersWithSpread if train.target_kind == "numbers" else ClassesWithCloseness
    reduction = with_features.of if wanted.calibrate or wanted.coverage else None
    if wanted.needs_calibration_set:
        settings = [member for _, member in predictor.members]
        data = StudyData(train, None, settings[0], predictor.data.origin, quiet=True)
        keep_copies_apart(data, settings[0], predictor.running, whole_folds=True)
        voters, held_out, units = _calibration_set(
            data, max(each.k[0] for each in settings if each.k), settings[0].seed
        )
        coverage = _coverage(wanted.coverage, units, train) if wanted.coverage else None
        log.info(
            "Predicting %s training rows too, each %s, to learn how far answers can be trusted.",
            f"{len(held_out):,}",
            _who_votes(train) + " and without its copies" * ("copies" in data.resolved),
        )
        calibration = predictor.on(voters, held_out).answers(reduction)
    result = predictor.answers(reduction)
    columns: dict[str, Any] = {name: result[name].values for name in ("example", "id") if name in result.variables}
    if train.target_kind == "numbers":
        columns |= _number_columns(result, calibration, coverage)
    else:
        sizes = np.bincount(train.label, minlength=train.label_count)
        columns |= _class_columns(result, calibration, coverage, wanted, sizes)
    if calibration is not None:
        nearer = np.searchsorted(np.sort(calibration.distance), result.distance)
        columns["novelty"] = nearer / calibration.sizes["example"]
    return _without_answers(pd.DataFrame({**columns, "distance": result.distance.values}), predictor.blank)


def _rows_before_batch(data: StudyData) -> Examples:
    """Return the training rows that are earlier than every new row. If none is, the prediction will be refused."""
    train, batch = data.train, data.evaluated
    if not data.timed or train.time is None or batch.time is None:
        return train
    earlier = np.flatnonzero(train.time < batch.time.min())
    return train.take(earlier) if len(earlier) else train


def _without_answers(table: pd.DataFrame, blank: Array) -> pd.DataFrame:
    """Empty the answers of the rows that have no feature. They would be those of an imputed row."""
    if len(blank):
        remedy = option("missing", "category", bare=True)
        log.info("New rows without any feature get no answer: %s. %s answers them.", quote_few(blank.tolist()), remedy)
        is_blank = table["example"].isin(blank)
        for name in table.columns.difference(["example", "id", "set"]):
            table[name] = table[name].mask(is_blank)
        if "set" in table:
            table["set"] = [[] if empty else names for empty, names in zip(is_blank, table["set"], strict=True)]
    return table


def _calibration_set(data: StudyData, k: int, seed: int) -> tuple[Examples, Examples, int]:
    """Return the rows that vote, the rows that are predicted, and how many independent rows or groups those amount to.

    A row gets no vote from itself, its copies, its group or its fold. With times, only earlier rows vote, and only the
    later half is predicted, which is the more like the future.
    """
    train = data.train
    unit = np.arange(len(train), dtype=np.int32) if train.group is None else train.group
    apart = unit if train.fold is None else train.fold
    train = train.with_roles(group=apart, fold=None)
    voters = len(train) - np.bincount(apart)[apart] if train.time is None else count_earlier(train, train)
    if not len(rows := np.flatnonzero((voters >= k) & data.copy_variables.get("counted", True))):
        raise EverykError(
            f"{option('calibrate')}, {option('coverage')} and {option('novelty')} try k={k} on the rows of "
            f"{train.name} themselves, and none has more than {voters.max()} rows that may vote for it. "
            f"Give a smaller {option('k')}, or more rows."
        )
    if train.time is not None:
        rows = rows[train.time[rows] >= np.median(train.time[rows])]
    if len(rows) > CALIBRATION_ROWS:
        rows = np.sort(np.random.default_rng(seed).choice(rows, CALIBRATION_ROWS, replace=False))
    sizes = np.bincount(unit[rows]).astype(float)  # Unequal groups count for less: Kish's effective sample size.
    return train, train.take(rows), round(float(sizes.sum() ** 2 / (sizes**2).sum()))


def _who_votes(train: Examples) -> str:
    others = "other folds" if train.fold is not None else "other groups" if train.group is not None else None
    if train.time is not None:
        return "with the votes of earlier rows" + f" of {others}" * bool(others)
    return f"with the votes of {others}" if others else "without its own vote"


def _coverage(share: float, units: int, train: Examples) -> Coverage:
    if units < (needed := units_needed(share)):
        kind, allowance = ("rows", "") if train.group is None else ("groups", ", allowing for their sizes")
        raise EverykError(
            f"coverage={share:g} needs at least {needed:,} {kind} to be tried on, and {train.name} gives {units:,}"
            f"{allowance}. Ask for less, or add {kind}."
        )
    return Coverage(share, units)


def _number_columns(result: xr.Dataset, calibration: xr.Dataset | None, coverage: Coverage | None) -> dict[str, Any]:
    estimate = result.estimate.values
    if calibration is None or coverage is None:
        return {"predicted": estimate}
    errors = calibration.estimate.values - calibration.target.values
    margin = coverage.margins(errors, calibration.spread.values, result.spread.values)
    return {"predicted": estimate, "low": estimate - margin, "high": estimate + margin}


def _class_columns(
    result: xr.Dataset, calibration: xr.Dataset | None, coverage: Coverage | None, wanted: Assurance, sizes: Array
) -> dict[str, Any]:
    classes, predicted = result.class_name.values.tolist(), result.predicted.values
    probability = result.probability.values
    if undecided := np.count_nonzero(predicted < 0):
        remedy = option("vote_ties", "first", bare=True)
        log.info("%d rows are undecided, and have no prediction. %s decides every tied vote.", undecided, remedy)
    if calibration is not None and wanted.calibrate:
        with one_blas_thread():
            probability = Calibration.fit(*_features(calibration), calibration.label.values, sizes)(*_features(result))
    columns = {"predicted": pd.Categorical.from_codes(predicted, classes)}
    if wanted.top:
        columns |= _top_classes(probability, predicted, classes, wanted.top)
    else:
        columns |= {f"p_{name}": column for name, column in zip(classes, probability.T, strict=True)}
    if calibration is None or coverage is None:
        return columns
    scores = conformity(*_features(result))
    row, member = coverage.sets(
        conformity(*_features(calibration)), calibration.label.values, scores, predicted
    ).nonzero()
    best_first = np.lexsort((-scores[row, member], member != predicted[row], row))
    sets = np.split(np.array(classes, object)[member[best_first]], np.flatnonzero(np.diff(row)) + 1)
    return columns | {"set": pd.Series([names.tolist() for names in sets], dtype=object)}


def _features(result: xr.Dataset) -> tuple[Array, Array]:
    return result.probability.values, result.closeness.values


def _top_classes(probability: Array, predicted: Array, classes: list[Any], top: int) -> dict[str, Any]:
    """List each row's likeliest classes. The predicted class wins a tie, and a class of probability 0 is left blank."""
    rows, left, columns = np.arange(len(probability)), probability.copy(), dict[str, Any]()
    for place in range(1, min(top, len(classes)) + 1):
        most = left.max(axis=1)
        best = np.where((predicted >= 0) & (left[rows, predicted] == most), predicted, left.argmax(axis=1))
        columns[f"top{place}"] = pd.Categorical.from_codes(np.where(most > 0, best, -1), pd.Index(classes))
        columns[f"p_top{place}"] = most
        left[rows, best] = -1
    return columns
