"""The summary of a valuation."""

from collections.abc import Iterator

from everyk.render.sheets import Sheet
from everyk.scoring.runs import Run
from everyk.tables.summary_parts import table


def sheets(run: Run) -> Iterator[Sheet]:
    yield from table("values", run)
    yield from table("class-values", run)
    if run.has("credit"):
        yield from table("removal", run)
    files = "`everyk table STORE values --format csv` lists every value, and `everyk keep STORE` the rows to keep."
    yield Sheet(notes=(files if "source" in run.result.encoding else f"With --out STORE, {files}",))
