"""The tables of runs, each made once however many sentences and figures draw on it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from everyk.errors import EverykError
from everyk.render.grids import Row, records
from everyk.render.sheets import Sheet
from everyk.scoring.runs import Results, Run, Unfit, runs_of
from everyk.studies.clean.label_noise import outvoted
from everyk.tables.registry import TABLES


def frame(name: str, run: Run) -> pd.DataFrame:
    return run.keep(("table", name), partial(TABLES[name].make, run))


def rows(name: str, runs: list[Run]) -> list[Row]:
    """Of the runs that the table fits."""
    found: list[Row] = []
    for run in runs:
        with suppress(Unfit):
            found += records(frame(name, run))
    return found


def sheets(runs: list[Run], *names: str) -> list[Sheet]:
    return [sheet for name in names if (found := rows(name, runs)) for sheet in TABLES[name].layout(found)]


def advice(run: Run) -> Row:
    return records(frame("recommendation", run))[0]


def bound(run: Run) -> Row:
    """Over all k, under the recommended rule."""
    return [row for row in rows("bound", [run]) if row["rule"] == advice(run)["rule"]][-1]


def outvoted_count(run: Run) -> int:
    return int(np.count_nonzero(outvoted(run)))


def split(runs: list[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def of_kind(kind: str, results: Results, target: str = "classes") -> list[Run]:
    runs = runs_of(results)
    own = [run for run in runs if run.kind == kind]
    if fitting := [run for run in own if run.target_kind in (target, "none")]:
        return fitting
    if own:
        figures = "error_curve or estimate_plot" if target == "classes" else "score_curve"
        raise EverykError(f"This figure is for {target}, and {own[0].dataset} has {own[0].target_kind}. Use {figures}.")
    remedy = runs[0].remedy or " Choose another figure."
    raise EverykError(f"This figure needs the result of {kind}, not of {runs[0].kind}.{remedy}")


def only(kind: str, results: Results, target: str = "classes") -> Run:
    run, *others = of_kind(kind, results, target)
    if others:
        raise EverykError(f"This figure shows one result of {kind}, and there are {len(others) + 1}. Pass one.")
    return run


def names(runs: list[Run]) -> list[str]:
    """Each run's data set, with its study where the data sets alone do not tell the runs apart."""
    distinct = len({run.dataset for run in runs}) == len(runs)
    return [run.dataset if distinct else f"{run.dataset}, {run.study}" for run in runs]
