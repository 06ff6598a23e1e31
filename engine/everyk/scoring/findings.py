"""What the audit, the lists of faulty examples and the warnings share: how they gather and describe what they find."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from everyk.arrays import Array
from everyk.errors import with_flags
from everyk.registry import study_named
from everyk.scoring.candidates import main_candidates
from everyk.scoring.runs import NotApplicable, Results, Run, as_runs, read_names
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, format_score, score_unit

log = logging.getLogger("everyk")

SLIGHT = 0.2
"""A fraction of the way from the baseline to a perfect score. Up to here, Cohen's kappa is called slight agreement."""


class Finding(NamedTuple):
    """One run's examples with one kind of fault, and the sentences that go with the list."""

    frame: pd.DataFrame
    headline: str
    """How much was found."""
    meaning: str
    """What counted as a fault."""
    warnings: tuple[str, ...] = ()
    """Warnings that the result has too little data for some of the search. They may name an `option`."""


Finder = Callable[[Run], Finding]


def gather_findings(find: Finder, results: Results) -> pd.DataFrame:
    """Stack the findings of the runs that `find` applies to.

    The frame's `attrs["notes"]` has each run's sentences, for the table. `attrs["warnings"]` is for `log_warnings`.
    """
    runs, frames, notes, warnings = as_runs(results), [], [], []
    refusal = NotApplicable(
        f"This table needs stored neighbours, as from sweep or neighbours, and the result of {runs[0].kind} has none."
    )
    for run in runs:
        if "neighbour" not in study_named(run.kind).variables:
            continue
        try:
            finding = find(run)
        except NotApplicable as error:
            refusal = error
            continue
        names, lacks = {"dataset": run.dataset, "study": run.study}, list(map(with_flags, finding.warnings))
        meaning = finding.meaning + run.unweighted_note
        frames.append(finding.frame.assign(**names))
        notes.append(names | {"headline": finding.headline, "meaning": meaning, "lacks": lacks})
        warnings += [(run.dataset, text) for text in finding.warnings]
    if not frames:
        raise refusal
    # A column that some runs lack gets missing values, which would turn whole numbers, such as ids, into floats.
    shared = set.intersection(*(set(each) for each in frames))
    frames = [each.astype(dict.fromkeys(set(each) - shared, object)) for each in frames]
    frame = pd.concat(frames, ignore_index=True)
    frame.attrs |= {"notes": notes, "warnings": warnings}
    return frame


def log_warnings(frame: pd.DataFrame) -> pd.DataFrame:
    """Log the warnings of a frame from `gather_findings`, for a caller who sees no notes. Return the frame."""
    for dataset, text in frame.attrs.pop("warnings"):
        log.warning("%s", text, extra={"dataset": dataset})
    return frame


def describe_rows(run: Run, at: Array, among: str = "", prefix: str = "") -> dict[str, Any]:
    """Return columns with the label or target, and any identifier, of the examples at the positions `at`.

    With `among="train_"` the positions are those of training rows. `prefix` goes before each column's name.
    """
    columns = {}
    if run.labelled:
        truth = (run.train_truth if among else run.truth)[at]
        columns[run.truth_name] = truth if run.target_kind == "numbers" else read_names(run, "class_name")[truth]
    if run.has(f"{among}id"):
        columns["id"] = read_names(run, f"{among}id")[at]
    return {prefix + name: column for name, column in columns.items()}


def count_of_examples(count: int, run: Run, one: str, several: str) -> str:
    """Begin a sentence such as `12 of the 300 examples have`. `one` and `several` are the forms of its verb."""
    noun = "examples"
    if run.evaluation == "test":
        noun = "test rows" if run.labelled else "queries"
    return f"{f'{count:,}' if count else 'None'} of the {run.examples:,} {noun} {one if count == 1 else several}"


def weak_features_note(run: Run) -> str:
    """Return a note if a sweep's features say too little for neighbours to judge single labels, and else nothing.

    It is enough to do well by accuracy or by balanced accuracy, since a rare class hardly moves the first.
    """
    if run.target_kind == "numbers":
        baselines = {"r2": 0.0} if np.ptp(run.truth) else {}
    else:
        present, sizes = np.count_nonzero(run.sizes), np.bincount(run.label, run.weight)
        baselines = {"accuracy": sizes.max() / sizes.sum(), "balanced": 1 / present} if present > 1 else {}
    if not baselines:
        return ""
    weak: list[Row] = []
    for score, baseline in baselines.items():
        scores = main_candidates(run).intervals(score)
        honest = scores.honest()
        low, _ = scores[[scores.best]].interval(np.array([honest]))
        if low.item() > baseline and honest - baseline > SLIGHT * (1 - baseline):
            return ""
        weak.append({"score": score, "honest": honest, "baseline": baseline})
    row, truth = weak[0], run.truth_name
    ours, theirs = (format_score(row, column) + score_unit(row) for column in ("honest", "baseline"))
    return (
        f"The features are too weak to audit the {truth}s: their {SCORES[row['score']].title} of {ours} is not well "
        f"above the baseline's {theirs}. So neighbours contradict right {truth}s nearly as often as wrong ones."
    )
