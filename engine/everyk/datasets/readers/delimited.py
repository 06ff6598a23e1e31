"""CSV and its kin. Cells are read as text; what the text means is decided later, column by column."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from everyk.datasets import files
from everyk.datasets.readers import bulk
from everyk.datasets.readers.layout import TextLayout, confirm_header, confirm_separator, find_layout
from everyk.datasets.readers.splitting import split_cells
from everyk.datasets.table import Table, positions, some
from everyk.errors import EverykError
from everyk.options.reading import Reading

FORMAT = "delimited text"


def read_delimited(location: str, reading: Reading) -> Table:
    if bulk.suits(location, reading) and (table := _read_bulk(location, reading)):
        return table
    return parse_delimited(files.read_text(location, reading.encoding), location, reading, FORMAT)


def read_headerless(location: str, reading: Reading) -> Table:
    """UCI's `.data`, which has no header unless the user says so."""
    return read_delimited(location, reading.model_copy(update={"header": reading.header.replace("auto", "no")}))


def parse_delimited(text: str, source: str, reading: Reading, kind: str) -> Table:
    if reading.sep == " ":
        text = re.sub(r'(?m)("[^"]*")|^[ \t]+|[ \t]+$|([ \t]+)', lambda run: run[1] or (" " if run[2] else ""), text)
    layout = find_layout(text, source, reading)
    columns, lines = split_cells(text, layout, source)
    return replace(_table(_used(columns, layout, source), layout, source, reading, kind), lines=lines)


def _read_bulk(location: str, reading: Reading) -> Table | None:
    """A large file with its numbers converted as it is split; None if some line needs the reader of text."""
    layout = find_layout(files.read_text(location, reading.encoding, bulk.HEAD_BYTES), location, reading)
    file = bulk.BulkFile(location, layout, reading)
    if (columns := file.columns()) is None:
        return None
    used = _used(columns, layout, location)
    table = _table(used, layout, location, reading, FORMAT)
    place = dict(zip(table.names, used, strict=True))

    def as_written(name: str) -> pd.Series:
        return _series(file.text(place[name])).rename(name)

    return replace(table, notation=file.notation, as_written=as_written)


def _used(columns: list[Any], layout: TextLayout, source: str) -> dict[int, Any]:
    """The columns by position, without those that have neither a name nor a value."""
    header = layout.header or [""] * len(columns)
    used = {
        at: column
        for at, column in enumerate(columns)
        if any(header[at : at + 1]) or column.type == pa.float64() or pc.any(pc.not_equal(column, "")).as_py()
    }
    if any(header[len(columns) :]) or max(used, default=0) >= len(header):
        raise EverykError(
            f"{source}, line {layout.above + 1}: {len(columns)} cells under a header of {len(header)}, split at "
            f"{layout.sep!r}. Mend the line or the header, or give --sep or --skip-rows."
        )
    return used


def _table(columns: dict[int, Any], layout: TextLayout, source: str, reading: Reading, kind: str) -> Table:
    names = positions(len(columns))
    if layout.header:
        names = [layout.header[at] or f"Unnamed: {place}" for place, at in enumerate(columns)]
    frame = pd.DataFrame({at: _series(column) for at, column in columns.items()}, copy=False).set_axis(names, axis=1)
    if reading.header == "auto":
        confirm_header(frame, layout, source)
    if reading.sep is None:
        confirm_separator(frame, layout, source)
    header = f"line {layout.above}" if layout.header else "none, so the columns are numbered from 0"
    return Table(
        source,
        frame,
        named=layout.header is not None,
        trimmed=True,
        sep=layout.sep,
        layout=(f"Format: {kind}", f"Separator: {layout.sep!r}", f"Header: {header}"),
        notes=(f"Skipped above the table: {some(layout.titles, 3)}.",) if layout.titles else (),
    )


def _series(column: Any) -> pd.Series:
    if column.type == pa.float64():
        return pd.Series(column.to_numpy(), copy=False)
    return pd.Series(pd.array(column, "str"), copy=False)
