"""The summary of a sweep."""

from collections.abc import Iterator

from everyk.tables.runs import Run
from everyk.tables.sheets import Sheet
from everyk.tables.summaries import table


def sheets(run: Run) -> Iterator[Sheet]:
    yield from table("accuracy", run)
    yield from table("bound", run)
    yield from table("shots", run) if run.has("shots") else ()
    yield from table("recommendation", run)
