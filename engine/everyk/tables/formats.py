"""Tables as text, Markdown, LaTeX and CSV. In each, a user's text stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pandas as pd

WIDTH = 110
"""A wider table goes on in further panels."""
PAGE = 45
"""A LaTeX table with more rows is a longtable."""

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
# Where a spreadsheet expects semicolons or tabs, a cell begins after those too.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\n]))(?=[\s\"]*[=+\-@])")
_MARKDOWN = str.maketrans({mark: f"\\{mark}" for mark in "\\`*_[]|~$#"} | {"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # A row's \\ would take these as its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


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


def to_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """CSV in which an apostrophe comes before any text that a spreadsheet would run as a formula."""
    safe = frame.copy(deep=False)
    for at, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            codes, texts = pd.factorize(frame.iloc[:, at])
            safe.isetitem(at, pd.array([*map(_inert, texts), None], dtype=object)[codes])
    safe.columns = pd.Index([_inert(name) for name in frame.columns])
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def rendered(sheets: Iterable[Sheet], format: str = "text") -> str:
    """`text`, `markdown` or `latex`, without a last line break."""
    style, blocks = _STYLES[format], []
    for sheet in sheets:
        panels = [style.table(panel) for panel in _panels(sheet)]
        parts = [style.title(_visible(sheet.title))] if sheet.title else []
        parts += ["\n\n".join(panels)] if panels else []
        parts += [style.code(_visible(sheet.code))] if sheet.code else []
        blocks.append(style.gap.join([*parts, *(style.note(_visible(note)) for note in sheet.notes)]))
    return "\n\n".join(blocks)


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    return _FORMULA.sub("'", re.sub(r"\r\n?", "\n", cell))


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


class _Column(NamedTuple):
    cells: list[str]
    width: int
    right: bool


def _panels(sheet: Sheet) -> Iterator[list[_Column]]:
    columns = []
    for at, given in enumerate(zip(*sheet.rows, strict=True)):
        cells = [_visible(cell) for cell in given]
        numeric = all(_NUMBER.fullmatch(cell.replace(",", "")) for cell in cells[1:] if cell)
        columns.append(_Column(cells, max(map(_width, cells)), numeric and at >= sheet.stub))
    panel = stub = columns[: sheet.stub]
    for column in columns[sheet.stub :]:
        if len(panel) > len(stub) and sum(each.width + 2 for each in panel) + column.width > WIDTH:
            yield panel
            panel = stub
        panel = [*panel, column]
    if panel:
        yield panel


def _lines(panel: list[_Column], between: str, escapes: dict[int, Any]) -> list[str]:
    padded = []
    for column in panel:
        cells = [cell.translate(escapes) for cell in column.cells]
        width = max(map(_width, cells))
        pads = [" " * (width - _width(cell)) for cell in cells]
        padded.append([pad + cell if column.right else cell + pad for cell, pad in zip(cells, pads, strict=True)])
    return [between.join(row) for row in zip(*padded, strict=True)]


def _text(panel: list[_Column]) -> str:
    return "\n".join(line.rstrip() for line in _lines(panel, "  ", {}))


def _markdown(panel: list[_Column]) -> str:
    header, *body = _lines(panel, " | ", _MARKDOWN)
    rule = " | ".join("---:" if column.right else "---" for column in panel)
    return "\n".join(f"| {line} |" for line in (header, rule, *body))


def _latex(panel: list[_Column]) -> str:
    header, *body = (rf"{line} \\" for line in _lines(panel, " & ", _LATEX))
    kind, repeated = ("longtable", r" \endhead") if len(body) > PAGE else ("tabular", "")
    begin = rf"\begin{{{kind}}}{{{''.join('lr'[column.right] for column in panel)}}}"
    return "\n".join([begin, r"\hline", header, rf"\hline{repeated}", *body, r"\hline", rf"\end{{{kind}}}"])


class _Style(NamedTuple):
    title: Callable[[str], str]
    table: Callable[[list[_Column]], str]
    note: Callable[[str], str]
    code: Callable[[str], str]
    gap: str


_STYLES = {
    "text": _Style(str, _text, lambda note: textwrap.fill(note, WIDTH, break_on_hyphens=False), "  {}".format, "\n"),
    "markdown": _Style(
        lambda title: f"**{title.translate(_MARKDOWN)}**",
        _markdown,
        lambda note: note.translate(_MARKDOWN),
        "    {}".format,
        "\n\n",
    ),
    "latex": _Style(
        lambda title: rf"\textbf{{{title.translate(_LATEX)}}}",
        _latex,
        lambda note: note.translate(_LATEX),
        lambda code: rf"\texttt{{{code.translate(_LATEX).replace('--', '-{}-')}}}",
        "\n\n",
    ),
}
