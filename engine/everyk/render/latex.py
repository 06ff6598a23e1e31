"""A sheet as a LaTeX table in the style of booktabs: with a caption, and the winners in bold."""

import re

from everyk.render.sheets import Column, Sheet, is_number, lines, panels

WIDTH, GAP = 345, 8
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
    title, cut = _escaped(sheet.title), panels(sheet, WIDTH, _points, GAP)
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
        return WIDTH / 2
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
