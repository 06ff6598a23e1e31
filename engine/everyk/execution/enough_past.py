"""Leaving out the examples that have too few earlier rows to vote for them."""

import numpy as np

from everyk.errors import EverykError
from everyk.execution.pasts import past_sizes
from everyk.studies.base.study_data import StudyData


def keep_enough_past(data: StudyData, asked: tuple[int, ...] | None, default: range) -> tuple[int, ...]:
    """The k list. Every k is judged on the same examples, so those whose past is short of the largest are left out.

    The default list ends early enough to keep three in four of the examples that have any past.
    """
    past, name = past_sizes(data.train, data.evaluated), data.train.name
    earlier = f"earlier rows{' of other groups' * data.grouped}"
    if not past.any():
        raise EverykError(f"No example of {name} has {earlier} to vote for it. Is --time the right column?")
    if asked and asked[-1] > past.max():
        raise EverykError(
            f"k={asked[-1]} is too large: no example of {name} has more than {past.max()} {earlier}. "
            "Ask for a smaller k."
        )
    k = asked or tuple(k for k in default if k <= np.quantile(past[past > 0], 0.25, method="lower"))
    if not asked and k[-1] < default[-1]:
        data.note(f"Many examples have few {earlier}, so k goes no higher than {k[-1]}.")
    kept = np.flatnonzero(past >= k[-1])
    data.note(f"Only {earlier} vote." + " Scaling and imputation learn from all rows." * data.metric_options.learns)
    if len(kept) < len(past):
        data.note(
            f"Left out {len(past) - len(kept):,} of the {len(past):,} examples, with too little past: k={k[-1]} needs "
            f"that many {earlier}."
        )
        data.evaluate_only(kept)
    return k
