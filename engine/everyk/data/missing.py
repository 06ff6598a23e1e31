"""The values that mean missing in some columns and not in others: codes such as -999, and words such as `NA`."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from everyk.arrays import Array, Matrix, SparseRows
from everyk.data.matrices import map_rows
from everyk.data.table import quote_few
from everyk.errors import option
from everyk.options.reading import Reading
from everyk.search.threads import read_row_ranges

if TYPE_CHECKING:
    from everyk.metrics.transform import Extent

NINES = re.compile(r"-9|-?99+[78]?(\.(9+|25))?|-9\.9+|-32768|32767|65535|-?[\d.]+e\+[23]\d")
"""The customary codes: nines, the limits of 16-bit integers, and the huge fill values of scientific formats."""
ROUND = re.compile(r"-\d+|[1-9]00+|(?P<digit>\d)(?P=digit){2,}")
"""Numbers that are used as codes, but are as often real values."""
_CODE = re.compile(f"{NINES.pattern}|{ROUND.pattern}")
FAR_BELOW, FAR_ABOVE, ROUND_FAR_ABOVE = 1, 3, 10
"""How many times the range of the other values a code lies from them. Real values often have a long upper tail."""
LEAST_GAP = 9
LEAST_VALUES, LEAST_ROWS, LEAST_FRACTION = 10, 3, 0.01
"""A round number is a code only among this many other values, and in this many rows and this fraction of them."""
GATHERED_CELLS = 1 << 24
"""Columns that may hold a code are read whole, and so many cells of them at a time."""
COMPARED_ROWS = 8192
"""A column is read whole only if one of its ends lies far from the values of its first so many rows."""
FEW_COLUMNS = 32
"""NumPy finds the ends of fewer columns several times as fast if each column lies in one piece."""
YES_OR_NO = {"yes", "no", "y", "n", "true", "false"}
SALES_REGIONS = {"EU", "EMEA", "APAC", "LATAM"}


def kept_values(reading: Reading, attrs: Mapping[Any, Any]) -> tuple[str, ...]:
    """Return `keep_values`, with those that `load` left in the `attrs` of a DataFrame or a Series."""
    return (*reading.keep_values, *attrs.get("keep_values", ()))


def find_missing_codes(values: Array, kept: Sequence[str]) -> tuple[float, ...]:
    """Return the numbers that stand for a missing value in a column, unless they are `kept`."""
    codes: list[float] = []
    values = values[np.isfinite(values)]
    while len(values) and (found := _codes_at(values.min(), values) or _codes_at(values.max(), values)):
        codes += found
        values = values[~np.isin(values, found)]
    if codes and kept:
        real = np.asarray(pd.to_numeric(pd.Series(kept), errors="coerce"), values.dtype)
        codes = [code for code in codes if code not in real]
    return tuple(codes)


def find_codes_by_column(
    blocks: Callable[[Any], Iterator[Array]], rows: int, kept: Sequence[str], extent: "Extent | None"
) -> dict[int, tuple[float, ...]]:
    """Return the missing codes of those columns that have any, by position.

    `blocks` yields all rows of the columns that an index picks. Every row counts, so their order does not. If the
    columns' `extent` is known, only those that may hold a code are read.
    """
    first = next(passing := blocks(slice(None)))
    ends, some = first[:1], first[:COMPARED_ROWS]
    if extent:
        ends = np.where(extent.present, [extent.least, extent.greatest], np.nan)
    else:
        for block in chain([first], passing):
            ends = _ends(np.vstack([ends, *read_row_ranges(partial(_ends, block), *block.shape)]))
    suspects = [at for at, pair in enumerate(ends.T.tolist()) if any(_may_be_code(end, some[:, at]) for end in pair)]
    codes, step = dict[int, tuple[float, ...]](), max(1, GATHERED_CELLS // rows)
    for chosen in (suspects[start : start + step] for start in range(0, len(suspects), step)):
        columns = zip(chosen, np.concatenate([*blocks(chosen)]).T, strict=True)
        codes |= {at: found for at, values in columns if (found := find_missing_codes(values, kept))}
    return codes


def _ends(block: Array, start: int = 0, stop: int | None = None) -> Array:
    """Return the least and the greatest value of each column, in a range of rows."""
    rows = np.asfortranarray(block[start:stop]) if block.shape[1] < FEW_COLUMNS else block[start:stop]
    return np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)])


def _may_be_code(end: float, some: Array) -> bool:
    """Tell whether the end of a column may be a code. It is none if it lies close to just `some` of the values."""
    if not _CODE.fullmatch(_spell(end)):
        return False
    rest = some[np.abs(some.astype(float) - end) > max(2, abs(end) * 1e-6)].astype(float)
    return not len(rest) or end < 0 <= rest.min() or bool(np.abs(rest - end).min() > np.ptp(rest))


def _codes_at(end: Any, values: Array) -> list[float]:
    """Return the codes at one end of a column, which is its least or its greatest value."""
    if not _CODE.fullmatch(text := _spell(end)):
        return []
    is_nines = bool(NINES.fullmatch(text))
    # Surveys give each reason for a missing answer its own code, such as 997, 998 and 999.
    is_code = np.isin(values, end - np.sign(end) * np.arange(3 if is_nines else 1, dtype=values.dtype))
    rest, count = values[~is_code].astype(float), int(is_code.sum())
    if not len(rest) or not (span := np.ptp(rest)):
        return []
    gap = rest.min() - float(end) if end < 0 else float(end) - rest.max()
    if gap < LEAST_GAP:
        return []
    if end > 0:
        is_far = count > 1 and gap > span * (FAR_ABOVE if is_nines else ROUND_FAR_ABOVE)
    else:
        # The only negative value of a column need not lie beyond its whole range.
        is_far = gap > span * FAR_BELOW or (rest.min() >= 0 and 4 * gap > np.ptp(np.quantile(rest, [0.25, 0.75])))
    if is_far and not is_nines:
        is_far = count >= max(LEAST_ROWS, LEAST_FRACTION * len(values)) and len(np.unique(rest)) >= LEAST_VALUES
    return np.unique(values[is_code]).tolist() if is_far else []


def without_codes(values: Array, codes: Sequence[float]) -> Array:
    """Return floats with NaN in place of the codes. A code such as -99.9 is found in floats of either width."""
    if not codes:
        return values
    with np.errstate(over="ignore"):
        is_code = np.isin(values.astype(np.float32, copy=False), np.array(codes, np.float32))
    return np.where(is_code, np.nan, values)


def matrix_without_codes(matrix: Matrix, codes: Mapping[int, Sequence[float]]) -> Matrix:
    """Return a matrix in the same form, with NaN in place of each column's codes. The given one is not changed."""
    if not codes:
        return matrix
    if isinstance(matrix, SparseRows):
        value = matrix.value.copy()
        for at, column_codes in codes.items():
            value[matrix.column == at] = without_codes(value[matrix.column == at], column_codes)
        return replace(matrix, value=value)

    def change(rows: Array) -> Array:
        for at, column_codes in codes.items():
            rows[:, at] = without_codes(rows[:, at], column_codes)
        return rows

    return map_rows(matrix, change)


def missing_codes_note(codes: Mapping[str, Sequence[float]]) -> str:
    """Return the note that these columns' codes are read as missing."""
    listed = ",".join(dict.fromkeys(_spell(code) for column in codes.values() for code in column))
    return (
        f"Read {listed} as missing in {quote_few(codes)}, far outside the other values. "
        f"If it is a real value, give {option('keep_values', listed, bare=True)}."
    )


def _spell(number: Any) -> str:
    """Write a number so that it looks the same in float32 and float64."""
    return f"{float(number):.15g}" if float(number).is_integer() and abs(float(number)) < 1e15 else f"{number:.7g}"


def is_na_a_name(others: Collection[str]) -> bool:
    """Tell whether `NA` is one of a column's abbreviations, as beside `EU` and `AS`, or `Gd` and `Ex`."""
    short = [name for name in others if len(name) == 2 and name.isalpha() and not name.islower()]
    return not SALES_REGIONS.isdisjoint(others) or (2 * len(short) > max(2, len(others)) and not is_yes_or_no(others))


def is_yes_or_no(names: Iterable[str]) -> bool:
    return {name.casefold() for name in names} <= YES_OR_NO
