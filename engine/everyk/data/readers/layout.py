"""Where the table lies in a text file: its separator, its titles and its header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from everyk.arrays import Array
from everyk.data import files, limits
from everyk.data.notation import DATE_LIKE, MISSING, NUMBER, NUMBER_LIKE, missing_words
from everyk.data.roles import TARGET_NAMES
from everyk.data.table import RawTable, normalise_name, positions, quote_few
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
    top: "Row | None"
    """The header, if there is one."""
    sample: "list[Row]"
    """The first rows of data."""
    is_assumed: bool = False
    """Whether nothing in the sample shows if the first row is a header, because all columns hold words."""
    usual_header: bool = True
    declared: Sequence[Declaration] = ()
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
    declared, body = declarations(rows, source) if reading.header != "no" else ([], [])
    if declared:
        return TextLayout(sep, titles, rows[0], _some(body, source), declared=declared)
    cells = [row.cells for row in rows]
    shown = _shows_header(cells, reading, usual_header) if reading.header == "auto" else reading.header == "yes"
    if usual_header if shown is None else shown:
        return TextLayout(sep, titles, rows[0], _some(rows[1:], source), is_assumed=shown is None)
    if titles and reading.header == "auto" and usual_header:
        raise EverykError(
            f"{source}: the lines above line {rows[0].above + 1}, such as {quote_few(titles[-1:])}, do not fit the rows "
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
    targets = {*TARGET_NAMES, normalise_name(reading.target or "class")}
    if any(normalise_name(cell) in targets and not cell.isdigit() for cell in first):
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
            f"{source}: the first row, which ends in {quote_few(first[-1:])}, could be a header or an example. "
            "Give --header yes or --header no, and remove any repeat of a header further down."
        )


# JOINED Text split into cells by Arrow, with the line of each row for messages.


BLANK = re.compile(r'[\s,;|"]*')


class Row(NamedTuple):
    above: int
    """The number of lines above it."""
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def used(self) -> int:
        """The number of its cells up to the last that is filled."""
        return next(at + 1 for at in reversed(range(len(self.cells))) if self.cells[at])


def split_rows(lines: list[str], above: int, sep: str, source: str) -> list[Row]:
    """A few rows of any lengths, without the empty ones. Arrow reads one length at a time."""
    text, widths = "\n".join([*lines, ""]), [1]
    found: dict[int, tuple[str, ...]] = {}

    def note(row: Any) -> str:
        if row.actual_columns not in widths:
            widths.append(row.actual_columns)
        return "skip"

    for width in widths:
        columns, numbers = _parse(text, above, sep, width, source, note)
        found |= zip(numbers.tolist(), zip(*(column.to_pylist() for column in columns), strict=True), strict=True)
    rows = []
    for _, cells in sorted(found.items()):
        rows.append(Row(above, [cell.strip().strip('"') for cell in cells]))
        above += 1 + "".join(cells).count("\n")
    return [row for row in rows if any(row.cells)]


def split_cells(text: str, above: int, sep: str, width: int, source: str) -> tuple[list[Any], Array]:
    """The columns without padding and without the empty rows, and the line of each row."""
    columns, lines = _parse(
        text, above, sep, width, source, lambda row: "skip" if BLANK.fullmatch(row.text) else "error"
    )
    columns = [unpadded(column) for column in columns]
    if '"' in text and len(lines) and lines[-1] < text.count("\n"):
        lines = _after_line_breaks(columns, lines, sep, source)
    empty = np.ones(len(lines), bool)
    for column in columns:
        empty &= ~is_filled(column)
        if not empty.any():
            return columns, lines
    return [column.filter(~empty) for column in columns], lines[~empty]


def _parse(
    text: str, above: int, sep: str, width: int, source: str, if_uneven: Callable[[Any], str]
) -> tuple[list[Any], Array]:
    """The columns of the rows that have `width` cells, and those rows' numbers. Any other is a `skip` or an `error`."""
    from pyarrow import csv

    names, uneven = positions(width), []

    def on_uneven(row: Any) -> str:
        uneven.append(row)
        return if_uneven(row)

    try:
        table = csv.read_csv(
            pa.BufferReader(text.encode()),
            csv.ReadOptions(use_threads=False, block_size=2 * limits.LINE_BYTES, skip_rows=above, column_names=names),
            csv.ParseOptions(
                delimiter=sep, newlines_in_values='"' in text, ignore_empty_lines=False, invalid_row_handler=on_uneven
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not uneven or if_uneven(row := uneven[-1]) == "skip":
            raise EverykError(f"{source} cannot be split into cells. Is a quote left open? ({error})") from None
        raise EverykError(
            f"{source}, line {row.number}: {row.actual_columns} cells where the first row has {width}, split at "
            f"{sep!r}: {quote_few([row.text])}. Mend or remove the line, or give --sep or --skip-rows."
        ) from None
    numbers = np.arange(len(table) + len(uneven)) + above + 1
    return table.columns, np.setdiff1d(numbers, [row.number for row in uneven], assume_unique=True)


def _after_line_breaks(columns: list[Any], lines: Array, sep: str, source: str) -> Array:
    """The lines, counting those inside quoted cells. A stray quote makes such a cell of whole rows."""
    breaks, swallowed = np.zeros(len(lines), int), np.zeros(len(lines), bool)
    for column in columns:
        inside, seps = (pc.count_substring(column, mark).to_numpy() for mark in ("\n", sep))
        breaks += inside
        swallowed |= (seps > 1) & (seps == inside * (len(columns) - 1))
    lines += np.cumsum(breaks) - breaks
    if swallowed.any():
        raise EverykError(
            f"{source}, line {lines[swallowed][0]}: a quote is left open and takes in the next rows. Close it."
        )
    return lines


def is_filled(column: Any) -> Array:
    """For each cell of a column of text, or of floats."""
    return np.asarray(column.is_valid() if column.type == pa.float64() else pc.not_equal(column, ""))


def unpadded(column: Any) -> Any:
    """The cells without spaces around them, and without the quotes that those spaces hid from the parser."""
    trimmed = pc.utf8_trim_whitespace(column)
    if trimmed.equals(column):
        return column
    return pc.if_else(pc.starts_with(column, " "), pc.replace_substring_regex(trimmed, '^"(.*)"$', r"\1"), trimmed)


# JOINED Orange's header of three rows: the columns' names, their types and their roles.


KIND = re.compile(r"|[cndst]|continuous|numeric|discrete|categorical|string|text|time|\S+( \S+)+")
"""The last form lists the categories."""
FLAGS = re.compile(r"( |[cimw]\b|class|ignore|meta|weight|(\\ |[^ =])++=(\\ |[^ ])*+)*+")
WHOLE_WORDS = {"continuous", "numeric", "discrete", "categorical", "string", "class", "ignore", "meta"}


@dataclass(frozen=True)
class Declaration:
    kind: str
    flags: str

    def has(self, *flags: str) -> bool:
        return any(word in (flag, flag[0]) for word in re.split(r"(?<!\\) ", self.flags) for flag in flags)


def declarations(rows: list[Row], source: str) -> tuple[list[Declaration], list[Row]]:
    """What the second and third lines say of each column, if they are Orange's; and the rows below the header."""
    # Empty lines may intrude.
    last = rows[2].above if len(rows) > 2 and "class" in rows[2].cells else rows[0].above + 2
    flags = next((row.cells for row in rows if row.above == last), [])
    kinds = rows[1].cells if len(rows) > 1 and rows[1].above < last else []
    fits = all(map(KIND.fullmatch, kinds)) and all(map(FLAGS.fullmatch, flags))
    # Single letters could be data, and so could lists of categories above an empty line.
    has_letters = ".tab" in files.file_name(source).suffixes and any(len(cell) == 1 for cell in (*kinds, *flags))
    if not (fits and (has_letters or WHOLE_WORDS & {*kinds, *flags})):
        return [], rows[1:]
    declared = [Declaration(kind, flag) for _, kind, flag in zip_longest(rows[0].cells, kinds, flags, fillvalue="")]
    return declared, [row for row in rows if row.above > last]


def as_declared(table: RawTable, declared: dict[str, Declaration], reading: Reading) -> RawTable:
    """Strings, weights and the columns marked `meta` or `ignore` are no features."""
    frame, missing = table.frame.copy(deep=False), [*missing_words(reading), "~"]
    for name, column in declared.items():
        if column.kind in ("d", "discrete", "categorical") or " " in column.kind:
            cells = table.column(name)
            frame[name] = cells.mask(cells.isin(["", "?", "~"] if column.has("class") else missing)).astype("category")
    aside = (
        name
        for name, column in declared.items()
        if column.has("meta", "ignore", "weight") or column.kind in ("s", "string", "text")
    )
    targets = tuple(name for name, column in declared.items() if column.has("class"))
    return replace(table, frame=frame, index=tuple(name for name in aside if name not in targets), targets=targets)
