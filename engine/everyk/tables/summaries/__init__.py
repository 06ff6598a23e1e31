"""A file for each study, whose function `sheets(run)` yields what the study prints when it ends."""

from everyk.tables.formats import Sheet
from everyk.tables.registry import TABLES
from everyk.tables.runs import Run


def table(name: str, run: Run) -> list[Sheet]:
    return TABLES[name].sheets(TABLES[name].make(run))
