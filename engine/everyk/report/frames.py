"""The tables of runs, each made once however many sentences and figures draw on it."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from everyk.render.sheets import Sheet, records
from everyk.scoring.runs import NotApplicable, Run
from everyk.scoring.wording import Row
from everyk.studies.clean.noise import outvoted
from everyk.tables.registry import TABLES


def frame(name: str, run: Run) -> pd.DataFrame:
    return run.keep(("table", name), partial(TABLES[name].make, run))


def rows(name: str, runs: list[Run]) -> list[Row]:
    """Of the runs that the table fits."""
    found: list[Row] = []
    for run in runs:
        with suppress(NotApplicable):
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
