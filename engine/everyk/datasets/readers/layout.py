"""Where the table lies in a text file: its separator, its titles and its header."""

import csv
import re
from dataclasses import dataclass

import pandas as pd

from everyk.datasets import limits
from everyk.datasets.numerals import MISSING, NUMBER_LIKE
from everyk.datasets.readers.sniffing import as_csv, sniff
from everyk.datasets.roles import TARGET_NAMES
from everyk.datasets.table import folded, positions, some
from everyk.errors import EverykError
from everyk.options.reading import Reading

SAMPLE_LINES = 60
SAMPLE_CHARACTERS = 2 * limits.LINE_BYTES
SNIFFED_COLUMNS = 200
BLANK = re.compile(r'[\s,;|"]*')


@dataclass(frozen=True)
class TextLayout:
    sep: str
    header: list[str] | None
    above: int
    """The number of lines above the first row of data."""
    width: int
    """The number of cells in that row."""
    titles: list[str]
    sample: list[list[str]]
    """The first rows of data."""


def find_layout(text: str, source: str, reading: Reading) -> TextLayout:
    skip = reading.skip_rows or 0
    head = text[:SAMPLE_CHARACTERS].split("\n", min(skip + 20 * SAMPLE_LINES, SAMPLE_CHARACTERS))
    if len(head) > skip + 20 * SAMPLE_LINES or len(text) > SAMPLE_CHARACTERS:
        head.pop()
    filled = [at for at in range(skip, len(head)) if not BLANK.fullmatch(head[at])][:SAMPLE_LINES]
    if not filled:
        raise EverykError(f"{source} is empty: it has no rows of data.")
    limits.check_columns(max(map(head[filled[-1]].count, reading.sep or ",;\t|")), source)

    sample = "".join(f"{head[at]}\n" for at in filled)
    dialect = sniff(sample, delim=reading.sep, skip=None if reading.skip_rows is None else 0)
    if dialect.width == 1:
        # An uneven row or an open quote hides the separator. Knowing it lets the parser name the line at fault.
        dialect = sniff(sample, delim=reading.sep, skip=0, ignore_errors=True, quote="", escape="")
    start = filled[min(dialect.skipped, len(filled) - 1)]
    rows = _split(head[start : filled[-1] + 1], start, dialect.sep, source)

    if reading.skip_rows is None:
        # A spreadsheet pads its title to the table's width, which the sniffer takes for a header.
        counts = [sum(map(bool, cells)) for _, _, cells in rows]
        rows = rows[next(at for at, count in enumerate(counts) if 2 * count > max(counts) or count > 2) :]
    titles = [head[at].rstrip(f"{dialect.sep} ") for at in filled if at < rows[0][0]]
    cells = [row[2] for row in rows]
    if not _has_header(cells, reading):
        if titles and reading.header == "auto":
            raise EverykError(
                f"{source}: the lines above line {rows[0][0] + 1}, such as {some(titles[-1:])}, do not fit the rows "
                f"below, and no header follows. Mend them, or give --skip-rows {rows[0][0]} to leave them out."
            )
        return TextLayout(dialect.sep, None, rows[0][0], len(cells[0]), titles, cells)
    if len(rows) == 1:
        raise EverykError(f"{source} is empty: it has a header but no rows of data.")
    return TextLayout(dialect.sep, cells[0], rows[0][1], len(cells[1]), titles, cells[1:])


def _split(lines: list[str], above: int, sep: str, source: str) -> list[tuple[int, int, list[str]]]:
    """The rows that are not empty: how many lines precede each, its last line, and its cells."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=sep)
    rows, start = [], above
    try:
        for cells in reader:
            if any(cells := [cell.strip().strip('"') for cell in cells]):
                rows.append((start, above + reader.line_num, cells))
            start = above + reader.line_num
    except csv.Error as error:
        raise EverykError(f"{source}, line {start + 1}: {error}. Is a quote left open?") from None
    if not rows:
        raise EverykError(f"{source} is empty: it has no rows of data.")
    return rows


def _has_header(rows: list[list[str]], reading: Reading) -> bool:
    if reading.header != "auto":
        return reading.header == "yes"
    first = rows[0]
    targets = {*TARGET_NAMES, folded(reading.target or "class")}
    if any(folded(cell) in targets and not cell.isdigit() for cell in first):
        return True
    if len(numbered := [cell for cell in first if cell]) > 2 and numbered == positions(len(numbered)):
        return True
    # The sniffer compares the first row's types with the others', so it must see numbers as numbers.
    missing = {*MISSING, *reading.na_values}
    plain = [
        ["0" if cell in missing or re.fullmatch(NUMBER_LIKE, cell) else cell for cell in row[:SNIFFED_COLUMNS]]
        for row in rows
        if len(row) >= len(first)
    ]
    return sniff(as_csv(row[: len(first)] for row in plain), delim=",", skip=0).header


def confirm_header(frame: pd.DataFrame, layout: TextLayout, source: str) -> None:
    """Types cannot tell a header from a row of words. A class recurs below it, though, and a name does not."""
    if frame.empty:
        return
    last = frame.iloc[:, -1]
    if layout.header:
        first = str(last.name)
        doubtful = bool((last == first).any())
    else:
        first = str(last.iloc[0])
        is_word = first not in MISSING and not re.fullmatch(NUMBER_LIKE, first)
        doubtful = is_word and len(last) > 10 and (last == first).sum() == 1 and last.nunique() < len(last) / 2
    if doubtful:
        raise EverykError(
            f"{source}: the first row, which ends in {some([first])}, could be a header or an example. "
            "Give --header yes or --header no, and remove any repeat of a header further down."
        )


def confirm_separator(frame: pd.DataFrame, layout: TextLayout, source: str) -> None:
    """Refuse a doubtful separator. Without a header, `1,5;2,5;a` splits evenly at its commas too."""
    if layout.header is None and layout.sep == ",":
        for _, column in frame.iloc[:SAMPLE_LINES, :SNIFFED_COLUMNS].items():
            if column.astype("str").str.contains("[;\t]").all():
                raise EverykError(
                    f"{source}: split at commas, every row has a cell like {some(column[:1])}. "
                    "Give the separator, such as --sep ';' or --sep tab."
                )
