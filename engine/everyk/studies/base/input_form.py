"""Bringing rows into the form in which they are searched, and refusing those that the metric cannot take.

Each metric says what it `takes`, such as numbers, bits or places, and each of those has a function here. Sparse rows
stay sparse only if that pays and the options allow it. The result is the same either way.
"""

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
from everyk.errors import EverykError, option
from everyk.metrics.distances import metric_named
from everyk.metrics.sparse_distances import SPARSE_METRICS
from everyk.options.studies import StudyOptions
from everyk.studies.base.pairwise import matrix_kind, square_corner
from everyk.studies.base.profile import LARGEST, empty_rows_error

NAME_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
"""A word of a name such as `pickupLon`, `lon1` or `GPS_LON`."""
LONGITUDE_SCORES = {
    r".*(lons?|lngs?|longs?|longt?it.*)|längengrad": 2,
    "x": 1,
    r".*(lats?|latt?it.*)|breitengrad": -2,
    "y": -1,
}
"""How strongly each word speaks for a longitude, and against a latitude."""
FEW_PLACES = 20
"""Fewer places than this may lie around 0 degrees north and east as an example."""
FIRST_ROWS = 200
"""The rows by which packed bits are recognised."""


def in_metric_form(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    """Return training rows, or later ones, in the form that the metric takes. Refuse what it cannot take."""
    return _FORMS[metric_named(settings.metric).takes](examples, settings, training)


def _as_numbers(examples: Examples, settings: StudyOptions, training: bool, remedy: str = "another metric") -> Examples:
    if nominal := non_boolean_columns(examples):
        raise EverykError(
            f"{settings.metric} takes numeric columns only, and {examples.name} has the nominal "
            f"column{'s' * (len(nominal) > 1)} {quote_few(nominal)}. Use {option('drop')} or {remedy}."
        )
    return booleans_as_numbers(examples)


def _as_varied_numbers(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    """Check the rows for `correlation`, which a constant row does not have."""
    examples = _as_numbers(examples, settings, training)
    if settings.scale not in ("auto", "none"):  # Which rows are constant then depends on the training rows.
        return examples
    constant = examples.row[np.concatenate([(piece == piece[:, :1]).all(axis=1) for piece in pieces(examples.values)])]
    if not len(constant):
        return examples
    if settings.empty_rows == "keep":
        note = f"Constant rows, each 1 away from every other row: {len(constant):,}."
        return replace(examples, notes=(*examples.notes, note))
    fault = f"{_name_of(examples, training)} is constant, so it has no correlation"
    raise empty_rows_error(fault, constant, len(examples))


def _as_bits(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    examples = _as_numbers(examples, settings, training, "hamming, which takes categories")
    examples = _check_range(
        examples, training, -np.inf, np.inf, "tanimoto takes no gaps. Fill them in, or use hamming."
    )
    if not training:
        return examples
    head = examples.values[:FIRST_ROWS]
    values = np.unique(head.value if isinstance(head, SparseRows) else head)
    if np.isin(values, (0, 1)).all():
        return examples
    # However few bits are set, each place in a byte has its turn.
    if np.isin(values, np.arange(256)).all() and np.isin(2 ** np.arange(8), values).all():
        raise EverykError(
            f"{examples.name} looks like bits packed into bytes, and tanimoto would take each byte for one bit. Unpack "
            "them with numpy.unpackbits(X, axis=1); or, if they are counts, give X > 0."
        )
    return replace(examples, notes=(*examples.notes, "Under tanimoto, every value but 0 counts as 1."))


def _as_places(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    """Check the rows for `haversine`, and swap the columns if their names say that longitude comes first."""
    examples, names = _as_numbers(examples, settings, training, option("id")), examples.columns.names
    if len(names) != 2:
        raise EverykError(
            f"haversine takes two columns, latitude and longitude, and {examples.name} has {len(names):,}: "
            f"{quote_few(names)}. Leave any others out with {option('drop')} or {option('id')}."
        )
    if _longitude_score(names[0]) - _longitude_score(names[1]) >= 2:
        note = f"By their names, {names[1]!r} is the latitude and {names[0]!r} the longitude. If not, rename them."
        examples = replace(examples, notes=(*examples.notes, note))
        matrix, columns = examples.values, replace(examples.columns, numeric=names[::-1])
        swapped = Streamed(matrix.shape, matrix.dtype, lambda start, stop: matrix[start:stop][:, ::-1])
        examples = replace(examples, values=swapped[:] if isinstance(matrix, np.ndarray) else swapped, columns=columns)
    rule = "haversine takes a latitude within 90 degrees of 0, and then a longitude within 360, with no gaps."
    examples = _check_range(examples, training, np.array([-90, -360]), np.array([90, 360]), rule)
    are_small = ((np.abs(piece) <= (math.pi / 2, 2 * math.pi)).all() for piece in pieces(examples.values))
    if training and len(examples) >= FEW_PLACES and all(are_small):
        raise EverykError(
            f"haversine takes degrees, and {examples.name} looks like radians. Convert it with numpy.degrees. If the "
            "places do lie off West Africa, add 10 to each longitude, which changes no distance."
        )
    return examples


def _longitude_score(name: str) -> int:
    words = [word.lower() for word in NAME_WORD.findall(name)]
    return sum(
        score for pattern, score in LONGITUDE_SCORES.items() if any(re.fullmatch(pattern, word) for word in words)
    )


def _as_distances(examples: Examples, settings: StudyOptions, training: bool) -> Examples:
    """Check the rows for `precomputed`, and drop the warnings that took their columns for features."""
    names, n = examples.columns.names, len(examples) + examples.unlabelled + examples.incomplete
    if nominal := examples.columns.nominal:
        raise EverykError(
            f"precomputed takes distances only, and {examples.name} has the nominal column {quote_few(nominal, 1)}. "
            f"If it names the rows, give it to {option('id')}."
        )
    if training and len(names) != n:
        raise EverykError(
            f"precomputed takes a square matrix of the training rows' distances, and {examples.name} has {n:,} rows "
            f"and {len(names):,} columns of features. Other rows' distances to them go in the test set or the queries."
        )
    if training and matrix_kind(square_corner(examples)) == "similarities":
        raise EverykError(
            f"{examples.name} looks like similarities, and precomputed takes distances. Give 1 - similarity, or the "
            "like. If they are distances, set the diagonal to 0."
        )
    if training and examples.id is not None:
        ids, headers = [str(each) for each in examples.id.tolist()], [names[row] for row in examples.row]
        has_header = examples.columns.kinds and names[0] != "0"
        if has_header and ids != headers and set(ids) <= set(names):
            raise EverykError(
                f"The columns of {examples.name} name its rows in another order. Put both in the same order."
            )
    about_features = set(column_warnings(examples)) if examples.warnings else set()
    examples = replace(examples, warnings=tuple(each for each in examples.warnings if each not in about_features))
    rule = (
        f"A distance must be a number from 0 to {LARGEST:g}. If rounding has put some below 0, use .clip(0); "
        "give rows that are not connected a large distance."
    )
    return _check_range(examples, training, 0, LARGEST, rule)


_FORMS: dict[str, Callable[[Examples, StudyOptions, bool], Examples]] = {
    "any columns": lambda examples, settings, training: examples,
    "numbers": _as_numbers,
    "varied numbers": _as_varied_numbers,
    "bits": _as_bits,
    "places": _as_places,
    "distances": _as_distances,
}


def _check_range(
    examples: Examples, training: bool, least: Array | float, greatest: Array | float, rule: str
) -> Examples:
    """Refuse a missing value, or one outside the limits. Rows that are not in memory are checked as they are read."""
    matrix, least, greatest = examples.values, np.asarray(least, float), np.asarray(greatest, float)

    def refuse(row: int, column: int, value: float) -> NoReturn:
        sign = "negative, " if value < 0 and not least.any() else ""
        what = "missing (NaN)" if math.isnan(value) else f"{sign}{value:g}"
        raise EverykError(
            f"In {_name_of(examples, training)}, column {examples.columns.names[column]!r}, "
            f"row {examples.row[row]} is {what}. {rule}"
        )

    def read(start: int, stop: int) -> Array:
        rows, axis = matrix[start:stop], 0 if least.ndim else None
        if np.all(least <= rows.min(axis)) and np.all(rows.max(axis) <= greatest):
            return rows
        row, column = np.unravel_index(((least <= rows) & (rows <= greatest)).argmin(), rows.shape)
        refuse(start + int(row), int(column), float(rows[row, column]))

    if isinstance(matrix, SparseRows):
        if len(outside := np.flatnonzero(~((least <= matrix.value) & (matrix.value <= greatest)))):
            at = outside[0]
            refuse(matrix.row[at], matrix.column[at], float(matrix.value[at]))
        return examples
    if not isinstance(matrix, np.ndarray):
        return replace(examples, values=Streamed(matrix.shape, matrix.dtype, read))
    read(0, len(examples))
    return examples


def _name_of(examples: Examples, training: bool) -> str:
    return examples.name if training else "the new rows"


def refuse_sparse_distances(examples: Examples, settings: StudyOptions) -> Examples:
    """Return the examples, unless they are distances that were read as sparse rows, which keep no zeros."""
    if isinstance(examples.values, SparseRows) and metric_named(settings.metric).takes == "distances":
        raise EverykError(
            f"{examples.name} is sparse, and precomputed would read what it leaves out as distances of 0. If it lists "
            "each row's neighbours, give the matrix to from_neighbours or to an estimator; else write it out."
        )
    return examples


def sparse_or_dense(train: Examples, settings: StudyOptions, scale: str) -> Examples:
    """Return the training rows, made dense if they have many entries or if the study cannot keep them sparse."""
    if not isinstance(rows := refuse_sparse_distances(train, settings).values, SparseRows):
        return train
    if rows.width <= limits.COLUMNS and not is_sparse_enough(rows.entries, len(rows), rows.width):
        return as_dense(train)
    if (obstacle := _why_not_sparse(rows, len(train.columns.numeric), settings, scale)) is None:
        return train
    cause, remedy = obstacle
    if rows.width > limits.COLUMNS:
        raise EverykError(
            f"{train.name} cannot stay sparse, as {cause}; and with {rows.width:,} columns it is too wide to be "
            f"written out (the limit is {limits.COLUMNS:,}). {remedy}"
        )
    size = format_bytes(len(rows) * rows.width * rows.dtype.itemsize)
    note = f"The sparse rows are written out, which takes {size} and is slower, as {cause}. {remedy}"
    return replace(as_dense(train), notes=(*train.notes, note))


def _why_not_sparse(rows: SparseRows, numeric: int, settings: StudyOptions, scale: str) -> tuple[str, str] | None:
    """Return why the rows cannot stay sparse and what the user can do, or None if they can."""
    if settings.metric not in SPARSE_METRICS:
        return f"{settings.metric} has no sparse form", f"These metrics have one: {', '.join(SPARSE_METRICS)}."
    if settings.dense_because:
        return settings.dense_because, "Reduce the columns first, as with a truncated SVD."
    if settings.missing != "impute":
        return f"missing={settings.missing} has no sparse form", f"Leave {option('missing')} out."
    if scale in ("rank", "robust"):
        return f"scale={scale} has no sparse form", f"Choose another {option('scale')}."
    unscaled = option("scale", "none", bare=True)
    if settings.weights:
        return "weights have no sparse form", f"Multiply the columns by them instead, and give {unscaled}."
    if metric_named(settings.metric).unit_rows:  # Other metrics scale only differences, which moves no zero.
        if scale == "standard":
            return "scale=standard moves the zeros, and angles depend on that", f"Give {unscaled}."
        if scale == "minmax" and (rows.column[rows.value < 0] < numeric).any():
            return "scale=minmax moves the zeros of columns with negative values", f"Give {unscaled}."
    return None
