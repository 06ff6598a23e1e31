"""Text split into cells, with the line of each row for messages."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from everyk.arrays import Array
from everyk.datasets import limits
from everyk.datasets.readers.layout import BLANK, TextLayout
from everyk.datasets.table import positions, some
from everyk.errors import EverykError


def split_cells(text: str, layout: TextLayout, source: str) -> tuple[list[Any], Array]:
    """The columns without padding and without the empty rows, and the line of each row."""
    from pyarrow import csv as arrow

    skipped: list[int] = []
    uneven: list[Any] = []

    def on_uneven(row: Any) -> str:
        if BLANK.fullmatch(row.text):
            skipped.append(row.number)
            return "skip"
        uneven.append(row)
        return "error"

    names = positions(layout.width)
    try:
        table = arrow.read_csv(
            pa.BufferReader(text.encode()),
            arrow.ReadOptions(
                use_threads=False, block_size=2 * limits.LINE_BYTES, skip_rows=layout.above, column_names=names
            ),
            arrow.ParseOptions(
                delimiter=layout.sep,
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven,
            ),
            arrow.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not uneven:
            raise EverykError(f"{source} cannot be split into cells. Is a quote left open? ({error})") from None
        raise EverykError(
            f"{source}, line {uneven[0].number}: {uneven[0].actual_columns} cells where the first row has "
            f"{layout.width}, split at {layout.sep!r}: {some([uneven[0].text])}. "
            "Mend or remove the line, or give --sep or --skip-rows."
        ) from None

    lines = np.setdiff1d(np.arange(len(table) + len(skipped)) + layout.above + 1, skipped, assume_unique=True)
    columns = [unpadded(column) for column in table.columns]
    if '"' in text and len(lines) and lines[-1] < text.count("\n"):
        lines = _after_line_breaks(columns, lines, layout, source)
    empty = np.ones(len(table), bool)
    for column in columns:
        empty &= pc.equal(column, "").to_numpy()
        if not empty.any():
            return columns, lines
    return [column.filter(~empty) for column in columns], lines[~empty]


def _after_line_breaks(columns: list[Any], lines: Array, layout: TextLayout, source: str) -> Array:
    """The lines, counting those inside quoted cells. A stray quote makes such a cell of whole rows."""
    breaks, swallowed = np.zeros(len(lines), int), np.zeros(len(lines), bool)
    for column in columns:
        inside, seps = (pc.count_substring(column, mark).to_numpy() for mark in ("\n", layout.sep))
        breaks += inside
        swallowed |= (seps > 1) & (seps == inside * (layout.width - 1))
    lines += np.cumsum(breaks) - breaks
    if swallowed.any():
        raise EverykError(
            f"{source}, line {lines[swallowed][0]}: a quote is left open and takes in the next rows. Close it."
        )
    return lines


def unpadded(column: Any) -> Any:
    """The cells without spaces around them, and without the quotes that those spaces hid from the parser."""
    trimmed = pc.utf8_trim_whitespace(column)
    if trimmed.equals(column):
        return column
    return pc.if_else(pc.starts_with(column, " "), pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"), trimmed)
