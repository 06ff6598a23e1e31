"""Whether sparse rows are searched as they are or written out. The result is the same."""

from dataclasses import replace

from dask.utils import format_bytes

from everyk.arrays import SparseRows
from everyk.data import Examples, limits
from everyk.data.sparse import is_sparse_enough, written_out
from everyk.errors import EverykError
from everyk.metrics.metric import metric_named
from everyk.metrics.sparse_sums import SPARSE_METRICS
from everyk.options.studies import StudyOptions
from everyk.studies.local_k import LocalK
from everyk.studies.tune import Tune


def in_best_form(train: Examples, settings: StudyOptions, scale: str) -> Examples:
    """The training rows, written out if they have many entries or if the study cannot keep them sparse."""
    if not isinstance(rows := train.values, SparseRows):
        return train
    if metric_named(settings.metric).takes == "distances":
        raise EverykError(
            f"{train.name} is sparse, and precomputed would read what it leaves out as distances of 0. "
            "If it lists each row's neighbours, give it to from_neighbours; else write it out."
        )
    if rows.width <= limits.COLUMNS and not is_sparse_enough(rows.entries, len(rows), rows.width):
        return written_out(train)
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
    return replace(written_out(train), warnings=(*train.warnings, warning))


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
