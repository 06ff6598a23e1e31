"""A file for each study, whose function `sheets(run)` yields what the study prints when it ends."""

from everyk.tables.registry import TABLES
from everyk.tables.runs import Run
from everyk.tables.sheets import Sheet


def table(name: str, run: Run) -> list[Sheet]:
    return TABLES[name].sheets(TABLES[name].make(run))
