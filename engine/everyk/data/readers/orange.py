"""Orange's header of three rows: the columns' names, their types and their roles."""

import re
from dataclasses import dataclass, replace
from itertools import zip_longest

from everyk.data import files
from everyk.data.numerals import missing_words
from everyk.data.readers.splitting import Row
from everyk.data.table import Table
from everyk.options.reading import Reading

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


def as_declared(table: Table, declared: dict[str, Declaration], reading: Reading) -> Table:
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
