"""The summary of a local-k run."""

from collections.abc import Iterator

from everyk.render.sheets import Sheet, records
from everyk.scoring.runs import Run
from everyk.scoring.warnings import score_warnings
from everyk.tables.registry import TABLES


def sheets(run: Run) -> Iterator[Sheet]:
    frame = TABLES["local-k"].make(run)
    yield from TABLES["local-k"].sheets(frame)
    rows = {row["predictor"]: row for row in records(frame)}
    oracle, notes = rows.pop("oracle"), []
    better = [name for name, row in rows.items() if row["low"] > 0]
    if oracle["accuracy"] in (0, 1):
        notes.append("Every row has a good k." if oracle["accuracy"] else "No row has a good k, so none can be learnt.")
    if oracle["accuracy"] and not oracle["difference"]:
        notes.append("One fixed k is right wherever any k is, so there is no gap to close.")
    notes.append(f"Clearly better than one fixed k: {', '.join(better) or 'no predictor'}.")
    if run.settings["protocol"] == "lookup":
        notes.append("The protocol lookup leaks held-out labels, so it flatters. Use --protocol nested to decide.")
    yield Sheet(notes=(*notes, *(f"Warning: {caution.text}" for caution in score_warnings(run))))
