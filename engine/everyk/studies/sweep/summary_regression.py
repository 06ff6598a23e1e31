"""The summary of a sweep whose target is a number."""

from collections.abc import Iterator

from everyk.render.sheets import Sheet
from everyk.scoring.runs import Run
from everyk.tables.summary_parts import table


def sheets(run: Run) -> Iterator[Sheet]:
    yield from table("error", run)
    yield from table("recommendation", run)
