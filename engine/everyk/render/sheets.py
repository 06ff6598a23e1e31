"""A table that is laid out for reading, and how it is cut into panels of aligned columns."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, percent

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


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.replace(",", "")))


# JOINED The shapes that the layouts share.


def records(frame: pd.DataFrame) -> list[Row]:
    columns = [column.tolist() for _, column in frame.items()]
    return [dict(zip(frame.columns, values, strict=True)) for values in zip(*columns, strict=True)]


def is_clearly_better(row: Row, level: float) -> bool:
    """Whether the row's whole interval is better than `level`."""
    return bool(all(SCORES[row["score"]].scale.sign * (row[end] - level) > 0 for end in ("low", "high")))


def is_clearly_behind(row: Row) -> bool:
    """Whether the row's whole interval, which is that of a difference, lies on the worse side."""
    return bool(all(SCORES[row["score"]].scale.sign * row[end] < 0 for end in ("low", "high")))


def plain_mean_note(rows: list[Row]) -> list[str]:
    """A note, if any row is of a regression under the rule `majority`."""
    applies = any(row["rule"] == "majority" and SCORES[row["score"]].target == "numbers" for row in rows)
    return ["The rule majority takes the plain mean of the neighbours' targets."] * applies


def score_title(row: Row) -> str:
    title = SCORES[row["score"]].title
    return title[0].upper() + title[1:]


def group_rows(rows: Iterable[Row], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    """In order of first appearance."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def varying_columns(rows: list[Row], *keys: str) -> list[str]:
    return [key for key in keys if len({row[key] for row in rows}) > 1]


def study_column(rows: list[Row], *others: str) -> list[str]:
    """`study`, if data sets and `others` alone do not tell the runs apart."""
    return ["study"] * (
        len(group_rows(rows, ["dataset", "study", *others])) > len(group_rows(rows, ["dataset", *others]))
    )


def run_name(row: Row, rows: list[Row]) -> str:
    return ", ".join(row[key] for key in ["dataset", *study_column(rows)])


def list_sheet(title: str, rows: list[Row], stub: Sequence[str], columns: dict[str, Callable[[Row], Any]]) -> Sheet:
    """A line for each row."""
    body = [[*(str(row[key]) for key in stub), *(str(cell(row)) for cell in columns.values())] for row in rows]
    return Sheet(title, [[*(key.replace("_", " ") for key in stub), *columns], *body], len(stub))


def pivot_sheet(
    title: str,
    rows: list[Row],
    stub: Sequence[str],
    across: str,
    value: str,
    *,
    heading: str = "{}",
    cell: Callable[[Any], str] = percent,
    average: bool = False,
) -> Sheet:
    """A line for each value of `stub`, and a column for each of `across`. Only a full column has an average."""
    columns = list(dict.fromkeys(row[across] for row in rows))
    if all(isinstance(column, int) for column in columns):
        columns.sort()
    lines = {key: {row[across]: row[value] for row in own} for key, own in group_rows(rows, stub).items()}
    if average and len(lines) > 1:
        means = {column: sum(line.get(column, math.nan) for line in lines.values()) / len(lines) for column in columns}
        lines["Average", *[""] * len(stub)] = means  # A longer key, which no data set's name can take.
    body = [
        [*map(str, key[: len(stub)]), *(cell(line[column]) if column in line else "" for column in columns)]
        for key, line in lines.items()
    ]
    return Sheet(title, [[*(key.replace("_", " ") for key in stub), *map(heading.format, columns)], *body], len(stub))


def sheets_by_dataset(
    title: str, rows: list[Row], split: str, across: str, value: str, average: bool = True, **style: Any
) -> Iterator[Sheet]:
    """A sheet of data sets and their `average` for each value of `split`; for one data set, a line for each value."""
    keys = [*study_column(rows, split), split]
    if not varying_columns(rows, "dataset"):
        yield pivot_sheet(f"{title}: {rows[0]['dataset']}", rows, keys, across, value, **style)
        return
    for key, own in group_rows(rows, keys).items():
        yield pivot_sheet(f"{title}: {', '.join(key)}", own, ["dataset"], across, value, average=average, **style)


def with_notes(sheets: Iterable[Sheet], *notes: str) -> list[Sheet]:
    """With `notes` below the last sheet."""
    *others, last = sheets
    return [*others, last._replace(notes=(*last.notes, *notes))]


def warning_notes(rows: list[Row], name: Callable[[Row], str]) -> list[str]:
    """Each warning of several runs once, with the names of those that it concerns."""
    each = [{"text": text, "name": name(row)} for row in rows for text in row["warnings"].splitlines()]
    names = {text: dict.fromkeys(row["name"] for row in own) for (text,), own in group_rows(each, ["text"]).items()}
    return [f"Warning: {'; '.join(own)}: {text}" for text, own in names.items()]


# JOINED Which cells of a sheet hold the best score. All that are equal as printed win, unless no cell loses.


def with_winners(
    sheet: Sheet,
    score: str | int,
    per: Literal["row", "column", "sheet"] = "sheet",
    *,
    only: str | None = None,
    without: Collection[str] = (),
) -> Sheet:
    """`score` is a score's name, or else 1 if more is better and -1 if less is.

    `only` is the heading of the one column that competes. `without` names rows or columns that are no contenders.
    """
    sign, header = SCORES[score].scale.sign if isinstance(score, str) else score, sheet.rows[0]
    contests: dict[int, dict[tuple[int, int], float]] = {}
    for row, cells in enumerate(sheet.rows[1:], 1):
        for column in range(sheet.stub, len(cells)):
            name = header[column] if per == "row" else cells[0]
            if is_number(cell := cells[column].strip(" *")) and only in (None, header[column]) and name not in without:
                contest = {"row": row, "column": column, "sheet": 0}[per]
                contests.setdefault(contest, {})[row, column] = sign * float(cell.replace(",", ""))
    winners = set(sheet.winners)
    for merits in contests.values():
        if (best := max(merits.values())) > min(merits.values()):
            winners |= {place for place, merit in merits.items() if merit == best}
    return sheet._replace(winners=frozenset(winners))
