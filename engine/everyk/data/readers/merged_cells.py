"""Writing out the merged cells of a sheet. A workbook keeps the value of each in its first cell alone."""

import zipfile
from collections.abc import Iterator, Sequence
from itertools import product
from typing import IO, Any
from xml.etree import ElementTree

Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and the column of a merged cell's first corner, and of its last."""
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def opendocument_ranges(file: IO[bytes], sheet: str, rows: list[list[Any]]) -> Iterator[Range]:
    """Yield the merged cells that begin within the `rows` of an `.ods` sheet. Calamine lists none."""
    content = zipfile.ZipFile(file).read("content.xml")
    if b"-spanned" not in content:
        return

    def number(element: ElementTree.Element, name: str) -> int:
        return int(element.get(f"{TABLE}number-{name}", 1))

    tables = ElementTree.fromstring(content).iter(f"{TABLE}table")
    bottom, columns = 0, max(map(len, rows), default=0)
    for row in next(table for table in tables if table.get(f"{TABLE}name") == sheet).iter(f"{TABLE}table-row"):
        top, bottom, right = bottom, min(bottom + number(row, "rows-repeated"), len(rows)), 0
        for cell in row:
            left, right = right, min(right + number(cell, "columns-repeated"), columns)
            down, across = number(cell, "rows-spanned") - 1, number(cell, "columns-spanned") - 1
            if down or across:
                corners = product(range(top, bottom), range(left, right))
                yield from (((y, x), (y + down, min(x + across, columns))) for y, x in corners)


def unmerge(rows: list[list[Any]], merged: Sequence[Range]) -> None:
    """Give each cell the value of the merged cell that covers it, and make one row of a header that takes two.

    A value that is alone in its row and spans columns is a title. It stays as it is above the table, and is cleared
    within it. A column that only widens its neighbour stays empty.
    """
    filled = [[at for at, cell in enumerate(row) if cell != ""] for row in rows]
    top = next((at for at, columns in enumerate(filled) if len(columns) > 1), len(rows))
    used = {column for columns in filled[top:] if len(columns) > 1 for column in columns}
    header_end = top
    for (first, left), (last, right) in merged:
        if not top <= first < len(rows) or left not in filled[first]:
            continue
        columns = sorted(used.intersection(range(left, right + 1)))
        if len(filled[first]) == 1 and len(columns) > 1:
            rows[first][left] = ""
            continue
        if first == top and (last > first or len(columns) > 1):
            header_end = max(header_end, last, top + 1)
        for row in rows[first : last + 1]:
            for column in columns:
                row[column] = rows[first][left]
    if header_end > top:
        _join_header(rows[top : header_end + 1])


def _join_header(rows: list[list[Any]]) -> None:
    """If these rows hold only words, put the columns' names in the last, and clear the others.

    The words above a name join it only if it needs them to be unique, as in `Sepal length` and `Petal length`.
    """
    if not all(isinstance(cell, str) for row in rows for cell in row):
        return
    parts = [[*dict.fromkeys(filter(None, column))] or [""] for column in zip(*rows, strict=True)]
    lowest = [words[-1] for words in parts]
    for row in rows:
        row[:] = [""] * len(row)
    rows[-1][:] = [words[-1] if lowest.count(words[-1]) == 1 else " ".join(words) for words in parts]
