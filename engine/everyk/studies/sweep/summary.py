"""The summary of a sweep."""

from collections.abc import Iterator

from everyk.render.sheets import Sheet
from everyk.scoring.runs import Run
from everyk.tables.summary_parts import table


def sheets(run: Run) -> Iterator[Sheet]:
    yield from table("accuracy", run)
    yield from table("bound", run)
    yield from table("shots", run) if run.has("shots") else ()
    yield from table("recommendation", run)
