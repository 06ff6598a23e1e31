"""What the report says of valuations."""

from collections.abc import Iterator

import pandas as pd

from everyk.render.chapters import MAX_DETAILED, Answer, Section, figure_per_run, run_names
from everyk.report import frames
from everyk.scoring.runs import Run
from everyk.scoring.wording import counted, percent
from everyk.studies.value.figures import removal_curve, value_curve
from everyk.studies.value.layouts import best, evidence, extent, headline
from everyk.tables.registry import TABLES

NEGATIVE = "A row of negative value does the votes more harm than good."


def answers(runs: list[Run]) -> Iterator[Answer]:
    names = dict(zip(runs, (f"{name}: " * (len(runs) > 1) for name in run_names(runs)), strict=True))
    details = [names[run] + " ".join(extent(frames.rows("class-values", [run]))) for run in runs[:MAX_DETAILED]]
    negative = f"{percent((runs[0].read('value') < 0).mean())}% have a negative value"
    verdict = negative if len(runs) == 1 else counted(len(runs), "valuation")
    yield Answer("What are the training rows worth?", verdict, [NEGATIVE, *details], "values")
    if not (curves := {run: rows for run in runs if (rows := frames.rows("removal", [run]))}):
        return
    if len(runs) == 1:
        verdict, details = headline(curves[runs[0]]), list(evidence(curves[runs[0]]))
    else:
        helped = sum(best(curve)["low"] > 0 for curve in curves.values())
        verdict = f"Clearly in {helped:,} of {counted(len(curves), 'valuation')}"
        details = [f"{names[run]}{headline(curve)}." for run, curve in curves.items()][:MAX_DETAILED]
    yield Answer("Does removing the lowest help?", verdict, details, "removal")


def sections(runs: list[Run]) -> Iterator[Section]:
    yield Section(
        "values",
        "The value of each row",
        "A row's Shapley value is what it adds, on average over all smaller training sets, to the share of an "
        "example's neighbours that have the right class. A negative value marks a wrong label, a row among another "
        "class, or merely a row of a rare class.",
        figure_per_run(value_curve, runs),
        frames.sheets(runs, "class-values"),
        TABLES["values"].sheets(pd.concat([frames.frame("values", run) for run in runs])),
        fold="The rows of lowest value",
    )
    if judged := [run for run in runs if run.has("credit")]:
        yield Section(
            "removal",
            "Removing the lowest",
            "Each example is judged under values that its fold had no part in. Removal clearly helps where the whole "
            "band lies above the dashed line. The band holds for all the shares together.",
            figure_per_run(removal_curve, judged),
            folded=frames.sheets(judged, "removal"),
        )
