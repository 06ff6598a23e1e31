"""A table that is laid out for reading, and how it is cut into panels of aligned columns."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


class Sheet(NamedTuple):
    """A table laid out for reading. Without rows it is only its notes."""

    title: str = ""
    rows: list[list[str]] = []  # noqa: RUF012
    """The header comes first."""
    stub: int = 1
    """The columns that name a row, which every panel repeats."""
    notes: tuple[str, ...] = ()
    code: str = ""
    """A line to paste, which comes before the notes and is never wrapped."""
    winners: frozenset[tuple[int, int]] = frozenset()
    """The row and column of each cell that LaTeX and the report set in bold."""


class Column(NamedTuple):
    cells: list[str]
    width: int
    right: bool
    """Whether it holds numbers, and so is aligned on the right."""
    winners: frozenset[int]


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.replace(",", "")))


def panels(
    sheet: Sheet, width: int, measure: Callable[[Column], float] = lambda column: column.width, gap: int = 2
) -> list[list[Column]]:
    """The stub with as many further columns as fit in `width`, and at least one. By default it counts characters.

    Where that would leave the last column alone, the same number of panels share the columns more evenly.
    """
    columns = []
    for at, cells in enumerate(zip(*sheet.rows, strict=True)):
        right = at >= sheet.stub and all(is_number(cell) for cell in cells[1:] if cell)
        winners = frozenset(row for row, column in sheet.winners if column == at)
        columns.append(Column(list(cells), max(map(_width, cells)), right, winners))
    sizes = [measure(column) + gap for column in columns]
    cut = list(_cut(sizes, sheet.stub, width + gap))
    if len(cut) > 1 and len(cut[-1]) == sheet.stub + 1:
        narrower = (list(_cut(sizes, sheet.stub, room)) for room in range(width + gap + 1))
        cut = next(each for each in narrower if len(each) == len(cut))
    return [[columns[at] for at in panel] for panel in cut]


def _cut(sizes: list[float], stub: int, room: int) -> Iterator[list[int]]:
    """The positions of each panel's columns."""
    panel = first = list(range(len(sizes)))[:stub]
    for at in range(stub, len(sizes)):
        if len(panel) > stub and sum(sizes[each] for each in panel) + sizes[at] > room:
            yield panel
            panel = first
        panel = [*panel, at]
    if panel:
        yield panel


def lines(panel: list[Column], between: str) -> list[str]:
    """The rows, with the cells of each column padded to one width."""
    padded = []
    for column in panel:
        width = max(map(_width, column.cells))
        pads = [(cell, " " * (width - _width(cell))) for cell in column.cells]
        padded.append([pad + cell if column.right else cell + pad for cell, pad in pads])
    return [between.join(row) for row in zip(*padded, strict=True)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
