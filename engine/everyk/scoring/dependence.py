"""How much more a score varies because its examples vote for each other, as under leave-one-out and folds.

Two examples' errors covary through the product of each one's effect on the other, so only mutual neighbours count.
Those products sum to at most `MUTUAL` times the part of the variance that comes from who votes. That part is measured
by letting each half of an example's voters vote alone. `docs/reference/methods.md` has the derivation.
"""

from collections.abc import Callable

import numpy as np

from everyk.arrays import Array
from everyk.scoring.intervals import EXPLAINED
from everyk.scoring.runs import Run, train_positions
from everyk.scoring.scores import Block, Score

MUTUAL = 2 / 3
"""The fraction of nearest neighbours that are mutual among random points on a line. With more columns it is less."""
PLAIN_K = np.unique(np.geomspace(1, 1023, 21).astype(int) | 1)
"""The odd k of the plain votes that stand in for the candidates, whatever their rules."""


def fraction_from_voters(
    run: Run, score: Score, k: Array, sample: Block, influence_of: Callable[[Block], Array], part: Array
) -> Array:
    """Return the fraction of each candidate's variance that comes from who votes. Where that is unknown, it is 1.

    `sample` has some examples with the candidates' answers, and `part` says which examples belong together.
    """
    has_neighbours = all(map(run.has, ("neighbour", "train_row", f"train_{run.truth_name}")))
    if not has_neighbours or len(part) != len(run.train_truth) or k.min() < 1 or not len(sample.at):
        return np.ones(len(k))
    neighbour = train_positions(run, run.read("neighbour", example=sample.at))
    # Voters of one group are as one, so the lists are thinned by the number that a group usually supplies.
    step = max(1, round((part[neighbour] == part[neighbour[:, :1]]).sum(axis=1).mean()))
    voters = run.train_truth[neighbour[:, ::step]]
    plain_k = PLAIN_K[: np.searchsorted(PLAIN_K, min(k.max(), voters.shape[1]), "right")]
    vote = _plain_vote(score.variable, voters, sample.truth)
    whole, even, odd = (
        np.stack([vote(slice(min(first, each - 1), each, stride)) for each in plain_k], axis=1)
        for first, stride in ((0, 1), (0, 2), (1, 2))
    )
    # Each candidate is judged by the plain vote that answers most like it, among those with no more voters.
    gaps = (sample.values - answers[:, None] for answers in whole.T)
    unlike = np.array([(gap != 0 if score.variable == "predicted" else gap**2).sum(axis=0) for gap in gaps])
    like = np.where(plain_k[:, None] * step <= k.clip(step), unlike, np.inf).argmin(axis=0)
    base, *halves = (influence_of(sample._replace(values=answers[:, like])) for answers in (whole, even, odd))
    from_voters = sum(((half - base) ** 2).sum(axis=0) for half in halves) / 2
    fraction = from_voters / (influence_of(sample) ** 2).sum(axis=0).clip(1e-300)
    # In R2 an example's own noise cancels between the error and the spread, so the voters can bring more than all.
    most = np.inf if score.scale == EXPLAINED else 1
    return np.where(like == 0, 1, fraction.clip(max=most))


def _plain_vote(variable: str, voters: Array, truth: Array) -> Callable[[slice], Array]:
    """Return the function that gives `variable` when the (m, depth) voters at some places have one vote each."""
    if variable != "predicted":
        votes = voters if variable == "estimate" else voters == truth[:, None]
        return lambda places: votes[:, places].mean(axis=1)
    # A class is counted at its first place in the list, so the nearer class wins a tie, and many classes cost nothing.
    keys = voters + (int(voters.max()) + 1) * np.arange(len(voters))[:, None]
    _, first, inverse = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    cell = first[inverse].reshape(voters.shape)

    def winner(places: slice) -> Array:
        counts = np.bincount(cell[:, places].ravel(), minlength=voters.size).reshape(voters.shape)
        return np.asarray(voters[np.arange(len(voters)), counts.argmax(axis=1)])

    return winner
