"""The column that says when each row happened, as ranks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.data.cells import as_text
from everyk.data.inputs import Input
from everyk.data.table import quote_few
from everyk.errors import EverykError

LATEST = np.int32(np.iinfo(np.int32).max)
"""A rank after all times."""


def time_ranks(inputs: Sequence[Input]) -> dict[int, Array]:
    """By the position of each input that has times: their int32 ranks among the times of all, and -1 for none."""
    columns = {at: _orderable(part.described["time"]) for at, part in enumerate(inputs) if "time" in part.described}
    if not columns:
        return {}
    types = {column.dtype for column in columns.values()}
    if len(types) > 1 or types.pop().kind not in "iuMm":  # Floats would round whole numbers and nanoseconds.
        kinds, values = zip(*(_read(column, inputs[at]) for at, column in columns.items()), strict=True)
        if len(set(kinds) - {None}) > 1:
            raise EverykError(
                f"The times in column {columns[0].name!r} are dates in one set of rows and numbers in the other. "
                "Write them alike."
            )
        columns = dict(zip(columns, map(pd.Series, values), strict=True))
    ranks = pd.factorize(pd.concat(columns.values(), ignore_index=True), sort=True)[0].astype(np.int32)
    return dict(zip(columns, np.split(ranks, np.cumsum(list(map(len, columns.values())))[:-1]), strict=True))


def as_moments(source: Input) -> pd.Series:
    """An input's times as datetimes or numbers, which need no options to be read again."""
    cells = _orderable(source.described["time"])
    if cells.dtype.kind in "iuMm":
        return cells
    kind, values = _read(cells, source)
    return pd.Series(pd.to_datetime(values, unit="D").round("us") if kind == "date" else values, name=cells.name)


def _orderable(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.CategoricalDtype | pd.SparseDtype):
        cells = cells.astype(object)
    cells = cells.infer_objects()
    return cells.dt.to_timestamp() if isinstance(cells.dtype, pd.PeriodDtype) else cells


def _read(cells: pd.Series, source: Input) -> tuple[str | None, Array]:
    """Whether they are `date` or `numeric`, if there are any; and the days or numbers, with NaN for none."""
    parser = source.features.parser
    parsed = parser.parse(cells)
    if parsed.kind == "nominal" and pd.Series(parsed.categories, dtype="str").str.match(r"\d{4}-\d\d").all():
        parsed = parser.parse(cells, "date")  # A feature of months would hold categories.
    if parsed.kind not in ("date", "numeric"):
        raise EverykError(
            f"--time: column {cells.name!r} of {source.table.source} holds values such as "
            f"{quote_few(map(as_text, cells.dropna().iloc[:1]))}, which are not read as dates or numbers. "
            "Give --date-format if they are dates, or number the periods."
        )
    return None if np.isnan(parsed.values).all() else parsed.kind, parsed.values.astype(np.float64)
