"""Text split into cells by Arrow, with the line of each row for messages."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyk.arrays import Array
from everyk.data import limits
from everyk.data.table import positions, some
from everyk.errors import EverykError

BLANK = re.compile(r'[\s,;|"]*')


class Row(NamedTuple):
    above: int
    """The number of lines above it."""
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def used(self) -> int:
        """The number of its cells up to the last that is filled."""
        return next(at + 1 for at in reversed(range(len(self.cells))) if self.cells[at])


def split_rows(lines: list[str], above: int, sep: str, source: str) -> list[Row]:
    """A few rows of any lengths, without the empty ones. Arrow reads one length at a time."""
    text, widths = "\n".join([*lines, ""]), [1]
    found: dict[int, tuple[str, ...]] = {}

    def note(row: Any) -> str:
        if row.actual_columns not in widths:
            widths.append(row.actual_columns)
        return "skip"

    for width in widths:
        columns, numbers = _parse(text, above, sep, width, source, note)
        found |= zip(numbers.tolist(), zip(*(column.to_pylist() for column in columns), strict=True), strict=True)
    rows = []
    for _, cells in sorted(found.items()):
        rows.append(Row(above, [cell.strip().strip('"') for cell in cells]))
        above += 1 + "".join(cells).count("\n")
    return [row for row in rows if any(row.cells)]


def split_cells(text: str, above: int, sep: str, width: int, source: str) -> tuple[list[Any], Array]:
    """The columns without padding and without the empty rows, and the line of each row."""
    columns, lines = _parse(
        text, above, sep, width, source, lambda row: "skip" if BLANK.fullmatch(row.text) else "error"
    )
    columns = [unpadded(column) for column in columns]
    if '"' in text and len(lines) and lines[-1] < text.count("\n"):
        lines = _after_line_breaks(columns, lines, sep, source)
    empty = np.ones(len(lines), bool)
    for column in columns:
        empty &= ~is_filled(column)
        if not empty.any():
            return columns, lines
    return [column.filter(~empty) for column in columns], lines[~empty]


def _parse(
    text: str, above: int, sep: str, width: int, source: str, if_uneven: Callable[[Any], str]
) -> tuple[list[Any], Array]:
    """The columns of the rows that have `width` cells, and those rows' numbers. Any other is a `skip` or an `error`."""
    from pyarrow import csv

    names, uneven = positions(width), []

    def on_uneven(row: Any) -> str:
        uneven.append(row)
        return if_uneven(row)

    try:
        table = csv.read_csv(
            pa.BufferReader(text.encode()),
            csv.ReadOptions(use_threads=False, block_size=2 * limits.LINE_BYTES, skip_rows=above, column_names=names),
            csv.ParseOptions(
                delimiter=sep, newlines_in_values='"' in text, ignore_empty_lines=False, invalid_row_handler=on_uneven
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not uneven or if_uneven(row := uneven[-1]) == "skip":
            raise EverykError(f"{source} cannot be split into cells. Is a quote left open? ({error})") from None
        raise EverykError(
            f"{source}, line {row.number}: {row.actual_columns} cells where the first row has {width}, split at "
            f"{sep!r}: {some([row.text])}. Mend or remove the line, or give --sep or --skip-rows."
        ) from None
    numbers = np.arange(len(table) + len(uneven)) + above + 1
    return table.columns, np.setdiff1d(numbers, [row.number for row in uneven], assume_unique=True)


def _after_line_breaks(columns: list[Any], lines: Array, sep: str, source: str) -> Array:
    """The lines, counting those inside quoted cells. A stray quote makes such a cell of whole rows."""
    breaks, swallowed = np.zeros(len(lines), int), np.zeros(len(lines), bool)
    for column in columns:
        inside, seps = (pc.count_substring(column, mark).to_numpy() for mark in ("\n", sep))
        breaks += inside
        swallowed |= (seps > 1) & (seps == inside * (len(columns) - 1))
    lines += np.cumsum(breaks) - breaks
    if swallowed.any():
        raise EverykError(
            f"{source}, line {lines[swallowed][0]}: a quote is left open and takes in the next rows. Close it."
        )
    return lines


def is_filled(column: Any) -> Array:
    """For each cell of a column of text, or of floats."""
    return np.asarray(column.is_valid() if column.type == pa.float64() else pc.not_equal(column, ""))


def unpadded(column: Any) -> Any:
    """The cells without spaces around them, and without the quotes that those spaces hid from the parser."""
    trimmed = pc.utf8_trim_whitespace(column)
    if trimmed.equals(column):
        return column
    return pc.if_else(pc.starts_with(column, " "), pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"), trimmed)
