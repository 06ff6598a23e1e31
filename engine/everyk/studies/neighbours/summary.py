"""The summary of a neighbour graph."""

from collections.abc import Iterator

from everyk.render.sheets import Sheet
from everyk.scoring.runs import Run
from everyk.tables.summary_parts import table


def sheets(run: Run) -> Iterator[Sheet]:
    yield from table("distances", run)
    labels = "--labels FILE" + " --test-labels FILE" * (run.evaluation == "test")
    kept = "source" in run.result.encoding
    advice = f"`everyk sweep STORE {labels}` lets them vote." if kept else "To keep it, give --out STORE."
    yield Sheet(notes=(f"The graph holds {extent(run)}. {advice}",))


def extent(run: Run) -> str:
    depth, rows = run.result.sizes["nth"], run.result.sizes["train_row"]
    nearest = "the nearest neighbour" if depth == 1 else f"the {depth:,} nearest neighbours"
    if run.evaluation == "test":
        return f"{nearest} of {run.examples:,} quer{'y' if run.examples == 1 else 'ies'} among {rows:,} rows"
    return f"{nearest} of each of {run.examples:,} rows"
