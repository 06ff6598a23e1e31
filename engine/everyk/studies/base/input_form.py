"""What each metric accepts as its input, and the signs that rows were meant for another."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

import numpy as np
from dask.utils import format_bytes

from everyk.arrays import Array, SparseRows, pieces
from everyk.data import Examples, limits
from everyk.data.examples import as_dense, booleans_as_numbers, non_boolean_columns
from everyk.data.input_warnings import column_warnings
from everyk.data.matrices import Streamed, is_sparse_enough
from everyk.data.table import quote_few
from everyk.errors import EverykError
from everyk.metrics.metric import metric_named
from everyk.metrics.sparse_sums import SPARSE_METRICS
from everyk.options.studies import StudyOptions
from everyk.studies.base.profile import LARGEST
from everyk.studies.local_k import LocalK
from everyk.studies.tune import Tune

LATITUDE = re.compile(r"(.*[\W_])?(y|lat)([\W_].*)?|.*latitude.*", re.IGNORECASE)
LONGITUDE = re.compile(r"(.*[\W_])?(x|lon|lng|long)([\W_].*)?|.*longitude.*", re.IGNORECASE)


def in_metric_form(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    """Training rows or later ones, in the form that the metric takes. Refuses what does not suit it."""
    return SUITED[metric_named(settings.metric).takes](examples, settings, training)


def _numbers(examples: Examples, settings: StudyOptions, training: bool, remedy: str = "another metric") -> Examples:
    if nominal := non_boolean_columns(examples):
        raise EverykError(
            f"{settings.metric} takes numeric columns only, and {examples.name} has the nominal "
            f"column{'s' * (len(nominal) > 1)} {quote_few(nominal)}. Use --drop or {remedy}."
        )
    return booleans_as_numbers(examples)


def _varied_numbers(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    examples = _numbers(examples, settings, training)
    if settings.scale not in ("auto", "none"):  # Which rows are constant then depends on the training rows.
        return examples
    constant = examples.row[np.concatenate([(piece == piece[:, :1]).all(axis=1) for piece in pieces(examples.values)])]
    if not len(constant):
        return examples
    if settings.empty_rows == "keep":
        note = f"Constant rows, each 1 away from every other row: {len(constant):,}."
        return replace(examples, notes=(*examples.notes, note))
    others = f"; {len(constant):,} of its {len(examples):,} rows are: {quote_few(constant.tolist())}" * (
        len(constant) > 1
    )
    raise EverykError(
        f"Row {constant[0]} of {_called(examples, training)} is constant, so it has no correlation{others}. Give "
        "--empty-rows keep, which puts such a row 1 away from every other, or remove them, or use another metric."
    )


def _bits(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    examples = _numbers(examples, settings, training, "hamming, which takes categories")
    return _checked(examples, training, -np.inf, np.inf, "tanimoto takes no gaps. Fill them in, or use hamming.")


def _places(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    examples, names = _numbers(examples, settings, training, "--id"), examples.columns.names
    if len(names) != 2:
        raise EverykError(
            f"haversine takes two columns, latitude and longitude, and {examples.name} has {len(names):,}: "
            f"{quote_few(names)}. Leave any others out with --drop or --id."
        )
    if LONGITUDE.fullmatch(names[0]) and LATITUDE.fullmatch(names[1]):
        matrix, columns = examples.values, replace(examples.columns, numeric=names[::-1])
        swapped = Streamed(matrix.shape, matrix.dtype, lambda start, stop: matrix[start:stop][:, ::-1])
        examples = replace(examples, values=swapped[:] if isinstance(matrix, np.ndarray) else swapped, columns=columns)
    rule = "haversine takes a latitude within 90 degrees of 0, and then a longitude within 360, with no gaps."
    return _checked(examples, training, np.array([-90, -360]), np.array([90, 360]), rule)


def _distances(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    names, n = examples.columns.names, len(examples) + examples.unlabelled + examples.undated
    if nominal := examples.columns.nominal:
        raise EverykError(
            f"precomputed takes distances only, and {examples.name} has the nominal column {quote_few(nominal, 1)}. "
            "If it names the rows, give it to --id."
        )
    if training and len(names) != n:
        raise EverykError(
            f"precomputed takes a square matrix of the training rows' distances, and {examples.name} has {n:,} rows "
            f"and {len(names):,} columns of features. Other rows' distances to them go in the test set or the queries."
        )
    if training and examples.id is not None:
        own, theirs = [str(each) for each in examples.id.tolist()], [names[row] for row in examples.row]
        if own != theirs and set(own) <= set(names) and examples.columns.kinds and names[0] != "0":
            raise EverykError(
                f"The columns of {examples.name} name its rows in another order. Put both in the same order."
            )
    of_features = set(column_warnings(examples)) if examples.warnings else set()
    examples = replace(examples, warnings=tuple(each for each in examples.warnings if each not in of_features))
    rule = (
        f"A distance must be a number from 0 to {LARGEST:g}. If rounding has put some below 0, use .clip(0); "
        "give rows that are not connected a large distance."
    )
    return _checked(examples, training, 0, LARGEST, rule)


SUITED: dict[str, Callable[[Examples, StudyOptions, bool], Examples]] = {
    "any columns": lambda examples, settings, training: examples,
    "numbers": _numbers,
    "varied numbers": _varied_numbers,
    "bits": _bits,
    "places": _places,
    "distances": _distances,
}


def _checked(examples: Examples, training: bool, least: Array | float, greatest: Array | float, rule: str) -> Examples:
    """Refuses a gap, or a value outside the limits. Rows that are not in memory are checked as they are read."""
    matrix, least, greatest = examples.values, np.asarray(least, float), np.asarray(greatest, float)

    def refuse(row: int, column: int, value: float) -> NoReturn:
        what = "missing (NaN)" if math.isnan(value) else f"{'negative, ' * (value < 0 and not least.any())}{value:g}"
        raise EverykError(
            f"In {_called(examples, training)}, column {examples.columns.names[column]!r}, "
            f"row {examples.row[row]} is {what}. {rule}"
        )

    def read(start: int, stop: int) -> Array:
        rows, axis = matrix[start:stop], 0 if least.ndim else None
        if np.all(least <= rows.min(axis)) and np.all(rows.max(axis) <= greatest):
            return rows
        row, column = np.unravel_index(((least <= rows) & (rows <= greatest)).argmin(), rows.shape)
        refuse(start + int(row), int(column), float(rows[row, column]))

    if isinstance(matrix, SparseRows):
        for at in np.flatnonzero(~((least <= matrix.value) & (matrix.value <= greatest)))[:1]:
            refuse(matrix.row[at], matrix.column[at], float(matrix.value[at]))
        return examples
    if not isinstance(matrix, np.ndarray):
        return replace(examples, values=Streamed(matrix.shape, matrix.dtype, read))
    read(0, len(examples))
    return examples


def _called(examples: Examples, training: bool) -> str:
    return examples.name if training else "the new rows"


# JOINED Whether sparse rows are searched as they are or written out. The result is the same.


def sparse_or_dense(train: Examples, settings: StudyOptions, scale: str) -> Examples:
    """The training rows, written out if they have many entries or if the study cannot keep them sparse."""
    if not isinstance(rows := train.values, SparseRows):
        return train
    if metric_named(settings.metric).takes == "distances":
        raise EverykError(
            f"{train.name} is sparse, and precomputed would read what it leaves out as distances of 0. "
            "If it lists each row's neighbours, give it to from_neighbours; else write it out."
        )
    if rows.width <= limits.COLUMNS and not is_sparse_enough(rows.entries, len(rows), rows.width):
        return as_dense(train)
    if (obstacle := _obstacle(rows, len(train.columns.numeric), settings, scale)) is None:
        return train
    cause, remedy = obstacle
    if rows.width > limits.COLUMNS:
        raise EverykError(
            f"{train.name} cannot stay sparse, as {cause}; and with {rows.width:,} columns it is too wide to be "
            f"written out (the limit is {limits.COLUMNS:,}). {remedy}"
        )
    size = format_bytes(len(rows) * rows.width * rows.dtype.itemsize)
    warning = f"The sparse rows are written out, which takes {size} and is slower, as {cause}. {remedy}"
    return replace(as_dense(train), warnings=(*train.warnings, warning))


def _obstacle(rows: SparseRows, numeric: int, settings: StudyOptions, scale: str) -> tuple[str, str] | None:
    """Why the rows cannot stay sparse, and what the user can do."""
    if settings.metric not in SPARSE_METRICS:
        return f"{settings.metric} has no sparse form", f"These metrics have one: {', '.join(SPARSE_METRICS)}."
    if isinstance(settings, LocalK):
        return "the predictors of k learn from every column", "Reduce the columns first, as with a truncated SVD."
    if isinstance(settings, Tune):
        return "tuning learns a weight for every column", "Reduce the columns first, as with a truncated SVD."
    if settings.missing != "impute":
        return f"missing={settings.missing} has no sparse form", "Leave --missing out."
    if scale in ("rank", "robust"):
        return f"scale={scale} has no sparse form", "Choose another --scale."
    if settings.weights:
        return "weights have no sparse form", "Multiply the columns by them instead, and give --scale none."
    if metric_named(settings.metric).unit_rows:  # Other metrics scale only differences, which moves no zero.
        if scale == "standard":
            return "scale=standard moves the zeros, and angles depend on that", "Give --scale none."
        if scale == "minmax" and (rows.column[rows.value < 0] < numeric).any():
            return "scale=minmax moves the zeros of columns with negative values", "Give --scale none."
    return None
