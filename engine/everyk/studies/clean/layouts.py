"""The layouts of the lists of faulty examples, and of retrieval."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from everyk.render.sheets import (
    Sheet,
    group_rows,
    list_sheet,
    records,
    run_name,
    sheets_by_dataset,
    varying_columns,
    with_notes,
)
from everyk.scoring.wording import Row

LISTED, NAMED = 20, 6
"""The lines of a list, and the rows that are named of a cluster."""
MEASURES = {"recall": "Recall@k", "precision": "Precision@k", "mrr": "MRR", "map": "MAP@k"}

Lines = Callable[[pd.DataFrame, int], tuple[Sheet, int]]
"""From one run's part of a table: a sheet of at most so many lines, and how many there are in all."""


def sheets(lines: Lines, frame: pd.DataFrame, top: int = LISTED) -> Iterator[Sheet]:
    """One for each run in a frame from `findings.listed`."""
    notes = frame.attrs["notes"]
    for note in notes:
        own = frame[(frame["dataset"] == note["dataset"]) & (frame["study"] == note["study"])]
        sheet, count = lines(own.dropna(axis=1, how="all") if len(own) else own, top)
        cut = f" These are the first {top}; CSV has all." * (count > top)
        said = (note["headline"] + cut, note["meaning"], *note["lacks"])
        yield Sheet(f"{sheet.title}: {run_name(note, notes)}", sheet.rows if count else [], 1, said)


def duplicates(frame: pd.DataFrame, top: int) -> tuple[Sheet, int]:
    firsts = frame["cluster"].unique()
    shown = frame[frame["cluster"].isin(firsts[:top])]
    clusters = [
        {
            "rows": _some(own[_name(frame)]),
            "size": f"{len(own):,}",
            "distance": f"{own['distance'].max():.3g}",
            **{truth: _some(own[truth].drop_duplicates()) for truth in _truth(frame)},
        }
        for _, own in shown.groupby("cluster", sort=False)
    ]
    header = ["rows", "size", "greatest distance", *(f"{truth}s" for truth in _truth(frame))]
    return Sheet("Duplicates", [header, *(list(cluster.values()) for cluster in clusters)]), len(firsts)


def leakage(frame: pd.DataFrame, top: int) -> tuple[Sheet, int]:
    return _paired("Leakage", frame, "neighbour", "copy of", top), len(frame)


def conflicts(frame: pd.DataFrame, top: int) -> tuple[Sheet, int]:
    return _paired("Conflicts", frame, "twin", "twin", top, "twin_in"), len(frame)


def outliers(frame: pd.DataFrame, top: int) -> tuple[Sheet, int]:
    columns: dict[str, Callable[[Row], Any]] = {
        **{truth: lambda row: _cell(row.get("label", row.get("target"))) for truth in _truth(frame)},
        "score": lambda row: f"{row['score']:,.2f}",
        "distance": lambda row: f"{row['distance']:.4g}",
    }
    unusual = frame[frame["outlier"]]
    return list_sheet("Outliers", records(unusual.head(top)), [_name(frame)], columns), len(unusual)


def retrieval(rows: list[Row]) -> list[Sheet]:
    cells = [row | {"measure": title, "value": row[name]} for name, title in MEASURES.items() for row in rows]
    made = sheets_by_dataset("Retrieval (%)", cells, "measure", "k", "value", heading="k={}")
    counted = [f"{row['examples']:,}" for row, *_ in group_rows(rows, ["examples"]).values()]
    return with_notes(
        made,
        "Recall@k: a row of the example's class is among the first k. MAP@k divides by all rows of that class, so it "
        "stays low while k is below their number. Only examples whose class has a row to retrieve count"
        + (f": {counted[0]}." if not varying_columns(rows, "examples") else "."),
    )


def _paired(title: str, frame: pd.DataFrame, other: str, heading: str, top: int, where: str = "") -> Sheet:
    """A line for each example and the `other` row."""
    named = {heading: f"{other}_id" if f"{other}_id" in frame else other}
    for truth in _truth(frame):
        named = {truth: truth, **named, f"its {truth}": f"{other}_{truth}"}
    named |= {"in": where} if where and (frame[where] == "test").any() else {}
    body = [
        [_cell(row[_name(frame)]), *(_cell(row[name]) for name in named.values()), f"{row['distance']:.3g}"]
        for row in records(frame.head(top))
    ]
    return Sheet(title, [[_name(frame), *named, "distance"], *body])


def _name(frame: pd.DataFrame) -> str:
    return "id" if "id" in frame else "example"


def _truth(frame: pd.DataFrame) -> list[str]:
    return [name for name in ("label", "target") if name in frame]


def _cell(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _some(values: pd.Series) -> str:
    return ", ".join(map(_cell, values[:NAMED].tolist())) + ", ..." * (len(values) > NAMED)
