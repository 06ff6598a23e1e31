"""A sheet of an Excel or OpenDocument workbook. Formulas give their saved values; nothing is evaluated."""

import csv
import io
from dataclasses import replace

from everyk.data import files
from everyk.data.readers.delimited import parse_delimited
from everyk.data.table import Table, folded, some
from everyk.errors import EverykError, suggest
from everyk.options.reading import Reading


def read_workbook(location: str, reading: Reading) -> Table:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with files.opened(location) as file:
        files.check_archive(file, location)
        book = CalamineWorkbook.from_filelike(file)
        if reading.sheet is None:
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            # A sheet of notes has one column, and cannot hold features and a class.
            names = [name for name in visible if book.get_sheet_by_name(name).width > 1] or book.sheet_names[:1]
        else:
            names = [name for name in book.sheet_names if folded(name) == folded(reading.sheet)]
            if not names:
                hint = suggest(reading.sheet, book.sheet_names)
                raise EverykError(f"--sheet: {location} has no sheet {reading.sheet!r}. {hint}")
        if len(names) > 1:
            raise EverykError(f"{location} has the sheets {some(names, 10)}. Choose one with --sheet.")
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
