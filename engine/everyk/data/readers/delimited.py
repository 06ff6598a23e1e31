"""CSV and its kin. Cells are read as text; what the text means is decided later, column by column."""

import csv
import io
import re
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from everyk.data import files, limits
from everyk.data.notation import CODE, NUMBER, Notation, missing_words
from everyk.data.readers import arrays as libsvm
from everyk.data.readers import layout as orange
from everyk.data.readers.layout import TextLayout, confirm_header, find_layout, is_filled, split_cells, unpadded
from everyk.data.roles import TARGET_NAMES, named_roles
from everyk.data.table import RawTable, normalise_name, positions, quote_few
from everyk.errors import EverykError, suggest
from everyk.options.reading import Reading

FORMAT = "delimited text"


def read_delimited(location: str, reading: Reading, usual_header: bool = True) -> RawTable:
    if suits(location, reading):
        head = files.read_text(location, reading.encoding, HEAD_BYTES)
        file = BulkFile(location, find_layout(head, location, reading, usual_header), reading)
        if (columns := file.columns()) is not None:
            return _table(columns, file.layout, location, reading, FORMAT, file)
    return parse_delimited(files.read_text(location, reading.encoding), location, reading, FORMAT, usual_header)


read_headerless = partial(read_delimited, usual_header=False)
"""UCI's `.data`, which has no header unless its owner plainly added one."""


def parse_delimited(text: str, source: str, reading: Reading, kind: str, usual_header: bool = True) -> RawTable:
    if reading.sep == " ":
        libsvm.refuse_as_cells(text, source)
        text = re.sub(r'(?m)("[^"]*")|^[ \t]+|[ \t]+$|([ \t]+)', lambda run: run[1] or (" " if run[2] else ""), text)
    layout = find_layout(text, source, reading, usual_header)
    columns, lines = split_cells(text, layout.above, layout.sep, layout.width, source)
    return replace(_table(columns, layout, source, reading, kind), lines=lines)


def _table(
    columns: list[Any], layout: TextLayout, source: str, reading: Reading, kind: str, file: "BulkFile | None" = None
) -> RawTable:
    used = _used(columns, layout, source)
    names = positions(len(used))
    if layout.header:
        names = [layout.header[at] or f"Unnamed: {place}" for place, at in enumerate(used)]
    name_of = dict(zip(used, names, strict=True))
    beside = [name_of.pop(at) for at in _notes_beside(columns, name_of, reading)]
    frame = pd.DataFrame({at: _series(columns[at]) for at in name_of}, copy=False).set_axis([*name_of.values()], axis=1)
    if reading.header == "auto" and not layout.declared:
        confirm_header(frame, layout, source)

    notes = [f"Skipped above the table: {quote_few(layout.titles, 3)}."] * bool(layout.titles)
    notes += [f"Left out, as notes beside the table: the columns {quote_few(beside)}."] * bool(beside)
    if layout.is_assumed and layout.header:
        notes += [f"Took the first row, {quote_few(names, 3)}, for the header. If it is an example, give --header no."]
    header = f"line {layout.top.above + 1}" if layout.top else "none, so the columns are numbered from 0"
    found = (f"Format: {kind}", f"Separator: {layout.sep!r}", f"Header: {header}")
    table = RawTable(
        source, frame, named=bool(layout.header), trimmed=True, sep=layout.sep, layout=found, notes=(*notes,)
    )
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
    named, half = {normalise_name(name) for name in options if name}, len(columns[0]) // 2
    return [
        at
        for block in blocks * (len(blocks) > 1)
        if not any(normalise_name(name_of[at]) in named or is_filled(columns[at][half:]).any() for at in block)
        for at in block
    ]


def _series(column: Any) -> pd.Series:
    if column.type == pa.float64():
        return pd.Series(column.to_numpy(), copy=False)
    return pd.Series(pd.array(column, "str"), copy=False)


# JOINED The fast way through a large text file: Arrow converts the columns of numbers as it splits them, on all cores.


LARGE_BYTES = 4 * 2**20
HEAD_BYTES = 4 * 2**20
BLOCK_BYTES = 4 * 2**20
WORDS = pa.dictionary(pa.int32(), pa.large_string())


def suits(location: str, reading: Reading) -> bool:
    """Whether this is a large local file that Arrow can map into memory and read as it is."""
    path = Path(location)
    is_plain = reading.encoding == "utf-8" and reading.sep != " " and path.suffix.lower() not in files.COMPRESSIONS
    # A date format may apply to bare digits, which would be taken for numbers here.
    if files.is_url(location) or not is_plain or reading.date_format:
        return False
    with files.reading_errors(location):
        size = path.stat().st_size
    limits.check_unpacked(size, location)
    return size >= LARGE_BYTES


