"""Whether the features say enough about the targets for neighbours to judge single ones."""

import numpy as np

from everyk.scoring.candidates import main_candidates
from everyk.scoring.runs import Run
from everyk.scoring.scores import SCORES
from everyk.scoring.wording import Row, format_score, score_unit

SLIGHT = 0.2
"""Of the way from the baseline to a perfect score. Up to here, Cohen's kappa is by custom called slight agreement."""


def too_weak(run: Run) -> str:
    """A sentence that says that a sweep's features are too weak to audit; empty if they are not.

    It is enough to do well by accuracy or by balanced accuracy, since a rare class hardly moves the first.
    """
    if run.target_kind == "numbers":
        baselines = {"r2": 0.0} if np.ptp(run.truth) else {}
    else:
        present = np.count_nonzero(run.sizes)
        baselines = {"accuracy": run.sizes.max() / run.examples, "balanced": 1 / present} if present > 1 else {}
    rows: list[Row] = []
    for score, baseline in baselines.items():
        scores = main_candidates(run).intervals(score)
        honest = scores.honest()
        low, _ = scores[[scores.best]].interval(np.array([honest]))
        if low.item() > baseline and honest - baseline > SLIGHT * (1 - baseline):
            return ""
        rows.append({"score": score, "honest": honest, "baseline": baseline})
    return "".join(
        f"The features are too weak to audit the {run.truth_name}s: their {SCORES[row['score']].title} of "
        f"{format_score(row, 'honest')}{score_unit(row)} is not well above the baseline's {format_score(row, 'baseline')}{score_unit(row)}. "
        f"So neighbours contradict right {run.truth_name}s nearly as often as wrong ones."
        for row in rows[:1]
    )
