"""The shapes that the layouts share."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from everyk.render.sheets import Sheet
from everyk.scoring.intervals import ERROR
from everyk.scoring.scores import SCORES

Row = dict[Any, Any]


def records(frame: pd.DataFrame) -> list[Row]:
    columns = [column.tolist() for _, column in frame.items()]
    return [dict(zip(frame.columns, values, strict=True)) for values in zip(*columns, strict=True)]


def percent(share: float, sign: str = "") -> str:
    return "" if math.isnan(share) else f"{100 * share:{sign}z.2f}"


def between(low: float, high: float, sign: str = "") -> str:
    return f"{percent(low, sign)} to {percent(high, sign)}"


def number(value: float, sign: str = "") -> str:
    """At least four significant digits, and all those before the point."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    power = int(f"{value:.3e}".partition("e")[2])
    return f"{value:{sign}z,.{max(0, 3 - power)}f}" if -5 < power < 12 else f"{value:{sign}.3e}"


def cell_of(score: str) -> Callable[..., str]:
    """How a score's values are printed, with an optional sign."""
    scale = SCORES[score].scale
    return percent if scale.is_share else number if scale is ERROR else lambda value, sign="": f"{value:{sign}z.4f}"


def shown(row: Row, *names: str, sign: str = "") -> str:
    """A value of the row's score, or the range between two."""
    return " to ".join(cell_of(row["score"])(row[name], sign) for name in names)


def unit(row: Row, form: str = "{}") -> str:
    """The percent sign in `form`, if the row's score is a share."""
    return form.format("%") * SCORES[row["score"]].scale.is_share


def beats(row: Row, level: float) -> bool:
    """Whether the row's whole interval is better than `level`."""
    return bool(all(SCORES[row["score"]].scale.sign * (row[end] - level) > 0 for end in ("low", "high")))


def is_behind(row: Row) -> bool:
    """Whether the row's whole interval, which is that of a difference, lies on the worse side."""
    return bool(all(SCORES[row["score"]].scale.sign * row[end] < 0 for end in ("low", "high")))


def plain_mean(rows: list[Row]) -> list[str]:
    """A note, if any row is of a regression under the rule `majority`."""
    applies = any(row["rule"] == "majority" and SCORES[row["score"]].target == "numbers" for row in rows)
    return ["The rule majority takes the plain mean of the neighbours' targets."] * applies


def score_title(row: Row) -> str:
    title = SCORES[row["score"]].title
    return title[0].upper() + title[1:]


def grouped(rows: Iterable[Row], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    """In order of first appearance."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def varying(rows: list[Row], *keys: str) -> list[str]:
    return [key for key in keys if len({row[key] for row in rows}) > 1]


def studies(rows: list[Row], *others: str) -> list[str]:
    """`study`, if data sets and `others` alone do not tell the runs apart."""
    return ["study"] * (len(grouped(rows, ["dataset", "study", *others])) > len(grouped(rows, ["dataset", *others])))


def run_name(row: Row, rows: list[Row]) -> str:
    return ", ".join(row[key] for key in ["dataset", *studies(rows)])


def listing(title: str, rows: list[Row], stub: Sequence[str], columns: dict[str, Callable[[Row], Any]]) -> Sheet:
    """A line for each row."""
    body = [[*(str(row[key]) for key in stub), *(str(cell(row)) for cell in columns.values())] for row in rows]
    return Sheet(title, [[*(key.replace("_", " ") for key in stub), *columns], *body], len(stub))


def crossed(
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
    lines = {key: {row[across]: row[value] for row in own} for key, own in grouped(rows, stub).items()}
    if average and len(lines) > 1:
        means = {column: sum(line.get(column, math.nan) for line in lines.values()) / len(lines) for column in columns}
        lines["Average", *[""] * len(stub)] = means  # A longer key, which no data set's name can take.
    body = [
        [*map(str, key[: len(stub)]), *(cell(line[column]) if column in line else "" for column in columns)]
        for key, line in lines.items()
    ]
    return Sheet(title, [[*(key.replace("_", " ") for key in stub), *map(heading.format, columns)], *body], len(stub))


def by_dataset(
    title: str, rows: list[Row], split: str, across: str, value: str, average: bool = True, **style: Any
) -> Iterator[Sheet]:
    """A sheet of data sets and their `average` for each value of `split`; for one data set, a line for each value."""
    keys = [*studies(rows, split), split]
    if not varying(rows, "dataset"):
        yield crossed(f"{title}: {rows[0]['dataset']}", rows, keys, across, value, **style)
        return
    for key, own in grouped(rows, keys).items():
        yield crossed(f"{title}: {', '.join(key)}", own, ["dataset"], across, value, average=average, **style)


def noted(sheets: Iterable[Sheet], *notes: str) -> list[Sheet]:
    """With `notes` below the last sheet."""
    *others, last = sheets
    return [*others, last._replace(notes=(*last.notes, *notes))]