class BulkFile:
    def __init__(self, location: str, layout: TextLayout, reading: Reading) -> None:
        self.location, self.layout = location, layout
        self.missing = missing_words(reading)
        names = filter(None, [*TARGET_NAMES, reading.target, *named_roles(reading).values(), *reading.nominal])
        self.spelled = {normalise_name(name) for name in names}
        self.notation = Notation.shown_by({cell for row in layout.sample for cell in row.cells}, reading, layout.sep)

    def columns(self) -> list[Any] | None:
        """Each column as floats or as text; None if a line is irregular or a number is not plain."""
        number = re.compile(f"(?!{CODE}$)" + NUMBER.replace(r"\.", re.escape(self.notation.decimal)))
        rows = [row.cells for row in self.layout.sample if len(row.cells) == self.layout.width]
        samples = [{*cells} - {*self.missing} for cells in zip(*rows, strict=True)]
        # A column that proves to hold names has to be read again for their spelling, so likely ones stay text.
        last = max((at for at, cells in enumerate(samples) if cells), default=0)
        names = {last, *(at for at, name in enumerate(self.layout.header) if normalise_name(name) in self.spelled)}
        is_numbers = [
            at not in names and cells and all(map(number.fullmatch, cells)) for at, cells in enumerate(samples)
        ]
        try:
            table = self._read({at: pa.float64() if numbers else WORDS for at, numbers in enumerate(is_numbers)})
        except pa.ArrowInvalid:
            return None

        columns, empty = [], np.ones(len(table), bool)
        for column in table.columns:
            if column.type == WORDS:
                column = column.unify_dictionaries().combine_chunks()
                words = _tidied(column.dictionary)
                if pc.any(pc.match_substring_regex(words, "[\r\n]")).as_py():
                    return None
                column = words.take(column.indices)
            if empty.any():
                empty &= ~is_filled(column)
            columns.append(column)
        # As floats, a row of `?`, which has a number, looks like a row of separators, which has none.
        return None if empty.any() else columns

    def text(self, at: int) -> Any:
        return _tidied(self._read({at: pa.large_string()}).column(0))

    def _read(self, types: dict[int, Any]) -> Any:
        from pyarrow import csv as arrow

        layout = self.layout
        with pa.memory_map(self.location) as file:
            return arrow.read_csv(
                file,
                arrow.ReadOptions(
                    block_size=max(BLOCK_BYTES, 2048 * layout.width),
                    skip_rows=layout.above,
                    column_names=positions(layout.width),
                ),
                arrow.ParseOptions(delimiter=layout.sep),
                arrow.ConvertOptions(
                    column_types={str(at): kind for at, kind in types.items()},
                    include_columns=[str(at) for at in types],
                    null_values=self.missing,
                    decimal_point=self.notation.decimal,
                ),
            )


def _tidied(words: Any) -> Any:
    words = unpadded(words)
    if pc.all(pc.string_is_ascii(words)).as_py():
        return words
    return pa.array(map(files.plain_text, words.to_pylist()), pa.large_string())


# JOINED A sheet of an Excel or OpenDocument workbook. Formulas give their saved values; nothing is evaluated.


def read_workbook(location: str, reading: Reading) -> RawTable:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with files.open_file(location) as file:
        files.check_archive(file, location)
        book = CalamineWorkbook.from_filelike(file)
        if reading.sheet is None:
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            # A sheet of notes has one column, and cannot hold features and a class.
            names = [name for name in visible if book.get_sheet_by_name(name).width > 1] or book.sheet_names[:1]
        else:
            names = [name for name in book.sheet_names if normalise_name(name) == normalise_name(reading.sheet)]
            if not names:
                hint = suggest(reading.sheet, book.sheet_names)
                raise EverykError(f"--sheet: {location} has no sheet {reading.sheet!r}. {hint}")
        if len(names) > 1:
            raise EverykError(f"{location} has the sheets {quote_few(names, 10)}. Choose one with --sheet.")
        rows = book.get_sheet_by_name(names[0]).to_python(skip_empty_area=False)

    # As text, a sheet has the titles, padding and numbers-as-words of any CSV file, and is read by the same rules.
    mark = "," if reading.decimal == "," or reading.thousands == "." else "."
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows([_written(cell, mark) for cell in row] for row in rows)
    text = files.plain_text(written.getvalue())
    table = parse_delimited(text, location, reading.model_copy(update={"sep": ","}), f"workbook, sheet {names[0]!r}")
    return replace(table, layout=table.layout[::2])


def _written(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return " ".join(str(cell).splitlines())
