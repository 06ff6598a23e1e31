"""What the lists of faulty examples share: how rows are described, and the notes that go with a list."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from everyk.arrays import Array
from everyk.registry import study_named
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, read_names

log = logging.getLogger("everyk")


class Finding(NamedTuple):
    frame: pd.DataFrame
    headline: str
    """How much was found, as a sentence."""
    meaning: str
    """What counted as a fault."""
    lacks: tuple[str, ...] = ()
    """What the result has too little data for."""


Finder = Callable[[Run], Finding]


def listed(find: Finder, results: Results) -> pd.DataFrame:
    """One table of the runs that `find` fits. `attrs["notes"]` has the other fields of each one's `Finding`."""
    runs, frames, notes = as_runs(results), [], []
    refusal = NotApplicable(
        f"This table needs stored neighbours, as from sweep or neighbours, and the result of {runs[0].kind} has none."
    )
    for run in (run for run in runs if "neighbour" in study_named(run.kind).variables):
        try:
            found = find(run)
        except NotApplicable as error:
            refusal = error
            continue
        about = {"dataset": run.dataset, "study": run.study}
        frames.append(found.frame.assign(**about))
        notes.append(about | {"headline": found.headline, "meaning": found.meaning, "lacks": list(found.lacks)})
    if not frames:
        raise refusal
    # A column that some runs lack gets gaps, which would turn whole numbers, such as identifiers, into floats.
    shared = set.intersection(*(set(each) for each in frames))
    frames = [each.astype(dict.fromkeys(set(each) - shared, object)) for each in frames]
    frame = pd.concat(frames, ignore_index=True)
    frame.attrs["notes"] = notes
    return frame


def owned_up(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` from `listed`, after a warning of each thing that its results lack."""
    for note in frame.attrs["notes"]:
        for lack in note["lacks"]:
            log.warning("%s", lack, extra={"dataset": note["dataset"]})
    return frame


def described(run: Run, at: Array, among: str = "", prefix: str = "") -> dict[str, Any]:
    """The label or target, and any identifier, at these positions among the examples, or `among="train_"`."""
    columns = {}
    if run.labelled:
        truth = (run.train_truth if among else run.truth)[at]
        columns[run.truth_name] = truth if run.target_kind == "numbers" else read_names(run, "class_name")[truth]
    if run.has(f"{among}id"):
        columns["id"] = read_names(run, f"{among}id")[at]
    return {prefix + name: column for name, column in columns.items()}


def share_of(count: int, run: Run, one: str, several: str) -> str:
    """Such as `12 of the 300 examples have`, with the words that follow `one` example or `several`."""
    asked = "examples" if run.evaluation != "test" else "test rows" if run.labelled else "queries"
    return f"{f'{count:,}' if count else 'None'} of the {run.examples:,} {asked} {one if count == 1 else several}"


def exactly(exact: int, count: int) -> str:
    """How many of `count` copies are exact, to follow that count."""
    return f" ({exact:,} exact, {count - exact:,} near)" * (exact < count)
