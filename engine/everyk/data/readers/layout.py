"""Where the table lies in a text file: its separator, its titles and its header."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import TypeVar

import pandas as pd

from everyk.data import files, limits
from everyk.data.dates import DATE_LIKE
from everyk.data.numerals import MISSING, NUMBER, NUMBER_LIKE
from everyk.data.readers import orange
from everyk.data.readers.splitting import BLANK, Row, split_rows
from everyk.data.roles import TARGET_NAMES
from everyk.data.table import folded, positions, some
from everyk.errors import EverykError
from everyk.options.reading import Reading

SEPARATORS = ",;\t|"
SAMPLE_LINES = 60
SAMPLE_CHARACTERS = 2 * limits.LINE_BYTES
SNIFFED_CHARACTERS = 1 << 15
COMPARED_COLUMNS = 200
VALUES = (f"{NUMBER_LIKE}|{NUMBER}", DATE_LIKE, r"\d\d?:\d\d[\d:.]*", "(?i:t|f|true|false|yes|no)")
"""The kinds of cell that a column's name differs from."""

T = TypeVar("T")


@dataclass(frozen=True)
class TextLayout:
    sep: str
    titles: list[str]
    top: Row | None
    """The header, if there is one."""
    sample: list[Row]
    """The first rows of data."""
    is_assumed: bool = False
    """Whether nothing in the sample shows if the first row is a header, because all columns hold words."""
    usual_header: bool = True
    declared: Sequence[orange.Declaration] = ()
    """What the header says of the columns, besides their names."""

    @property
    def header(self) -> list[str]:
        return self.top.cells if self.top else []

    @property
    def above(self) -> int:
        return self.sample[0].above

    @property
    def width(self) -> int:
        return len(self.sample[0].cells)


def find_layout(text: str, source: str, reading: Reading, usual_header: bool) -> TextLayout:
    """`usual_header` says whether files of this format have a header as a rule."""
    skip = reading.skip_rows or 0
    head = text[:SAMPLE_CHARACTERS].split("\n", min(skip + 20 * SAMPLE_LINES, SAMPLE_CHARACTERS))
    if len(head) > skip + 20 * SAMPLE_LINES or len(text) > SAMPLE_CHARACTERS:
        head.pop()
    filled = _some([at for at in range(skip, len(head)) if not BLANK.fullmatch(head[at])][:SAMPLE_LINES], source)
    limits.check_columns(max(map(head[filled[-1]].count, reading.sep or SEPARATORS)), source)

    quotes = list(accumulate(line.count('"') for line in head))  # A quoted cell may take many lines.
    ends = [at for at in range(filled[0], len(head)) if not (quotes[at] % 2 or BLANK.fullmatch(head[at]))]
    lines = head[: max([filled[-1], *ends[:SAMPLE_LINES]]) + 1]
    sep = reading.sep or _separator([line for line in lines[skip:] if not BLANK.fullmatch(line)], source)
    rows = _some(split_rows(lines, filled[0], sep, source), source)
    if reading.skip_rows is None:
        rows = _without_titles(rows)
    titles = [head[at].rstrip(f"{sep} ") for at in filled if at < rows[0].above]
    declared, body = orange.declarations(rows, source) if reading.header != "no" else ([], [])
    if declared:
        return TextLayout(sep, titles, rows[0], _some(body, source), declared=declared)
    cells = [row.cells for row in rows]
    shown = _shows_header(cells, reading, usual_header) if reading.header == "auto" else reading.header == "yes"
    if usual_header if shown is None else shown:
        return TextLayout(sep, titles, rows[0], _some(rows[1:], source), is_assumed=shown is None)
    if titles and reading.header == "auto" and usual_header:
        raise EverykError(
            f"{source}: the lines above line {rows[0].above + 1}, such as {some(titles[-1:])}, do not fit the rows "
            f"below, split at {sep!r}, and no header follows. Give --sep, or --skip-rows {rows[0].above} to leave "
            "them out."
        )
    return TextLayout(sep, titles, None, rows, is_assumed=shown is None, usual_header=usual_header)


def _some(rows: list[T], source: str) -> list[T]:
    if not rows:
        raise EverykError(f"{source} is empty: it has no rows of data.")
    return rows


