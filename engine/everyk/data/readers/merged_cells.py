"""Writing out the merged cells of a sheet. A workbook keeps the value of each in its first cell alone."""

from collections.abc import Sequence
from typing import Any

Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and the column of a merged cell's first corner, and of its last."""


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
