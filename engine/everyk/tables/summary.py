"""What a study prints when it ends."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import xarray as xr

from everyk.tables.advice import recommend
from everyk.tables.bagging import improvement
from everyk.tables.candidates import main_contest
from everyk.tables.formats import Sheet, rendered
from everyk.tables.layouts.advice import sentences
from everyk.tables.layouts.grids import between, grouped, percent, records
from everyk.tables.registry import TABLES
from everyk.tables.runs import Run
from everyk.tables.scores import SCORES


def summary(result: xr.Dataset, score: str | None = None, positive: Any = None) -> str:
    """The study's main table and its verdict, without a last line break."""
    run = Run(result, None, score, positive)
    return rendered({"sweep": _sweep, "bag": _bag, "local-k": _local_k}[run.kind](run))


def _sheets(name: str, run: Run) -> list[Sheet]:
    return TABLES[name].sheets(TABLES[name].make(run))


def _sweep(run: Run) -> Iterator[Sheet]:
    yield from _sheets("accuracy", run)
    yield from _sheets("bound", run)
    yield Sheet(notes=tuple(sentences(asdict(recommend(run)))))


def _bag(run: Run) -> Iterator[Sheet]:
    yield from _sheets("fusion", run)
    if len(run.rules) > 1 and "single" in run.rules:
        yield Sheet(notes=tuple(_bagging_verdicts(run)))
    advice = asdict(recommend(run))
    about = main_contest(run).about
    yield Sheet(
        f"With {about['train_size']:,} training rows and features {about['features']}:", notes=tuple(sentences(advice))
    )


def _bagging_verdicts(run: Run) -> Iterator[str]:
    """A line for the only setting, or for each in which the best fusion clearly differs from the single classifier."""
    cells, unclear = grouped(records(improvement(run)), ["features", "train_size", "k"]), 0
    for (features, size, k), rows in cells.items():
        best = max(rows, key=lambda row: row["gain"])
        verdict = "helps" if best["gain_low"] > 0 else "hurts" if best["gain_high"] < 0 else ""
        if not verdict and len(cells) > 1:
            unclear += 1
            continue
        yield (
            f"Bagging {verdict or 'makes no clear difference'} at N={size}, features {features}, k={k}: {best['rule']} "
            f"{percent(best['gain'], '+')} points of {SCORES[run.score].title} "
            f"({between(best['gain_low'], best['gain_high'], '+')})."
        )
    if unclear:
        yield f"Bagging makes no clear difference in {unclear} of the {len(cells)} settings above."


def _local_k(run: Run) -> Iterator[Sheet]:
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
    yield Sheet(notes=tuple(notes))