def _separator(lines: list[str], source: str) -> str:
    """A tab where the file's name says so: text between tabs is not quoted, and may be full of commas."""
    lines = re.sub(r'"[^"]*"', '""', "\n".join(lines)).split("\n")
    if {".tsv", ".tab"} & {*files.file_name(source).suffixes} and 2 * sum("\t" in line for line in lines) > len(lines):
        return "\t"
    from clevercsv import Detector

    sample = "\n".join(lines[: max(5, SNIFFED_CHARACTERS // max(map(len, lines)))])
    dialect = Detector().detect(sample + "\n", SEPARATORS, method="consistency")
    return (dialect and dialect.delimiter) or ","


def _without_titles(rows: list[Row]) -> list[Row]:
    """A title has another number of cells than the table's rows; or mostly empty ones, if a spreadsheet padded it."""
    if _heads_an_index([row.cells for row in rows[:2]]):
        return rows
    ((width, _),) = Counter(len(row.cells) for row in reversed(rows)).most_common(1)
    even = [row for row in rows if len(row.cells) == width]
    used, most = max(row.used for row in even), max(row.filled for row in even)
    fits = (row.used <= width and len(row.cells) >= used and (2 * row.filled > most or row.filled > 2) for row in rows)
    return rows[list(fits).index(True) :]


def _heads_an_index(rows: list[list[str]]) -> bool:
    """Whether the first row is a header as pandas writes it, with an empty cell above the rows' numbers."""
    (corner, *names), *below = rows
    return bool(not corner and all(names) and below and below[0][0].isdigit() and len(below[0]) == len(rows[0]))


def _shows_header(rows: list[list[str]], reading: Reading, usual_header: bool) -> bool | None:
    """A header has a target's name, or words above values. None if no column holds values."""
    first = rows[0]
    targets = {*TARGET_NAMES, folded(reading.target or "class")}
    if any(folded(cell) in targets and not cell.isdigit() for cell in first):
        return True
    if usual_header and _heads_an_index(rows) and first[1:] == positions(len(first) - 1):
        return True
    if usual_header and len(numbered := [cell for cell in first if cell]) > 2 and numbered == positions(len(numbered)):
        return True
    named = list(_are_named(rows, {*MISSING, *reading.na_values}))
    if len(rows) == 1:
        return usual_header and all(named)
    return (any(named) if usual_header else all(named)) if named else None


def _are_named(rows: list[list[str]], missing: set[str]) -> Iterator[bool]:
    """For each column that holds one kind of value: whether its first cell is of another kind."""
    for top, *below in zip_longest(*(row[:COMPARED_COLUMNS] for row in rows), fillvalue=""):
        cells = {*below} - missing
        kinds = [kind for kind in VALUES if all(re.fullmatch(kind, cell) for cell in cells)]
        if kinds and (cells or top not in missing):
            yield top not in missing and not any(re.fullmatch(kind, top) for kind in kinds)


def confirm_header(frame: pd.DataFrame, layout: TextLayout, source: str) -> None:
    """Types cannot tell a header from a row of words. A category recurs below it, though, and a name does not."""
    has_index = layout.top is not None and _heads_an_index([layout.header, layout.sample[0].cells])
    if frame.empty or (has_index and frame.iloc[:, 0].is_unique):
        return
    last = frame.iloc[:, -1]
    first = [str(cell) for cell in (frame.columns if layout.header else frame.iloc[0])]

    def recurs(at: int) -> bool:
        return bool((frame.iloc[:, at] == first[at]).sum() > (not layout.header))

    compared = range(min(len(first), COMPARED_COLUMNS))
    if layout.header:
        doubtful = recurs(-1) or (layout.is_assumed and 2 * sum(map(recurs, compared)) >= len(compared))
    else:
        is_word = first[-1] not in MISSING and not re.fullmatch(NUMBER_LIKE, first[-1])
        doubtful = is_word and len(last) > 10 and not recurs(-1) and last.nunique() < len(last) / 2
        doubtful = doubtful and (layout.usual_header or (layout.is_assumed and not any(map(recurs, compared))))
    if doubtful:
        raise EverykError(
            f"{source}: the first row, which ends in {some(first[-1:])}, could be a header or an example. "
            "Give --header yes or --header no, and remove any repeat of a header further down."
        )
