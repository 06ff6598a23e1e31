"""The warnings that tables and the report print beside a run's scores."""

import json
from contextlib import suppress

from everyk.errors import option, with_flags
from everyk.scoring.copies import describe_copies, find_copies
from everyk.scoring.runs import NotApplicable, Run

MANY_COPIES = 0.05
"""Copies that were left to vote are worth a warning if this share of the examples have an exact one."""


def score_warnings(run: Run) -> list[str]:
    """Return the count of any copies that were left to vote, and the warnings that the run gave of its input."""
    return [*run.cached("voting copies", lambda: _voting_copies(run)), *json.loads(run.result.attrs["warnings"])]


def warning_lines(run: Run) -> str:
    """Return the `score_warnings` as one cell of a table, with a line for each."""
    return "\n".join(" ".join(warning.splitlines()) for warning in score_warnings(run))


def _voting_copies(run: Run) -> list[str]:
    """A run that looked for copies has `copy_of`, if it found any."""
    needed = ("nth", "neighbour", "distance", "first_copy", "train_row", f"train_{run.truth_name}")
    with suppress(NotApplicable):  # A selection may lack the nearest neighbours.
        is_open = run.labelled and not run.has("copy_of") and all(map(run.has, needed))
        if is_open and (run.read("distance", nth=slice(1)) == 0).mean() >= MANY_COPIES:
            found = find_copies(run, run.near_or("auto"))
            noun = "test rows" if run.evaluation == "test" else "examples"
            count = describe_copies(found.distance[found.row >= 0], run.examples, noun)
            return [with_flags(f"{count} Copies voted in this run; {option('copies', 'auto', bare=True)} judges them.")]
    return []
