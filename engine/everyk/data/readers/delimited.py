"""CSV and its kin. Cells are read as text; what the text means is decided later, column by column."""

import re
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import pandas as pd
import pyarrow as pa

from everyk.data import files
from everyk.data.readers import bulk, libsvm, orange
from everyk.data.readers.layout import TextLayout, confirm_header, find_layout
from everyk.data.readers.splitting import is_filled, split_cells
from everyk.data.roles import named_roles
from everyk.data.table import Table, folded, positions, some
from everyk.errors import EverykError
from everyk.options.reading import Reading

FORMAT = "delimited text"


def read_delimited(location: str, reading: Reading, usual_header: bool = True) -> Table:
    if bulk.suits(location, reading):
        head = files.read_text(location, reading.encoding, bulk.HEAD_BYTES)
        file = bulk.BulkFile(location, find_layout(head, location, reading, usual_header), reading)
        if (columns := file.columns()) is not None:
            return _table(columns, file.layout, location, reading, FORMAT, file)
    return parse_delimited(files.read_text(location, reading.encoding), location, reading, FORMAT, usual_header)


read_headerless = partial(read_delimited, usual_header=False)
"""UCI's `.data`, which has no header unless its owner plainly added one."""


def parse_delimited(text: str, source: str, reading: Reading, kind: str, usual_header: bool = True) -> Table:
    if reading.sep == " ":
        libsvm.refuse_as_cells(text, source)
        text = re.sub(r'(?m)("[^"]*")|^[ \t]+|[ \t]+$|([ \t]+)', lambda run: run[1] or (" " if run[2] else ""), text)
    layout = find_layout(text, source, reading, usual_header)
    columns, lines = split_cells(text, layout.above, layout.sep, layout.width, source)
    return replace(_table(columns, layout, source, reading, kind), lines=lines)


def _table(
    columns: list[Any], layout: TextLayout, source: str, reading: Reading, kind: str, file: bulk.BulkFile | None = None
) -> Table:
    used = _used(columns, layout, source)
    names = positions(len(used))
    if layout.header:
        names = [layout.header[at] or f"Unnamed: {place}" for place, at in enumerate(used)]
    name_of = dict(zip(used, names, strict=True))
    beside = [name_of.pop(at) for at in _notes_beside(columns, name_of, reading)]
    frame = pd.DataFrame({at: _series(columns[at]) for at in name_of}, copy=False).set_axis([*name_of.values()], axis=1)
    if reading.header == "auto" and not layout.declared:
        confirm_header(frame, layout, source)

    notes = [f"Skipped above the table: {some(layout.titles, 3)}."] * bool(layout.titles)
    notes += [f"Left out, as notes beside the table: the columns {some(beside)}."] * bool(beside)
    if layout.is_assumed and layout.header:
        notes += [f"Took the first row, {some(names, 3)}, for the header. If it is an example, give --header no."]
    header = f"line {layout.top.above + 1}" if layout.top else "none, so the columns are numbered from 0"
    found = (f"Format: {kind}", f"Separator: {layout.sep!r}", f"Header: {header}")
    table = Table(source, frame, named=bool(layout.header), trimmed=True, sep=layout.sep, layout=found, notes=(*notes,))
    if file:
        place = {name: at for at, name in name_of.items()}
        table = replace(
            table, notation=file.notation, as_written=lambda name: _series(file.text(place[name])).rename(name)
        )
    if layout.declared:
        return orange.as_declared(table, {name: layout.declared[at] for at, name in name_of.items()}, reading)
    return table


def _used(columns: list[Any], layout: TextLayout, source: str) -> list[int]:
    """The positions of the columns that have a name or a value."""
    header = layout.header or [""] * len(columns)
    used = [at for at, column in enumerate(columns) if any(header[at : at + 1]) or is_filled(column).any()]
    if any(header[len(columns) :]) or max(used, default=0) >= len(header):
        raise EverykError(
            f"{source}, line {layout.above + 1}: {len(columns)} cells under a header of {len(header)}, split at "
            f"{layout.sep!r}. Mend the line or the header, or give --sep or --skip-rows."
        )
    return used


def _notes_beside(columns: list[Any], name_of: dict[int, str], reading: Reading) -> list[int]:
    """The columns of a legend: past an empty column, and empty in the table's lower half. No option names them."""
    blocks = [list(block) for is_used, block in groupby(range(len(columns)), name_of.__contains__) if is_used]
    options = (reading.target, *named_roles(reading).values(), *reading.drop, *reading.nominal, *reading.numeric)
    named, half = {folded(name) for name in options if name}, len(columns[0]) // 2
    return [
        at
        for block in blocks * (len(blocks) > 1)
        if not any(folded(name_of[at]) in named or is_filled(columns[at][half:]).any() for at in block)
        for at in block
    ]


def _series(column: Any) -> pd.Series:
    if column.type == pa.float64():
        return pd.Series(column.to_numpy(), copy=False)
    return pd.Series(pd.array(column, "str"), copy=False)
