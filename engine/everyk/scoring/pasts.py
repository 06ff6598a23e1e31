"""The rows that could vote for the examples of a sweep by time."""

from everyk.arrays import Array
from everyk.scoring.runs import Run
from everyk.voting.counts import TemporalCounts


def earlier_rows(run: Run, train_code: Array, code: Array) -> Array:
    """For each example, the rows in its past that have its `code`, such as its class."""
    theirs, own = (run.read(name) if run.has("train_group") else None for name in ("train_group", "group"))
    pasts = TemporalCounts.of(train_code, run.read("train_time"), theirs, int(max(train_code.max(), code.max())) + 1)
    return pasts.count(code, run.read("time"), own)
