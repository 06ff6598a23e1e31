"""How everyk would cut up a sweep of 100 million rows: python benchmarks/projection.py. Nothing is read or searched.

A dry run reads its input. So this makes the steps that a dry run adds up from 2,000 rows that claim to be more.
"""

import math
from dataclasses import replace

import numpy as np
from race import gaussians

from everyk.execution.inputs import TaskInputs
from everyk.execution.memory import worker_memory
from everyk.execution.steps import Step
from everyk.search.budget import MINUTE, Budget
from everyk.store.layout import Layout
from everyk.studies.base.request import Request
from everyk.studies.sweep.steps import SweepStudy

ROWS, COLUMNS = 100_000_000, 768
WORKERS, THREADS, WORKER_LIMIT = 100, 4, 32_000_000_000
BUDGET = Budget(WORKERS * THREADS, worker_memory(WORKER_LIMIT) // THREADS, THREADS)


def planned(rows: int, queries: int | None, budget: Budget) -> tuple[dict[str, Step], Layout]:
    """Plans read only the numbers of rows, so long views of one value stand in for the rows of a small study."""
    (X, y), test = gaussians(2000, COLUMNS), gaussians(2000, COLUMNS, seed=1) if queries else None
    data, settings = Request("sweep", X, {"metric": "cosine"}, y, test).study_data()
    study, asked = SweepStudy(data, settings), np.broadcast_to(np.int64(0), queries or rows)
    data.train = replace(data.train, row=np.broadcast_to(np.int64(0), rows))
    data.evaluated = replace(data.evaluated, row=asked)
    layout = replace(study.layout, known=study.layout.known | {"example": asked}, chunks=study.chunks(budget))
    return study.steps(TaskInputs(budget, {}), layout), layout


def input_bytes(steps: dict[str, Step], rows: int, block: int) -> int:
    """Return the bytes of float32 input that the tasks of a sharded plan read from the store."""
    read = 0
    for name, step in steps.items():
        if name.startswith("shard-"):
            read += block + rows // step.function.args[4]
        elif name.startswith("pair-"):
            size, slab, a, b = step.function.args[2:6]
            ours, theirs = (min(size, rows - shard * size) for shard in (a, b))
            slabs = math.ceil(ours / slab)
            read += ours + (slabs * theirs if a != b else slab * slabs * (slabs - 1) // 2)
    return 4 * COLUMNS * read


def saved_bytes(steps: dict[str, Step]) -> int:
    return sum(step.cost.result for step in steps.values() if step.checkpoint)


def figures(queries: int | None) -> list[str]:
    steps, layout = planned(ROWS, queries, BUDGET)
    minutes = [step.cost.operations / MINUTE for step in steps.values()]
    sizes = [
        input_bytes(steps, ROWS, layout.chunks["example"]),
        saved_bytes(steps),
        layout.nbytes,
        max(step.cost.memory for step in steps.values()),
    ]
    return [
        f"{queries:,}" if queries else "leave-one-out",
        next(step.method for step in steps.values() if step.method),
        f"{len(steps):,}",
        f"{max(minutes):.1f}",
        f"{sum(minutes) / BUDGET.threads:,.1f}",
        *(f"{size / 1e9:,.1f}" for size in sizes),
    ]


if __name__ == "__main__":
    print(f"{WORKERS} workers of {THREADS} threads, each thread with {BUDGET.memory / 1e9:.1f} GB. Sizes are in GB.\n")
    print("| test rows | search | tasks | longest, min | all, min | input read | saved steps | result | largest step |")
    print("| --- " * 9 + "|")
    for count in (10_000, 1_000_000, None):
        print(f"| {' | '.join(figures(count))} |", flush=True)
