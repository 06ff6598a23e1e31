"""The summary of a sweep whose target is a number."""

from collections.abc import Iterator

from everyk.tables.runs import Run
from everyk.tables.sheets import Sheet
from everyk.tables.summaries import table


def sheets(run: Run) -> Iterator[Sheet]:
    yield from table("error", run)
    yield from table("recommendation", run)
