"""What a study prints when it ends."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib import import_module
from typing import Any

import xarray as xr

from everyk.registry import study_named
from everyk.render.formats import render_sheets
from everyk.render.sheets import Sheet
from everyk.schema import UNCHECKED_WARNING, is_checked
from everyk.scoring.comparisons import comparisons, ranking_sheets
from everyk.scoring.recommendation import recommend
from everyk.scoring.runs import Run
from everyk.studies.sweep.layouts_advice import recommendation_sentences


def summary(result: xr.Dataset, score: str | None = None, positive: Any = None) -> str:
    """The study's main table and its verdict, without a last line break."""
    run = Run(result, None, score, positive)
    folder = "sweep.summary_regression" if run.chapter == "regression" else f"{run.chapter}.summary"
    summarise = getattr(study_named(run.kind).part("tables"), "summary", None)
    sheets = list((summarise or import_module(f"everyk.studies.{folder}").sheets)(run))
    return render_sheets(sheets if is_checked(result) else [*sheets, Sheet(notes=(UNCHECKED_WARNING,))])


def summary_of_all(results: Sequence[xr.Dataset]) -> str:
    """Of one command's runs: the verdict on the best and their ranking; or, if no score ranks them, each one's."""
    runs = [Run(result) for result in results]
    if len(runs) == 1:
        return summary(results[0])
    if not (runs[0].scored and (rankings := comparisons(runs))):
        return "\n\n".join(f"== {result.study} ==\n{summary(result)}" for result in results)
    best = next(run for run in runs if run.study == rankings[0][0]["study"])
    title = f"The best of the {len(runs)} runs: {best.study}"
    if not best.has("k"):  # It chose more than a k and a rule, as a tuning does.
        return "\n\n".join([title, summary(best.result), render_sheets(ranking_sheets(runs))])
    verdict = Sheet(title, notes=tuple(recommendation_sentences(asdict(recommend(best)))))
    return render_sheets([verdict, *ranking_sheets(runs)])
