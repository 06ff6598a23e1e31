"""The stored neighbours vote again: with other labels, or without some of them.

The voting kernels are imported late, since most tables need none.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from everyk.arrays import Array
from everyk.options.studies import Voting
from everyk.scoring.runs import Run
from everyk.studies.sweep import ClassWeighted

if TYPE_CHECKING:
    from everyk.voting.one_pass import VoteResults
    from everyk.voting.voters import Voters


def voters_of(
    run: Run, label: Array, distance: Array, following: Array | None, edge: csr_array | None = None
) -> "Voters":
    """From (m, depth) labels and distances, and the (m,) distances of the rows that follow."""
    from everyk.voting.voters import Voters

    return Voters(label, distance, edge, following, int(run.result.attrs.get("columns", 0)))


def vote_again(
    run: Run, k: Sequence[int], rules: Sequence[str], voters: "Voters", label: Array, example: Array, **changed: Any
) -> "VoteResults":
    """On the examples with these labels and row numbers, under the sweep's settings but for those `changed`."""
    from everyk.voting.votes import ClassCounts, vote

    classes = len(run.classes)
    own = eye_array(classes, format="csr") if run.evaluation == "leave-one-out" else None
    counts = ClassCounts(np.bincount(run.train_truth, minlength=classes), own)
    given = (_settings(run, changed), tuple(k), tuple(rules), counts, voters)
    return vote(*given, label=label, example=example, group=None if own is None else label)


def shares_again(run: Run, k: int, rule: str, voters: "Voters", sizes: Array) -> Array:
    """(m, classes) shares of the vote, among training rows with so many of each class."""
    from everyk.voting.votes import ClassCounts, vote

    given, none = (
        (_settings(run, {"vote_ties": "abstain"}), (k,), (rule,), ClassCounts(sizes), voters),
        np.full(len(voters), -1),
    )
    return vote(*given, label=none, example=none, shares=True).shares


def without_voters(run: Run, name: str, at: Array, voter: Array, distance: Array, barred: Array) -> Array:
    """(m, k, rule) values of `predicted`, `support` or `estimate` for the examples `at`, if the `barred` cannot vote.

    The last three arrays are (m, depth), `voter` with positions along `train_row`. Each example needs a voter. Where
    fewer than k are left, all of them vote.
    """
    order, left = np.argsort(barred, axis=1, kind="stable"), np.count_nonzero(~barred, axis=1)
    voter, distance = (np.take_along_axis(each, order, axis=1) for each in (voter, distance))
    values = np.empty((len(at), len(run.k), len(run.rules)))
    for depth in np.unique(left).tolist():
        some = np.flatnonzero(left == depth)
        k, which = np.unique([*run.k.clip(max=depth), depth], return_inverse=True)
        answers = _answers(run, name, at[some], k.tolist(), voter[some, :depth], distance[some, :depth])
        values[some] = answers[:, which[:-1]]
    return values


def _answers(run: Run, name: str, at: Array, k: list[int], voter: Array, distance: Array) -> Array:
    rules = tuple(run.rules.tolist())
    if name == "estimate":
        from everyk.voting.averages import estimate

        values, label = run.keep("distinct targets", lambda: np.unique(run.train_truth, return_inverse=True))
        voters = voters_of(run, label[voter], distance, distance[:, -1])
        return estimate(_settings(run, {}), tuple(k), rules, voters, values)
    voters = voters_of(run, run.train_truth[voter], distance, distance[:, -1])
    return np.asarray(getattr(vote_again(run, k, rules, voters, run.label[at], run.read("example")[at]), name))


def _settings(run: Run, changed: dict[str, Any]) -> Voting:
    model = ClassWeighted if "by_class" in run.settings else Voting
    return model.model_construct(None, **(run.settings | changed))
