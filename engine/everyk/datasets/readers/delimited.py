"""CSV and its kin. Every cell is read as text; what the text means is decided later, column by column."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from everyk.arrays import Array
from everyk.datasets import files, limits
from everyk.datasets.readers.layout import BLANK, Layout, confirm_header, confirm_separator, find_layout
from everyk.datasets.table import Table, positions, some
from everyk.errors import EverykError
from everyk.options.reading import Reading


def read_delimited(location: str, reading: Reading) -> Table:
    return parse_delimited(files.read_text(location, reading.encoding), location, reading, "delimited text")


def read_headerless(location: str, reading: Reading) -> Table:
    """UCI's `.data`, which has no header unless the user says so."""
    return read_delimited(location, reading.model_copy(update={"header": reading.header.replace("auto", "no")}))


def parse_delimited(text: str, source: str, reading: Reading, kind: str) -> Table:
    if reading.sep == " ":
        text = re.sub(r'(?m)("[^"]*")|^[ \t]+|[ \t]+$|([ \t]+)', lambda run: run[1] or (" " if run[2] else ""), text)
    layout = find_layout(text, source, reading)
    columns, lines = _cells(text, layout, source)
    frame = _named(columns, layout, source)
    if reading.header == "auto":
        confirm_header(frame, layout, source)
    if reading.sep is None:
        confirm_separator(frame, layout, source)
    header = f"line {layout.above}" if layout.header else "none, so the columns are numbered from 0"
    return Table(
        source,
        frame,
        named=layout.header is not None,
        lines=lines,
        layout=(f"Format: {kind}", f"Separator: {layout.sep!r}", f"Header: {header}"),
        notes=(f"Skipped above the table: {some(layout.titles, 3)}.",) if layout.titles else (),
    )


def _cells(text: str, layout: Layout, source: str) -> tuple[list[Any], Array]:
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
    columns = [_unpadded(column) for column in table.columns]
    if '"' in text and len(lines) and lines[-1] < text.count("\n"):
        lines = _after_line_breaks(columns, lines, layout, source)
    empty = np.ones(len(table), bool)
    for column in columns:
        empty &= pc.equal(column, "").to_numpy()
        if not empty.any():
            return columns, lines
    return [column.filter(~empty) for column in columns], lines[~empty]


def _after_line_breaks(columns: list[Any], lines: Array, layout: Layout, source: str) -> Array:
    """The lines, counting those inside quoted cells. A stray quote makes such a cell of whole rows."""
    breaks, swallowed = np.zeros(len(lines), int), np.zeros(len(lines), bool)
    for column in columns:
        inside, seps = (pc.count_substring(column, mark).to_numpy() for mark in ("\n", layout.sep))
        breaks += inside
        swallowed |= (seps > 1) & (seps == inside * (layout.width - 1))
    lines = lines + np.cumsum(breaks) - breaks
    if swallowed.any():
        raise EverykError(
            f"{source}, line {lines[swallowed][0]}: a quote is left open and takes in the next rows. Close it."
        )
    return lines


def _unpadded(column: Any) -> Any:
    """The cells without spaces around them, and without the quotes that those spaces hid from the parser."""
    trimmed = pc.utf8_trim_whitespace(column)
    if trimmed.nbytes == column.nbytes:
        return column
    return pc.if_else(pc.starts_with(column, " "), pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"), trimmed)


def _named(columns: list[Any], layout: Layout, source: str) -> pd.DataFrame:
    """The columns under their names, without those that have neither a name nor a value."""
    header = layout.header or [""] * len(columns)
    used = [
        at for at, column in enumerate(columns) if any(header[at : at + 1]) or pc.any(pc.not_equal(column, "")).as_py()
    ]
    if any(header[len(columns) :]) or (used and used[-1] >= len(header)):
        raise EverykError(
            f"{source}, line {layout.above + 1}: {len(columns)} cells under a header of {len(header)}, split at "
            f"{layout.sep!r}. Mend the line or the header, or give --sep or --skip-rows."
        )
    names = [header[at] or f"Unnamed: {place}" for place, at in enumerate(used)]
    frame = pd.DataFrame({at: pd.array(columns[at], "str") for at in used}, copy=False)
    return frame.set_axis(names if layout.header else positions(len(used)), axis=1)
