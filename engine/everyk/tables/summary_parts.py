"""A file for each study, whose function `sheets(run)` yields what the study prints when it ends."""

from everyk.render.sheets import Sheet
from everyk.scoring.runs import Run
from everyk.tables.registry import TABLES


def table(name: str, run: Run) -> list[Sheet]:
    return TABLES[name].sheets(TABLES[name].make(run))
