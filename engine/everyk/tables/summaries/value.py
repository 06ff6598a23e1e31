"""The summary of a valuation."""

from collections.abc import Iterator

from everyk.tables.runs import Run
from everyk.tables.sheets import Sheet
from everyk.tables.summaries import table


def sheets(run: Run) -> Iterator[Sheet]:
    yield from table("values", run)
    yield from table("class-values", run)
    if run.has("credit"):
        yield from table("removal", run)
    files = "`everyk table STORE values --format csv` lists every value, and `everyk keep STORE` the rows to keep."
    yield Sheet(notes=(files if "source" in run.result.encoding else f"With --out STORE, {files}",))
