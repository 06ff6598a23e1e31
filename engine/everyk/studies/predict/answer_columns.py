"""The columns that `predict` returns."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from everyk.arrays import Array
from everyk.data import Examples
from everyk.errors import EverykError
from everyk.execution.process import one_blas_thread
from everyk.studies.predict import Assurance
from everyk.studies.predict.predictor import Predictor
from everyk.studies.predict.record import record_of
from everyk.studies.predict.surroundings import WIDE
from everyk.voting.calibration import Calibration
from everyk.voting.conformal import Coverage, conformity, units_needed

log = logging.getLogger("everyk")


def check_assurance(wanted: Assurance, train: Examples) -> None:
    for option in ("calibrate", "top"):
        if getattr(wanted, option) and train.target_kind == "numbers":
            raise EverykError(
                f"--{option} is for classes, and the target {train.target!r} of {train.name} is read as numbers. "
                "--coverage gives each estimate an interval."
            )


def answer_frame(predictor: Predictor, wanted: Assurance) -> pd.DataFrame:
    train, record, coverage = predictor.data.train, None, None
    reduction = WIDE[train.target_kind].of if wanted.calibrate or wanted.coverage else None
    if wanted.needs_record:
        settings = [own for _, own in predictor.members]
        voting, asked, units = record_of(train, max(own.k[0] for own in settings if own.k), settings[0].seed)
        coverage = _coverage(wanted.coverage, units, train) if wanted.coverage else None
        log.info(
            "Predicting %s training rows too, each %s, to learn how far answers can be trusted.",
            f"{len(asked):,}",
            _how_tried(train),
        )
        record = predictor.on(voting, asked).answers(reduction)
    result = predictor.answers(reduction)
    columns: dict[str, Any] = {name: result[name].values for name in ("example", "id") if name in result.variables}
    if train.target_kind == "numbers":
        columns |= _numbers(result, record, coverage)
    else:
        columns |= _classes(result, record, coverage, wanted, np.bincount(train.label, minlength=train.label_count))
    if record is not None:
        columns["novelty"] = np.searchsorted(np.sort(record.distance), result.distance) / record.sizes["example"]
    return pd.DataFrame({**columns, "distance": result.distance.values})


def _how_tried(train: Examples) -> str:
    others = "other folds" if train.fold is not None else "other groups" if train.group is not None else None
    if train.time is not None:
        return "with the votes of earlier rows" + f" of {others}" * bool(others)
    return f"with the votes of {others}" if others else "without its own vote"


def _coverage(share: float, units: int, train: Examples) -> Coverage:
    if units < (needed := units_needed(share)):
        kind = "rows" if train.group is None else "groups"
        counted = "" if train.group is None else ", allowing for their sizes"
        raise EverykError(
            f"coverage={share:g} needs at least {needed:,} {kind} to be tried on, and {train.name} gives {units:,}"
            f"{counted}. Ask for less, or add {kind}."
        )
    return Coverage(share, units)


def _numbers(result: xr.Dataset, record: xr.Dataset | None, coverage: Coverage | None) -> dict[str, Any]:
    estimate = result.estimate.values
    if record is None or coverage is None:
        return {"predicted": estimate}
    errors = record.estimate.values - record.target.values
    margin = coverage.margins(errors, record.spread.values, result.spread.values)
    return {"predicted": estimate, "low": estimate - margin, "high": estimate + margin}


def _classes(
    result: xr.Dataset, record: xr.Dataset | None, coverage: Coverage | None, wanted: Assurance, sizes: Array
) -> dict[str, Any]:
    classes, predicted, shares = result.class_name.values.tolist(), result.predicted.values, result.probability.values
    if undecided := np.count_nonzero(predicted < 0):
        log.warning(
            "%d rows are undecided, and have no prediction. --vote-ties first decides every tied vote.", undecided
        )
    if record is not None and wanted.calibrate:
        with one_blas_thread():
            shares = Calibration.fit(*_evidence(record), record.label.values, sizes)(*_evidence(result))
    columns = {"predicted": pd.Categorical.from_codes(predicted, classes)}
    if wanted.top:
        columns |= _leading(shares, predicted, classes, wanted.top)
    else:
        columns |= {f"p_{name}": share for name, share in zip(classes, shares.T, strict=True)}
    if record is None or coverage is None:
        return columns
    fit = conformity(*_evidence(result))
    row, member = coverage.sets(conformity(*_evidence(record)), record.label.values, fit, predicted).nonzero()
    names = np.array(classes, object)[member[np.lexsort((-fit[row, member], member != predicted[row], row))]]
    sets = [own.tolist() for own in np.split(names, np.flatnonzero(np.diff(row)) + 1)]
    return columns | {"set": pd.Series(sets, dtype=object)}


def _evidence(result: xr.Dataset) -> tuple[Array, Array]:
    return result.probability.values, result.closeness.values


def _leading(shares: Array, predicted: Array, classes: list[Any], top: int) -> dict[str, Any]:
    """Each row's likeliest classes. Of equals the predicted one comes first, and one without a share is left blank."""
    rows, left, columns = np.arange(len(shares)), shares.copy(), dict[str, Any]()
    for place in range(1, min(top, len(classes)) + 1):
        most = left.max(axis=1)
        best = np.where((predicted >= 0) & (left[rows, predicted] == most), predicted, left.argmax(axis=1))
        columns[f"top{place}"] = pd.Categorical.from_codes(np.where(most > 0, best, -1), pd.Index(classes))
        columns[f"p_top{place}"] = most
        left[rows, best] = -1
    return columns
