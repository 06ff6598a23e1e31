"""Tables as text, Markdown, LaTeX and CSV. In each, a user's text stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from everyk.render.sheets import NUMBER, Sheet, is_number

WIDTH = 110
"""A wider table goes on in further panels."""

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# Where a spreadsheet expects semicolons or tabs, a cell begins after those too.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\n]))(?=[\s\"]*[=+\-@])")
_MARKDOWN = str.maketrans({mark: f"\\{mark}" for mark in "\\`*_[]|~$#"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def to_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """CSV in which an apostrophe comes before any text that a spreadsheet would run as a formula."""
    safe = frame.copy(deep=False)
    for at, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            codes, texts = pd.factorize(frame.iloc[:, at])
            safe.isetitem(at, pd.array([*map(_inert, texts), None], dtype=object)[codes])
    safe.columns = pd.Index([_inert(name) for name in frame.columns])
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def render_sheets(sheets: Iterable[Sheet], format: str = "text") -> str:
    """`text`, `markdown` or `latex`, without a last line break."""
    style = {"text": _text, "markdown": _markdown, "latex": latex}[format]
    return "\n\n".join(style(_without_controls(sheet)) for sheet in sheets)


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str) or NUMBER.fullmatch(cell):
        return cell
    return _FORMULA.sub("'", re.sub(r"\r\n?", "\n", cell))


def _without_controls(sheet: Sheet) -> Sheet:
    def visible(text: str) -> str:
        return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)

    return sheet._replace(
        title=visible(sheet.title),
        rows=[list(map(visible, row)) for row in sheet.rows],
        notes=tuple(map(visible, sheet.notes)),
        code=visible(sheet.code),
    )


def _text(sheet: Sheet) -> str:
    tables = ("\n".join(line.rstrip() for line in lines(panel, "  ")) for panel in panels(sheet, WIDTH))
    notes = (textwrap.fill(note, WIDTH, break_on_hyphens=False) for note in sheet.notes)
    return "\n".join(filter(None, [sheet.title, "\n\n".join(tables), sheet.code and f"  {sheet.code}", *notes]))


def _markdown(sheet: Sheet) -> str:
    parts = [
        sheet.title and f"**{sheet.title.translate(_MARKDOWN)}**",
        *map(_markdown_table, panels(sheet, WIDTH)),
        sheet.code and f"    {sheet.code}",
        *(note.translate(_MARKDOWN) for note in sheet.notes),
    ]
    return "\n\n".join(filter(None, parts))


def _markdown_table(panel: "list[Column]") -> str:
    escaped = [column._replace(cells=[cell.translate(_MARKDOWN) for cell in column.cells]) for column in panel]
    header, *body = lines(escaped, " | ")
    rule = " | ".join("---:" if column.right else "---" for column in panel)
    return "\n".join(f"| {line} |" for line in (header, rule, *body))


class Column(NamedTuple):
    cells: list[str]
    width: int
    right: bool
    """Whether it holds numbers, and so is aligned on the right."""
    winners: frozenset[int]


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


# JOINED A sheet as a LaTeX table in the style of booktabs: with a caption, and the winners in bold.


WIDTH_LATEX, GAP = 345, 8
"""The points across a page of the class `article`, and between two columns. A wider table goes on in further panels."""
PAGE = 45
"""A table with more lines is a longtable, which may break across pages."""
WRAPPED = 40
"""A wider column becomes a paragraph."""

_SIZE = r"\footnotesize\setlength{\tabcolsep}{4pt}"
_BY_POINTS = {
    2.4: ".,:;'!il[]|",
    2.9: " fj",
    3.4: "rst()I",
    3.8: "cez",
    4.3: "0123456789ago/*$",
    4.8: "bdhknpquvxy_?",
    6.7: "w+-=<>&@ABCDEFGHJKLNOPQRSTUVXYZ",
    7.1: "m%#",
}
_POINTS = {mark: points for points, marks in _BY_POINTS.items() for mark in marks}
"""The widths of Computer Modern at `_SIZE`, rounded up."""
_WIDEST, _BOLD = 8.8, 1.16
_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # A row's \\ would take these as its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {'"': r"\texttt{\char34}"}  # The default encoding has it in no other font.
)
_LIGATURES = re.compile(r"([-',])(?=\1)")


def latex(sheet: Sheet) -> str:
    title, cut = _escaped(sheet.title), panels(sheet, WIDTH_LATEX, _points, GAP)
    below = [rf"\texttt{{{_escaped(sheet.code)}}}"] * bool(sheet.code) + list(map(_escaped, sheet.notes))
    if not cut:
        return "\n\n".join([rf"\textbf{{{title}}}"] * bool(title) + below)
    caption = title + ". The best is in bold." * bool(sheet.winners)
    if len(cut) * (len(sheet.rows) + 1) > PAGE:
        tables = [_longtable(panel, f"{title} (continued)" if at else caption) for at, panel in enumerate(cut)]
        return "\n".join([r"% Needs \usepackage{booktabs,longtable}", "{" + _SIZE, *tables, *_notes(below), "}"])
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table}[!htbp]",
            rf"\caption{{{caption}}}",
            rf"\smallskip\centering{_SIZE}",
            "\n\\par\\medskip\n".join(map(_tabular, cut)),
            *_notes(below),
            r"\end{table}",
        ]
    )


def _points(column: Column) -> float:
    if column.width > WRAPPED:
        return WIDTH_LATEX / 2
    widths = (sum(_POINTS.get(mark, _WIDEST) for mark in cell) for cell in column.cells)
    return max(width * (_BOLD if at in column.winners else 1) for at, width in enumerate(widths))


def _escaped(text: str) -> str:
    return _LIGATURES.sub(r"\1{}", text.translate(_ESCAPES))


def _notes(notes: list[str]) -> list[str]:
    return [rf"\par\smallskip{{\raggedright {note}\par}}" for note in notes]


def _tabular(panel: list[Column]) -> str:
    head, body = _head_and_body(panel)
    return "\n".join([rf"\begin{{tabular}}{{{_alignment(panel)}}}", head, body, r"\end{tabular}"])


def _longtable(panel: list[Column], caption: str) -> str:
    head, body = _head_and_body(panel)
    begin = rf"\begin{{longtable}}{{{_alignment(panel)}}}"
    return "\n".join(
        [begin, rf"\caption{{{caption}}} \\", head, r"\endfirsthead", head, r"\endhead", body, r"\end{longtable}"]
    )


def _alignment(panel: list[Column]) -> str:
    kinds = "".join(r"p{0.5\linewidth}" if column.width > WRAPPED else "lr"[column.right] for column in panel)
    return f"@{{}}{kinds}@{{}}"


def _head_and_body(panel: list[Column]) -> tuple[str, str]:
    typeset = [
        column._replace(cells=[_cell(cell, at in column.winners) for at, cell in enumerate(column.cells)])
        for column in panel
    ]
    header, *body = (rf"{line} \\" for line in lines(typeset, " & "))
    return "\n".join([r"\toprule", header, r"\midrule"]), "\n".join([*body, r"\bottomrule"])


def _cell(text: str, wins: bool) -> str:
    cell = _escaped(text)
    if all(map(is_number, text.strip(" *").split(" to "))):
        cell = re.sub(r"(?<!\S)-", "$-$", cell)
    if len(text) > WRAPPED:
        cell = cell.replace("/", r"/\allowbreak{}")
    return rf"\textbf{{{cell.strip()}}}" if wins else cell


# JOINED Names and counts as the page and its figures print them.


# Controls, marks that reverse the writing direction, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: object) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))
