"""Tables as text, Markdown, LaTeX and CSV. In each, a user's text stays text."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import pandas as pd

from everyk.render.latex import latex
from everyk.render.sheets import NUMBER, Column, Sheet, lines, panels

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


def rendered(sheets: Iterable[Sheet], format: str = "text") -> str:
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


def _markdown_table(panel: list[Column]) -> str:
    escaped = [column._replace(cells=[cell.translate(_MARKDOWN) for cell in column.cells]) for column in panel]
    header, *body = lines(escaped, " | ")
    rule = " | ".join("---:" if column.right else "---" for column in panel)
    return "\n".join(f"| {line} |" for line in (header, rule, *body))
