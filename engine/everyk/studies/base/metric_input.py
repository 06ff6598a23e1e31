"""What each metric accepts as its input, and the signs that rows were meant for another."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NoReturn

import numpy as np

from everyk.arrays import Array, SparseRows, pieces, written_columns
from everyk.data import Examples
from everyk.data.cautions import column_warnings
from everyk.data.flags import flags_as_numbers, other_than_flags
from everyk.data.streams import Streamed
from everyk.data.table import some
from everyk.errors import EverykError
from everyk.metrics.metric import metric_named
from everyk.metrics.moments import Extent
from everyk.options.studies import StudyOptions
from everyk.studies.base.profile import LARGEST

LATITUDE = re.compile(r"(.*[\W_])?(y|lat)([\W_].*)?|.*latitude.*", re.IGNORECASE)
LONGITUDE = re.compile(r"(.*[\W_])?(x|lon|lng|long)([\W_].*)?|.*longitude.*", re.IGNORECASE)
FEWEST, MOST = 5, 64
"""The rows by which a matrix of distances is recognised. Fewer may look like one by chance."""


def suited(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    """Training rows or later ones, in the form that the metric takes. Refuses what does not suit it."""
    return SUITED[metric_named(settings.metric).takes](examples, settings, training)


def _numbers(examples: Examples, settings: StudyOptions, training: bool, remedy: str = "another metric") -> Examples:
    if nominal := other_than_flags(examples):
        raise EverykError(
            f"{settings.metric} takes numeric columns only, and {examples.name} has the nominal "
            f"column{'s' * (len(nominal) > 1)} {some(nominal)}. Use --drop or {remedy}."
        )
    return flags_as_numbers(examples)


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
    others = f"; {len(constant):,} of its {len(examples):,} rows are: {some(constant.tolist())}" * (len(constant) > 1)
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
            f"{some(names)}. Leave any others out with --drop or --id."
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
            f"precomputed takes distances only, and {examples.name} has the nominal column {some(nominal, 1)}. "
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


def metric_warnings(train: Examples, extent: Extent, settings: StudyOptions) -> Iterator[str]:
    """Signs that the training rows or the options were meant for another metric."""
    takes, least, greatest = metric_named(settings.metric).takes, extent.least, extent.greatest
    if settings.p != 2 and settings.metric != "minkowski":
        yield f"p={settings.p:g} counts only with --metric minkowski, and changes nothing under {settings.metric}."
    if takes == "bits" and not (np.isin(least, (0, 1)).all() and np.isin(greatest, (0, 1)).all()):
        yield (
            f"{train.name} has values other than 0 and 1, and tanimoto counts each as 1. "
            "If they are packed bits, unpack them with numpy.unpackbits."
        )
    if takes == "places" and (np.maximum(-least, greatest) <= (math.pi / 2, math.pi)).all():
        yield f"haversine takes degrees, and {train.name} looks like radians. If so, convert it with numpy.degrees."
    kind = _likeness(_corner(train))
    if takes == "distances" and kind == "similarities":
        yield (
            f"{train.name} looks like similarities: a row's largest value is that for itself. precomputed takes "
            "distances, so give 1 - similarity, or the like."
        )
    if takes != "distances" and kind:
        remedy = "give" if kind == "distances" else "turn them into distances and give"
        yield (
            f"{train.name} looks like a matrix of {kind} between its rows, yet its columns count as features. "
            f"If it is one, {remedy} --metric precomputed."
        )


def _corner(train: Examples) -> Array:
    """The first rows in their own columns, if there is a numeric column for each row, after perhaps an index."""
    spare = len(train.columns.numeric) - len(train) - train.unlabelled - train.undated
    if spare not in (0, 1):
        return np.empty((0, 0))
    return written_columns(train.values[:MOST], spare + train.row[:MOST]).astype(float)


def _likeness(square: Array) -> str | None:
    """`distances` or `similarities`, if the matrix looks like those of some rows to the same rows."""
    n, own = len(square), square.diagonal()
    if n < FEWEST or not np.isfinite(square).all() or np.count_nonzero(square) <= n or np.ptp(square) == 0:
        return None
    near = 1e-3 * float(np.abs(square).max())
    if (np.abs(own) <= near).all() and square.min() >= -near and (square > near).mean() > 0.5:
        return "distances"
    if np.allclose(square, square.T, rtol=0, atol=near) and (own >= square.max(axis=1) - near).mean() > 0.5:
        return "similarities"
    return None
