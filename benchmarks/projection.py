"""How everyk would cut up a search of 100 million rows: python benchmarks/projection.py. Nothing is searched."""

from dataclasses import replace

import numpy as np
from race import gaussians

from everyk.execution.inputs import TaskInputs
from everyk.search.budget import Budget
from everyk.studies.base.request import Request
from everyk.studies.sweep.steps import SweepStudy

ROWS, COLUMNS, BUDGET = 100_000_000, 128, Budget(threads=100, memory=2_000_000_000, threads_per_process=1)


def planned(queries: int | None) -> str:
    """Plans read only the numbers of rows, so long views of one value stand in for the rows of a small study."""
    X, y = gaussians(2000, COLUMNS)
    test = gaussians(2000, COLUMNS, seed=1) if queries else None
    data, settings = Request("sweep", X, {"k": "1-51:2"}, y, test).study_data()
    study, asked = SweepStudy(data, settings), np.broadcast_to(np.int64(0), queries or ROWS)
    data.train = replace(data.train, row=np.broadcast_to(np.int64(0), ROWS))
    data.evaluated = replace(data.evaluated, row=asked)
    layout = replace(study.layout, known=study.layout.known | {"example": asked}, chunks=study.chunks(BUDGET))
    steps = study.steps(TaskInputs(BUDGET, {}), layout).values()
    operations = [step.cost.operations for step in steps]
    waiting = sum(step.cost.result for step in steps if step.checkpoint)
    method = next(step.method for step in steps if step.method)
    return f"{method} | {len(steps):,} | {sum(operations):.2g} | {max(operations):.2g} | {waiting / 1e9:,.0f}"


if __name__ == "__main__":
    print(
        "| test rows | search | tasks | operations | in the longest task | partial results, GB |\n" + "| --- " * 6 + "|"
    )
    for count in (4_000, 1_000_000, None):
        print(f"| {f'{count:,}' if count else 'leave-one-out'} | {planned(count)} |", flush=True)
